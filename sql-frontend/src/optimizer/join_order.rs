//! Reorders inner joins to keep intermediate results small.
//!
//! A tree of inner joins is flattened into its inputs and its conditions, and rebuilt greedily. Of
//! the pairs that a condition connects, those with an equality come first, and among them the one
//! with the smallest estimated result. A cross product is built only when no pair is connected.
//!
//! This keeps the answer because inner joins commute and associate, and each condition is applied
//! once, at the first join that has all its columns. No input moves across another kind of join.
//! Columns are known by id, so their order does not matter, and a bad estimate costs only time and
//! memory.

use std::collections::BTreeMap;

use tidewell_types::Result;

use crate::relation::{ColumnId, JoinKind, Relation};
use crate::scalar::{Comparison, Scalar};

struct JoinInput {
    relation: Relation,
    columns: Vec<ColumnId>,
    rows: f64,
}

pub(super) fn order_joins(relation: Relation) -> Result<Relation> {
    if !matches!(relation, Relation::Join { kind: JoinKind::Inner, .. }) {
        return relation.map_inputs(order_joins);
    }
    let (mut parts, mut conditions) = (Vec::new(), Vec::new());
    flatten(relation, &mut parts, &mut conditions)?;
    let distinct = estimated_distinct_counts(&parts, &conditions);
    while parts.len() > 1 {
        let owners: BTreeMap<ColumnId, usize> = parts
            .iter()
            .enumerate()
            .flat_map(|(index, part)| part.columns.iter().map(move |column| (*column, index)))
            .collect();
        let mut between: BTreeMap<(usize, usize), Vec<&Scalar>> = BTreeMap::new();
        for condition in &conditions {
            let read: std::collections::BTreeSet<usize> =
                condition.columns().iter().filter_map(|c| owners.get(c).copied()).collect();
            if let [one, other] = read.into_iter().collect::<Vec<_>>()[..] {
                between.entry((one, other)).or_default().push(condition);
            }
        }
        let estimate = |(pair, on): (&(usize, usize), &Vec<&Scalar>)| {
            let sides = [&parts[pair.0], &parts[pair.1]];
            let (has_no_key, rows) = joined_rows(sides, on, &distinct);
            (*pair, ((has_no_key, must_wait(sides, on, &conditions)), rows))
        };
        let best = between
            .iter()
            .map(estimate)
            .min_by(|(_, one), (_, other)| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
        let ((first, second), rows) =
            best.map_or_else(|| smallest_product(&parts), |(pair, (_, rows))| (pair, rows));
        let mut pair = [parts.remove(second), parts.remove(first)];
        // The batch engine builds its hash table from the left side.
        pair.sort_by(|one, other| one.rows.total_cmp(&other.rows));
        let [left, right] = pair;
        let columns = [left.columns, right.columns].concat();
        let on = conditions.extract_if(.., |each| each.reads_only(&columns)).collect();
        parts.insert(
            first,
            JoinInput {
                relation: left.relation.join(JoinKind::Inner, right.relation, on),
                columns,
                rows,
            },
        );
    }
    Ok(parts.remove(0).relation.filter(conditions))
}

/// Keys that can fail keep their written order on any one input, so that each guards the next.
fn must_wait(sides: [&JoinInput; 2], on: &[&Scalar], pending: &[Scalar]) -> bool {
    let is_fallible_key = |each: &&Scalar| equated(each).is_some() && each.fails_by_row();
    let shares_input = |key: &Scalar| {
        key.columns().iter().any(|column| sides.iter().any(|side| side.columns.contains(column)))
    };
    on.iter().any(is_fallible_key)
        && (pending.iter().filter(is_fallible_key))
            .take_while(|key| !on.contains(key))
            .any(shares_input)
}

fn flatten(
    relation: Relation,
    parts: &mut Vec<JoinInput>,
    conditions: &mut Vec<Scalar>,
) -> Result<()> {
    if let Relation::Join { kind: JoinKind::Inner, left, right, on } = relation {
        flatten(*left, parts, conditions)?;
        flatten(*right, parts, conditions)?;
        conditions.extend(on);
    } else {
        let relation = order_joins(relation)?;
        parts.push(JoinInput {
            columns: relation.columns(),
            rows: relation.estimated_rows(true),
            relation,
        });
    }
    Ok(())
}

fn smallest_product(parts: &[JoinInput]) -> ((usize, usize), f64) {
    let mut order: Vec<usize> = (0..parts.len()).collect();
    order.sort_by(|one, other| parts[*one].rows.total_cmp(&parts[*other].rows));
    ((order[0].min(order[1]), order[0].max(order[1])), parts[order[0]].rows * parts[order[1]].rows)
}

fn equated(condition: &Scalar) -> Option<[ColumnId; 2]> {
    let (one, Comparison::Equal | Comparison::Same, other) = condition.as_comparison()? else {
        return None;
    };
    Some([one.columns().pop_first()?, other.columns().pop_first()?])
}

/// Estimates each column's number of distinct values. Equated columns are assumed to have as many
/// as the smallest of their tables has rows, as a key and its foreign keys do.
fn estimated_distinct_counts(
    parts: &[JoinInput],
    conditions: &[Scalar],
) -> BTreeMap<ColumnId, f64> {
    let sized = |part: &JoinInput| {
        part.columns.clone().into_iter().zip(std::iter::repeat(part.relation.estimated_rows(false)))
    };
    let mut distinct: BTreeMap<ColumnId, f64> = parts.iter().flat_map(sized).collect();
    let pairs: Vec<[ColumnId; 2]> = conditions.iter().filter_map(equated).collect();
    for pair in pairs.iter().cycle().take(pairs.len() * parts.len()) {
        let fewest =
            pair.iter().filter_map(|column| distinct.get(column)).copied().fold(f64::MAX, f64::min);
        distinct.extend(pair.map(|column| (column, fewest)));
    }
    // Where ANALYZE has counted, both columns take the larger count: each value of the side with
    // fewer is assumed to have a match on the other.
    let measured: BTreeMap<ColumnId, f64> =
        parts.iter().flat_map(|part| analyzed_distinct_counts(&part.relation)).collect();
    for pair in &pairs {
        if pair.iter().any(|column| measured.contains_key(column)) {
            let most = pair
                .iter()
                .filter_map(|column| measured.get(column).or(distinct.get(column)))
                .copied()
                .fold(1.0, f64::max);
            distinct.extend(pair.map(|column| (column, most)));
        }
    }
    distinct
}

fn analyzed_distinct_counts(relation: &Relation) -> impl Iterator<Item = (ColumnId, f64)> {
    let scans = relation.operators().filter_map(|each| match each {
        Relation::Scan { table, columns } => Some((table, columns)),
        _ => None,
    });
    scans.flat_map(|(table, columns)| {
        columns.iter().filter_map(|(column, position)| {
            Some((*column, *table.distinct.get(table.column_ids.get(*position)?)? as f64))
        })
    })
}

/// Returns whether the join has no equality, which ranks below any size, and its estimated rows.
fn joined_rows(
    sides: [&JoinInput; 2],
    conditions: &[&Scalar],
    distinct: &BTreeMap<ColumnId, f64>,
) -> (bool, f64) {
    let keys: Vec<f64> =
        conditions.iter().filter_map(|each| distinct.get(&equated(each)?[0]).copied()).collect();
    let [one, other] = sides.map(|side| side.rows);
    // Several keys together have at most as many values as the larger side has rows.
    let values =
        keys.iter().product::<f64>().min(keys.iter().copied().fold(one.max(other), f64::max));
    (keys.is_empty(), (one * other / values.max(1.0)).max(1.0))
}
