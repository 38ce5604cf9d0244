//! Sums a log to its contents, holding only its retractions in memory.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch, RecordBatchOptions,
    UInt32Array,
};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{FilterBuilder, take_record_batch};
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use aws_lc_rs::digest::{SHA256, digest};
use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use tidewell_types::Result;
use tidewell_types::size::rows_per_batch;

use super::retracted_ids::RetractedIds;
use super::{Batches, HiddenColumns, Id, Part, Pruning, Rows, retraction};

/// A longer row is remembered by its digest.
const LONG_ROW_BYTES: usize = 256;

/// One pass over the rows that a log holds.
pub struct Contents {
    pub(super) parts: Vec<Part>,
    pruning: Pruning,
    layout: SchemaRef,
    retracted: Retracted,
}

enum Retracted {
    Nothing,
    ById(RetractedIds),
    /// How many copies of each row of a dynamic table are still to be left out.
    ByValue(RowConverter, Mutex<HashMap<Box<[u8]>, i64>>),
}

impl Contents {
    /// `has_row_ids` is true of a table, and false of a dynamic table.
    pub fn new(
        mut parts: Vec<Part>,
        layout: &SchemaRef,
        has_row_ids: bool,
        pruning: Pruning,
    ) -> Result<Arc<Self>> {
        let (skipped, emptied): (HashSet<Id>, HashSet<Id>) =
            retraction::pairs(&parts).map(|(id, retraction)| (id, retraction.segment)).unzip();
        // A segment that is retracted may have retractions of its own, and those still count.
        let retracting =
            Vec::from_iter(parts.iter().filter(|it| it.may_retract() && !skipped.contains(&it.id)));
        let retracted = match (retracting.is_empty(), has_row_ids) {
            (true, _) => Retracted::Nothing,
            (false, true) => retracted_ids(&retracting, &pruning)?,
            (false, false) => retracted_values(&retracting, layout)?,
        };
        parts.retain(|it| it.facts.retractions < it.facts.rows && !emptied.contains(&it.id));
        Ok(Arc::new(Self { parts, pruning, layout: layout.clone(), retracted }))
    }

    /// Reads partition `index` of `shares`, repeating each row as often as the table has it.
    pub fn read(
        self: &Arc<Self>,
        columns: &[usize],
        with_ids: bool,
        index: usize,
        shares: usize,
    ) -> Batches<Rows> {
        Rows::each_repeated(self.read_counted(columns, with_ids, index, shares))
    }

    /// The same with diffs, of which those that are not positive mean that the row is not there.
    pub fn read_counted(
        self: &Arc<Self>,
        columns: &[usize],
        with_ids: bool,
        index: usize,
        shares: usize,
    ) -> Batches<Rows> {
        let (contents, columns) = (self.clone(), columns.to_vec());
        let segments = (index..self.parts.len()).step_by(shares);
        Box::new(segments.flat_map(move |segment| contents.live(segment, &columns, with_ids)))
    }

    fn may_have_lost_rows(&self, part: usize, retracted: &RetractedIds) -> bool {
        self.parts[part].facts.id_range().is_none_or(|ids| retracted.has_any_within(ids))
    }

    /// Whether it is known that every row of a part is among the contents.
    pub(super) fn is_untouched(self: &Arc<Self>, part: usize) -> Result<bool> {
        match self.retracted {
            Retracted::Nothing => Ok(true),
            Retracted::ByValue(..) => Ok(false),
            Retracted::ById(_) => Ok(self.gaps(part)?.is_none()),
        }
    }

    /// For a whole segment of a table, a bit for each row that is not among the contents, unless all are.
    pub(super) fn gaps(self: &Arc<Self>, part: usize) -> Result<Option<Arc<[u8]>>> {
        let Retracted::ById(retracted) = &self.retracted else { return Ok(None) };
        if !self.may_have_lost_rows(part, retracted) {
            return Ok(None);
        }
        let mut gaps = BooleanBufferBuilder::new(self.parts[part].facts.rows as usize);
        for rows in self.live(part, &[], false) {
            rows?.diffs.iter().flatten().for_each(|diff| gaps.append(*diff == 0));
        }
        Ok(gaps.as_slice().iter().any(|byte| *byte != 0).then(|| gaps.as_slice().into()))
    }

    /// A part's rows, with diffs that say how many copies of each were never retracted.
    pub(super) fn live(
        self: &Arc<Self>,
        part: usize,
        columns: &[usize],
        with_ids: bool,
    ) -> Batches<Rows> {
        let read = |layout, hidden| self.parts[part].read_pruned(layout, hidden, &self.pruning);
        let fields: Vec<_> = columns.iter().map(|c| self.layout.fields()[*c].clone()).collect();
        let projected = Arc::new(Schema::new(fields));
        let rows = match &self.retracted {
            Retracted::ByValue(..) => read(&self.layout, HiddenColumns::DIFFS),
            Retracted::ById(retracted) if self.may_have_lost_rows(part, retracted) => {
                read(&projected, HiddenColumns::ALL)
            }
            _ => return read(&projected, HiddenColumns { ids: with_ids, ..HiddenColumns::DIFFS }),
        };
        let (contents, columns) = (self.clone(), columns.to_vec());
        Box::new(rows.map(move |rows| contents.subtract(rows?, &columns)))
    }

    fn subtract(&self, mut rows: Rows, columns: &[usize]) -> Result<Rows> {
        let all = 0..rows.batch.num_rows();
        match (&self.retracted, &rows.ids, &rows.times) {
            (Retracted::ById(retracted), Some(ids), Some(times)) => {
                let mut diffs = match &rows.diffs {
                    Some(diffs) => diffs.iter().map(|diff| i64::from(*diff > 0)).collect(),
                    None => vec![1; ids.len()],
                };
                retracted.gone(ids, times, |row| diffs[row] = 0);
                (rows.diffs, rows.times) = (Some(diffs.into()), None);
            }
            (Retracted::ByValue(converter, retracted), ..) => {
                let encoded = converter.convert_columns(rows.batch.columns())?;
                let mut retracted = retracted.lock();
                let copies = all.map(|row| {
                    let inserted = rows.diff(row).max(0);
                    let Some(owed) = retracted.get_mut(&*identity(encoded.row(row).data())) else {
                        return inserted;
                    };
                    let cancelled = inserted.min(*owed);
                    *owed -= cancelled;
                    inserted - cancelled
                });
                rows.diffs = Some(copies.collect());
                rows.batch = rows.batch.project(columns)?;
            }
            _ => {}
        }
        Ok(rows)
    }
}

fn retracted_ids(parts: &[&Part], pruning: &Pruning) -> Result<Retracted> {
    let (mut times_by_id, no_columns) = (Vec::new(), Arc::new(Schema::empty()));
    let all = pruning.cache.iter().fold(Pruning::default(), Pruning::through);
    for rows in parts.iter().flat_map(|it| it.read_pruned(&no_columns, HiddenColumns::ALL, &all)) {
        let rows = rows?;
        let changes = rows.ids.iter().flatten().zip(rows.times.iter().flatten()).enumerate();
        let retractions = changes.filter(|(row, _)| rows.diff(*row) < 0);
        times_by_id.extend(retractions.map(|(_, (id, time))| (*id, *time)));
    }
    Ok(Retracted::ById(RetractedIds::new(times_by_id)))
}

fn retracted_values(parts: &[&Part], layout: &SchemaRef) -> Result<Retracted> {
    let fields = layout.fields().iter().map(|field| SortField::new(field.data_type().clone()));
    let converter = RowConverter::new(fields.collect())?;
    let mut counts: HashMap<Box<[u8]>, i64> = HashMap::new();
    for rows in parts.iter().flat_map(|part| part.read(layout, HiddenColumns::DIFFS)) {
        let rows = rows?;
        let encoded = converter.convert_columns(rows.batch.columns())?;
        for row in (0..encoded.num_rows()).filter(|row| rows.diff(*row) < 0) {
            *counts.entry(identity(encoded.row(row).data()).into()).or_default() -= rows.diff(row);
        }
    }
    Ok(Retracted::ByValue(converter, Mutex::new(counts)))
}

fn identity(row: &[u8]) -> Cow<'_, [u8]> {
    match row.len() {
        ..=LONG_ROW_BYTES => row.into(),
        _ => digest(&SHA256, row).as_ref().to_vec().into(),
    }
}

impl Rows {
    pub fn each_repeated(batches: Batches<Self>) -> Batches<Self> {
        Box::new(batches.flat_map(|rows| {
            rows.map_or_else(|error| Box::new([Err(error)].into_iter()), Self::repeated)
        }))
    }

    /// Those of the rows that are chosen and whose diff is positive.
    pub fn kept(mut self, chosen: &BooleanBuffer) -> Result<Self> {
        let is_there = |row: &usize| self.diff(*row) > 0;
        if chosen.count_set_bits() < chosen.len() / 2 {
            return self
                .take(chosen.set_indices().filter(is_there).map(|row| row as u32).collect());
        }
        let present = BooleanBuffer::collect_bool(chosen.len(), |row| is_there(&row));
        let chosen =
            FilterBuilder::new(&BooleanArray::new(chosen & &present, None)).optimize().build();
        self.diffs.take_if(|diffs| diffs.iter().fold(0, |most, diff| most.max(*diff)) <= 1);
        for hidden in [&mut self.diffs, &mut self.ids, &mut self.times].into_iter().flatten() {
            let kept = chosen.filter(&Int64Array::new(hidden.clone(), None))?;
            *hidden = kept.as_primitive::<Int64Type>().values().clone();
        }
        let columns = self.batch.columns().iter().map(|column| chosen.filter(column));
        let options = RecordBatchOptions::new().with_row_count(Some(chosen.count()));
        let (schema, columns) = (self.batch.schema(), columns.collect::<Result<_, _>>()?);
        Ok(Self { batch: RecordBatch::try_new_with_options(schema, columns, &options)?, ..self })
    }

    /// Each row as often as its diff says, in batches of bounded size.
    pub fn repeated(mut self) -> Batches<Self> {
        let Some(diffs) = self.diffs.take().filter(|diffs| diffs.iter().any(|diff| *diff != 1))
        else {
            return Box::new(std::iter::once(Ok(self)));
        };
        if diffs.iter().all(|diff| *diff <= 1) {
            let all = BooleanBuffer::new_set(diffs.len());
            let kept = Self { diffs: Some(diffs), ..self }.kept(&all);
            let is_empty = kept.as_ref().is_ok_and(|rows| rows.batch.num_rows() == 0);
            return Box::new((!is_empty).then_some(kept).into_iter());
        }
        let copies = move |row: usize| std::iter::repeat_n(row as u32, diffs[row].max(0) as usize);
        let mut positions = (0..self.batch.num_rows()).flat_map(copies).peekable();
        let most = rows_per_batch(self.batch.columns());
        Box::new(std::iter::from_fn(move || {
            positions.peek()?;
            Some(self.take(positions.by_ref().take(most).collect()))
        }))
    }

    pub fn take(&self, positions: Vec<u32>) -> Result<Self> {
        let pick =
            |values: &ScalarBuffer<i64>| positions.iter().map(|p| values[*p as usize]).collect();
        let [diffs, ids, times] =
            [&self.diffs, &self.ids, &self.times].map(|v| v.as_ref().map(pick));
        let batch = match self.batch.num_columns() {
            0 => {
                let options = RecordBatchOptions::new().with_row_count(Some(positions.len()));
                RecordBatch::try_new_with_options(self.batch.schema(), Vec::new(), &options)?
            }
            _ => take_record_batch(&self.batch, &UInt32Array::from(positions))?,
        };
        Ok(Self { batch, diffs, ids, times })
    }
}
