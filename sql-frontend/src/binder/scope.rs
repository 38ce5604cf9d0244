//! The names that one query can see, and the columns that its expressions have asked for.
//!
//! An aggregate, a window function or a subquery binds to a column that does not exist yet. The
//! scope keeps its definition, and [`Binder::add_pending`] adds it to a relation where it is first
//! needed. So the clauses can be bound in one order and built in another.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast;
use tidewell_types::{Code, Error, Result};

use super::{Binder, invalid, too_complex};
use crate::functions::{SortKey, WindowCall};
use crate::relation::{Aggregate, ColumnId, JoinKind, Relation, Window};
use crate::scalar::{Comparison, Scalar};

const MAX_OPERATORS: usize = 20_000;

#[derive(Clone)]
pub(super) struct ScopeColumn {
    /// The table's alias, or the parts of its full name.
    pub table: Vec<String>,
    pub name: String,
    pub value: Scalar,
    /// Left out of `*`: a metadata column, or one that USING merged and only its table's name
    /// reaches.
    pub is_hidden: bool,
}

impl ScopeColumn {
    /// A column that can be named, and that `*` leaves out.
    pub fn is_metadata(&self) -> bool {
        self.is_hidden
            && (self.name.starts_with("metadata$")
                || super::CHANGE_COLUMNS.iter().any(|(name, _)| *name == self.name))
    }
}

#[derive(Default)]
pub(super) struct Scope {
    pub names: Vec<ScopeColumn>,
    pub aliases: Vec<(String, Scalar)>,
    /// In an ON, how many of the select list's aliases can be used.
    pub unbound_aliases: usize,
    pub windows: Vec<(String, ast::WindowSpec)>,
    /// The columns of the FROM clause.
    pub input_columns: Vec<ColumnId>,
    pub pending: BTreeMap<ColumnId, PendingColumn>,
    /// Once the rows are grouped: each grouped expression, and the column that has its value.
    pub keys: Vec<(Scalar, Scalar)>,
    pub allows_windows: bool,
    /// Names of the enclosing scopes are not visible in this one.
    pub hides_outer_names: bool,
    /// `$1` is the first of `names`.
    pub has_positions: bool,
    /// The select list is being bound, and has had no function that gives a set.
    pub allows_set: bool,
    pub hierarchy: super::hierarchy::Hierarchy,
}

#[derive(Clone)]
pub(super) enum PendingColumn {
    Computed(Scalar),
    Aggregate(Aggregate),
    /// GROUPING of these expressions.
    Grouping(Vec<Scalar>),
    Window {
        partition: Vec<ColumnId>,
        order: Vec<SortKey>,
        call: WindowCall,
    },
    /// An aggregate over a whole partition.
    OverPartition {
        partition: Vec<ColumnId>,
        call: Aggregate,
    },
    Subquery {
        kind: JoinKind,
        rows: Box<Relation>,
        on: Vec<Scalar>,
    },
}

impl PendingColumn {
    pub fn is_window(&self) -> bool {
        matches!(self, Self::Window { .. } | Self::OverPartition { .. })
    }

    pub fn columns(&self) -> Vec<ColumnId> {
        match self {
            Self::Computed(value) => value.columns().into_iter().collect(),
            Self::Aggregate(call) => call.columns(),
            Self::Grouping(_) => Vec::new(),
            Self::Window { partition, order, call } => {
                [partition.clone(), order.iter().map(|key| key.column).collect(), call.columns()]
                    .concat()
            }
            Self::OverPartition { partition, call } => [partition.clone(), call.columns()].concat(),
            Self::Subquery { rows, on, .. } => {
                let defined = rows.columns();
                on.iter()
                    .flat_map(Scalar::columns)
                    .filter(|column| !defined.contains(column))
                    .chain(rows.free_columns())
                    .collect()
            }
        }
    }
}

impl Scope {
    pub fn of(names: Vec<ScopeColumn>) -> Self {
        Self {
            input_columns: names.iter().flat_map(|named| named.value.columns()).collect(),
            names,
            ..Self::default()
        }
    }

    pub fn owns(&self, column: ColumnId) -> bool {
        self.pending.contains_key(&column) || self.input_columns.contains(&column)
    }

    /// Whether any of these columns is, or is computed from, a pending column that `is_match`
    /// accepts.
    pub fn reaches(
        &self,
        columns: impl IntoIterator<Item = ColumnId>,
        is_match: &dyn Fn(&PendingColumn) -> bool,
    ) -> bool {
        let mut pending = columns.into_iter().filter_map(|column| self.pending.get(&column));
        pending.any(|pending| is_match(pending) || self.reaches(pending.columns(), is_match))
    }

    /// Replaces each GROUP BY expression in `value` with the column that holds it after grouping.
    pub fn regroup(&self, value: &Scalar) -> Scalar {
        value.replace(&|part| {
            self.keys
                .iter()
                .find(|(grouped, _)| grouped == part && part.as_literal().is_none())
                .map(|(_, key)| key.clone())
        })
    }

    /// In `SUM(n) AS n ... HAVING n > 1`, the column is gone, so the name must mean the alias.
    pub fn with_aliases_of_ungrouped(&self, value: &Scalar) -> Scalar {
        let keys: Vec<&Scalar> = self.keys.iter().map(|(_, key)| key).collect();
        let alias = |part: &Scalar| {
            let named =
                self.names.iter().find(|named| named.value == *part && !keys.contains(&part))?;
            self.aliases.iter().find(|(alias, _)| *alias == named.name).map(|(_, value)| value)
        };
        // The condition was typed for the column, so a number of another type is compared anew.
        let compared = self.regroup(value).replace(&|part| {
            let (one, how, other) = part.as_comparison()?;
            let number = |value| alias(value).filter(|_| value.data_type().is_numeric());
            let operand = |value| number(value).unwrap_or(value).clone();
            number(one)
                .or(number(other))
                .and_then(|_| operand(one).compare(how, operand(other)).ok())
        });
        compared.replace(&|part| {
            let aliased = alias(part)?.clone();
            match (aliased.data_type(), part.data_type()) {
                (DataType::Decimal128(_, 0), to @ DataType::Int64) => aliased.cast(&to).ok(),
                (from, to) => (from == to).then_some(aliased),
            }
        })
    }
}

impl Binder<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("expressions are bound in a scope")
    }

    pub(super) fn scoped<T>(
        &mut self,
        scope: Scope,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scopes.push(scope);
        let outcome = bind(self);
        self.scopes.pop();
        outcome
    }

    /// Registers a pending column, or reuses an equal one.
    pub(super) fn request_column(
        &mut self,
        name: &str,
        data_type: DataType,
        pending: PendingColumn,
    ) -> Scalar {
        let is_same = |known: &PendingColumn| match (known, &pending) {
            (PendingColumn::Computed(one), PendingColumn::Computed(other)) => {
                one == other && one.volatile_call().is_none()
            }
            (PendingColumn::Aggregate(one), PendingColumn::Aggregate(other)) => one == other,
            (
                PendingColumn::Window { partition, order, call },
                PendingColumn::Window { partition: p, order: o, call: c },
            ) => (partition, order, call) == (p, o, c),
            _ => false,
        };
        let known = self
            .scope()
            .pending
            .iter()
            .find(|(_, known)| is_same(known))
            .map(|(column, _)| *column);
        let column = known.unwrap_or_else(|| self.columns.fresh(name, data_type));
        self.inherit_from_pending(column, &pending);
        self.scope().pending.insert(column, pending);
        self.columns.scalar(column)
    }

    /// A column of this query that has `value`, for an operator that reads only columns.
    pub(super) fn column_for(&mut self, value: Scalar) -> ColumnId {
        let value = self.settled(value);
        let existing = value.as_column().filter(|column| self.scope().owns(*column));
        existing.unwrap_or_else(|| {
            let (value, name) = (
                value.clone().typed(),
                self.columns.display(&value).chars().take(80).collect::<String>(),
            );
            self.request_column(&name, value.data_type(), PendingColumn::Computed(value))
                .as_column()
                .expect("it is a column")
        })
    }

    /// Adds to `relation` the pending columns that `values` read. Returns it, with `values`
    /// rewritten to read the GROUP BY keys.
    pub(super) fn add_pending(
        &mut self,
        relation: Relation,
        values: &[Scalar],
    ) -> Result<(Relation, Vec<Scalar>)> {
        let values: Vec<Scalar> = values.iter().map(|value| self.scope().regroup(value)).collect();
        Ok((
            self.add_pending_columns(relation, values.iter().flat_map(Scalar::columns).collect())?,
            values,
        ))
    }

    pub(super) fn add_pending_columns(
        &mut self,
        mut relation: Relation,
        columns: Vec<ColumnId>,
    ) -> Result<Relation> {
        let mut present = relation.columns();
        for column in columns {
            if present.contains(&column) || !self.scope().owns(column) {
                continue;
            }
            let (reference, name) =
                (self.columns.scalar(column), self.columns.field(column).name().clone());
            let key = self.scope().regroup(&reference);
            let pending = if key == reference {
                self.scope().pending.get(&column).cloned()
            } else {
                Some(PendingColumn::Computed(key))
            };
            relation = match pending {
                None => {
                    let message =
                        format!("column {name} must be in GROUP BY or inside an aggregate");
                    return Err(Error::new(Code::Grouping, message));
                }
                Some(PendingColumn::Aggregate(_) | PendingColumn::Grouping(_)) => {
                    let message = format!(
                        "{name} cannot be used in WHERE, ON, GROUP BY or another aggregate"
                    );
                    return Err(Error::new(Code::Grouping, message)
                        .with_hint("HAVING filters groups".to_owned()));
                }
                Some(PendingColumn::Computed(value)) => {
                    let (relation, mut value) = self.add_pending(relation, &[value])?;
                    relation.extend(vec![(column, value.remove(0))], &self.columns)
                }
                Some(PendingColumn::Subquery { kind, rows, on }) => {
                    let on: Vec<Scalar> =
                        on.iter().map(|each| self.scope().regroup(each)).collect();
                    let read = PendingColumn::Subquery { kind, rows: rows.clone(), on: on.clone() }
                        .columns();
                    self.add_pending_columns(relation, read)?.join(kind, *rows, on)
                }
                Some(_) if !self.scope().allows_windows => {
                    return Err(invalid(
                        "a window function can be only in the select list, QUALIFY or ORDER BY",
                    ));
                }
                Some(window) => self.add_window(relation, &window)?,
            };
            present = relation.columns();
        }
        Ok(relation)
    }

    /// Adds a window function, and with it every other that is ready and has the same window.
    fn add_window(&mut self, relation: Relation, first: &PendingColumn) -> Result<Relation> {
        let relation = self.add_pending_columns(relation, first.columns())?;
        let (present, scope) = (relation.columns(), self.scopes.last().expect("there is a scope"));
        let is_ready = |pending: &PendingColumn| {
            let missing = pending.columns().into_iter().filter(|column| !present.contains(column));
            !scope.reaches(missing, &PendingColumn::is_window)
        };
        let is_alike = |pending: &PendingColumn| match (first, pending) {
            (
                PendingColumn::Window { partition, order, .. },
                PendingColumn::Window { partition: p, order: o, .. },
            ) => (partition, order) == (p, o),
            (
                PendingColumn::OverPartition { partition, .. },
                PendingColumn::OverPartition { partition: p, .. },
            ) => partition == p,
            _ => false,
        };
        let together = scope.pending.iter().filter(|(column, pending)| {
            !present.contains(column) && is_alike(pending) && is_ready(pending)
        });
        let (outputs, together): (Vec<ColumnId>, Vec<PendingColumn>) =
            together.map(|(column, pending)| (*column, pending.clone())).unzip();
        let relation = self.add_pending_columns(
            relation,
            together.iter().flat_map(PendingColumn::columns).collect(),
        )?;

        if let PendingColumn::Window { partition, order, .. } = first.clone() {
            let calls = together.into_iter().filter_map(|each| {
                if let PendingColumn::Window { call, .. } = each { Some(call) } else { None }
            });
            let window = Window { partition, order, calls: calls.collect(), top: None };
            return Ok(Relation::Window { input: relation.into(), window, outputs });
        }
        // A join to the partitions' aggregates touches a partition's rows only when its result changes.
        let PendingColumn::OverPartition { partition, .. } = first else {
            unreachable!("only windows are left")
        };
        let relation = self.shared_if_large(relation);
        if relation.operators().count() > MAX_OPERATORS {
            return Err(too_complex());
        }
        let calls = together.into_iter().filter_map(|each| {
            if let PendingColumn::OverPartition { call, .. } = each { Some(call) } else { None }
        });
        let keys: Vec<(ColumnId, Scalar)> = partition
            .iter()
            .map(|key| (self.columns.fresh_like(*key), self.columns.scalar(*key)))
            .collect();
        let on = keys
            .iter()
            .map(|(copy, key)| key.clone().compare(Comparison::Same, self.columns.scalar(*copy)))
            .collect::<Result<_>>()?;
        let ids = keys.iter().map(|(copy, _)| *copy).collect();
        let groups = relation
            .clone()
            .extend(keys, &self.columns)
            .aggregate(ids, outputs.into_iter().zip(calls).collect());
        Ok(relation.join(JoinKind::Inner, groups, on))
    }

    /// Filters `relation`. Conditions with no subquery are applied first, so that subqueries see
    /// fewer rows.
    pub(super) fn filter(&mut self, relation: Relation, condition: Scalar) -> Result<Relation> {
        let (present, scope) = (relation.columns(), &*self.scope());
        let is_ready = |each: &Scalar| {
            each.columns().iter().all(|column| present.contains(column) || !scope.owns(*column))
        };
        let conditions = scope.regroup(&condition).conjuncts();
        // A condition that can fail stays after an earlier subquery, which may be its guard.
        let first_late = conditions.iter().position(|each| !is_ready(each)).unwrap_or(usize::MAX);
        let (early, late): (Vec<_>, Vec<_>) = conditions
            .into_iter()
            .enumerate()
            .partition(|(index, each)| is_ready(each) && (*index < first_late || !each.can_fail()));
        let [early, late] = [early, late]
            .map(|conditions| conditions.into_iter().map(|(_, each)| each).collect::<Vec<_>>());
        let (relation, late) = self.add_pending(relation.filter(early), &late)?;
        Ok(relation.filter(late))
    }
}
