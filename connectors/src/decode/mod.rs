//! Bytes to rows of the target columns.

mod column;
mod columnar;
mod csv;
mod input;
mod json;
mod message;
mod rows;
mod target;

use std::fmt;
use std::fs::File;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use bytes::Bytes;

use self::column::ColumnBuffer;
use self::input::TextInput;
pub(crate) use self::message::MessageDecoder;
use self::target::Target;
pub use self::target::{ColumnMatch, TargetColumn};
use crate::{Error, FileFormat};

/// The records, good or bad, that make a batch.
const BATCH_RECORDS: usize = 8192;
/// The input that makes a batch, when records are large.
const BATCH_BYTES: usize = 16 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;

/// The batches of one input. Nothing follows an error.
pub type Records = Box<dyn Iterator<Item = Result<Decoded, Error>>>;

#[derive(Clone, Debug)]
pub struct Decoded {
    /// The target columns in order, all nullable.
    pub batch: RecordBatch,
    pub rejected: Vec<Rejected>,
}

/// A record that did not become a row.
#[derive(Clone, Debug)]
pub struct Rejected {
    pub place: Place,
    pub reason: String,
    /// The record as it was read. A Parquet or Arrow row is given as JSON.
    pub bytes: Vec<u8>,
}

/// Where a record starts. Lines and rows count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Line(u64),
    Row(u64),
    Offset { partition: i32, offset: i64 },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Row(row) => write!(f, "row {row}"),
            Self::Offset { partition, offset } => {
                write!(f, "partition {partition}, offset {offset}")
            }
        }
    }
}

/// Reads one format into one list of columns. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Decoder {
    target: Arc<Target>,
    format: Arc<FileFormat>,
}

impl Decoder {
    pub fn new(
        columns: Vec<TargetColumn>,
        format: FileFormat,
        matching: ColumnMatch,
    ) -> Result<Self, Error> {
        let by_name = matching != ColumnMatch::Position;
        let conflict = match &format {
            FileFormat::Json(_) if !by_name => {
                "JSON fields have no position; add MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
            }
            FileFormat::Csv(csv) if csv.parse_header == Some(true) && !by_name => {
                "PARSE_HEADER = TRUE reads names that nothing uses; \
                 add MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE, or use SKIP_HEADER = 1"
            }
            FileFormat::Csv(csv) if csv.parse_header == Some(false) && by_name => {
                "MATCH_BY_COLUMN_NAME needs a header; remove PARSE_HEADER = FALSE"
            }
            _ => {
                let target = Arc::new(Target::new(columns, matching)?);
                return Ok(Self { target, format: Arc::new(format) });
            }
        };
        Err(Error::InvalidOption(conflict.to_owned()))
    }

    /// Streams a file, in bounded memory.
    pub fn read_file(&self, path: &Path) -> Result<Records, Error> {
        let file = File::open(path).map_err(|source| Error::io(path, source))?;
        let target = self.target.clone();
        match &*self.format {
            FileFormat::Json(_) => json::read(TextInput::open(file, path)?, target),
            FileFormat::Csv(format) => csv::read(TextInput::open(file, path)?, format, target),
            FileFormat::Parquet => columnar::read_parquet(file, target),
            FileFormat::Arrow => columnar::read_arrow(file, target),
        }
    }

    pub fn read_bytes(&self, bytes: Bytes) -> Result<Records, Error> {
        let text = |bytes| TextInput::open(Cursor::new(bytes), Path::new("the input"));
        let target = self.target.clone();
        match &*self.format {
            FileFormat::Json(_) => json::read(text(bytes)?, target),
            FileFormat::Csv(format) => csv::read(text(bytes)?, format, target),
            FileFormat::Parquet => columnar::read_parquet(bytes, target),
            FileFormat::Arrow => columnar::read_arrow(Cursor::new(bytes), target),
        }
    }
}

/// Reads `text` as the contents of a CSV field would be read, into an array of one element.
pub fn parse_value(text: &str, data_type: &DataType) -> Result<ArrayRef, Error> {
    let mut buffer = ColumnBuffer::new(data_type, None, None)?;
    buffer.push_text(text).map_err(|invalid| Error::InvalidValue(invalid.describe(text)))?;
    buffer.take()
}

/// Calls `next_batch` until it has no more or fails.
fn records(mut next_batch: impl FnMut() -> Result<Option<Decoded>, Error> + 'static) -> Records {
    let mut ended = false;
    Box::new(std::iter::from_fn(move || {
        if ended {
            return None;
        }
        let item = next_batch().transpose();
        ended = !matches!(item, Some(Ok(_)));
        item
    }))
}
