use std::io;
use std::path::{Path, PathBuf};

use arrow::datatypes::DataType;
use tidewell_types::Code;

/// A failure of a whole operation. One bad record is a [`Rejected`](crate::Rejected) instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option has a wrong value, or contradicts another.
    #[error("{0}")]
    InvalidOption(String),
    /// An option or value is not one that Tidewell implements.
    #[error("{0}")]
    UnsupportedOption(String),
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    /// The whole input is unusable.
    #[error("{0}")]
    Malformed(String),
    /// The brokers or the topic are unavailable, which may pass.
    #[error("{0}")]
    Kafka(String),
    /// A service that was called failed, or did not answer as it must.
    #[error("{0}")]
    Remote(String),
    /// A target will not take some row, however often it is sent.
    #[error("{0}")]
    Refused(String),
    /// An integration does not allow it.
    #[error("{0}")]
    Forbidden(String),
    #[error("the work was cancelled")]
    Cancelled,
    /// Reading on would skip or repeat messages.
    #[error("{0}")]
    OffsetOutOfRange(String),
    /// One value cannot be parsed or printed.
    #[error("{0}")]
    InvalidValue(String),
    #[error("columns of type {0} are not supported")]
    UnsupportedType(DataType),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Error {
    pub(crate) fn io(path: &Path, source: io::Error) -> Self {
        let path = path.to_owned();
        Self::Io { path, source }
    }
}

impl From<Error> for tidewell_types::Error {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::InvalidOption(_) => Code::InvalidOption,
            Error::Remote(_) => Code::Remote,
            Error::Refused(_) => Code::Refused,
            Error::Forbidden(_) => Code::Forbidden,
            Error::Cancelled => Code::Cancelled,
            Error::UnsupportedOption(_) | Error::UnsupportedType(_) => Code::Unsupported,
            Error::Write { ref source, .. } => Code::of_io(source),
            Error::Io { .. } | Error::Kafka(_) => Code::Io,
            Error::Malformed(_) | Error::InvalidValue(_) | Error::OffsetOutOfRange(_) => {
                Code::BadData
            }
            Error::Arrow(cause) => return cause.into(),
        };
        Self::new(code, error.to_string())
    }
}
