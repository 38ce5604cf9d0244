//! How many rows a relation has, by the sizes of its tables and a guess at what each condition keeps.

use crate::relation::Relation;
use crate::scalar::{Comparison, Function, Scalar};

/// The least number of rows assumed for a table, since a dynamic table may be created before its
/// data.
pub(crate) const MIN_ASSUMED_ROWS: f64 = 10.0;

impl Relation {
    pub fn estimated_rows(&self, is_filtered: bool) -> f64 {
        let inputs = || self.inputs().into_iter().map(|input| input.estimated_rows(is_filtered));
        let selectivity = |condition: &Scalar| match condition.strict() {
            _ if condition.is_check() => 1.0,
            Scalar::Apply(Function::Compare(Comparison::Equal), ..) => 0.1,
            Scalar::Apply(Function::In | Function::Like { .. }, ..) => 0.2,
            _ => 0.5,
        };
        match self {
            Self::Scan { table, .. } => (table.rows as f64).max(MIN_ASSUMED_ROWS),
            Self::Shared { rows, .. } => rows.estimates[usize::from(is_filtered)],
            Self::Values { rows, .. } => rows.len() as f64,
            Self::Filter { conditions, .. } if is_filtered => {
                inputs().sum::<f64>() * conditions.iter().map(selectivity).product::<f64>()
            }
            Self::Aggregate { always_has_row: true, .. } => 1.0,
            Self::Aggregate { .. } => inputs().sum::<f64>() / 4.0,
            Self::Limit { count: Some(count), .. } => *count as f64,
            Self::Union { .. } => inputs().sum(),
            _ => inputs().fold(1.0, f64::max),
        }
    }
}
