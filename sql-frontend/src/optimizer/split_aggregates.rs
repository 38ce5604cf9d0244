//! Aggregates one side of a join before the join, so that a dataflow keeps its groups and not its rows.
//!
//! The side is grouped by all that is read of it above: the join's keys and its share of the grouping.
//! Rows of one such group match the same rows, so each match adds the group's partial totals once,
//! where it would have added each of its rows. Only what cannot fail is moved below the join, which
//! may be keeping the rows out on which it would.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use tidewell_types::Result;

use super::join_order::{FEWEST_ROWS, rows};
use crate::functions::Total;
use crate::relation::{Aggregate, ColumnId, Columns, JoinKeys, JoinKind, Relation};
use crate::scalar::Scalar;

/// A side this small costs little if grouping it turns out not to shrink it, and may have only begun to grow.
const SMALL_ROWS: f64 = 100_000.0;
/// A larger one is split if it has this many rows for each of the other side's.
const WORTHWHILE_RATIO: f64 = 8.0;

type Outputs = Vec<(ColumnId, Scalar)>;
type Calls = Vec<(ColumnId, Aggregate)>;

pub(super) fn split_aggregates(relation: Relation, columns: &mut Columns) -> Result<Relation> {
    let relation = relation.map_inputs(|input| split_aggregates(input, columns))?;
    Ok(split(&relation, columns).unwrap_or(relation))
}

fn split(relation: &Relation, columns: &mut Columns) -> Option<Relation> {
    let Relation::Aggregate { input, keys, calls, always_has_row } = relation else { return None };
    let (mut joined, outputs) = match &**input {
        Relation::Project { input, outputs } => ((**input).clone(), outputs.clone()),
        other => (other.clone(), columns.passed(other.columns())),
    };
    let is_in_loop = joined.operators().any(|each| matches!(each, Relation::Previous { .. }));
    if calls.is_empty() || is_in_loop || !matches!(joined, Relation::Join { .. }) {
        return None;
    }
    let arguments: BTreeSet<ColumnId> = calls.iter().flat_map(|(_, call)| call.columns()).collect();
    let defining = |wanted: &dyn Fn(&ColumnId) -> bool| -> Outputs {
        outputs.iter().filter(|(column, _)| wanted(column)).cloned().collect()
    };
    let mut below = defining(&|column| arguments.contains(column));
    let read: Vec<ColumnId> = below.iter().flat_map(|(_, value)| value.columns()).collect();
    let (mut joined_on, mut other_rows) = (BTreeSet::new(), 0.0);
    let side = descend(&mut joined, &read, &mut joined_on, &mut other_rows)?;
    let own = side.columns();
    let mut partial_keys: BTreeSet<ColumnId> =
        own.iter().copied().filter(|column| joined_on.contains(column)).collect();
    below.extend(columns.passed(partial_keys.iter().copied()));
    let mut above = defining(&|column| keys.contains(column));
    for (column, value) in
        above.iter_mut().filter(|(_, value)| value.columns().iter().any(|read| own.contains(read)))
    {
        partial_keys.insert(*column);
        below.push((*column, std::mem::replace(value, columns.scalar(*column))));
    }
    below.sort_by_key(|(column, _)| *column);
    below.dedup();
    let is_movable =
        |(_, value): &(ColumnId, Scalar)| value.reads_only(&own) && is_safe_anywhere(value);
    let is_redefined = below.windows(2).any(|pair| pair[0].0 == pair[1].0);
    let size = rows(side, false);
    if is_redefined
        || !below.iter().all(is_movable)
        || partial_keys.is_empty()
        || has_key_among(side, &partial_keys)
        || size >= SMALL_ROWS && size < WORTHWHILE_RATIO * other_rows
    {
        return None;
    }
    let (partial, merged) = halves(calls, columns)?;
    above.extend(columns.passed(partial.iter().map(|(column, _)| *column)));
    *side = side.clone().project(below).aggregate(partial_keys.into_iter().collect(), partial);
    Some(Relation::Aggregate {
        input: joined.project(above).into(),
        keys: keys.clone(),
        calls: merged,
        always_has_row: *always_has_row,
    })
}

/// The lowest side that has all the columns `read`. It notes the keys of the joins on the way, and how
/// many rows the last has on its other side.
fn descend<'a>(
    join: &'a mut Relation,
    read: &[ColumnId],
    joined_on: &mut BTreeSet<ColumnId>,
    other_rows: &mut f64,
) -> Option<&'a mut Relation> {
    let is_left = goes_left(join, read)?;
    let Relation::Join { left, right, on, .. } = join else { return None };
    joined_on.extend(on.iter().flat_map(Scalar::columns));
    let (side, other) = if is_left { (left, right) } else { (right, left) };
    *other_rows = rows(other, false);
    // It only drops columns, and would drop the partial totals.
    if let Relation::Project { input, outputs } = &**side
        && outputs.iter().all(|(column, value)| value.as_column() == Some(*column))
        && goes_left(input, read).is_some()
    {
        *side = input.clone();
    }
    match goes_left(side, read) {
        Some(_) => descend(side, read, joined_on, other_rows),
        None => Some(side),
    }
}

/// Which side of a join to aggregate, if either. It must be one that is never padded with NULLs.
fn goes_left(join: &Relation, read: &[ColumnId]) -> Option<bool> {
    let Relation::Join { kind, left, right, on } = join else { return None };
    let residual = JoinKeys::of(on, &left.columns(), &right.columns()).residual;
    let fits = |side: &Relation, other: &Relation| {
        let (own, [size, other_size]) =
            (side.columns(), [side, other].map(|each| rows(each, false)));
        let is_tested =
            residual.iter().flat_map(Scalar::columns).any(|column| own.contains(&column));
        // A count can go to either: to one that is far larger, or that has yet to get its rows.
        let has_facts = other_size > FEWEST_ROWS
            && (size >= WORTHWHILE_RATIO * other_size || size <= FEWEST_ROWS);
        !is_tested
            && read.iter().all(|column| own.contains(column))
            && (!read.is_empty() || has_facts)
    };
    match kind {
        JoinKind::Inner | JoinKind::Left | JoinKind::Semi | JoinKind::Anti if fits(left, right) => {
            Some(true)
        }
        JoinKind::Inner if fits(right, left) => Some(false),
        _ => None,
    }
}

/// Rounding a stored time down cannot fail if the first day of the calendar starts a period.
fn is_safe_anywhere(value: &Scalar) -> bool {
    let fits = |length: i64, unit: &Scalar| match unit.as_text() {
        Some("second") => length > 0 && 86_400 % length == 0,
        Some("minute") => length > 0 && 1440 % length == 0,
        Some("hour") => length > 0 && 24 % length == 0,
        Some("day" | "month" | "year") => length == 1,
        _ => false,
    };
    let unrounded = value.replace(&|part| {
        let time = match part.as_call()? {
            ("date_trunc", [unit, time]) if fits(1, unit) => time,
            ("time_slice", [time, length, unit]) if fits(length.as_integer()?, unit) => time,
            _ => return None,
        };
        matches!(time.data_type(), DataType::Timestamp(..)).then(|| time.clone())
    });
    !unrounded.can_fail() && !value.reads_clock() && value.volatile_call().is_none()
}

/// Then every group would be one row.
fn has_key_among(side: &Relation, keys: &BTreeSet<ColumnId>) -> bool {
    match side {
        Relation::Scan { table, columns } => {
            let is_among = |key: &usize| {
                columns.iter().any(|(column, position)| position == key && keys.contains(column))
            };
            !table.key.is_empty() && table.key.iter().all(is_among)
        }
        Relation::Aggregate { keys: own, .. } => own.iter().all(|key| keys.contains(key)),
        Relation::Filter { input, .. } | Relation::Project { input, .. } => {
            has_key_among(input, keys)
        }
        _ => false,
    }
}

/// The calls below the join, and those above it.
fn halves(calls: &Calls, columns: &mut Columns) -> Option<(Calls, Calls)> {
    let halve = |(result, call): &(ColumnId, Aggregate)| {
        let (function, column) = match *call {
            Aggregate::CountRows => (Total::Count, None),
            Aggregate::Total { function, column, distinct: false } => (function, Some(column)),
            Aggregate::First { ref order, only: Some(0) } if order.len() == 1 => {
                let best = columns.like(*result);
                return Some(((best, call.clone()), (*result, call.renumber(&|_| best))));
            }
            _ => return None,
        };
        let input =
            column.map_or(DataType::Null, |column| columns.field(column).data_type().clone());
        let name = columns.field(*result).name().clone();
        let part = columns.fresh(&name, DataType::Binary);
        Some((
            (part, Aggregate::Partial { function, column }),
            (*result, Aggregate::Merged { function, column: part, input }),
        ))
    };
    calls.iter().map(halve).collect()
}
