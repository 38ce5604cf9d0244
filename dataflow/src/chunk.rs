//! What flows between operators: Arrow batches of changes.

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions,
};
use arrow::buffer::ScalarBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Int64Type, SchemaRef};
use differential_dataflow::lattice::Lattice;
use tidewell_storage::{Rows, Timestamp};
use timely::dataflow::Stream;

/// Whether an operator has gathered enough for a chunk. Large rows end one sooner, far below the
/// 2 GiB that an Arrow column can hold.
#[inline]
pub(crate) fn is_full(rows: usize, bytes: usize) -> bool {
    rows >= 4096 || bytes >= 16 << 20
}

pub trait Time: timely::progress::Timestamp + Lattice + Copy + Send + Sync {}

impl<T: timely::progress::Timestamp + Lattice + Copy + Send + Sync> Time for T {}

/// Changes at one time.
#[derive(Clone)]
pub(crate) struct Chunk<T = Timestamp> {
    pub time: T,
    pub batch: RecordBatch,
    pub diffs: ScalarBuffer<i64>,
}

pub(crate) type Chunks<'scope, T = Timestamp> = Stream<'scope, T, Vec<Chunk<T>>>;

impl<T: Time> Chunk<T> {
    pub(crate) fn new(
        time: T,
        schema: &SchemaRef,
        columns: Vec<ArrayRef>,
        diffs: ScalarBuffer<i64>,
    ) -> Self {
        let options = RecordBatchOptions::new().with_row_count(Some(diffs.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options);
        Self { time, batch: batch.expect("the plan gave these types"), diffs }
    }

    pub(crate) fn from_rows(time: T, rows: Rows) -> Self {
        let diffs = rows.diffs.unwrap_or_else(|| vec![1; rows.batch.num_rows()].into());
        Self { time, batch: rows.batch, diffs }
    }

    pub(crate) fn len(&self) -> usize {
        self.diffs.len()
    }

    pub(crate) fn slice(&self, start: usize, length: usize) -> Self {
        let (batch, diffs) = (self.batch.slice(start, length), self.diffs.slice(start, length));
        Self { time: self.time, batch, diffs }
    }

    pub(crate) fn filter(&self, keeps: &BooleanArray) -> Self {
        let filter = FilterBuilder::new(keeps).optimize().build();
        if filter.count() == self.len() {
            return self.clone();
        }
        let kept =
            |column: &dyn Array| filter.filter(column).expect("the mask is as long as the chunk");
        let diffs = kept(&Int64Array::new(self.diffs.clone(), None))
            .as_primitive::<Int64Type>()
            .values()
            .clone();
        Self::new(
            self.time,
            self.batch.schema_ref(),
            self.batch.columns().iter().map(|column| kept(column)).collect(),
            diffs,
        )
    }

    pub(crate) fn into_rows(self) -> Rows {
        Rows { diffs: Some(self.diffs), ..self.batch.into() }
    }

    pub(crate) fn at<U>(self, time: impl FnOnce(T) -> U) -> Chunk<U> {
        Chunk { time: time(self.time), batch: self.batch, diffs: self.diffs }
    }

    pub(crate) fn negated(self) -> Self {
        Self { diffs: self.diffs.iter().map(|diff| -diff).collect(), ..self }
    }
}
