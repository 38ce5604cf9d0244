//! Rows in Arrow columns, found by key.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{max, min};
use arrow::datatypes::Int64Type;
use hashbrown::HashTable;
use tidewell_types::Result;

use crate::chunk::Chunk;
use crate::operators::without_null_keys;
use crate::row::{Codec, Encoded};

/// Stands for no row.
pub(super) const NONE: u32 = u32::MAX;
/// Integer keys index an array, if that has at most this many places, and so many more for each row.
const FREE_PLACES: usize = 1 << 21;
const PLACES_PER_ROW: usize = 8;

pub(crate) struct KeyTable {
    pub(super) rows: Chunk,
    first: First,
    /// For each row, the next with its key. It is empty if no two share one.
    next: Vec<u32>,
}

/// Finds the first row of each key.
enum First {
    Dense { least: i64, rows: Vec<u32> },
    Hashed { codec: Codec, keys: Encoded, rows: HashTable<u32> },
}

fn hash(key: &[u8]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(key)
}

impl KeyTable {
    pub(super) fn new(rows: Chunk, keys: &[usize], nulls_match: bool) -> Result<Self> {
        let rows = if nulls_match { rows } else { without_null_keys(rows, keys) };
        let (count, mut next) = (rows.len(), vec![NONE; rows.len()]);
        let integers = rows.batch.column(keys[0]).as_primitive_opt::<Int64Type>();
        let dense = |integers: &Int64Array| {
            let least = min(integers)?;
            let span = usize::try_from(max(integers)?.abs_diff(least)).ok()?;
            (span < FREE_PLACES + PLACES_PER_ROW * count).then_some((least, span, integers.clone()))
        };
        let first = match integers.filter(|_| keys.len() == 1 && !nulls_match).and_then(dense) {
            Some((least, span, integers)) => {
                let mut rows = vec![NONE; span + 1];
                for (row, key) in integers.values().iter().enumerate() {
                    next[row] = std::mem::replace(&mut rows[(key - least) as usize], row as u32);
                }
                First::Dense { least, rows }
            }
            None => {
                let codec = Codec::new(rows.batch.schema_ref(), keys.iter().copied())?;
                let (keys, mut rows) =
                    (codec.encode(rows.batch.columns()), HashTable::with_capacity(count));
                let key = |row: &u32| keys.row(*row as usize);
                for row in 0..count as u32 {
                    let entry =
                        rows.entry(hash(key(&row)), |it| key(it) == key(&row), |it| hash(key(it)));
                    next[row as usize] = std::mem::replace(entry.or_insert(NONE).into_mut(), row);
                }
                First::Hashed { codec, keys, rows }
            }
        };
        if next.iter().all(|row| *row == NONE) {
            next = Vec::new();
        }
        Ok(Self { rows, first, next })
    }

    /// For each of these keys, its first row.
    pub(super) fn find(&self, wanted: &[ArrayRef]) -> Vec<u32> {
        match &self.first {
            First::Dense { least, rows } => {
                let wanted = wanted[0].as_primitive::<Int64Type>();
                let row = |key: &i64| {
                    rows.get(key.wrapping_sub(*least) as usize).copied().unwrap_or(NONE)
                };
                let mut found = Vec::from_iter(wanted.values().iter().map(row));
                for nulls in wanted.nulls().filter(|nulls| nulls.null_count() > 0).into_iter() {
                    (!nulls.inner()).set_indices().for_each(|at| found[at] = NONE);
                }
                found
            }
            First::Hashed { codec, keys, rows } => {
                let (count, wanted) = (wanted[0].len(), codec.encode_projected(wanted));
                // Hashing first lets the processor overlap the cache misses of several lookups.
                let hashes = Vec::from_iter((0..count).map(|at| hash(wanted.row(at))));
                let row = |(at, hash): (usize, u64)| {
                    let found = rows.find(hash, |row| keys.row(*row as usize) == wanted.row(at));
                    found.copied().unwrap_or(NONE)
                };
                hashes.into_iter().enumerate().map(row).collect()
            }
        }
    }

    #[inline]
    pub(super) fn next(&self, row: u32) -> u32 {
        self.next.get(row as usize).copied().unwrap_or(NONE)
    }

    pub(super) fn byte_count(&self) -> usize {
        let first = match &self.first {
            First::Dense { rows, .. } => size_of_val(&rows[..]),
            First::Hashed { keys, rows, .. } => {
                keys.byte_count() + rows.allocation_size() + self.rows.len() * size_of::<usize>()
            }
        };
        let rows = self.rows.batch.get_array_memory_size() + size_of_val(&self.rows.diffs[..]);
        first + rows + size_of_val(&self.next[..])
    }
}
