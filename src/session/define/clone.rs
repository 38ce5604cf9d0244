//! CREATE ... CLONE.

use std::sync::Arc;

use tidewell_sql::binder::Binder;
use tidewell_sql::parse;
use tidewell_sql::statement::{ObjectKind, Query, Version};
use tidewell_storage::{Commit, Timestamp, dropped};
use tidewell_types::Result;

use super::create::Creation;
use super::dynamic::settle;
use crate::catalog::{CatalogSnapshot, Definition, Object, Suspension};
use crate::session::upkeep::rewritable;
use crate::session::{Response, Session};

impl Session {
    pub(super) fn create_clone(&self, creation: &Creation, version: &Version) -> Result<Response> {
        let (catalog, kind) = (&self.services.catalog, creation.statement.kind);
        let found = self.require(
            kind,
            &version.table,
            if kind == ObjectKind::Table { ObjectKind::has_rows } else { |_| false },
        )?;
        let state = self.state();
        let (source, at) =
            (state.objects.by_id(found.id).ok_or_else(dropped)?, self.moment(version, &state)?);
        source.readable_from()?;
        state.table(source, at)?;
        let mut clone = Object {
            properties: source.properties.clone(),
            original: source.original.or(Some(source.id)),
            ..catalog.new_object(creation.path.clone(), source.definition.clone())
        };
        if creation.statement.is_transient {
            clone.properties.retention_days =
                clone.properties.retention_days.map(|days| days.min(1));
        }

        // A dynamic table's rows have no ids, so a plain table cannot share its files.
        if source.kind() != kind {
            let (mut columns, rows) = self.compute(&all_rows(source, at)?, &[])?;
            source.columns().into_iter().for_each(|original| columns.take_comments(original));
            clone.definition = Definition::Table { columns, append_only: false };
            return self.install(creation, creation.configured(clone)?, Some(rows));
        }
        let (mut clone, log) = (creation.configured(clone)?, state.snapshot.log(source.id)?);
        let time = at.unwrap_or(state.snapshot.time);
        if let Some(table) = clone.as_dynamic_table_mut() {
            if let Ok(query) = state.resolve_as(table, creation.grants.owner) {
                settle(table, &query)?;
            }
            table.suspension = Some(Suspension { at: state.snapshot.time, is_of_clone: true });
            (table.is_clone, table.readable_from) = (true, Some(state.snapshot.time));
        }
        self.check_replacing(
            creation,
            &clone,
            if at.is_some() { Arc::default() } else { log.clone() },
        )?;
        let mut contents = Commit::default();
        catalog.store.clone_log(&rewritable(source, log), time, clone.id, &mut contents)?;
        self.install_with(creation, clone, contents)
    }

    pub(super) fn moment(
        &self,
        version: &Version,
        state: &CatalogSnapshot,
    ) -> Result<Option<Timestamp>> {
        let environment = self.environment(state);
        let moment = |moment| {
            Binder::new(&self.reader(state), self.current())
                .with_environment(&environment)
                .moment(moment)
        };
        version.moment.as_deref().map(moment).transpose()
    }
}

pub(super) fn all_rows(table: &Object, at: Option<Timestamp>) -> Result<Query> {
    let name = table.path.quoted();
    let moment = at.map(|time| format!("AT (TIMESTAMP => TO_TIMESTAMP_LTZ({time}, 6))"));
    parse::query(&format!("SELECT * FROM {name} {}", moment.unwrap_or_default()))
}
