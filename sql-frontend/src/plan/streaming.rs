//! Finds the part of a plan that treats each stored row on its own, and so keeps none of them.

use std::collections::BTreeSet;

use super::{Lookup, NodeId, Operator, Plan, TableId};

impl Operator {
    /// The inputs whose rows pass through it, which leaves out a lookup's small side.
    pub fn streamed_inputs(&self) -> Vec<NodeId> {
        match self {
            Self::Lookup(lookup) => vec![lookup.input.node],
            other => other.inputs(),
        }
    }
}

impl Plan {
    /// For each node, whether it is a scan, or treats each row of such nodes on its own.
    pub fn streamed(&self) -> Vec<bool> {
        let mut streamed: Vec<bool> = Vec::new();
        for node in &self.nodes {
            let is_stateless = matches!(
                node.operator,
                Operator::Scan { .. }
                    | Operator::Filter { .. }
                    | Operator::Project { .. }
                    | Operator::Union { .. }
                    | Operator::Negate { .. }
                    | Operator::Unnest { .. }
                    | Operator::Repeat { .. }
                    | Operator::Lookup(_)
            );
            streamed.push(is_stateless && node.operator.inputs().iter().all(|it| streamed[*it]));
        }
        streamed
    }

    /// Inner ones come first.
    pub fn lookups(&self) -> impl Iterator<Item = (NodeId, &Lookup)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match &node.operator {
            Operator::Lookup(lookup) => Some((id, lookup)),
            _ => None,
        })
    }

    /// For each node, whether it is one of `ends`, or is reached from those by `inputs`.
    pub fn upstream(
        &self,
        ends: impl IntoIterator<Item = NodeId>,
        inputs: fn(&Operator) -> Vec<NodeId>,
    ) -> Vec<bool> {
        let (mut is_reached, mut pending) = (vec![false; self.nodes.len()], Vec::from_iter(ends));
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut is_reached[node], true) {
                pending.extend(inputs(&self.nodes[node].operator));
            }
        }
        is_reached
    }

    /// The tables that a node's rows come from.
    pub fn tables_below(&self, node: NodeId) -> BTreeSet<TableId> {
        let below = self.nodes.iter().zip(self.upstream([node], Operator::inputs));
        let table = |(node, is_below): (&super::Node, bool)| match node.operator {
            Operator::Scan { table, .. } if is_below => Some(table),
            _ => None,
        };
        below.filter_map(table).collect()
    }

    /// The scan that a streamed node's column is copied from, and its position there.
    pub fn stored_column(&self, node: NodeId, column: usize) -> Option<(NodeId, usize)> {
        match &self.nodes[node].operator {
            Operator::Scan { .. } => Some((node, column)),
            Operator::Filter { input, .. } => self.stored_column(*input, column),
            Operator::Project { input, outputs } => {
                self.stored_column(*input, outputs[column].as_column()?)
            }
            Operator::Lookup(Lookup { input, .. })
                if column < self.nodes[input.node].schema.fields().len() =>
            {
                self.stored_column(input.node, column)
            }
            _ => None,
        }
    }

    /// Whether the result has about a row for each stored row, of tables that only grow.
    /// A copy of such a result costs much, and storage can give it just as well.
    pub fn is_copy_of_appends(&self, only_grows: impl Fn(TableId) -> bool) -> bool {
        let mut is_as_large: Vec<bool> = Vec::new();
        for node in &self.nodes {
            is_as_large.push(match &node.operator {
                Operator::Scan { table, .. } if !only_grows(*table) => return false,
                Operator::ClockFilter(_) | Operator::Recursive { .. } => return false,
                Operator::Scan { .. } => true,
                Operator::Reduce(_) => false,
                Operator::Window { window, .. } if window.top.is_some() => false,
                other => other.streamed_inputs().iter().any(|input| is_as_large[*input]),
            });
        }
        is_as_large[self.result()]
    }
}
