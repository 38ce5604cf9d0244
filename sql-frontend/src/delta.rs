//! Rewrites a view's query into a query for its changes between two times, given its tables'
//! changes.
//!
//! Each rewritten operator has two more columns: an identity, built from the ids of the table rows
//! that a row comes from, and a diff, which says whether it is inserted or deleted. Filters,
//! projections and UNION ALL treat each row separately, so their change is the same operator over
//! their input's change. An inner join's change is (left change ⋈ right before) + (left after ⋈
//! right change), which expands to exactly (left after ⋈ right after) − (left before ⋈ right
//! before). A table that has not changed adds no term. Other operators, the clock and volatile
//! functions are refused, since these rules do not hold for them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use tidewell_types::{Column, ColumnType, Error, Result};

use crate::Resolved;
use crate::binder::{Origin, Table};
use crate::relation::{ColumnId, Columns, JoinKind, Relation};
use crate::scalar::Scalar;

/// How to read one table before and after an interval, and its changes in between.
pub struct TableDelta {
    pub before: Option<u64>,
    /// `None` if its rows at the end are those `before` with `changes`.
    pub after: Option<u64>,
    /// The changed rows: the table's columns, a row id and a diff. `None` if nothing changed.
    pub changes: Option<Origin>,
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Before,
    After,
    Change,
}

struct Rewriter<'a> {
    columns: Columns,
    delta: &'a dyn Fn(&Table) -> Result<TableDelta>,
}

/// Each use of shared rows has changes of its own, so all are written out.
const MAX_OPERATORS: usize = 100_000;

/// The columns with a row's identity and diff.
type DeltaColumns = [ColumnId; 2];

impl Resolved {
    /// The query for this query's changes: its columns, then an identity and a diff. `None` if
    /// nothing has changed. The caller must cancel out a row that is both deleted and inserted.
    pub fn delta(&self, delta: &dyn Fn(&Table) -> Result<TableDelta>) -> Result<Option<Self>> {
        if self.relation.written_out_size() > MAX_OPERATORS {
            return Err(beyond_streams("is this large"));
        }
        let relation = self.relation.clone().written_out(&|_| true)?;
        relation.operators().try_for_each(check_supported)?;
        if self.is_volatile() {
            return Err(beyond_streams("reads the clock or calls a volatile function"));
        }
        let mut rewriter = Rewriter { columns: self.ids.clone(), delta };
        let delta_columns = rewriter.fresh_delta_columns();
        let Some(relation) = rewriter.rewrite(&relation, Version::Change, delta_columns)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            relation,
            ids: rewriter.columns,
            outputs: [&self.outputs[..], &delta_columns].concat(),
            order: Vec::new(),
            stopped_at: self.stopped_at,
            parameters: self.parameters.clone(),
            columns: [
                &self.columns[..],
                &[column("identity", ColumnType::TEXT), column("diff", ColumnType::Int)],
            ]
            .concat(),
            dependencies: self.dependencies.clone(),
        }))
    }
}

fn column(name: &str, column_type: ColumnType) -> Column {
    Column { name: name.to_owned(), column_type, nullable: true }
}

fn check_supported(operator: &Relation) -> Result<()> {
    match operator {
        Relation::Scan { table, .. } if matches!(table.origin, Origin::Present) => Ok(()),
        Relation::Filter { .. } | Relation::Project { .. } | Relation::Union { .. } => Ok(()),
        Relation::Barrier { .. } => Ok(()),
        Relation::Join { kind: JoinKind::Inner, right, .. } if right.free_columns().is_empty() => {
            Ok(())
        }
        Relation::Join { .. } => {
            Err(beyond_streams("has an outer join, a lateral one or a subquery"))
        }
        Relation::Aggregate { .. } => Err(beyond_streams("groups rows")),
        _ => Err(beyond_streams("does more than select from tables, filter, join and UNION ALL")),
    }
}

pub fn beyond_streams(what: &str) -> Error {
    Error::unsupported(format!("reading the changes of a view that {what}"))
        .with_hint("make it a dynamic table, whose changes can always be read".to_owned())
}

fn concatenation(parts: Vec<Scalar>) -> Scalar {
    Scalar::named("concat", parts, DataType::Utf8)
}

impl Rewriter<'_> {
    fn fresh_delta_columns(&mut self) -> DeltaColumns {
        [
            self.columns.fresh("identity", DataType::Utf8),
            self.columns.fresh("diff", DataType::Int64),
        ]
    }

    /// Projects `rows` to the columns of `original`, plus `delta_columns` set to `values`.
    fn with_delta_columns(
        &self,
        rows: Relation,
        original: &Relation,
        delta_columns: DeltaColumns,
        values: [Scalar; 2],
    ) -> Relation {
        rows.project(
            self.columns
                .pass_through(original.columns())
                .into_iter()
                .chain(delta_columns.into_iter().zip(values))
                .collect(),
        )
    }

    fn union(
        &self,
        inputs: impl IntoIterator<Item = Option<Relation>>,
        original: &Relation,
        delta_columns: DeltaColumns,
    ) -> Option<Relation> {
        let mut inputs: Vec<Relation> = inputs.into_iter().flatten().collect();
        match inputs.len() {
            0 | 1 => inputs.pop(),
            _ => Some(Relation::Union {
                inputs,
                columns: [&original.columns()[..], &delta_columns].concat(),
            }),
        }
    }

    fn rewrite(
        &mut self,
        relation: &Relation,
        version: Version,
        delta_columns: DeltaColumns,
    ) -> Result<Option<Relation>> {
        Ok(match relation {
            Relation::Scan { table, columns } => {
                let TableDelta { before, after, changes } = (self.delta)(table)?;
                let origins = match (version, after) {
                    (Version::Before, _) => [before.map(Origin::Past), None],
                    (Version::After, Some(after)) => [Some(Origin::Past(after)), None],
                    (Version::After, None) => [before.map(Origin::Past), changes],
                    (Version::Change, _) => [None, changes],
                };
                let mut scan = |origin| self.scan(table, columns, origin, relation, delta_columns);
                let scans = origins
                    .into_iter()
                    .map(|origin| origin.map(&mut scan).transpose())
                    .collect::<Result<Vec<_>>>()?;
                self.union(scans, relation, delta_columns)
            }
            Relation::Filter { input, conditions } => self
                .rewrite(input, version, delta_columns)?
                .map(|rows| rows.filter(conditions.clone())),
            Relation::Barrier { input } => self
                .rewrite(input, version, delta_columns)?
                .map(|rows| Relation::Barrier { input: rows.into() }),
            Relation::Project { input, outputs } => {
                let rows = self.rewrite(input, version, delta_columns)?;
                rows.map(|rows| {
                    rows.project(
                        [outputs.clone(), self.columns.pass_through(delta_columns)].concat(),
                    )
                })
            }
            Relation::Union { inputs, .. } => {
                let mut branches = Vec::new();
                for (number, input) in inputs.iter().enumerate() {
                    let branch_columns = self.fresh_delta_columns();
                    let [identity, diff] = branch_columns.map(|id| self.columns.scalar(id));
                    let values = [
                        concatenation(vec![Scalar::constant(format!("{number}/")), identity]),
                        diff,
                    ];
                    let rows = self.rewrite(input, version, branch_columns)?;
                    branches.push(rows.map(|rows| {
                        self.with_delta_columns(rows, relation, delta_columns, values)
                    }));
                }
                self.union(branches, relation, delta_columns)
            }
            Relation::Join { left, right, on, .. } => {
                let terms = match version {
                    Version::Change => {
                        vec![[Version::Change, Version::Before], [Version::After, Version::Change]]
                    }
                    whole => vec![[whole; 2]],
                };
                let term =
                    |versions| self.join([left, right], on, versions, relation, delta_columns);
                let terms = terms.into_iter().map(term).collect::<Result<Vec<_>>>()?;
                self.union(terms, relation, delta_columns)
            }
            _ => unreachable!("the operators were checked"),
        })
    }

    fn scan(
        &mut self,
        table: &Table,
        scanned: &[(ColumnId, usize)],
        origin: Origin,
        original: &Relation,
        delta_columns: DeltaColumns,
    ) -> Result<Relation> {
        let [id, diff] = ["id", "diff"].map(|name| self.columns.fresh(name, DataType::Int64));
        let (width, mut columns) = (table.columns.len(), scanned.to_vec());
        columns.push((id, width));
        let (table, diff) = match origin {
            Origin::Generated(_) => {
                columns.push((diff, width + 1));
                let all =
                    [&table.columns[..], &["id", "diff"].map(|name| column(name, ColumnType::Int))]
                        .concat();
                (
                    Table::generated(table.name.clone(), all, table.rows.min(1000), origin),
                    self.columns.scalar(diff),
                )
            }
            _ => (Table { origin, ..table.clone() }, Scalar::constant(1_i64)),
        };
        let values = [self.columns.scalar(id).cast(&DataType::Utf8)?, diff];
        Ok(self.with_delta_columns(
            Relation::Scan { table: Arc::new(table), columns },
            original,
            delta_columns,
            values,
        ))
    }

    fn join(
        &mut self,
        sides: [&Relation; 2],
        on: &[Scalar],
        versions: [Version; 2],
        original: &Relation,
        delta_columns: DeltaColumns,
    ) -> Result<Option<Relation>> {
        let side_columns = [self.fresh_delta_columns(), self.fresh_delta_columns()];
        let left = self.rewrite(sides[0], versions[0], side_columns[0])?;
        let Some((left, right)) = left.zip(self.rewrite(sides[1], versions[1], side_columns[1])?)
        else {
            return Ok(None);
        };
        let [[one, one_diff], [other, other_diff]] =
            side_columns.map(|pair| pair.map(|id| self.columns.scalar(id)));
        // Only the side that is a change can retract, so the pair takes its diff.
        let diff = if versions[0] == Version::Change { one_diff } else { other_diff };
        let values = [concatenation(vec![one, Scalar::constant(","), other]), diff];
        Ok(Some(self.with_delta_columns(
            left.join(JoinKind::Inner, right, on.to_vec()),
            original,
            delta_columns,
            values,
        )))
    }
}
