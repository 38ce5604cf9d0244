//! The dataflow plan: a small set of operators, each of which the engine renders mechanically.
//!
//! Everything is decided here, and EXPLAIN prints it. A plan is a list of nodes in which each
//! reads only earlier ones and the last is the result. It is plain data, so that it can be sent to
//! workers, which compile its expressions.

mod explain;
mod lower;
mod lower_join;
mod lower_reduce;
mod scalar;

use std::collections::BTreeSet;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

pub use scalar::{Literal, Scalar};

use crate::functions::Total;

pub type TableId = u64;
/// A node's position in its plan.
pub type NodeId = usize;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub operator: Operator,
    pub schema: SchemaRef,
    /// The node never retracts a row, as long as its tables do not.
    pub append_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operator {
    Scan {
        table: TableId,
        name: String,
        columns: Vec<usize>,
    },
    Constant {
        rows: Vec<Vec<Literal>>,
    },
    Filter {
        input: NodeId,
        predicate: Scalar,
    },
    Project {
        input: NodeId,
        outputs: Vec<Scalar>,
    },
    /// An inner join on equal keys. It gives the left columns, then the right.
    Join {
        left: JoinInput,
        right: JoinInput,
        nulls_match: bool,
    },
    Reduce(Reduce),
    Union {
        inputs: Vec<NodeId>,
    },
    /// Turns insertions into retractions and back, so that a union subtracts.
    Negate {
        input: NodeId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinInput {
    pub node: NodeId,
    pub keys: Vec<usize>,
}

/// One row a group: its keys, then the columns of each aggregate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reduce {
    pub input: NodeId,
    pub keys: Vec<usize>,
    pub aggregates: Vec<Aggregate>,
    /// With no GROUP BY there is a row even when the input has none.
    pub always_has_row: bool,
    pub candidates: Candidates,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Aggregate {
    CountRows,
    Total {
        function: Total,
        column: usize,
        distinct: bool,
    },
    /// These columns of the row that sorts first by them: MIN, MAX and the latest row.
    First {
        order: Vec<SortKey>,
    },
}

/// What a [`Reduce`] remembers for its [`Aggregate::First`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Candidates {
    /// Every distinct value, in order, since the first may be retracted.
    All,
    /// The first so far. This is right only for input that is append-only.
    Best,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Operator {
    pub fn inputs(&self) -> Vec<NodeId> {
        match self {
            Self::Scan { .. } | Self::Constant { .. } => Vec::new(),
            Self::Filter { input, .. }
            | Self::Project { input, .. }
            | Self::Reduce(Reduce { input, .. })
            | Self::Negate { input } => vec![*input],
            Self::Join { left, right, .. } => vec![left.node, right.node],
            Self::Union { inputs } => inputs.clone(),
        }
    }
}

impl Plan {
    pub fn result(&self) -> NodeId {
        self.nodes.len() - 1
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.nodes[self.result()].schema
    }

    /// The tables whose first retraction makes this plan wrong, so that it must be planned again.
    pub fn assumed_append_only(&self) -> BTreeSet<TableId> {
        let mut relied_on = vec![false; self.nodes.len()];
        let mut tables = BTreeSet::new();
        for (id, node) in self.nodes.iter().enumerate().rev() {
            match &node.operator {
                Operator::Scan { table, .. } if relied_on[id] => drop(tables.insert(*table)),
                Operator::Reduce(reduce) if reduce.candidates == Candidates::Best => {
                    relied_on[reduce.input] = true;
                }
                other if relied_on[id] => {
                    other.inputs().into_iter().for_each(|n| relied_on[n] = true)
                }
                _ => {}
            }
        }
        tables
    }

    /// The result's columns that come from its grouping, which is what readers look rows up by.
    pub fn lookup_columns(&self) -> Vec<usize> {
        self.group_columns(self.result())
    }

    fn group_columns(&self, node: NodeId) -> Vec<usize> {
        match &self.nodes[node].operator {
            Operator::Reduce(reduce) => (0..reduce.keys.len()).collect(),
            Operator::Filter { input, .. } => self.group_columns(*input),
            Operator::Project { input, outputs } => (self.group_columns(*input).into_iter())
                .map_while(|key| outputs.iter().position(|output| *output == Scalar::Column(key)))
                .collect(),
            _ => Vec::new(),
        }
    }
}
