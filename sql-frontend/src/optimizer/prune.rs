//! Removes what nothing reads, so that scans read and arrangements hold only the columns needed.

use std::collections::BTreeSet;

use tidewell_types::Result;

use super::flatten::FIELD;
use crate::relation::{Aggregate, ColumnId, Columns, JoinKind, Relation};
use crate::scalar::Scalar;

type Wanted = BTreeSet<ColumnId>;

/// Removes single-row subqueries whose columns nothing reads. `x IN (query)` binds one to tell
/// false from NULL, which a filter does not need.
pub(super) fn drop_unread_subqueries(relation: Relation, wanted: &[ColumnId]) -> Result<Relation> {
    fn drop_joins(relation: Relation, read: &Wanted) -> Result<Relation> {
        match relation {
            Relation::Join { kind: JoinKind::Single, left, right, .. }
                if right.columns().iter().all(|c| !read.contains(c)) =>
            {
                drop_joins(*left, read)
            }
            other => other.map_inputs(|input| drop_joins(input, read)),
        }
    }
    let read_by = |operator: &Relation| match operator {
        Relation::Aggregate { keys, calls, .. } => {
            keys.iter().copied().chain(calls.iter().flat_map(|(_, call)| call.columns())).collect()
        }
        Relation::Window { window, .. } => window.columns(),
        Relation::Limit { order, .. } => order.iter().map(|key| key.column).collect(),
        other => other.expressions().into_iter().flat_map(Scalar::columns).collect::<Vec<_>>(),
    };
    let read = relation.operators().flat_map(read_by).chain(wanted.iter().copied()).collect();
    drop_joins(relation, &read)
}

/// The result has exactly the `wanted` columns.
pub(super) fn prune(
    mut relation: Relation,
    wanted: &Wanted,
    columns: &mut Columns,
) -> Result<Relation> {
    let mut needed = wanted.clone();
    match &mut relation {
        Relation::Scan { columns, .. } => columns.retain(|(column, _)| wanted.contains(column)),
        Relation::Project { outputs, .. } => {
            outputs.retain(|(column, _)| wanted.contains(column));
            needed.clear();
        }
        Relation::Aggregate { keys, calls, .. } => {
            calls.retain(|(column, _)| wanted.contains(column));
            if keys.is_empty() && calls.is_empty() {
                calls.push((
                    columns.fresh("count(*)", arrow::datatypes::DataType::Int64),
                    Aggregate::CountRows,
                ));
            }
            needed = keys
                .iter()
                .copied()
                .chain(calls.iter().flat_map(|(_, call)| call.columns()))
                .collect();
        }
        Relation::Window { input, outputs, .. }
            if outputs.iter().all(|column| !wanted.contains(column)) =>
        {
            return prune(std::mem::replace(input, Relation::one_row()), wanted, columns);
        }
        Relation::Window { window, .. } => needed.extend(window.columns()),
        Relation::Limit { order, .. } => needed.extend(order.iter().map(|key| key.column)),
        Relation::Union { columns, .. } | Relation::Shared { columns, .. } => {
            columns.retain(|column| wanted.contains(column))
        }
        Relation::Unnest { list: column, .. } | Relation::Repeat { count: column, .. } => {
            _ = needed.insert(*column)
        }
        Relation::Recursive { columns, .. } => needed.extend(columns.iter()),
        Relation::Values { .. }
        | Relation::Filter { .. }
        | Relation::Join { .. }
        | Relation::Barrier { .. }
        | Relation::Previous { .. } => {}
    }
    needed.extend(relation.expressions().into_iter().flat_map(Scalar::columns));
    let relation = relation.map_inputs(|input| {
        let input_columns =
            input.columns().into_iter().filter(|column| needed.contains(column)).collect();
        prune(input, &input_columns, columns)
    })?;
    Ok(match relation {
        Relation::Project { input, outputs } => merge(*input, outputs),
        other => merge(other, columns.pass_through(wanted.iter().copied())),
    })
}

/// Projects `input`, merging two projections into one where that computes nothing twice.
fn merge(input: Relation, outputs: Vec<(ColumnId, Scalar)>) -> Relation {
    let passes_all = outputs.iter().all(|(column, value)| value.as_column() == Some(*column));
    if passes_all && outputs.len() == input.columns().len() {
        return input;
    }
    let uses = |column: ColumnId| {
        outputs
            .iter()
            .flat_map(|(_, value)| value.subexpressions())
            .filter(|part| part.as_column() == Some(column))
            .count()
    };
    match input {
        Relation::Project { input, outputs: inner }
            if inner.iter().all(|(column, value)| {
                let is_free = matches!(value.as_call(), Some((FIELD, _)));
                !matches!(value, Scalar::Apply(..)) || is_free || uses(*column) <= 1
            }) =>
        {
            merge(
                *input,
                outputs.iter().map(|(column, value)| (*column, value.substitute(&inner))).collect(),
            )
        }
        other => other.project(outputs),
    }
}
