//! Dynamic tables in one binary: write a `SELECT` and a `TARGET_LAG`, and the result stays fresh.
//!
//! ```
//! # let directory = tempfile::tempdir()?;
//! let engine = tidewell::Engine::open(&directory)?;
//! let results = engine.session().execute(
//!     "CREATE TABLE sales (amount INT);
//!      CREATE DYNAMIC TABLE total TARGET_LAG = '1 second' AS SELECT SUM(amount) AS total FROM sales;
//!      INSERT INTO sales VALUES (40), (2);
//!      ALTER DYNAMIC TABLE total REFRESH;
//!      SELECT * FROM total",
//! )?;
//! assert_eq!(results[4].rows, [[Some("42".to_owned())]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! An [`Engine`] owns a data directory and keeps its tables fresh in the background. A [`Session`] runs SQL,
//! with [`Value`]s for parameters, and follows a table's [`Changes`]. `examples/embedded.rs` uses them all.
//!
//! The modules follow a statement's path, and each imports only those after it: `cli`,
//! `server`,
//! `session`, `tasks`, `sinks`, `ingest`, `writing`, `scheduling`, `streams`, `history`, `query`,
//! `dataflow`, `catalog`, `storage`, `resources`.

#![deny(unsafe_code)]
#![warn(missing_docs)]

mod activity;
mod background;
mod catalog;
mod cli;
mod clock;
mod dataflow;
mod error;
mod history;
mod ingest;
mod query;
mod resources;
mod scheduling;
mod server;
mod session;
mod sinks;
mod storage;
mod streams;
mod tasks;
mod writing;

#[doc(hidden)]
pub use cli::run as run_command_line;
pub use error::Error;
pub use session::{ChangeBatch, Changes, Engine, Output, Session, Value};

/// Planning and evaluation recurse on a statement's depth, which the parser bounds to fit in this.
/// Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;

/// Runs `work` with room for the deepest statement, on a thread whose stack we did not choose.
fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}
