//! Keeps background work off the cores while a table with no lag is being refreshed.
//!
//! A lower priority would not do. The system lets a thread finish its slice, and one of the lowest priority can starve
//! while it holds a lock.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Refresher;

/// Background work pauses for at most this many times as long as it has worked, so it always gets on.
const PAUSE_FOR_WORK: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_millis(30);
const NAP: Duration = Duration::from_micros(300);

thread_local! {
    /// When this thread last went back to work, and how long it may yet pause.
    static ACCOUNT: Cell<(Instant, Duration)> = Cell::new((Instant::now(), LONGEST_PAUSE));
}

impl Refresher {
    /// Call it between the short steps of work that nobody waits for.
    pub fn give_way(&self) {
        let (resumed, credit) = ACCOUNT.get();
        let deadline =
            Instant::now() + LONGEST_PAUSE.min(credit + resumed.elapsed() * PAUSE_FOR_WORK);
        while self.eager_refreshes.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(NAP);
        }
        let now = Instant::now();
        ACCOUNT.set((now, deadline.saturating_duration_since(now)));
    }
}
