//! Finds a join's matches in bounded turns, and gathers them into chunks.
//!
//! Invariant: each change meets each row of its key exactly once, however the turns fall. A pair's
//! diff is the product of the two.
//!
//! State: the changes being matched, the position to resume at, and the chunks being filled.
//! Nothing is kept between refreshes.
//!
//! Cost: a seek for each changed key, and a copy of each pair. A turn ends after about
//! [`MATCHES_PER_TURN`] pairs.

use std::collections::VecDeque;

use arrow::datatypes::SchemaRef;
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_storage::Timestamp;
use timely::container::ContainerBuilder;

use super::turns::TURN_BYTES;
use crate::batch::Batch;
use crate::chunk::{Chunk, Time, is_full};
use crate::containers::FlatRows;
use crate::halt::halt_if_stopped;
use crate::reader::Reader;
use crate::row::{Layout, Row};

/// After this many matches a join yields, so that downstream operators can take them.
pub(super) const MATCHES_PER_TURN: usize = 1 << 16;

/// A batch of changes at one time, and how far they have been matched.
#[derive(Default)]
pub(super) struct Matching {
    changes: Option<Batch>,
    /// The position of the next key.
    key: usize,
    /// The value at which to resume, if the last turn ended inside a key.
    resume_at: Row,
    /// How many of the key's changes have met that value already.
    met: usize,
}

/// What a change is to give.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Pairs,
    /// Itself, with an empty value, if the other side lacks its key.
    Misses,
}

impl Matching {
    pub(super) fn new(changes: Option<Batch>) -> Self {
        Self { changes, ..Self::default() }
    }

    pub(super) fn is_done(&self) -> bool {
        self.changes.is_none()
    }

    /// Matches for one turn against the reader's rows, counting only the times that `counts`
    /// accepts. In each pair the changed row comes first.
    pub(super) fn advance(
        &mut self,
        mut reader: Reader,
        wanted: Wanted,
        counts: impl Fn(Timestamp) -> bool,
        mut emit: impl FnMut(Pairs<Timestamp>),
    ) {
        let Some(batch) = self.changes.take() else { return };
        let (storage, mut pairs, mut matches) = (&batch.storage, PairsBuilder::default(), 0);
        'keys: while self.key < storage.keys.len() && matches < MATCHES_PER_TURN {
            let (key, (first, end)) = (storage.keys.index(self.key), storage.vals.bounds(self.key));
            let mut found = reader.get(key);
            if !self.resume_at.is_empty() {
                found.skip_to(&std::mem::take(&mut self.resume_at));
            }
            let mut found = found.map(|it| (it.value, it.count(&counts))).filter(|it| it.1 != 0);
            let mut next = match (wanted, found.next()) {
                (Wanted::Pairs, first) => first,
                (Wanted::Misses, first) => first.is_none().then_some((&[][..], 1)),
            };
            while let Some((other, count)) = next {
                for change in first + std::mem::take(&mut self.met)..end {
                    if matches >= MATCHES_PER_TURN {
                        (self.resume_at, self.met) = (Row::new(other), change - first);
                        break 'keys;
                    }
                    let (time, diff) = storage.upds.get_rel(change, 0);
                    matches +=
                        pairs.push([key, storage.vals.get_abs(change), other], *time, count * diff);
                }
                while let Some(full) = pairs.extract() {
                    full.drain(..).for_each(&mut emit);
                }
                next = found.next();
            }
            (self.key, matches) = (self.key + 1, matches + 1);
        }
        while let Some(rest) = pairs.finish() {
            rest.drain(..).for_each(&mut emit);
        }
        self.changes = (self.key < storage.keys.len()).then_some(batch);
    }
}

/// A schema that ends with the left side's columns leaves out the right's.
pub(super) fn assemble<T: Time>(
    pairs: Pairs<T>,
    layouts: &[Layout; 2],
    schema: &SchemaRef,
) -> Chunk<T> {
    let Pairs { time, rows: [keys, lefts, rights], diffs } = pairs;
    let key_columns = layouts[0].key.decode(keys.iter());
    let columns = layouts
        .iter()
        .zip([lefts, rights])
        .flat_map(|(layout, values)| layout.columns(&key_columns, values.iter()));
    Chunk::new(time, schema, columns.take(schema.fields().len()).collect(), diffs.into())
}

/// Matches at one time: their keys, left values and right values.
#[derive(Clone)]
pub(super) struct Pairs<T> {
    pub time: T,
    pub rows: [FlatRows; 3],
    pub diffs: Vec<i64>,
}

pub(super) struct PairsBuilder<T> {
    filling: Vec<Pairs<T>>,
    full: VecDeque<Pairs<T>>,
    extracted: Vec<Pairs<T>>,
}

impl<T> Default for PairsBuilder<T> {
    fn default() -> Self {
        Self { filling: Vec::new(), full: VecDeque::new(), extracted: Vec::new() }
    }
}

impl<T: Time> PairsBuilder<T> {
    /// Gives how many matches the pair counts for in a turn. A large one counts for several.
    pub(super) fn push(&mut self, parts: [&[u8]; 3], time: T, diff: i64) -> usize {
        let index = self.filling.iter().position(|pairs| pairs.time == time).unwrap_or_else(|| {
            self.filling.push(Pairs { time, rows: Default::default(), diffs: Vec::new() });
            self.filling.len() - 1
        });
        let pairs = &mut self.filling[index];
        pairs.rows.iter_mut().zip(parts).for_each(|(rows, part)| rows.push_ref(part));
        pairs.diffs.push(diff);
        let bytes: usize = pairs.rows.iter().map(FlatRows::byte_count).sum();
        if is_full(pairs.diffs.len(), bytes) {
            halt_if_stopped();
            self.full.push_back(self.filling.swap_remove(index));
        }
        1 + parts.iter().map(|part| part.len()).sum::<usize>() / (TURN_BYTES / MATCHES_PER_TURN)
    }
}

impl<T: Time> ContainerBuilder for PairsBuilder<T> {
    type Container = Vec<Pairs<T>>;

    fn extract(&mut self) -> Option<&mut Self::Container> {
        self.extracted = vec![self.full.pop_front()?];
        Some(&mut self.extracted)
    }

    fn finish(&mut self) -> Option<&mut Self::Container> {
        self.full.extend(self.filling.drain(..));
        self.extract()
    }
}
