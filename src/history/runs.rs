//! The last runs of each task and alert, in a ring, and how far its schedule has come.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidewell_storage::{Commit, Id, Record, Store, Timestamp};
use tidewell_types::{Code, Error, Result};

use super::erasure::{ErasureFilter, erase_message};
use super::{ErrorRecord, QueryId, clipped};
use crate::catalog::Catalog;

const MAX_RECORDS: u64 = 1000;

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    pub task: Id,
    /// Counts the task's records. `None` until it is in history.
    pub number: Option<u64>,
    pub root: Id,
    /// It also identifies the run of the whole graph.
    pub scheduled_at: Timestamp,
    pub attempt: u32,
    pub cause: Cause,
    pub config: Option<String>,
    pub text: String,
    pub condition: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub state: RunState,
    pub report: Report,
}

/// The outcome of one run of one task.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub condition_id: Option<QueryId>,
    pub query_id: Option<QueryId>,
    /// Whether its condition was true, so that its body ran.
    pub has_acted: bool,
    pub return_value: Option<String>,
    pub fault: Option<ErrorRecord>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Schedule,
    Trigger,
    Execute,
    ManualRetry,
    AutomaticRetry,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Scheduled,
    Executing,
    Succeeded,
    ConditionFalse,
    /// The run before it had not ended.
    Overlapped,
    Failed,
    FailedAndSuspended,
    Cancelled,
}

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    task: Id,
    records: u64,
    /// Scheduled times up to this one are never run again.
    pub scheduled_through: Timestamp,
    pub last_success: Option<Timestamp>,
    /// The number of consecutive failures, and the time of the RESUME that they followed.
    pub failures: (u32, Option<Timestamp>),
}

impl Record for RunRecord {
    const KIND: &str = "task_run";
}

impl Record for Progress {
    const KIND: &str = "task_progress";
}

impl RunState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::FailedAndSuspended | Self::Cancelled)
    }
}

pub struct Runs {
    recent: Mutex<Recent>,
    /// Held while records are flushed to disk, so that a reader misses none.
    flushing: Mutex<()>,
    opened_at: Timestamp,
}

struct Recent {
    progress: BTreeMap<Id, Progress>,
    /// For each task whose progress has changed, its changed records by their slots in the ring.
    unstored: BTreeMap<Id, BTreeMap<String, RunRecord>>,
}

impl Runs {
    pub fn open(store: &Store) -> Result<Self> {
        let progress = store
            .records_of_all::<Progress>()?
            .into_iter()
            .map(|progress| (progress.task, progress))
            .collect();
        Ok(Self {
            recent: Mutex::new(Recent { progress, unstored: BTreeMap::new() }),
            flushing: Mutex::default(),
            opened_at: store.now(),
        })
    }

    pub fn progress(&self, task: Id) -> Progress {
        self.recent.lock().progress.get(&task).copied().unwrap_or_default()
    }

    pub fn advance<T>(&self, task: Id, change: impl FnOnce(&mut Progress) -> T) -> T {
        let mut recent = self.recent.lock();
        recent.unstored.entry(task).or_default();
        change(recent.progress.entry(task).or_insert(Progress { task, ..Progress::default() }))
    }

    /// Adds a record, or a later version of one.
    pub fn put(&self, record: &mut RunRecord) {
        let task = record.task;
        let number = *record.number.get_or_insert_with(|| {
            self.advance(task, |progress| {
                progress.records += 1;
                progress.records
            })
        });
        let kept = RunRecord {
            text: clipped(&record.text),
            condition: record.condition.as_deref().map(clipped),
            ..record.clone()
        };
        self.recent
            .lock()
            .unstored
            .entry(task)
            .or_default()
            .insert((number % MAX_RECORDS).to_string(), kept);
    }

    pub fn of(&self, task: Id, store: &Store) -> Result<Vec<RunRecord>> {
        let _flushing = self.flushing.lock();
        let mut ring: BTreeMap<String, RunRecord> = store.records(task)?;
        ring.extend(self.recent.lock().unstored.get(&task).cloned().unwrap_or_default());
        let mut records: Vec<RunRecord> = ring.into_values().collect();
        records.sort_by_key(|record| record.number);
        let was_cut_off = |record: &&mut RunRecord| {
            record.state == RunState::Executing && record.started_at < Some(self.opened_at)
        };
        for record in records.iter_mut().filter(was_cut_off) {
            record.state = RunState::Cancelled;
            record.report.fault = Some(
                (&Error::new(
                    Code::ShuttingDown,
                    "the server stopped before the run's end was recorded",
                ))
                    .into(),
            );
        }
        Ok(records)
    }

    /// Erases the error messages and return values of the task's runs that match the filter. A
    /// child task's runs always match, since its parent may have passed it a value.
    pub fn erase(&self, task: Id, filter: &ErasureFilter, store: &Store) -> Result<()> {
        let (_flushing, mut commit) = (self.flushing.lock(), Commit::default());
        let erase = |run: &mut RunRecord| {
            let mut texts = run.condition.iter().chain([&run.text]);
            (run.root != run.task || texts.any(|text| filter.include(text, run.scheduled_at)))
                && erase_message(&mut run.report.fault) | run.report.return_value.take().is_some()
        };
        if let Some(unstored) = self.recent.lock().unstored.get_mut(&task) {
            unstored.values_mut().for_each(|run| _ = erase(run));
        }
        for (slot, mut run) in store.records::<RunRecord>(task)? {
            if erase(&mut run) {
                commit.put(task, &slot, &run);
            }
        }
        if commit.is_empty() { Ok(()) } else { store.commit(commit).map(drop) }
    }

    pub fn store(&self, catalog: &Catalog) -> Result<()> {
        let (_flushing, objects, mut commit) =
            (self.flushing.lock(), catalog.objects(), Commit::default());
        let mut recent = self.recent.lock();
        recent.progress.retain(|task, _| objects.is_kept(*task));
        for (task, records) in std::mem::take(&mut recent.unstored) {
            if let Some(progress) = recent.progress.get(&task) {
                commit.put(task, "", progress);
                records.iter().for_each(|(slot, record)| commit.put(task, slot, record));
            }
        }
        drop(recent);
        if commit.is_empty() { Ok(()) } else { catalog.store.commit(commit).map(drop) }
    }
}
