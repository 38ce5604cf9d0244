//! Reads one segment.
//!
//! A segment has a field for each column, named after the column's permanent id. It may also have
//! hidden fields for diffs, row ids and times; those that it lacks follow from its facts.

use std::fs::File;
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{Int64Type, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::{Deserialize, Serialize};

use super::log::SegmentFacts;
use super::{Batches, Hidden, Timestamp};
use crate::error::{Code, Error, Result};

pub(super) const DIFF: &str = "$diff";
pub(super) const ROW_ID: &str = "$row_id";
pub(super) const TIME: &str = "$time";
const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 16 << 20;

/// The changes of one segment after some time. It is plain data, so that workers can be sent it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub(super) source: Source,
    pub(super) facts: SegmentFacts,
    pub(super) after: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Source {
    Inline(Arc<[u8]>),
    File(PathBuf),
}

/// Rows of a log, with whichever hidden columns were asked for.
#[derive(Clone)]
pub struct Rows {
    pub batch: RecordBatch,
    /// `None` when each row is inserted once.
    pub diffs: Option<ScalarBuffer<i64>>,
    pub ids: Option<ScalarBuffer<i64>>,
    pub times: Option<ScalarBuffer<i64>>,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self { batch, diffs: None, ids: None, times: None }
    }
}

impl Rows {
    pub fn diff(&self, row: usize) -> i64 {
        self.diffs.as_ref().map_or(1, |diffs| diffs[row])
    }
}

type Stored = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

impl Part {
    pub fn rows(&self) -> u64 {
        self.facts.rows
    }

    /// Reads the fields of `layout` and the diffs, and ids and times if `hidden` asks for them.
    pub fn read(&self, layout: &SchemaRef, hidden: Hidden) -> Batches<Rows> {
        let is_cut = self.facts.first_time <= self.after;
        let mut names: Vec<&str> = layout.fields().iter().map(|f| f.name().as_str()).collect();
        let optional = [(DIFF, true), (ROW_ID, hidden.ids), (TIME, hidden.times || is_cut)];
        names.extend(optional.iter().filter(|(_, wanted)| *wanted).map(|(name, _)| name));
        let stored = match self.open(&names) {
            Ok(stored) => stored,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let (part, layout, mut position) = (self.clone(), layout.clone(), 0);
        Box::new(stored.map(move |stored| {
            let stored = stored.map_err(|cause| part.damaged(cause))?;
            let start = position;
            position += stored.num_rows() as i64;
            part.interpret(stored, start, &layout, hidden)
        }))
    }

    fn open(&self, names: &[&str]) -> Result<Stored> {
        let path = match &self.source {
            Source::File(path) => path,
            Source::Inline(bytes) => {
                let reader = StreamReader::try_new(Cursor::new(bytes.clone()), None);
                return Ok(Box::new(reader.map_err(|cause| self.damaged(cause))?));
            }
        };
        let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
        let builder =
            ParquetRecordBatchReaderBuilder::try_new(file).map_err(|cause| self.damaged(cause))?;
        let roots = names.iter().filter_map(|name| builder.schema().index_of(name).ok());
        let projection = ProjectionMask::roots(builder.parquet_schema(), roots);
        let row_bytes = (self.facts.bytes / self.facts.rows.max(1)).max(1);
        let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS);
        let reader =
            builder.with_projection(projection).with_batch_size(batch_rows as usize).build();
        Ok(Box::new(reader.map_err(|cause| self.damaged(cause))?))
    }

    fn interpret(
        &self,
        mut stored: RecordBatch,
        start: i64,
        layout: &SchemaRef,
        hidden: Hidden,
    ) -> Result<Rows> {
        // Only a merged segment spans times, and it stores its ids, so `start` stays right.
        if let Some(times) = stored.column_by_name(TIME)
            && self.facts.first_time <= self.after
        {
            let is_later = cmp::gt(times, &Int64Array::new_scalar(self.after as i64))?;
            stored = filter_record_batch(&stored, &is_later)?;
        }
        let count = stored.num_rows();
        let column = |name: &String| -> Result<ArrayRef> {
            let column = stored.column_by_name(name).cloned();
            column.ok_or_else(|| self.damaged(format!("it has no field {name}")))
        };
        let columns = layout.fields().iter().map(|f| column(f.name())).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch = RecordBatch::try_new_with_options(layout.clone(), columns, &options)
            .map_err(|cause| self.damaged(cause))?;
        let integers = |name| {
            Some(stored.column_by_name(name)?.as_primitive_opt::<Int64Type>()?.values().clone())
        };
        let first_id = self.facts.first_row_id + start;
        let counted_ids = || (first_id..first_id + count as i64).collect();
        let one_time = || vec![self.facts.first_time as i64; count].into();
        Ok(Rows {
            batch,
            diffs: integers(DIFF),
            ids: hidden.ids.then(|| integers(ROW_ID).unwrap_or_else(counted_ids)),
            times: hidden.times.then(|| integers(TIME).unwrap_or_else(one_time)),
        })
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        let name = match &self.source {
            Source::File(path) => path.display().to_string(),
            Source::Inline(_) => "a segment in metadata.sqlite".to_owned(),
        };
        Error::new(Code::Corrupt, format!("{name} is damaged: {cause}"))
    }
}
