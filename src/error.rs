//! The one error that the engine returns.

use std::any::Any;
use std::path::Path;
use std::{fmt, io};

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use tidewell_connectors::Error as ConnectorError;
pub(crate) use tidewell_sql::Code;
use tidewell_sql::Location;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a SQLSTATE, a fact, perhaps a fix, and its place in the script.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) detail: tidewell_sql::Error,
    pub(crate) statement: Option<usize>,
}

impl Error {
    /// The five-character code that PostgreSQL gives this kind of failure.
    pub fn sqlstate(&self) -> &'static str {
        self.detail.code.sqlstate()
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.detail.message
    }

    /// What might fix it.
    pub fn hint(&self) -> Option<&str> {
        self.detail.hint.as_deref()
    }

    /// Which statement of the script failed, counting from 1.
    pub fn statement(&self) -> Option<usize> {
        self.statement
    }

    /// The line and column in the script, counting from 1.
    pub fn position(&self) -> Option<(u64, u64)> {
        self.detail.location.map(|location| (location.line, location.column))
    }

    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        tidewell_sql::Error::new(code, message).into()
    }

    pub(crate) fn code(&self) -> Code {
        self.detail.code
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<Option<String>>) -> Self {
        self.detail = self.detail.with_hint(hint);
        self
    }

    pub(crate) fn at(mut self, location: Option<Location>) -> Self {
        self.detail = self.detail.at(location);
        self
    }

    /// Says where it happened, for a failure in stored SQL, whose own place is not in this script.
    pub(crate) fn within(mut self, subject: impl fmt::Display) -> Self {
        self.detail.message = format!("{subject}: {}", self.detail.message);
        self.detail.location = None;
        self
    }

    /// The same, with the line of the stored text.
    pub(crate) fn within_text(self, text: impl fmt::Display) -> Self {
        Self { detail: self.detail.within_text(text), ..self }
    }
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        Self::new(Code::of_io(&cause), format!("{}: {cause}", path.display()))
    }

    pub(crate) fn damaged(name: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(Code::Corrupt, format!("{name} is damaged: {cause}"))
    }

    pub(crate) fn shutting_down() -> Self {
        Self::new(Code::ShuttingDown, "the server is shutting down")
    }

    fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
        Self::new(Code::Internal, format!("internal error: {text}"))
    }
}

/// Turns a panic in `work`, such as a library's on a value it did not expect, into an error.
pub(crate) fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(Error::from_panic(payload.as_ref())))
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.message())
    }
}

impl std::error::Error for Error {}

impl From<tidewell_sql::Error> for Error {
    fn from(detail: tidewell_sql::Error) -> Self {
        Self { detail, statement: None }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        tidewell_sql::Error::from(error).into()
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        tidewell_sql::Error::from(error).into()
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        error.detail.into()
    }
}

impl From<ConnectorError> for Error {
    fn from(error: ConnectorError) -> Self {
        let code = match error {
            ConnectorError::InvalidOption(_) => Code::InvalidOption,
            ConnectorError::Remote(_) => Code::Remote,
            ConnectorError::Refused(_) => Code::Refused,
            ConnectorError::Forbidden(_) => Code::Forbidden,
            ConnectorError::Cancelled => Code::Cancelled,
            ConnectorError::UnsupportedOption(_) | ConnectorError::UnsupportedType(_) => {
                Code::Unsupported
            }
            ConnectorError::Write { ref source, .. } => Code::of_io(source),
            ConnectorError::Io { .. } | ConnectorError::Kafka(_) => Code::Io,
            ConnectorError::Malformed(_)
            | ConnectorError::InvalidValue(_)
            | ConnectorError::OffsetOutOfRange(_) => Code::BadData,
            ConnectorError::Arrow(cause) => return cause.into(),
        };
        Self::new(code, error.to_string())
    }
}
