//! The memory of queries. One that needs more than is left spills to scratch files, or fails if it cannot.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::{Result, resources_err};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use parking_lot::Mutex;
use tidewell_dataflow::resources::Resources;

/// A query that holds less than the memory share divided by this is never refused because of what
/// other queries hold.
const SMALL_QUERY_DIVISOR: usize = 16;

pub struct Memory {
    resources: Arc<Resources>,
    taken: Arc<AtomicUsize>,
    /// The runtime that can spill, once the scratch directory has been created.
    with_scratch: Mutex<Option<Arc<RuntimeEnv>>>,
}

/// The memory pool of one query.
#[derive(Debug)]
struct Pool {
    inner: FairSpillPool,
    share: usize,
    taken_by_all: Arc<AtomicUsize>,
}

impl Memory {
    pub fn new(resources: Arc<Resources>) -> Self {
        Self { resources, taken: Arc::default(), with_scratch: Mutex::default() }
    }

    pub fn for_query(&self) -> Result<Arc<RuntimeEnv>> {
        let (settings, mut with_scratch) = (&self.resources.settings, self.with_scratch.lock());
        let build = |mode| {
            let disk = DiskManagerBuilder::default()
                .with_mode(mode)
                .with_max_temp_directory_size(settings.state_quota());
            RuntimeEnvBuilder::new().with_disk_manager_builder(disk).build_arc()
        };
        if with_scratch.is_none() && std::fs::create_dir_all(&self.resources.scratch).is_ok() {
            *with_scratch =
                build(DiskManagerMode::Directories(vec![self.resources.scratch.clone()])).ok();
        }
        // A full disk must not stop the queries that do not spill.
        let shared = with_scratch.clone().map_or_else(|| build(DiskManagerMode::Disabled), Ok)?;
        let share = settings.memory_share() as usize;
        let pool =
            Pool { inner: FairSpillPool::new(share), share, taken_by_all: self.taken.clone() };
        Ok(Arc::new(RuntimeEnv { memory_pool: Arc::new(pool), ..RuntimeEnv::clone(&shared) }))
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.grow(reservation, bytes);
        self.taken_by_all.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.shrink(reservation, bytes);
        self.taken_by_all.fetch_sub(bytes, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if self.taken_by_all.load(Relaxed) + bytes > self.share
            && self.reserved() + bytes > self.share / SMALL_QUERY_DIVISOR
        {
            return resources_err!("queries have taken their {} bytes", self.share);
        }
        self.inner.try_grow(reservation, bytes)?;
        self.taken_by_all.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(out)
    }
}
