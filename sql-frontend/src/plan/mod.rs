//! The dataflow plan: a small set of operators, each of which the engine renders mechanically.
//!
//! Everything is decided here, and EXPLAIN prints it. A plan is a list of nodes in which each
//! reads only earlier ones and the last is the result. It is plain data, so that it can be sent to
//! workers, which compile its expressions.

mod bounds;
mod explain;
mod growth;
mod key;
mod lower;
mod lower_clock;
mod lower_join;
mod sharing;
mod streaming;
mod time_order;

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};
use tidewell_types::Literal;
use tidewell_types::{Code, Error, Result};

pub use crate::functions::SortKey;
pub use crate::optimizer::ChangeRates;
pub use crate::relation::{Aggregate, Window};
pub use crate::scalar::{Comparison, FAILURE_COLUMN, Scalar};
pub(crate) use bounds::{bounds, bounds_of_rest};
pub(crate) use lower_clock::{ClockComparison, only_grows};
pub use sharing::StoredSide;

pub type TableId = u64;

/// A node's position in its plan.
pub type NodeId = usize;

const MAX_RECURSION_ROUNDS: u32 = 10_000;
const MAX_RECURSION_ROWS: u64 = 10_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub nodes: Vec<Node>,
    /// The dataflow keeps no copy of its result, which is then read from storage.
    pub is_write_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub operator: Operator,
    pub schema: SchemaRef,
    /// The node never retracts a row, as long as its tables do not.
    pub append_only: bool,
    /// The node is inside a recursion's step, and depends on the previous round.
    pub is_in_loop: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    /// `columns` are ids, not positions.
    Scan {
        table: TableId,
        name: String,
        columns: Vec<u32>,
        /// The positions of the primary key, if it is all among them.
        key: Option<Vec<usize>>,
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
    /// The left rows whose keys the right lacks. The right has only its keys, each once.
    AntiJoin {
        left: JoinInput,
        right: JoinInput,
        nulls_match: bool,
    },
    Lookup(Lookup),
    /// An inner join on equal keys that keeps only the pairs in which the last column of `points`
    /// lies between the last two of `ranges`. Those three are integers, and are left out of the
    /// result.
    BandJoin {
        points: JoinInput,
        ranges: JoinInput,
        nulls_match: bool,
    },
    Reduce(Reduce),
    /// The input's columns, then one for each call.
    Window {
        input: NodeId,
        window: Window,
    },
    ClockFilter(ClockFilter),
    Union {
        inputs: Vec<NodeId>,
    },
    /// Turns insertions into retractions and back, so that a union subtracts.
    Negate {
        input: NodeId,
    },
    Unnest {
        input: NodeId,
        list: usize,
    },
    Repeat {
        input: NodeId,
        count: usize,
    },
    /// The previous round's rows of the recursion with this name.
    Previous {
        name: usize,
    },
    /// The least fixed point: the smallest collection that equals `base` plus `step` of itself.
    Recursive {
        base: NodeId,
        step: NodeId,
        is_distinct: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinInput {
    pub node: NodeId,
    pub keys: Vec<usize>,
    /// The input is a [`StoredSide`], read from a shared index outside this dataflow.
    pub is_shared: bool,
}

/// A join on equal keys that keeps only its small side, and streams its input past that. Both are
/// [streamed](Plan::streamed), so when the small side changes they can be read again from storage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    pub input: JoinInput,
    pub side: JoinInput,
    pub kind: LookupKind,
    pub nulls_match: bool,
}

/// What a [`Lookup`] gives after the columns of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LookupKind {
    /// The side's columns, for each match.
    Inner,
    /// The same, or NULLs for a row with no match.
    Left,
    /// Nothing, and only for a row with a match.
    Semi,
    /// Nothing, and only for a row with none.
    Anti,
    /// Whether the row has a match.
    Mark,
}

/// One row a group: its keys, then the columns of each aggregate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduce {
    pub input: NodeId,
    pub keys: Vec<usize>,
    pub aggregates: Vec<Aggregate>,
    /// With no GROUP BY there is a row even when the input has none.
    pub always_has_row: bool,
    pub candidates: Candidates,
}

/// What a [`Reduce`] remembers for its [`Aggregate::First`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Candidates {
    /// Every distinct value, in order, since the first may be retracted.
    All,
    /// The first so far. This is right only for input that is append-only.
    Best,
}

/// Keeps the rows whose `column` compares with `bound`, a function of the clock, by an inequality.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockFilter {
    pub input: NodeId,
    pub column: usize,
    pub keeps: Comparison,
    pub bound: Scalar,
    /// The bound never goes back, so a row that it has passed can be forgotten.
    pub only_advances: bool,
    /// Its input is a scan, so the rows that the bound is about to reach can be read again and need
    /// not be kept until then.
    pub rereads: bool,
}

impl ClockFilter {
    /// Whether the rows from the bound on are the ones that pass.
    pub fn keeps_later(&self) -> bool {
        matches!(self.keeps, Comparison::Greater | Comparison::AtLeast)
    }
}

/// Fails if a recursion has exceeded its limit of rounds or rows.
pub fn check_recursion(round: u32, rows: u64) -> Result<()> {
    if round <= MAX_RECURSION_ROUNDS && rows <= MAX_RECURSION_ROWS {
        return Ok(());
    }
    let message = format!(
        "a recursive query has passed its limit of {MAX_RECURSION_ROUNDS} rounds or {MAX_RECURSION_ROWS} rows"
    );
    Err(Error::new(Code::TooComplex, message).with_hint(
        "give it a condition that ends it, or use UNION if the data has cycles".to_owned(),
    ))
}

impl Operator {
    pub fn inputs(&self) -> Vec<NodeId> {
        self.clone().inputs_mut().into_iter().map(|input| *input).collect()
    }

    fn inputs_mut(&mut self) -> Vec<&mut NodeId> {
        match self {
            Self::Scan { .. } | Self::Constant { .. } | Self::Previous { .. } => Vec::new(),
            Self::Filter { input, .. }
            | Self::Project { input, .. }
            | Self::Reduce(Reduce { input, .. })
            | Self::Window { input, .. }
            | Self::ClockFilter(ClockFilter { input, .. })
            | Self::Negate { input }
            | Self::Unnest { input, .. }
            | Self::Repeat { input, .. } => vec![input],
            Self::Join { left, right, .. }
            | Self::AntiJoin { left, right, .. }
            | Self::Lookup(Lookup { input: left, side: right, .. })
            | Self::BandJoin { points: left, ranges: right, .. } => {
                vec![&mut left.node, &mut right.node]
            }
            Self::Recursive { base, step, .. } => vec![base, step],
            Self::Union { inputs } => inputs.iter_mut().collect(),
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

    /// Whether the result can change while no table does.
    pub fn reads_clock(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operator, Operator::ClockFilter(_)))
    }

    /// What it computes from which columns, whatever those are called and whatever has been retracted.
    pub(crate) fn meaning(&self) -> Vec<(Operator, Vec<DataType>)> {
        let normalized = |node: &Node| {
            let mut operator = node.operator.clone();
            match &mut operator {
                Operator::Scan { name, .. } => name.clear(),
                Operator::Previous { name } => *name = 0,
                Operator::Reduce(reduce) => reduce.candidates = Candidates::All,
                _ => {}
            }
            let types = node.schema.fields().iter().map(|field| field.data_type().clone());
            (operator, types.collect())
        };
        self.nodes.iter().map(normalized).collect()
    }

    /// Fails if the plan cannot be maintained incrementally. A dataflow must compute the same value
    /// for a row's retraction as it did for the row.
    pub(crate) fn checked(self) -> Result<Self> {
        for node in &self.nodes {
            let (input, values) = match &node.operator {
                Operator::Filter { input, predicate } => (input, std::slice::from_ref(predicate)),
                Operator::Project { input, outputs } => (input, &outputs[..]),
                Operator::Reduce(reduce) if reduce.aggregates.is_empty() => continue,
                Operator::Reduce(_) | Operator::Window { .. } | Operator::ClockFilter(_)
                    if node.is_in_loop =>
                {
                    let message = "the step of a recursive query compares its rows with the clock, or aggregates a subquery over them";
                    return Err(Error::new(Code::NotIncremental, message));
                }
                _ => continue,
            };
            let shown = |value: &Scalar| {
                value.display(&|column| self.nodes[*input].schema.field(column).name().clone())
            };
            if let Some(name) = values.iter().find_map(Scalar::volatile_call) {
                return Err(Error::new(
                    Code::NotIncremental,
                    format!("{}() gives another value each time", name.to_uppercase()),
                ));
            }
            if let Some(value) = values.iter().find(|value| value.reads_clock()) {
                let message = format!(
                    "{} changes with the clock, and is not a comparison of a row with it",
                    shown(value)
                );
                return Err(Error::new(Code::NotIncremental, message));
            }
        }
        Ok(self)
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
                .map_while(|key| outputs.iter().position(|output| output.as_column() == Some(key)))
                .collect(),
            _ => Vec::new(),
        }
    }
}
