//! Derives a unique key of a plan's result, by which a deletion and an insertion are recognised as
//! an update.

use super::{ClockFilter, Lookup, LookupKind, NodeId, Operator, Plan};
use crate::scalar::{Function, Scalar};

impl Plan {
    pub fn unique_key(&self) -> Option<Vec<usize>> {
        self.key_of(self.result())
    }

    fn key_of(&self, node: NodeId) -> Option<Vec<usize>> {
        match &self.nodes[node].operator {
            Operator::Scan { key, .. } => key.clone(),
            Operator::Reduce(reduce) => Some((0..reduce.keys.len()).collect()),
            Operator::Filter { input, .. }
            | Operator::Window { input, .. }
            | Operator::ClockFilter(ClockFilter { input, .. }) => self.key_of(*input),
            Operator::Project { input, outputs } => {
                let kept = |key| outputs.iter().position(|output| output.as_column() == Some(key));
                self.key_of(*input)?.into_iter().map(kept).collect()
            }
            Operator::Lookup(Lookup { input, kind: LookupKind::Semi, .. }) => {
                self.key_of(input.node)
            }
            Operator::Join { left, right, .. }
            | Operator::Lookup(Lookup {
                input: left, side: right, kind: LookupKind::Inner, ..
            }) => {
                // A right key column that is a join key is determined by the left row, so it is
                // left out.
                let width = self.nodes[left.node].schema.fields().len();
                let (mut key, right_key) = (self.key_of(left.node)?, self.key_of(right.node)?);
                key.extend(
                    right_key
                        .into_iter()
                        .filter(|column| !right.keys.contains(column))
                        .map(|column| width + column),
                );
                Some(key)
            }
            Operator::Union { inputs } if inputs[1..].iter().all(|rest| self.only_fails(*rest)) => {
                self.key_of(inputs[0])
            }
            _ => None,
        }
    }

    /// Whether the node never has a row, and is there for the errors that it raises.
    fn only_fails(&self, node: NodeId) -> bool {
        match &self.nodes[node].operator {
            Operator::Project { input, .. } => self.only_fails(*input),
            Operator::Filter { predicate, .. } => predicate.subexpressions().any(
                |part| matches!(part, Scalar::Apply(Function::Not, check, _) if check[0].is_check()),
            ),
            _ => false,
        }
    }
}
