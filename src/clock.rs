//! The machine's clocks, or in a test one that moves only when it is told to.

use std::sync::LazyLock;
#[cfg(test)]
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

#[derive(Clone)]
pub enum Clock {
    Real,
    #[cfg(test)]
    Simulated(Arc<AtomicU64>),
}

impl Clock {
    /// Microseconds since the Unix epoch. It can step back.
    pub fn wall(&self) -> u64 {
        match self {
            Self::Real => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, micros),
            #[cfg(test)]
            Self::Simulated(now) => now.load(Ordering::SeqCst),
        }
    }

    /// The same, but it ignores every step of the wall clock since the process started.
    pub fn steady(&self) -> u64 {
        static START: LazyLock<(u64, Instant)> =
            LazyLock::new(|| (Clock::Real.wall(), Instant::now()));
        match self {
            Self::Real => START.0 + micros(START.1.elapsed()),
            #[cfg(test)]
            Self::Simulated(_) => self.wall(),
        }
    }
}

pub fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

/// The processor time that this thread has used.
pub fn thread_cpu() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
