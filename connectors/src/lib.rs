//! Bytes to and from Arrow batches: file formats, stages, Kafka, result encodings and calls to other services.
//!
//! Every record that is read becomes either a row or a [`Rejected`] with its place and reason.
//! An [`Error`] means that the input as a whole cannot be used. All calls block.

#![forbid(unsafe_code)]

mod decode;
pub mod encode;
mod error;
mod format;
mod kafka;
mod options;
pub mod outbound;
mod stage;
mod value;

pub use decode::{
    ColumnMatch, Decoded, Decoder, Place, Records, Rejected, TargetColumn, parse_value,
};
pub use error::Error;
pub use format::{CsvFormat, FileFormat, JsonFormat};
pub use kafka::{KafkaBatch, KafkaConfig, KafkaReader, KafkaStart};
pub use options::Options;
pub use stage::{Directory, Selection, StagedFile};
