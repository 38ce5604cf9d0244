//! The workers of one timely instance, as the engine sees them: threads of its own, or other processes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, RecvTimeoutError, unbounded};
use parking_lot::Mutex;
use tidewell_storage::Timestamp;
use tidewell_storage::activity::{Activity, CANCEL_CHECK_INTERVAL};
use tidewell_storage::clock::micros;
use tidewell_types::{Error, Result};

use super::batch::Size;
use super::cluster::{Cluster, Link, ProcessStats};
use super::halt::LaneCancellation;
use super::profile::Usage;
use super::protocol::{Answer, Command, DataflowId, LoanId, Reply, Request};
use super::threads::{Threads, worker_failed};
use crate::resources::{Resources, Settings};

pub(crate) struct Pool {
    /// Locked while a command goes out, so that all workers see one order.
    backend: Mutex<Option<WorkerBackend>>,
    size: usize,
    /// The settings of each of its processes.
    pub settings: Settings,
    pub is_remote: bool,
    /// Also cancelled when a worker ends, since the others can then make no progress.
    cancellation: LaneCancellation,
    /// Its reference count tells how many callers are waiting for answers.
    waiters: Arc<()>,
    /// For each dataflow, the size of state that each worker last reported.
    states: Mutex<BTreeMap<DataflowId, Vec<Size>>>,
}

enum WorkerBackend {
    Threads(Threads),
    Processes(Vec<Link>),
}

/// What one process has of a timely instance.
#[derive(Clone, Copy, Default)]
pub struct ProcessShare {
    pub workers: usize,
    pub state: Size,
    /// `None` for the server's own process.
    pub vitals: Option<ProcessStats>,
}

/// An index's rows at one time, which workers in other processes keep until this is dropped.
pub(crate) struct Loan {
    pool: Arc<Pool>,
    pub id: LoanId,
    pub size: Size,
}

impl Pool {
    pub(crate) fn start(
        resources: &Arc<Resources>,
        cluster: Option<&Cluster>,
        cancellation: LaneCancellation,
    ) -> Result<Self> {
        let (backend, settings, processes) = match cluster {
            None => (
                WorkerBackend::Threads(Threads::single_process(
                    resources.clone(),
                    cancellation.clone(),
                )?),
                resources.settings,
                1,
            ),
            Some(cluster) => {
                let (links, settings) = cluster.start(resources, &cancellation)?;
                (WorkerBackend::Processes(links), settings, cluster.size.addresses.len())
            }
        };
        Ok(Self {
            backend: Mutex::new(Some(backend)),
            size: processes * settings.workers,
            settings,
            is_remote: cluster.is_some(),
            cancellation,
            waiters: Arc::default(),
            states: Mutex::default(),
        })
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.cancellation.has_failed()
    }

    pub(crate) fn is_busy(&self) -> bool {
        Arc::strong_count(&self.waiters) > 1
    }

    /// Sends each worker its command.
    pub(crate) fn send(
        &self,
        dataflow: DataflowId,
        command: impl FnMut(usize) -> Command,
    ) -> Receiver<Answer> {
        let ((sender, answers), mut commands) =
            (unbounded(), Vec::from_iter((0..self.size).map(command)));
        // Nobody may be waiting for an answer, and that is no failure.
        let reply: Reply = Arc::new(move |answer| drop(sender.send(answer)));
        match &*self.backend.lock() {
            Some(WorkerBackend::Threads(threads)) => {
                for (thread, command) in commands.drain(..).enumerate() {
                    threads.send(thread, Request { dataflow, command, reply: reply.clone() });
                }
            }
            Some(WorkerBackend::Processes(links)) => {
                for link in links {
                    link.send(
                        dataflow,
                        commands.drain(..self.settings.workers).collect(),
                        reply.clone(),
                    );
                }
            }
            None => {}
        }
        answers
    }

    /// Sends the commands and waits for every worker's answer. Fails early if the dataflow breaks,
    /// the activity is cancelled, or `check_usage` rejects the workers' combined usage.
    pub(crate) fn ask(
        &self,
        dataflow: DataflowId,
        command: impl FnMut(usize) -> Command,
        activity: &Activity,
        mut check_usage: impl FnMut(Usage) -> Result<()>,
    ) -> Result<Vec<Answer>> {
        let (mut gathered, mut usages) = (Vec::new(), vec![Usage::default(); self.size]);
        let (answers, _waiter) = (self.send(dataflow, command), self.waiters.clone());
        let mut answered = 0;
        while answered < self.size {
            match answers.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(Answer::Broken(error)) => return self.cancellation.check().and(Err(error)),
                Ok(Answer::Working { rows, cpu, worker, usage }) => {
                    activity.rows_read.add(rows);
                    activity.cpu_micros.add(micros(cpu));
                    usages[worker] = usage;
                    self.states
                        .lock()
                        .entry(dataflow)
                        .or_insert_with(|| vec![Size::default(); self.size])[worker] = usage.state;
                    check_usage(Usage {
                        state: usages.iter().map(|share| share.state).sum(),
                        joined_rows: usages.iter().map(|share| share.joined_rows).sum(),
                    })?;
                }
                Ok(answer) => {
                    answered += usize::from(!matches!(answer, Answer::Spooled(_)));
                    gathered.push(answer)
                }
                Err(RecvTimeoutError::Timeout) => self.cancellation.check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return self.cancellation.check().and(Err(worker_failed()));
                }
            }
            activity.check()?;
        }
        Ok(gathered)
    }

    pub(crate) fn lend(self: &Arc<Self>, index: DataflowId, time: Timestamp) -> Loan {
        self.send(index, |_| Command::Lend(time));
        let size = self.states.lock().get(&index).into_iter().flatten().copied().sum();
        Loan { pool: self.clone(), id: (index, time), size }
    }

    pub(crate) fn drop_dataflow(&self, dataflow: DataflowId) {
        self.send(dataflow, |_| Command::Drop);
        self.states.lock().remove(&dataflow);
    }

    /// One for each process.
    pub(crate) fn shares(&self) -> Vec<ProcessShare> {
        let vitals: Vec<Option<ProcessStats>> = match &*self.backend.lock() {
            Some(WorkerBackend::Processes(links)) => {
                links.iter().map(|link| Some(link.stats())).collect()
            }
            _ => vec![None],
        };
        let (states, workers) = (self.states.lock(), self.settings.workers);
        let state = |process: usize| {
            states.values().flat_map(|sizes| &sizes[process * workers..][..workers]).copied().sum()
        };
        vitals
            .into_iter()
            .enumerate()
            .map(|(process, vitals)| ProcessShare { workers, state: state(process), vitals })
            .collect()
    }

    pub(crate) fn stop(&self) {
        self.cancellation.fail(Error::shutting_down());
        let _backend = self.backend.lock().take();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Loan {
    pub(crate) fn is_lost(&self) -> bool {
        self.pool.is_stopped()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.send(self.id.0, |_| Command::Forget(self.id.1));
    }
}
