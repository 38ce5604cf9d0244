//! The operators of a plan, on timely streams.
//!
//! A dataflow has one time in flight: a refresh feeds all its changes at one time and waits for
//! them. So a stateful operator has only two states to compare, the one before that time and the
//! one at it, and it can seek in its arrangement where differential's `reduce` would read a whole
//! group.

mod accumulate;
mod band;
mod changed;
mod clock;
mod distinct;
mod failure;
mod firsts;
mod join;
mod once;
mod pairs;
mod probe;
mod recent;
mod recursion;
mod reduce;
mod stateless;
mod window;

pub use band::{BandSide, band_join};
pub use clock::clock_filter;
pub use distinct::distinct;
pub use failure::{Outcomes, first_failure};
pub use join::{JoinSide, join, keyed, without_null_keys};
pub use once::once;
pub use probe::{Probed, Prober, probe};
pub use recursion::{Round, bounded, join_in_loop, settle};
pub use reduce::reduce;
pub use stateless::{filter, project, repeat, unnest};
pub use window::window;
