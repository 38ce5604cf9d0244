//! The first half of an aggregation: sums a worker's rows by group before any is sent on.

use std::hash::BuildHasher;
use std::rc::Rc;

use differential_dataflow::difference::{IsZero, Semigroup};
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tidewell_sql::functions::{Total, Totals, Weights};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{Capability, Operator};

use crate::dataflow::arrangement::{Diff, Update, Updates};
use crate::dataflow::chunk::{Chunk, Chunks};
use crate::dataflow::row::{Codec, Row};
use crate::storage::Timestamp;

/// The slot of [`Totals`] that counts a group's rows.
pub(super) const ROWS: u32 = 0;
/// Bounds the table of groups, so that it stays near the processor's cache.
const MAX_GROUPS: usize = 1 << 16;

/// The diff of a group: everything that its aggregates are read from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Accumulator {
    pub totals: Totals,
    /// The first row so far in each order. Only input that never retracts has any.
    pub firsts: SmallVec<[Row; 1]>,
}

impl Diff for Accumulator {
    fn bytes(diffs: &[Self]) -> usize {
        let spilled = |diff: &Self| {
            diff.totals.heap_bytes() + diff.firsts.iter().map(Row::heap_bytes).sum::<usize>()
        };
        size_of_val(diffs) + diffs.iter().map(spilled).sum::<usize>()
    }
}

impl IsZero for Accumulator {
    fn is_zero(&self) -> bool {
        self.totals.is_zero()
    }
}

impl Semigroup for Accumulator {
    fn plus_equals(&mut self, other: &Self) {
        self.totals.merge(&other.totals);
        for (index, candidate) in other.firsts.iter().enumerate() {
            offer(&mut self.firsts, index, candidate);
        }
    }
}

#[inline]
fn offer(firsts: &mut SmallVec<[Row; 1]>, index: usize, candidate: &[u8]) {
    match firsts.get_mut(index) {
        Some(first) if candidate < &**first => *first = Row::new(candidate),
        Some(_) => {}
        None => firsts.push(Row::new(candidate)),
    }
}

/// What to take from each row.
pub(super) struct Recipe {
    pub key: Rc<Codec>,
    pub counts_rows: bool,
    /// Each total, with its slot and the column that is added to that.
    pub totals: Vec<(Total, u32, usize)>,
    pub firsts: Vec<Rc<Codec>>,
}

#[derive(Default)]
struct Groups {
    positions: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    keys: Vec<Row>,
    totals: Vec<Totals>,
    firsts: Vec<SmallVec<[Row; 1]>>,
}

impl Groups {
    #[inline]
    fn position(&mut self, key: &[u8]) -> u32 {
        let Self { positions, hasher, keys, totals, firsts } = self;
        let is_match = |position: &u32| *keys[*position as usize] == *key;
        let rehash = |position: &u32| hasher.hash_one(&*keys[*position as usize]);
        let next = keys.len() as u32;
        let position =
            *positions.entry(hasher.hash_one(key), is_match, rehash).or_insert(next).get();
        if position == next {
            keys.push(Row::new(key));
            totals.push(Totals::default());
            firsts.push(SmallVec::new());
        }
        position
    }

    fn add(&mut self, chunk: &Chunk, recipe: &Recipe) {
        let columns = chunk.batch.columns();
        let keys = recipe.key.encode(columns);
        let groups: Vec<u32> = (0..chunk.len()).map(|row| self.position(keys.row(row))).collect();
        if recipe.counts_rows {
            for (group, diff) in groups.iter().zip(chunk.diffs.iter()) {
                self.totals[*group as usize].add_count(ROWS, *diff);
            }
        }
        for (function, slot, column) in &recipe.totals {
            let (group_of, weights) =
                (|row: usize| groups[row] as usize, Weights::Each(&chunk.diffs));
            function.add(&mut self.totals, group_of, *slot, &columns[*column], weights);
        }
        for (index, order) in recipe.firsts.iter().enumerate() {
            let candidates = order.encode(columns);
            for (row, group) in groups.iter().enumerate() {
                offer(&mut self.firsts[*group as usize], index, candidates.row(row));
            }
        }
    }

    fn into_updates(self, time: Timestamp) -> impl Iterator<Item = Update<Timestamp, Accumulator>> {
        let accumulators = self.totals.into_iter().zip(self.firsts);
        let accumulators = accumulators.map(|(totals, firsts)| Accumulator { totals, firsts });
        (self.keys.into_iter().zip(accumulators))
            .filter(|(_, accumulator)| !accumulator.is_zero())
            .map(move |(key, accumulator)| ((key, Row::default()), time, accumulator))
    }
}

pub(super) fn accumulate(input: Chunks<'_>, recipe: Recipe) -> Updates<'_, Timestamp, Accumulator> {
    input.unary_frontier(Pipeline, "Accumulate", |_, _| {
        let mut waiting: Option<Capability<Timestamp>> = None;
        let mut groups = Groups::default();
        move |(input, frontier), output| {
            let mut send = |groups: &mut Groups, held: &Capability<Timestamp>| {
                output
                    .session(held)
                    .give_iterator(std::mem::take(groups).into_updates(*held.time()));
            };
            input.for_each(|capability, chunks: &mut Vec<Chunk>| {
                for chunk in chunks.drain(..) {
                    let held = waiting.get_or_insert_with(|| capability.delayed(&chunk.time, 0));
                    assert_eq!(*held.time(), chunk.time, "two times in flight");
                    groups.add(&chunk, &recipe);
                    if groups.keys.len() >= MAX_GROUPS {
                        send(&mut groups, held);
                    }
                }
            });
            if let Some(held) = waiting.take_if(|held| !frontier.less_equal(held.time())) {
                send(&mut groups, &held);
            }
        }
    })
}
