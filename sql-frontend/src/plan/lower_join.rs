//! Lowers every kind of join to a lookup, or else to inner joins, anti joins, DISTINCT and union.
//!
//! A side's *matched* rows are that side joined to the distinct values that have a match: the other
//! side's keys or, if there are further conditions, the columns of this side that decide a match,
//! taken from the inner join. The values are distinct, so each row keeps its multiplicity, and an anti
//! join with them gives the *unmatched* rows. A semi join is the matched rows, and a mark join both kinds,
//! with a flag. An outer join is the inner join plus the unmatched rows, padded with NULLs.
//!
//! Outside a recursion, inequalities between the sides make the inner join a band join. That finds
//! a superset of the pairs, and the conditions are then tested on each.

use arrow::datatypes::DataType;
use tidewell_types::Result;

use super::lower::{LoweredNode, Lowering};
use super::{Comparison, JoinInput, Lookup, LookupKind, Operator, Scalar};
use crate::optimizer::small_side;
use crate::relation::{ColumnId, JoinKeys, JoinKind, Relation};

#[derive(Clone)]
struct Side {
    /// The side's rows, with a column added for each computed key.
    rows: LoweredNode,
    keys: Vec<ColumnId>,
}

struct InnerJoin {
    sides: [Side; 2],
    nulls_match: bool,
    /// The columns that the conditions other than the keys read. `None` if there are no such
    /// conditions.
    residual_columns: Option<Vec<ColumnId>>,
    /// The pairs that pass keys and conditions.
    pairs: LoweredNode,
}

/// A range condition: `point`, of input `side`, lies between a lower and an upper bound of the
/// other input. Either bound may be missing.
struct Band {
    side: usize,
    point: Scalar,
    bounds: [Option<Scalar>; 2],
}

impl Lowering<'_> {
    pub fn lower_join(
        &mut self,
        kind: JoinKind,
        left: &Relation,
        right: &Relation,
        on: &[Scalar],
    ) -> Result<LoweredNode> {
        if let Some(small) = self.rates.and_then(|rates| small_side(kind, [left, right], on, rates))
        {
            return self.lookup(kind, [left, right], on, small);
        }
        let (inner, side_columns) =
            (self.inner_join([left, right], on)?, [left.columns(), right.columns()]);
        let all = side_columns.concat();
        let mut parts = vec![inner.pairs.clone()];
        match kind {
            JoinKind::Inner | JoinKind::Single => return Ok(self.select(&inner.pairs, &all)),
            JoinKind::Semi => return Ok(self.matched(&inner, 0, &side_columns[0])),
            JoinKind::Anti => return Ok(self.unmatched(&inner, 0, &side_columns[0])),
            JoinKind::Mark(mark) => {
                let halves = [
                    (self.matched(&inner, 0, &side_columns[0]), true),
                    (self.unmatched(&inner, 0, &side_columns[0]), false),
                ];
                let marked = halves.map(|(rows, truth)| {
                    self.project(
                        &rows,
                        [
                            self.columns.pass_through(side_columns[0].clone()),
                            vec![(mark, Scalar::constant(truth))],
                        ]
                        .concat(),
                    )
                });
                return Ok(self.union(&marked, marked[0].columns.clone()));
            }
            JoinKind::Left | JoinKind::Full => {
                for side in 0..=usize::from(kind == JoinKind::Full) {
                    let nulls = side_columns[1 - side].iter().map(|column| {
                        (*column, Scalar::null(self.columns.field(*column).data_type()))
                    });
                    let outputs = self
                        .columns
                        .pass_through(side_columns[side].clone())
                        .into_iter()
                        .chain(nulls)
                        .collect();
                    let unmatched = self.unmatched(&inner, side, &side_columns[side]);
                    parts.push(self.project(&unmatched, outputs));
                }
            }
        }
        Ok(self.union(&parts, all))
    }

    fn sides(&mut self, relations: [&Relation; 2], pairs: &[[Scalar; 2]]) -> Result<[Side; 2]> {
        let [left, right] = [0, 1].map(|side| {
            let rows = self.lower(relations[side])?;
            let (rows, keys) =
                self.with_columns(&rows, pairs.iter().map(|pair| pair[side].clone()));
            Ok::<_, tidewell_types::Error>(Side { rows, keys })
        });
        Ok([left?, right?])
    }

    fn lookup(
        &mut self,
        kind: JoinKind,
        relations: [&Relation; 2],
        on: &[Scalar],
        small: usize,
    ) -> Result<LoweredNode> {
        let [left, right] = relations.map(Relation::columns);
        let JoinKeys { pairs, nulls_match, residual } = JoinKeys::of(on, &left, &right);
        let sides = self.sides(relations, &pairs)?;
        let (input, side) = (&sides[1 - small], &sides[small]);
        let (kind, added, shown) = match kind {
            JoinKind::Semi => (LookupKind::Semi, Vec::new(), Vec::new()),
            JoinKind::Anti => (LookupKind::Anti, Vec::new(), Vec::new()),
            JoinKind::Mark(mark) => (LookupKind::Mark, vec![mark], vec![mark]),
            JoinKind::Left => (LookupKind::Left, side.rows.columns.clone(), right),
            _ => (LookupKind::Inner, side.rows.columns.clone(), right),
        };
        let lookup = Lookup { input: input.input(), side: side.input(), kind, nulls_match };
        let rows =
            self.push(Operator::Lookup(lookup), [input.rows.columns.clone(), added].concat());
        let rows = self.filter(rows, residual);
        Ok(self.select(&rows, &[left, shown].concat()))
    }

    fn inner_join(&mut self, relations: [&Relation; 2], on: &[Scalar]) -> Result<InnerJoin> {
        let side_columns = relations.map(Relation::columns);
        let JoinKeys { pairs, nulls_match, residual } =
            JoinKeys::of(on, &side_columns[0], &side_columns[1]);
        let sides = self.sides(relations, &pairs)?;
        let is_in_loop = sides.iter().any(|side| self.plan.nodes[side.rows.node].is_in_loop);
        let candidates = match band(&residual, &side_columns).filter(|_| !is_in_loop) {
            Some(band) => self.band_join(&sides, band, nulls_match),
            None => self.join(&sides[0], &sides[1], nulls_match),
        };
        let residual_columns =
            (!residual.is_empty()).then(|| residual.iter().flat_map(Scalar::columns).collect());
        Ok(InnerJoin {
            pairs: self.filter_with_clock(candidates, residual)?,
            sides,
            nulls_match,
            residual_columns,
        })
    }

    fn join(&mut self, left: &Side, right: &Side, nulls_match: bool) -> LoweredNode {
        let columns = [&left.rows.columns[..], &right.rows.columns].concat();
        self.push(Operator::Join { left: left.input(), right: right.input(), nulls_match }, columns)
    }

    /// Maps the values to integers in the same order. Different values may get the same integer, so
    /// the caller must test the conditions again. If the band has only an upper bound, the integers
    /// are inverted to make it a lower one.
    fn band_join(
        &mut self,
        sides: &[Side; 2],
        Band { side, point, bounds }: Band,
        nulls_match: bool,
    ) -> LoweredNode {
        let is_inverted = bounds[0].is_none();
        let ordinal = |value: Scalar| {
            let ordinal = Scalar::named("$ordinal", vec![value], DataType::Int64);
            if is_inverted {
                Scalar::named("bitnot", vec![ordinal], DataType::Int64)
            } else {
                ordinal
            }
        };
        // A bound that fails lets every point through, so that the caller's test fails on the pair.
        let ends = bounds.into_iter().flatten().map(ordinal).chain([Scalar::constant(i64::MAX)]);
        let ends =
            ends.zip([i64::MIN, i64::MAX]).map(|(end, far)| end.or_else(Scalar::constant(far)));
        // For the same reason, a point that fails is paired with all the rows that have its keys.
        let position = ordinal(point.clone().or_null());
        let [points, ranges] =
            [(side, vec![position]), (1 - side, ends.collect())].map(|(side, values)| {
                Side {
                    rows: self.with_columns(&sides[side].rows, values).0,
                    keys: sides[side].keys.clone(),
                }
                .input()
            });
        let columns = [&sides[side].rows.columns[..], &sides[1 - side].rows.columns].concat();
        let pairs = self.push(Operator::BandJoin { points, ranges, nulls_match }, columns.clone());
        if !point.fails_by_row() {
            return pairs;
        }
        let rows = self.filter(sides[side].rows.clone(), vec![point.failure().not_null_test()]);
        let failing = Side { rows, keys: sides[side].keys.clone() };
        let failing = self.join(&failing, &sides[1 - side], nulls_match);
        self.union(&[pairs, failing], columns)
    }

    /// One side by what decides whether a row has a match, the values of that which have one, and whether NULL can.
    fn matching_values(&mut self, inner: &InnerJoin, side: usize) -> (Side, Side, bool) {
        let (this, other) = (&inner.sides[side], &inner.sides[1 - side]);
        let (source, source_keys, keys, nulls_match) = match &inner.residual_columns {
            None => (&other.rows, other.keys.clone(), this.keys.clone(), inner.nulls_match),
            // Whether a row matches depends on its keys and on what the conditions read of it.
            Some(residual_columns) => {
                let keys: Vec<ColumnId> = this
                    .rows
                    .columns
                    .iter()
                    .copied()
                    .filter(|c| residual_columns.contains(c) || this.keys.contains(c))
                    .collect();
                (&inner.pairs, keys.clone(), keys, true)
            }
        };
        let copies: Vec<ColumnId> =
            source_keys.iter().map(|column| self.columns.fresh_like(*column)).collect();
        let values = Side {
            rows: self.reduce(source, &source_keys, Vec::new(), false, copies.clone()),
            keys: copies,
        };
        (Side { rows: this.rows.clone(), keys }, values, nulls_match)
    }

    /// The rows of one side that have at least one match, each as often as the side has it.
    fn matched(&mut self, inner: &InnerJoin, side: usize, columns: &[ColumnId]) -> LoweredNode {
        let (this, values, nulls_match) = self.matching_values(inner, side);
        let joined = self.join(&this, &values, nulls_match);
        self.select(&joined, columns)
    }

    fn unmatched(&mut self, inner: &InnerJoin, side: usize, columns: &[ColumnId]) -> LoweredNode {
        let (this, values, nulls_match) = self.matching_values(inner, side);
        // A loop has no anti join, so there the matched rows are subtracted.
        if [&this, &values].iter().any(|side| self.plan.nodes[side.rows.node].is_in_loop) {
            let joined = self.join(&this, &values, nulls_match);
            let matched = self.select(&joined, columns);
            let negated = self.push(Operator::Negate { input: matched.node }, matched.columns);
            return self.union(&[this.rows, negated], columns.to_vec());
        }
        let anti_join =
            Operator::AntiJoin { left: this.input(), right: values.input(), nulls_match };
        let rows = self.push(anti_join, this.rows.columns);
        self.select(&rows, columns)
    }
}

impl Side {
    fn input(&self) -> JoinInput {
        JoinInput { node: self.rows.node, keys: self.rows.positions(&self.keys), is_shared: false }
    }
}

/// Finds a range condition between the sides, preferring one with both bounds.
fn band(conditions: &[Scalar], side_columns: &[Vec<ColumnId>; 2]) -> Option<Band> {
    let mut bands: Vec<Band> = Vec::new();
    let is_of = |value: &Scalar, side: usize| {
        let is_plain = !value.reads_clock()
            && value.volatile_call().is_none()
            && !matches!(value.data_type(), DataType::Interval(_));
        is_plain && !value.columns().is_empty() && value.reads_only(&side_columns[side])
    };
    for condition in conditions {
        let ways = (condition.strict().as_comparison().into_iter())
            .flat_map(|(one, how, other)| [(one, how, other), (other, how.mirrored(), one)]);
        for (point, how, bound) in ways {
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
        }
    }
    bands.into_iter().min_by_key(|band| (band.bounds.contains(&None), band.point.fails_by_row()))
}
