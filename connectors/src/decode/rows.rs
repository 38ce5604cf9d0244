//! Collects records into a batch, each either wholly as a row or wholly as a rejection.

use std::mem;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::column::ColumnBuffer;
use super::target::Target;
use super::{BATCH_BYTES, BATCH_RECORDS, Decoded, MAX_RECORD_BYTES, Place, Rejected};
use crate::Error;
use crate::value::Invalid;
use crate::value::number::ShortNumber;

/// How far a record got. The error is the reason for its rejection.
pub(super) type Outcome = Result<(), String>;

pub(super) struct RowBuilder {
    target: Arc<Target>,
    buffers: Vec<ColumnBuffer>,
    rows: usize,
    input_bytes: usize,
    rejected: Vec<Rejected>,
}

impl RowBuilder {
    pub fn new(target: Arc<Target>) -> Result<Self, Error> {
        let buffers = target
            .columns
            .iter()
            .map(|column| ColumnBuffer::new(&column.data_type, column.max_chars, column.opening))
            .collect::<Result<_, _>>()?;
        Ok(Self { target, buffers, rows: 0, input_bytes: 0, rejected: Vec::new() })
    }

    #[inline]
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Whether the current record has already given this column a value.
    #[inline]
    pub fn is_set(&self, column: usize) -> bool {
        self.buffers[column].len() > self.rows
    }

    #[inline]
    pub fn set_text(&mut self, column: usize, text: &str) -> Outcome {
        let pushed = self.buffers[column].push_text(text);
        pushed.map_err(|invalid| self.blame(column, text, invalid))
    }

    #[inline]
    pub fn set_string(&mut self, column: usize, text: &str) -> Outcome {
        let pushed = self.buffers[column].push_string(text);
        pushed.map_err(|invalid| self.blame(column, text, invalid))
    }

    #[inline]
    pub fn set_number(&mut self, column: usize, text: &str, short: Option<ShortNumber>) -> Outcome {
        let pushed = self.buffers[column].push_number(text, short);
        pushed.map_err(|invalid| self.blame(column, text, invalid))
    }

    pub fn set_null(&mut self, column: usize) -> Outcome {
        if !self.target.columns[column].nullable {
            return Err(self.target.columns[column].blame_null());
        }
        self.buffers[column].push_null();
        Ok(())
    }

    #[cold]
    fn blame(&self, column: usize, text: &str, invalid: Invalid) -> String {
        self.target.columns[column].blame(&invalid.describe(text))
    }

    /// Ends the current record: as a row, with NULL in the columns not set, or as a rejection.
    #[inline]
    pub fn end_record(&mut self, outcome: Outcome, place: Place, record: &[u8]) {
        match outcome.and_then(|()| self.fill_unset()) {
            Ok(()) => {
                self.rows += 1;
                self.input_bytes += record.len();
            }
            Err(reason) => self.reject(reason, place, record),
        }
    }

    #[inline]
    fn fill_unset(&mut self) -> Outcome {
        for column in 0..self.buffers.len() {
            if !self.is_set(column) {
                self.set_null(column)?;
            }
        }
        Ok(())
    }

    #[cold]
    pub fn reject(&mut self, reason: String, place: Place, record: &[u8]) {
        for buffer in &mut self.buffers {
            buffer.truncate(self.rows);
        }
        self.input_bytes += record.len();
        let bytes = record.to_vec();
        self.rejected.push(Rejected { place, reason, bytes });
    }

    /// Rejects a record that is too large to read, and keeps only its start.
    pub fn reject_oversized(&mut self, place: Place, record: &[u8]) {
        let reason = format!(
            "the record is larger than {} MiB; check its line breaks and quotes",
            MAX_RECORD_BYTES >> 20
        );
        self.reject(reason, place, &record[..record.len().min(1024)]);
    }

    pub fn is_full(&self) -> bool {
        self.rows + self.rejected.len() >= BATCH_RECORDS || self.input_bytes >= BATCH_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 && self.rejected.is_empty()
    }

    /// Hands over the ended records and starts again empty.
    pub fn take(&mut self) -> Result<Decoded, Error> {
        let arrays = self.buffers.iter_mut().map(ColumnBuffer::take).collect::<Result<_, _>>()?;
        (self.rows, self.input_bytes) = (0, 0);
        Ok(Decoded {
            batch: RecordBatch::try_new(self.target.schema.clone(), arrays)?,
            rejected: mem::take(&mut self.rejected),
        })
    }

    pub fn take_if_any(&mut self) -> Result<Option<Decoded>, Error> {
        (!self.is_empty()).then(|| self.take()).transpose()
    }
}

/// The record as text, or the reason for rejecting it.
pub(super) fn as_text(record: &[u8]) -> Result<&str, String> {
    simdutf8::compat::from_utf8(record).map_err(|error| {
        format!(
            "byte {} of the record is not valid UTF-8; save the data as UTF-8",
            error.valid_up_to() + 1
        )
    })
}
