//! One timely worker: takes commands, feeds its dataflows a batch at a time, and answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use tidewell_sql::plan::NodeId;
use tidewell_storage::Timestamp;
use tidewell_storage::clock::thread_cpu;
use tidewell_types::Result;
use tidewell_types::cancellation::{Cancellation, answering_to, interruptible};
use tidewell_types::size::bytes_of;
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::Probe;
use timely::worker::Worker;

use super::DataflowSpec;
use super::arrangement::arrange;
use super::backpressure::{Backlogs, HEARTBEAT_INTERVAL, Heartbeats, RETRY_DELAY, may_produce};
use super::batch::Update;
use super::build_context::{BuildContext, Snapshotter};
use super::chunk::is_full;
use super::halt::{Fatal, LaneCancellation};
use super::inbox::Inbox;
use super::merging::DeferredMerges;
use super::operators::first_failure;
use super::output::{Output, Spooling};
use super::pack::pack_updates;
use super::profile::{Profiler, Stopwatch};
use super::protocol::{Answer, Command, DataflowId, LoanId, Reply, Request, SharedContext};
use super::reader::TraceHandle;
use super::render::{DataflowInput, render};
use super::snapshot::{IndexView, Snapshot};
use super::streaming::{Pass, Pipeline, Yield};
use crate::resources::Resources;

/// A refresh reports its progress each time that it has used this much of the processor.
const REPORT_INTERVAL: Duration = Duration::from_millis(20);
/// What a batch counts for in a turn of feeding, however few rows it has.
const LEAST_ROWS: usize = 256;
/// A turn ends after it has read so many rows, even if it has dropped them all.
const READ_ROWS: usize = 1 << 15;

struct Installed {
    /// Timely's name for the dataflow.
    index: usize,
    first_operator: usize,
    scans: BTreeMap<NodeId, DataflowInput>,
    failed: Option<DataflowInput<Update>>,
    clock: DataflowInput<()>,
    pipeline: Arc<Pipeline>,
    cancellation: Cancellation,
    /// It has one of these two.
    output: Option<Output>,
    spooling: Option<Spooling>,
    failures: Option<TraceHandle>,
    fatal: Fatal,
    backlogs: Backlogs,
    context: SharedContext,
    probe: ProbeHandle<Timestamp>,
    profiler: Profiler,
    merging: DeferredMerges,
    snapshotters: Vec<Snapshotter>,
    /// The rows read and the processor time that have not been reported yet.
    unreported: (u64, Duration),
}

struct Refresh {
    time: Timestamp,
    /// `None` once all is fed.
    input: Option<Pass>,
    reply: Reply,
}

struct Dataflows {
    inbox: Inbox,
    worker: usize,
    resources: Arc<Resources>,
    installed: BTreeMap<DataflowId, Installed>,
    by_first_operator: BTreeMap<usize, DataflowId>,
    refreshes: BTreeMap<DataflowId, Refresh>,
    lent: BTreeMap<LoanId, Snapshot>,
}

/// Runs a worker until its lane is cancelled. `thread` is its number within this process.
pub(crate) fn run(
    worker: &mut Worker,
    thread: usize,
    requests: &Receiver<Request>,
    cancellation: &LaneCancellation,
    heartbeats: &Heartbeats,
    resources: Arc<Resources>,
) {
    let (installed, by_first_operator, refreshes, lent) = Default::default();
    let mut dataflows = Dataflows {
        inbox: Inbox::new(requests),
        worker: worker.index(),
        resources,
        installed,
        by_first_operator,
        refreshes,
        lent,
    };
    let stopwatch = Stopwatch::attach(worker);
    heartbeats.attach_to_thread();
    while !cancellation.has_failed() {
        while let Some(request) = dataflows.inbox.take() {
            dataflows.handle(request, worker);
        }
        dataflows.proceed();
        let is_refreshing = !dataflows.refreshes.is_empty();
        let wait = match dataflows.refreshes.values().any(|refresh| refresh.input.is_some()) {
            true if may_produce() => Some(Duration::ZERO),
            true => Some(RETRY_DELAY),
            false => is_refreshing.then_some(HEARTBEAT_INTERVAL),
        };
        heartbeats.set_active(thread, is_refreshing);
        let cpu = thread_cpu();
        worker.step_or_park(wait);
        heartbeats.beat(thread);
        dataflows.charge(stopwatch.take_laps(), thread_cpu() - cpu);
    }
}

impl Dataflows {
    fn handle(
        &mut self,
        Request { dataflow: id, command, reply: answer }: Request,
        worker: &mut Worker,
    ) {
        match (command, self.installed.get_mut(&id)) {
            (Command::Install { plan, start, index_key, saved, spool }, _) => {
                let cancellation = self.inbox.cancellation_of(id);
                let spec = DataflowSpec { plan, index_key, start, saved, spool, input_rows: 0 };
                match install(worker, spec, &self.resources, cancellation) {
                    Ok(installed) => {
                        let outcome =
                            installed.fatal.get().map_or(Answer::Installed, Answer::Broken);
                        self.by_first_operator.insert(installed.first_operator, id);
                        self.installed.insert(id, installed);
                        answer(outcome);
                    }
                    Err(error) => answer(Answer::Broken(error)),
                }
            }
            (Command::Refresh { mut context, feeds, tables }, Some(dataflow)) => {
                let time = context.time;
                for (place, (loan, columns)) in std::mem::take(&mut context.loans) {
                    let snapshot = self.lent.get(&loan).expect("the engine holds the loan").clone();
                    context.indexes.insert(place, IndexView { snapshot, columns, loan: None });
                }
                dataflow.context.replace(context);
                dataflow.profiler.start_refresh();
                dataflow.pipeline.start_refresh();
                dataflow.advance_to(time);
                dataflow.clock.send(());
                let input = Some(dataflow.pipeline.pass(feeds, time, tables));
                self.refreshes.insert(id, Refresh { time, input, reply: answer });
            }
            (Command::Publish { time, since }, Some(dataflow)) => {
                dataflow.output.iter_mut().for_each(|output| output.publish(time, since))
            }
            (Command::Profile { of_last_refresh }, Some(dataflow)) => answer(Answer::Profile({
                let mut all = dataflow.profiler.measures(of_last_refresh);
                let streamed = dataflow.pipeline.measures(of_last_refresh);
                all.iter_mut().zip(streamed).for_each(|(sum, more)| *sum += more);
                all
            })),
            (Command::Hold, Some(dataflow)) => {
                let arrangements = dataflow.snapshotters.iter().map(|hold| hold()).collect();
                answer(Answer::Held { worker: self.worker, arrangements })
            }
            (Command::Output, Some(dataflow)) => {
                answer(dataflow.output.as_ref().expect("the plan keeps it").whole())
            }
            (Command::Lend(time), Some(index)) => self.lent.extend(
                index
                    .output
                    .iter()
                    .flat_map(Output::snapshot)
                    .map(|snapshot| ((id, time), snapshot)),
            ),
            (Command::Forget(time), _) => drop(self.lent.remove(&(id, time))),
            (Command::Drop, Some(dataflow)) => {
                let index = dataflow.index;
                self.by_first_operator.remove(&dataflow.first_operator);
                self.refreshes.remove(&id);
                self.installed.remove(&id);
                worker.drop_dataflow(index);
            }
            // The dataflow failed to install, which has been reported already.
            (_, None) => {}
        }
    }

    /// Shares the processor time of one step among the dataflows, by how long each ran in it.
    fn charge(&mut self, laps: Vec<(usize, Duration)>, cpu: Duration) {
        let total: Duration = laps.iter().map(|(_, time)| *time).sum();
        for (operator, time) in laps.into_iter().filter(|(_, time)| !time.is_zero()) {
            let owner = self.by_first_operator.range(..=operator).next_back();
            if let Some(dataflow) = owner.and_then(|(_, id)| self.installed.get_mut(id)) {
                dataflow.profiler.charge_operator(operator, time);
                dataflow.unreported.1 += cpu.mul_f64(time.div_duration_f64(total));
            }
        }
    }

    fn proceed(&mut self) {
        self.refreshes.retain(|id, refresh| {
            let Some(dataflow) = self.installed.get_mut(id) else { return false };
            let cpu = thread_cpu();
            let answer =
                dataflow.proceed(refresh).unwrap_or_else(|error| Some(Answer::Broken(error)));
            dataflow.unreported.1 += thread_cpu() - cpu;
            if answer.is_some() || dataflow.unreported.1 >= REPORT_INTERVAL {
                let (rows, cpu) = std::mem::take(&mut dataflow.unreported);
                let (worker, mut usage) = (self.worker, dataflow.profiler.usage());
                usage.joined_rows += dataflow.pipeline.joined_rows();
                usage.state.bytes += dataflow.spooling.as_ref().map_or(0, Spooling::byte_count);
                (refresh.reply)(Answer::Working { rows, cpu, worker, usage });
            }
            let Some(answer) = answer else { return true };
            let cpu = thread_cpu();
            (refresh.reply)(answer);
            dataflow.merging.allow_through(refresh.time);
            dataflow.unreported.1 += thread_cpu() - cpu;
            false
        });
    }
}

fn install(
    worker: &mut Worker,
    DataflowSpec { plan, index_key, start, saved, spool, .. }: DataflowSpec,
    resources: &Arc<Resources>,
    cancellation: Cancellation,
) -> Result<Installed> {
    let (fatal, first_time) = (Fatal::default(), saved.is_none().then_some(start));
    let (pipeline, plan) = (Pipeline::new(&plan)?, &*plan);
    BuildContext::open(resources.clone(), fatal.clone(), cancellation.clone(), saved);
    let (index, first_operator) = (worker.next_dataflow_index(), worker.peek_identifier());
    let installed = worker.dataflow(|scope| {
        let (mut profiler, probe, result) =
            (Profiler::new(plan), ProbeHandle::new(), plan.nodes.len());
        let rendered = render(scope, plan, &pipeline, first_time, &mut profiler, fatal.clone())?;
        profiler.begin(result, scope.worker());
        let rows = profiler.counted(result, rendered.rows);
        let (output, spooling) = match spool {
            Some(spool) => (None, Some(Spooling::new(rows, spool, &probe, fatal.clone()))),
            None => (Some(Output::new(rows, plan, index_key, &probe)?), None),
        };
        let failures = rendered.failures.map(|failures| {
            let failures = arrange(pack_updates(failures), "Failures");
            failures.stream.probe_with(&probe);
            TraceHandle::new(failures.trace)
        });
        profiler.begin(result, scope.worker());
        let mut installed = Installed {
            index,
            first_operator,
            scans: rendered.scans,
            clock: rendered.clock,
            failed: rendered.failed,
            pipeline,
            cancellation,
            output,
            spooling,
            failures,
            fatal,
            backlogs: BuildContext::with(|building| building.backlogs.clone()),
            snapshotters: BuildContext::close(),
            context: rendered.context,
            probe,
            profiler,
            merging: DeferredMerges::claim(),
            unreported: Default::default(),
        };
        installed.advance_to(start);
        Ok(installed)
    });
    installed.inspect_err(|_| {
        drop((DeferredMerges::claim(), BuildContext::close()));
        worker.drop_dataflow(index)
    })
}

impl Installed {
    /// Takes one turn of a refresh, and gives its answer when it has one.
    fn proceed(&mut self, refresh: &mut Refresh) -> Result<Option<Answer>> {
        self.fatal.get().map_or(Ok(()), Err)?;
        if let Some(input) = &mut refresh.input {
            let may_feed = self.backlogs.is_empty() && may_produce();
            if !may_feed
                || !answering_to(self.cancellation.clone(), || interruptible(|| self.feed(input)))?
            {
                return Ok(None);
            }
            refresh.input = None;
            self.advance_to(refresh.time + 1);
        }
        if self.probe.less_equal(&refresh.time) {
            return Ok(None);
        }
        self.context.take();
        if let Some(spooling) = &self.spooling {
            (refresh.reply)(Answer::Spooled(spooling.take()?));
        }
        let failure = self.failures.as_mut().and_then(|all| first_failure(all.read(refresh.time)));
        Ok(Some(match (failure, &self.output) {
            (Some(error), _) => Answer::RowFailed(error),
            (None, Some(output)) => output.answer(),
            (None, None) => Answer::Refreshed {
                worker: 0,
                unpublished: Vec::new(),
                since: 0,
                output: Vec::new(),
            },
        }))
    }

    /// Feeds one turn's rows, and says whether they were the last. A small refresh is thus fed and closed before any
    /// operator runs, so the workers agree on its progress only once.
    fn feed(&mut self, input: &mut Pass) -> Result<bool> {
        let (mut read, mut fed, mut bytes) = (0, 0, 0);
        while !is_full(fed, bytes) && read < READ_ROWS {
            match input.next().transpose()? {
                None => return Ok(true),
                Some(Yield::Read(rows)) => {
                    self.unreported.0 += rows as u64;
                    read += rows.max(LEAST_ROWS);
                }
                Some(Yield::Rows(node, chunk)) => {
                    fed += chunk.len().max(LEAST_ROWS);
                    bytes += bytes_of(chunk.batch.columns());
                    self.scans
                        .get_mut(&node)
                        .expect("it has an input")
                        .send_batch(&mut vec![chunk]);
                }
                Some(Yield::Failure(failure)) => {
                    fed += 1;
                    self.failed.as_mut().expect("it can fail").send(failure);
                }
            }
        }
        Ok(false)
    }

    fn advance_to(&mut self, time: Timestamp) {
        self.scans.values_mut().for_each(|scan| scan.advance_to(time));
        self.failed.iter_mut().for_each(|failed| failed.advance_to(time));
        self.clock.advance_to(time);
    }
}
