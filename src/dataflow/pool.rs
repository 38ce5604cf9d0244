//! The threads of one timely instance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, Sender, select, unbounded};
use parking_lot::Mutex;
use timely::communication::WorkerGuards;

use super::protocol::{Answer, Command, DataflowId, Request};
use super::worker;
use crate::error::{Code, Error, Result};

type Threads = (Vec<Sender<Request>>, WorkerGuards<()>);

pub struct Pool {
    /// Locked while a command goes out, so that all workers see one order.
    workers: Mutex<Option<Threads>>,
    size: usize,
    is_stopped: Arc<AtomicBool>,
    /// Gets a message when a worker ends, after which the others can make no progress.
    ended: (Sender<()>, Receiver<()>),
}

/// Reports the end of a thread, even by a panic.
struct EndNotice(Sender<()>, Arc<AtomicBool>);

impl Drop for EndNotice {
    fn drop(&mut self) {
        self.1.store(true, Ordering::Release);
        let _ = self.0.send(());
    }
}

impl Pool {
    pub fn start(size: usize) -> Result<Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..size).map(|_| unbounded()).unzip();
        let (is_stopped, ended) = (Arc::<AtomicBool>::default(), unbounded());
        let shared = (ended.0.clone(), is_stopped.clone());
        let threads = timely::execute(timely::Config::process(size), move |worker| {
            let notice = EndNotice(shared.0.clone(), shared.1.clone());
            let requests = &receivers[worker.index()];
            crate::with_deep_stack(|| worker::run(worker, requests, &notice.1));
        });
        let failed = |cause| Error::new(Code::Io, format!("cannot start the workers: {cause}"));
        let workers = Mutex::new(Some((senders, threads.map_err(failed)?)));
        Ok(Self { workers, size, is_stopped, ended })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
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
            // A worker that has ended has said so through `ended`.
            let _ =
                requests.send(Request { dataflow, command: command(index), reply: reply.clone() });
            thread.thread().unpark();
        }
        answers
    }

    /// Waits for every worker's answer, unless one of them is that the dataflow is broken.
    pub fn gather(&self, answers: &Receiver<Answer>) -> Result<Vec<Answer>> {
        // `stop` takes the workers away, and a panic does not.
        let stopped = || match *self.workers.lock() {
            Some(_) => {
                Error::new(Code::Internal, "a worker has failed; the next refresh starts anew")
            }
            None => Error::new(Code::ShuttingDown, "the workers were stopped"),
        };
        let next = || {
            select! {
                recv(answers) -> answer => match answer.map_err(|_| stopped())? {
                    Answer::Broken(error) => Err(error),
                    answer => Ok(answer),
                },
                recv(self.ended.1) -> _ => {
                    // Passed on, for whoever else is waiting.
                    let _ = self.ended.0.send(());
                    Err(stopped())
                }
            }
        };
        std::iter::repeat_with(next).take(self.size).collect()
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        if let Some((_, threads)) = self.workers.lock().take() {
            threads.guards().iter().for_each(|thread| thread.thread().unpark());
            // A worker's panic has been printed already.
            threads.join();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop();
    }
}
