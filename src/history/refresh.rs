//! What is recorded of a refresh. These types are stored as JSON, so they keep their names.

use serde::{Deserialize, Serialize};
use tidewell_dataflow::OperatorMetrics;
use tidewell_sql::plan::Plan;
use tidewell_storage::{Id, Record, Timestamp};

use super::{ErrorRecord, QueryId};
use crate::catalog::Path;

/// One refresh, or several similar ones merged. A merged record has the times of the last refresh
/// and the sums of the counts.
#[derive(Clone, Serialize, Deserialize)]
pub struct RefreshRecord {
    pub table: Id,
    pub name: Path,
    pub warehouse: String,
    pub target_micros: Option<u64>,
    pub count: u64,
    /// The data timestamp of the first of them.
    pub first_time: Timestamp,
    pub time: Timestamp,
    /// The table's frontier before it.
    pub previous_time: Option<Timestamp>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub trigger: Trigger,
    pub outcome: Outcome,
    pub action: Option<Action>,
    pub reinit_reason: Option<String>,
    pub fault: Option<ErrorRecord>,
    pub changed_inputs: Vec<Path>,
    /// The dynamic table that it waited for the longest.
    pub last_dependency: Option<Path>,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub timing: Timing,
    pub profile: Option<Vec<OperatorRow>>,
}

/// In microseconds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Timing {
    pub upstream: u64,
    pub queued: u64,
    pub computing: u64,
    pub cpu: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Scheduled,
    Manual,
    Creation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Executing,
    Succeeded,
    Failed,
    UpstreamFailed,
    Cancelled,
    /// The table, or one that it reads, was redefined while the refresh waited its turn.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// No input had changed, so only the frontier moved.
    NoData,
    Incremental,
    /// A new dataflow read all of its inputs.
    Reinitialize,
    /// The query was run again, and only the difference was stored.
    Full,
}

/// A line of a plan, with what was measured of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct OperatorRow {
    pub operator: String,
    pub measures: Option<OperatorMetrics>,
}

/// `measures` has an entry for each node, and a last one for the result.
pub fn operator_rows(plan: &Plan, measures: &[OperatorMetrics]) -> Vec<OperatorRow> {
    let result = OperatorRow { operator: "Result".to_owned(), measures: measures.last().copied() };
    let nodes = plan.lines().into_iter().map(|(node, operator)| OperatorRow {
        operator,
        measures: node.map(|node| measures[node]),
    });
    [result].into_iter().chain(nodes).collect()
}

impl Record for RefreshRecord {
    const KIND: &str = "refresh";
}

impl RefreshRecord {
    pub fn query_id(&self) -> QueryId {
        QueryId::of_refresh(self.time, self.table)
    }

    pub(super) fn key(&self) -> String {
        format!("{:020}", self.first_time)
    }

    /// Whether this says nothing new after `earlier`: there was no data, or the same failure.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        let kind = |record: &Self| (record.outcome, record.action, record.trigger);
        self.is_uneventful()
            && kind(self) == kind(earlier)
            && self.fault == earlier.fault
            && self.warehouse == earlier.warehouse
    }

    pub(super) fn is_uneventful(&self) -> bool {
        self.action == Some(Action::NoData) || self.fault.is_some()
    }

    pub(super) fn absorb(&mut self, later: &Self) {
        let (earlier, added) = (self.timing, later.timing);
        *self = Self {
            first_time: self.first_time,
            count: self.count + later.count,
            inserted: self.inserted + later.inserted,
            updated: self.updated + later.updated,
            deleted: self.deleted + later.deleted,
            timing: Timing {
                upstream: earlier.upstream + added.upstream,
                queued: earlier.queued + added.queued,
                computing: earlier.computing + added.computing,
                cpu: earlier.cpu + added.cpu,
            },
            profile: None,
            ..later.clone()
        };
    }
}

impl Trigger {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "SCHEDULED",
            Self::Manual => "MANUAL",
            Self::Creation => "CREATION",
        }
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Executing => "EXECUTING",
            Self::Succeeded => "SUCCEEDED",
            Self::Failed => "FAILED",
            Self::UpstreamFailed => "UPSTREAM_FAILED",
            Self::Cancelled => "CANCELLED",
            Self::Skipped => "SKIPPED",
        }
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
