//! What an engine may take of the machine, and how much it has taken.
//!
//! Half of the memory limit is for arrangements, which go on in files past that (`spill`). The other half is
//! for queries, which spill or fail. Quotas bound what one dynamic table takes of the disk and the processor.

mod disk;
mod heap;
mod machine;
mod priority;
mod spill;
mod watch;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
pub(crate) use disk::{check_room, shrink_gradually, write_behind};
pub use heap::keep_little_spare;
pub(crate) use heap::release_free_memory;
pub use machine::Resident;
use machine::available_memory;
pub use priority::lower_priority;
pub(crate) use priority::run_only_when_idle;
pub(crate) use spill::{Column, Spilling, append_bytes};
use tidewell_sql::statement::MAX_WORKERS;
use tidewell_storage::create_private_directory;
use tidewell_types::{Code, Error, Result};
pub use watch::watch_memory;

const MIN_MEMORY_BYTES: u64 = 64 << 20;
/// Assumed where the system does not tell.
const DEFAULT_MEMORY_BYTES: u64 = 8 << 30;

#[derive(Clone, Copy)]
pub struct Settings {
    pub workers: usize,
    pub memory_limit: u64,
    /// The bytes of one dynamic table's state, in memory and on disk. `None` is ten times the memory limit.
    pub state_quota: Option<u64>,
    /// The rows that the joins of one refresh may give, beyond what the size of its inputs allows for.
    pub join_quota: u64,
    pub statement_timeout: Duration,
    /// With zero, every change to every table is checkpointed.
    pub checkpoint_interval: Duration,
}

pub struct Resources {
    pub settings: Settings,
    pub scratch: PathBuf,
    /// For a warehouse, the resources of the whole process, which its usage also counts against.
    parent: Option<Arc<Resources>>,
    /// The large columns of arrangements that are in memory, and those in files.
    state_in_memory: AtomicU64,
    state_in_files: AtomicU64,
    /// What the small sides of lookups take.
    pub(crate) small_side_bytes: AtomicU64,
    is_under_pressure: AtomicBool,
    is_exhausted: AtomicBool,
}

impl Default for Settings {
    fn default() -> Self {
        let memory = available_memory().unwrap_or(DEFAULT_MEMORY_BYTES);
        Self {
            workers: std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS),
            memory_limit: (memory / 10 * 7).max(MIN_MEMORY_BYTES),
            state_quota: None,
            join_quota: 250_000_000,
            statement_timeout: Duration::from_hours(6),
            checkpoint_interval: Duration::from_mins(1),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let refuse = |message| Err(Error::new(Code::InvalidOption, message));
        if !(1..=MAX_WORKERS).contains(&self.workers) {
            refuse(format!(
                "the number of workers must be 1 to {MAX_WORKERS}, not {}",
                self.workers
            ))
        } else if self.memory_limit < MIN_MEMORY_BYTES {
            refuse(format!("the memory limit must be at least {}", ByteSize(MIN_MEMORY_BYTES)))
        } else {
            Ok(())
        }
    }

    /// The settings of each of a warehouse's `processes`. The state quota never shrinks, so less
    /// memory makes a table spill sooner but not fail sooner.
    pub fn sized(&self, workers: usize, memory_limit: u64, processes: usize) -> Self {
        let all = Self { memory_limit: memory_limit.saturating_mul(processes as u64), ..*self };
        Self {
            workers,
            memory_limit,
            state_quota: Some(all.state_quota().max(self.state_quota())),
            ..*self
        }
    }

    /// The memory that arrangements may use. Queries get the same amount.
    pub fn memory_share(&self) -> u64 {
        self.memory_limit / 2
    }

    /// Reading a statement takes up to two hundred times its size.
    pub fn check_script(&self, bytes: usize) -> Result<()> {
        let most = (self.memory_limit / 256).clamp(1 << 20, 64 << 20);
        if bytes as u64 <= most {
            return Ok(());
        }
        let message = format!("the SQL has {bytes} bytes, and may have {most}");
        Err(Error::new(Code::TooLarge, message)
            .with_hint("send it in parts, or load the rows from a file".to_owned()))
    }

    pub fn state_quota(&self) -> u64 {
        self.state_quota.unwrap_or(self.memory_limit.saturating_mul(10))
    }

    pub(crate) fn check_state(&self, bytes: u64) -> Result<()> {
        let quota = self.state_quota();
        if bytes <= quota {
            return Ok(());
        }
        let message = format!("its state has passed the quota of {}", ByteSize(quota));
        let hint = "look for a join that lacks a condition, or raise --state-quota";
        Err(Error::new(Code::Quota, message).with_hint(hint.to_owned()))
    }

    pub(crate) fn check_joins(&self, joined_rows: u64, input_rows: u64) -> Result<()> {
        let quota = self.join_quota.saturating_add(input_rows.saturating_mul(100));
        if joined_rows <= quota {
            return Ok(());
        }
        let message =
            format!("its joins have passed the quota of {quota} rows, from inputs of {input_rows}");
        let hint = "look for a join that lacks a condition, or raise --join-quota";
        Err(Error::new(Code::Quota, message).with_hint(hint.to_owned()))
    }
}

impl Resources {
    /// `scratch` is made when it is needed, since the disk may be full now.
    pub fn new(settings: Settings, scratch: PathBuf) -> Self {
        Self::within(None, settings, scratch)
    }

    /// The resources of a warehouse, whose usage also counts against these.
    pub fn part(self: &Arc<Self>, settings: Settings) -> Arc<Self> {
        Arc::new(Self::within(Some(self.clone()), settings, self.scratch.clone()))
    }

    fn within(parent: Option<Arc<Self>>, settings: Settings, scratch: PathBuf) -> Self {
        let (state_in_memory, state_in_files, is_under_pressure, is_exhausted) = Default::default();
        Self {
            settings,
            scratch,
            parent,
            state_in_memory,
            state_in_files,
            small_side_bytes: 0.into(),
            is_under_pressure,
            is_exhausted,
        }
    }

    pub fn is_part(&self) -> bool {
        self.parent.is_some()
    }

    /// These resources, and then each parent.
    fn self_and_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.parent.as_deref())
    }

    /// Creates an unlinked file, which is freed with its last handle or when the process ends.
    pub fn scratch_file(&self) -> Result<File> {
        create_private_directory(&self.scratch)
            .and_then(|()| tempfile::tempfile_in(&self.scratch))
            .map_err(|cause| Error::io(&self.scratch, cause))
    }

    /// Fails if so many more bytes of scratch files would leave too little of the disk for commits.
    pub fn check_scratch_room(&self, bytes: u64) -> Result<()> {
        check_room(&self.scratch, bytes)
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.state_in_files.load(Ordering::Relaxed)
    }

    /// Whether the process is near its limit, whatever has taken the memory.
    pub(crate) fn is_under_pressure(&self) -> bool {
        self.is_under_pressure.load(Ordering::Relaxed)
    }

    pub(crate) fn set_under_pressure(&self, is_under_pressure: bool) {
        self.is_under_pressure.store(is_under_pressure, Ordering::Relaxed);
    }

    /// Whether the process is so far past its limit that new work should be turned away.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted.load(Ordering::Relaxed)
    }

    pub(crate) fn set_exhausted(&self, is_exhausted: bool) {
        self.is_exhausted.store(is_exhausted, Ordering::Relaxed);
    }
}
