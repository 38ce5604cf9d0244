//! The record of each load of a file. It is stored as JSON, so its fields keep their names.

use serde::{Deserialize, Serialize};
use tidewell_connectors::StagedFile;
use tidewell_sql::statement::OnError;
use tidewell_storage::{Record, Timestamp};

use super::load::LoadCounts;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadStatus {
    Loaded,
    PartiallyLoaded,
    Failed,
}

/// Kept for its table, under the id of its attempt.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoadEvent {
    pub at: Timestamp,
    pub file: String,
    pub location: String,
    pub size: u64,
    pub pipe: Option<Vec<String>>,
    pub status: LoadStatus,
    pub parsed: u64,
    pub loaded: u64,
    pub errors: u64,
    pub error_limit: u64,
    pub first_error: Option<String>,
    pub first_error_line: Option<u64>,
    pub first_error_column: Option<String>,
}

impl Record for LoadEvent {
    const KIND: &str = "load";
}

impl LoadEvent {
    pub const LIFETIME_DAYS: u64 = 64;

    pub fn new(
        file: &StagedFile,
        location: String,
        counts: &LoadCounts,
        on_error: OnError,
        at: Timestamp,
    ) -> Self {
        Self {
            at,
            file: file.name.clone(),
            location,
            size: file.size,
            pipe: None,
            status: match (counts.loaded, counts.rejected) {
                (_, 0) => LoadStatus::Loaded,
                (0, _) => LoadStatus::Failed,
                _ => LoadStatus::PartiallyLoaded,
            },
            parsed: counts.parsed,
            loaded: counts.loaded,
            errors: counts.rejected,
            error_limit: match on_error {
                OnError::Continue => counts.parsed,
                OnError::SkipFile(limit) => limit,
                OnError::SkipShare(percent) => counts.parsed.saturating_mul(percent) / 100 + 1,
                OnError::AbortStatement => 1,
            },
            first_error: counts.first_error.clone(),
            first_error_line: counts.first_error_line,
            first_error_column: counts.first_error_column.clone(),
        }
    }
}

impl LoadStatus {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Loaded => "LOADED",
            Self::PartiallyLoaded => "PARTIALLY_LOADED",
            Self::Failed => "LOAD_FAILED",
        }
    }
}
