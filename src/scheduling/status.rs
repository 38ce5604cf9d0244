//! What is known of a dynamic table's refreshes since the engine started.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::dataflow::Dataflow;
use crate::error::Error;
use crate::storage::{Id, Timestamp};

/// What a refresh did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// No input had changed, so only the frontier moved.
    NoData,
    Incremental,
    /// A new dataflow read all of its inputs.
    Reinitialize,
    /// The query was run again, and only the difference was stored.
    Full,
}

#[derive(Clone, Copy)]
pub struct Report {
    pub action: Action,
    pub inserted: i64,
    pub deleted: i64,
}

pub struct Status {
    /// When the last refresh began, by the machine's clock and by the timeline.
    pub last_attempt: Option<(Instant, Timestamp)>,
    /// How long the next refresh may be expected to take.
    pub expected: Duration,
    pub last_action: Option<Action>,
    /// Why the last refresh failed.
    pub error: Option<Error>,
    /// The dataflow that holds the published contents.
    pub serving: Option<Arc<Dataflow>>,
    /// The tables whose changes after this time are still to be read.
    pub hold: Option<(Timestamp, Vec<Id>)>,
    lag_micros: Histogram<u64>,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            last_attempt: None,
            expected: Duration::ZERO,
            last_action: None,
            error: None,
            serving: None,
            hold: None,
            lag_micros: Histogram::new(2).expect("two significant digits are allowed"),
        }
    }
}

impl Status {
    pub fn record_lag(&mut self, micros: u64) {
        // The histogram grows to fit any value below 2^62.
        let _ = self.lag_micros.record(micros);
    }

    pub fn lag_percentile(&self, quantile: f64) -> Option<Duration> {
        let value = || Duration::from_micros(self.lag_micros.value_at_quantile(quantile));
        (!self.lag_micros.is_empty()).then(value)
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoData => "NO_DATA",
            Self::Incremental => "INCREMENTAL",
            Self::Reinitialize => "REINITIALIZE",
            Self::Full => "FULL",
        }
    }
}
