//! Every kind of join, from inner joins, DISTINCT and subtraction.
//!
//! The rows of one side that have a match are that side joined to the distinct values that
//! matched. The rows without one are the side minus those. An outer join pads them with NULLs and
//! adds them to the inner join.

use arrow::datatypes::DataType;
use tidewell_types::Result;

use super::lower::{Lowering, Rows};
use super::{Comparison, JoinInput, Operator, Scalar};
use crate::relation::{ColumnId, JoinKeys, JoinKind, Relation};

#[derive(Clone)]
struct Side {
    /// The side's rows, with a column added for each computed key.
    rows: Rows,
    keys: Vec<ColumnId>,
}

struct InnerJoin {
    sides: [Side; 2],
    nulls_match: bool,
    /// What the conditions beside the keys read, if there are any.
    tested: Option<Vec<ColumnId>>,
    /// The pairs that pass keys and conditions.
    pairs: Rows,
}

/// A value of one side that the conditions hold between values of the other.
struct Band {
    side: usize,
    point: Scalar,
    bounds: [Option<Scalar>; 2],
}

impl Lowering<'_> {
    pub fn lower_join(
        &mut self,
        kind: JoinKind,
        [left, right]: [&Relation; 2],
        on: &[Scalar],
    ) -> Result<Rows> {
        let (inner, own) = (self.inner_join([left, right], on)?, [left.columns(), right.columns()]);
        let all = own.concat();
        let mut parts = vec![inner.pairs.clone()];
        match kind {
            JoinKind::Inner | JoinKind::Single => return Ok(self.select(&inner.pairs, &all)),
            JoinKind::Semi => return Ok(self.matched(&inner, 0, &own[0])),
            JoinKind::Anti => return Ok(self.unmatched(&inner, 0, &own[0])),
            JoinKind::Mark(mark) => {
                let halves = [
                    (self.matched(&inner, 0, &own[0]), true),
                    (self.unmatched(&inner, 0, &own[0]), false),
                ];
                let marked = halves.map(|(rows, truth)| {
                    self.project(
                        &rows,
                        [
                            self.columns.passed(own[0].clone()),
                            vec![(mark, Scalar::constant(truth))],
                        ]
                        .concat(),
                    )
                });
                return Ok(self.union(&marked, marked[0].columns.clone()));
            }
            JoinKind::Left | JoinKind::Full => {
                for side in 0..=usize::from(kind == JoinKind::Full) {
                    let nulls = own[1 - side].iter().map(|column| {
                        (*column, Scalar::null(self.columns.field(*column).data_type()))
                    });
                    let outputs =
                        self.columns.passed(own[side].clone()).into_iter().chain(nulls).collect();
                    let unmatched = self.unmatched(&inner, side, &own[side]);
                    parts.push(self.project(&unmatched, outputs));
                }
            }
        }
        Ok(self.union(&parts, all))
    }

    fn inner_join(&mut self, relations: [&Relation; 2], on: &[Scalar]) -> Result<InnerJoin> {
        let own = relations.map(Relation::columns);
        let JoinKeys { pairs, nulls_match, residual } = JoinKeys::of(on, &own[0], &own[1]);
        let [left, right] = [0, 1].map(|side| {
            let rows = self.lower(relations[side])?;
            let (rows, keys) =
                self.with_columns(&rows, pairs.iter().map(|pair| pair[side].clone()));
            Ok::<_, tidewell_types::Error>(Side { rows, keys })
        });
        let sides = [left?, right?];
        let is_in_loop = sides.iter().any(|side| self.plan.nodes[side.rows.node].is_in_loop);
        let candidates = match band(&residual, &own).filter(|_| !is_in_loop) {
            Some(band) => self.band_join(&sides, band, nulls_match),
            None => self.join(&sides[0], &sides[1], nulls_match),
        };
        let tested =
            (!residual.is_empty()).then(|| residual.iter().flat_map(Scalar::columns).collect());
        Ok(InnerJoin {
            pairs: self.filter_with_clock(candidates, residual)?,
            sides,
            nulls_match,
            tested,
        })
    }

    fn join(&mut self, left: &Side, right: &Side, nulls_match: bool) -> Rows {
        let columns = [&left.rows.columns[..], &right.rows.columns].concat();
        self.push(Operator::Join { left: left.input(), right: right.input(), nulls_match }, columns)
    }

    /// Values become integers that keep their order, if not every difference; the conditions are
    /// tested again afterwards. A band with only an upper bound is turned over.
    fn band_join(
        &mut self,
        sides: &[Side; 2],
        Band { side, point, bounds }: Band,
        nulls_match: bool,
    ) -> Rows {
        let is_turned = bounds[0].is_none();
        let ordinal = |value: Scalar| {
            let ordinal = Scalar::named("$ordinal", vec![value], DataType::Int64);
            if is_turned {
                Scalar::named("bitnot", vec![ordinal], DataType::Int64)
            } else {
                ordinal
            }
        };
        let ends =
            bounds.into_iter().flatten().map(ordinal).chain([Scalar::constant(i64::MAX)]).take(2);
        let [points, ranges] =
            [(side, vec![ordinal(point)]), (1 - side, ends.collect())].map(|(side, values)| {
                Side {
                    rows: self.with_columns(&sides[side].rows, values).0,
                    keys: sides[side].keys.clone(),
                }
                .input()
            });
        let columns = [&sides[side].rows.columns[..], &sides[1 - side].rows.columns].concat();
        self.push(Operator::BandJoin { points, ranges, nulls_match }, columns)
    }

    /// The rows of one side that have at least one match, each as often as the side has it.
    fn matched(&mut self, inner: &InnerJoin, side: usize, columns: &[ColumnId]) -> Rows {
        let (own, other) = (&inner.sides[side], &inner.sides[1 - side]);
        let (source, theirs, keys, nulls_match) = match &inner.tested {
            None => (&other.rows, other.keys.clone(), own.keys.clone(), inner.nulls_match),
            // Whether a row matches depends on its keys and on what the conditions read of it.
            Some(tested) => {
                let keys: Vec<ColumnId> = own
                    .rows
                    .columns
                    .iter()
                    .copied()
                    .filter(|c| tested.contains(c) || own.keys.contains(c))
                    .collect();
                (&inner.pairs, keys.clone(), keys, true)
            }
        };
        let copies: Vec<ColumnId> =
            theirs.iter().map(|column| self.columns.like(*column)).collect();
        let values = Side {
            rows: self.reduce(source, &theirs, Vec::new(), false, copies.clone()),
            keys: copies,
        };
        let joined = self.join(&Side { rows: own.rows.clone(), keys }, &values, nulls_match);
        self.select(&joined, columns)
    }

    fn unmatched(&mut self, inner: &InnerJoin, side: usize, columns: &[ColumnId]) -> Rows {
        let matched = self.matched(inner, side, columns);
        let negated = self.push(Operator::Negate { input: matched.node }, matched.columns);
        self.union(&[inner.sides[side].rows.clone(), negated], columns.to_vec())
    }
}

impl Side {
    fn input(&self) -> JoinInput {
        JoinInput { node: self.rows.node, keys: self.rows.positions(&self.keys), is_shared: false }
    }
}

/// A band with both its bounds if there is one, and else any inequality between the sides.
fn band(conditions: &[Scalar], own: &[Vec<ColumnId>; 2]) -> Option<Band> {
    let mut bands: Vec<Band> = Vec::new();
    let is_of = |value: &Scalar, side: usize| {
        let is_plain = !value.reads_clock()
            && value.volatile_call().is_none()
            && !matches!(value.data_type(), DataType::Interval(_));
        is_plain && !value.columns().is_empty() && value.reads_only(&own[side])
    };
    // After another kind of condition, one that can fail may be relying on it as its guard.
    let mut may_be_guarded = false;
    for condition in conditions {
        let ways = condition
            .as_comparison()
            .into_iter()
            .flat_map(|(one, how, other)| [(one, how, other), (other, how.mirrored(), one)]);
        let mut is_bound = false;
        for (point, how, bound) in ways.filter(|_| !(may_be_guarded && condition.can_fail())) {
            let end = match how {
                Comparison::Greater | Comparison::AtLeast => 0,
                Comparison::Less | Comparison::AtMost => 1,
                _ => continue,
            };
            let Some(side) = (0..2).find(|side| is_of(point, *side) && is_of(bound, 1 - side))
            else {
                continue;
            };
            let known = bands.iter().position(|band| band.point == *point).unwrap_or_else(|| {
                bands.push(Band { side, point: point.clone(), bounds: [None, None] });
                bands.len() - 1
            });
            bands[known].bounds[end].get_or_insert(bound.clone());
            is_bound = true;
        }
        may_be_guarded |= !is_bound;
    }
    bands.into_iter().min_by_key(|band| band.bounds.contains(&None))
}
