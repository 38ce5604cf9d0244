//! Tidewell's SQL front end: text to statement to plan.
//!
//! [`parse`] turns a script into [`statement`]s. The [`binder`] gives a query its meaning as
//! relational algebra, and the optimizer rewrites that. Both engines start from the result: it is
//! handed to DataFusion to be run once, or lowered to the operators of a dataflow's [`plan`].
//! [`functions`] holds what both evaluate.

mod batch;
pub mod binder;
mod delta;
mod estimates;
pub mod functions;
mod location;
mod optimizer;
pub mod parse;
pub mod plan;
mod relation;
mod resolved;
mod row_program;
mod scalar;
mod shared;
mod short_program;
mod sql_types;
pub mod stateless;
pub mod statement;
pub mod upgrade;

pub use batch::{BatchSource, KeyFilter, Readers, Stored};
pub use delta::{TableDelta, beyond_streams};
pub use resolved::Resolved;
pub use row_program::{DateReading, RowProgram, Transformed};
pub use scalar::ParameterType;
pub use short_program::ShortProgram;
