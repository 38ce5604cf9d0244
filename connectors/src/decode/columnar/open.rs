//! Opens the library readers, for the matched columns only.

use std::io::{BufRead, BufReader, Read, Seek};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::reader::ChunkReader;

use super::Projection;
use crate::decode::BATCH_RECORDS;
use crate::decode::target::Target;

/// One of this crate's errors, or a library's complaint about the input.
pub(super) type Fault = Box<dyn std::error::Error>;

pub(super) struct Source {
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>,
    pub projection: Projection,
    /// To check against, since a damaged page can end a column early without an error.
    pub declared_rows: Option<u64>,
}

pub(super) fn parquet(input: impl ChunkReader + 'static, target: &Target) -> Result<Source, Fault> {
    let metadata = int96_as_micros(ArrowReaderMetadata::load(&input, ArrowReaderOptions::new())?)?;
    let projection = Projection::new(metadata.schema(), target)?;
    let mask = ProjectionMask::roots(metadata.parquet_schema(), projection.fields.clone());
    let declared_rows: i64 =
        metadata.metadata().row_groups().iter().map(|group| group.num_rows()).sum();
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(input, metadata)
        .with_projection(mask)
        .with_batch_size(BATCH_RECORDS)
        .build()?;
    Ok(Source {
        batches: Box::new(reader),
        projection,
        declared_rows: Some(declared_rows.try_into()?),
    })
}

/// INT96 timestamps are read as nanoseconds by default, which wrap around after the year 2262.
fn int96_as_micros(metadata: ArrowReaderMetadata) -> Result<ArrowReaderMetadata, Fault> {
    let stored = metadata.parquet_schema().root_schema().get_fields();
    let mut fields = metadata.schema().fields().to_vec();
    let mut changed = false;
    for (field, stored) in fields.iter_mut().zip(stored) {
        if let DataType::Timestamp(_, zone) = field.data_type()
            && stored.is_primitive()
            && stored.get_physical_type() == PhysicalType::INT96
        {
            let micros = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
            Arc::make_mut(field).set_data_type(micros);
            changed = true;
        }
    }
    if !changed {
        return Ok(metadata);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    Ok(ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)?)
}

pub(super) fn arrow(input: impl Read + Seek + 'static, target: &Target) -> Result<Source, Fault> {
    let mut input = BufReader::new(input);
    let mut magic = [0; 6];
    input.read_exact(&mut magic)?;
    let is_file = &magic == b"ARROW1";
    input.rewind()?;

    // A reader takes its projection when it is opened, so the schema is read first on its own.
    let schema = if is_file {
        FileReader::try_new(&mut input, None)?.schema()
    } else {
        StreamReader::try_new(&mut input, None)?.schema()
    };
    input.rewind()?;
    let projection = Projection::new(&schema, target)?;
    let fields = Some(projection.fields.clone());
    let batches: Box<dyn Iterator<Item = _>> = if is_file {
        Box::new(FileReader::try_new(input, fields)?)
    } else {
        Box::new(whole_stream(StreamReader::try_new(input, fields)?))
    };
    Ok(Source { batches, projection, declared_rows: None })
}

/// The library stops at the end marker, which would drop a second stream appended to the first.
fn whole_stream(
    mut stream: StreamReader<impl BufRead>,
) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    std::iter::from_fn(move || {
        stream.next().or_else(|| match stream.get_mut().fill_buf() {
            Ok([]) => None,
            Ok(_) => Some(Err(ArrowError::IpcError(
                "more data follows the end of the stream".to_owned(),
            ))),
            Err(error) => Some(Err(error.into())),
        })
    })
}
