//! CREATE. An object's rows are computed first, and it then appears whole or not at all.

use std::sync::Arc;

use tidewell_sql::binder::{Binder, declared_columns, is_built_in};
use tidewell_sql::statement::{
    self, ColumnDefinition, Create, IfExists, ObjectKind, Query, TargetLag,
};
use tidewell_storage::{Commit, HiddenColumns, Log, Written};
use tidewell_types::{Code, Error, Result};

use super::streams::{clone_stream, create_stream};
use super::tasks::create_task;
use super::warehouses::{check_warehouse, suspend_warehouse};
use super::{alter, clone, connectors, dynamic, edit_catalog, template};
use crate::catalog::{CatalogSnapshot, Columns, Definition, Object, Path, Principal, StoredSql};
use crate::context::Context;
use crate::engine::outbound;
use crate::ingest::{BoundCopy, NameScope, PipeSource, captured_tables};
use crate::response::Response;
use crate::statement::execute::dml::checked;
use crate::statement::execute::{copy, freezing, query};
use crate::statement::plan::{Creation, schema_of};
use crate::streams::Offset;
use crate::system_tables::{QueryEnvironment, external_function};

pub fn create_object(context: &Context, creation: &Creation) -> Result<Response> {
    let (statement, before) = (creation.statement, context.state());
    context.check_still_authorized(&before.objects)?;
    match creation.existing.as_ref().filter(|_| statement.if_exists == IfExists::Replace) {
        Some(old) if old.kind() == ObjectKind::Table => {
            freezing::prepare_deletion(context, &[old.id])?
        }
        Some(old) if !old.kind().is_dynamic() && !has_query(old) => {
            freezing::check_leaving(context, old)?
        }
        _ => {}
    }
    // The new rows may come from the old table, which must then gain none that they would lack.
    let copies_rows = matches!(
        statement.definition,
        statement::Definition::Table { query: Some(_), .. } | statement::Definition::Clone(_)
    );
    if let Some(old) =
        creation.existing.as_ref().filter(|old| old.kind() == ObjectKind::Table && copies_rows)
    {
        context.lock(old.id)?;
    }
    let response = match &statement.definition {
        statement::Definition::DynamicTable(table) => {
            context.services.refresher.follow_stream_sources(&context.activity)?;
            dynamic::create_dynamic_table(context, creation, table, &context.state())?
        }
        statement::Definition::Clone(_) if statement.kind == ObjectKind::Stream => {
            clone_stream(context, creation)?
        }
        statement::Definition::Clone(_) if statement.kind.is_runnable() => {
            create_task(context, creation, Some(creation.source().task()))?
        }
        statement::Definition::Task => create_task(context, creation, None)?,
        statement::Definition::Clone(source) => clone::create_clone(context, creation, source)?,
        statement::Definition::Stream(stream) => create_stream(context, creation, stream)?,
        statement::Definition::Sink(sink) => connectors::create_sink(context, creation, sink)?,
        statement::Definition::Capture(capture) => {
            connectors::create_capture(context, creation, capture)?
        }
        statement::Definition::Warehouse => create_warehouse(context, creation, &before)?,
        _ => create_plain(context, creation, &before)?,
    };
    let mut notices = first_steps(context, &creation.path);
    // PostgreSQL's clients expect to stay where they are.
    if let Some(schema) = schema_of(&creation.path).filter(|_| context.client.connection.is_none())
    {
        notices.push(format!("the current schema is now {schema}"));
        context.change_session(|session| session.current = schema);
    }
    Ok(response.noting(notices))
}

/// Whether it is written out in the queries that use it.
fn has_query(object: &Object) -> bool {
    matches!(object.kind(), ObjectKind::View | ObjectKind::Function)
}

fn create_warehouse(
    context: &Context,
    creation: &Creation,
    state: &CatalogSnapshot,
) -> Result<Response> {
    let (definition, _) = definition_of(context, creation.statement, state)?;
    let object = creation
        .configured(context.services.catalog.new_object(creation.path.clone(), definition))?;
    check_warehouse(context, &object, &creation.statement.settings)?;
    let starts_suspended =
        creation.existing.is_none() && object.warehouse_options()?.is_initially_suspended;
    let response = install_object(context, creation, object.clone(), None)?;
    if starts_suspended {
        suspend_warehouse(context, &object, true)?;
    }
    Ok(response)
}

fn create_plain(
    context: &Context,
    creation: &Creation,
    state: &CatalogSnapshot,
) -> Result<Response> {
    let (definition, rows) = definition_of(context, creation.statement, state)?;
    let object = creation
        .configured(context.services.catalog.new_object(creation.path.clone(), definition))?;
    check_object(context, &object, state)?;
    if let Some(old) =
        creation.existing.as_ref().filter(|old| !old.takes(&object.parameter_types()))
    {
        context.notices.lock().push(format!(
            "{old} had other parameters, and is replaced: a name has one definition"
        ));
    }
    if let Some(old) = creation.existing.as_ref().filter(|old| has_query(old)) {
        freezing::check_redefinition(context, old, &object)?;
    }
    match &creation.existing {
        Some(existing)
            if creation.statement.if_exists == IfExists::Alter && object.kind().has_retention() =>
        {
            alter::alter_into(context, existing, object)
        }
        _ => install_object(context, creation, object, rows),
    }
}

/// Commits an object that is new, or takes the place of another, with its rows.
pub fn install_object(
    context: &Context,
    creation: &Creation,
    object: Object,
    rows: Option<Written>,
) -> Result<Response> {
    check_replacing(context, creation, &object, Arc::new(Log::default().followed_by(&rows)))?;
    let (rows_affected, mut contents) = (rows.as_ref().map(Written::rows), Commit::default());
    contents.append(object.id, rows.unwrap_or_default());
    // The streams that its query has read move in the same commit.
    contents.extend(std::mem::take(context.transaction().effects()));
    let response = install_with(context, creation, object, contents)?;
    // That was the statement's commit, and another would give it a later time.
    context.transaction.lock().take();
    Ok(Response { rows_affected, ..response })
}

/// Fails if a table that takes another's place, with these rows, lacks some that have yet to freeze.
pub fn check_replacing(
    context: &Context,
    creation: &Creation,
    new: &Object,
    rows: Arc<Log>,
) -> Result<()> {
    let Some(old) = creation.existing.as_ref().filter(|old| old.kind() == ObjectKind::Table) else {
        return Ok(());
    };
    freezing::check_replacement(context, &[old.id], |after| {
        let objects = Arc::make_mut(&mut after.objects);
        objects.remove(old.id);
        objects.insert(Arc::new(new.clone()));
        after.snapshot.substitute(new.id, rows);
    })
}

pub fn install_with(
    context: &Context,
    creation: &Creation,
    object: Object,
    contents: Commit,
) -> Result<Response> {
    edit_catalog(context, |edit| {
        if creation.may_proceed(&edit.objects)? {
            edit.create(object);
            edit.commit.extend(contents);
        }
        Ok(())
    })
}

pub fn stored_sql(context: &Context, text: &str) -> StoredSql {
    StoredSql { text: text.to_owned(), written_in: context.current().clone() }
}

/// What the catalog will keep, and the rows of a CREATE TABLE AS.
fn definition_of(
    context: &Context,
    statement: &Create,
    state: &CatalogSnapshot,
) -> Result<(Definition, Option<Written>)> {
    use statement::Definition as Parsed;
    let definition = match statement.definition.clone() {
        Parsed::Database => Definition::Database,
        Parsed::Schema => Definition::Schema,
        Parsed::Principal => Definition::Principal(
            Principal { is_user: statement.kind == ObjectKind::User, ..Principal::default() }
                .into(),
        ),
        Parsed::Table { columns, query: None, append_only } => Definition::Table {
            columns: Columns::new(declared_columns(&columns)?).declared(&columns)?,
            append_only,
        },
        Parsed::Table { columns, query: Some(query), append_only } => {
            let (columns, rows) = compute_rows(context, &query, &columns)?;
            return Ok((Definition::Table { columns, append_only }, Some(rows)));
        }
        Parsed::View { columns, query } => {
            if let Some(commented) = columns.iter().find(|column| column.comment.is_some()) {
                return Err(
                    Error::unsupported("a comment on a view's column").at(commented.location)
                );
            }
            Binder::new(&context.reader(state), context.current())
                .with_environment(&QueryEnvironment::new(context, state).dry())
                .definition(&query.parsed, &columns)?;
            let column_names = columns.into_iter().map(|column| column.name).collect();
            Definition::View { query: stored_sql(context, &query.text), column_names }
        }
        Parsed::Function(function) => {
            Definition::Function { function, written_in: context.current().clone() }
        }
        Parsed::Stage => Definition::Stage { options: Default::default(), file_format: None },
        Parsed::FileFormat => Definition::FileFormat { options: Default::default() },
        Parsed::Pipe(copy) => {
            BoundCopy::new(context.names(state), &copy.parsed, None)?;
            Definition::Pipe { options: Default::default(), copy: stored_sql(context, &copy.text) }
        }
        Parsed::Template(query) => {
            let columns = template::template_columns(context, &query)?;
            Definition::Table {
                columns: Columns::new(declared_columns(&columns)?).declared(&columns)?,
                append_only: false,
            }
        }
        Parsed::Warehouse => Definition::Warehouse { options: Default::default() },
        Parsed::Procedure(procedure) => Definition::Procedure(procedure),
        Parsed::Integration(kind) => Definition::Integration { kind, options: Default::default() },
        Parsed::DynamicTable(_)
        | Parsed::Clone(_)
        | Parsed::Stream(_)
        | Parsed::Task
        | Parsed::Sink(_)
        | Parsed::Capture(_) => {
            unreachable!("these are created in their own ways")
        }
    };
    Ok((definition, None))
}

pub fn compute_rows(
    context: &Context,
    query: &Query,
    declared: &[ColumnDefinition],
) -> Result<(Columns, Written)> {
    let (query, state) =
        query::bind_fresh(context, |binder, _| binder.definition(query, declared))?;
    let columns = Columns::new(query.columns.clone()).declared(declared)?;
    let mut writer = context.services.catalog.store.writer(&columns.layout(), HiddenColumns::NONE);
    let rows = (!context.services.is_dry_run)
        .then(|| context.services.refresher.query(&query, &state, &context.activity));
    for batch in rows.transpose()?.into_iter().flatten() {
        writer.push(checked(batch?, &columns.list)?)?;
    }
    let rows = writer.finish()?;
    context.services.writing.check_keys(&columns, &rows, &|| context.activity.check())?;
    Ok((columns, rows))
}

/// The checks that need the object as a whole.
pub fn check_object(context: &Context, object: &Object, state: &CatalogSnapshot) -> Result<()> {
    let environment = QueryEnvironment::new(context, state).dry();
    let read = match &object.definition {
        Definition::Pipe { .. } => return copy::bound_pipe(context, object, state).map(drop),
        Definition::Capture(_) => return captured_tables(object, &state.objects).map(drop),
        Definition::Sink(_) => {
            let store = &context.services.catalog.store;
            state.source_of(object, Offset::of(object, store).map_or(0, |own| own.table))?;
            return crate::sinks::destination(object, state, store).map(drop);
        }
        Definition::FileFormat { options } => {
            return NameScope::format(Some(options), false).map(drop);
        }
        Definition::Stage { .. } => {
            return NameScope::format(
                context.names(state).stage(object, Default::default())?.format.as_ref(),
                false,
            )
            .map(drop);
        }
        Definition::View { .. } => state.resolve_view(object, &environment)?.dependencies,
        Definition::Integration { kind, options } => {
            return outbound::check_integration(*kind, options)
                .map(|notice| context.notices.lock().extend(notice));
        }
        Definition::Function { .. } | Definition::Procedure(_)
            if is_built_in(object.path.name()) =>
        {
            return Err(Error::new(
                Code::DuplicateObject,
                format!("{object} has the name of a built-in one"),
            ));
        }
        Definition::Function { function, .. } if function.external.is_some() => {
            return external_function(context, object, &state.objects).map(drop);
        }
        Definition::Function { function, written_in } => {
            Binder::new(&state.read_by(object.grants.owner), written_in)
                .with_environment(&environment)
                .function(function)
                .map_err(|error| error.within("in its body"))?
        }
        _ => return Ok(()),
    };
    match read.into_keys().any(|name| Path::from(name) == object.path) {
        true => Err(Error::new(Code::InvalidStatement, format!("{object} would read itself"))),
        false => Ok(()),
    }
}

fn start_pipe(context: &Context, pipe: &Object) -> Result<Vec<String>> {
    let (options, path) = (pipe.pipe_options()?, &pipe.path);
    Ok(match copy::bound_pipe(context, pipe, &context.state())?.feed.pipe_source {
        _ if options.is_paused => Vec::new(),
        PipeSource::Kafka(_) => {
            let failure = context.services.pipes.await_connection(pipe.id).err();
            Vec::from_iter(
                failure.map(|error| format!("{pipe} has not started, and keeps trying: {error}")),
            )
        }
        PipeSource::Files(_) if options.is_automatic => Vec::new(),
        PipeSource::Files(_) => {
            let later = format!(
                "{pipe} has no AUTO_INGEST = TRUE, so it loads later files only on ALTER PIPE {path} REFRESH"
            );
            [
                copy::load_on_request(context, pipe)
                    .unwrap_or_else(|error| vec![error.to_string()]),
                vec![later],
            ]
            .concat()
        }
    })
}

/// Starts what a new object does only on request, and says so.
fn first_steps(context: &Context, path: &Path) -> Vec<String> {
    let Some(object) = context.services.catalog.objects().get(path).cloned() else {
        return Vec::new();
    };
    match &object.definition {
            Definition::Pipe { .. } if !context.services.is_dry_run => { start_pipe(context, &object).unwrap_or_else(|error| vec![error.to_string()])
            }
            Definition::Capture(_) | Definition::Sink(_) if !context.services.is_dry_run => Vec::from_iter(connectors::await_start(context, &object)),
Definition::Principal(user) if user.is_user && !context.services.catalog.objects().needs_credentials() => vec![
"until user tidewell has a password, anyone on this machine can connect as that administrator".to_owned()],
Definition::Task(task) if !task.is_resumed() => vec![format!(
                "{object} is suspended until ALTER {} {path} RESUME",
                object.kind().keywords()
            )],
            Definition::DynamicTable(table) if table.suspension.is_some() => vec![format!(
                "{object} is suspended until ALTER {} {path} RESUME",
                object.kind().keywords()
            )],
            Definition::DynamicTable(table) if table.target_lag == TargetLag::Downstream => {
                let (_, graph) = context.services.refresher.graph();
                let is_idle = graph.nodes.get(&object.id).is_some_and(|node| node.target.is_none());
                let notice = format!(
                    "{object} refreshes only on request until a dynamic table with a lag reads it"
                );
                is_idle.then_some(notice).into_iter().collect()
            }
            _ => Vec::new(),
        }
}
