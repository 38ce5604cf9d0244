//! A range of one column's values, by which a scan passes over files.

use std::cmp::Ordering;

use datafusion_common::ScalarValue;

/// No row that passes has a value of `column` outside `low..=high`. Some may have NULL.
#[derive(Clone, Debug)]
pub struct Bound {
    pub column: usize,
    pub low: Option<ScalarValue>,
    pub high: Option<ScalarValue>,
    pub allows_null: bool,
}

impl Bound {
    /// The smallest range that covers both, if they are on the same column.
    pub fn hull(&self, other: &Self) -> Option<Self> {
        let outer = |one: &Option<ScalarValue>, other: &Option<ScalarValue>, side| {
            let (one, other) = (one.as_ref()?, other.as_ref()?);
            Some(if one.partial_cmp(other)? == side { one } else { other }.clone())
        };
        (self.column == other.column).then(|| Self {
            column: self.column,
            low: outer(&self.low, &other.low, Ordering::Less),
            high: outer(&self.high, &other.high, Ordering::Greater),
            allows_null: self.allows_null || other.allows_null,
        })
    }
}
