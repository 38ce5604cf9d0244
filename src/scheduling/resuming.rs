//! Saves the standing plans' state in the background, and starts from that after a restart.

use std::sync::Arc;
use std::time::Duration;

use md5::{Digest, Md5};

use super::Refresher;
use super::refresh::Refresh;
use super::standing::{Resumption, Standing};
use crate::catalog::{Binding, Object, Objects};
use crate::dataflow::Occasion;
use crate::error::Result;
use crate::storage::{Id, Log};

/// How long to wait for a table's refresh to end. One that runs longer is saved another time.
const PATIENCE: Duration = Duration::from_millis(500);
/// By then the tables that use an index have asked for it again.
const UNCLAIMED_INDEX_LIFETIME: Duration = Duration::from_mins(10);

fn checkpoint_name(table: Id) -> (Id, String) {
    (table, "dataflow".to_owned())
}

/// Differs if the table's query might mean anything else.
fn meaning(table: &Object, binding: &Binding, objects: &Objects) -> String {
    let own = table
        .as_dynamic_table()
        .map(|own| (own.revision, &own.query, &own.frozen_where, &own.columns));
    let read = binding
        .objects
        .iter()
        .map(|read| objects.by_id(read.id).map(|now| (now.id, &now.definition)));
    let facts =
        serde_json::to_vec(&(own, Vec::from_iter(read))).expect("definitions are plain data");
    hex::encode(Md5::digest(facts))
}

impl Refresher {
    /// Saves the dataflows and indexes that are due, and removes the checkpoints of what is gone.
    pub fn save_checkpoints(&self, occasion: &Occasion) -> Result<()> {
        let indexes = self.indexes.all();
        let is_early = self.opened.elapsed() < UNCLAIMED_INDEX_LIFETIME;
        self.checkpoints.retain(|name| {
            self.catalog.store.is_live(name.0)
                && (is_early
                    || *name == checkpoint_name(name.0)
                    || indexes.iter().any(|own| own.checkpoint_name() == *name))
        });
        let tables: Vec<Id> = self.tables.lock().keys().copied().collect();
        let of_indexes = indexes.into_iter().map(|index| index.save_if_due(occasion));
        let of_tables = tables.into_iter().map(|table| self.save_if_due(table, occasion));
        of_indexes
            .chain(of_tables)
            .take_while(|_| (occasion.still_wanted)().is_ok())
            .fold(Ok(()), Result::and)
    }

    fn save_if_due(&self, table: Id, occasion: &Occasion) -> Result<()> {
        let Some(state) = self.tables.lock().get(&table).cloned() else { return Ok(()) };
        let serving = state.status.lock().serving.clone();
        if serving.is_some_and(|(dataflow, _)| !dataflow.is_due_a_checkpoint(occasion)) {
            return Ok(());
        }
        self.checkpoints.save(checkpoint_name(table), occasion, move || {
            let (slot, objects) = (state.standing.try_lock_for(PATIENCE), self.catalog.objects());
            let due = || {
                let (standing, object) = (slot.as_ref()?.as_ref()?, objects.by_id(table)?);
                let is_current = object.as_dynamic_table()?.revision == standing.revision
                    && standing.binding.means_same_in(&objects);
                let dataflow = standing
                    .dataflow
                    .clone()
                    .filter(|own| is_current && own.is_due_a_checkpoint(occasion))?;
                Some((
                    dataflow,
                    (meaning(object, &standing.binding, &objects), standing.resumption()?),
                ))
            };
            due()
                .map(|(dataflow, facts)| dataflow.hold().map(|held| (dataflow, held, facts)))
                .transpose()
        })
    }

    /// After a panic, its state may be what is at fault.
    pub(super) fn distrust_checkpoint(&self, table: Id) {
        self.checkpoints.retain(|name| *name != checkpoint_name(table));
    }
}

impl Refresh<'_> {
    /// The table's standing plan as of its checkpoint, if it has one that is of use.
    pub fn restored(&self, object: &Object, stored: &Arc<Log>) -> Result<Option<Standing>> {
        let found =
            self.refresher.checkpoints.find::<(String, Resumption)>(&checkpoint_name(object.id));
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
        let (query, means) =
            ((table.frozen_where.as_deref(), query), (self.inputs, self.refresher));
        match Standing::restored(query, (saved, resumption), means, self.activity) {
            Ok(standing) => Ok(standing.map(|own| own.for_revision(table.revision))),
            Err(error) => {
                self.activity.check()?;
                tracing::warn!(table = %object.path, %error, "its checkpoint is of no use, so it is rebuilt");
                self.refresher.distrust_checkpoint(object.id);
                Ok(None)
            }
        }
    }
}
