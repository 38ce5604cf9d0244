//! Turns each join whose right side reads its left into an ordinary one.
//!
//! The general method is Neumann and Kemper's ("Unnesting Arbitrary Queries", 2015). The *domain*
//! is the distinct values of the left columns that the right side reads. It is joined in at the
//! right side's leaves and carried up through each operator, so that the right side gives its rows
//! for every value at once; the two sides are then joined on those values, NULL matching NULL.

use tidewell_types::{Code, Error, Result};

use crate::relation::{Aggregate, ColumnId, Columns, JoinKind, Relation};
use crate::scalar::{Comparison, Scalar};

/// Copies of a domain's source can multiply, so their size is bounded.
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
    // What is on top of the right side can often move to the join or above it, with no domain.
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
            let outputs = [columns.passed(provided), outputs].concat();
            join(kind, left, *input, Vec::new(), columns)?.project(outputs).filter(on)
        }
        (Inner, Relation::Unnest { input, list, element }) => Relation::Unnest {
            input: join(kind, left, *input, Vec::new(), columns)?.into(),
            list,
            element,
        }
        .filter(on),
        (Inner | Single, Relation::Aggregate { input, calls, always_has_row: true, .. }) => {
            let mut domain = Domain { source: &left, outer: &outer, columns };
            let (groups, matches, defaults) = domain.groups(*input, calls, &outer)?;
            left.join(JoinKind::Left, groups, matches).extend(defaults, columns).filter(on)
        }
        (_, right) => {
            let mut domain = Domain { source: &left, outer: &outer, columns };
            let (right, carried) = domain.push(right)?;
            let on = [domain.matching(&outer, &carried)?, on].concat();
            left.join(if kind == Single { Inner } else { kind }, right, on)
        }
    })
}

struct Domain<'a> {
    source: &'a Relation,
    outer: &'a [ColumnId],
    columns: &'a mut Columns,
}

/// A relation for every value of the domain, and the columns that say which value a row is for.
/// It may also have rows for values outside the domain, which no left row will match.
type Pushed = (Relation, Vec<ColumnId>);
type Outputs = Vec<(ColumnId, Scalar)>;

impl Domain<'_> {
    fn is_read_by(&self, relation: &Relation) -> bool {
        relation.free_columns().iter().any(|column| self.outer.contains(column))
    }

    fn fresh(&mut self) -> Vec<ColumnId> {
        self.outer.iter().map(|column| self.columns.like(*column)).collect()
    }

    fn values(&mut self) -> Pushed {
        let mut source = self.source;
        // These keep every row below them, so the values are all there already.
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
        let carried = self.fresh();
        let keys = carried
            .iter()
            .zip(self.outer)
            .map(|(new, old)| (*new, self.columns.scalar(*old).equality_key()));
        (source.clone().project(keys.collect()).aggregate(carried.clone(), Vec::new()), carried)
    }

    fn matching(&self, one: &[ColumnId], other: &[ColumnId]) -> Result<Vec<Scalar>> {
        let same = |(one, other): (&ColumnId, &ColumnId)| {
            self.columns.scalar(*one).compare(Comparison::Same, self.columns.scalar(*other))
        };
        one.iter().zip(other).map(same).collect()
    }

    fn rename(&self, carried: &[ColumnId], value: &Scalar) -> Scalar {
        value.renumber(&|column| {
            self.outer.iter().position(|outer| *outer == column).map_or(column, |at| carried[at])
        })
    }

    /// An aggregate with no GROUP BY, grouped by the domain. Gives how to left-join it to `values`,
    /// and the results for a value that has no group, such as a count of 0.
    fn groups(
        &mut self,
        input: Relation,
        calls: Vec<(ColumnId, Aggregate)>,
        values: &[ColumnId],
    ) -> Result<(Relation, Vec<Scalar>, Outputs)> {
        let (input, carried) = self.push(input)?;
        let default = |(column, call): &(ColumnId, Aggregate)| {
            let value = Scalar::coalesce(vec![
                self.columns.scalar(*column),
                Scalar::constant(call.of_nothing()?),
            ]);
            Some(value.map(|value| (*column, value)))
        };
        let defaults = calls.iter().filter_map(default).collect::<Result<_>>()?;
        Ok((input.aggregate(carried.clone(), calls), self.matching(values, &carried)?, defaults))
    }

    fn push(&mut self, relation: Relation) -> Result<Pushed> {
        if !self.is_read_by(&relation) {
            let (values, carried) = self.values();
            return Ok((values.join(JoinKind::Inner, relation, Vec::new()), carried));
        }
        Ok(match relation {
            Relation::Filter { input, mut conditions } => {
                let (input, carried) = match self.equated(&input, &mut conditions) {
                    Some(outputs) => {
                        let carried: Vec<ColumnId> =
                            outputs.iter().map(|(column, _)| *column).collect();
                        (input.extend(outputs, self.columns), carried)
                    }
                    None => self.push(*input)?,
                };
                (
                    input.filter(
                        conditions.iter().map(|each| self.rename(&carried, each)).collect(),
                    ),
                    carried,
                )
            }
            Relation::Project { input, outputs } => {
                let (input, carried) = self.push(*input)?;
                let outputs =
                    outputs.iter().map(|(column, value)| (*column, self.rename(&carried, value)));
                (
                    input.project(outputs.chain(self.columns.passed(carried.clone())).collect()),
                    carried,
                )
            }
            Relation::Aggregate { input, calls, always_has_row: true, .. } => {
                let (values, carried) = self.values();
                let (groups, matches, defaults) = self.groups(*input, calls, &carried)?;
                (
                    values.join(JoinKind::Left, groups, matches).extend(defaults, self.columns),
                    carried,
                )
            }
            Relation::Aggregate { input, keys, calls, .. } => {
                let (input, carried) = self.push(*input)?;
                (input.aggregate([carried.clone(), keys].concat(), calls), carried)
            }
            Relation::Window { input, mut window, outputs } => {
                let (input, carried) = self.push(*input)?;
                window.partition.extend(&carried);
                (Relation::Window { input: input.into(), window, outputs }, carried)
            }
            Relation::Limit { input, order, offset, count } => {
                let (input, carried) = self.push(*input)?;
                (input.limit_each(carried.clone(), order, offset, count, self.columns)?, carried)
            }
            Relation::Union { inputs, columns } => {
                let common = self.fresh();
                let mut branch = |input| {
                    let (input, carried) = self.push(input)?;
                    let renamed = common
                        .iter()
                        .zip(carried)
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
                let mut carried = Vec::new();
                let pushed = passing.map_inputs(|input| {
                    let pushed;
                    (pushed, carried) = self.push(input)?;
                    Ok(pushed)
                })?;
                (pushed, carried)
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
        let (left, right, carried, other) = match (self.is_read_by(&left), self.is_read_by(&right))
        {
            (_, false) if kind != JoinKind::Full => {
                self.push(left).map(|(left, carried)| (left, right, carried, None))?
            }
            (false, true) if kind == JoinKind::Inner => {
                self.push(right).map(|(right, carried)| (left, right, carried, None))?
            }
            _ => {
                let ((left, carried), (right, other)) = (self.push(left)?, self.push(right)?);
                (left, right, carried, Some(other))
            }
        };
        let mut conditions = self.matching(&carried, other.as_deref().unwrap_or_default())?;
        conditions.extend(on.iter().map(|each| self.rename(&carried, each)));
        let joined = left.join(kind, right, conditions);
        let Some(other) = other.filter(|_| kind == JoinKind::Full) else {
            return Ok((joined, carried));
        };
        let merged = self.fresh();
        let either = merged.iter().zip(carried.iter().zip(other)).map(|(new, (left, right))| {
            Ok((
                *new,
                Scalar::coalesce(vec![self.columns.scalar(*left), self.columns.scalar(right)])?,
            ))
        });
        Ok((joined.extend(either.collect::<Result<_>>()?, self.columns), merged))
    }

    /// If the conditions equate every domain column to a value of an uncorrelated input, those
    /// values can stand for the domain. The equalities then only say that they are not NULL.
    fn equated(&mut self, input: &Relation, conditions: &mut [Scalar]) -> Option<Outputs> {
        let own = (!self.is_read_by(input)).then(|| input.columns())?;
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
                        && value.reads_only(&own)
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
                value.clone().value_test()
            };
            (column, value)
        });
        Some(outputs.collect())
    }
}
