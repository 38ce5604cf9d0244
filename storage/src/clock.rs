//! The machine's clocks, or in a test one that moves only when it is told to.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

/// A wall clock that gains more than this while the process runs is taken to be wrong.
const MAX_GAIN_MICROS: i64 = 86_400_000_000;
/// This clock is never set, and keeps running while the machine is suspended.
#[cfg(target_os = "linux")]
const UPTIME: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const UPTIME: ClockId = ClockId::Monotonic;

#[derive(Clone)]
pub enum Clock {
    Real,
    Simulated(Arc<AtomicU64>),
}

impl Clock {
    /// Microseconds since the Unix epoch. It can step back, but not more than a day ahead.
    pub fn wall(&self) -> u64 {
        static GUARD: LazyLock<JumpGuard> = LazyLock::new(|| {
            let (wall, uptime) = read_clocks();
            JumpGuard::new(wall, uptime)
        });
        match self {
            Self::Real => {
                let (wall, uptime) = read_clocks();
                GUARD.trusted(wall, uptime)
            }
            Self::Simulated(now) => now.load(Ordering::SeqCst),
        }
    }

    /// Like [`Self::wall`], but ignores every step of the wall clock since the process started.
    pub fn steady(&self) -> u64 {
        static START: LazyLock<(u64, Instant)> =
            LazyLock::new(|| (Clock::Real.wall(), Instant::now()));
        match self {
            Self::Real => START.0 + micros(START.1.elapsed()),
            Self::Simulated(_) => self.wall(),
        }
    }
}

/// The system's wall clock and its uptime, in microseconds.
fn read_clocks() -> (i64, i64) {
    let wall = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, micros);
    (wall as i64, micros(read(UPTIME)) as i64)
}

/// Ignores a wall clock that jumps far ahead, since the timeline could never follow it back. It
/// watches the wall clock's offset from the uptime, which changes only when the clock is set.
struct JumpGuard {
    /// Gains are counted from the start, so that many small steps are caught as one large one is.
    first_offset: i64,
    trusted_offset: AtomicI64,
    is_ignoring: AtomicBool,
}

impl JumpGuard {
    fn new(wall: i64, uptime: i64) -> Self {
        let offset = wall - uptime;
        Self { first_offset: offset, trusted_offset: offset.into(), is_ignoring: false.into() }
    }

    fn trusted(&self, wall: i64, uptime: i64) -> u64 {
        let gain = wall - uptime - self.first_offset;
        let is_wrong = gain > MAX_GAIN_MICROS;
        match (self.is_ignoring.swap(is_wrong, Ordering::Relaxed), is_wrong) {
            (false, true) => tracing::warn!(
                "the wall clock has jumped {:.1} days ahead, and is ignored; if it is right, restart the server",
                gain as f64 / MAX_GAIN_MICROS as f64
            ),
            (true, false) => tracing::info!("the wall clock has come back, and is followed again"),
            _ => {}
        }
        if is_wrong {
            return (uptime + self.trusted_offset.load(Ordering::Relaxed)) as u64;
        }
        self.trusted_offset.store(wall - uptime, Ordering::Relaxed);
        wall as u64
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
    read(ClockId::ThreadCPUTime)
}

fn read(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wall_clock_is_believed_until_it_has_gained_a_day() {
        const HOUR: i64 = 3_600_000_000;
        let guard = JumpGuard::new(1000 * HOUR, 0);
        let steps = [
            ("a suspension", (2000, 1000), 2000),
            ("a step back", (10, 1001), 10),
            ("its return", (2002, 1002), 2002),
            ("a small step", (2023, 1003), 2023),
            ("another, which makes over a day", (2044, 1004), 2024),
            ("years", (90_000, 1010), 2030),
            ("the right time", (2011, 1011), 2011),
        ];
        for (what, (wall, uptime), trusted) in steps {
            assert_eq!(guard.trusted(wall * HOUR, uptime * HOUR) as i64, trusted * HOUR, "{what}");
        }
    }
}
