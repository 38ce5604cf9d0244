//! The names that one query can see, and the columns that its expressions have asked for.
//!
//! An aggregate, a window function or a subquery binds to a column that does not exist yet. The
//! scope keeps its definition, and [`Binder::provide`] adds it to a relation where it is first
//! needed. So the clauses can be bound in one order and built in another.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast;
use tidewell_types::{Code, Error, Result, suggest};

use super::{Binder, invalid, too_complex};
use crate::functions::{SortKey, WindowCall};
use crate::relation::{Aggregate, ColumnId, JoinKind, Relation, Window};
use crate::scalar::{Comparison, Scalar};

const MAX_OPERATORS: usize = 20_000;

#[derive(Clone)]
pub(super) struct Named {
    /// The table's alias, or the parts of its full name.
    pub table: Vec<String>,
    pub name: String,
    pub value: Scalar,
    /// Merged by USING, and so reached only through its table.
    pub is_hidden: bool,
}

impl Named {
    /// A column that can be named, and that `*` leaves out.
    pub fn is_metadata(&self) -> bool {
        self.is_hidden
            && (self.name.starts_with("metadata$")
                || super::CHANGE_COLUMNS.iter().any(|(name, _)| *name == self.name))
    }
}

#[derive(Default)]
pub(super) struct Scope {
    pub names: Vec<Named>,
    pub aliases: Vec<(String, Scalar)>,
    pub windows: Vec<(String, ast::WindowSpec)>,
    /// The columns of the FROM clause.
    pub own: Vec<ColumnId>,
    pub wanted: BTreeMap<ColumnId, Wanted>,
    /// Once the rows are grouped: each grouped expression, and the column that has its value.
    pub keys: Vec<(Scalar, Scalar)>,
    pub allows_windows: bool,
    /// Names outside it cannot be seen from inside.
    pub is_sealed: bool,
}

#[derive(Clone)]
pub(super) enum Wanted {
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

impl Wanted {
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
                let own = rows.columns();
                on.iter()
                    .flat_map(Scalar::columns)
                    .filter(|column| !own.contains(column))
                    .chain(rows.free_columns())
                    .collect()
            }
        }
    }
}

impl Scope {
    pub fn of(names: Vec<Named>) -> Self {
        Self {
            own: names.iter().flat_map(|named| named.value.columns()).collect(),
            names,
            ..Self::default()
        }
    }

    pub fn owns(&self, column: ColumnId) -> bool {
        self.wanted.contains_key(&column) || self.own.contains(&column)
    }

    /// Whether any of these columns is, or is computed from, one that `is_match`.
    pub fn reaches(
        &self,
        columns: impl IntoIterator<Item = ColumnId>,
        is_match: &dyn Fn(&Wanted) -> bool,
    ) -> bool {
        let mut wanted = columns.into_iter().filter_map(|column| self.wanted.get(&column));
        wanted.any(|wanted| is_match(wanted) || self.reaches(wanted.columns(), is_match))
    }

    /// Reads each grouped expression from its key.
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
        self.regroup(value).replace(&|part| {
            let named =
                self.names.iter().find(|named| named.value == *part && !keys.contains(&part))?;
            let is_alias = |(alias, own): &&(String, Scalar)| {
                *alias == named.name && own.data_type() == part.data_type()
            };
            self.aliases.iter().find(is_alias).map(|(_, value)| value.clone())
        })
    }

    fn find(&self, table: &[String], name: &str) -> Result<Option<Scalar>> {
        let is_match = |named: &&Named| {
            named.name == name
                && if table.is_empty() {
                    !named.is_hidden || named.is_metadata()
                } else {
                    named.table.ends_with(table)
                }
        };
        let mut found = self.names.iter().filter(is_match);
        match (found.next(), found.next()) {
            (Some(one), Some(other)) if one.value != other.value => {
                let hint = one
                    .table
                    .last()
                    .filter(|_| one.table != other.table)
                    .map(|table| format!("put its table's name first, as in {table}.{name}"));
                Err(Error::new(Code::AmbiguousColumn, format!("column {name} is ambiguous"))
                    .with_hint(hint))
            }
            (Some(named), _) => Ok(Some(named.value.clone())),
            (None, _) => Ok(self
                .aliases
                .iter()
                .find(|(alias, _)| table.is_empty() && alias == name)
                .map(|(_, value)| value.clone())),
        }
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

    pub(super) fn look_up(&self, parts: &[String]) -> Result<Scalar> {
        let (name, table) = parts.split_last().expect("a name has parts");
        let visible =
            &self.scopes[self.scopes.iter().rposition(|scope| scope.is_sealed).unwrap_or(0)..];
        if let Some(found) =
            visible.iter().rev().find_map(|scope| scope.find(table, name).transpose())
        {
            return found;
        }
        let known = || visible.iter().rev().flat_map(|scope| &scope.names);
        let elsewhere =
            known().find(|named| named.name == *name).and_then(|named| named.table.last());
        let some: Vec<&str> = known().take(20).map(|named| named.name.as_str()).collect();
        let hint = (elsewhere.map(|table| format!("did you mean {table}.{name}?")))
            .or_else(|| suggest(name, known().map(|named| &named.name)))
            .or_else(|| (!some.is_empty()).then(|| format!("the columns are {}", some.join(", "))));
        Err(Error::new(Code::UndefinedColumn, format!("column {} does not exist", parts.join(".")))
            .with_hint(hint))
    }

    /// Asks for a column, unless an equal one has been asked for.
    pub(super) fn want(
        &mut self,
        name: &str,
        data_type: arrow::datatypes::DataType,
        wanted: Wanted,
    ) -> Scalar {
        let is_same = |known: &Wanted| match (known, &wanted) {
            (Wanted::Computed(one), Wanted::Computed(other)) => {
                one == other && one.volatile_call().is_none()
            }
            (Wanted::Aggregate(one), Wanted::Aggregate(other)) => one == other,
            (
                Wanted::Window { partition, order, call },
                Wanted::Window { partition: p, order: o, call: c },
            ) => (partition, order, call) == (p, o, c),
            _ => false,
        };
        let known =
            self.scope().wanted.iter().find(|(_, known)| is_same(known)).map(|(column, _)| *column);
        let column = known.unwrap_or_else(|| self.columns.fresh(name, data_type));
        self.scope().wanted.insert(column, wanted);
        self.columns.scalar(column)
    }

    /// A column of this query that has `value`, for an operator that reads only columns.
    pub(super) fn column_for(&mut self, value: Scalar) -> ColumnId {
        let own = value.as_column().filter(|column| self.scope().owns(*column));
        own.unwrap_or_else(|| {
            let (value, name) = (
                value.clone().typed(),
                self.columns.display(&value).chars().take(80).collect::<String>(),
            );
            self.want(&name, value.data_type(), Wanted::Computed(value))
                .as_column()
                .expect("it is a column")
        })
    }

    /// Adds to `relation` the wanted columns that `values` read, and gives the values to use over it.
    pub(super) fn provide(
        &mut self,
        relation: Relation,
        values: &[Scalar],
    ) -> Result<(Relation, Vec<Scalar>)> {
        let values: Vec<Scalar> = values.iter().map(|value| self.scope().regroup(value)).collect();
        Ok((
            self.provide_columns(relation, values.iter().flat_map(Scalar::columns).collect())?,
            values,
        ))
    }

    pub(super) fn provide_columns(
        &mut self,
        mut relation: Relation,
        columns: Vec<ColumnId>,
    ) -> Result<Relation> {
        let mut present = relation.columns();
        for column in columns {
            if present.contains(&column) || !self.scope().owns(column) {
                continue;
            }
            let (own, name) =
                (self.columns.scalar(column), self.columns.field(column).name().clone());
            let key = self.scope().regroup(&own);
            let wanted = if key == own {
                self.scope().wanted.get(&column).cloned()
            } else {
                Some(Wanted::Computed(key))
            };
            relation = match wanted {
                None => {
                    let message =
                        format!("column {name} must be in GROUP BY or inside an aggregate");
                    return Err(Error::new(Code::Grouping, message));
                }
                Some(Wanted::Aggregate(_) | Wanted::Grouping(_)) => {
                    let message = format!(
                        "{name} cannot be used in WHERE, ON, GROUP BY or another aggregate"
                    );
                    return Err(Error::new(Code::Grouping, message)
                        .with_hint("HAVING filters groups".to_owned()));
                }
                Some(Wanted::Computed(value)) => {
                    let (relation, mut value) = self.provide(relation, &[value])?;
                    relation.extend(vec![(column, value.remove(0))], &self.columns)
                }
                Some(Wanted::Subquery { kind, rows, on }) => {
                    let on: Vec<Scalar> =
                        on.iter().map(|each| self.scope().regroup(each)).collect();
                    let read =
                        Wanted::Subquery { kind, rows: rows.clone(), on: on.clone() }.columns();
                    self.provide_columns(relation, read)?.join(kind, *rows, on)
                }
                Some(_) if !self.scope().allows_windows => {
                    return Err(invalid(
                        "a window function can be only in the select list, QUALIFY or ORDER BY",
                    ));
                }
                Some(window) => self.provide_window(relation, &window)?,
            };
            present = relation.columns();
        }
        Ok(relation)
    }

    /// Adds a window function, and with it every other that is ready and has the same window.
    fn provide_window(&mut self, relation: Relation, first: &Wanted) -> Result<Relation> {
        let relation = self.provide_columns(relation, first.columns())?;
        let (present, scope) = (relation.columns(), self.scopes.last().expect("there is a scope"));
        let is_ready = |wanted: &Wanted| {
            let missing = wanted.columns().into_iter().filter(|column| !present.contains(column));
            !scope.reaches(missing, &|inner| {
                matches!(inner, Wanted::Window { .. } | Wanted::OverPartition { .. })
            })
        };
        let is_alike = |wanted: &Wanted| match (first, wanted) {
            (
                Wanted::Window { partition, order, .. },
                Wanted::Window { partition: p, order: o, .. },
            ) => (partition, order) == (p, o),
            (
                Wanted::OverPartition { partition, .. },
                Wanted::OverPartition { partition: p, .. },
            ) => partition == p,
            _ => false,
        };
        let together = scope.wanted.iter().filter(|(column, wanted)| {
            !present.contains(column) && is_alike(wanted) && is_ready(wanted)
        });
        let (outputs, together): (Vec<ColumnId>, Vec<Wanted>) =
            together.map(|(column, wanted)| (*column, wanted.clone())).unzip();
        let relation =
            self.provide_columns(relation, together.iter().flat_map(Wanted::columns).collect())?;

        if let Wanted::Window { partition, order, .. } = first.clone() {
            let calls = together.into_iter().filter_map(|each| {
                if let Wanted::Window { call, .. } = each { Some(call) } else { None }
            });
            let window = Window { partition, order, calls: calls.collect(), top: None };
            return Ok(Relation::Window { input: relation.into(), window, outputs });
        }
        // A join to the partitions' aggregates touches a partition's rows only when its result changes.
        let Wanted::OverPartition { partition, .. } = first else {
            unreachable!("only windows are left")
        };
        if relation.operators().count() > MAX_OPERATORS {
            return Err(too_complex());
        }
        let calls = together.into_iter().filter_map(|each| {
            if let Wanted::OverPartition { call, .. } = each { Some(call) } else { None }
        });
        let keys: Vec<(ColumnId, Scalar)> = partition
            .iter()
            .map(|key| (self.columns.like(*key), self.columns.scalar(*key)))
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

    /// Keeps the rows that pass. Conditions with no subquery come first, and spare it their rows.
    pub(super) fn filter(&mut self, relation: Relation, condition: Scalar) -> Result<Relation> {
        let (present, scope) = (relation.columns(), &*self.scope());
        let is_ready = |each: &Scalar| {
            each.columns().iter().all(|column| present.contains(column) || !scope.owns(*column))
        };
        let conditions = scope.regroup(&condition).conjuncts();
        // One that can fail keeps its place after a subquery, which may be its guard.
        let first_late = conditions.iter().position(|each| !is_ready(each)).unwrap_or(usize::MAX);
        let (early, late): (Vec<_>, Vec<_>) = conditions
            .into_iter()
            .enumerate()
            .partition(|(index, each)| is_ready(each) && (*index < first_late || !each.can_fail()));
        let [early, late] = [early, late]
            .map(|conditions| conditions.into_iter().map(|(_, each)| each).collect::<Vec<_>>());
        let (relation, late) = self.provide(relation.filter(early), &late)?;
        Ok(relation.filter(late))
    }
}
