//! Refreshes on request: ALTER ... REFRESH, and reads that must not be stale.

use std::sync::Arc;
use std::time::Duration;

use tidewell_sql::binder::Binder;
use tidewell_sql::statement::{Limit, ObjectKind};
use tidewell_sql::{Name, Resolved};

use super::listing::Listing;
use super::{Response, Session};
use crate::catalog::{Binding, Object, State};
use crate::error::{Code, Error, Result};
use crate::history::Action;

impl Session {
    pub(super) fn refresh(&self, names: &[Name], if_exists: bool) -> Result<Response> {
        let found = names.iter().map(|name| {
            self.find_where(ObjectKind::DynamicTable, name, if_exists, ObjectKind::is_dynamic)
        });
        let tables: Vec<Arc<Object>> =
            found.filter_map(Result::transpose).collect::<Result<_>>()?;
        let (round, records) = self.services.refresher.refresh(&tables, &self.activity)?;
        Listing::of(&records)
            .text("dt_name", |record| record.name.to_string())
            .text("statistics", |record| match record.action {
                Some(Action::NoData) => "No new data".to_owned(),
                _ => format!(
                    r#"{{"insertedRows":{},"deletedRows":{}}}"#,
                    record.inserted + record.updated,
                    record.deleted + record.updated
                ),
            })
            .count("refreshed_dt_count", |_| round.tables.len() as u64)
            .time("data_timestamp", |_| round.time())
            .word("refresh_action", |record| record.action.map(Action::name))
            .finish(round.time())
    }

    /// Binds a query in a state that is as fresh as the session asks, and has its own changes.
    pub(super) fn bind(
        &self,
        bind: impl Fn(Binder, &State) -> Result<Resolved>,
    ) -> Result<(Resolved, State)> {
        let bind = |state: &State| {
            bind(
                Binder::new(state, self.current()).with_environment(&self.environment(state)),
                state,
            )
        };
        let mut state = self.state();
        let mut query = bind(&state)?;
        if let Some(fresh) = self.freshened(
            &state.binding(&query.dependencies),
            self.memory.limit(Limit::MaxStaleness),
            &state,
        )? {
            (query, state) = (bind(&fresh)?, fresh);
        }
        if let Some(transaction) = self.transaction.lock().as_mut() {
            query
                .dependencies
                .values()
                .for_each(|table| transaction.note_read(*table, state.snapshot.time));
            transaction.overlay(&mut state);
        }
        Ok((query, state))
    }

    /// Refreshes the materialized views among `read`, and all its dynamic tables if one is older than
    /// `limit`. Gives the state at that one time, or `None` if nothing needed it.
    pub(super) fn freshened(
        &self,
        read: &Binding,
        limit: Option<Duration>,
        state: &State,
    ) -> Result<Option<State>> {
        let is_stale = |table: &Object| {
            let frontier = state.snapshot.log(table.id).map_or(0, |log| log.frontier());
            let age = Duration::from_micros(state.snapshot.time.saturating_sub(frontier));
            table.kind() == ObjectKind::MaterializedView || limit.is_some_and(|limit| age >= limit)
        };
        let mut tables: Vec<Arc<Object>> =
            read.tables().filter(|table| table.kind().is_dynamic()).cloned().collect();
        if !tables.iter().any(|table| is_stale(table)) {
            return Ok(None);
        }
        let (_, graph) = self.services.refresher.graph();
        let suspender =
            |table: &Object| Some(&graph.nodes[&graph.nodes.get(&table.id)?.suspension?.0].object);
        if let Some((table, cause)) = tables
            .iter()
            .filter(|table| is_stale(table))
            .find_map(|table| Some((table, suspender(table)?)))
        {
            let hint = format!("run ALTER {} {} RESUME", cause.kind().keywords(), cause.path);
            return Err(Error::new(
                Code::WrongState,
                format!("{table} is suspended, so it cannot be read fresh"),
            )
            .with_hint(hint));
        }
        tables.retain(|table| is_stale(table) || limit.is_some() && suspender(table).is_none());
        Ok(Some(self.services.refresher.refresh(&tables, &self.activity)?.0.outcome()))
    }

    /// Refreshes a table whose rows are about to be frozen or copied, so that none that has arrived is
    /// left out. It does not if a source has lost rows since, which may be why they are to be kept.
    pub(super) fn take_in_arrivals(&self, table: &Arc<Object>) -> Result<()> {
        let (state, graph) = self.services.refresher.graph();
        let Some(node) = graph
            .nodes
            .get(&table.id)
            .filter(|node| node.suspension.is_none() && node.table().readable_from.is_some())
        else {
            return Ok(());
        };
        let (Ok(binding), frontier) = (&node.binding, state.snapshot.log(table.id)?.frontier())
        else {
            return Ok(());
        };
        let has_lost_rows = |source: &Arc<Object>| {
            source.created_at > frontier
                || state
                    .snapshot
                    .log(source.id)
                    .is_ok_and(|log| log.last_retraction() > Some(frontier))
        };
        if !graph.sources(binding).iter().any(has_lost_rows) {
            // If that fails the rows are taken as they are: freezing may be the cure for a bad one.
            drop(self.services.refresher.refresh(std::slice::from_ref(table), &self.activity));
        }
        self.activity.check()
    }
}
