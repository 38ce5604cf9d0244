//! Durable change logs on one timeline.
//!
//! A table is a [`Log`] of immutable segments. One synced entry of the journal lists new segments
//! together with the [`Record`]s that say where they came from, which is all of exactly-once. SQLite has the sum of the older entries.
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
mod column_cache;
mod commit;
mod compact;
mod contents;
mod counters;
mod directory;
mod encoding;
mod entry;
mod fold;
mod following;
mod inline;
mod journal;
mod location;
mod log;
mod metadata;
mod net;
mod opening;
mod part;
mod privacy;
mod prune;
mod retracted_ids;
mod retraction;
mod rewind;
mod secrets;
mod statistics;
mod summary;
mod tiers;
mod timeline;
mod verify;
mod version;
mod watch;
mod writer;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewell_types::{Code, Error, Result};

pub use bucket::{Bucket, BucketAccess, Connect, IsWanted, SharedFiles, attach_bucket};
pub use column_cache::ColumnCache;
use commit::Queue;
pub use commit::{Commit, Record, Submitted, Tip, Unpublished};
pub use compact::{Clustering, CompactionJob, Rewritable};
pub use contents::Contents;
use directory::DataDirectory;
pub use directory::{bytes_in, sync_directory};
use fold::Unfolded;
pub use following::SharedFrontier;
use journal::{Journal, Recovered};
pub use location::{FileLocation, OpenFile, RemoteReader};
pub use log::{Files, Frontier, LATEST, Log};
use metadata::Metadata;
pub use metadata::StoredRecord;
pub use net::net_changes;
pub use part::{INITIAL_VALUE, Part, Rows};
pub use privacy::{close_to_others, create_private_directory};
pub use prune::Pruning;
pub use rewind::{MoveTime, RewindRules};
pub use secrets::KeySource;
use timeline::Timeline;
pub use verify::VerifyReport;
use version::Version;
pub use version::{Attachment, ChangeMarks};
pub use watch::Watch;
pub use writer::{HiddenColumns, Writer, Written};

use crate::background::warn_seldom;
use crate::clock::Clock;

/// Microseconds since the Unix epoch.
pub type Timestamp = u64;
/// Names an object for ever: an id is never used again.
pub type Id = u64;
pub type Batches<T = arrow::array::RecordBatch> = Box<dyn Iterator<Item = Result<T>> + Send>;

type Logs = imbl::OrdMap<Id, Arc<Log>>;

/// More ids than are ever taken between two commits.
const UNCOMMITTED_IDS: Id = 1 << 20;

/// Its locks are taken in the order of its fields.
pub struct Store {
    metadata: Mutex<Metadata>,
    spare_journal: Mutex<Journal>,
    journal: Mutex<Journal>,
    queue: Mutex<Queue>,
    timeline: Timeline<Version>,
    /// `None` in format 1.
    key: Option<Arc<secrets::Key>>,
    /// If so, closing it folds the journal.
    is_writable: AtomicBool,
    next_id: AtomicU64,
    counters: counters::Counters,
    watches: Arc<watch::Watches>,
    directory: Arc<DataDirectory>,
    pub clock: Clock,
    /// For a scratch store, the directory of the real one.
    stands_in_for: OnceLock<PathBuf>,
}

/// Every commit up to `time`, and none after.
#[derive(Clone)]
pub struct Snapshot {
    pub time: Timestamp,
    logs: Logs,
    pub marks: ChangeMarks,
    pub attachment: Option<Attachment>,
    substituted: BTreeMap<Id, Arc<Log>>,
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
        store.is_writable.store(true, Ordering::Relaxed);
        // This needs disk space, and a full disk must not keep the tables from being read.
        if let Err(error) = store.empty_journals() {
            tracing::warn!("cannot fold the journal: {error}");
        }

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
        self.logs().values().flat_map(|log| log.segments()).map(|it| it.file_id()).collect()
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
        mut metadata: Metadata,
        first_id: Id,
        clock: Clock,
    ) -> Result<Self> {
        let directory = Arc::new(directory);
        let key = metadata.key.clone();
        let Recovered { active, spare, entries } =
            journal::recover(&directory.root, key.as_deref(), metadata.folded)?;
        let entries = Vec::from_iter(entries.into_iter().map(Arc::new));
        let logs = metadata.logs_after(&entries, &directory)?;
        let counters = entries.last().map_or(metadata.counters()?, |last| last.counters);
        Ok(Self {
            metadata: Mutex::new(metadata),
            spare_journal: Mutex::new(spare),
            journal: Mutex::new(active),
            queue: Mutex::new(Queue::new(logs.clone(), Unfolded::new(&entries, counters.entry))),
            timeline: Timeline::resume(
                Version { logs, ..Version::default() },
                counters.lease,
                clock.clone(),
            ),
            key,
            is_writable: AtomicBool::new(false),
            next_id: AtomicU64::new(counters.next_id.max(first_id)),
            counters: Default::default(),
            watches: Arc::default(),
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

    /// The latest attachment, without taking a time.
    pub fn attachment(&self) -> Option<Attachment> {
        self.timeline.published().state.attachment.clone()
    }

    /// It takes no lock. It waits for a sync only if there has been none for a second.
    pub fn snapshot(&self) -> Snapshot {
        self.keep_lease();
        let (time, published) = self.timeline.read();
        let Version { logs, marks, attachment } = &published.state;
        Snapshot {
            time,
            logs: logs.clone(),
            marks: marks.clone(),
            attachment: attachment.clone(),
            substituted: BTreeMap::new(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.keep_lease();
        self.timeline.read().0
    }

    fn keep_lease(&self) {
        // If the disk is full the timeline stops advancing, but reads still work.
        if self.timeline.needs_lease()
            && self.is_writable.load(Ordering::Relaxed)
            && let Err(error) = self.renew_lease()
        {
            warn_seldom(format!("cannot advance the timeline: {error}"));
        }
    }

    /// Makes the timeline pass `time`. It stands still during a commit, and when the clock steps back.
    pub fn pass(&self, time: Timestamp) -> Result<()> {
        if self.now() <= time {
            self.settle();
            if self.now() <= time {
                self.commit(Commit::default())?;
            }
        }
        Ok(())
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
        let (mut commit, logs) = (Commit::default(), self.logs());
        for (id, log) in logs.iter().filter(|(id, log)| {
            is_wanted(**id) && log.frontier() > log.facts.frontier && !log.facts.is_dropped
        }) {
            commit.publish(*id, Written::default(), log.reached());
        }
        if commit.is_empty() { Ok(()) } else { self.commit(commit).map(drop) }
    }

    /// The latest log of a table, without taking a time.
    pub fn log(&self, table: Id) -> Result<Arc<Log>> {
        self.timeline.published().state.logs.get(&table).cloned().ok_or_else(dropped)
    }

    fn logs(&self) -> Logs {
        self.timeline.published().state.logs.clone()
    }

    pub fn is_live(&self, table: Id) -> bool {
        self.log(table).is_ok_and(|log| !log.facts.is_dropped)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.is_writable.load(Ordering::Relaxed)
            && let Err(error) = self.empty_journals()
        {
            tracing::warn!("the journal is left for the next start to fold: {error}");
        }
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
