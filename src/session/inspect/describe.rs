//! DESCRIBE, SHOW COLUMNS, SHOW CREATE and GET_DDL.

use std::sync::Arc;

use tidewell_sql::binder::Binder;
use tidewell_sql::parse;
use tidewell_sql::statement::ObjectKind;
use tidewell_types::{Code, Column, Error, Name, Result, suggest};

use super::scheduling_state;
use crate::catalog::{CatalogSnapshot, Definition, Object, Path};
use crate::session::listing::Listing;
use crate::session::{Response, Session};

/// A column of a table or view.
pub(super) struct Described {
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

pub(super) fn is_relation(kind: ObjectKind) -> bool {
    kind.has_rows() || kind == ObjectKind::View
}

impl Session {
    /// A table or view gives its columns, and a container what it holds. Any other object gives what
    /// SHOW does, and its definition.
    pub(in crate::session) fn describe(
        &self,
        kind: Option<ObjectKind>,
        name: &Name,
    ) -> Result<Response> {
        let object = self.require(
            kind.unwrap_or(ObjectKind::Table),
            name,
            if kind.is_none() { is_relation } else { |_| false },
        )?;
        let (state, graph) = self.services.refresher.graph();
        if matches!(kind, Some(ObjectKind::Database | ObjectKind::Schema)) {
            let inside: Vec<_> = state
                .objects
                .iter()
                .filter(|inner| {
                    inner.path.parent().as_ref() == Some(&object.path)
                        && self.rights(&state.objects).sees(inner)
                })
                .collect();
            return Listing::of(&inside)
                .time("created_on", |o| o.created_at)
                .text("name", |o| o.path.name().to_owned())
                .word("kind", |o| o.kind().keywords())
                .finish(state.snapshot.time);
        } else if kind == Some(ObjectKind::Warehouse) {
            return self.describe_warehouse(&object, &state.objects);
        } else if kind.is_some() {
            return self
                .listing(&[object], kind, (&state, &graph))
                .text("ddl", |object| object.ddl(false))
                .finish(state.snapshot.time);
        }
        let columns = self.columns_of(&object, &state)?;
        let listing = Listing::of(&columns)
            .text("name", |each| each.column.name.clone())
            .text("type", |each| each.column.column_type.to_string())
            .word("kind", |_| "COLUMN")
            .word("null?", |each| if each.column.nullable { "Y" } else { "N" })
            .text("default", Described::default)
            .word("primary key", |each| {
                if each
                    .table
                    .columns()
                    .is_some_and(|all| all.primary_key().contains(&each.position))
                {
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

    pub(in crate::session) fn show_columns(&self, name: &Name) -> Result<Response> {
        let state = self.state();
        Listing::of(&self.columns_of(&self.require(ObjectKind::Table, name, is_relation)?, &state)?)
            .text("table_name", |each| each.table.path.name().to_owned())
            .text("schema_name", |each| each.table.path.parts()[1].to_owned())
            .text("column_name", |each| each.column.name.clone())
            .text("data_type", |each| each.column.column_type.to_string())
            .flag("null?", |each| each.column.nullable)
            .text("comment", Described::comment)
            .text("database_name", |each| each.table.path.parts()[0].to_owned())
            .finish(state.snapshot.time)
    }

    pub(super) fn columns_of(
        &self,
        table: &Arc<Object>,
        state: &CatalogSnapshot,
    ) -> Result<Vec<Described>> {
        let columns = match table.columns() {
            Some(columns) => columns.list.clone(),
            None => state.resolve_view(table, &self.environment(state).dry())?.columns,
        };
        Ok(columns
            .into_iter()
            .enumerate()
            .map(|(position, column)| Described { table: table.clone(), position, column })
            .collect())
    }

    pub(in crate::session) fn show_definition(
        &self,
        kind: ObjectKind,
        name: &Name,
    ) -> Result<Response> {
        let will_do = if is_relation(kind) { is_relation } else { |_| false };
        Listing::of(&[self.require(kind, name, will_do)?])
            .text("sql", |object| object.ddl(false))
            .finish(self.done().timestamp)
    }

    pub(super) fn ddl(
        &self,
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
        let name =
            if kind.has_parameters() { name.split('(').next().unwrap_or(name) } else { name };
        let name = Name {
            location: None,
            ..parse::name(name).map_err(|error| error.within(format!("name '{name}'")))?
        };
        let (object, rights) =
            (self.require(kind, &name, is_relation)?, self.rights(&state.objects));
        rights.require_sight(&object)?;
        if !matches!(kind, ObjectKind::Database | ObjectKind::Schema) {
            return Ok(object.ddl(is_qualified));
        }
        Ok(state.objects.script(&object, &rights, &|object| self.names_read_by(object, state)))
    }

    /// Nothing, if its definition is broken.
    pub(in crate::session) fn names_read_by(
        &self,
        object: &Object,
        state: &CatalogSnapshot,
    ) -> Vec<Path> {
        let environment = self.environment(state).dry();
        let read = match &object.definition {
            Definition::View { .. } => {
                state.resolve_view(object, &environment).ok().map(|query| query.dependencies)
            }
            Definition::DynamicTable(_) => {
                state.resolve(object).ok().map(|query| query.dependencies)
            }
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
            _ => return Vec::from_iter(crate::session::streams::source_path(object)),
        };
        read.unwrap_or_default().into_keys().map(Path::from).collect()
    }
}
