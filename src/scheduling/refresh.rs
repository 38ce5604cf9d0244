//! One refresh of one dynamic table, whose inputs are all at the refresh's time.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewell_sql::planner::Dependencies;

use super::Refresher;
use super::standing::{Inputs, Standing};
use super::status::{Action, Report, Status};
use crate::catalog::DynamicTable;
use crate::dataflow::Refreshed;
use crate::error::Result;
use crate::storage::{Hidden, Log, Timestamp, Written};

/// Only the holder of the table's claim touches `standing`; anyone may look at `status`.
#[derive(Default)]
pub struct TableState {
    standing: Mutex<Option<Standing>>,
    pub status: Mutex<Status>,
}

pub struct Refresh<'a> {
    pub refresher: &'a Refresher,
    pub state: &'a TableState,
    pub table: &'a DynamicTable,
    pub binding: &'a Dependencies,
    pub inputs: &'a Inputs,
    /// The table's log before this refresh.
    pub stored: &'a Log,
    pub target: Option<Duration>,
}

impl Refresh<'_> {
    /// Computes the table's changes and hands them to `store`, or `None` if it has none. They are
    /// published to readers only if that succeeds.
    pub fn run(&self, store: impl FnOnce(Option<Written>) -> Result<()>) -> Result<Report> {
        let (started, time) = (Instant::now(), self.inputs.time());
        let mut slot = self.state.standing.lock();
        let (mut standing, action) = self.standing(slot.take())?;
        let oldest_change = standing.oldest_change(self.inputs);
        let behind_since = self.behind_since(oldest_change, action);
        let mut report = Report { action, inserted: 0, deleted: 0 };
        // The timeline stands still while a commit is being synced, so a time can come twice.
        let is_repeat = standing.fed_through == time;
        if is_repeat && standing.is_ahead {
            *slot = Some(standing);
            drop(slot);
            return Err(self
                .state
                .status
                .lock()
                .error
                .clone()
                .expect("it is ahead after a failure"));
        }
        let refreshed = match oldest_change.is_some() || standing.is_ahead {
            true => standing.feed(self.table, self.stored, self.inputs)?,
            false => {
                (standing.fed_through, report.action) = (time, Action::NoData);
                Refreshed::Changes(Vec::new())
            }
        };
        self.state.status.lock().hold = Some((time, standing.sources()));
        let standing = slot.insert(standing);
        let changes = match refreshed {
            Refreshed::Changes(changes) => changes,
            Refreshed::RowFailed(error) => return Err(error),
        };

        let mut writer =
            self.refresher.catalog.store.writer(&self.table.columns.layout(), Hidden::DIFFS);
        for rows in changes {
            for diff in rows.diffs.iter().flatten() {
                *(if *diff > 0 { &mut report.inserted } else { &mut report.deleted }) += diff.abs();
            }
            writer.push(rows)?;
        }
        store(Some(writer.finish()?).filter(|written| written.rows() > 0))?;
        if std::mem::take(&mut standing.is_ahead) {
            standing.dataflow.publish(time);
        }

        let mut status = self.state.status.lock();
        status.serving = Some(standing.dataflow.clone());
        if report.action != Action::Reinitialize {
            status.expected = started.elapsed().max(status.expected.mul_f64(0.9));
        }
        if let Some(behind_since) = behind_since {
            status.record_lag(self.refresher.catalog.store.now().saturating_sub(behind_since));
        }
        Ok(report)
    }

    /// The dataflow to feed, which is a new one if the old can no longer give the right result.
    fn standing(&self, old: Option<Standing>) -> Result<(Standing, Action)> {
        if let Some(standing) = old.filter(|old| old.can_continue(self.binding, self.inputs)) {
            return Ok((standing, Action::Incremental));
        }
        self.state.status.lock().serving = None;
        let standing = Standing::build(self.table, self.inputs, &self.refresher.workers)?;
        self.state.status.lock().hold = Some((self.inputs.time(), standing.sources()));
        Ok((standing, Action::Reinitialize))
    }

    /// From when the lag that this refresh ended is counted. A table with zero lag is not behind
    /// until there is a change. The first refresh of a run of the engine says nothing of its lag.
    fn behind_since(&self, oldest_change: Option<Timestamp>, action: Action) -> Option<Timestamp> {
        match (action, self.target) {
            (Action::Reinitialize, _) => None,
            (_, Some(Duration::ZERO)) => oldest_change,
            _ => Some(self.stored.frontier()),
        }
    }
}
