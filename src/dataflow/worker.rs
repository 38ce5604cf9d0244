//! One timely worker: takes commands, feeds its dataflows a batch at a time, and answers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, Sender};
use tidewell_sql::plan::{NodeId, Plan};
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::core::Input;
use timely::dataflow::operators::{Concat, Probe};
use timely::worker::Worker;

use super::arrangement::arrange;
use super::chunk::Chunk;
use super::operators::{Fatal, first_failure};
use super::output::Output;
use super::protocol::{Answer, Command, DataflowId, Feed, Request};
use super::reader::State;
use super::render::{Inlet, render};
use crate::error::Result;
use crate::storage::{Batches, Hidden, Rows, Timestamp};

struct Installed {
    /// Timely's name for the dataflow.
    index: usize,
    scans: BTreeMap<NodeId, Inlet>,
    clock: Inlet<()>,
    /// Takes the table's stored rows at time 0 and retracts them at the first refresh, so that
    /// this refresh's changes are only what differs from them.
    stored: Option<Inlet>,
    output: Output,
    failures: State,
    fatal: Fatal,
    probe: ProbeHandle<Timestamp>,
}

struct Refresh {
    time: Timestamp,
    /// `None` once all is fed.
    input: Option<Batches<(Option<NodeId>, Rows)>>,
    reply: Sender<Answer>,
}

pub fn run(worker: &mut Worker, requests: &Receiver<Request>, is_stopped: &AtomicBool) {
    let mut dataflows: BTreeMap<DataflowId, Installed> = BTreeMap::new();
    let mut refreshes: BTreeMap<DataflowId, Refresh> = BTreeMap::new();
    while !is_stopped.load(Ordering::Acquire) {
        for Request { dataflow: id, command, reply } in requests.try_iter() {
            // Nobody may be waiting for an answer, and that is no failure.
            let answer = |answer| drop(reply.send(answer));
            match (command, dataflows.get_mut(&id)) {
                (Command::Install { plan, start }, _) => match install(worker, &plan, start) {
                    Ok(installed) => {
                        dataflows.insert(id, installed);
                        answer(Answer::Rows(Vec::new()));
                    }
                    Err(error) => answer(Answer::Broken(error)),
                },
                (Command::Refresh { time, feeds }, Some(dataflow)) => {
                    dataflow.advance_to(time);
                    dataflow.clock.send(());
                    refreshes.insert(id, Refresh { time, input: Some(read(feeds)), reply });
                }
                (Command::Publish { time }, Some(dataflow)) => dataflow.output.publish(time),
                (Command::Read(read), Some(dataflow)) => answer(dataflow.output.read(&read)),
                (Command::Drop, Some(dataflow)) => {
                    let index = dataflow.index;
                    refreshes.remove(&id);
                    dataflows.remove(&id);
                    worker.drop_dataflow(index);
                }
                (_, None) => answer(Answer::Expired),
            }
        }
        let is_feeding = refreshes.values().any(|refresh| refresh.input.is_some());
        worker.step_or_park(is_feeding.then_some(std::time::Duration::ZERO));
        refreshes.retain(|id, refresh| {
            let answer = dataflows.get_mut(id).and_then(|dataflow| dataflow.proceed(refresh));
            answer.map(|answer| refresh.reply.send(answer)).is_none()
        });
    }
    drop(dataflows);
    worker.installed_dataflows().into_iter().for_each(|index| worker.drop_dataflow(index));
}

fn install(worker: &mut Worker, plan: &Plan, start: Timestamp) -> Result<Installed> {
    let index = worker.next_dataflow_index();
    let installed = worker.dataflow(|scope| {
        let (rendered, probe) = (render(scope, plan, start)?, ProbeHandle::new());
        let (stored, stored_rows) = scope.new_input();
        let output = Output::new(rendered.rows.concat(stored_rows), plan, &probe)?;
        let failures = arrange(rendered.failures, "Failures");
        failures.stream.probe_with(&probe);
        let failures = State::new(failures.trace);
        let (scans, clock, fatal) = (rendered.scans, rendered.clock, rendered.fatal);
        let mut installed =
            Installed { index, scans, clock, stored: Some(stored), output, failures, fatal, probe };
        installed.advance_to(start);
        Ok(installed)
    });
    installed.inspect_err(|_| worker.drop_dataflow(index))
}

fn read(feeds: Vec<Feed>) -> Batches<(Option<NodeId>, Rows)> {
    Box::new(feeds.into_iter().flat_map(|Feed { scan, layout, part }| {
        part.read(&layout, Hidden::DIFFS).map(move |rows| Ok((scan, rows?)))
    }))
}

impl Installed {
    /// Takes one turn of a refresh, and gives its answer when it has one.
    fn proceed(&mut self, refresh: &mut Refresh) -> Option<Answer> {
        if let Some(error) = self.fatal.get() {
            return Some(Answer::Broken(error));
        }
        let time = refresh.time;
        match refresh.input.as_mut().map(Iterator::next) {
            Some(Some(Ok((scan, rows)))) => self.feed(scan, Chunk::from_rows(time, rows)),
            Some(Some(Err(error))) => return Some(Answer::Broken(error)),
            Some(None) => {
                (refresh.input, self.stored) = (None, None);
                self.advance_to(time + 1);
                return self.proceed(refresh);
            }
            None if self.probe.less_equal(&time) => {}
            None => {
                return Some(match first_failure(self.failures.read(time)) {
                    Some(error) => Answer::RowFailed(error),
                    None => self.output.unpublished(),
                });
            }
        }
        None
    }

    fn advance_to(&mut self, time: Timestamp) {
        self.scans.values_mut().for_each(|scan| scan.advance_to(time));
        self.clock.advance_to(time);
    }

    fn feed(&mut self, scan: Option<NodeId>, chunk: Chunk) {
        match (scan.and_then(|scan| self.scans.get_mut(&scan)), &mut self.stored) {
            (Some(scan), _) => scan.send_batch(&mut vec![chunk]),
            (None, Some(stored)) => {
                stored.send_batch(&mut vec![Chunk { time: 0, ..chunk.clone() }, chunk.negated()]);
            }
            (None, None) => unreachable!("stored rows come only with the first refresh"),
        }
    }
}
