//! What both engines evaluate, so that they agree to the bit: functions of a row in [`scalar`], and
//! functions of a group or a window in [`group`].

mod declaration;
mod group;
mod javascript;
mod remote;
mod scalar;
mod sequence;
mod udf;

pub use declaration::Declaration;
pub use group::Summary;
pub use group::{BatchWindow, Evaluated, FrameBound, Partition, WindowCall, WindowFunction, tile};
pub use group::{
    Collected, Collector, Grouped, Number, Running, SortKey, Total, Totals, Weights, row_converter,
};
pub(crate) use group::{collect_udaf, first_row_functions, pattern, total_udaf, window_udwf};
pub use javascript::{MAX_HEAP_BYTES, Script};
pub use remote::Remote;
pub(crate) use scalar::*;
pub use scalar::{canonical, check_lengths, check_shape, collation_keys};
pub use sequence::NextValue;
pub(crate) use udf::{arrays, charge_repeated, is_large, udf};
