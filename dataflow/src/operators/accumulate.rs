//! The first half of an aggregation: sums a worker's rows by group before they are exchanged.
//!
//! Invariant: a group's updates add up to the [`Accumulator`] of its rows, however the rows were
//! split among workers and chunks. The arrangement downstream does that addition.
//!
//! State: a hash table of this refresh's groups, flushed when the time is complete or the table
//! is full. Nothing is kept between refreshes.
//!
//! Cost: one hash lookup for each row, and one update for each group at each flush.

use std::hash::BuildHasher;
use std::sync::Arc;

use differential_dataflow::difference::{IsZero, Semigroup};
use differential_dataflow::trace::implementations::BatchContainer;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tidewell_sql::functions::{Grouped, Running, SortKey, Total, Totals};
use tidewell_storage::Timestamp;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{Capability, Operator};

use super::firsts::Firsts;
use crate::batch::Diff;
use crate::build_context::BuildContext;
use crate::chunk::{Chunk, Chunks};
use crate::containers::FlatRows;
use crate::pack::{Pack, Packer, Packs};
use crate::row::{Codec, Row};

/// The slot of [`Totals`] that counts a group's rows.
pub(super) const ROWS: u32 = 0;
/// A table of so many groups stays near the processor's cache.
const CACHED_GROUPS: usize = 1 << 16;
const MAX_GROUPS: usize = 1 << 20;
/// About what a group takes, in the table and then as an update.
const GROUP_BYTES: usize = 256;
/// With so many rows to a group, a larger table would gain little.
const GOOD_REDUCTION: usize = 4;

/// The diff of a group: everything that its aggregates are read from.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Accumulator {
    pub totals: Totals,
    /// The first row so far in each order. Only input that never retracts has any.
    pub firsts: SmallVec<[Row; 1]>,
}

/// Written by hand for speed: merging clones each accumulator many times, and most have no firsts.
impl Clone for Accumulator {
    #[inline]
    fn clone(&self) -> Self {
        let firsts = if self.firsts.is_empty() { SmallVec::new() } else { self.firsts.clone() };
        Self { totals: self.totals.clone(), firsts }
    }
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
            match self.firsts.get_mut(index) {
                Some(first) if candidate < first => first.clone_from(candidate),
                Some(_) => {}
                None => self.firsts.push(candidate.clone()),
            }
        }
    }
}

/// What to take from each row.
pub(super) struct AccumulateSpec {
    pub key: Arc<Codec>,
    /// Each value to add, with the slot of [`Totals`] that it is added to.
    pub totals: Vec<(Addend, u32)>,
    /// Each order in which a first row is wanted, with its leading sort key.
    pub firsts: Vec<(Arc<Codec>, SortKey)>,
}

#[derive(Clone, Copy)]
pub(super) enum Addend {
    Rows,
    Values(Total, usize),
    /// A column of partial totals.
    Parts(usize),
}

/// The groups seen since the last flush. Each aggregate is an array indexed by group.
struct Groups {
    positions: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    rows: usize,
    keys: FlatRows,
    totals: Vec<Running>,
    firsts: Vec<Firsts>,
}

/// Compares keys for equality. Most are short enough for two overlapping fixed-size comparisons.
#[inline(always)]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    match one.len() {
        length if length != other.len() => false,
        8..16 => {
            one.first_chunk::<8>() == other.first_chunk()
                && one.last_chunk::<8>() == other.last_chunk()
        }
        16..=32 => {
            one.first_chunk::<16>() == other.first_chunk()
                && one.last_chunk::<16>() == other.last_chunk()
        }
        _ => one == other,
    }
}

impl Groups {
    fn new(spec: &AccumulateSpec) -> Self {
        Self {
            positions: HashTable::new(),
            hasher: Default::default(),
            rows: 0,
            keys: FlatRows::default(),
            totals: spec.totals.iter().map(|(_, slot)| Running::new(*slot)).collect(),
            firsts: spec
                .firsts
                .iter()
                .map(|(order, leading)| Firsts::new(order.clone(), *leading))
                .collect(),
        }
    }

    #[inline(always)]
    fn position(&mut self, key: &[u8], hash: u64) -> u32 {
        let is_match = |position: &u32| is_same(self.keys.index(*position as usize), key);
        self.positions.find(hash, is_match).copied().unwrap_or_else(|| self.insert(key, hash))
    }

    #[inline(never)]
    fn insert(&mut self, key: &[u8], hash: u64) -> u32 {
        let Self { positions, hasher, keys, .. } = self;
        let next = keys.len() as u32;
        positions
            .insert_unique(hash, next, |position| hasher.hash_one(keys.index(*position as usize)));
        keys.push_ref(key);
        next
    }

    fn add(&mut self, chunk: &Chunk, spec: &AccumulateSpec) {
        let columns = chunk.batch.columns();
        self.rows += chunk.len();
        let keys = spec.key.encode(columns);
        let keys: Vec<&[u8]> = (0..chunk.len()).map(|row| keys.row(row)).collect();
        // Hashing first lets the processor overlap the cache misses of several lookups.
        let hashes: Vec<u64> = keys.iter().map(|key| self.hasher.hash_one(*key)).collect();
        let groups: Vec<u32> =
            keys.iter().zip(hashes).map(|(key, hash)| self.position(key, hash)).collect();
        let rows = Grouped { groups: &groups, group_count: self.keys.len(), weights: &chunk.diffs };
        for (running, (addend, _)) in self.totals.iter_mut().zip(&spec.totals) {
            match *addend {
                Addend::Rows => running.count(rows, None),
                Addend::Values(function, column) => running.add(function, rows, &columns[column]),
                Addend::Parts(column) => running.add_parts(rows, &columns[column]),
            }
        }
        self.firsts.iter_mut().for_each(|firsts| firsts.add(rows, columns));
    }

    fn into_packs(self, time: Timestamp, workers: usize) -> Vec<Pack<Accumulator>> {
        let mut firsts: Vec<Vec<Row>> = self.firsts.into_iter().map(Firsts::finish).collect();
        let mut packer = Packer::new(time, workers);
        packer.reserve(self.keys.len(), self.keys.byte_count());
        for (group, key) in self.keys.iter().enumerate() {
            let mut totals = Totals::default();
            self.totals.iter().for_each(|running| running.add_group_to(group, &mut totals));
            let firsts = firsts.iter_mut().map(|rows| std::mem::take(&mut rows[group])).collect();
            if !totals.is_zero() {
                packer.push(key, &[], Accumulator { totals, firsts });
            }
        }
        packer.finish()
    }

    /// While few rows share a group, a larger table may find more that do.
    fn is_full(&self, most: usize) -> bool {
        let groups = self.keys.len();
        groups >= CACHED_GROUPS && (groups >= most || self.rows >= GOOD_REDUCTION * groups)
    }
}

pub(super) fn accumulate(input: Chunks<'_>, spec: AccumulateSpec) -> Packs<'_, Accumulator> {
    let settings = BuildContext::with(|building| building.resources.settings);
    let workers = input.scope().peers();
    let most = MAX_GROUPS.min(settings.memory_limit as usize / 32 / settings.workers / GROUP_BYTES);
    input.unary_frontier(Pipeline, "Accumulate", |_, _| {
        let mut waiting: Option<Capability<Timestamp>> = None;
        let mut groups = Groups::new(&spec);
        move |(input, frontier), output| {
            let mut send = |groups: &mut Groups, held: &Capability<Timestamp>| {
                let full = std::mem::replace(groups, Groups::new(&spec));
                output.session(held).give_container(&mut full.into_packs(*held.time(), workers));
            };
            input.for_each(|capability, chunks: &mut Vec<Chunk>| {
                for chunk in chunks.drain(..) {
                    let held = waiting.get_or_insert_with(|| capability.delayed(&chunk.time, 0));
                    assert_eq!(*held.time(), chunk.time, "two times in flight");
                    groups.add(&chunk, &spec);
                    if groups.is_full(most) {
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
