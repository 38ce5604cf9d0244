//! What is known of a dynamic table's refreshes since the engine started.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use hdrhistogram::Histogram;
use tidewell_storage::Timestamp;
use tidewell_storage::activity::Activity;

use super::indexes::QueryDataflow;
use super::timetable::Pace;
use crate::history::{Action, Outcome, RefreshRecord};

#[derive(Default)]
pub struct Status {
    pub pace: Pace,
    /// The last refresh that ended and was not skipped.
    pub last: Option<Arc<RefreshRecord>>,
    /// Its own refresh, and the builds of new definitions beside it.
    pub running: Vec<(RefreshRecord, Arc<Activity>)>,
    /// The dataflow that has published the contents, and the layout that those have.
    pub serving: Option<(Arc<QueryDataflow>, SchemaRef)>,
    pub lags: LagStats,
    pub totals: Totals,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub refreshes: u64,
    pub failures: u64,
    pub cpu_micros: u64,
}

/// The lag over time, which climbs between refreshes and drops at each. All is in microseconds.
#[derive(Clone, Default)]
pub struct LagStats {
    peaks: Option<Histogram<u64>>,
    /// The time up to which the other fields have been counted.
    counted_to: Option<Timestamp>,
    pub observed: u64,
    pub above_target: u64,
    pub longest: u64,
    /// The integral of the lag over time.
    area: f64,
}

impl Status {
    pub fn error(&self) -> Option<String> {
        Some(self.last.as_ref()?.fault.as_ref()?.message.clone())
    }

    /// `started` and `now` are on the steady clock.
    pub(super) fn conclude(&mut self, record: &Arc<RefreshRecord>, started: u64, now: u64) {
        let pace = &mut self.pace;
        pace.last = pace.last.max(Some(started));
        pace.failure_streak = (record.outcome != Outcome::Succeeded)
            .then(|| (pace.failure_streak.map_or(1, |(count, ..)| count + 1), record.outcome, now));
        // The estimate decays towards recent durations. A rebuild says nothing about the next
        // refresh's, and a refresh with no data says little.
        let decay = match record.action.filter(|_| pace.failure_streak.is_none()) {
            Some(Action::Incremental | Action::Full) => Some(0.9),
            Some(Action::NoData) => Some(0.99),
            _ => None,
        };
        if let Some(decay) = decay {
            pace.expected = (now - started).max((pace.expected as f64 * decay) as u64);
        }
        if record.outcome != Outcome::Skipped {
            self.last = Some(record.clone());
            self.totals.refreshes += 1;
            self.totals.failures += u64::from(record.outcome == Outcome::Failed);
            self.totals.cpu_micros += record.timing.cpu;
        }
    }
}

impl LagStats {
    /// Counts the time up to `now`, in which the table stood at `frontier`. With no `target`, as when
    /// it is suspended, the time is passed over.
    pub fn count_to(&mut self, now: Timestamp, frontier: Timestamp, target: Option<Duration>) {
        let (Some(from), Some(target)) = (self.counted_to.replace(now), target) else { return };
        let (span, peak) = (now.saturating_sub(from), now.saturating_sub(frontier));
        self.observed += span;
        self.above_target += peak.saturating_sub(tidewell_storage::clock::micros(target)).min(span);
        self.longest = self.longest.max(peak);
        self.area += span as f64 * (peak as f64 - span as f64 / 2.0).max(0.0);
    }

    /// The time until the next refresh is not to be counted.
    pub fn pause(&mut self) {
        self.counted_to = None;
    }

    pub fn is_counting(&self) -> bool {
        self.counted_to.is_some()
    }

    pub fn mean(&self) -> Option<f64> {
        (self.observed > 0).then(|| self.area / self.observed as f64)
    }

    pub fn record_peak(&mut self, micros: u64) {
        let peaks = self
            .peaks
            .get_or_insert_with(|| Histogram::new(2).expect("two significant digits are allowed"));
        // The histogram grows to fit any value below 2^62.
        let _ = peaks.record(micros);
    }

    pub fn percentile(&self, quantile: f64) -> Option<Duration> {
        Some(Duration::from_micros(self.peaks.as_ref()?.value_at_quantile(quantile)))
    }
}
