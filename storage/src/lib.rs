//! Durable change logs on one timeline.
//!
//! A table is a [`Log`] of immutable segments. One synced SQLite transaction lists new segments
//! together with the [`Record`]s that say where they came from, which is all of exactly-once.
//! Readers hold a [`Snapshot`], and a file is deleted only when no snapshot lists it.
//!
//! The [`Store`] promises that a [`Commit`] is durable when it returns, and after a crash is there
//! whole or not at all; that a snapshot has every commit up to its time and none after; and that
//! damaged bytes give an error instead of rows. It knows nothing of SQL or the catalog, and reaches
//! an object store only through the [`Bucket`] that its caller supplies.
//!
//! The [`clock`], cancellation ([`activity`]) and [`background`] threads are here because this is the
//! lowest layer that needs them.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

pub mod activity;
pub mod background;
mod backup;
mod bucket;
mod checksums;
pub mod clock;
mod commit;
mod compact;
mod contents;
mod counters;
mod directory;
mod encoding;
mod location;
mod log;
mod metadata;
mod net;
mod opening;
mod part;
mod privacy;
mod prune;
mod rewind;
mod secrets;
mod summary;
mod timeline;
mod verify;
mod writer;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tidewell_types::{Code, Error, Result};
use tokio::sync::watch;

pub use bucket::{Bucket, BucketAccess, Connect, IsWanted, SharedFiles, attach_bucket};
pub use commit::{Commit, Record};
pub use compact::{Clustering, CompactionJob, Rewritable};
pub use contents::Contents;
use directory::DataDirectory;
pub use directory::{bytes_in, sync_directory};
pub use location::{FileLocation, OpenFile, RemoteReader};
pub use log::{Files, Frontier, LATEST, Log};
use metadata::Metadata;
pub use metadata::{StoredRecord, sqlite_code};
pub use net::net_changes;
pub use part::{INITIAL_VALUE, Part, Rows};
pub use privacy::{close_to_others, create_private_directory};
pub use prune::Pruning;
pub use rewind::{MoveTime, RewindRules};
pub use secrets::KeySource;
use timeline::Timeline;
pub use verify::VerifyReport;
pub use writer::{HiddenColumns, Writer, Written};

use crate::background::warn_seldom;
use crate::clock::Clock;

/// Microseconds since the Unix epoch.
pub type Timestamp = u64;
/// Names an object for ever: an id is never used again.
pub type Id = u64;
pub type Batches<T = arrow::array::RecordBatch> = Box<dyn Iterator<Item = Result<T>> + Send>;

type Logs = BTreeMap<Id, Arc<Log>>;

/// More ids than are ever taken between two commits.
const UNCOMMITTED_IDS: Id = 1 << 20;

pub struct Store {
    /// Held for the whole of a commit, so commits happen one at a time.
    metadata: Mutex<Metadata>,
    current: Mutex<Current>,
    next_id: AtomicU64,
    counters: counters::Counters,
    subscribers: Mutex<Vec<Sender<()>>>,
    change_signal: watch::Sender<()>,
    directory: Arc<DataDirectory>,
    pub clock: Clock,
    /// For a scratch store, the directory of the real one.
    stands_in_for: OnceLock<PathBuf>,
}

/// The logs change together with the timeline, so that a snapshot's time is exact.
struct Current {
    timeline: Timeline,
    logs: Arc<Logs>,
    /// The files of failed commits. Such a commit may still be recovered from the journal, so its
    /// files stay until a later commit overwrites it.
    in_doubt: Vec<Arc<log::Segment>>,
}

/// Every commit up to `time`, and none after.
#[derive(Clone)]
pub struct Snapshot {
    pub time: Timestamp,
    logs: Arc<Logs>,
    substituted: Logs,
}

impl Store {
    /// Opens or creates a data directory. Ids below `first_id` are left to the caller.
    pub fn open(
        path: &Path,
        key: &KeySource,
        first_id: Id,
        clock: Clock,
        connect: Connect,
    ) -> Result<Self> {
        let (directory, metadata, _) = opening::open_and_upgrade(path, key, connect)?;
        let store = Self::new(directory, metadata, first_id, clock)?;
        store.directory.check_owner()?;

        if store.directory.bucket.is_some() {
            // An upload by the previous process may still reach the bucket, so skip every id that
            // it could have used.
            store.skip_ids_through(store.new_id() + UNCOMMITTED_IDS);
            store.commit(Commit::default())?;
        }
        let first_new = store.next_id.load(Ordering::Relaxed);
        store.directory.remove_files_except(store.listed_segments(), first_new)?;
        Ok(store)
    }

    fn listed_segments(&self) -> HashSet<Id> {
        self.current
            .lock()
            .logs
            .values()
            .flat_map(|log| log.segments())
            .map(|segment| segment.id)
            .collect()
    }

    /// Fails unless there is a data directory, for a command that must not create one.
    pub fn require_directory(path: &Path) -> Result<()> {
        if !path.join("metadata.sqlite").exists() {
            let message = format!("{} has no metadata.sqlite", path.display());
            return Err(Error::new(Code::UndefinedObject, message));
        }
        Ok(())
    }

    fn new(
        directory: DataDirectory,
        metadata: Metadata,
        first_id: Id,
        clock: Clock,
    ) -> Result<Self> {
        let directory = Arc::new(directory);
        let logs = metadata.logs(&directory)?;
        let counters = metadata.counters()?;
        Ok(Self {
            metadata: Mutex::new(metadata),
            current: Mutex::new(Current {
                timeline: Timeline::resume(counters.lease, clock.clone()),
                logs: Arc::new(logs),
                in_doubt: Vec::new(),
            }),
            next_id: AtomicU64::new(counters.next_id.max(first_id)),
            counters: Default::default(),
            subscribers: Mutex::default(),
            change_signal: watch::Sender::new(()),
            directory,
            clock,
            stands_in_for: OnceLock::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.directory.root
    }

    pub fn bucket(&self) -> Option<BucketAccess> {
        self.directory.bucket.as_ref().map(|bucket| bucket.access.clone())
    }

    /// Makes calls that are waiting for the bucket give up soon.
    pub fn close(&self) {
        self.directory.bucket.iter().for_each(|bucket| bucket.close());
    }

    pub fn stand_in_for(&self, real: &Self) {
        self.stands_in_for.get_or_init(|| real.path().to_owned());
    }

    /// The directory that no stage may reach into.
    pub fn private_path(&self) -> &Path {
        self.stands_in_for.get().unwrap_or(&self.directory.root)
    }

    pub fn new_id(&self) -> Id {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn skip_ids_through(&self, last: Id) {
        self.next_id.fetch_max(last + 1, Ordering::Relaxed);
    }

    /// Signals `subscriber` after each commit, unless its channel is full.
    pub fn subscribe(&self, subscriber: Sender<()>) {
        self.subscribers.lock().push(subscriber);
    }

    /// A receiver that is notified after each commit, and whenever a frontier moves.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.change_signal.subscribe()
    }

    pub fn snapshot(&self) -> Snapshot {
        if self.current.lock().timeline.needs_lease() {
            // If the disk is full the timeline stops advancing, but reads still work.
            if let Err(error) = self.renew_lease() {
                warn_seldom(format!("cannot advance the timeline: {error}"));
            }
        }
        let mut current = self.current.lock();
        Snapshot {
            time: current.timeline.read(),
            logs: current.logs.clone(),
            substituted: Logs::new(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.snapshot().time
    }

    /// Makes the timeline pass `time`. It stands still during a commit, and when the clock steps back.
    pub fn pass(&self, time: Timestamp) -> Result<()> {
        if self.now() <= time {
            drop(self.metadata.lock());
            if self.now() <= time {
                self.commit(Commit::default())?;
            }
        }
        Ok(())
    }

    pub fn tidy(&self) -> Result<()> {
        self.metadata.lock().tidy()?;
        self.directory.delete_pending()
    }

    /// Rewrites the metadata, so that nothing that has been removed from it can be found in its files.
    pub fn scrub(&self) -> Result<()> {
        self.metadata.lock().scrub()
    }

    /// Waits for readers to let go of the files that no log lists. Says whether they all have.
    pub fn await_removal(&self, files: &Files, timeout: Duration) -> bool {
        let started = Instant::now();
        let lingers = || files.0.iter().filter_map(Weak::upgrade).any(|file| !file.is_listed());
        while lingers() && started.elapsed() < timeout {
            std::thread::sleep(timeout / 100);
        }
        !lingers() && self.directory.delete_pending().and(self.directory.sync_names()).is_ok()
    }

    /// Stores the frontiers that have moved with no write, of the tables that are wanted.
    pub fn store_frontiers(&self, is_wanted: impl Fn(Id) -> bool) -> Result<()> {
        let (mut commit, logs) = (Commit::default(), self.current.lock().logs.clone());
        for (id, log) in logs.iter().filter(|(id, log)| {
            is_wanted(**id) && log.frontier() > log.facts.frontier && !log.facts.is_dropped
        }) {
            commit.publish(*id, Written::default(), log.reached());
        }
        if commit.is_empty() { Ok(()) } else { self.commit(commit).map(drop) }
    }

    /// The latest log of a table, without taking a time.
    pub fn log(&self, table: Id) -> Result<Arc<Log>> {
        self.current.lock().logs.get(&table).cloned().ok_or_else(dropped)
    }

    pub fn is_live(&self, table: Id) -> bool {
        self.log(table).is_ok_and(|log| !log.facts.is_dropped)
    }

    fn renew_lease(&self) -> Result<()> {
        let mut metadata = self.metadata.lock();
        let Some(lease) = self.current.lock().timeline.next_lease() else {
            return Ok(());
        };
        metadata.transact(|transaction| transaction.set_lease(lease))?;
        let mut current = self.current.lock();
        current.timeline.grant(lease);
        commit::files(&std::mem::take(&mut current.in_doubt)).for_each(directory::DataFile::unlist);
        Ok(())
    }

    /// Says that a dynamic table's contents are also those at `frontier`. Nothing is written: after
    /// a crash the table starts from an earlier frontier with the same contents.
    pub fn advance_frontier(&self, table: Id, frontier: impl Into<Frontier>) -> Result<()> {
        self.current.lock().logs.get(&table).ok_or_else(dropped)?.advance_frontier(frontier.into());
        self.change_signal.send_replace(());
        Ok(())
    }

    pub fn record<R: Record>(&self, owner: Id, key: &str) -> Result<Option<R>> {
        self.metadata.lock().record(owner, key)
    }

    /// The records of one kind that belong to `owner`, by key.
    pub fn records<R: Record>(&self, owner: Id) -> Result<BTreeMap<String, R>> {
        self.metadata.lock().records(owner)
    }

    /// The records of one kind, whoever they belong to.
    pub fn records_of_all<R: Record>(&self) -> Result<Vec<R>> {
        self.metadata.lock().records_of_all()
    }

    /// Forgets the records of one kind that were written before `time`.
    pub fn expire_records<R: Record>(&self, time: Timestamp) -> Result<()> {
        self.metadata.lock().transact(|transaction| transaction.expire_records(R::KIND, time))
    }
}

impl Snapshot {
    /// Takes a later version of one log in place of its own.
    pub fn substitute(&mut self, table: Id, log: Arc<Log>) {
        self.substituted.insert(table, log);
    }

    pub fn log(&self, table: Id) -> Result<&Arc<Log>> {
        self.substituted.get(&table).or(self.logs.get(&table)).ok_or_else(dropped)
    }
}

pub fn dropped() -> Error {
    Error::new(Code::Conflict, "the table was dropped or replaced meanwhile")
}
