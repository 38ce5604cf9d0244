//! Checkpoints the maintained queries in the background, and restores them after a restart.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use md5::{Digest, Md5};
use parking_lot::MutexGuard;
use serde_json::json;
use tidewell_dataflow::{CheckpointInput, CheckpointReason, CheckpointRequest, SavedState};
use tidewell_sql::Resolved;
use tidewell_storage::{Id, Log};
use tidewell_types::{Code, Result};

use super::maintained_query::{MaintainedQuery, ResumePoint};
use super::planning::can_run;
use super::refresh::Refresh;
use super::{Index, Refresher, TableState};
use crate::catalog::{Binding, Definition, Object, Objects};

/// How long to wait for a table's refresh to end. One that runs longer is saved another time.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// How long after a start the checkpoints of unused indexes are kept. By then the tables that use
/// an index have asked for it again.
const UNCLAIMED_INDEX_LIFETIME: Duration = Duration::from_mins(10);

/// The query's fingerprint, and where to resume.
type CheckpointMetadata = (String, ResumePoint);

fn checkpoint_name(table: Id) -> (Id, String) {
    (table, "dataflow".to_owned())
}

/// A hash that changes whenever the meaning of the table's query might.
fn query_fingerprint(
    table: &Object,
    query: &Resolved,
    binding: &Binding,
    objects: &Objects,
) -> String {
    let definition = |object: &Object| match &object.definition {
        Definition::Table { columns, append_only } => {
            json!([object.id, columns.bare(), append_only])
        }
        Definition::DynamicTable(table) => {
            json!([
                object.id,
                table.columns.bare(),
                table.revision,
                table.query,
                table.frozen_where
            ])
        }
        other => json!([object.id, other]),
    };
    let read = binding.objects.iter().map(|read| objects.by_id(read.id).map(|now| definition(now)));
    // The plan differs if a policy now shows other rows, or if another release reads the query another way.
    let metadata =
        json!([definition(table), Vec::from_iter(read), query.fingerprint()]).to_string();
    hex::encode(Md5::digest(metadata))
}

impl Refresher {
    /// Saves the dataflows and indexes that are due, and removes the checkpoints of what is gone.
    pub fn save_checkpoints(&self, request: &CheckpointRequest) -> Result<()> {
        let indexes = self.indexes.all();
        let is_early = self.opened.elapsed() < UNCLAIMED_INDEX_LIFETIME;
        let mut suspended = self.warehouses.all();
        let states = if suspended.is_empty() { Vec::new() } else { self.states() };
        let dormant: BTreeSet<Id> = states
            .iter()
            .filter_map(|(_, state)| Some(state.dormant.lock().as_ref()?.warehouse))
            .collect();
        suspended
            .retain(|warehouse| warehouse.is_suspended() || dormant.contains(&warehouse.object.id));
        let awaited: Vec<String> = suspended
            .iter()
            .map(|warehouse| Index::checkpoint_prefix(Some(warehouse.object.id)))
            .collect();
        self.checkpoints.retain(|name| {
            self.catalog.store.is_live(name.0)
                && (is_early
                    || awaited.iter().any(|prefix| name.1.starts_with(prefix))
                    || *name == checkpoint_name(name.0)
                    || indexes.iter().any(|index| index.checkpoint_name() == *name))
        });
        let tables = match request.reason {
            CheckpointReason::Interval => self.unsaved_tables(),
            _ => self.tables.lock().keys().copied().collect(),
        };
        let wanted = request.still_wanted;
        let of_indexes =
            indexes.into_iter().map(|index| wanted().and_then(|()| index.save_if_due(request)));
        let of_tables = tables
            .into_iter()
            .map(|table| wanted().and_then(|()| self.save_if_due(table, request)));
        of_indexes.chain(of_tables).fold(Ok(()), Result::and)
    }

    /// The tables that may be due a checkpoint. One that would not be even at a close is left out until its next round.
    fn unsaved_tables(&self) -> Vec<Id> {
        let closing =
            CheckpointRequest { reason: CheckpointReason::Closing, still_wanted: &|| Ok(()) };
        let mut tables = Vec::from_iter(std::mem::take(&mut *self.unsaved.lock()));
        tables.retain(|id| {
            let Some(state) = self.tables.lock().get(id).cloned() else {
                return self.rounds.is_pending(*id);
            };
            self.rounds.is_pending(*id)
                || state.maintained.try_lock().is_none_or(|slot| {
                    let mut dataflow = slot.iter().flat_map(|maintained| &maintained.dataflow);
                    dataflow.any(|dataflow| dataflow.is_due_a_checkpoint(&closing))
                })
        });
        self.unsaved.lock().extend(&tables);
        tables
    }

    fn save_if_due(&self, table: Id, request: &CheckpointRequest) -> Result<()> {
        let Some(state) = self.tables.lock().get(&table).cloned() else { return Ok(()) };
        self.checkpoints.save(checkpoint_name(table), request, move || {
            // This is checked only now, since an earlier save that this one waited for may have
            // been abandoned.
            let serving = state.status.lock().serving.clone();
            if serving.is_some_and(|(dataflow, _)| !dataflow.is_due_a_checkpoint(request)) {
                return Ok(None);
            }
            self.state_to_save(
                table,
                state.lock_between_refreshes(LOCK_TIMEOUT).as_deref(),
                request,
            )
        })
    }

    /// Saves a table's checkpoint, and keeps it from refreshing until the guard is dropped. There
    /// is no guard if the table was refreshing.
    pub(super) fn save_table<'a>(
        &self,
        table: Id,
        state: &'a TableState,
        request: &CheckpointRequest,
    ) -> (Option<MutexGuard<'a, Option<MaintainedQuery>>>, Result<()>) {
        let mut slot = None;
        let outcome = self.checkpoints.save(checkpoint_name(table), request, || {
            slot = state.lock_between_refreshes(LOCK_TIMEOUT);
            self.state_to_save(table, slot.as_deref(), request)
        });
        (slot, outcome)
    }

    fn state_to_save(
        &self,
        table: Id,
        slot: Option<&Option<MaintainedQuery>>,
        request: &CheckpointRequest,
    ) -> Result<Option<CheckpointInput<CheckpointMetadata>>> {
        let objects = self.catalog.objects();
        let due = || {
            let (maintained, object) = (slot?.as_ref()?, objects.by_id(table)?);
            let is_current = object.as_dynamic_table()?.revision == maintained.revision
                && maintained.binding.means_same_in(&objects);
            let dataflow = maintained
                .dataflow
                .clone()
                .filter(|dataflow| is_current && dataflow.is_due_a_checkpoint(request))?;
            Some((
                dataflow.inner.clone(),
                (
                    query_fingerprint(object, &maintained.query, &maintained.binding, &objects),
                    maintained.resume_point()?,
                ),
            ))
        };
        due()
            .map(|(dataflow, metadata)| dataflow.hold().map(|held| (dataflow, held, metadata)))
            .transpose()
    }

    /// Removes a table's checkpoint, whose state may have caused a panic or a failed restore.
    pub(super) fn discard_checkpoint(&self, table: Id) {
        self.checkpoints.retain(|name| *name != checkpoint_name(table));
    }
}

impl Refresh<'_> {
    /// The table's maintained query as of its checkpoint, with no dataflow yet, if the checkpoint
    /// is usable.
    pub fn checkpointed(
        &self,
        object: &Object,
        stored: &Arc<Log>,
    ) -> Result<Option<(MaintainedQuery, SavedState)>> {
        let found =
            self.refresher.checkpoints.find::<CheckpointMetadata>(&checkpoint_name(object.id));
        let Some((table, (saved, (saved_fingerprint, resume_point)))) =
            object.as_dynamic_table().zip(found)
        else {
            return Ok(None);
        };
        let query = self.inputs.resolve(object)?;
        let binding = self.inputs.binding(&query.dependencies);
        if saved_fingerprint != query_fingerprint(object, &query, &binding, &self.inputs.objects)
            || query.columns != table.columns.list
            || stored.since() > resume_point.time
        {
            return Ok(None);
        }
        let maintained = MaintainedQuery::checkpointed(
            table.frozen_where.as_deref(),
            query,
            resume_point,
            self.inputs,
        )?;
        Ok(maintained.map(|maintained| (maintained.for_revision(table.revision), saved)))
    }

    pub fn restored(&self, object: &Object, stored: &Arc<Log>) -> Result<Option<MaintainedQuery>> {
        let Some((mut maintained, saved)) = self.checkpointed(object, stored)? else {
            return Ok(None);
        };
        if !can_run(&maintained.plan, self.workers()) {
            return Ok(None);
        }
        match maintained.restore(
            object.id,
            saved,
            self.inputs,
            self.refresher,
            self.workers(),
            self.activity,
        ) {
            Ok(()) => Ok(Some(maintained)),
            Err(error) if error.code() == Code::Unavailable => Err(error),
            Err(error) => {
                self.activity.check()?;
                tracing::warn!(table = %object.path, %error, "its checkpoint is of no use, so it is rebuilt");
                // An input that could not be read is no fault of the checkpoint's.
                if error.code() != Code::Io {
                    self.refresher.discard_checkpoint(object.id);
                }
                Ok(None)
            }
        }
    }
}
