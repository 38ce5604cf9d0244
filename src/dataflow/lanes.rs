//! Gives each dataflow its threads.
//!
//! A timely worker runs an operator to its end, so a slow dataflow holds up any other on the same
//! workers. Each therefore gets a timely instance of its own, a lane, and the system shares the
//! cores among them. Only when threads run short do small dataflows share a lane.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidewell_sql::plan::Plan;

use super::Dataflow;
use super::pool::Pool;
use super::site::Saved;
use crate::activity::Activity;
use crate::error::{Error, Result};
use crate::resources::Resources;
use crate::storage::Timestamp;

/// For small dataflows, and as many again for large ones.
const THREADS: usize = 128;
const FEWEST_LANES: usize = 4;
/// A dataflow that starts with this many rows is large.
const LARGE_ROWS: u64 = 100_000;

pub struct Workers {
    pub resources: Arc<Resources>,
    /// The lanes of small dataflows and of large ones; `None` once the engine is shutting down.
    lanes: Mutex<Option<[Vec<Weak<Pool>>; 2]>>,
    next_id: AtomicU64,
}

impl Workers {
    pub fn new(resources: Arc<Resources>) -> Self {
        Self { resources, lanes: Mutex::new(Some(Default::default())), next_id: AtomicU64::new(0) }
    }

    /// Builds a dataflow over inputs of `rows` rows. Its first refresh must be at `start`, unless it is restored
    /// as of that time.
    pub fn install(
        &self,
        plan: (Arc<Plan>, Option<Vec<usize>>),
        (start, saved): (Timestamp, Option<Saved>),
        rows: u64,
        activity: &Activity,
    ) -> Result<Dataflow> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        Dataflow::install(
            (self.lane(rows >= LARGE_ROWS)?, id),
            plan,
            (start, saved),
            rows,
            activity,
        )
    }

    /// A lane ends with its last dataflow, or with a worker's panic, after which they are rebuilt.
    fn lane(&self, is_large: bool) -> Result<Arc<Pool>> {
        let mut lanes = self.lanes.lock();
        let lanes = &mut lanes.as_mut().ok_or_else(Error::shutting_down)?[usize::from(is_large)];
        let running: Vec<Arc<Pool>> =
            lanes.iter().filter_map(Weak::upgrade).filter(|pool| !pool.is_stopped()).collect();
        *lanes = running.iter().map(Arc::downgrade).collect();
        match running.into_iter().min_by_key(|pool| (pool.is_busy(), Arc::strong_count(pool))) {
            Some(pool)
                if lanes.len() >= FEWEST_LANES.max(THREADS / self.resources.settings.workers) =>
            {
                Ok(pool)
            }
            _ => {
                let pool = Arc::new(Pool::start(self.resources.clone())?);
                lanes.push(Arc::downgrade(&pool));
                Ok(pool)
            }
        }
    }

    /// Fails the refreshes that are running, and all later ones.
    pub fn stop(&self) {
        let lanes = self.lanes.lock().take();
        lanes.iter().flatten().flatten().filter_map(Weak::upgrade).for_each(|pool| pool.stop());
    }
}
