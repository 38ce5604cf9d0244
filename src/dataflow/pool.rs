//! The threads of one timely instance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use parking_lot::Mutex;
use timely::communication::WorkerGuards;

use super::pace::Pulses;
use super::profile::Usage;
use super::protocol::{Answer, Command, DataflowId, Request};
use super::worker;
use crate::activity::{Activity, CANCEL_CHECK_INTERVAL};
use crate::clock::micros;
use crate::error::{Code, Error, Result};
use crate::resources::Resources;

type Threads = (Vec<Sender<Request>>, WorkerGuards<()>);

pub struct Pool {
    /// Locked while a command goes out, so that all workers see one order.
    workers: Mutex<Option<Threads>>,
    size: usize,
    pub resources: Arc<Resources>,
    /// Also set when a worker ends, after which the others can make no progress.
    is_stopped: Arc<AtomicBool>,
    /// Has another owner for each caller that is waiting for answers.
    waiters: Arc<()>,
}

/// Reports the end of a thread, even by a panic.
struct EndNotice(Arc<AtomicBool>);

impl Drop for EndNotice {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
    }
}

impl Pool {
    pub fn start(resources: Arc<Resources>) -> Result<Self> {
        let size = resources.settings.workers;
        let (pulses, own) = (Pulses::new(size), resources.clone());
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..size).map(|_| unbounded()).unzip();
        let is_stopped = Arc::<AtomicBool>::default();
        let shared = is_stopped.clone();
        let threads = timely::execute(timely::Config::process(size), move |worker| {
            let (notice, requests) = (EndNotice(shared.clone()), &receivers[worker.index()]);
            super::halt::obey(&shared);
            let run = || worker::run(worker, requests, (&notice.0, &pulses), own.clone());
            own.paying_for(|| crate::with_deep_stack(run));
        });
        let failed = |cause| Error::new(Code::Io, format!("cannot start the workers: {cause}"));
        Ok(Self {
            workers: Mutex::new(Some((senders, threads.map_err(failed)?))),
            size,
            resources,
            is_stopped,
            waiters: Arc::default(),
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.waiters) > 1
    }

    /// Sends each worker its command.
    pub fn send(
        &self,
        dataflow: DataflowId,
        mut command: impl FnMut(usize) -> Command,
    ) -> Receiver<Answer> {
        let (reply, answers) = unbounded();
        let workers = self.workers.lock();
        let workers =
            workers.iter().flat_map(|(senders, threads)| senders.iter().zip(threads.guards()));
        for (index, (requests, thread)) in workers.enumerate() {
            // A worker that has ended has said so through `is_stopped`.
            let _ =
                requests.send(Request { dataflow, command: command(index), reply: reply.clone() });
            thread.thread().unpark();
        }
        answers
    }

    /// Waits for every worker's answer, unless one is that the dataflow is broken, the activity is cancelled, or
    /// `judge` refuses what they use between them.
    pub fn gather(
        &self,
        answers: &Receiver<Answer>,
        activity: &Activity,
        mut judge: impl FnMut(Usage) -> Result<()>,
    ) -> Result<Vec<Answer>> {
        let (mut gathered, mut usages) = (Vec::new(), vec![Usage::default(); self.size]);
        let _waiter = self.waiters.clone();
        while gathered.len() < self.size {
            match answers.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(Answer::Broken(error)) => return Err(error),
                Ok(Answer::Working { rows, cpu, worker, usage }) => {
                    activity.rows_read.add(rows);
                    activity.cpu_micros.add(micros(cpu));
                    usages[worker] = usage;
                    judge(Usage {
                        state: usages.iter().map(|own| own.state).sum(),
                        joined_rows: usages.iter().map(|own| own.joined_rows).sum(),
                    })?;
                }
                Ok(answer) => gathered.push(answer),
                Err(RecvTimeoutError::Timeout) if !self.is_stopped() => {}
                // `stop` takes the workers away, and a panic does not.
                Err(_) if self.workers.lock().is_none() => return Err(Error::shutting_down()),
                Err(_) => {
                    return Err(Error::new(
                        Code::Internal,
                        "a worker has failed; the next refresh starts anew",
                    ));
                }
            }
            activity.check()?;
        }
        Ok(gathered)
    }

    /// Does not wait for the threads, which halt within a chunk of rows. They write nothing.
    pub fn stop(&self) {
        let workers = self.workers.lock().take();
        self.is_stopped.store(true, Ordering::Release);
        if let Some((_, threads)) = workers {
            threads.guards().iter().for_each(|thread| thread.thread().unpark());
            // A worker's panic has been printed already.
            drop(std::thread::Builder::new().spawn(|| threads.join()));
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop();
    }
}
