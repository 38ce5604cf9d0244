//! The part of a plan that treats each stored row on its own, and runs as rows are read, outside timely.
//!
//! A [`Pipeline`] takes changes from the scans through filters, projections and lookups. A lookup's small side is a
//! `KeyTable`, which [`SmallSides`] loads before the refresh and all workers share. Stateful operators get what leaves
//! the pipeline. A plan that has none needs no workers, and is run `directly` by its caller.

mod directly;
mod key_table;
mod lookup;
mod pipeline;
mod small_sides;

pub(crate) use directly::Directly;
pub(crate) use pipeline::{Pass, Pipeline, Yield};
pub use small_sides::{Contents, Version};
pub(crate) use small_sides::{KeyTables, SmallSides};
