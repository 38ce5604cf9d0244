//! A statement's path: it is planned, authorized and executed.
//!
//! 1. [`plan`] finds the objects that the statement names, and gives what it will do and which privileges that takes.
//!    It changes nothing.
//! 2. [`authorize`] checks those. Only it makes an [`Authorized`].
//! 3. [`execute`] carries an [`Authorized`] out. Or [`Authorized::describe`] checks its query and runs nothing, for a
//!    prepared statement or a dry run.
//!
//! What a query reads is checked as each name is bound, by the catalog's reader. A query that is executed is bound only
//! once the statement has its locks, so that it reads the rows that it is to change. Stages and file formats are checked
//! as they are found, and a system procedure or function checks the objects that its arguments name.

mod authorize;
pub mod execute;
mod plan;

pub use authorize::{Authorized, authorize};
pub use execute::execute;
pub use plan::{Action, Control, Procedure, plan, plan_copy_in};
