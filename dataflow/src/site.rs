//! What the arrangements of the dataflow that a worker is building share.
//!
//! A plan builds its arrangements in one order on every worker and in every run, so a checkpoint knows each by
//! its number alone.

use std::any::Any;
use std::cell::RefCell;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewell_storage::{FileLocation, Timestamp};
use tidewell_types::{Error, Result};

use super::batch::{Batch, Diff};
use super::halt::Fatal;
use super::runs::{Blocks, Run, merged};
use crate::resources::Resources;

/// A worker's share of an arrangement at one moment, which any thread can write.
pub(crate) type Held = Box<dyn FnOnce(Blocks) -> Result<Run> + Send>;
pub(crate) type Holder = Box<dyn Fn() -> Held>;

/// The state that a dataflow is to start with.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedState {
    pub place: FileLocation,
    /// For each worker that it had, a run of each arrangement.
    pub shares: Vec<Vec<Run>>,
}

pub(crate) struct Site {
    pub resources: Arc<Resources>,
    pub fatal: Fatal,
    pub saved: Option<SavedState>,
    pub holders: Vec<Holder>,
    /// The first batch of the arrangement that is being built, until its trace takes it.
    pub restored: Option<Box<dyn Any>>,
}

thread_local!(static SITE: RefCell<Option<Site>> = const { RefCell::new(None) });

impl Site {
    pub(crate) fn open(resources: Arc<Resources>, fatal: Fatal, saved: Option<SavedState>) {
        SITE.set(Some(Self { resources, fatal, saved, holders: Vec::new(), restored: None }));
    }

    pub(crate) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        SITE.with_borrow_mut(|site| work(site.as_mut().expect("a dataflow is being built")))
    }

    pub(crate) fn close() -> Vec<Holder> {
        SITE.take().map(|site| site.holders).unwrap_or_default()
    }
}

impl SavedState {
    /// One worker's share of an arrangement, whose keys it `owns`.
    pub fn load<R: Diff>(
        &self,
        arrangement: usize,
        worker: usize,
        workers: usize,
        owns: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Batch<Timestamp, R>>> {
        let medium = self.place.open()?;
        // A key's worker is its hash modulo their number, so its old one and its new one agree modulo this.
        let divides_both =
            |by: &usize| workers.is_multiple_of(*by) && self.shares.len().is_multiple_of(*by);
        let common = (1..=workers).rfind(divides_both).unwrap_or(1);
        let shares = self.shares.iter().skip(worker % common).step_by(common);
        let runs: Option<Vec<Run>> = shares.map(|share| share.get(arrangement).cloned()).collect();
        let runs =
            runs.ok_or_else(|| Error::damaged(medium.path.display(), "it lacks an arrangement"))?;
        let keeps = |key: &[u8]| common == workers || owns(key);
        merged(&medium, &runs, 0, keeps, workers / common)
    }
}
