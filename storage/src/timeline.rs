//! Hands out timestamps that increase strictly, whatever the wall clock does.
//!
//! No time is served beyond a lease that is on disk, and a restart begins after that lease.

use super::Timestamp;
use crate::clock::Clock;

const LEASE_MICROS: u64 = 1_000_000;

pub(super) struct Timeline {
    /// The greatest time that was read or committed at.
    latest: Timestamp,
    lease: Timestamp,
    /// A commit at the time after `latest` is being synced.
    is_committing: bool,
    clock: Clock,
}

impl Timeline {
    pub(crate) fn resume(lease: Timestamp, clock: Clock) -> Self {
        Self { latest: lease, lease, is_committing: false, clock }
    }

    /// Whether the clock has passed the lease. A commit in progress stores a new one anyway.
    pub(crate) fn needs_lease(&self) -> bool {
        !self.is_committing && self.clock.wall() > self.lease
    }

    pub(crate) fn next_lease(&self) -> Option<Timestamp> {
        self.needs_lease().then(|| self.clock.wall() + LEASE_MICROS)
    }

    pub(crate) fn grant(&mut self, lease: Timestamp) {
        self.lease = self.lease.max(lease);
    }

    /// The latest time at which every commit is durable, and after which any other will come.
    pub(crate) fn read(&mut self) -> Timestamp {
        if !self.is_committing {
            self.latest = self.latest.max(self.clock.wall().min(self.lease));
        }
        self.latest
    }

    /// The time of a commit, and the lease to store with it.
    pub(crate) fn begin_commit(&mut self) -> (Timestamp, Timestamp) {
        self.read();
        self.is_committing = true;
        let now = self.clock.wall();
        let time = now.max(self.latest + 1);
        (time, self.lease.max(time).max(now + LEASE_MICROS))
    }

    /// Takes the time and lease of a commit that is durable, or `None` for one that failed.
    pub(crate) fn end_commit(&mut self, durable: Option<(Timestamp, Timestamp)>) {
        self.is_committing = false;
        if let Some((time, lease)) = durable {
            self.latest = time;
            self.grant(lease);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_commit_comes_after_every_time_served_whatever_the_clock_and_restarts() {
        let mut random = StdRng::seed_from_u64(7);
        let now = Arc::new(AtomicU64::new(1 << 40));
        let resume = |lease| Timeline::resume(lease, Clock::Simulated(now.clone()));
        let (mut timeline, mut stored_lease, mut served) = (resume(0), 0, 0);
        for _ in 0..50_000 {
            now.store(
                now.load(SeqCst).saturating_add_signed(random.random_range(-3_000_000..3_000_100)),
                SeqCst,
            );
            match random.random_range(0..4) {
                0 => timeline = resume(stored_lease),
                1 => {
                    if let Some(lease) = timeline.next_lease() {
                        stored_lease = lease;
                        timeline.grant(lease);
                    }
                }
                2 => {
                    let (time, lease) = timeline.begin_commit();
                    assert!(time > served && timeline.read() < time);
                    let is_durable = random.random_bool(0.8);
                    timeline.end_commit(is_durable.then_some((time, lease)));
                    if is_durable {
                        (stored_lease, served) = (lease, time);
                    }
                }
                _ => {}
            }
            let read = timeline.read();
            assert!(served <= read && read <= stored_lease);
            served = read;
        }
    }
}
