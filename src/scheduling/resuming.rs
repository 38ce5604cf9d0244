//! Saves the standing plans' state in the background, and starts from that after a restart.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use md5::{Digest, Md5};
use parking_lot::MutexGuard;
use serde_json::json;
use tidewell_dataflow::{CheckpointInput, CheckpointRequest, SavedState};
use tidewell_storage::{Id, Log};
use tidewell_types::{Code, Result};

use super::maintained_query::{MaintainedQuery, Resumption};
use super::refresh::Refresh;
use super::{Refresher, TableState};
use crate::catalog::{Binding, Definition, Object, Objects};
use crate::scheduling::Index;

/// How long to wait for a table's refresh to end. One that runs longer is saved another time.
const PATIENCE: Duration = Duration::from_millis(500);
/// By then the tables that use an index have asked for it again.
const UNCLAIMED_INDEX_LIFETIME: Duration = Duration::from_mins(10);

/// What its query meant, and the rest.
type Facts = (String, Resumption);

fn checkpoint_name(table: Id) -> (Id, String) {
    (table, "dataflow".to_owned())
}

/// Differs if the table's query might mean anything else.
fn meaning(table: &Object, binding: &Binding, objects: &Objects) -> String {
    let essence = |object: &Object| match &object.definition {
        Definition::Table { columns, append_only } => {
            json!([object.id, columns.bare(), append_only])
        }
        Definition::DynamicTable(own) => {
            json!([object.id, own.columns.bare(), own.revision, own.query, own.frozen_where])
        }
        other => json!([object.id, other]),
    };
    let read = binding.objects.iter().map(|read| objects.by_id(read.id).map(|now| essence(now)));
    let facts = json!([essence(table), Vec::from_iter(read)]).to_string();
    hex::encode(Md5::digest(facts))
}

impl Refresher {
    /// Saves the dataflows and indexes that are due, and removes the checkpoints of what is gone.
    pub fn save_checkpoints(&self, request: &CheckpointRequest) -> Result<()> {
        let indexes = self.indexes.all();
        let is_early = self.opened.elapsed() < UNCLAIMED_INDEX_LIFETIME;
        let (states, mut sleeping) = (self.states(), self.warehouses.all());
        let dormant: BTreeSet<Id> = states
            .iter()
            .filter_map(|(_, state)| Some(state.dormant.lock().as_ref()?.warehouse))
            .collect();
        sleeping
            .retain(|warehouse| warehouse.is_suspended() || dormant.contains(&warehouse.object.id));
        let awaited: Vec<String> =
            sleeping.iter().map(|own| Index::checkpoint_prefix(Some(own.object.id))).collect();
        self.checkpoints.retain(|name| {
            self.catalog.store.is_live(name.0)
                && (is_early
                    || awaited.iter().any(|prefix| name.1.starts_with(prefix))
                    || *name == checkpoint_name(name.0)
                    || indexes.iter().any(|own| own.checkpoint_name() == *name))
        });
        let tables: Vec<Id> = states.into_iter().map(|(table, _)| table).collect();
        let wanted = request.still_wanted;
        let of_indexes =
            indexes.into_iter().map(|index| wanted().and_then(|()| index.save_if_due(request)));
        let of_tables = tables
            .into_iter()
            .map(|table| wanted().and_then(|()| self.save_if_due(table, request)));
        of_indexes.chain(of_tables).fold(Ok(()), Result::and)
    }

    fn save_if_due(&self, table: Id, request: &CheckpointRequest) -> Result<()> {
        let Some(state) = self.tables.lock().get(&table).cloned() else { return Ok(()) };
        self.checkpoints.save(checkpoint_name(table), request, move || {
            // Asked only now, since the save that this one waited for may have been given up.
            let serving = state.status.lock().serving.clone();
            if serving.is_some_and(|(dataflow, _)| !dataflow.is_due_a_checkpoint(request)) {
                return Ok(None);
            }
            self.state_to_save(table, state.maintained.try_lock_for(PATIENCE).as_deref(), request)
        })
    }

    /// The same, but the table cannot refresh until the guard is dropped. There is none if it was refreshing.
    pub(super) fn save_table<'a>(
        &self,
        table: Id,
        state: &'a TableState,
        request: &CheckpointRequest,
    ) -> (Option<MutexGuard<'a, Option<MaintainedQuery>>>, Result<()>) {
        let mut slot = None;
        let outcome = self.checkpoints.save(checkpoint_name(table), request, || {
            slot = state.maintained.try_lock_for(PATIENCE);
            self.state_to_save(table, slot.as_deref(), request)
        });
        (slot, outcome)
    }

    fn state_to_save(
        &self,
        table: Id,
        slot: Option<&Option<MaintainedQuery>>,
        request: &CheckpointRequest,
    ) -> Result<Option<CheckpointInput<Facts>>> {
        let objects = self.catalog.objects();
        let due = || {
            let (maintained, object) = (slot?.as_ref()?, objects.by_id(table)?);
            let is_current = object.as_dynamic_table()?.revision == maintained.revision
                && maintained.binding.means_same_in(&objects);
            let dataflow = maintained
                .dataflow
                .clone()
                .filter(|own| is_current && own.is_due_a_checkpoint(request))?;
            Some((
                dataflow.inner.clone(),
                (meaning(object, &maintained.binding, &objects), maintained.resumption()?),
            ))
        };
        due()
            .map(|(dataflow, facts)| dataflow.hold().map(|held| (dataflow, held, facts)))
            .transpose()
    }

    /// After a panic, its state may be what is at fault.
    pub(super) fn distrust_checkpoint(&self, table: Id) {
        self.checkpoints.retain(|name| *name != checkpoint_name(table));
    }
}

impl Refresh<'_> {
    /// The table's standing plan as of its checkpoint, with no dataflow yet, if it has one that is of use.
    pub fn checkpointed(
        &self,
        object: &Object,
        stored: &Arc<Log>,
    ) -> Result<Option<(MaintainedQuery, SavedState)>> {
        let found = self.refresher.checkpoints.find::<Facts>(&checkpoint_name(object.id));
        let Some((table, (saved, (meant, resumption)))) = object.as_dynamic_table().zip(found)
        else {
            return Ok(None);
        };
        let query = self.inputs.resolve(object)?;
        let binding = self.inputs.binding(&query.dependencies);
        if meant != meaning(object, &binding, &self.inputs.objects)
            || query.columns != table.columns.list
            || stored.since() > resumption.time
        {
            return Ok(None);
        }
        let maintained = MaintainedQuery::checkpointed(
            table.frozen_where.as_deref(),
            query,
            resumption,
            self.inputs,
        )?;
        Ok(maintained.map(|own| (own.for_revision(table.revision), saved)))
    }

    pub fn restored(&self, object: &Object, stored: &Arc<Log>) -> Result<Option<MaintainedQuery>> {
        let Some((mut maintained, saved)) = self.checkpointed(object, stored)? else {
            return Ok(None);
        };
        match maintained.restore(saved, self.inputs, self.refresher, self.workers(), self.activity)
        {
            Ok(()) => Ok(Some(maintained)),
            Err(error) if error.code() == Code::Unavailable => Err(error),
            Err(error) => {
                self.activity.check()?;
                tracing::warn!(table = %object.path, %error, "its checkpoint is of no use, so it is rebuilt");
                // An input that could not be read is no fault of the checkpoint's.
                if error.code() != Code::Io {
                    self.refresher.distrust_checkpoint(object.id);
                }
                Ok(None)
            }
        }
    }
}
