//! Decides which joins of a dataflow keep only their small side.
//!
//! A large side is indexed only so that a change to the other is cheap, and that index is most of a build's time and
//! memory. So where the other side seldom changes, the large one is streamed past it, and read again when it does.

use std::collections::BTreeSet;

use crate::binder::Table;
use crate::relation::{JoinKeys, JoinKind, Relation};
use crate::scalar::{Comparison, Scalar};

/// A smaller table is quick to index.
const LARGE_ROWS: f64 = 100_000.0;
const MAX_SMALL_SIDE_ROWS: f64 = 4_000_000.0;
/// How many times larger than the small side the other must be.
const RATIO: f64 = 4.0;

/// What is known of how often tables change, by their ids.
#[derive(Clone, Default)]
pub struct ChangeRates {
    /// They have not changed since they were loaded, or not for long.
    pub settled: BTreeSet<u64>,
    /// They are never a small side.
    pub busy: BTreeSet<u64>,
}

/// The side to keep, 0 for the left, if the join is to be a lookup.
pub(crate) fn small_side(
    kind: JoinKind,
    sides: [&Relation; 2],
    on: &[Scalar],
    rates: &ChangeRates,
) -> Option<usize> {
    let sizes = sides.map(|side| tables(side).map(|table| table.rows as f64).fold(0.0, f64::max));
    let is_inner = matches!(kind, JoinKind::Inner | JoinKind::Single);
    let is_small = |side: &usize| {
        let large = sizes[1 - side];
        let is_steady = |table: &Table| {
            let is_tiny = table.rows as f64 <= LARGE_ROWS.min(large / RATIO);
            !rates.busy.contains(&table.id) && (is_tiny || rates.settled.contains(&table.id))
        };
        large >= LARGE_ROWS
            && (is_inner || *side == 1 && kind != JoinKind::Full)
            && tables(sides[*side]).all(is_steady)
            && sides[*side].estimated_rows(true) <= MAX_SMALL_SIDE_ROWS.min(large / RATIO)
    };
    let small = if sizes[0] < sizes[1] { [0, 1] } else { [1, 0] }.into_iter().find(is_small)?;
    let JoinKeys { pairs, residual, .. } =
        JoinKeys::of(on, &sides[0].columns(), &sides[1].columns());
    // A range may leave few of a key's many pairs, which a band join would not visit.
    let is_range = |condition: &Scalar| {
        let how = condition.strict().as_comparison().map(|(_, how, _)| how);
        how.is_some_and(|how| {
            !matches!(how, Comparison::NotEqual | Comparison::Equal | Comparison::Same)
        })
    };
    let fits = residual.iter().all(|each| is_inner && !is_range(each) && !each.reads_clock());
    (fits && !pairs.is_empty() && sides.iter().all(|side| is_streamed(side, rates)))
        .then_some(small)
}

pub(super) fn is_lookup(relation: &Relation, rates: &ChangeRates) -> bool {
    matches!(relation, Relation::Join { kind, left, right, on } if small_side(*kind, [left, right], on, rates).is_some())
}

fn is_streamed(relation: &Relation, rates: &ChangeRates) -> bool {
    match relation {
        Relation::Scan { .. } => true,
        Relation::Filter { .. }
        | Relation::Project { .. }
        | Relation::Union { .. }
        | Relation::Unnest { .. }
        | Relation::Repeat { .. } => {
            !relation.expressions().into_iter().any(Scalar::reads_clock)
                && relation.inputs().into_iter().all(|input| is_streamed(input, rates))
        }
        _ => is_lookup(relation, rates),
    }
}

fn tables(relation: &Relation) -> impl Iterator<Item = &Table> {
    relation.all_operators().filter_map(|each| match each {
        Relation::Scan { table, .. } => Some(&**table),
        _ => None,
    })
}
