//! Parquet and Arrow IPC: inputs that already have typed columns.

mod convert;
mod open;

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, StructArray, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use parquet::file::reader::ChunkReader;

use self::open::{Fault, Source};
use super::target::{ColumnMatch, Target};
use super::{BATCH_RECORDS, Decoded, Place, Records, Rejected, records};
use crate::Error;
use crate::encode::cell_text;

pub(super) fn read_parquet(
    input: impl ChunkReader + 'static,
    target: Arc<Target>,
) -> Result<Records, Error> {
    let source = guard("Parquet", || open::parquet(input, &target))?;
    Ok(read("Parquet", source, target))
}

pub(super) fn read_arrow(
    input: impl Read + Seek + 'static,
    target: Arc<Target>,
) -> Result<Records, Error> {
    let source = guard("Arrow", || open::arrow(input, &target))?;
    Ok(read("Arrow", source, target))
}

fn read(format: &'static str, source: Source, target: Arc<Target>) -> Records {
    let mut reader = BatchReader { source, target, unread: None, rows_read: 0 };
    records(move || guard(format, || reader.next_batch()))
}

/// Runs a step of reading. The libraries panic on some corrupt files, and fail on others.
fn guard<T>(format: &str, step: impl FnOnce() -> Result<T, Fault>) -> Result<T, Error> {
    let cause = match catch_unwind(AssertUnwindSafe(step)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(fault)) => match fault.downcast::<Error>() {
            Ok(error) => return Err(*error),
            Err(other) => other.to_string(),
        },
        Err(_) => "its contents contradict its metadata".to_owned(),
    };
    Err(Error::Malformed(format!(
        "the input is not valid {format} ({cause}); check that it is complete \
         and that TYPE is right"
    )))
}

/// Which fields of the input to read, and where they go.
struct Projection {
    /// Ascending.
    fields: Vec<usize>,
    /// For each target column, its place among `fields`.
    sources: Vec<Option<usize>>,
}

impl Projection {
    fn new(schema: &Schema, target: &Target) -> Result<Self, Error> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
        let width = target.columns.len();
        let feeds = if target.matching != ColumnMatch::Position {
            target.match_names(&names)?
        } else if names.len() == width {
            (0..width).map(Some).collect()
        } else {
            return Err(Error::Malformed(format!(
                "expected {width} columns but the input has {}; add \
                 MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
                names.len()
            )));
        };
        let (mut fields, mut sources) = (Vec::new(), vec![None; width]);
        for (field, column) in feeds.into_iter().enumerate() {
            if let Some(column) = column {
                sources[column] = Some(fields.len());
                fields.push(field);
            }
        }
        Ok(Self { fields, sources })
    }
}

struct BatchReader {
    source: Source,
    target: Arc<Target>,
    /// The rest of a batch that was too large to convert at once.
    unread: Option<RecordBatch>,
    rows_read: u64,
}

impl BatchReader {
    fn next_batch(&mut self) -> Result<Option<Decoded>, Fault> {
        let batch = loop {
            match self.unread.take().map(Ok).or_else(|| self.source.batches.next()).transpose()? {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => break batch,
                None => {
                    return match self.source.declared_rows {
                        Some(declared) if declared != self.rows_read => {
                            Err(format!("it declares {declared} rows but holds {}", self.rows_read)
                                .into())
                        }
                        _ => Ok(None),
                    };
                }
            }
        };
        let len = batch.num_rows().min(BATCH_RECORDS);
        self.unread = Some(batch.slice(len, batch.num_rows() - len));
        let decoded = self.decode(&batch.slice(0, len))?;
        self.rows_read += len as u64;
        Ok(Some(decoded))
    }

    fn decode(&self, input: &RecordBatch) -> Result<Decoded, Error> {
        let mut reasons = BTreeMap::new();
        let mut arrays = Vec::new();
        for (column, source) in self.target.columns.iter().zip(&self.source.projection.sources) {
            let array = match *source {
                Some(field) => convert::convert(input.column(field), column, &mut reasons)?,
                None => new_null_array(&column.data_type, input.num_rows()),
            };
            if !column.nullable && array.null_count() > 0 {
                for row in (0..array.len()).filter(|&row| array.is_null(row)) {
                    reasons.entry(row).or_insert_with(|| column.blame_null());
                }
            }
            arrays.push(array);
        }
        let mut batch = RecordBatch::try_new(self.target.schema.clone(), arrays)?;
        if !reasons.is_empty() {
            let keep: Vec<_> =
                (0..input.num_rows()).map(|row| !reasons.contains_key(&row)).collect();
            batch = filter_record_batch(&batch, &BooleanArray::from(keep))?;
        }
        let originals = StructArray::from(input.clone());
        let reject = |(row, reason)| Rejected {
            place: Place::Row(self.rows_read + row as u64 + 1),
            reason,
            // A row may be rejected for the very reason that it cannot be printed.
            bytes: cell_text(&originals, row).ok().flatten().unwrap_or_default().into_bytes(),
        };
        let rejected = reasons.into_iter().map(reject).collect();
        Ok(Decoded { batch, rejected })
    }
}
