//! Functions of many rows: exact [`totals`] and their [`running`] form, aggregates that [`collect`] their group
//! and perhaps give a [`summary`] of it, [`window`] functions, and the matching of a row [`pattern`].
//! [`sum`], [`gather`], [`percentiles`] and [`batch`] give them to the batch engine.

mod batch;
mod collect;
mod gather;
pub(crate) mod pattern;
mod percentiles;
mod running;
mod sum;
pub(super) mod summary;
mod totals;
mod window;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
pub use batch::BatchWindow;
pub(crate) use batch::window_udwf;
pub use collect::{Collected, Collector};
pub(crate) use gather::{collect_udaf, first_row_functions};
pub use running::{Grouped, Running};
use serde::{Deserialize, Serialize};
pub(crate) use sum::total_udaf;
pub use summary::Summary;
use tidewell_types::Result;
pub use totals::{Number, Total, Totals, Weights};
pub use window::{Evaluated, FrameBound, Partition, WindowCall, WindowFunction, tile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: false }
    }

    pub(crate) fn renumber(self, number: &dyn Fn(usize) -> usize) -> Self {
        Self { column: number(self.column), ..self }
    }

    /// `order`, then the other columns, so that only equal rows tie.
    pub(crate) fn total_order(
        order: &[Self],
        columns: impl IntoIterator<Item = usize>,
    ) -> Vec<Self> {
        let mut total: Vec<Self> = Vec::new();
        for key in order.iter().copied().chain(columns.into_iter().map(Self::ascending)) {
            if total.iter().all(|earlier| earlier.column != key.column) {
                total.push(key);
            }
        }
        total
    }
}

/// Encodes the columns of `order` as bytes that sort in that order.
pub fn row_converter<'a>(
    order: &[SortKey],
    data_type: impl Fn(usize) -> &'a DataType,
) -> Result<RowConverter> {
    let field = |&SortKey { column, descending, nulls_first }: &SortKey| {
        SortField::new_with_options(
            data_type(column).clone(),
            SortOptions { descending, nulls_first },
        )
    };
    Ok(RowConverter::new(order.iter().map(field).collect())?)
}
