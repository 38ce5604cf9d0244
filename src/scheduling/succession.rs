//! Replaces a dataflow whose small sides keep changing by one that indexes its large side.
//!
//! Each such change reads the large side again. Once that has cost about as much as an index would, the successor is built
//! in the background, as of one refresh. It takes over at a later one as if from a checkpoint, so no reader waits for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use tidewell_dataflow::Refreshed;
use tidewell_dataflow::resources::lower_priority;
use tidewell_storage::activity::Activity;
use tidewell_storage::background::{Background, warn_seldom};
use tidewell_storage::{Id, Timestamp};
use tidewell_types::{Result, contain_panic};

use super::maintained_query::{MaintainedQuery, QuerySpec, input_rows};
use super::planning::QUIET_MICROS;
use super::refresh::Refresh;

/// An index costs about as much as reading its table so many times.
const READS_FOR_AN_INDEX: u64 = 2;

#[derive(Default)]
pub struct Succession {
    /// What has been read again with no long pause, the small tables that were the cause, and when that last was.
    reread_rows: u64,
    causes: BTreeSet<Id>,
    last_reread: Timestamp,
    successor: Option<Successor>,
}

struct Successor {
    /// The time of the refresh that it is built as of.
    time: Timestamp,
    /// That refresh has been stored, so the table's log can be compared with it.
    is_founded: bool,
    built: Receiver<MaintainedQuery>,
    activity: Arc<Activity>,
    _thread: Background,
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.activity.cancel();
    }
}

impl Succession {
    pub fn note_stored(&mut self, time: Option<Timestamp>) {
        self.successor.iter_mut().for_each(|next| next.is_founded |= Some(next.time) == time);
    }
}

impl MaintainedQuery {
    /// Call it at the start of a refresh.
    pub fn take_successor(&mut self) -> Option<Self> {
        let next = self.succession.successor.as_ref()?;
        match next.built.try_recv() {
            Err(cause) if cause.is_empty() && next.is_founded => None,
            built => {
                let next = self.succession.successor.take().filter(|next| next.is_founded);
                self.succession.reread_rows = 0;
                let mut new = next.and(built.ok())?.for_revision(self.revision);
                (new.query, new.binding) = (self.query.clone(), self.binding.clone());
                Some(new)
            }
        }
    }

    pub fn small_tables(&self) -> BTreeSet<Id> {
        self.plan.lookups().flat_map(|(_, it)| self.plan.tables_below(it.side.node)).collect()
    }
}

impl Refresh<'_> {
    /// Call it after the dataflow has been fed the changes of these inputs.
    pub fn plan_succession(&self, maintained: &mut MaintainedQuery, changed: &[Id]) -> Result<()> {
        let reread = maintained.dataflow.as_ref().map_or(0, |dataflow| dataflow.take_reread_rows());
        if reread == 0 || maintained.succession.successor.is_some() {
            return Ok(());
        }
        let (time, small) = (self.inputs.snapshot.time, maintained.small_tables());
        let (rows, succession) =
            (input_rows(&maintained.binding, self.inputs), &mut maintained.succession);
        if std::mem::replace(&mut succession.last_reread, time) + QUIET_MICROS < time {
            (succession.reread_rows, succession.causes) = Default::default();
        }
        succession.reread_rows += reread;
        succession.causes.extend(changed.iter().filter(|input| small.contains(input)));
        if succession.reread_rows <= READS_FOR_AN_INDEX * rows {
            return Ok(());
        }
        self.state.busy_inputs.lock().extend(&succession.causes);
        let (refresher, inputs, workers) =
            (self.refresher.clone(), self.inputs.clone(), self.workers().clone());
        let spec = QuerySpec {
            table: self.record.table,
            query: maintained.query.clone(),
            is_incremental: true,
            frozen_where: None,
            frozen_at: time,
        };
        let ((sender, built), activity) = (bounded(1), Activity::for_statement(None));
        let watched = activity.clone();
        let build = move || {
            let mut new = MaintainedQuery::new(spec, &inputs, &refresher, &workers, &watched)?;
            let dataflow = new.dataflow.clone().expect("it is incremental");
            if let Refreshed::Changes(_) =
                new.feed(&dataflow, &inputs, &refresher.catalog.store, &watched)?
            {
                dataflow.publish(time);
                new.note_stored();
                (new.is_stored, new.is_ahead, new.restored_at) = (false, true, Some(time));
                drop(sender.send(new));
            }
            Ok(())
        };
        let watched = activity.clone();
        let _thread = Background::spawn("successor", move |_| {
            lower_priority();
            if let Err(error) = watched.metered(|| contain_panic(build))
                && watched.check().is_ok()
            {
                warn_seldom(format!("cannot index the large side of a join: {error}"));
            }
        })?;
        succession.successor =
            Some(Successor { time, is_founded: false, built, activity, _thread });
        Ok(())
    }
}
