//! The query for a view's changes, made from the changes of its tables.
//!
//! Each operator gives its rows with two more columns: their identity, which is that of the rows that
//! they come from, and a diff. A join's change is its left change with its right side as it was, and its
//! left side as it is with its right change. A table that has not changed adds no term.

use std::sync::Arc;

use arrow::datatypes::DataType;
use tidewell_types::{Column, ColumnType, Error, Result};

use crate::Resolved;
use crate::binder::{Origin, Table};
use crate::relation::{ColumnId, Columns, JoinKind, Relation};
use crate::scalar::Scalar;

/// A table's part in the changes between two times.
pub struct TableDelta {
    pub before: Option<u64>,
    /// `None` if its rows at the end are those `before` with `changes`.
    pub after: Option<u64>,
    /// Its columns, a row id and a diff. `None` if there are none.
    pub changes: Option<Origin>,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Before,
    After,
    Change,
}

struct Rewriter<'a> {
    columns: Columns,
    delta: &'a dyn Fn(&Table) -> Result<TableDelta>,
}

/// The columns with a row's identity and diff.
type Marks = [ColumnId; 2];

impl Resolved {
    /// The query's columns, and then an identity and a diff. `None` if nothing has changed. A row that
    /// is deleted and inserted is to be netted.
    pub fn delta(&self, delta: &dyn Fn(&Table) -> Result<TableDelta>) -> Result<Option<Self>> {
        self.relation.operators().try_for_each(check)?;
        if self.is_volatile() {
            return Err(beyond_streams("reads the clock or calls a volatile function"));
        }
        let mut rewriter = Rewriter { columns: self.ids.clone(), delta };
        let marks = rewriter.marks();
        let Some(relation) = rewriter.rewrite(&self.relation, Part::Change, marks)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            relation,
            ids: rewriter.columns,
            outputs: [&self.outputs[..], &marks].concat(),
            order: Vec::new(),
            stopped_at: self.stopped_at,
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

fn check(operator: &Relation) -> Result<()> {
    match operator {
        Relation::Scan { table, .. } if matches!(table.origin, Origin::Present) => Ok(()),
        Relation::Filter { .. } | Relation::Project { .. } | Relation::Union { .. } => Ok(()),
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

fn joined_text(parts: Vec<Scalar>) -> Scalar {
    Scalar::named("concat", parts, DataType::Utf8)
}

impl Rewriter<'_> {
    fn marks(&mut self) -> Marks {
        [
            self.columns.fresh("identity", DataType::Utf8),
            self.columns.fresh("diff", DataType::Int64),
        ]
    }

    /// The columns of `like`, and `marks` with these values.
    fn marked(
        &self,
        rows: Relation,
        like: &Relation,
        marks: Marks,
        values: [Scalar; 2],
    ) -> Relation {
        rows.project(
            self.columns
                .passed(like.columns())
                .into_iter()
                .chain(marks.into_iter().zip(values))
                .collect(),
        )
    }

    fn union(
        &self,
        inputs: impl IntoIterator<Item = Option<Relation>>,
        like: &Relation,
        marks: Marks,
    ) -> Option<Relation> {
        let mut inputs: Vec<Relation> = inputs.into_iter().flatten().collect();
        match inputs.len() {
            0 | 1 => inputs.pop(),
            _ => Some(Relation::Union { inputs, columns: [&like.columns()[..], &marks].concat() }),
        }
    }

    fn rewrite(
        &mut self,
        relation: &Relation,
        part: Part,
        marks: Marks,
    ) -> Result<Option<Relation>> {
        Ok(match relation {
            Relation::Scan { table, columns } => {
                let TableDelta { before, after, changes } = (self.delta)(table)?;
                let origins = match (part, after) {
                    (Part::Before, _) => [before.map(Origin::Past), None],
                    (Part::After, Some(after)) => [Some(Origin::Past(after)), None],
                    (Part::After, None) => [before.map(Origin::Past), changes],
                    (Part::Change, _) => [None, changes],
                };
                let mut scan = |origin| self.scan(table, columns, origin, relation, marks);
                let scans = origins
                    .into_iter()
                    .map(|origin| origin.map(&mut scan).transpose())
                    .collect::<Result<Vec<_>>>()?;
                self.union(scans, relation, marks)
            }
            Relation::Filter { input, conditions } => {
                self.rewrite(input, part, marks)?.map(|rows| rows.filter(conditions.clone()))
            }
            Relation::Project { input, outputs } => {
                let rows = self.rewrite(input, part, marks)?;
                rows.map(|rows| {
                    rows.project([outputs.clone(), self.columns.passed(marks)].concat())
                })
            }
            Relation::Union { inputs, .. } => {
                let mut branches = Vec::new();
                for (number, input) in inputs.iter().enumerate() {
                    let own = self.marks();
                    let [identity, diff] = own.map(|mark| self.columns.scalar(mark));
                    let values =
                        [joined_text(vec![Scalar::constant(format!("{number}/")), identity]), diff];
                    let rows = self.rewrite(input, part, own)?;
                    branches.push(rows.map(|rows| self.marked(rows, relation, marks, values)));
                }
                self.union(branches, relation, marks)
            }
            Relation::Join { left, right, on, .. } => {
                let terms = match part {
                    Part::Change => vec![[Part::Change, Part::Before], [Part::After, Part::Change]],
                    whole => vec![[whole; 2]],
                };
                let term = |parts| self.join([left, right], on, parts, relation, marks);
                let terms = terms.into_iter().map(term).collect::<Result<Vec<_>>>()?;
                self.union(terms, relation, marks)
            }
            _ => unreachable!("the operators were checked"),
        })
    }

    fn scan(
        &mut self,
        table: &Table,
        scanned: &[(ColumnId, usize)],
        origin: Origin,
        like: &Relation,
        marks: Marks,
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
        Ok(self.marked(Relation::Scan { table: Arc::new(table), columns }, like, marks, values))
    }

    fn join(
        &mut self,
        sides: [&Relation; 2],
        on: &[Scalar],
        parts: [Part; 2],
        like: &Relation,
        marks: Marks,
    ) -> Result<Option<Relation>> {
        let own = [self.marks(), self.marks()];
        let left = self.rewrite(sides[0], parts[0], own[0])?;
        let Some((left, right)) = left.zip(self.rewrite(sides[1], parts[1], own[1])?) else {
            return Ok(None);
        };
        let [[one, one_diff], [other, other_diff]] =
            own.map(|own| own.map(|mark| self.columns.scalar(mark)));
        // At most one side is a change that retracts.
        let diff = if parts[0] == Part::Change { one_diff } else { other_diff };
        let values = [joined_text(vec![one, Scalar::constant(","), other]), diff];
        Ok(Some(self.marked(left.join(JoinKind::Inner, right, on.to_vec()), like, marks, values)))
    }
}
