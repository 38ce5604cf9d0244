//! An arrangement's batches at one moment. They are immutable, so any thread reads them while the
//! workers go on.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_storage::{Batches, LATEST, Rows, Timestamp};
use tidewell_types::Result;
use tidewell_types::time::TimeKind;

use super::batch::{Batch, Size};
use super::chunk::is_full;
use super::containers::FlatRows;
use super::pool::Loan;
use super::reader::Reader;
use super::row::{Codec, Layout, Row};

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(super) schema: SchemaRef,
    pub(super) layout: Layout,
    /// Each worker's batches.
    pub(super) shares: Arc<[Vec<Batch>]>,
}

/// A table's rows by a key, at one time.
#[derive(Clone)]
pub struct IndexView {
    pub(super) snapshot: Snapshot,
    /// The ids of the columns that it has.
    pub columns: Arc<[u32]>,
    /// Set if the index's workers, and so its rows, are in other processes.
    pub(super) loan: Option<Arc<Loan>>,
}

/// A condition that a column equals a value, which is an array of one.
pub type Equality = (usize, ArrayRef);

/// Some rows of a table, found in memory. They may be more than were asked for.
#[derive(Clone)]
pub struct ArrangedRows {
    snapshot: Snapshot,
    times: RangeInclusive<Timestamp>,
    prefix: Row,
    /// How many equalities the prefix takes care of.
    pub equalities_used: usize,
    /// Where the snapshot has each column of the table.
    pub(super) positions: Vec<usize>,
}

impl IndexView {
    pub fn schema(&self) -> &SchemaRef {
        &self.snapshot.schema
    }

    /// Whether the processes that had its rows are gone.
    pub fn is_lost(&self) -> bool {
        self.loan.as_ref().is_some_and(|loan| loan.is_lost())
    }

    /// The rows that may pass the equalities, as a table whose columns have these ids.
    pub fn look_up(&self, ids: &[u32], equalities: &[Equality]) -> Result<ArrangedRows> {
        let positions: Vec<usize> = self.positions(ids).collect();
        let equalities: Vec<Equality> =
            equalities.iter().map(|(column, value)| (positions[*column], value.clone())).collect();
        Ok(ArrangedRows { positions, ..self.snapshot.select(0..=LATEST, &equalities)? })
    }

    pub fn size(&self) -> Size {
        self.loan
            .as_ref()
            .map_or_else(|| Size::of(self.snapshot.shares.iter().flatten()), |loan| loan.size)
    }

    pub(super) fn positions(&self, ids: &[u32]) -> impl Iterator<Item = usize> {
        ids.iter().map(|id| {
            self.columns
                .iter()
                .position(|column| column == id)
                .expect("it was built with its readers' columns")
        })
    }
}

impl Snapshot {
    pub(super) fn reader(&self, share: usize) -> Reader {
        Reader::new(self.shares.get(share).cloned().unwrap_or_default())
    }

    /// Selects the sum of the changes at `times`. Only equalities on a prefix of the key narrow it.
    pub(super) fn select(
        &self,
        times: RangeInclusive<Timestamp>,
        equalities: &[Equality],
    ) -> Result<ArrangedRows> {
        let key = &self.layout.key;
        let value = |column: &usize| {
            // Floats, and instants with offsets, can be equal and differ in their bits.
            let is_usable = |(compared, value): &&Equality| {
                compared == column
                    && *value.data_type() != DataType::Float64
                    && TimeKind::of(value.data_type()) != Some(TimeKind::Tz)
            };
            Some(equalities.iter().find(is_usable)?.1.clone())
        };
        let values: Vec<ArrayRef> = key.columns.iter().map_while(value).collect();
        let prefix = Codec::new(&self.schema, key.columns[..values.len()].iter().copied())?
            .encode_projected(&values);
        Ok(ArrangedRows {
            snapshot: self.clone(),
            times,
            prefix: Row::new(prefix.row(0)),
            equalities_used: values.len(),
            positions: (0..self.schema.fields().len()).collect(),
        })
    }
}

impl ArrangedRows {
    /// Partition `index` of `count` of the distinct rows, with their counts as diffs. It may stop
    /// after `limit` rows.
    pub fn rows(
        &self,
        index: usize,
        count: usize,
        columns: &[usize],
        limit: Option<usize>,
    ) -> Batches<Rows> {
        let shares = self.snapshot.shares.iter().skip(index).step_by(count);
        // A lookup merges the workers' shares, to decode its few rows together. A full scan reads
        // each share separately, to save the merge.
        let groups: Vec<Vec<Batch>> = match self.prefix.is_empty() {
            true => shares.cloned().collect(),
            false => vec![shares.flatten().cloned().collect()],
        };
        let parts: Vec<_> = groups
            .into_iter()
            .map(|batches| self.rows_of(Reader::new(batches), columns, limit))
            .collect();
        Box::new(parts.into_iter().flatten())
    }

    fn rows_of(
        &self,
        mut reader: Reader,
        columns: &[usize],
        limit: Option<usize>,
    ) -> Batches<Rows> {
        let (reading, mut remaining) = (self.clone(), limit.unwrap_or(usize::MAX));
        let columns: Vec<usize> = columns.iter().map(|column| self.positions[*column]).collect();
        let mut is_over = false;
        reader.skip_to(&self.prefix);
        let next = move || {
            let (mut batches, mut buffer) = (Vec::new(), RowBuffer::default());
            while !is_over && batches.is_empty() {
                let Some((key, values)) = reader
                    .next_key()
                    .filter(|(key, _)| remaining > 0 && key.starts_with(&reading.prefix))
                else {
                    is_over = true;
                    break;
                };
                let counted = values
                    .map(|entry| (entry.value, entry.count(|time| reading.times.contains(&time))));
                for (value, count) in counted.filter(|(_, count)| *count != 0).take(remaining) {
                    remaining -= 1;
                    if buffer.push(key, value, count) {
                        batches
                            .push(std::mem::take(&mut buffer).decode(&reading.snapshot, &columns));
                    }
                }
            }
            batches.extend(
                (!buffer.diffs.is_empty()).then(|| buffer.decode(&reading.snapshot, &columns)),
            );
            (!batches.is_empty()).then_some(batches)
        };
        Box::new(std::iter::from_fn(next).flatten())
    }

    pub fn is_empty(&self) -> bool {
        self.snapshot.shares.iter().all(Vec::is_empty)
    }

    pub fn all_rows(&self) -> Batches<Rows> {
        self.share(0, 1)
    }

    /// Partition `index` of `count`, with all columns.
    pub fn share(&self, index: usize, count: usize) -> Batches<Rows> {
        self.rows(index, count, &Vec::from_iter(0..self.positions.len()), None)
    }

    /// How many rows each worker's share has, at most.
    pub fn share_sizes(&self) -> impl Iterator<Item = u64> {
        self.snapshot.shares.iter().map(|batches| Size::of(batches).rows)
    }
}

#[derive(Default)]
struct RowBuffer {
    keys: FlatRows,
    values: FlatRows,
    diffs: Vec<i64>,
}

impl RowBuffer {
    /// Says whether it is full.
    fn push(&mut self, key: &[u8], value: &[u8], count: i64) -> bool {
        self.keys.push_ref(key);
        self.values.push_ref(value);
        self.diffs.push(count);
        is_full(self.diffs.len(), self.keys.byte_count() + self.values.byte_count())
    }

    fn decode(self, Snapshot { schema, layout, .. }: &Snapshot, wanted: &[usize]) -> Result<Rows> {
        let columns = layout.columns(&layout.key.decode(self.keys.iter()), self.values.iter());
        let options = RecordBatchOptions::new().with_row_count(Some(self.diffs.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        Ok(Rows { diffs: Some(self.diffs.into()), ..batch.project(wanted)?.into() })
    }
}
