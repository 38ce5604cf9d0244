//! Gives each dataflow its workers.
//!
//! A timely worker runs an operator to its end, so a slow dataflow holds up any other on the same
//! workers. On the server's own workers, each dataflow therefore gets a lane: a timely instance to
//! itself. The operating system shares the cores among the lanes. Dataflows share a lane only when
//! threads run short, small with small and large with large. A warehouse has one lane, so that its
//! size bounds what it uses.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tidewell_storage::Id;
use tidewell_storage::activity::Activity;
use tidewell_types::{Code, Error, Result};

use super::cluster::Cluster;
use super::halt::LaneCancellation;
use super::pool::{Pool, ProcessShare};
use super::{Dataflow, DataflowSpec};
use crate::resources::Resources;

/// The thread budget for small dataflows. Large ones have a second budget of the same size.
const THREADS: usize = 128;
const MIN_LANES: usize = 4;
/// A dataflow that starts with this many rows is large.
const LARGE_ROWS: u64 = 100_000;

/// The next id for a dataflow or a set of workers.
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

pub struct Workers {
    /// Resizing a warehouse replaces its workers, which changes this id.
    pub id: u64,
    /// `None` for the server's own workers.
    pub warehouse: Option<Id>,
    pub resources: Arc<Resources>,
    cluster: Option<Cluster>,
    /// The lanes of small dataflows and of large ones; `None` once the engine is shutting down.
    lanes: Mutex<Option<[Vec<Weak<Pool>>; 2]>>,
    /// Locked while a lane is chosen or started. It holds the time of the last failed start.
    starting: Mutex<Option<Instant>>,
    /// The cancellation of the last lane that was started, or that failed to start.
    last_cancellation: Mutex<LaneCancellation>,
}

impl Workers {
    pub fn new(resources: Arc<Resources>, warehouse: Option<Id>, cluster: Option<Cluster>) -> Self {
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            warehouse,
            resources,
            cluster,
            lanes: Mutex::new(Some(Default::default())),
            starting: Mutex::default(),
            last_cancellation: Mutex::default(),
        }
    }

    pub fn install(&self, spec: DataflowSpec, activity: &Activity) -> Result<Dataflow> {
        // A warehouse's own threads do its work, so that its size bounds what it uses.
        let is_direct = self.warehouse.is_none()
            && spec.plan.is_write_only
            && spec.plan.streamed()[spec.plan.result()];
        let is_large = self.warehouse.is_none() && spec.input_rows >= LARGE_ROWS;
        let lane = (!is_direct).then(|| self.lane(is_large)).transpose()?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Dataflow::install(self, lane, id, spec, activity)
    }

    /// Whether they are in this process, as the workers of a write-only plan or one with lookups must be.
    pub fn are_local(&self) -> bool {
        self.cluster.is_none()
    }

    /// A lane ends with its last dataflow, or with the loss of a worker, after which they are rebuilt.
    fn lane(&self, is_large: bool) -> Result<Arc<Pool>> {
        let (asked_at, mut failed_at) = (Instant::now(), self.starting.lock());
        if failed_at.is_some_and(|at| at > asked_at) {
            self.last_cancellation.lock().check()?;
        }
        let running = self.running(is_large)?;
        let most =
            self.warehouse.map_or(MIN_LANES.max(THREADS / self.resources.settings.workers), |_| 1);
        let is_full = running.len() >= most;
        let idlest =
            running.into_iter().min_by_key(|pool| (pool.is_busy(), Arc::strong_count(pool)));
        if let Some(pool) = idlest.filter(|_| is_full) {
            return Ok(pool);
        }
        let cancellation = LaneCancellation::default();
        let started = Pool::start(&self.resources, self.cluster.as_ref(), cancellation.clone());
        if let Err(error) = &started {
            cancellation.fail(error.clone());
            *failed_at = Some(Instant::now());
        }
        *self.last_cancellation.lock() = cancellation;
        let (pool, mut lanes) = (Arc::new(started?), self.lanes.lock());
        lanes.as_mut().ok_or_else(Error::shutting_down)?[usize::from(is_large)]
            .push(Arc::downgrade(&pool));
        Ok(pool)
    }

    fn running(&self, is_large: bool) -> Result<Vec<Arc<Pool>>> {
        let mut lanes = self.lanes.lock();
        let lanes = &mut lanes.as_mut().ok_or_else(Error::shutting_down)?[usize::from(is_large)];
        let running: Vec<Arc<Pool>> =
            lanes.iter().filter_map(Weak::upgrade).filter(|pool| !pool.is_stopped()).collect();
        *lanes = running.iter().map(Arc::downgrade).collect();
        Ok(running)
    }

    /// What each of a warehouse's processes holds. It is empty while the warehouse has no dataflow.
    pub fn shares(&self) -> Vec<ProcessShare> {
        self.running(false).iter().flatten().flat_map(|pool| pool.shares()).collect()
    }

    /// Why its processes were lost or unreachable, unless a lane has started since.
    pub fn fault(&self) -> Option<Error> {
        self.last_cancellation
            .lock()
            .check()
            .err()
            .filter(|error| error.code() != Code::ShuttingDown)
    }

    /// Fails the refreshes that are running, and all later ones.
    pub fn stop(&self) {
        let lanes = self.lanes.lock().take();
        lanes.iter().flatten().flatten().filter_map(Weak::upgrade).for_each(|pool| pool.stop());
    }
}
