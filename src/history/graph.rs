//! A dynamic table's place in the graph, for as long as that stayed the same.

use serde::{Deserialize, Serialize};
use tidewell_storage::{Record, Timestamp};

use crate::catalog::Path;

/// It is stored when it ends, under that time.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GraphVersion {
    pub name: Path,
    /// Each with its kind.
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
