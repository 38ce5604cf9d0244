//! A worker process's end of its connection to a server: it hands commands to its threads, sends back their
//! answers, and gets them the files that they read.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::messages::{HoldingId, News, Order, Report, RequestId, Vitals};
use super::wire::{BEAT, Inbound, LAST, Outbound, encode};
use crate::activity::{CANCEL_CHECK_INTERVAL, Counter};
use crate::background::spawn;
use crate::dataflow::halt::Life;
use crate::dataflow::protocol::{Answer, Command, DataflowId, Reply, Request};
use crate::dataflow::runs::{self, Blocks, Run};
use crate::dataflow::site::Held;
use crate::dataflow::threads::{Threads, worker_failed};
use crate::error::{Error, Result, contain_panic};
use crate::resources::{Resident, Resources};
use crate::storage::{Distant, Place, SharedFiles};

/// So many reports may wait for the network before whoever makes them does.
const WAITING_REPORTS: usize = 64;
/// How soon the server is told that the workers have halted.
const TICK: Duration = Duration::from_millis(100);

/// When each request that is under way came.
pub type Busy = Arc<Mutex<HashMap<RequestId, Instant>>>;

pub struct Relay {
    life: Life,
    busy: Busy,
    bucket: Option<SharedFiles>,
    reports: Sender<Vec<u8>>,
    holdings: Mutex<HashMap<HoldingId, Vec<Option<Held>>>>,
    next_fetch: AtomicU64,
    fetches: Mutex<HashMap<RequestId, Sender<Result<Bytes>>>>,
    /// From the bucket, and from the server.
    bytes_read: Arc<[Counter; 2]>,
}

/// A request that is under way. The server is told when the last of its workers lets go of it.
struct Errand {
    relay: Arc<Relay>,
    request: RequestId,
}

/// The way to a file that a request names.
struct Route {
    errand: Arc<Errand>,
    is_to_bucket: bool,
}

impl Relay {
    /// From now on the server hears from it.
    pub fn open(
        outbound: Outbound,
        bucket: Option<SharedFiles>,
        resources: Arc<Resources>,
        (life, busy): (&Life, Busy),
    ) -> Result<Arc<Self>> {
        let ((reports, queue), (holdings, next_fetch, fetches)) =
            (bounded(WAITING_REPORTS), Default::default());
        let bytes_read = Arc::<[Counter; 2]>::default();
        let (own, counters) = (life.clone(), bytes_read.clone());
        let vitals = move || Vitals {
            resident_bytes: Resident::now().map_or(0, Resident::total),
            spilled_bytes: resources.spilled_bytes(),
            bytes_from_bucket: counters[0].get(),
            bytes_from_server: counters[1].get(),
        };
        // The reader of the connection finds it failed too.
        spawn("relay", move || drop(write(outbound, &queue, vitals, &own)))?;
        Ok(Arc::new(Self {
            life: life.clone(),
            busy,
            bucket,
            reports,
            holdings,
            next_fetch,
            fetches,
            bytes_read,
        }))
    }

    /// Until the connection ends. With no threads, it only waits for that.
    pub fn serve(self: &Arc<Self>, mut inbound: Inbound, threads: Option<&Threads>) -> io::Error {
        loop {
            let errand = |request| Errand { relay: self.clone(), request };
            match (inbound.receive(), threads) {
                (Err(cause), _) => return cause,
                (Ok((Order::Beat, _)), _) | (_, None) => {}
                (Ok((Order::Run { request, dataflow, commands }, _)), Some(threads)) => {
                    Arc::new(errand(request)).run(dataflow, commands, threads)
                }
                (Ok((Order::Write { request, holding, arrangement }, _)), _) => {
                    let errand = errand(request);
                    // With no thread the errand is done at once, and the checkpoint fails.
                    drop(spawn("checkpoint", move || errand.write(holding, arrangement)));
                }
                (Ok((Order::Release(holding), _)), _) => {
                    drop(self.holdings.lock().remove(&holding))
                }
                (Ok((Order::Fetched { fetch, outcome }, bytes)), _) => {
                    let waiter = self.fetches.lock().remove(&fetch);
                    drop(
                        waiter.map(|waiter| {
                            waiter.send(outcome.map(|()| bytes).map_err(Error::from))
                        }),
                    );
                }
            }
        }
    }
}

/// The last report is why the lane has ended.
fn write(
    mut outbound: Outbound,
    queue: &Receiver<Vec<u8>>,
    vitals: impl Fn() -> Vitals,
    life: &Life,
) -> io::Result<()> {
    let mut due = Instant::now();
    loop {
        if Instant::now() >= due {
            outbound.send(&Report::Beat(vitals()))?;
            due = Instant::now() + BEAT;
        }
        match (queue.recv_timeout(TICK), life.check()) {
            (_, Err(error)) => return outbound.send(&Report::Halted(error.detail)),
            (Ok(bytes), _) => outbound.send_bytes(&bytes, LAST)?,
            (Err(_), _) => {}
        }
    }
}

impl Errand {
    fn run(self: Arc<Self>, dataflow: DataflowId, commands: Vec<Command>, threads: &Threads) {
        self.relay.busy.lock().insert(self.request, Instant::now());
        let own = self.clone();
        let reply: Reply = Arc::new(move |answer| drop(own.pass_on(answer)));
        let route = |place: &mut Place| {
            place.through =
                Some(Arc::new(Route { errand: self.clone(), is_to_bucket: place.is_in_bucket }))
        };
        for (thread, mut command) in commands.into_iter().enumerate() {
            match &mut command {
                Command::Install { saved: Some(saved), .. } => route(&mut saved.place),
                Command::Refresh { feeds, .. } => {
                    feeds.iter_mut().filter_map(|feed| feed.part.place_mut()).for_each(route)
                }
                _ => {}
            }
            threads.send(thread, Request { dataflow, command, reply: reply.clone() });
        }
    }

    /// After a failure nothing more is sent, so the server never takes part of an answer for the whole.
    fn tell(&self, news: News, payload: &[u8]) -> Result<()> {
        let bytes = encode(&Report::About(self.request, news), payload).ok();
        if bytes.is_none_or(|bytes| self.relay.reports.send(bytes).is_err()) {
            self.relay.life.fail(worker_failed());
        }
        self.relay.life.check()
    }

    fn send_run(&self, worker: usize, encode: impl FnOnce(Blocks) -> Result<Run>) -> Result<Run> {
        encode(&mut |block| self.tell(News::Block { worker }, block))
    }

    fn pass_on(&self, answer: Answer) -> Result<()> {
        let news = match answer {
            Answer::Installed => News::Installed,
            Answer::Working { rows, cpu, worker, usage } => {
                News::Working { rows, cpu, worker, usage }
            }
            Answer::Profile(measures) => News::Profile(measures),
            Answer::RowFailed(error) => News::RowFailed(error.detail),
            Answer::Broken(error) => News::Broken(error.detail),
            Answer::Refreshed { worker, unpublished, since, .. } => {
                self.send_run(worker, |blocks| runs::encode(unpublished, since, blocks))?;
                News::Refreshed { worker }
            }
            Answer::Held { worker, arrangements } => {
                let news = News::Held { worker, arrangements: arrangements.len() };
                self.relay
                    .holdings
                    .lock()
                    .insert((self.request, worker), arrangements.into_iter().map(Some).collect());
                news
            }
        };
        self.tell(news, &[])
    }

    fn write(&self, holding: HoldingId, arrangement: usize) {
        let holdings = &self.relay.holdings;
        let held =
            holdings.lock().get_mut(&holding).and_then(|all| all.get_mut(arrangement)?.take());
        // The server lets go of a holding when it no longer wants the checkpoint.
        let still_wanted = || {
            holdings.lock().contains_key(&holding).then_some(()).ok_or_else(Error::shutting_down)
        };
        let write = |blocks: Blocks| {
            held.ok_or_else(worker_failed)?(&mut |block| {
                still_wanted().and_then(|()| blocks(block))
            })
        };
        let run = contain_panic(|| self.send_run(holding.1, write));
        drop(self.tell(News::Written(run.map_err(|error| error.detail)), &[]));
    }

    fn fetch(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let (fetch, (sender, fetched)) =
            (self.relay.next_fetch.fetch_add(1, Ordering::Relaxed), bounded(1));
        self.relay.fetches.lock().insert(fetch, sender);
        self.tell(News::Fetch { fetch, path: path.to_owned(), range }, &[])?;
        loop {
            match fetched.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(bytes) => return bytes,
                Err(_) => self.relay.life.check()?,
            }
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        self.relay.busy.lock().remove(&self.request);
        drop(self.tell(News::Done, &[]));
    }
}

impl Distant for Route {
    fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let Relay { bucket, bytes_read: counters, .. } = &*self.errand.relay;
        let bucket = bucket.as_ref().filter(|_| self.is_to_bucket);
        let bytes = match bucket {
            Some(bucket) => bucket.read(path, range)?,
            None => self.errand.fetch(path, range)?,
        };
        counters[usize::from(bucket.is_none())].add(bytes.len() as u64);
        Ok(bytes)
    }
}
