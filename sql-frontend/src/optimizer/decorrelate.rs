//! Removes correlation: turns each join whose right side reads columns of its left side into an
//! ordinary join.
//!
//! The general method is Neumann and Kemper's ("Unnesting Arbitrary Queries", 2015). The *domain*
//! is the distinct values of the left columns that the right side reads. It is joined in where the
//! right side stops being correlated, and its columns are carried up through each operator. The two
//! sides are then joined on those columns, NULL matching NULL.
//!
//! This keeps the answer because the right side depends on a left row only through those values.
//! Aggregates, windows, limits and joins take the domain's columns as further keys, so rows for
//! different values never mix, and the domain has no duplicates, so no row is multiplied. An
//! aggregate with no GROUP BY is left-joined, so that a value with no rows still gets its result,
//! such as a count of 0.

use tidewell_types::{Code, Error, Result};

use super::defer::carry_failures;
use crate::relation::{Aggregate, ColumnId, Columns, JoinKind, Relation};
use crate::scalar::{Comparison, Scalar};

/// A domain copies a left side that is correlated itself, so nested subqueries can grow a plan exponentially.
const MAX_OPERATORS: usize = 20_000;

pub(super) fn decorrelate(relation: Relation, columns: &mut Columns) -> Result<Relation> {
    match relation.map_inputs(|input| decorrelate(input, columns))? {
        Relation::Join { kind, left, right, on } => join(kind, *left, *right, on, columns),
        other => Ok(other),
    }
}

fn join(
    kind: JoinKind,
    left: Relation,
    right: Relation,
    on: Vec<Scalar>,
    columns: &mut Columns,
) -> Result<Relation> {
    use JoinKind::{Anti, Full, Inner, Mark, Semi, Single};
    let provided = left.columns();
    let outer: Vec<ColumnId> =
        right.free_columns().into_iter().filter(|c| provided.contains(c)).collect();
    // A row of constants is better as columns of the other side, where a filter can see into them.
    let is_constant = |side: &Relation| {
        let mut expressions = side.operators().flat_map(Relation::expressions);
        matches!(side, Relation::Project { .. })
            && side
                .operators()
                .all(|each| matches!(each, Relation::Project { .. }) || each.is_one_row())
            && expressions.all(|value| {
                value.volatile_call().is_none() && !value.can_fail() || value.reads_clock()
            })
    };
    if outer.is_empty() && kind == Inner && is_constant(&left) && !is_constant(&right) {
        return join(kind, right, left, on, columns);
    }
    if outer.is_empty() && !(matches!(kind, Inner | Single) && is_constant(&right)) {
        return Ok(left.join(if kind == Single { Inner } else { kind }, right, on));
    }
    if left.operators().chain(right.operators()).count() > MAX_OPERATORS {
        return Err(Error::new(Code::TooComplex, "the query has too many correlated subqueries"));
    }
    // The right side's top operator can often move into the join or above it, which needs no
    // domain.
    Ok(match (kind, right) {
        (Full, _) => {
            return Err(Error::new(
                Code::InvalidStatement,
                "a FULL or RIGHT join cannot be LATERAL",
            ));
        }
        (_, Relation::Filter { input, conditions }) => {
            join(kind, left, *input, [conditions, on].concat(), columns)?
        }
        (Semi | Anti | Mark(_), Relation::Project { input, outputs }) => join(
            kind,
            left,
            *input,
            on.iter().map(|each| each.substitute(&outputs)).collect(),
            columns,
        )?,
        (Inner | Single, Relation::Project { input, outputs }) => {
            let outputs = [columns.pass_through(provided), outputs].concat();
            join(kind, left, *input, Vec::new(), columns)?.project(outputs).filter(on)
        }
        (Inner, Relation::Unnest { input, list, element }) => Relation::Unnest {
            input: join(kind, left, *input, Vec::new(), columns)?.into(),
            list,
            element,
        }
        .filter(on),
        (Inner | Single, Relation::Aggregate { input, mut calls, always_has_row: true, .. }) => {
            let (input, failures) = carry_failures(*input, &outer, columns);
            let mut checks = Vec::new();
            for failure in failures {
                let first = columns.fresh_like(failure);
                calls.push((first, Aggregate::extreme(failure, false)));
                checks.push(columns.scalar(first).raised());
            }
            let left = ready_to_copy(left, columns);
            let mut domain = Domain::new(&left, &outer, &input, columns);
            let (groups, matches, defaults) = domain.group_by_domain(input, calls, &outer)?;
            let joined = left.join(JoinKind::Left, groups, matches).filter(checks);
            joined.extend(defaults, columns).filter(on)
        }
        (_, right) => {
            let left = ready_to_copy(left, columns);
            let mut domain = Domain::new(&left, &outer, &right, columns);
            let (right, domain_columns) = domain.push(right)?;
            let on = [domain.null_safe_equalities(&outer, &domain_columns)?, on].concat();
            left.join(if kind == Single { Inner } else { kind }, right, on)
        }
    })
}

fn ready_to_copy(left: Relation, columns: &mut Columns) -> Relation {
    if left.is_worth_sharing() { left.shared_if_large(columns) } else { left }
}

struct Domain<'a> {
    source: &'a Relation,
    outer: &'a [ColumnId],
    columns: &'a mut Columns,
    /// The right side can fail, so it must not be evaluated for values outside the domain.
    is_exact: bool,
}

/// A relation's rows for every value of the domain, and the columns that hold each row's value. It
/// may also have rows for values outside the domain, which no left row will match.
type Pushed = (Relation, Vec<ColumnId>);

type Outputs = Vec<(ColumnId, Scalar)>;

impl<'a> Domain<'a> {
    fn new(
        source: &'a Relation,
        outer: &'a [ColumnId],
        right: &Relation,
        columns: &'a mut Columns,
    ) -> Self {
        let domain = Self { source, outer, columns, is_exact: false };
        let is_exact = right.operators().any(|each| {
            each.expressions().into_iter().any(Scalar::fails_by_row) && domain.is_read_by(each)
        });
        Self { is_exact, ..domain }
    }

    fn is_read_by(&self, relation: &Relation) -> bool {
        relation.free_columns().iter().any(|column| self.outer.contains(column))
    }

    fn fresh(&mut self) -> Vec<ColumnId> {
        self.outer.iter().map(|column| self.columns.fresh_like(*column)).collect()
    }

    fn values(&mut self) -> Pushed {
        let mut source = self.source;
        // These operators drop no input row, so their input has the same values and is cheaper to
        // copy.
        loop {
            let (below, passes): (&Relation, bool) = match source {
                Relation::Join {
                    kind: JoinKind::Left | JoinKind::Mark(_), left: input, ..
                }
                | Relation::Window { input, .. } => (input, true),
                Relation::Project { input, outputs } => (
                    input,
                    outputs.iter().all(|(id, value)| {
                        !self.outer.contains(id) || value.as_column() == Some(*id)
                    }),
                ),
                _ => break,
            };
            if !passes || !self.outer.iter().all(|column| below.columns().contains(column)) {
                break;
            }
            source = below;
        }
        // The rest of the query has not dropped its rows from this copy, so it must not fail on them.
        let mut source = source.clone();
        if let Relation::Filter { conditions, .. } = &mut source {
            let is_repeatable =
                |each: &&mut Scalar| !each.reads_clock() && each.volatile_call().is_none();
            conditions
                .iter_mut()
                .filter(is_repeatable)
                .for_each(|each| *each = each.clone().lenient());
        }
        let domain_columns = self.fresh();
        let keys = domain_columns
            .iter()
            .zip(self.outer)
            .map(|(new, old)| (*new, self.columns.scalar(*old).grouped_value()));
        (
            source.project(keys.collect()).aggregate(domain_columns.clone(), Vec::new()),
            domain_columns,
        )
    }

    fn null_safe_equalities(&self, one: &[ColumnId], other: &[ColumnId]) -> Result<Vec<Scalar>> {
        let same = |(one, other): (&ColumnId, &ColumnId)| {
            let pair = [one, other].map(|column| self.columns.scalar(*column));
            // A subquery can give another answer for another form of an equal value.
            if pair[0].has_equal_forms() {
                let same = crate::scalar::Function::Compare(Comparison::Same);
                return Ok(Scalar::apply(same, pair.to_vec(), arrow::datatypes::DataType::Boolean));
            }
            self.columns.scalar(*one).compare(Comparison::Same, self.columns.scalar(*other))
        };
        one.iter().zip(other).map(same).collect()
    }

    fn rename(&self, domain_columns: &[ColumnId], value: &Scalar) -> Scalar {
        value.renumber(&|column| {
            self.outer
                .iter()
                .position(|outer| *outer == column)
                .map_or(column, |at| domain_columns[at])
        })
    }

    /// Groups an aggregate that has no GROUP BY by the domain. Returns the groups, the conditions
    /// that left-join them to `values`, and outputs that supply the results for a value with no
    /// group, such as a count of 0.
    fn group_by_domain(
        &mut self,
        input: Relation,
        calls: Vec<(ColumnId, Aggregate)>,
        values: &[ColumnId],
    ) -> Result<(Relation, Vec<Scalar>, Outputs)> {
        let (input, domain_columns) = self.push(input)?;
        let default = |(column, call): &(ColumnId, Aggregate)| {
            let value = Scalar::coalesce(vec![
                self.columns.scalar(*column),
                Scalar::constant(call.empty_result()?),
            ]);
            Some(value.map(|value| (*column, value)))
        };
        let defaults = calls.iter().filter_map(default).collect::<Result<_>>()?;
        Ok((
            input.aggregate(domain_columns.clone(), calls),
            self.null_safe_equalities(values, &domain_columns)?,
            defaults,
        ))
    }

    fn push(&mut self, relation: Relation) -> Result<Pushed> {
        if !self.is_read_by(&relation) {
            let (values, domain_columns) = self.values();
            return Ok((values.join(JoinKind::Inner, relation, Vec::new()), domain_columns));
        }
        Ok(match relation {
            Relation::Filter { input, mut conditions } => {
                let (input, domain_columns) =
                    match self.domain_from_equalities(&input, &mut conditions) {
                        Some(outputs) => {
                            let domain_columns: Vec<ColumnId> =
                                outputs.iter().map(|(column, _)| *column).collect();
                            (input.extend(outputs, self.columns), domain_columns)
                        }
                        None => self.push(*input)?,
                    };
                (
                    input.filter(
                        conditions.iter().map(|each| self.rename(&domain_columns, each)).collect(),
                    ),
                    domain_columns,
                )
            }
            Relation::Project { input, outputs } => {
                let (input, domain_columns) = self.push(*input)?;
                let outputs = outputs
                    .iter()
                    .map(|(column, value)| (*column, self.rename(&domain_columns, value)));
                (
                    input.project(
                        outputs.chain(self.columns.pass_through(domain_columns.clone())).collect(),
                    ),
                    domain_columns,
                )
            }
            Relation::Aggregate { input, calls, always_has_row: true, .. } => {
                let (values, domain_columns) = self.values();
                let (groups, matches, defaults) =
                    self.group_by_domain(*input, calls, &domain_columns)?;
                (
                    values.join(JoinKind::Left, groups, matches).extend(defaults, self.columns),
                    domain_columns,
                )
            }
            Relation::Aggregate { input, keys, calls, .. } => {
                let (input, domain_columns) = self.push(*input)?;
                (input.aggregate([domain_columns.clone(), keys].concat(), calls), domain_columns)
            }
            Relation::Window { input, mut window, outputs } => {
                let (input, domain_columns) = self.push(*input)?;
                window.partition.extend(&domain_columns);
                (Relation::Window { input: input.into(), window, outputs }, domain_columns)
            }
            Relation::Limit { input, order, offset, count } => {
                let (input, domain_columns) = self.push(*input)?;
                (
                    input.limit_per_partition(
                        domain_columns.clone(),
                        order,
                        offset,
                        count,
                        self.columns,
                    )?,
                    domain_columns,
                )
            }
            Relation::Union { inputs, columns } => {
                let common = self.fresh();
                let mut branch = |input| {
                    let (input, domain_columns) = self.push(input)?;
                    let renamed = common
                        .iter()
                        .zip(domain_columns)
                        .map(|(new, old)| (*new, self.columns.scalar(old)));
                    Ok(input.extend(renamed.collect(), self.columns))
                };
                let inputs = inputs.into_iter().map(&mut branch).collect::<Result<_>>()?;
                (Relation::Union { inputs, columns: [columns, common.clone()].concat() }, common)
            }
            Relation::Join { kind, left, right, on } => self.push_join(kind, *left, *right, on)?,
            Relation::Recursive { .. } => {
                return Err(Error::unsupported(
                    "a recursive query that reads an outer query's columns",
                ));
            }
            passing => {
                let mut domain_columns = Vec::new();
                let pushed = passing.map_inputs(|input| {
                    let pushed;
                    (pushed, domain_columns) = self.push(input)?;
                    Ok(pushed)
                })?;
                (pushed, domain_columns)
            }
        })
    }

    fn push_join(
        &mut self,
        kind: JoinKind,
        left: Relation,
        right: Relation,
        on: Vec<Scalar>,
    ) -> Result<Pushed> {
        let (left, right, domain_columns, other) =
            match (self.is_read_by(&left), self.is_read_by(&right)) {
                (_, false) if kind != JoinKind::Full => self
                    .push(left)
                    .map(|(left, domain_columns)| (left, right, domain_columns, None))?,
                (false, true) if kind == JoinKind::Inner => self
                    .push(right)
                    .map(|(right, domain_columns)| (left, right, domain_columns, None))?,
                _ => {
                    let ((left, domain_columns), (right, other)) =
                        (self.push(left)?, self.push(right)?);
                    (left, right, domain_columns, Some(other))
                }
            };
        let mut conditions =
            self.null_safe_equalities(&domain_columns, other.as_deref().unwrap_or_default())?;
        conditions.extend(on.iter().map(|each| self.rename(&domain_columns, each)));
        let joined = left.join(kind, right, conditions);
        let Some(other) = other.filter(|_| kind == JoinKind::Full) else {
            return Ok((joined, domain_columns));
        };
        let merged = self.fresh();
        let either =
            merged.iter().zip(domain_columns.iter().zip(other)).map(|(new, (left, right))| {
                Ok((
                    *new,
                    Scalar::coalesce(vec![self.columns.scalar(*left), self.columns.scalar(right)])?,
                ))
            });
        Ok((joined.extend(either.collect::<Result<_>>()?, self.columns), merged))
    }

    /// If the conditions equate every domain column to a value of an uncorrelated input, those
    /// values can stand for the domain. The equalities then only say that they are not NULL.
    fn domain_from_equalities(
        &mut self,
        input: &Relation,
        conditions: &mut [Scalar],
    ) -> Option<Outputs> {
        let input_columns = (!self.is_exact && !self.is_read_by(input)).then(|| input.columns())?;
        let find = |outer: &ColumnId| {
            conditions.iter().enumerate().find_map(|(index, condition)| {
                let (one, how @ (Comparison::Equal | Comparison::Same), other) =
                    condition.as_comparison()?
                else {
                    return None;
                };
                let mut ways = [(one, other), (other, one)].into_iter();
                let (_, value) = ways.find(|(column, value)| {
                    column.as_column() == Some(*outer)
                        && value.reads_only(&input_columns)
                        && !value.can_fail()
                })?;
                Some((index, how, value.clone()))
            })
        };
        let found: Vec<_> = self.outer.iter().map(find).collect::<Option<_>>()?;
        let outputs = self.fresh().into_iter().zip(found).map(|(column, (index, how, value))| {
            conditions[index] = if how == Comparison::Same {
                Scalar::constant(true)
            } else {
                value.clone().not_null_test()
            };
            (column, value)
        });
        Some(outputs.collect())
    }
}
