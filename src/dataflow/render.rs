//! Builds a plan's operators. Every choice was made by the planner.

use std::collections::{BTreeMap, HashMap};

use arrow::array::new_empty_array;
use datafusion::common::ScalarValue;
use tidewell_sql::plan::{JoinInput, Literal, Node, NodeId, Operator, Plan};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::Concatenate;
use timely::dataflow::operators::core::{Input, Map, OkErr, ToStream};
use timely::dataflow::{InputHandle, Scope};

use super::arrangement::Updates;
use super::chunk::{Chunk, Chunks};
use super::operators::{self, JoinSide, Outcomes};
use crate::error::Result;
use crate::storage::Timestamp;

pub type Inlet = InputHandle<Timestamp, CapacityContainerBuilder<Vec<Chunk>>>;

pub struct Rendered<'scope> {
    /// Where each scan is fed.
    pub scans: BTreeMap<NodeId, Inlet>,
    pub rows: Chunks<'scope>,
    pub failures: Updates<'scope>,
}

struct Renderer<'scope, 'plan> {
    scope: Scope<'scope, Timestamp>,
    plan: &'plan Plan,
    /// The first time, at which constants appear.
    start: Timestamp,
    streams: Vec<Chunks<'scope>>,
    scans: BTreeMap<NodeId, Inlet>,
    failures: Vec<Updates<'scope>>,
    /// Joins that read one node by one key share its arrangement.
    join_sides: HashMap<(JoinInput, bool), JoinSide<'scope, Timestamp>>,
}

pub fn render<'scope>(
    scope: Scope<'scope, Timestamp>,
    plan: &Plan,
    start: Timestamp,
) -> Result<Rendered<'scope>> {
    let mut renderer = Renderer {
        scope,
        plan,
        start,
        streams: Vec::new(),
        scans: BTreeMap::new(),
        failures: Vec::new(),
        join_sides: HashMap::new(),
    };
    for (id, node) in plan.nodes.iter().enumerate() {
        let stream = renderer.node(id, node)?;
        renderer.streams.push(stream);
    }
    let rows = renderer.stream(plan.result());
    Ok(Rendered { scans: renderer.scans, rows, failures: scope.concatenate(renderer.failures) })
}

impl<'scope> Renderer<'scope, '_> {
    fn node(&mut self, id: NodeId, node: &Node) -> Result<Chunks<'scope>> {
        let schema = |input: &NodeId| &self.plan.nodes[*input].schema;
        Ok(match &node.operator {
            Operator::Scan { .. } => {
                let (inlet, stream) = self.scope.new_input();
                self.scans.insert(id, inlet);
                stream
            }
            Operator::Constant { rows } => {
                let chunk = self.constant(node, rows)?;
                (self.scope.index() == 0).then_some(chunk).to_stream(self.scope)
            }
            Operator::Filter { input, predicate } => self.keep_failures(operators::filter(
                self.stream(*input),
                schema(input),
                predicate,
            )?),
            Operator::Project { input, outputs } => {
                let schemas = (schema(input), &node.schema);
                self.keep_failures(operators::project(self.stream(*input), schemas, outputs)?)
            }
            Operator::Join { left, right, nulls_match } => {
                let left = self.join_side(left, *nulls_match)?;
                operators::join(left, self.join_side(right, *nulls_match)?, node.schema.clone())
            }
            Operator::Reduce(reduce) if reduce.aggregates.is_empty() && !reduce.always_has_row => {
                operators::distinct(self.stream(reduce.input), schema(&reduce.input), &reduce.keys)?
            }
            Operator::Reduce(reduce) => {
                let (input, schemas) =
                    (self.stream(reduce.input), (&**schema(&reduce.input), &node.schema));
                self.keep_failures(operators::reduce(input, schemas, reduce, self.start)?)
            }
            Operator::Union { inputs } => {
                self.scope.concatenate(inputs.iter().map(|input| self.stream(*input)))
            }
            Operator::Negate { input } => self.stream(*input).map(Chunk::negated),
        })
    }

    fn stream(&self, node: NodeId) -> Chunks<'scope> {
        self.streams[node].clone()
    }

    fn keep_failures(&mut self, outcomes: Outcomes<'scope>) -> Chunks<'scope> {
        let (rows, failures) = outcomes.ok_err(|outcome| outcome);
        self.failures.push(failures);
        rows
    }

    fn join_side(
        &mut self,
        input: &JoinInput,
        nulls_match: bool,
    ) -> Result<JoinSide<'scope, Timestamp>> {
        let name = (input.clone(), nulls_match);
        if !self.join_sides.contains_key(&name) {
            let schema = &self.plan.nodes[input.node].schema;
            let side = JoinSide::new(self.stream(input.node), schema, &input.keys, nulls_match)?;
            self.join_sides.insert(name.clone(), side);
        }
        Ok(self.join_sides[&name].clone())
    }

    fn constant(&self, node: &Node, rows: &[Vec<Literal>]) -> Result<Chunk> {
        let mut columns = Vec::new();
        for (index, field) in node.schema.fields().iter().enumerate() {
            let values = rows.iter().map(|row| row[index].0.cast_to(field.data_type()));
            columns.push(match rows {
                [] => new_empty_array(field.data_type()),
                _ => ScalarValue::iter_to_array(values.collect::<Result<Vec<_>, _>>()?)?,
            });
        }
        Ok(Chunk::new(self.start, &node.schema, columns, vec![1; rows.len()].into()))
    }
}
