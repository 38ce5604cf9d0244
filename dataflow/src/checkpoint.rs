//! Saves dataflows' arrangements, so that a restart need only feed the changes since.
//!
//! Batches are immutable, so saving holds up a dataflow only for the moment that it takes to list them. The file
//! is synced before a record names it, and that record commits on the same timeline as the tables. A checkpoint is
//! never needed: one that is missing, damaged or of another stamp is passed over.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidewell_storage::activity::Activity;
use tidewell_storage::{Commit, FileLocation, Id, Record, Store};
use tidewell_types::{Error, Result};

use super::Dataflow;
use super::arrangement::hash;
use super::build_context::{ArrangementSnapshot, SavedState};
use super::protocol::{Answer, Command};
use super::runs::RunFile;

/// A dataflow with fewer input rows is rebuilt so quickly that it is not checkpointed.
const MIN_INPUT_ROWS: u64 = 100_000;
/// A checkpoint comes early once the rows fed since the last one reach both this count and the next
/// constant's multiple of the rows in the state.
const EARLY_ROWS: u64 = 1_000_000;
const EARLY_ROWS_PER_STATE_ROW: u64 = 4;
/// A checkpoint is put off so that saving takes at most one part in this many of the time.
const SHARE_OF_TIME: u32 = 50;

/// A table's id, and the name of one of its dataflows.
type CheckpointName = (Id, String);

pub struct Checkpoints {
    store: Arc<Store>,
    /// Differs wherever rows or plans may have other bytes, or keys other workers.
    stamp: String,
    directory: PathBuf,
    /// The id of each checkpoint's file.
    known: Mutex<BTreeMap<CheckpointName, Id>>,
    /// A lock for each table, held from when its state is taken until the checkpoint is recorded.
    saving: Mutex<BTreeMap<Id, Weak<Mutex<()>>>>,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    name: CheckpointName,
    file: Id,
    #[serde(alias = "build")]
    stamp: String,
    /// The positions of its runs and the caller's resume data, as JSON whose shape goes with the stamp.
    body: String,
}

impl Record for Checkpoint {
    const KIND: &str = "checkpoint";
}

/// What a dataflow has done since it was last saved.
#[derive(Default)]
pub(super) struct Unsaved {
    is_changed: bool,
    rows: u64,
    state_rows: u64,
    /// When the last attempt ended, and how long it took.
    last: Option<(Instant, Duration)>,
}

pub struct CheckpointRequest<'a> {
    pub reason: CheckpointReason,
    pub still_wanted: &'a dyn Fn() -> Result<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CheckpointReason {
    Interval,
    /// At shutdown, every large dataflow that has changed is due.
    Closing,
    /// At a suspension every dataflow is due, so that none need be rebuilt.
    Suspension,
}

/// Each worker's arrangements at one moment.
pub struct ArrangementSnapshots(Vec<Vec<ArrangementSnapshot>>);

/// A dataflow, snapshots of its arrangements, and what the caller needs to resume it.
pub type CheckpointInput<F> = (Arc<Dataflow>, ArrangementSnapshots, F);

impl Unsaved {
    pub(crate) fn note_refresh(&mut self, rows: u64, state_rows: u64, is_changed: bool) {
        (self.rows, self.state_rows) = (self.rows + rows, state_rows);
        self.is_changed |= is_changed;
    }

    pub(crate) fn note_saved(&mut self, took: Duration) {
        (self.is_changed, self.rows, self.last) = (false, 0, Some((Instant::now(), took)));
    }
}

impl Dataflow {
    pub fn is_due_a_checkpoint(&self, request: &CheckpointRequest) -> bool {
        let (interval, unsaved) =
            (self.resources.settings.checkpoint_interval, self.unsaved.lock());
        let is_time = |(ended, took): (Instant, Duration)| {
            ended.elapsed() >= interval.max(took * SHARE_OF_TIME)
                || unsaved.rows >= EARLY_ROWS.max(unsaved.state_rows * EARLY_ROWS_PER_STATE_ROW)
        };
        let is_worthwhile = self.input_rows() >= MIN_INPUT_ROWS
            && (request.reason == CheckpointReason::Closing || unsaved.last.is_none_or(is_time));
        let is_due = unsaved.is_changed && (interval.is_zero() || is_worthwhile);
        (is_due || request.reason == CheckpointReason::Suspension) && self.is_running()
    }

    /// Takes a snapshot of every arrangement. No refresh may be running, and the last must have
    /// been published.
    pub fn hold(&self) -> Result<ArrangementSnapshots> {
        let mut shares: Vec<Vec<ArrangementSnapshot>> =
            (0..self.pool.as_ref().map_or(0, |pool| pool.size())).map(|_| Vec::new()).collect();
        for answer in self.ask(&Activity::default(), |_| Command::Hold)? {
            if let Answer::Held { worker, arrangements } = answer {
                shares[worker] = arrangements;
            }
        }
        self.unsaved.lock().note_saved(Duration::ZERO);
        Ok(ArrangementSnapshots(shares))
    }
}

impl Checkpoints {
    /// Removes the checkpoint files that no record of this stamp refers to.
    pub fn open(store: Arc<Store>, stamp: &str) -> Self {
        // The hash that routes keys differs between releases of its library and between processors.
        let bytes = Vec::from_iter(0..=u8::MAX);
        let routing = (0..bytes.len()).fold(0, |all, length| all ^ hash(&bytes[..length]));
        let stamp = format!("{stamp} routing {routing:016x}");
        let (directory, records) =
            (store.path().join("checkpoints"), store.records_of_all::<Checkpoint>());
        let usable = records.into_iter().flatten().filter(|record| {
            record.stamp == stamp && directory.join(record.file.to_string()).exists()
        });
        let known: BTreeMap<CheckpointName, Id> =
            usable.map(|record| (record.name, record.file)).collect();
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            if !known.values().any(|file| entry.file_name() == *file.to_string()) {
                drop(fs::remove_file(entry.path()));
            }
        }
        Self { store, stamp, directory, known: Mutex::new(known), saving: Mutex::default() }
    }

    /// Saves what `take` gives, if anything.
    pub fn save<F: Serialize>(
        &self,
        name: CheckpointName,
        request: &CheckpointRequest,
        take: impl FnOnce() -> Result<Option<CheckpointInput<F>>>,
    ) -> Result<()> {
        let table_lock = self.table_lock(name.0);
        let (_saving, began) = (table_lock.lock(), Instant::now());
        let Some((dataflow, snapshots, facts)) = take()? else { return Ok(()) };
        // The table may be dropped during the write, and must then be able to free its workers.
        let dataflow = Arc::downgrade(&{ dataflow });
        let file = self.store.new_id();
        let outcome = self.write(file, snapshots, request).and_then(|saved| {
            let body = serde_json::to_string(&(saved.shares, facts)).expect("these are plain data");
            let mut commit = Commit::default();
            commit.put(
                name.0,
                &name.1,
                &Checkpoint { name: name.clone(), file, stamp: self.stamp.clone(), body },
            );
            self.store.commit(commit)
        });
        if let Some(dataflow) = dataflow.upgrade() {
            let mut unsaved = dataflow.unsaved.lock();
            unsaved.last = Some((Instant::now(), began.elapsed()));
            unsaved.is_changed |= outcome.is_err();
        }
        let unwanted =
            if outcome.is_ok() { self.known.lock().insert(name, file) } else { Some(file) };
        unwanted.into_iter().for_each(|file| drop(fs::remove_file(self.path(file))));
        outcome.map(drop)
    }

    fn write(
        &self,
        file: Id,
        ArrangementSnapshots(shares): ArrangementSnapshots,
        request: &CheckpointRequest,
    ) -> Result<SavedState> {
        let path = self.path(file);
        let created = fs::create_dir_all(&self.directory).and_then(|()| File::create(&path));
        let mut file =
            RunFile::new(created.map_err(|cause| Error::io(&path, cause))?, path.clone());
        let write = |share: Vec<ArrangementSnapshot>| {
            share.into_iter().map(|held| file.append(held, request.still_wanted)).collect()
        };
        let shares = shares.into_iter().map(write).collect::<Result<_>>()?;
        file.sync()?;
        tidewell_storage::sync_directory(&self.directory)?;
        Ok(SavedState { place: FileLocation::local(path), shares })
    }

    pub fn find<F: DeserializeOwned>(&self, name: &CheckpointName) -> Option<(SavedState, F)> {
        let file = *self.known.lock().get(name)?;
        let record: Checkpoint = self.store.record(name.0, &name.1).ok()??;
        let (shares, facts) =
            serde_json::from_str(&record.body).ok().filter(|_| record.file == file)?;
        Some((SavedState { place: FileLocation::local(self.path(file)), shares }, facts))
    }

    /// Removes the unwanted checkpoints. Their records can stay, since a record with no file is
    /// ignored.
    pub fn retain(&self, is_wanted: impl Fn(&CheckpointName) -> bool) {
        let names: Vec<CheckpointName> = self.known.lock().keys().cloned().collect();
        for name in names.iter().filter(|name| !is_wanted(name)) {
            let file = self.known.lock().remove(name);
            file.into_iter().for_each(|file| drop(fs::remove_file(self.path(file))));
        }
    }

    /// Removes every checkpoint of these tables, with any that is being written.
    pub fn erase(&self, tables: &[Id]) {
        for table in tables {
            let table_lock = self.table_lock(*table);
            let _saving = table_lock.lock();
            self.retain(|(owner, _)| owner != table);
        }
        // There may be no such folder.
        drop(tidewell_storage::sync_directory(&self.directory));
    }

    fn table_lock(&self, table: Id) -> Arc<Mutex<()>> {
        let mut all = self.saving.lock();
        all.retain(|_, table_lock| table_lock.strong_count() > 0);
        let table_lock = all.get(&table).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(table, Arc::downgrade(&table_lock));
        table_lock
    }

    fn path(&self, file: Id) -> PathBuf {
        self.directory.join(file.to_string())
    }
}
