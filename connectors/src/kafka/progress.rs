//! How far a reader has come. Callers store it as JSON, so its fields keep their names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A topic's name and a partition's number.
pub(super) type Partition = (String, i32);
pub(super) type Offsets = BTreeMap<Partition, i64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Offsets mean something only on the cluster that gave them. Old brokers have no id.
    pub(super) cluster: Option<String>,
    /// Where it starts has been fixed, so a partition that it does not have is new, and is read whole.
    pub(super) has_started: bool,
    pub(super) topics: BTreeMap<String, BTreeMap<i32, Position>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub next: i64,
    pub last: Option<Mark>,
}

/// Enough of a message to tell another that has its offset, in a topic that was made again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub bytes: usize,
}

impl Progress {
    /// For a reader that resumes at these offsets of a topic's partitions.
    pub fn at(topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> Self {
        let positions =
            offsets.into_iter().map(|(number, next)| (number, Position { next, last: None }));
        Self {
            cluster: None,
            has_started: true,
            topics: BTreeMap::from([(topic.to_owned(), positions.collect())]),
        }
    }

    /// The next offset of each topic's partitions.
    pub fn offsets(&self) -> Offsets {
        let partitions = self.topics.iter().flat_map(|(topic, positions)| {
            positions
                .iter()
                .map(move |(number, position)| ((topic.clone(), *number), position.next))
        });
        partitions.collect()
    }

    pub(super) fn get(&self, partition: &Partition) -> Option<Position> {
        let (topic, number) = partition;
        self.topics.get(topic)?.get(number).copied()
    }

    pub(super) fn set(&mut self, partition: &Partition, position: Position) {
        let (topic, number) = partition;
        self.topics.entry(topic.clone()).or_default().insert(*number, position);
    }
}
