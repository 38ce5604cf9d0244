//! Bounds the queues between workers, which timely does not: while one has not taken its input for a while,
//! the others stop making more.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tidewell_storage::clock::{Clock, micros};

/// How often a worker that is waiting during a refresh shows that it is not stuck.
pub(crate) const BEAT: Duration = Duration::from_millis(10);
/// How soon whoever was told to wait asks again.
pub(crate) const PAUSE: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_millis(50);
const IDLE: u64 = u64::MAX;

/// When each worker of a lane in this process last had nothing waiting for it. The connections to other
/// processes have pulses after those.
#[derive(Clone)]
pub(crate) struct Pulses(Arc<[AtomicU64]>);

thread_local! {
    static PULSES: OnceCell<Pulses> = const { OnceCell::new() };
    static IS_BACKLOGGED: Cell<bool> = const { Cell::new(false) };
}

impl Pulses {
    pub(crate) fn new(count: usize) -> Self {
        Self((0..count).map(|_| IDLE.into()).collect())
    }

    pub(crate) fn join(&self) {
        PULSES.with(|pulses| _ = pulses.set(self.clone()));
    }

    /// Before a step. Nobody waits for a worker that has no refresh.
    pub(crate) fn wake(&self, worker: usize, is_refreshing: bool) {
        let pulse = &self.0[worker];
        if !is_refreshing {
            pulse.store(IDLE, Ordering::Relaxed);
        } else if pulse.load(Ordering::Relaxed) == IDLE {
            pulse.store(Clock::Real.steady(), Ordering::Relaxed);
        }
    }

    pub(crate) fn set_behind(&self, slot: usize, is_behind: bool) {
        self.0[slot].store(if is_behind { 0 } else { IDLE }, Ordering::Relaxed);
    }

    pub(crate) fn is_any_behind(&self, among_first: usize) -> bool {
        let oldest = Clock::Real.steady() - micros(PATIENCE);
        self.0.iter().take(among_first).any(|time| time.load(Ordering::Relaxed) < oldest)
    }

    /// After a step.
    pub(crate) fn beat(&self, worker: usize) {
        if !IS_BACKLOGGED.take() {
            self.0[worker].store(Clock::Real.steady(), Ordering::Relaxed);
        }
    }
}

/// An operator has left some of its input for the next step.
pub(crate) fn note_backlog() {
    IS_BACKLOGGED.set(true);
}

pub(crate) fn may_produce() -> bool {
    !PULSES.with(|pulses| pulses.get().is_some_and(|own| own.is_any_behind(usize::MAX)))
}
