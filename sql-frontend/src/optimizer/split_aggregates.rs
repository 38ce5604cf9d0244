//! Pushes a partial aggregate below a join (eager aggregation), so that the dataflow's join stores
//! one side's groups and not its rows. An aggregate above the join merges the partial results.
//!
//! The side is grouped by everything else that is read of it: the join keys and its part of the
//! GROUP BY. This keeps the answer because all rows of such a group match the same rows and end in
//! the same final groups, so each match adds the group's partial totals once where it would have
//! added each of its rows. Only totals without DISTINCT, MIN and MAX are split, and never on a side
//! that an outer join pads with NULLs. An expression moves below the join only if it cannot fail,
//! since the join may be dropping the rows on which it would.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use tidewell_types::Result;
use tidewell_types::time::TimeKind;

use super::lookups::{ChangeRates, is_lookup};
use crate::estimates::MIN_ASSUMED_ROWS;
use crate::functions::Total;
use crate::relation::{Aggregate, ColumnId, Columns, JoinKeys, JoinKind, Relation};
use crate::scalar::Scalar;

/// A side with fewer rows is split whatever the other's size: that costs little if grouping does
/// not shrink it, and the table may still grow.
const SMALL_ROWS: f64 = 100_000.0;

/// A larger side is split only if it has this many rows for each row of the other side.
const WORTHWHILE_RATIO: f64 = 8.0;

type Rates<'a> = Option<&'a ChangeRates>;
type Outputs = Vec<(ColumnId, Scalar)>;
type Calls = Vec<(ColumnId, Aggregate)>;

pub(super) fn split_aggregates(
    relation: Relation,
    columns: &mut Columns,
    rates: Rates,
) -> Result<Relation> {
    let relation = relation.map_inputs(|input| split_aggregates(input, columns, rates))?;
    Ok(split(&relation, columns, rates).unwrap_or(relation))
}

fn split(relation: &Relation, columns: &mut Columns, rates: Rates) -> Option<Relation> {
    let Relation::Aggregate { input, keys, calls, always_has_row } = relation else { return None };
    let (mut joined, outputs) = match &**input {
        Relation::Project { input, outputs } => ((**input).clone(), outputs.clone()),
        other => (other.clone(), columns.pass_through(other.columns())),
    };
    // Checks stay above the join, so the side is grouped by the failures that they read.
    let mut checks = Vec::new();
    if let Relation::Filter { input, conditions } = &joined
        && conditions.iter().all(Scalar::is_check)
    {
        let below = match &**input {
            Relation::Project { input, outputs }
                if outputs.iter().all(|(column, value)| value.as_column() == Some(*column)) =>
            {
                input
            }
            _ => input,
        };
        (checks, joined) = (conditions.clone(), (**below).clone());
    }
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
    let (mut joined_on, mut other_rows) = (checks.iter().flat_map(Scalar::columns).collect(), 0.0);
    let side = find_side_to_aggregate(&mut joined, &read, &mut joined_on, &mut other_rows, rates)?;
    let side_columns = side.columns();
    let mut partial_keys: BTreeSet<ColumnId> =
        side_columns.iter().copied().filter(|column| joined_on.contains(column)).collect();
    below.extend(columns.pass_through(partial_keys.iter().copied()));
    let mut above = defining(&|column| keys.contains(column));
    for (column, value) in above
        .iter_mut()
        .filter(|(_, value)| value.columns().iter().any(|read| side_columns.contains(read)))
    {
        partial_keys.insert(*column);
        below.push((*column, std::mem::replace(value, columns.scalar(*column))));
    }
    below.sort_by_key(|(column, _)| *column);
    below.dedup();
    let is_movable = |(_, value): &(ColumnId, Scalar)| {
        value.reads_only(&side_columns) && is_safe_anywhere(value)
    };
    let is_redefined = below.windows(2).any(|pair| pair[0].0 == pair[1].0);
    let size = side.estimated_rows(false);
    if is_redefined
        || !below.iter().all(is_movable)
        || partial_keys.is_empty()
        || has_key_among(side, &partial_keys)
        || size >= SMALL_ROWS && size < WORTHWHILE_RATIO * other_rows
    {
        return None;
    }
    let (partial, merged) = split_calls(calls, columns)?;
    above.extend(columns.pass_through(partial.iter().map(|(column, _)| *column)));
    *side = side.clone().project(below).aggregate(partial_keys.into_iter().collect(), partial);
    Some(Relation::Aggregate {
        input: joined.filter(checks).project(above).into(),
        keys: keys.clone(),
        calls: merged,
        always_has_row: *always_has_row,
    })
}

/// Finds the lowest join input that has all the columns `read`. Collects the columns of the join
/// conditions on the way in `joined_on`, and the estimated rows of that input's sibling in
/// `other_rows`.
fn find_side_to_aggregate<'a>(
    join: &'a mut Relation,
    read: &[ColumnId],
    joined_on: &mut BTreeSet<ColumnId>,
    other_rows: &mut f64,
    rates: Rates,
) -> Option<&'a mut Relation> {
    let is_left = goes_left(join, read, rates)?;
    let Relation::Join { left, right, on, .. } = join else { return None };
    joined_on.extend(on.iter().flat_map(Scalar::columns));
    let (side, other) = if is_left { (left, right) } else { (right, left) };
    *other_rows = other.estimated_rows(false);
    // A projection that only drops columns is removed, since it would also drop the partial totals.
    if let Relation::Project { input, outputs } = &**side
        && outputs.iter().all(|(column, value)| value.as_column() == Some(*column))
        && goes_left(input, read, rates).is_some()
    {
        *side = input.clone();
    }
    match goes_left(side, read, rates) {
        Some(_) => find_side_to_aggregate(side, read, joined_on, other_rows, rates),
        None => Some(side),
    }
}

/// Which side of a join to aggregate, if either. It must be one that is never padded with NULLs.
fn goes_left(join: &Relation, read: &[ColumnId], rates: Rates) -> Option<bool> {
    let Relation::Join { kind, left, right, on } = join else { return None };
    // A lookup stores none of its large side.
    if rates.is_some_and(|rates| is_lookup(join, rates)) {
        return None;
    }
    let residual = JoinKeys::of(on, &left.columns(), &right.columns()).residual;
    let fits = |side: &Relation, other: &Relation| {
        let (side_columns, [size, other_size]) =
            (side.columns(), [side, other].map(|each| each.estimated_rows(false)));
        let is_in_residual =
            residual.iter().flat_map(Scalar::columns).any(|column| side_columns.contains(&column));
        // COUNT(*) reads no column, so either side could take it. It goes to the likely fact table:
        // a side that is far larger than the other, or still empty.
        let is_fact_table = other_size > MIN_ASSUMED_ROWS
            && (size >= WORTHWHILE_RATIO * other_size || size <= MIN_ASSUMED_ROWS);
        !is_in_residual
            && read.iter().all(|column| side_columns.contains(column))
            && (!read.is_empty() || is_fact_table)
    };
    match kind {
        JoinKind::Inner | JoinKind::Left | JoinKind::Semi | JoinKind::Anti if fits(left, right) => {
            Some(true)
        }
        JoinKind::Inner if fits(right, left) => Some(false),
        _ => None,
    }
}

/// Whether `value` is deterministic and cannot fail on any row. Rounding a timestamp down counts as
/// safe if 0001-01-01 starts a period, since the result then stays in range.
fn is_safe_anywhere(value: &Scalar) -> bool {
    let fits = |length: i64, unit: &Scalar| match unit.as_text() {
        Some("second") => length > 0 && 86_400 % length == 0,
        Some("minute") => length > 0 && 1440 % length == 0,
        Some("hour") => length > 0 && 24 % length == 0,
        Some("day" | "month" | "year") => length == 1,
        _ => false,
    };
    let unrounded = value.replace(&|part| {
        let time = match part.as_timed_call()? {
            ("date_trunc", [unit, time]) if fits(1, unit) => time,
            ("time_slice", [time, length, unit]) if fits(length.as_integer()?, unit) => time,
            _ => return None,
        };
        let is_plain = time.time_kind()? == TimeKind::Ntz
            || time.time_kind()? == TimeKind::Ltz && part.time_settings()?.zone.is_utc();
        is_plain.then(|| time.clone())
    });
    !unrounded.can_fail() && !value.reads_clock() && value.volatile_call().is_none()
}

/// Whether `keys` include a unique key of `side`, in which case grouping would not shrink it.
fn has_key_among(side: &Relation, keys: &BTreeSet<ColumnId>) -> bool {
    match side {
        Relation::Scan { table, columns } => {
            let is_among = |key: &usize| {
                columns.iter().any(|(column, position)| position == key && keys.contains(column))
            };
            !table.key.is_empty() && table.key.iter().all(is_among)
        }
        Relation::Aggregate { keys: group_keys, .. } => {
            group_keys.iter().all(|key| keys.contains(key))
        }
        Relation::Filter { input, .. } | Relation::Project { input, .. } => {
            has_key_among(input, keys)
        }
        _ => false,
    }
}

/// Splits each call into a partial one below the join and a merging one above it. `None` if any
/// call cannot be split.
fn split_calls(calls: &Calls, columns: &mut Columns) -> Option<(Calls, Calls)> {
    let split_call = |(result, call): &(ColumnId, Aggregate)| {
        let (function, column) = match *call {
            Aggregate::CountRows => (Total::Count, None),
            Aggregate::Total { function, column, distinct: false } => (function, Some(column)),
            Aggregate::First { ref order, only: Some(0) } if order.len() == 1 => {
                let best = columns.fresh_like(*result);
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
    calls.iter().map(split_call).collect()
}
