//! Which pipes feed which tables, and how far each has come.
//!
//! A pipe's frontier is the time through which it has loaded all that its source had. A frozen
//! region advances only to the earliest frontier of its pipes, so a row that was sent on time is
//! not shut out because it waited in a pipe.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewell_storage::clock::micros;
use tidewell_storage::{Id, Timestamp};

use crate::catalog::{Definition, Object, Path};

/// A running pipe that is further behind than this counts as stuck.
const TOLERATED_DELAY: Duration = Duration::from_secs(30);

/// A pipe, with the names of the tables that it loads.
pub struct PipeTargets {
    pub pipe: Arc<Object>,
    pub tables: Vec<Path>,
    /// A pipe that loads only on request does not hold frozen regions back.
    pub is_continuous: bool,
}

/// Frontiers are kept only in memory, so after a restart no region advances until its pipes have
/// polled their sources.
#[derive(Default)]
pub struct PipeFrontiers(Mutex<BTreeMap<Id, Progress>>);

#[derive(Clone, Copy, Default)]
struct Progress {
    started_at: Timestamp,
    frontier: Timestamp,
    is_stalled: bool,
}

impl PipeTargets {
    /// `None` if the object is not a pipe.
    pub fn of(pipe: &Arc<Object>) -> Option<Self> {
        let (tables, is_continuous) = match &pipe.definition {
            Definition::Capture(capture) => (
                capture.tables.iter().map(|table| Path::Relation(table.into.clone())).collect(),
                true,
            ),
            Definition::Pipe { copy, .. } => {
                let parsed = tidewell_sql::parse::copy(&copy.text).ok()?;
                let table = Path::Relation(parsed.table.as_object(&copy.written_in).ok()?);
                (vec![table], parsed.input.is_topic() || pipe.pipe_options().ok()?.is_automatic)
            }
            _ => return None,
        };
        Some(Self { pipe: pipe.clone(), tables, is_continuous })
    }
}

impl PipeFrontiers {
    /// Resets the frontier of a pipe that is new, or whose source may have changed.
    pub fn start(&self, pipe: Id, now: Timestamp) {
        self.0.lock().insert(pipe, Progress { started_at: now, ..Progress::default() });
    }

    pub fn retain(&self, exists: impl Fn(Id) -> bool) {
        self.0.lock().retain(|pipe, _| exists(*pipe));
    }

    /// Every row that reached the source by `frontier` must have been committed.
    pub fn advance(&self, pipe: Id, frontier: Timestamp) {
        self.0
            .lock()
            .entry(pipe)
            .and_modify(|progress| progress.frontier = progress.frontier.max(frontier));
    }

    pub fn set_stalled(&self, pipe: Id, is_stalled: bool) {
        self.0.lock().entry(pipe).and_modify(|progress| progress.is_stalled = is_stalled);
    }

    /// The pipe's frontier, or 0 if it has not polled its source yet.
    pub fn of(&self, pipe: Id) -> Timestamp {
        self.0.lock().get(&pipe).map_or(0, |progress| progress.frontier)
    }

    pub(super) fn all(&self) -> BTreeMap<Id, Timestamp> {
        self.0.lock().iter().map(|(pipe, progress)| (*pipe, progress.frontier)).collect()
    }

    /// Whether it is paused, stalled or far behind, so that it is of no use to wait for it.
    pub(super) fn is_stuck(&self, pipe: &Object, now: Timestamp) -> bool {
        let progress = self.0.lock().get(&pipe.id).copied().unwrap_or_default();
        let since = if progress.frontier > 0 { progress.frontier } else { progress.started_at };
        pipe.pipe_options().is_ok_and(|options| options.is_paused)
            || progress.is_stalled
            || since + micros(TOLERATED_DELAY) < now
    }
}
