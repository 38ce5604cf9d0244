//! One version of a dynamic table's inputs, lag and state in the dependency graph.

use serde::{Deserialize, Serialize};
use tidewell_storage::{Record, Timestamp};

use crate::catalog::Path;

/// A version is stored when it is superseded, with that time as its key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GraphVersion {
    pub name: Path,
    /// The name and kind of each input.
    pub inputs: Vec<(Path, String)>,
    pub lag_type: String,
    pub target_micros: Option<u64>,
    pub warehouse: String,
    pub query: String,
    /// The reason code, and since when.
    pub suspension: Option<(String, Timestamp)>,
}

impl Record for GraphVersion {
    const KIND: &str = "graph_version";
}

impl GraphVersion {
    pub const LIFETIME_DAYS: u64 = 90;

    /// What made this version follow `earlier`.
    pub fn triggers(&self, earlier: Option<&Self>) -> Vec<&'static str> {
        let Some(earlier) = earlier else { return vec!["CREATE_DYNAMIC_TABLE"] };
        let changes = [
            (self.name != earlier.name, "RENAME"),
            (self.query != earlier.query || self.inputs != earlier.inputs, "ALTER_DEFINITION"),
            (
                (&self.lag_type, self.target_micros) != (&earlier.lag_type, earlier.target_micros),
                "ALTER_TARGET_LAG",
            ),
            (self.warehouse != earlier.warehouse, "ALTER_WAREHOUSE"),
            (self.suspension != earlier.suspension && self.suspension.is_some(), "SUSPEND"),
            (self.suspension != earlier.suspension && self.suspension.is_none(), "RESUME"),
        ];
        changes
            .into_iter()
            .filter_map(|(has_changed, trigger)| has_changed.then_some(trigger))
            .collect()
    }
}
