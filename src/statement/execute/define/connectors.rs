//! CREATE SINK, and CREATE PIPE from another database.

use std::sync::Arc;
use std::time::Duration;

use tidewell_sql::statement::{self, ObjectKind, Privilege};
use tidewell_storage::Commit;
use tidewell_storage::activity::Activity;
use tidewell_types::{Code, Error, Name, Result, suggest};

use super::{create, edit_catalog};
use crate::catalog::{
    Capture, CapturedTable, CatalogSnapshot, Columns, Definition, Object, Objects, Path, Sink,
    SinkTarget, Upstream, new_identity,
};
use crate::context::Context;
use crate::ingest::{check_fit, claim, columns_for, release_claims};
use crate::response::Response;
use crate::sinks::{TAKE_OVER, check_new};
use crate::statement::plan::Creation;
use crate::streams::{Changes, Offset, Start};

/// How long a statement waits for another system, before it leaves the rest to the background.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a sink sends and where, without what has happened to it since it was created.
fn essence(sink: &Sink) -> Sink {
    let mut own = Sink { identity: String::new(), is_suspended: false, ..sink.clone() };
    own.options.remove(TAKE_OVER);
    own
}

/// One that replaces its equal carries on from where that was.
pub fn create_sink(
    context: &Context,
    creation: &Creation,
    parsed: &statement::Sink,
) -> Result<Response> {
    let (state, catalog) = (context.state(), &context.services.catalog);
    let source = creation.source();
    let offset = Offset::at(source, state.snapshot.time, &state)?.lasting().owing_contents();
    let contents = Changes::new(source, Start::Nothing, offset.time, false, &state)?;
    let position = |name: &Name| {
        contents.columns.iter().position(|own| own.name == name.to_string()).ok_or_else(|| {
            let hint = suggest(&name.to_string(), contents.columns.iter().map(|own| &own.name));
            Error::new(Code::UndefinedColumn, format!("{source} has no column {name}"))
                .with_hint(hint)
                .at(name.location)
        })
    };
    let key: Vec<usize> = match &parsed.key[..] {
        [] => contents.unique_key().unwrap_or_default(),
        named => named.iter().map(position).collect::<Result<_>>()?,
    };
    if let Some(twice) = (1..key.len()).find(|place| key[..*place].contains(&key[*place])) {
        return Err(Error::new(
            Code::DuplicateColumn,
            format!("KEY has {} twice", contents.columns[key[twice]].name),
        ));
    }
    let (outlet, options) = match parsed.outlet.clone() {
        statement::SinkTarget::System(kind, options) => (SinkTarget::System(kind), options),
        statement::SinkTarget::Stage(reference, file_format) => (
            SinkTarget::Stage { reference, written_in: context.current().clone(), file_format },
            Default::default(),
        ),
    };
    let sink = Sink {
        source: source.path.in_schema().expect("a table is in a schema").clone(),
        columns: contents.columns,
        identity: new_identity(),
        is_suspended: false,
        key,
        outlet,
        options,
    };
    let mut object = creation
        .configured(catalog.new_object(creation.path.clone(), Definition::Sink(sink.into())))?;
    create::check_object(context, &object, &state)?;
    let is_usable = |old: &&Arc<Object>| {
        context
            .services
            .sinks
            .status(old, &state)
            .error
            .is_none_or(|own| !matches!(own.code(), Code::Expired | Code::Conflict))
    };
    if let (Some(old), Definition::Sink(new)) =
        (creation.existing.as_ref().filter(is_usable), &mut object.definition)
        && let Some(same) = old.as_sink().filter(|own| essence(own) == essence(new))
    {
        new.identity.clone_from(&same.identity);
        return edit_catalog(context, |edit| {
            edit.update(old.id, |old| {
                (old.definition, old.properties, old.grants) =
                    (object.definition, object.properties, object.grants);
                Ok(())
            })
        });
    }
    let waiter =
        (!context.services.is_dry_run).then(|| Activity::with_timeout(&context.activity, PATIENCE));
    check_new(&object, &state, &catalog.store, waiter.as_deref())?;
    let mut records = Commit::default();
    records.put(object.id, "", &offset);
    create::install_with(context, creation, object, records)
}

/// One that replaces a pipe of the same tables carries on from where that was.
pub fn create_capture(
    context: &Context,
    creation: &Creation,
    parsed: &statement::Capture,
) -> Result<Response> {
    let (state, catalog) = (context.state(), &context.services.catalog);
    let table = |(remote, local): &(Name, Option<Name>)| {
        let (schema, name) = match &remote.parts[..] {
            [name] => (None, name.clone()),
            [schema, name] => (Some(schema.clone()), name.clone()),
            _ => {
                return Err(Error::new(
                    Code::Syntax,
                    "write a source's table as name or schema.name",
                )
                .at(remote.location));
            }
        };
        let beside = tidewell_types::ObjectName {
            name: name.clone(),
            ..creation.path.in_schema().expect("a pipe is in a schema").clone()
        };
        Ok(CapturedTable {
            into: local.as_ref().map_or(Ok(beside), |own| own.as_object(context.current()))?,
            schema,
            name,
        })
    };
    let mut capture = Capture {
        source: Upstream { kind: parsed.kind.clone(), options: parsed.options.clone() },
        tables: parsed.tables.iter().map(table).collect::<Result<_>>()?,
        options: Default::default(),
        identity: new_identity(),
    };
    let (source, selection) = capture.connection()?;
    let old = creation.existing.as_ref().and_then(|own| own.as_capture());
    if let Some(old) = old.filter(|old| {
        old.tables == capture.tables && old.connection().is_ok_and(|own| own.0.is_same_as(&source))
    }) {
        capture.identity.clone_from(&old.identity);
    }
    let object = creation.configured(
        catalog.new_object(creation.path.clone(), Definition::Capture(capture.clone().into())),
    )?;
    object.pipe_options()?;
    if context.services.is_dry_run {
        let notice = format!("a dry run does not ask {source} for its tables, so it creates none");
        return Ok(
            create::install_with(context, creation, object, Commit::default())?.noting([notice])
        );
    }
    let described = source.describe(&selection, &|| context.activity.check().is_err())?;
    if let Some(twice) = (1..described.len()).find(|place| {
        (0..*place).any(|other| {
            described[other] == described[*place]
                || capture.tables[other].into == capture.tables[*place].into
        })
    }) {
        return Err(Error::new(
            Code::DuplicateObject,
            format!("TABLES has {} twice", capture.tables[twice].into),
        ));
    }
    let mut tables = Vec::new();
    for (own, described) in capture.tables.iter().zip(&described) {
        tables.extend(table_for(context, own, columns_for(described)?, &object, creation, &state)?);
    }
    edit_catalog(context, |edit| {
        if tables.iter().any(|table| edit.objects.get(&table.path).is_some()) {
            return Err(Error::new(Code::Conflict, "one of its tables was created meanwhile"));
        }
        if creation.may_proceed(&edit.objects)? {
            tables.into_iter().chain([object]).for_each(|own| edit.create(own));
            claim(&capture, &mut edit.commit);
        }
        Ok(())
    })
}

/// `None` if there is one already, whose rows may be replaced.
fn table_for(
    context: &Context,
    own: &CapturedTable,
    columns: Columns,
    pipe: &Object,
    creation: &Creation,
    state: &CatalogSnapshot,
) -> Result<Option<Object>> {
    let (path, objects) = (Path::Relation(own.into.clone()), &state.objects);
    let keeper = objects.iter().find(|pipe| {
        pipe.as_capture()
            .is_some_and(|other| other.tables.iter().any(|table| table.into == own.into))
    });
    if let Some(other) = keeper.filter(|other| other.path != creation.path) {
        return Err(Error::new(
            Code::DependentObjects,
            format!("{other} keeps table {path} already"),
        ));
    }
    let Some(existing) = objects.get(&path) else {
        context.rights(objects).require(
            objects.require(&Path::Schema(own.into.schema.clone()))?,
            Privilege::Create(Some(ObjectKind::Table)),
        )?;
        let grants = objects.first_grants(ObjectKind::Table, &path, pipe.grants.owner);
        let definition = Definition::Table { columns, append_only: false };
        return Ok(Some(Object {
            grants,
            ..context.services.catalog.new_object(path, definition)
        }));
    };
    check_fit(existing, &columns)?;
    if keeper.is_none() && state.snapshot.log(existing.id)?.rows() > 0 {
        return Err(Error::new(
            Code::DuplicateObject,
            format!("{existing} has rows, which the pipe would replace"),
        )
        .with_hint("TRUNCATE it, or write AS and another name after the source's".to_owned()));
    }
    Ok(None)
}

/// Waits a while for a new sink or pipe to catch up, and gives a notice if it has not.
pub fn await_start(context: &Context, object: &Object) -> Option<String> {
    let waiter = Activity::with_timeout(&context.activity, PATIENCE);
    let outcome = match object.kind() {
        ObjectKind::Sink => context.services.sinks.catch_up(object.id, &waiter),
        _ if object.pipe_options().is_ok_and(|own| own.is_paused) => Ok(()),
        _ => context.services.pipes.await_source(object, &waiter),
    };
    outcome.err().map(|error| match waiter.check() {
        Ok(()) => format!("{object} has not started, and keeps trying: {error}"),
        Err(_) => format!(
            "{object} is still starting; ALTER {} {} REFRESH waits for it",
            object.kind().keywords(),
            object.path
        ),
    })
}

/// Drops the slots of the pipes that are gone, and gives a notice if it cannot.
pub fn release_sources(context: &Context, before: &Objects) -> Option<String> {
    let had =
        Vec::from_iter(before.iter().filter_map(|own| Some(own.as_capture()?.identity.as_str())));
    let waiter = (!had.is_empty()).then(|| Activity::with_timeout(&context.activity, PATIENCE))?;
    let outcome =
        release_claims(&context.services.catalog, |identity| had.contains(&identity), &|| {
            waiter.check().is_err()
        });
    outcome.err().map(|error| format!("{error}; the server keeps trying"))
}
