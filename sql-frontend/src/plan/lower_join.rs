//! Every kind of join, from inner joins, DISTINCT and subtraction.
//!
//! The rows of one side that have a match are that side joined to the distinct values that
//! matched. The rows without one are the side minus those. An outer join pads them with NULLs and
//! adds them to the inner join.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::Join;

use super::lower::fields_of;
use super::{JoinInput, NodeId, Operator, Plan, Scalar};
use crate::{Error, Result};

struct Side {
    /// The side's rows, with a column added for each computed key.
    input: JoinInput,
    /// How many columns it had before that.
    width: usize,
    /// Where its columns start in the inner join.
    offset: usize,
}

struct InnerJoin {
    sides: [Side; 2],
    nulls_match: bool,
    /// The condition beside the keys, over the inner join's columns.
    residual: Option<Scalar>,
    /// The pairs that pass keys and condition.
    pairs: NodeId,
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

impl Plan {
    pub(super) fn lower_join(&mut self, join: &Join) -> Result<NodeId> {
        if join.null_aware {
            return Err(Error::unsupported("NOT IN with a subquery in a dynamic table"));
        }
        let inner = self.inner_join(join)?;
        let padded_sides: &[usize] = match join.join_type {
            JoinType::Inner => &[],
            JoinType::Left => &[LEFT],
            JoinType::Right => &[RIGHT],
            JoinType::Full => &[LEFT, RIGHT],
            JoinType::LeftSemi => return Ok(self.matched(&inner, LEFT)),
            JoinType::RightSemi => return Ok(self.matched(&inner, RIGHT)),
            JoinType::LeftAnti => return Ok(self.unmatched(&inner, LEFT)),
            JoinType::RightAnti => return Ok(self.unmatched(&inner, RIGHT)),
            other => return Err(Error::unsupported(format!("a {other} join in a dynamic table"))),
        };
        let mut inputs = vec![self.select(inner.pairs, inner.own_columns())];
        let fields = fields_of(&join.schema);
        for &side in padded_sides {
            let start = if side == LEFT { 0 } else { inner.sides[LEFT].width };
            let own = start..start + inner.sides[side].width;
            let output = |column: usize| match own.contains(&column) {
                true => Ok(Scalar::Column(column - start)),
                false => Scalar::null(fields[column].data_type()),
            };
            let outputs = (0..fields.len()).map(output).collect::<Result<_>>()?;
            let unmatched = self.unmatched(&inner, side);
            inputs.push(self.project(unmatched, outputs, fields.clone()));
        }
        Ok(if let [only] = inputs[..] {
            only
        } else {
            self.push(Operator::Union { inputs }, fields)
        })
    }

    fn inner_join(&mut self, join: &Join) -> Result<InnerJoin> {
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().map(|(l, r)| (l, r)).unzip();
        let mut offset = 0;
        let mut side = |logical, keys| -> Result<Side> {
            let node = self.lower_node(logical, &[])?;
            let (node, keys) = self.with_columns(node, logical.schema(), keys)?;
            let width = logical.schema().fields().len();
            let side = Side { input: JoinInput { node, keys }, width, offset };
            offset += self.nodes[node].schema.fields().len();
            Ok(side)
        };
        let sides = [side(&join.left, left_keys)?, side(&join.right, right_keys)?];
        let key_types = |Side { input, .. }: &Side| -> Vec<_> {
            let schema = &self.nodes[input.node].schema;
            input.keys.iter().map(|key| schema.field(*key).data_type().clone()).collect()
        };
        if key_types(&sides[LEFT]) != key_types(&sides[RIGHT]) {
            return Err(Error::unsupported("a join on keys of different types")
                .with_hint("cast both sides to one type".to_owned()));
        }
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let pairs = self.join(sides[LEFT].input.clone(), sides[RIGHT].input.clone(), nulls_match);
        let mut inner = InnerJoin { sides, nulls_match, residual: None, pairs };
        if let Some(condition) = &join.filter {
            let both = join.left.schema().join(join.right.schema())?;
            let columns: Vec<Scalar> = inner.own_columns().map(Scalar::Column).collect();
            let residual = Scalar::from_expr(condition, &both)?.substitute(&columns);
            inner.pairs = self.filter(pairs, residual.clone());
            inner.residual = Some(residual);
        }
        Ok(inner)
    }

    fn join(&mut self, left: JoinInput, right: JoinInput, nulls_match: bool) -> NodeId {
        let fields = [self.fields(left.node), self.fields(right.node)].concat();
        self.push(Operator::Join { left, right, nulls_match }, fields)
    }

    /// The rows of one side that have at least one match, each as often as the side has it.
    fn matched(&mut self, inner: &InnerJoin, side: usize) -> NodeId {
        let Side { input, width, offset } = &inner.sides[side];
        let (values, keys, nulls_match) = match &inner.residual {
            None => {
                let other = &inner.sides[1 - side].input;
                (
                    self.distinct(other.node, other.keys.clone()),
                    input.keys.clone(),
                    inner.nulls_match,
                )
            }
            // Whether a row matches depends on its keys and on what the condition reads of it.
            Some(residual) => {
                let read = residual.columns().into_iter().filter_map(|c| c.checked_sub(*offset));
                let mut keys: Vec<usize> =
                    read.filter(|c| c < width).chain(input.keys.clone()).collect();
                keys.sort_unstable();
                keys.dedup();
                let in_pairs = keys.iter().map(|key| key + offset).collect();
                (self.distinct(inner.pairs, in_pairs), keys, true)
            }
        };
        let values = JoinInput { node: values, keys: (0..keys.len()).collect() };
        let joined = self.join(JoinInput { node: input.node, keys }, values, nulls_match);
        self.select(joined, 0..*width)
    }

    fn unmatched(&mut self, inner: &InnerJoin, side: usize) -> NodeId {
        let all = self.select(inner.sides[side].input.node, 0..inner.sides[side].width);
        let matched = self.matched(inner, side);
        let negated = self.push(Operator::Negate { input: matched }, self.fields(all));
        self.push(Operator::Union { inputs: vec![all, negated] }, self.fields(all))
    }
}

impl InnerJoin {
    /// The inner join's columns without the computed keys.
    fn own_columns(&self) -> impl Iterator<Item = usize> {
        self.sides.iter().flat_map(|side| side.offset..side.offset + side.width)
    }
}
