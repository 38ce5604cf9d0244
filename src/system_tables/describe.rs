//! DESCRIBE, SHOW COLUMNS, SHOW CREATE and GET_DDL.

use std::sync::Arc;

use tidewell_sql::binder::Binder;
use tidewell_sql::parse;
use tidewell_sql::statement::ObjectKind;
use tidewell_types::{Code, Column, Error, Name, Result, suggest};

use super::warehouses::describe_warehouse;
use super::{QueryEnvironment, scheduling_state, show};
use crate::catalog::{CatalogSnapshot, Definition, Object, Path};
use crate::context::Context;
use crate::context::streams::source_path;
use crate::response::{Listing, Response};

/// A column of a table or view.
pub struct Described {
    pub table: Arc<Object>,
    pub position: usize,
    pub column: Column,
}

impl Described {
    pub fn default(&self) -> Option<String> {
        Some(
            self.table
                .columns()?
                .default_of(self.position)?
                .to_string()
                .trim_start_matches("DEFAULT ")
                .to_owned(),
        )
    }

    pub fn comment(&self) -> Option<String> {
        self.table.columns()?.comment(self.position).cloned()
    }
}

pub fn is_relation(kind: ObjectKind) -> bool {
    kind.has_rows() || kind == ObjectKind::View
}

/// A table or view gives its columns, and a container what it holds. Any other object gives what
/// SHOW does, and its definition.
pub fn describe_object(
    context: &Context,
    kind: Option<ObjectKind>,
    object: &Arc<Object>,
) -> Result<Response> {
    let object = object.clone();
    let (state, graph) = context.services.refresher.graph();
    if matches!(kind, Some(ObjectKind::Database | ObjectKind::Schema)) {
        let inside: Vec<_> = state
            .objects
            .iter()
            .filter(|inner| {
                inner.path.parent().as_ref() == Some(&object.path)
                    && context.rights(&state.objects).sees(inner)
            })
            .collect();
        return Listing::of(&inside)
            .time("created_on", |o| o.created_at)
            .text("name", |o| o.path.name().to_owned())
            .word("kind", |o| o.kind().keywords())
            .finish(state.snapshot.time);
    } else if kind == Some(ObjectKind::Warehouse) {
        return describe_warehouse(context, &object, &state.objects);
    } else if kind.is_some() {
        return show::object_listing(context, &[object], kind, (&state, &graph))
            .text("ddl", |object| object.ddl(false))
            .finish(state.snapshot.time);
    }
    let columns = columns_of(context, &object, &state)?;
    let listing = Listing::of(&columns)
        .text("name", |each| each.column.name.clone())
        .text("type", |each| each.column.column_type.to_string())
        .word("kind", |_| "COLUMN")
        .word("null?", |each| if each.column.nullable { "Y" } else { "N" })
        .text("default", Described::default)
        .word("primary key", |each| {
            if each.table.columns().is_some_and(|all| all.primary_key().contains(&each.position)) {
                "Y"
            } else {
                "N"
            }
        })
        .text("comment", Described::comment);
    let Some(node) = graph.nodes.get(&object.id) else {
        return listing.finish(state.snapshot.time);
    };
    listing
        .text("target_lag", |_| node.table().target_lag.text().map(str::to_owned))
        .word("refresh_mode", |_| node.table().mode())
        .word("scheduling_state", |_| scheduling_state(node))
        .finish(state.snapshot.time)
}

pub fn show_columns(context: &Context, table: &Arc<Object>) -> Result<Response> {
    let state = context.state();
    Listing::of(&columns_of(context, table, &state)?)
        .text("table_name", |each| each.table.path.name().to_owned())
        .text("schema_name", |each| each.table.path.parts()[1].to_owned())
        .text("column_name", |each| each.column.name.clone())
        .text("data_type", |each| each.column.column_type.to_string())
        .flag("null?", |each| each.column.nullable)
        .text("comment", Described::comment)
        .text("database_name", |each| each.table.path.parts()[0].to_owned())
        .finish(state.snapshot.time)
}

pub fn columns_of(
    context: &Context,
    table: &Arc<Object>,
    state: &CatalogSnapshot,
) -> Result<Vec<Described>> {
    let columns = match table.columns() {
        Some(columns) => columns.list.clone(),
        None => state.resolve_view(table, &QueryEnvironment::new(context, state).dry())?.columns,
    };
    Ok(columns
        .into_iter()
        .enumerate()
        .map(|(position, column)| Described { table: table.clone(), position, column })
        .collect())
}

pub fn show_definition(context: &Context, object: &Object) -> Result<Response> {
    Listing::of(&[object]).text("sql", |object| object.ddl(false)).finish(context.done().timestamp)
}

pub fn ddl_of(
    context: &Context,
    kind: &str,
    name: &str,
    is_qualified: bool,
    state: &CatalogSnapshot,
) -> Result<String> {
    let words = kind.replace('_', " ").to_uppercase();
    let kind =
        ObjectKind::ALL.into_iter().find(|kind| kind.keywords() == words).ok_or_else(|| {
            Error::new(Code::InvalidOption, format!("GET_DDL knows no kind of object '{kind}'"))
                .with_hint(suggest(&words, ObjectKind::ALL.map(ObjectKind::keywords)))
        })?;
    let name = if kind.has_parameters() { name.split('(').next().unwrap_or(name) } else { name };
    let name = Name {
        location: None,
        ..parse::name(name).map_err(|error| error.within(format!("name '{name}'")))?
    };
    let (object, rights) =
        (context.require(kind, &name, is_relation)?, context.rights(&state.objects));
    rights.require_sight(&object)?;
    if !matches!(kind, ObjectKind::Database | ObjectKind::Schema) {
        return Ok(object.ddl(is_qualified));
    }
    Ok(state.objects.script(&object, &rights, &|object| names_read_by(context, object, state)))
}

/// Nothing, if its definition is broken.
pub fn names_read_by(context: &Context, object: &Object, state: &CatalogSnapshot) -> Vec<Path> {
    let environment = QueryEnvironment::new(context, state).dry();
    let read = match &object.definition {
        Definition::View { .. } => {
            state.resolve_view(object, &environment).ok().map(|query| query.dependencies)
        }
        Definition::DynamicTable(_) => state.resolve(object).ok().map(|query| query.dependencies),
        Definition::Function { function, written_in } => {
            Binder::new(&state.read_by(object.grants.owner), written_in)
                .with_environment(&environment)
                .function(function)
                .ok()
        }
        Definition::Task(task) => {
            let named = task.after.iter().chain(&task.finalizes).cloned().map(Path::Task);
            return named.chain(crate::tasks::watched(object).unwrap_or_default()).collect();
        }
        Definition::Sink(sink) => return vec![Path::Relation(sink.source.clone())],
        _ => return Vec::from_iter(source_path(object)),
    };
    read.unwrap_or_default().into_keys().map(Path::from).collect()
}
