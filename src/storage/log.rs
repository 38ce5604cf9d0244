//! A table's change log: which segments it has, and what is known of each without reading it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::directory::DataFile;
use super::part::{Part, Source};
use super::{Id, Timestamp};

#[derive(Default)]
pub struct Log {
    pub(super) facts: LogFacts,
    /// In order of time.
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) frontier: AtomicU64,
}

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct LogFacts {
    pub next_row_id: i64,
    pub has_retracted: bool,
    /// The changes up to this time have been summed, and cannot be told apart.
    pub since: Timestamp,
    /// A dynamic table's frontier at its last write.
    pub frontier: Timestamp,
}

pub(super) struct Segment {
    pub id: Id,
    pub facts: SegmentFacts,
    pub data: Data,
}

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct SegmentFacts {
    pub rows: u64,
    pub bytes: u64,
    /// How many of the rows have a negative diff.
    pub retractions: u64,
    /// The sum of the diffs.
    pub net_rows: i64,
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    /// Rows with no stored ids count up from here.
    pub first_row_id: i64,
}

#[derive(Clone)]
pub(super) enum Data {
    /// An Arrow IPC stream, kept in the metadata.
    Inline(Arc<[u8]>),
    File(Arc<DataFile>),
}

impl Log {
    /// The time at which a dynamic table equals its query.
    pub fn frontier(&self) -> Timestamp {
        self.frontier.load(Ordering::Acquire).max(self.facts.frontier)
    }

    pub(super) fn advance_frontier(&self, frontier: Timestamp) {
        self.frontier.fetch_max(frontier, Ordering::AcqRel);
    }

    /// Whether a row has ever been deleted or updated.
    pub fn has_retracted(&self) -> bool {
        self.facts.has_retracted
    }

    pub fn rows(&self) -> i64 {
        self.segments.iter().map(|segment| segment.facts.net_rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.facts.bytes).sum()
    }

    /// Whether the changes after `time` can still be told from those up to it.
    pub fn remembers(&self, time: Timestamp) -> bool {
        self.facts.since <= time
    }

    /// When the first change after `time` was made, or a little earlier.
    pub fn first_change_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.after(time).first().map(|segment| segment.facts.first_time.max(time))
    }

    /// The changes after `time`; after 0, they sum to the contents. The parts can be read for as
    /// long as this log is held.
    pub fn changes_after(&self, time: Timestamp) -> Vec<Part> {
        self.after(time).iter().map(|segment| segment.part(time)).collect()
    }

    fn after(&self, time: Timestamp) -> &[Arc<Segment>] {
        &self.segments[self.segments.partition_point(|segment| segment.facts.last_time <= time)..]
    }

    pub(super) fn file_ids(&self) -> impl Iterator<Item = Id> {
        self.segments.iter().filter(|segment| segment.data.file().is_some()).map(|file| file.id)
    }
}

impl Segment {
    pub fn part(&self, after: Timestamp) -> Part {
        let source = match &self.data {
            Data::Inline(bytes) => Source::Inline(bytes.clone()),
            Data::File(file) => Source::File(file.path.clone()),
        };
        Part { source, facts: self.facts, after }
    }
}

impl Data {
    pub fn file(&self) -> Option<&DataFile> {
        match self {
            Self::Inline(_) => None,
            Self::File(file) => Some(file),
        }
    }
}
