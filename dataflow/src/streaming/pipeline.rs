//! Takes each chunk of a feed through the streamed nodes, depth first.
//!
//! Invariant: each node holds at most one chunk's outcomes for each of its inputs, and makes the next only when it is
//! asked. So a row that expands without bound takes bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tidewell_sql::plan::{NodeId, Operator, Plan};
use tidewell_storage::{Batches, Rows, Timestamp};
use tidewell_types::Result;

use super::lookup::LookupStep;
use super::small_sides::KeyTables;
use crate::batch::Update;
use crate::chunk::Chunk;
use crate::feeding::{self, Source};
use crate::operators::{Lazy, Step};
use crate::profile::OperatorMetrics;
use crate::protocol::Feed;

pub(crate) struct Pipeline {
    pub(super) plan: Arc<Plan>,
    stages: Vec<Stage>,
    /// For each node, the streamed nodes that its rows pass through next.
    readers: Vec<Vec<NodeId>>,
    /// The way that changes take.
    pub(super) main: Arc<Route>,
    /// The rows that each node has given, and its nanoseconds.
    meters: Vec<[AtomicU64; 2]>,
    /// Those before the last refresh.
    earlier: Mutex<Vec<[u64; 2]>>,
}

enum Stage {
    /// A scan or a union, or a node that is not streamed.
    Pass,
    Step(Step),
    Lookup(LookupStep),
}

/// The nodes that some rows go through, and those at which they leave.
pub(super) struct Route {
    pub passes: Vec<bool>,
    exits: Vec<bool>,
}

pub(crate) enum Yield {
    /// So many stored rows have been read.
    Read(usize),
    /// They leave at this node.
    Rows(NodeId, Chunk),
    Failure(Update),
}

/// One pass over some feeds.
pub(crate) struct Pass {
    pipeline: Arc<Pipeline>,
    route: Arc<Route>,
    tables: Arc<KeyTables>,
    time: Timestamp,
    input: Batches<(Source, Rows)>,
    stack: Vec<Frame>,
    /// The lookup that old rows are being read for, and their way to it.
    replay: Option<(NodeId, Route)>,
}

struct Frame {
    node: NodeId,
    outcomes: Lazy<Timestamp>,
    /// Its rows are old ones, and no changes.
    is_replay: bool,
}

impl Route {
    pub(super) fn to(ends: &[NodeId], plan: &Plan) -> Self {
        let mut exits = vec![false; plan.nodes.len()];
        ends.iter().for_each(|end| exits[*end] = true);
        Self { passes: plan.upstream(ends.iter().copied(), Operator::streamed_inputs), exits }
    }
}

impl Pipeline {
    pub(crate) fn new(plan: &Arc<Plan>) -> Result<Arc<Self>> {
        let (streamed, mut stages) = (plan.streamed(), Vec::new());
        let (mut readers, mut exits) = (vec![Vec::new(); streamed.len()], vec![plan.result()]);
        for (id, node) in plan.nodes.iter().enumerate() {
            let inputs = node.operator.streamed_inputs();
            if !streamed[id] {
                exits.extend(inputs);
                stages.push(Stage::Pass);
                continue;
            }
            inputs.into_iter().for_each(|input| readers[input].push(id));
            stages.push(match &node.operator {
                Operator::Lookup(lookup) => Stage::Lookup(LookupStep::new(lookup, &node.schema)),
                _ => Step::of(node, plan)?.map_or(Stage::Pass, Stage::Step),
            });
        }
        exits.retain(|node| streamed[*node]);
        let (main, meters) =
            (Route::to(&exits, plan).into(), streamed.iter().map(|_| Default::default()));
        let earlier = Mutex::new(vec![[0; 2]; streamed.len()]);
        Ok(Arc::new(Self {
            plan: plan.clone(),
            stages,
            readers,
            main,
            meters: meters.collect(),
            earlier,
        }))
    }

    /// The streamed nodes that others read, or that give the result.
    pub(crate) fn exits(&self) -> impl Iterator<Item = NodeId> {
        (0..self.stages.len()).filter(|node| self.main.exits[*node])
    }

    pub(crate) fn can_fail(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage, Stage::Step(Step::Evaluate(_))))
    }

    pub(crate) fn pass(
        self: &Arc<Self>,
        feeds: Vec<Feed>,
        time: Timestamp,
        tables: Arc<KeyTables>,
    ) -> Pass {
        self.pass_along(self.main.clone(), feeds, time, tables)
    }

    pub(super) fn pass_along(
        self: &Arc<Self>,
        route: Arc<Route>,
        feeds: Vec<Feed>,
        time: Timestamp,
        tables: Arc<KeyTables>,
    ) -> Pass {
        let (pipeline, input) = (self.clone(), feeding::read(feeds));
        Pass { pipeline, route, tables, time, input, stack: Vec::new(), replay: None }
    }

    fn readings(&self) -> impl Iterator<Item = [u64; 2]> {
        self.meters.iter().map(|meters| meters.each_ref().map(|meter| meter.load(Relaxed)))
    }

    pub(crate) fn start_refresh(&self) {
        self.earlier
            .lock()
            .iter_mut()
            .zip(self.readings())
            .for_each(|(earlier, now)| *earlier = now);
    }

    pub(crate) fn measures(&self, of_last_refresh: bool) -> Vec<OperatorMetrics> {
        let measure = |(now, earlier): ([u64; 2], &[u64; 2])| {
            let [rows, nanos] = [0, 1].map(|at| now[at] - earlier[at] * u64::from(of_last_refresh));
            OperatorMetrics { rows, micros: nanos / 1000, ..OperatorMetrics::default() }
        };
        self.readings().zip(&*self.earlier.lock()).map(measure).collect()
    }

    /// The rows that lookups have given in this refresh.
    pub(crate) fn joined_rows(&self) -> u64 {
        let earlier = self.earlier.lock();
        self.plan.lookups().map(|(id, _)| self.meters[id][0].load(Relaxed) - earlier[id][0]).sum()
    }

    fn charge(&self, node: NodeId, rows: usize, since: Instant) {
        self.meters[node][0].fetch_add(rows as u64, Relaxed);
        self.meters[node][1].fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
    }
}

impl Pass {
    fn read(&mut self) -> Option<Result<Yield>> {
        let started = Instant::now();
        let (Source { node, replays }, rows) = match self.input.next()? {
            Ok(next) => next,
            Err(error) => return Some(Err(error)),
        };
        let (plan, chunk) = (&self.pipeline.plan, Chunk::from_rows(self.time, rows));
        if let Some((id, lookup)) = replays.and_then(|id| plan.lookups().find(|it| it.0 == id))
            && self.replay.as_ref().is_none_or(|(last, _)| *last != id)
        {
            self.replay = Some((id, Route::to(&[lookup.input.node], plan)));
        }
        self.pipeline.charge(node, 0, started);
        let (count, outcomes) = (chunk.len(), Box::new(std::iter::once(Ok(chunk))));
        self.stack.push(Frame { node, outcomes, is_replay: replays.is_some() });
        Some(Ok(Yield::Read(count)))
    }

    /// Hands a node's chunk to its readers, and says whether it leaves there too.
    fn pass_on(&mut self, node: NodeId, chunk: &Chunk, is_replay: bool) -> bool {
        let replay = self.replay.as_ref().filter(|_| is_replay);
        let route = replay.map_or(&*self.route, |(_, route)| route);
        for reader in self.pipeline.readers[node].iter().copied().filter(|it| route.passes[*it]) {
            let outcomes = match &self.pipeline.stages[reader] {
                Stage::Pass => Box::new(std::iter::once(Ok(chunk.clone()))),
                Stage::Step(step) => step.apply(chunk.clone()),
                Stage::Lookup(step) => {
                    step.apply(chunk.clone(), self.tables.side(reader, is_replay))
                }
            };
            self.stack.push(Frame { node: reader, outcomes, is_replay });
        }
        let Some((id, _)) = replay else { return route.exits[node] };
        if let (Stage::Lookup(step), true) = (&self.pipeline.stages[*id], route.exits[node]) {
            let outcomes =
                step.correct(chunk.clone(), &self.tables.changes[id], &self.tables.sides[id]);
            self.stack.push(Frame { node: *id, outcomes, is_replay: false });
        }
        false
    }
}

impl Iterator for Pass {
    type Item = Result<Yield>;

    fn next(&mut self) -> Option<Result<Yield>> {
        loop {
            let Some(frame) = self.stack.last_mut() else { return self.read() };
            let (node, is_replay, started) = (frame.node, frame.is_replay, Instant::now());
            match frame.outcomes.next() {
                None => drop(self.stack.pop()),
                // An old row's failure was counted when the row came.
                Some(Err(_)) if is_replay => {}
                Some(Err(failure)) => return Some(Ok(Yield::Failure(failure))),
                Some(Ok(chunk)) if chunk.len() == 0 => self.pipeline.charge(node, 0, started),
                // The rows that a clock filter reads again go straight to it.
                Some(Ok(chunk))
                    if matches!(
                        self.pipeline.plan.nodes[node].operator,
                        Operator::ClockFilter(_)
                    ) =>
                {
                    return Some(Ok(Yield::Rows(node, chunk)));
                }
                Some(Ok(chunk)) => {
                    self.pipeline.charge(node, chunk.len(), started);
                    if self.pass_on(node, &chunk, is_replay) {
                        return Some(Ok(Yield::Rows(node, chunk)));
                    }
                }
            }
        }
    }
}
