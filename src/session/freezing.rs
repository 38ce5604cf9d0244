//! Refreshes that keep frozen rows right. Rows freeze only at a refresh, so one must come before a
//! region is set, and before the raw rows under a moving one are deleted.

use std::sync::Arc;

use super::Session;
use crate::catalog::{Object, State, instant};
use crate::error::Result;
use crate::scheduling::Node;

impl Session {
    /// Refreshes a table whose rows are about to be frozen or copied. It does not if a source has lost
    /// rows since, which may be why they are to be kept.
    pub(super) fn take_in_arrivals(&self, table: &Arc<Object>) -> Result<()> {
        let (state, graph) = self.services.refresher.graph();
        let Some(node) =
            graph.nodes.get(&table.id).filter(|node| node.table().readable_from.is_some())
        else {
            return Ok(());
        };
        let frontier = state.snapshot.log(table.id)?.frontier();
        let has_lost_rows = |source: Arc<Object>| {
            source.created_at > frontier
                || state
                    .snapshot
                    .log(source.id)
                    .is_ok_and(|log| log.last_retraction() > Some(frontier))
        };
        let obstacle = if node.suspension.is_some() {
            "it is suspended"
        } else if node.binding.iter().flat_map(|binding| graph.sources(binding)).any(has_lost_rows)
        {
            "a source has had updates or deletions since"
        } else if self
            .services
            .refresher
            .refresh(std::slice::from_ref(table), &self.activity)
            .is_err()
        {
            "it fails to refresh"
        } else {
            return Ok(());
        };
        self.notices.lock().push(format!(
            "the rows of {table} are taken as they were at {}, because {obstacle}",
            instant(frontier)
        ));
        self.activity.check()
    }

    /// Freezes what is due in the tables that come from `source`, before it loses rows. Gives a state
    /// whose clock is no later than theirs.
    pub(super) fn freeze_before_deleting(&self, source: &Object) -> Result<State> {
        let (refresher, store) = (&self.services.refresher, &self.services.catalog.store);
        let (state, graph) = refresher.graph();
        let is_moving = |node: &&Node| {
            node.table().readable_from.is_some()
                && node
                    .table()
                    .region()
                    .ok()
                    .flatten()
                    .is_some_and(|region| region.moves_with_clock())
                && node
                    .binding
                    .iter()
                    .flat_map(|binding| graph.sources(binding))
                    .any(|each| each.id == source.id)
        };
        let moving: Vec<&Node> = graph.nodes.values().filter(is_moving).collect();
        for node in &moving {
            let frontier = store.log(node.object.id).map_or(0, |log| log.frontier());
            let is_due = node
                .table()
                .region()?
                .is_some_and(|region| region.moves_between(frontier, state.snapshot.time));
            if is_due
                && (node.suspension.is_some()
                    || refresher
                        .refresh(std::slice::from_ref(&node.object), &self.activity)
                        .is_err())
            {
                self.activity.check()?;
                self.notices.lock().push(format!("{} is suspended or failing, so the rows that it had not frozen by {} will follow this deletion", node.object, instant(frontier)));
            }
        }
        if !moving.is_empty() {
            store.store_frontiers(|table| moving.iter().any(|node| node.object.id == table))?;
        }
        Ok(state)
    }
}
