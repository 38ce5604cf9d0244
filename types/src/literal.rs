//! A constant that can be sent to workers.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion_common::ScalarValue;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Literal(pub ScalarValue);

/// A literal travels as a one-row Arrow stream, which keeps its exact type.
impl Serialize for Literal {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = || -> Result<Vec<u8>> {
            let batch = RecordBatch::try_from_iter([("value", self.0.to_array()?)])?;
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            writer.write(&batch)?;
            Ok(writer.into_inner()?)
        };
        encode().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        let decode = || -> Result<Self> {
            let batch = StreamReader::try_new(bytes.as_slice(), None)?.next().transpose()?;
            let batch =
                batch.ok_or_else(|| Error::new(Code::Internal, "a literal has no value"))?;
            Ok(Self(ScalarValue::try_from_array(batch.column(0), 0)?))
        };
        decode().map_err(serde::de::Error::custom)
    }
}
