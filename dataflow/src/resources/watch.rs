//! Keeps the process near its memory limit when the accounting has not. That can happen because a
//! group or a window's partition is handled whole, however large.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tidewell_storage::activity::Activity;
use tidewell_storage::background::Stop;
use tidewell_types::{Code, Error};

use super::{Resident, Resources, available_memory, release_free_memory};

const INTERVAL: Duration = Duration::from_millis(100);
/// For when state spills, or work runs while the process is near its limit.
const SHORT_INTERVAL: Duration = Duration::from_millis(10);
/// Work can take this much between two looks at the longer interval.
const NEAR_BYTES: u64 = 256 << 20;
/// Buffers and the program itself can need about this much, however low the limit.
const MIN_CEILING_BYTES: u64 = 320 << 20;
/// How long it takes for stopped work to give its memory back.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// Younger work is unlikely to be the cause.
const MIN_AGE: Duration = Duration::from_millis(50);

pub(super) type Candidate = (Duration, Arc<Activity>);

/// `running` lists the work that could be stopped, each with how long it has been busy.
pub fn watch_memory(resources: &Resources, running: impl Fn() -> Vec<Candidate>, stop: &Stop) {
    let limit = resources.settings.memory_limit;
    let of_machine = available_memory().map_or(u64::MAX, |all| (all / 10 * 9).max(limit));
    // Work takes a moment to stop, and must have done so at a quarter past the limit.
    let ceiling = limit.saturating_add(limit / 8).max(MIN_CEILING_BYTES).min(of_machine);
    let (mut least_of_files, mut returned_at, mut last_stopped) =
        (0, Instant::now(), None::<Instant>);
    let mut interval = INTERVAL;
    while stop.sleep(interval) {
        let Some(resident) = Resident::now() else { return };
        let is_near = limit.saturating_sub(resident.anonymous) < (limit / 2).max(NEAR_BYTES)
            && !running().is_empty();
        interval = if is_near || resources.spilled_bytes() > 0 { SHORT_INTERVAL } else { INTERVAL };
        if resident.of_files > least_of_files + limit / 16 {
            resources.release_spilled_pages();
            least_of_files = Resident::now().map_or(0, |now| now.of_files);
        }
        least_of_files = least_of_files.min(resident.of_files);

        resources.set_under_pressure(resident.anonymous > limit / 4 * 3);
        let mut is_over = resident.anonymous > ceiling;
        if is_over || resources.is_under_pressure() && returned_at.elapsed() > GRACE_PERIOD {
            release_free_memory();
            (returned_at, is_over) =
                (Instant::now(), Resident::now().is_some_and(|now| now.anonymous > ceiling));
        }
        let victim = is_over.then(|| youngest_busy(running())).flatten();
        resources.set_exhausted(victim.is_some());
        if let Some(victim) =
            victim.filter(|_| last_stopped.is_none_or(|at| at.elapsed() > GRACE_PERIOD))
        {
            let (used, limit) = (ByteSize(resident.anonymous), ByteSize(limit));
            let message = format!(
                "it was stopped since the process had {used} of memory, and its limit is {limit}"
            );
            tracing::warn!("a statement or a refresh: {message}");
            let hint = "look for a very large group or window partition, or raise --memory-limit";
            victim.fail(Error::new(Code::OutOfMemory, message).with_hint(hint.to_owned()));
            last_stopped = Some(Instant::now());
        }
    }
}

/// Picks the newest work to stop, since older work fitted in memory until now.
fn youngest_busy(running: Vec<Candidate>) -> Option<Arc<Activity>> {
    running
        .into_iter()
        .filter(|(age, _)| *age >= MIN_AGE)
        .min_by_key(|(age, _)| *age)
        .map(|(_, work)| work)
}
