//! What flows between operators: Arrow batches of changes.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;
use differential_dataflow::lattice::Lattice;
use timely::dataflow::Stream;

use crate::storage::{Rows, Timestamp};

/// Whether an operator has gathered enough for a chunk. Large rows end one sooner, far below the
/// 2 GiB that an Arrow column can hold.
#[inline]
pub fn is_full(rows: usize, bytes: usize) -> bool {
    rows >= 4096 || bytes >= 16 << 20
}

pub trait Time: timely::progress::Timestamp + Lattice + Copy {}

impl<T: timely::progress::Timestamp + Lattice + Copy> Time for T {}

/// Changes at one time.
#[derive(Clone)]
pub struct Chunk<T = Timestamp> {
    pub time: T,
    pub batch: RecordBatch,
    pub diffs: ScalarBuffer<i64>,
}

pub type Chunks<'scope, T = Timestamp> = Stream<'scope, T, Vec<Chunk<T>>>;

impl<T: Time> Chunk<T> {
    pub fn new(
        time: T,
        schema: &SchemaRef,
        columns: Vec<ArrayRef>,
        diffs: ScalarBuffer<i64>,
    ) -> Self {
        let options = RecordBatchOptions::new().with_row_count(Some(diffs.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options);
        Self { time, batch: batch.expect("the plan gave these types"), diffs }
    }

    pub fn from_rows(time: T, rows: Rows) -> Self {
        let diffs = rows.diffs.unwrap_or_else(|| vec![1; rows.batch.num_rows()].into());
        Self { time, batch: rows.batch, diffs }
    }

    pub fn len(&self) -> usize {
        self.diffs.len()
    }

    pub fn slice(&self, start: usize, length: usize) -> Self {
        let (batch, diffs) = (self.batch.slice(start, length), self.diffs.slice(start, length));
        Self { time: self.time, batch, diffs }
    }

    pub fn negated(self) -> Self {
        Self { diffs: self.diffs.iter().map(|diff| -diff).collect(), ..self }
    }
}
