//! Builds a plan's operators. Every choice was made by the planner.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use arrow::array::new_empty_array;
use datafusion::common::ScalarValue;
use tidewell_sql::plan::{JoinInput, Node, NodeId, Operator, Plan};
use tidewell_storage::Timestamp;
use tidewell_types::{Literal, Result};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::core::{ConnectLoop, Enter, Feedback, Input, Leave, Map, OkErr};
use timely::dataflow::operators::{Concat, Concatenate};
use timely::dataflow::{InputHandle, Scope, Stream};

use super::arrangement::Updates;
use super::batch::Update;
use super::chunk::{Chunk, Chunks, Time};
use super::halt::Fatal;
use super::operators::{self, BandSide, ClockInputs, JoinSide, Outcomes, Probed, Prober, Step};
use super::profile::Profiler;
use super::protocol::SharedContext;
use super::rounds::Round;
use super::row::Layout;
use super::streaming::Pipeline;

pub(crate) type DataflowInput<T = Chunk> = InputHandle<Timestamp, CapacityContainerBuilder<Vec<T>>>;

pub(crate) struct Rendered<'scope> {
    /// The input for each exit of the pipeline, and for each clock filter's reread rows.
    pub scans: BTreeMap<NodeId, DataflowInput>,
    /// That for the pipeline's failures, if it can have any.
    pub failed: Option<DataflowInput<Update>>,
    /// Where each refresh is announced.
    pub clock: DataflowInput<()>,
    pub rows: Chunks<'scope>,
    pub failures: Option<Updates<'scope>>,
    pub context: SharedContext,
}

/// The nodes that have been built in one scope: the dataflow's own, or a recursion's.
struct Built<'scope, 'plan, T: Time> {
    scope: Scope<'scope, T>,
    plan: &'plan Plan,
    streams: BTreeMap<NodeId, Chunks<'scope, T>>,
    failures: Vec<Updates<'scope, T>>,
}

struct Renderer<'scope, 'plan> {
    profiler: &'plan mut Profiler,
    built: Built<'scope, 'plan, Timestamp>,
    /// Joins that read one node by one key share its arrangement.
    join_sides: HashMap<(JoinInput, bool), JoinSide<'scope>>,
    /// The first time, at which constants are sent. `None` for a restored dataflow, which has them
    /// already.
    start: Option<Timestamp>,
    scans: BTreeMap<NodeId, DataflowInput>,
    ticks: Stream<'scope, Timestamp, Vec<()>>,
    fatal: Fatal,
    context: SharedContext,
}

pub(crate) fn render<'scope>(
    scope: Scope<'scope, Timestamp>,
    plan: &Plan,
    pipeline: &Pipeline,
    start: Option<Timestamp>,
    profiler: &mut Profiler,
    fatal: Fatal,
) -> Result<Rendered<'scope>> {
    let (clock, ticks) = scope.new_input();
    let mut renderer = Renderer {
        profiler,
        built: Built::new(scope, plan),
        start,
        scans: BTreeMap::new(),
        ticks,
        fatal,
        join_sides: HashMap::new(),
        context: SharedContext::default(),
    };
    for exit in pipeline.exits() {
        let (input, stream) = scope.new_input();
        renderer.scans.insert(exit, input);
        renderer.built.streams.insert(exit, stream);
    }
    let (failed, failures) = pipeline.can_fail().then(|| scope.new_input()).unzip();
    renderer.built.failures.extend(failures);
    let streamed = plan.streamed();
    for (id, node) in
        plan.nodes.iter().enumerate().filter(|(id, it)| !it.is_in_loop && !streamed[*id])
    {
        renderer.profiler.begin(id, scope.worker());
        let stream = renderer.node(id, node)?;
        renderer.built.streams.insert(id, renderer.profiler.counted(id, stream));
    }
    let Renderer { built, scans, context, .. } = renderer;
    Ok(Rendered {
        scans,
        failed,
        clock,
        rows: built.stream(plan.result()),
        failures: (!built.failures.is_empty()).then(|| scope.concatenate(built.failures)),
        context,
    })
}

impl<'scope, 'plan, T: Time> Built<'scope, 'plan, T> {
    fn new(scope: Scope<'scope, T>, plan: &'plan Plan) -> Self {
        Self { scope, plan, streams: BTreeMap::new(), failures: Vec::new() }
    }

    /// The operators that work the same way inside a recursion and outside.
    fn node(&mut self, node: &Node) -> Result<Chunks<'scope, T>> {
        let inputs = node.operator.inputs();
        Ok(match Step::of(node, self.plan)? {
            Some(step) if step.is_plain() => {
                self.stream(inputs[0]).flat_map(move |chunk| step.apply(chunk).flatten())
            }
            Some(step) => {
                let apply = move |chunk| step.apply(chunk);
                self.keep_failures(operators::in_turns(self.stream(inputs[0]), "Step", apply))
            }
            None => {
                assert!(
                    matches!(node.operator, Operator::Union { .. }),
                    "{node:?} is out of place"
                );
                self.scope.concatenate(inputs.iter().map(|input| self.stream(*input)))
            }
        })
    }

    fn stream(&self, node: NodeId) -> Chunks<'scope, T> {
        self.streams[&node].clone()
    }

    fn keep_failures(&mut self, outcomes: Outcomes<'scope, T>) -> Chunks<'scope, T> {
        let (rows, failures) = outcomes.ok_err(|outcome| outcome);
        self.failures.push(failures);
        rows
    }

    fn keyed(&self, input: &JoinInput, nulls_match: bool) -> Result<(Chunks<'scope, T>, Layout)> {
        let schema = &self.plan.nodes[input.node].schema;
        operators::keyed(self.stream(input.node), schema, &input.keys, nulls_match)
    }
}

impl<'scope> Renderer<'scope, '_> {
    fn join_side(&mut self, input: &JoinInput, nulls_match: bool) -> Result<JoinSide<'scope>> {
        let side = match self.join_sides.entry((input.clone(), nulls_match)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(JoinSide::new(self.built.keyed(input, nulls_match)?))
            }
        };
        Ok(side.clone())
    }

    fn node(&mut self, id: NodeId, node: &Node) -> Result<Chunks<'scope>> {
        let (scope, plan, fatal) = (self.built.scope, self.built.plan, self.fatal.clone());
        let (schema, stream) = (
            |input: &NodeId| &plan.nodes[*input].schema,
            |input: &NodeId| self.built.stream(*input),
        );
        let outcomes = match &node.operator {
            Operator::Constant { rows } => {
                let start = self.start.filter(|_| scope.index() == 0);
                let rows = start.map(|start| constant(node, rows, start)).transpose()?;
                return Ok(operators::once(scope, rows.map(|rows| (rows.time, rows))));
            }
            Operator::BandJoin { points, ranges, nulls_match } => {
                let side = |side: &JoinInput, ends| {
                    BandSide::new(
                        stream(&side.node),
                        schema(&side.node),
                        &side.keys,
                        *nulls_match,
                        ends,
                    )
                };
                return Ok(operators::band_join(
                    side(points, 1)?,
                    side(ranges, 2)?,
                    node.schema.clone(),
                ));
            }
            Operator::Reduce(reduce) if reduce.aggregates.is_empty() && !reduce.always_has_row => {
                return operators::distinct(
                    stream(&reduce.input),
                    schema(&reduce.input),
                    &reduce.keys,
                );
            }
            Operator::Reduce(reduce) => operators::reduce(
                stream(&reduce.input),
                schema(&reduce.input),
                &node.schema,
                reduce,
                self.start,
            )?,
            Operator::Window { input, window } => {
                operators::window(stream(input), schema(input), &node.schema, window, fatal)?
            }
            Operator::ClockFilter(filter) => {
                let (input_handle, reread) = scope.new_input();
                let inputs =
                    ClockInputs { input: stream(&filter.input), reread, ticks: self.ticks.clone() };
                self.scans.insert(id, input_handle);
                return operators::clock_filter(
                    inputs,
                    id,
                    &node.schema,
                    filter,
                    self.context.clone(),
                    fatal,
                );
            }
            Operator::Join { left, right, .. } if left.is_shared || right.is_shared => {
                return Ok(self.probe(id, [left, right], 0)?.concat(self.probe(
                    id,
                    [left, right],
                    1,
                )?));
            }
            Operator::Join { left, right, nulls_match } => {
                let (left, right) =
                    (self.join_side(left, *nulls_match)?, self.join_side(right, *nulls_match)?);
                return Ok(operators::join(left, right, false, node.schema.clone()));
            }
            Operator::AntiJoin { left, right, nulls_match } => {
                let (keys, all) = (left.keys.clone(), stream(&left.node));
                let (left, right) =
                    (self.join_side(left, *nulls_match)?, self.join_side(right, *nulls_match)?);
                let rows = operators::join(left, right, true, node.schema.clone());
                let with_null_keys = move |chunk| operators::with_null_keys(chunk, &keys);
                return Ok(if *nulls_match {
                    rows
                } else {
                    rows.concat(all.flat_map(with_null_keys))
                });
            }
            Operator::Recursive { base, step, is_distinct } => {
                return self.recursion(id, node, *base, *step, *is_distinct);
            }
            _ => return self.built.node(node),
        };
        Ok(self.built.keep_failures(outcomes))
    }

    /// Joins the changes of side `place` (0 is the left) to the other side.
    fn probe(
        &mut self,
        join: NodeId,
        sides: [&JoinInput; 2],
        place: usize,
    ) -> Result<Chunks<'scope>> {
        let (plan, probing, other) = (self.built.plan, sides[place], sides[1 - place]);
        let probed = match plan.stored_side(other).filter(|_| other.is_shared) {
            Some(side) => Probed::Shared {
                place: (join, 1 - place),
                scan: plan.nodes[side.scan].schema.clone(),
                side,
            },
            None => Probed::Private(self.join_side(other, false)?),
        };
        // Before the first refresh there were no rows.
        let skipped = self.start.filter(|_| plan.is_read_as_before(join, 1 - place));
        let changes = self
            .built
            .stream(probing.node)
            .flat_map(move |chunk: Chunk| (Some(chunk.time) != skipped).then_some(chunk));
        let (changes, layout) =
            operators::keyed(changes, &plan.nodes[probing.node].schema, &probing.keys, false)?;
        let prober = Prober { changes, layout, is_left: place == 0 };
        operators::probe(
            prober,
            probed,
            plan.nodes[join].schema.clone(),
            self.context.clone(),
            self.fatal.clone(),
        )
    }

    fn recursion(
        &mut self,
        recursion_id: NodeId,
        node: &Node,
        base: NodeId,
        step: NodeId,
        is_distinct: bool,
    ) -> Result<Chunks<'scope>> {
        let (outer, plan) = (self.built.scope, self.built.plan);
        let mut needed = std::collections::BTreeSet::from([base, step]);
        for id in (0..=step).rev() {
            if needed.contains(&id) && plan.nodes[id].is_in_loop {
                needed.extend(plan.nodes[id].operator.inputs());
            }
        }
        let (rows, failures) = outer.iterative::<u32, _, _>(|scope| -> Result<_> {
            let mut built = Built::new(scope, plan);
            for id in needed.iter().filter(|id| !plan.nodes[**id].is_in_loop) {
                let entered = self
                    .built
                    .stream(*id)
                    .enter(scope)
                    .map(|chunk: Chunk| chunk.at(|time| Round::new(time, 0)));
                built.streams.insert(*id, entered);
            }
            let (feedback, fed_back) = scope.feedback(Round::new(0, 1));
            let all: Vec<usize> = (0..node.schema.fields().len()).collect();
            let rows = operators::consolidate(
                built.stream(base).concat(fed_back),
                &node.schema,
                &all,
                is_distinct,
            )?;
            let rows = operators::limit_recursion(rows, self.fatal.clone());
            for (id, inner) in needed
                .iter()
                .map(|id| (*id, &plan.nodes[*id]))
                .filter(|(_, inner)| inner.is_in_loop)
            {
                self.profiler.begin(id, scope.worker());
                let stream = match &inner.operator {
                    Operator::Previous { .. } => rows.clone(),
                    Operator::Reduce(reduce) => operators::consolidate(
                        built.stream(reduce.input),
                        &plan.nodes[reduce.input].schema,
                        &reduce.keys,
                        true,
                    )?,
                    Operator::Join { left, right, nulls_match } => operators::join_in_loop(
                        [built.keyed(left, *nulls_match)?, built.keyed(right, *nulls_match)?],
                        inner.schema.clone(),
                    ),
                    _ => built.node(inner)?,
                };
                built.streams.insert(id, self.profiler.counted(id, stream));
            }
            self.profiler.begin(recursion_id, scope.worker());
            built
                .stream(step)
                .map(|chunk| chunk.at(|time| Round::new(time.outer, time.inner + 1)))
                .connect_loop(feedback);
            let failures = scope
                .concatenate(built.failures)
                .map(|(error, time, diff)| (error, time.outer, diff));
            Ok((rows.map(|chunk| chunk.at(|time| time.outer)).leave(outer), failures.leave(outer)))
        })?;
        self.built.failures.push(failures);
        Ok(rows)
    }
}

fn constant(node: &Node, rows: &[Vec<Literal>], start: Timestamp) -> Result<Chunk> {
    let mut columns = Vec::new();
    for (index, field) in node.schema.fields().iter().enumerate() {
        let values = rows.iter().map(|row| row[index].0.cast_to(field.data_type()));
        columns.push(match rows {
            [] => new_empty_array(field.data_type()),
            _ => ScalarValue::iter_to_array(values.collect::<Result<Vec<_>, _>>()?)?,
        });
    }
    Ok(Chunk::new(start, &node.schema, columns, vec![1; rows.len()].into()))
}
