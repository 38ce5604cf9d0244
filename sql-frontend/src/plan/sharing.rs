//! Finds the join inputs that read a stored table directly, so that many dataflows can share one
//! index of it.

use super::{JoinInput, NodeId, Operator, Plan, Scalar, TableId};

/// A scan, perhaps filtered, of which a join reads plain columns.
pub struct StoredSide {
    pub table: TableId,
    pub name: String,
    pub scan: NodeId,
    /// The ids of the scan's columns, and of those that are the join's key.
    pub columns: Vec<u32>,
    pub key: Vec<u32>,
    /// A condition on the scan's columns, which cannot fail.
    pub filter: Option<Scalar>,
    /// For each column of the side, its position in the scan.
    pub outputs: Vec<usize>,
}

impl Plan {
    pub fn stored_side(&self, side: &JoinInput) -> Option<StoredSide> {
        let (mut node, mut filter) = (side.node, None);
        let mut outputs: Vec<usize> = (0..self.nodes[node].schema.fields().len()).collect();
        if let Operator::Project { input, outputs: projected } = &self.nodes[node].operator {
            (node, outputs) =
                (*input, projected.iter().map(Scalar::as_column).collect::<Option<_>>()?);
        }
        if let Operator::Filter { input, predicate } = &self.nodes[node].operator
            && !predicate.can_fail()
        {
            (node, filter) = (*input, Some(predicate.clone()));
        }
        let Operator::Scan { table, name, columns, .. } = &self.nodes[node].operator else {
            return None;
        };
        let key = side.keys.iter().map(|key| columns[outputs[*key]]).collect();
        Some(StoredSide {
            table: *table,
            name: name.clone(),
            scan: node,
            columns: columns.clone(),
            key,
            filter,
            outputs,
        })
    }

    /// Each input that could be shared, with its join and its position in it (0 for the left). A
    /// join that matches NULLs has none, since an index holds no NULL keys. Nor is an input that an anti join keeps anyway.
    pub fn stored_sides(&self) -> Vec<((NodeId, usize), StoredSide)> {
        let mut sides = Vec::new();
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| !node.is_in_loop) {
            if let Operator::Join { left, right, nulls_match: false } = &node.operator
                && !left.keys.is_empty()
            {
                let is_kept = |side: &JoinInput| {
                    self.nodes.iter().any(|other| {
                        matches!(&other.operator, Operator::AntiJoin { left, nulls_match: false, .. } if left == side)
                    })
                };
                let inputs =
                    [left, right].into_iter().enumerate().filter(|(_, side)| !is_kept(side));
                sides.extend(
                    inputs.filter_map(|(place, side)| Some(((id, place), self.stored_side(side)?))),
                );
            }
        }
        sides
    }

    pub fn is_shared(&self, join: NodeId, place: usize) -> bool {
        matches!(&self.nodes[join].operator, Operator::Join { left, right, .. } if [left, right][place].is_shared)
    }

    /// Whether this input is read as it was before a refresh. A join with a shared input reads one
    /// input as it was before the refresh, and the other as it is after.
    pub fn is_read_as_before(&self, join: NodeId, place: usize) -> bool {
        matches!(&self.nodes[join].operator, Operator::Join { right, .. } if right.is_shared == (place == 0))
    }

    /// Sets which of the [`Self::stored_sides`] are shared.
    pub fn share(&mut self, is_shared: impl Fn(&StoredSide) -> bool) {
        for ((join, place), side) in self.stored_sides() {
            if let Operator::Join { left, right, .. } = &mut self.nodes[join].operator {
                [left, right][place].is_shared = is_shared(&side);
            }
        }
    }
}
