//! Tidewell's SQL front end: text to statement to plan.
//!
//! [`parse`] turns a script into [`statement`]s. [`planner`] resolves a query and applies the
//! dialect's rules, giving one logical plan that both engines start from: the batch engine runs it,
//! and [`plan`] lowers it to the operators of a dataflow. [`functions`] holds what both evaluate.

mod error;
pub mod functions;
mod name;
pub mod parse;
pub mod plan;
pub mod planner;
pub mod statement;
mod types;

pub use error::{Code, Error, Location, Result, suggest};
pub use name::{Name, ObjectName, SchemaName};
pub use types::{Column, ColumnType, arrow_schema};
