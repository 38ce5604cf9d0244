//! One refresh of one dynamic table, whose inputs are all at the refresh's time.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewell_sql::binder::Dependencies;

use super::standing::{Inputs, Standing};
use super::status::{Action, Report, Status};
use super::{Refresher, full};
use crate::catalog::DynamicTable;
use crate::dataflow::Refreshed;
use crate::error::Result;
use crate::storage::{Hidden, Log, Rows, Timestamp, Written};

/// Only the holder of the table's claim touches `standing`; anyone may look at `status`.
#[derive(Default)]
pub struct TableState {
    standing: Mutex<Option<Standing>>,
    /// For a FULL table: what its names stood for at its last refresh, if only they can change it.
    settled: Mutex<Option<Dependencies>>,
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
        let (started, frontier) = (Instant::now(), self.stored.frontier());
        let (report, oldest_change) = match self.table.full_because {
            None => self.incrementally(store)?,
            Some(_) => self.in_full(store)?,
        };
        // A table with zero lag is not behind until there is a change. The first refresh of a run of
        // the engine says nothing of the lag that the table keeps.
        let behind_since =
            if self.target == Some(Duration::ZERO) { oldest_change } else { Some(frontier) };
        let mut status = self.state.status.lock();
        if report.action != Action::Reinitialize && status.last_attempt.is_some() {
            status.expected = started.elapsed().max(status.expected.mul_f64(0.9));
            behind_since.into_iter().for_each(|since| {
                status.record_lag(self.refresher.catalog.store.now().saturating_sub(since))
            });
        }
        Ok(report)
    }

    fn incrementally(
        &self,
        store: impl FnOnce(Option<Written>) -> Result<()>,
    ) -> Result<(Report, Option<Timestamp>)> {
        let time = self.inputs.time();
        let mut slot = self.state.standing.lock();
        let (mut standing, action) = self.standing(slot.take())?;
        let (oldest_change, was_ahead) = (standing.oldest_change(self.inputs), standing.is_ahead);
        // The timeline stands still while a commit is being synced, so a time can come twice.
        let is_repeat = standing.fed_through == time;
        if is_repeat && was_ahead {
            *slot = Some(standing);
            return Err(self
                .state
                .status
                .lock()
                .error
                .clone()
                .expect("it is ahead after a failure"));
        }
        let has_work = oldest_change.is_some()
            || was_ahead
            || standing.dataflow.plan.reads_clock() && !is_repeat;
        let refreshed = if has_work {
            standing.feed(self.table, self.stored, self.inputs)?
        } else {
            Refreshed::Changes(Vec::new())
        };
        standing.fed_through = time;
        self.state.status.lock().hold = Some((time, standing.sources()));
        let standing = slot.insert(standing);
        let changes = match refreshed {
            Refreshed::Changes(changes) => changes,
            Refreshed::RowFailed(error) => return Err(error),
        };
        let is_idle = oldest_change.is_none() && !was_ahead && changes.is_empty();
        let report = self.write(if is_idle { Action::NoData } else { action }, changes, store)?;
        if std::mem::take(&mut standing.is_ahead) {
            standing.dataflow.publish(time);
        }
        self.state.status.lock().serving = Some(standing.dataflow.clone());
        Ok((report, oldest_change))
    }

    fn in_full(
        &self,
        store: impl FnOnce(Option<Written>) -> Result<()>,
    ) -> Result<(Report, Option<Timestamp>)> {
        let (state, frontier) = (&self.inputs.state, self.stored.frontier());
        let logs = self.binding.values().filter_map(|source| self.inputs.log(*source).ok());
        let oldest_change = logs.filter_map(|log| log.first_change_after(frontier)).min();
        let mut settled = self.state.settled.lock();
        if oldest_change.is_none() && settled.as_ref() == Some(self.binding) {
            return Ok((self.write(Action::NoData, Vec::new(), store)?, None));
        }
        *settled = None;
        let query = state.resolve(self.table)?;
        let table = |id| Ok(self.refresher.stored(id, self.inputs.log(id)?, state));
        let rows = self.refresher.batch.run(&query, self.inputs.time(), &table)?;
        let report = self.write(
            Action::Full,
            full::difference(rows, self.stored, &self.table.columns.layout())?,
            store,
        )?;
        *settled = (!query.is_volatile()).then(|| self.binding.clone());
        Ok((report, oldest_change))
    }

    fn write(
        &self,
        action: Action,
        changes: Vec<Rows>,
        store: impl FnOnce(Option<Written>) -> Result<()>,
    ) -> Result<Report> {
        let mut report = Report { action, inserted: 0, deleted: 0 };
        let mut writer =
            self.refresher.catalog.store.writer(&self.table.columns.layout(), Hidden::DIFFS);
        for rows in changes {
            for diff in rows.diffs.iter().flatten() {
                *(if *diff > 0 { &mut report.inserted } else { &mut report.deleted }) += diff.abs();
            }
            writer.push(rows)?;
        }
        store(Some(writer.finish()?).filter(|written| written.rows() > 0))?;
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
}
