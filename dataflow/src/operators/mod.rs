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
mod percentile;
mod probe;
mod recent;
mod recursion;
mod reduce;
mod stateless;
mod turns;
mod window;

pub(crate) use band::{BandSide, band_join};
pub(crate) use clock::{ClockInputs, clock_filter};
pub(crate) use distinct::distinct;
pub(crate) use failure::{Failures, Outcomes, first_failure};
pub(crate) use join::{JoinSide, join, keyed, with_null_keys, without_null_keys};
pub(crate) use once::once;
pub(crate) use probe::{Probed, Prober, probe};
pub(crate) use recursion::{consolidate, join_in_loop, limit_recursion};
pub(crate) use reduce::reduce;
pub(crate) use stateless::{Lazy, Step};
pub(crate) use turns::in_turns;
pub(crate) use window::window;
