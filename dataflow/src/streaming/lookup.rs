//! A join that streams its input past a small side.
//!
//! Invariant: the output's change is the input's changes joined to the side as it is now, plus a *correction*: the input
//! as it was, joined to the side as it is less the side as it was. That is empty but for the keys that have changed.
//!
//! State: the side's rows, which are not saved, since storage has them.
//!
//! Cost: a hash lookup for each changed row of the input. A change to the side reads both inputs again.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use tidewell_sql::plan::{Lookup, LookupKind};
use tidewell_storage::Timestamp;
use tidewell_types::cancellation::spend;
use tidewell_types::size::{BATCH_BYTES, BATCH_ROWS, widest_row};

use super::key_table::{KeyTable, NONE};
use super::small_sides::{Side, SideChange};
use crate::chunk::Chunk;
use crate::operators::Lazy;

#[derive(Clone)]
pub(super) struct LookupStep {
    keys: Arc<[usize]>,
    kind: LookupKind,
    schema: SchemaRef,
}

impl LookupStep {
    pub(super) fn new(lookup: &Lookup, schema: &SchemaRef) -> Self {
        Self { keys: lookup.input.keys[..].into(), kind: lookup.kind, schema: schema.clone() }
    }

    fn find(&self, chunk: &Chunk, table: &KeyTable) -> Vec<u32> {
        table.find(&Vec::from_iter(self.keys.iter().map(|key| chunk.batch.column(*key).clone())))
    }

    fn has_match(&self, chunk: &Chunk, table: &KeyTable) -> BooleanBuffer {
        let found = self.find(chunk, table);
        BooleanBuffer::collect_bool(found.len(), |row| found[row] != NONE)
    }

    pub(super) fn apply(&self, chunk: Chunk, side: &Arc<Side>) -> Lazy<Timestamp> {
        let (step, side) = (self.clone(), side.clone());
        if matches!(self.kind, LookupKind::Inner | LookupKind::Left) {
            return Box::new(
                std::iter::once_with(move || step.pairs(chunk, side)).flatten().map(Ok),
            );
        }
        Box::new(std::iter::once_with(move || {
            let has_match = step.has_match(&chunk, &side.table);
            let (chunk, mark) = match step.kind {
                LookupKind::Semi => (chunk.filter(&has_match.into()), None),
                LookupKind::Anti => (chunk.filter(&(!&has_match).into()), None),
                _ => (chunk, Some(Arc::new(BooleanArray::from(has_match)) as ArrayRef)),
            };
            let columns = chunk.batch.columns().iter().cloned().chain(mark).collect();
            Ok(Chunk::new(chunk.time, &step.schema, columns, chunk.diffs))
        }))
    }

    /// The correction for these old rows of the input. It has no retraction of an inner or semi join unless the side
    /// has one, since an operator downstream may count on that.
    pub(super) fn correct(
        &self,
        chunk: Chunk,
        change: &SideChange,
        new: &Arc<Side>,
    ) -> Lazy<Timestamp> {
        if self.kind == LookupKind::Inner {
            return self.apply(chunk, &change.difference);
        }
        let mut chunk = chunk.filter(&self.has_match(&chunk, &change.difference.table).into());
        if self.kind == LookupKind::Semi {
            let [had, has] = [&change.old, new].map(|side| self.has_match(&chunk, &side.table));
            chunk = chunk.filter(&(&had ^ &has).into());
        }
        let undone = self.apply(chunk.clone(), &change.old).map(|rows| rows.map(Chunk::negated));
        Box::new(self.apply(chunk, new).chain(undone))
    }

    fn pairs(self, chunk: Chunk, side: Arc<Side>) -> impl Iterator<Item = Chunk> {
        let width = widest_row(chunk.batch.columns()) + side.widest_row;
        let most = (BATCH_BYTES / width.max(1)).clamp(1, BATCH_ROWS);
        let (mut found, mut row, pads) =
            (self.find(&chunk, &side.table), 0, self.kind == LookupKind::Left);
        std::iter::from_fn(move || {
            let (mut rows, mut matches) = (Vec::new(), Vec::new());
            while row < found.len() && rows.len() < most {
                let other = found[row];
                if other != NONE || pads {
                    rows.push(row as u32);
                    matches.push(other);
                    found[row] = side.table.next(other);
                }
                row += usize::from(found[row] == NONE);
            }
            spend(rows.len() * width);
            (!rows.is_empty()).then(|| self.assemble(&chunk, rows, &side.table.rows, matches))
        })
    }

    fn assemble(
        &self,
        input: &Chunk,
        rows: Vec<u32>,
        side: &Chunk,
        mut matches: Vec<u32>,
    ) -> Chunk {
        let count = |other: &u32| side.diffs.get(*other as usize).copied().unwrap_or(1);
        let diffs =
            rows.iter().zip(&matches).map(|(row, other)| input.diffs[*row as usize] * count(other));
        let (diffs, is_whole) = (diffs.collect(), rows.iter().copied().eq(0..input.len() as u32));
        let padded = matches.contains(&NONE).then(|| {
            let is_match = BooleanBuffer::collect_bool(matches.len(), |at| matches[at] != NONE);
            matches.iter_mut().filter(|other| **other == NONE).for_each(|other| *other = 0);
            NullBuffer::new(is_match)
        });
        let taken = |chunk: &Chunk, rows: UInt32Array| {
            take_arrays(chunk.batch.columns(), &rows, None).expect("the pairs are few enough")
        };
        let mut columns =
            if is_whole { input.batch.columns().to_vec() } else { taken(input, rows.into()) };
        match side.len() {
            0 => columns.extend(
                side.batch
                    .columns()
                    .iter()
                    .map(|it| arrow::array::new_null_array(it.data_type(), matches.len())),
            ),
            _ => columns.extend(taken(side, UInt32Array::new(matches.into(), padded))),
        }
        Chunk::new(input.time, &self.schema, columns, diffs)
    }
}
