//! Measures each node of a plan on one worker: the rows that it gives, its time, and its state.
//!
//! Timely numbers operators in the order in which they are built, so a node owns the numbers from
//! where it began to where the next did.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewell_sql::plan::{NodeId, Operator, Plan};
use tidewell_storage::clock::micros;
use timely::dataflow::operators::core::Map;
use timely::logging::{StartStop, TimelyEvent, TimelyEventBuilder};
use timely::worker::Worker;

use super::batch::Size;
use super::chunk::{Chunks, Time};

type Gauge = Box<dyn Fn() -> Size>;

thread_local! {
    /// The arrangements that have been built since the last node began.
    static UNCLAIMED: RefCell<Vec<Gauge>> = RefCell::default();
}

/// Stored as JSON with a slow refresh, so its fields keep their names.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct OperatorMetrics {
    pub rows: u64,
    /// Summed over the workers.
    pub micros: u64,
    pub state_rows: u64,
    pub state_bytes: u64,
}

/// The usage that a dataflow's quotas limit.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub state: Size,
    /// The rows that joins have produced in the current refresh.
    pub joined_rows: u64,
}

/// Has an entry for each node, and a last one for the arrangement of the result.
pub(crate) struct Profiler {
    nodes: Vec<Node>,
    /// Each operator number at which a node's run of operators starts.
    starts: Vec<(usize, NodeId)>,
}

#[derive(Default)]
struct Node {
    rows: Rc<Cell<u64>>,
    time: Duration,
    /// The rows and time before the last refresh.
    earlier: (u64, Duration),
    gauges: Vec<Gauge>,
    is_join: bool,
}

pub(crate) fn register_gauge(gauge: Gauge) {
    UNCLAIMED.with_borrow_mut(|gauges| gauges.push(gauge));
}

impl Profiler {
    pub(crate) fn new(plan: &Plan) -> Self {
        UNCLAIMED.take();
        let are_joins = (plan.nodes.iter())
            .map(|node| matches!(node.operator, Operator::Join { .. } | Operator::BandJoin { .. }));
        Self {
            nodes: are_joins
                .chain([false])
                .map(|is_join| Node { is_join, ..Node::default() })
                .collect(),
            starts: Vec::new(),
        }
    }

    /// What is built from now on belongs to `node`.
    pub(crate) fn begin(&mut self, node: NodeId, worker: &Worker) {
        if let Some((_, last)) = self.starts.last() {
            self.nodes[*last].gauges.extend(UNCLAIMED.take());
        }
        self.starts.push((worker.peek_identifier(), node));
    }

    pub(crate) fn counted<'scope, T: Time>(
        &self,
        node: NodeId,
        chunks: Chunks<'scope, T>,
    ) -> Chunks<'scope, T> {
        let rows = self.nodes[node].rows.clone();
        chunks.map(move |chunk| {
            rows.set(rows.get() + chunk.len() as u64);
            chunk
        })
    }

    pub(crate) fn charge_operator(&mut self, operator: usize, time: Duration) {
        if let Some((_, node)) =
            self.starts[..self.starts.partition_point(|(start, _)| *start <= operator)].last()
        {
            self.nodes[*node].time += time;
        }
    }

    pub(crate) fn start_refresh(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.earlier = (node.rows.get(), node.time));
    }

    pub(crate) fn usage(&self) -> Usage {
        let joins = self.nodes.iter().filter(|node| node.is_join);
        Usage {
            state: self.nodes.iter().flat_map(|node| &node.gauges).map(|gauge| gauge()).sum(),
            joined_rows: joins.map(|node| node.rows.get() - node.earlier.0).sum(),
        }
    }

    pub(crate) fn measures(&self, of_last_refresh: bool) -> Vec<OperatorMetrics> {
        let measure = |node: &Node| {
            let (rows, time) = if of_last_refresh { node.earlier } else { Default::default() };
            let Size { rows: state_rows, bytes: state_bytes } =
                node.gauges.iter().map(|gauge| gauge()).sum();
            OperatorMetrics {
                rows: node.rows.get() - rows,
                micros: micros(node.time - time),
                state_rows,
                state_bytes,
            }
        };
        self.nodes.iter().map(measure).collect()
    }
}

impl std::ops::AddAssign for OperatorMetrics {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.micros += other.micros;
        self.state_rows += other.state_rows;
        self.state_bytes += other.state_bytes;
    }
}

/// The time that each operator of a worker has run for, without that of the operators inside it.
pub(crate) struct Stopwatch(Rc<RefCell<Vec<(usize, Duration)>>>);

impl Stopwatch {
    pub(crate) fn attach(worker: &Worker) -> Self {
        let laps: Rc<RefCell<Vec<(usize, Duration)>>> = Rc::default();
        let (recorded, mut running, mut last) = (laps.clone(), Vec::new(), Duration::ZERO);
        let listen = move |_: &Duration, events: &mut Option<Vec<(Duration, TimelyEvent)>>| {
            for (time, event) in events.iter().flatten() {
                let TimelyEvent::Schedule(event) = event else { continue };
                let lap = time.saturating_sub(std::mem::replace(&mut last, *time));
                recorded.borrow_mut().extend(running.last().map(|operator| (*operator, lap)));
                match event.start_stop {
                    StartStop::Start => running.push(event.id),
                    StartStop::Stop => drop(running.pop()),
                }
            }
        };
        if let Some(mut register) = worker.log_register() {
            register.insert::<TimelyEventBuilder, _>("timely", listen);
        }
        Self(laps)
    }

    pub(crate) fn take_laps(&self) -> Vec<(usize, Duration)> {
        self.0.take()
    }
}
