//! Drops at a scan the rows that a join above it would find no match for.
//!
//! A join's smaller side is run first. Its keys then bound the row groups that the other side's scans read, and a set of bits
//! tests each row. The test may pass more rows than it must, since the join is still applied.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use tidewell_types::{Bound, Result};

use crate::relation::{ColumnId, JoinKeys, JoinKind, Relation};
use crate::scalar::Scalar;

/// A smaller table is read as fast as it is tested.
const MIN_SCANNED_ROWS: u64 = 10_000;
const BITS_PER_KEY: u64 = 32;
const MAX_BITS: u64 = 1 << 24;
/// A test that drops less than a tenth of a batch is left out for so many batches.
const PAUSE_BATCHES: u32 = 15;

/// A scan is known by where its list of columns is, since a copy of it has the same ids.
pub(super) type ScanId = *const (ColumnId, usize);

pub struct KeyFilter {
    /// A bit for each key: at its distance from the least if all are integers close together, and else at its hash.
    bits: Vec<u64>,
    /// The least integer, and how far the greatest is from it.
    span: (i64, u64),
    range: Option<Bound>,
    pause: AtomicU32,
}

impl KeyFilter {
    /// `None` if there are too many keys for it to drop much.
    pub(super) fn of(key: &Scalar, batches: &[RecordBatch]) -> Result<Option<Self>> {
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        if rows > MAX_BITS / 4 {
            return Ok(None);
        }
        let mut keys = Vec::new();
        if let Some(first) = batches.first() {
            let key = key.compile(first.schema_ref())?;
            for batch in batches {
                keys.push(crate::stateless::evaluate(&key, batch)?);
            }
        }
        let range = range_of(&keys, &key.data_type())?;
        let integer = |limit: &Option<_>| Scalar::constant(limit.clone()?).as_integer();
        let span = range.as_ref().and_then(|range| integer(&range.low).zip(integer(&range.high)));
        let span = span.map_or((0, u64::MAX), |(low, high)| (low, high.abs_diff(low)));
        let bits = if span.1 < MAX_BITS { span.1 + 1 } else { (rows * BITS_PER_KEY).min(MAX_BITS) };
        let bits = vec![0; bits.next_power_of_two().div_ceil(64) as usize];
        let mut filter = Self { bits, span, range, pause: AtomicU32::new(0) };
        for keys in &keys {
            let hashes = match filter.integers(keys) {
                Some(values) => values.iter().map(|it| it.wrapping_sub(span.0) as u64).collect(),
                None => hashes(keys)?,
            };
            let last_word = filter.bits.len() - 1;
            for (_, hash) in hashes.into_iter().enumerate().filter(|(row, _)| keys.is_valid(*row)) {
                filter.bits[(hash / 64) as usize & last_word] |= 1 << (hash % 64);
            }
        }
        Ok(Some(filter))
    }

    pub(super) fn bound(&self, column: ColumnId) -> Option<Bound> {
        self.range.clone().map(|range| Bound { column, ..range })
    }

    fn integers<'a>(&self, values: &'a ArrayRef) -> Option<&'a [i64]> {
        Some(values.as_primitive_opt::<Int64Type>().filter(|_| self.span.1 < MAX_BITS)?.values())
    }

    /// The rows that may have a match, or `None` while it pauses.
    pub fn test(&self, values: &ArrayRef) -> Result<Option<BooleanBuffer>> {
        if self.pause.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return Ok(None);
        }
        let (bits, (least, width)) = (&self.bits[..], self.span);
        let has = |hash: u64| bits[(hash / 64) as usize & (bits.len() - 1)] >> (hash % 64) & 1 != 0;
        let passed = match self.integers(values) {
            Some(values) => BooleanBuffer::collect_bool(values.len(), |row| {
                let offset = values[row].wrapping_sub(least) as u64;
                (offset <= width) & has(offset)
            }),
            None => {
                let hashes = hashes(values)?;
                BooleanBuffer::collect_bool(hashes.len(), |row| has(hashes[row]))
            }
        };
        let passed = values.nulls().map_or_else(|| passed.clone(), |nulls| &passed & nulls.inner());
        if passed.count_set_bits() * 10 > passed.len() * 9 {
            self.pause.store(PAUSE_BATCHES, Relaxed);
        }
        Ok(Some(passed))
    }
}

fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}

fn range_of(keys: &[ArrayRef], of: &DataType) -> Result<Option<Bound>> {
    use DataType::{Date32, Decimal128, Int64, Timestamp};
    if !matches!(of, Int64 | Date32 | Decimal128(..) | Timestamp(..)) {
        return Ok(None);
    }
    let (mut least, mut greatest) = (MinAccumulator::try_new(of)?, MaxAccumulator::try_new(of)?);
    for keys in keys.chunks(1) {
        least.update_batch(keys)?;
        greatest.update_batch(keys)?;
    }
    let (low, high) = (least.evaluate()?, greatest.evaluate()?);
    let has_keys = !low.is_null();
    Ok(has_keys.then_some(Bound {
        column: 0,
        low: Some(low),
        high: Some(high),
        allows_null: false,
    }))
}

/// The scans' columns whose rows matter to `relation` only for its rows with the same value in `column`.
///
/// A group or an outer join that lacks some of its rows gives wrong ones. The join drops those, but
/// an expression below the join could fail on them first, so they are crossed only if none `may_fail`.
pub(super) fn sources(
    relation: &Relation,
    column: ColumnId,
    may_fail: bool,
) -> Vec<(ScanId, ColumnId)> {
    // Such a value may depend on how many rows have come before.
    if relation.expressions().into_iter().any(|value| value.volatile_call().is_some()) {
        return Vec::new();
    }
    let may_fail = may_fail || relation.expressions().into_iter().any(Scalar::fails_by_row);
    let below = |input: &Relation, column| match input.columns().contains(&column) {
        true => sources(input, column, may_fail),
        false => Vec::new(),
    };
    match relation {
        Relation::Scan { table, columns } if table.rows >= MIN_SCANNED_ROWS => {
            vec![(columns.as_ptr(), column)]
        }
        Relation::Project { input, outputs } => {
            let copied =
                outputs.iter().find(|(id, _)| *id == column).and_then(|it| it.1.as_column());
            copied.map_or_else(Vec::new, |column| below(input, column))
        }
        Relation::Filter { input, .. }
        | Relation::Unnest { input, .. }
        | Relation::Repeat { input, .. } => below(input, column),
        Relation::Union { inputs, .. } => inputs.iter().flat_map(|it| below(it, column)).collect(),
        Relation::Aggregate { input, keys, .. } if !may_fail && keys.contains(&column) => {
            below(input, column)
        }
        Relation::Window { input, window, .. }
            if !may_fail && window.partition.contains(&column) =>
        {
            below(input, column)
        }
        Relation::Join { kind, left, right, on } if *kind != JoinKind::Full => {
            let (sides, is_inner) = ([left, right], *kind == JoinKind::Inner);
            let own = usize::from(!left.columns().contains(&column));
            if own == 1 && !is_inner {
                return Vec::new();
            }
            let pairs = JoinKeys::of(on, &left.columns(), &right.columns()).pairs;
            let equal = (pairs.iter().filter(|_| is_inner || !may_fail))
                .filter(|pair| pair[own].as_column() == Some(column))
                .find_map(|pair| pair[1 - own].as_column());
            let others = equal.into_iter().flat_map(|equal| below(sides[1 - own], equal));
            others.chain(below(sides[own], column)).collect()
        }
        _ => Vec::new(),
    }
}
