//! Brings rows in from files, topics and requests.
//!
//! Rows commit together with the record of where they came from: a file's name, a topic's offsets
//! or a request's key. A record that does not become a row commits to the [`rejected`] log instead.

mod append;
mod copy;
mod file_pipe;
mod files;
mod kafka_pipe;
mod load;
mod pipes;
mod rejected;
mod target;

pub use append::{KEY_LIFETIME, KeyedAppend, append};
pub use copy::{BoundCopy, Source};
pub use files::{FileLoader, LoadedFile, file_key};
pub use load::Tally;
pub use pipes::{PipeStatus, Pipes};
pub use rejected::rejected_columns;
pub use target::Target;
