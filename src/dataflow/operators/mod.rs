//! The operators of a plan, on timely streams.
//!
//! A dataflow has one time in flight: a refresh feeds all its changes at one time and waits for
//! them. So a stateful operator has only two states to compare, the one before that time and the
//! one at it, and it can seek in its arrangement where differential's `reduce` would read a whole
//! group.

mod accumulate;
mod changed;
mod distinct;
mod failure;
mod join;
mod reduce;
mod stateless;

pub use distinct::distinct;
pub use failure::{Outcomes, first_failure};
pub use join::{JoinSide, join};
pub use reduce::reduce;
pub use stateless::{filter, project};
