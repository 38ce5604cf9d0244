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
use tidewell_storage::activity::{CANCEL_CHECK_INTERVAL, Counter};
use tidewell_storage::background::spawn;
use tidewell_storage::{FileLocation, RemoteReader, SharedFiles};
use tidewell_types::{Error, Result, contain_panic};

use super::messages::{
    ProcessStats, RequestId, RequestUpdate, ServerMessage, SnapshotId, WorkerMessage,
};
use super::wire::{HEARTBEAT_INTERVAL, Inbound, LAST, Outbound, encode};
use crate::build_context::ArrangementSnapshot;
use crate::halt::LaneCancellation;
use crate::protocol::{Answer, Command, DataflowId, Reply, Request};
use crate::resources::{Resident, Resources};
use crate::runs::{self, Blocks, Run};
use crate::threads::{Threads, worker_failed};

/// The most messages that may be queued for the network before their sender blocks.
const WAITING_REPORTS: usize = 64;
/// How soon the server is told that the workers have halted.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The arrival time of each request that is under way.
pub(super) type RequestStarts = Arc<Mutex<HashMap<RequestId, Instant>>>;

pub(super) struct Relay {
    cancellation: LaneCancellation,
    request_starts: RequestStarts,
    bucket: Option<SharedFiles>,
    reports: Sender<Vec<u8>>,
    snapshots: Mutex<HashMap<SnapshotId, Vec<Option<ArrangementSnapshot>>>>,
    next_fetch: AtomicU64,
    fetches: Mutex<HashMap<RequestId, Sender<Result<Bytes>>>>,
    /// The bytes read from the bucket, and from the server.
    bytes_read: Arc<[Counter; 2]>,
}

/// A request that is under way. The server is told when the last of its workers lets go of it.
struct ActiveRequest {
    relay: Arc<Relay>,
    request: RequestId,
}

/// Reads a file that a request names, from the bucket or else through the server.
struct FileRoute {
    active_request: Arc<ActiveRequest>,
    is_to_bucket: bool,
}

impl Relay {
    /// Starts the thread that sends heartbeats and answers to the server.
    pub(super) fn open(
        outbound: Outbound,
        bucket: Option<SharedFiles>,
        resources: Arc<Resources>,
        cancellation: &LaneCancellation,
        request_starts: RequestStarts,
    ) -> Result<Arc<Self>> {
        let ((reports, queue), (snapshots, next_fetch, fetches)) =
            (bounded(WAITING_REPORTS), Default::default());
        let bytes_read = Arc::<[Counter; 2]>::default();
        let (writer_cancellation, counters) = (cancellation.clone(), bytes_read.clone());
        let stats = move || ProcessStats {
            resident_bytes: Resident::now().map_or(0, Resident::total),
            spilled_bytes: resources.spilled_bytes(),
            bytes_from_bucket: counters[0].get(),
            bytes_from_server: counters[1].get(),
        };
        // A write error can be dropped, since the connection's reader will fail too.
        spawn("relay", move || drop(write(outbound, &queue, stats, &writer_cancellation)))?;
        Ok(Arc::new(Self {
            cancellation: cancellation.clone(),
            request_starts,
            bucket,
            reports,
            snapshots,
            next_fetch,
            fetches,
            bytes_read,
        }))
    }

    /// Handles the server's messages until the connection ends. With no threads, it ignores them.
    pub(super) fn serve(
        self: &Arc<Self>,
        mut inbound: Inbound,
        threads: Option<&Threads>,
    ) -> io::Error {
        loop {
            let active_request = |request| ActiveRequest { relay: self.clone(), request };
            match (inbound.receive(), threads) {
                (Err(cause), _) => return cause,
                (Ok((ServerMessage::Beat, _)), _) | (_, None) => {}
                (Ok((ServerMessage::Run { request, dataflow, commands }, _)), Some(threads)) => {
                    Arc::new(active_request(request)).run(dataflow, commands, threads)
                }
                (Ok((ServerMessage::Write { request, holding, arrangement }, _)), _) => {
                    let active_request = active_request(request);
                    // If no thread can start, the request is dropped, which ends it and fails the
                    // checkpoint.
                    drop(spawn("checkpoint", move || active_request.write(holding, arrangement)));
                }
                (Ok((ServerMessage::Release(holding), _)), _) => {
                    drop(self.snapshots.lock().remove(&holding))
                }
                (Ok((ServerMessage::Fetched { fetch, outcome }, bytes)), _) => {
                    let waiter = self.fetches.lock().remove(&fetch);
                    drop(waiter.map(|waiter| waiter.send(outcome.map(|()| bytes))));
                }
            }
        }
    }
}

/// Sends queued messages and heartbeats. The last message says why the lane has ended.
fn write(
    mut outbound: Outbound,
    queue: &Receiver<Vec<u8>>,
    stats: impl Fn() -> ProcessStats,
    cancellation: &LaneCancellation,
) -> io::Result<()> {
    let mut due = Instant::now();
    loop {
        if Instant::now() >= due {
            outbound.send(&WorkerMessage::Beat(stats()))?;
            due = Instant::now() + HEARTBEAT_INTERVAL;
        }
        match (queue.recv_timeout(POLL_INTERVAL), cancellation.check()) {
            (_, Err(error)) => return outbound.send(&WorkerMessage::Halted(error)),
            (Ok(bytes), _) => outbound.send_bytes(&bytes, LAST)?,
            (Err(_), _) => {}
        }
    }
}

impl ActiveRequest {
    fn run(self: Arc<Self>, dataflow: DataflowId, commands: Vec<Command>, threads: &Threads) {
        self.relay.request_starts.lock().insert(self.request, Instant::now());
        let replier = self.clone();
        let reply: Reply = Arc::new(move |answer| drop(replier.forward(answer)));
        let route = |place: &mut FileLocation| {
            place.through = Some(Arc::new(FileRoute {
                active_request: self.clone(),
                is_to_bucket: place.is_in_bucket,
            }))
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
    fn report(&self, update: RequestUpdate, payload: &[u8]) -> Result<()> {
        let bytes = encode(&WorkerMessage::About(self.request, update), payload).ok();
        if bytes.is_none_or(|bytes| self.relay.reports.send(bytes).is_err()) {
            self.relay.cancellation.fail(worker_failed());
        }
        self.relay.cancellation.check()
    }

    fn send_run(&self, worker: usize, encode: impl FnOnce(Blocks) -> Result<Run>) -> Result<Run> {
        encode(&mut |block| self.report(RequestUpdate::Block { worker }, block))
    }

    fn forward(&self, answer: Answer) -> Result<()> {
        let update = match answer {
            Answer::Installed => RequestUpdate::Installed,
            Answer::Spooled(_) => unreachable!("a write-only plan stays in the server's process"),
            Answer::Working { rows, cpu, worker, usage } => {
                RequestUpdate::Working { rows, cpu, worker, usage }
            }
            Answer::Profile(measures) => RequestUpdate::Profile(measures),
            Answer::RowFailed(error) => RequestUpdate::RowFailed(error),
            Answer::Broken(error) => RequestUpdate::Broken(error),
            Answer::Refreshed { worker, unpublished, since, .. } => {
                self.send_run(worker, |blocks| runs::encode(unpublished, since, blocks))?;
                RequestUpdate::Refreshed { worker }
            }
            Answer::Held { worker, arrangements } => {
                let update = RequestUpdate::Held { worker, arrangements: arrangements.len() };
                self.relay
                    .snapshots
                    .lock()
                    .insert((self.request, worker), arrangements.into_iter().map(Some).collect());
                update
            }
        };
        self.report(update, &[])
    }

    fn write(&self, holding: SnapshotId, arrangement: usize) {
        let snapshots = &self.relay.snapshots;
        let held =
            snapshots.lock().get_mut(&holding).and_then(|all| all.get_mut(arrangement)?.take());
        // The server releases the snapshot when it no longer wants the checkpoint.
        let still_wanted = || {
            snapshots.lock().contains_key(&holding).then_some(()).ok_or_else(Error::shutting_down)
        };
        let write = |blocks: Blocks| {
            held.ok_or_else(worker_failed)?(&mut |block| {
                still_wanted().and_then(|()| blocks(block))
            })
        };
        let run = contain_panic(|| self.send_run(holding.1, write));
        drop(self.report(RequestUpdate::Written(run), &[]));
    }

    fn fetch(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let (fetch, (sender, fetched)) =
            (self.relay.next_fetch.fetch_add(1, Ordering::Relaxed), bounded(1));
        self.relay.fetches.lock().insert(fetch, sender);
        self.report(RequestUpdate::Fetch { fetch, path: path.to_owned(), range }, &[])?;
        loop {
            match fetched.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(bytes) => return bytes,
                Err(_) => self.relay.cancellation.check()?,
            }
        }
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.relay.request_starts.lock().remove(&self.request);
        drop(self.report(RequestUpdate::Done, &[]));
    }
}

impl RemoteReader for FileRoute {
    fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let Relay { bucket, bytes_read: counters, .. } = &*self.active_request.relay;
        let bucket = bucket.as_ref().filter(|_| self.is_to_bucket);
        let bytes = match bucket {
            Some(bucket) => bucket.read(path, range)?,
            None => self.active_request.fetch(path, range)?,
        };
        counters[usize::from(bucket.is_none())].add(bytes.len() as u64);
        Ok(bytes)
    }
}
