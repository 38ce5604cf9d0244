//! The server's end of its connection to one worker process.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use parking_lot::Mutex;
use tidewell_storage::background::spawn;
use tidewell_storage::{FileLocation, LATEST, Part};
use tidewell_types::{Code, Error, Result, contain_panic};

use super::messages::{
    ProcessStats, RequestId, RequestUpdate, ServerMessage, SnapshotId, Start, WorkerMessage,
};
use super::wire::{HEARTBEAT_INTERVAL, Inbound, LAST, Outbound, Socket, Wire, encode, lost};
use crate::batch_builder::BatchBuilder;
use crate::build_context::ArrangementSnapshot;
use crate::halt::LaneCancellation;
use crate::protocol::{Answer, Command, DataflowId, Reply};
use crate::resources::Resources;
use crate::runs::{Blocks, Run, assemble};
use crate::threads::worker_failed;

/// The most blocks of a checkpoint that may be queued for the disk.
const WAITING_BLOCKS: usize = 16;

/// Dropping it closes the connection, and the process then drops this lane's dataflows.
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    address: String,
    socket: Socket,
    cancellation: LaneCancellation,
    /// Unbounded, so that no sender blocks on an unreachable process while it holds a lock.
    outbox: Sender<Vec<u8>>,
    next_request: AtomicU64,
    pending: Mutex<HashMap<RequestId, Arc<Pending>>>,
    stats: Mutex<ProcessStats>,
}

enum Pending {
    /// The reply, and the files that the process may fetch. Holding a segment's `Part` keeps its
    /// file from being deleted.
    Commands(Reply, HashMap<PathBuf, Option<Part>>),
    Write(Sender<Piece>),
}

enum Piece {
    Block(Bytes),
    End(Result<Run>),
}

/// The process keeps a worker's arrangements until this is dropped.
struct RemoteSnapshot(Arc<Shared>, SnapshotId);

/// The changes that are arriving, by request and worker.
type Arriving = HashMap<(RequestId, usize), BatchBuilder<i64>>;

impl Link {
    pub(super) fn open(
        Wire { inbound, mut outbound, socket }: Wire,
        address: &str,
        start: &Start,
        resources: &Arc<Resources>,
        cancellation: &LaneCancellation,
    ) -> Result<Self> {
        outbound.send(start).map_err(|cause| lost(address, cause))?;
        let ((outbox, queue), (next_request, pending, stats)) = (unbounded(), Default::default());
        let (address, cancellation) = (address.to_owned(), cancellation.clone());
        let link = Self(Arc::new(Shared {
            address,
            socket,
            cancellation,
            outbox,
            next_request,
            pending,
            stats,
        }));
        let (writer, reader, resources) = (link.0.clone(), link.0.clone(), resources.clone());
        spawn("link", move || writer.end(writer.write(outbound, &queue)))?;
        spawn("link", move || {
            reader.end(resources.charging(|| contain_panic(|| reader.read(inbound))))
        })?;
        Ok(link)
    }

    /// `commands` has one for each worker of the process.
    pub(crate) fn send(&self, dataflow: DataflowId, mut commands: Vec<Command>, reply: Reply) {
        let mut files = HashMap::new();
        for command in &mut commands {
            match command {
                Command::Install { saved: Some(saved), .. } => {
                    drop(files.insert(saved.place.path.clone(), None))
                }
                Command::Refresh { feeds, .. } => {
                    for feed in feeds {
                        let path = feed.part.place_mut().map(|place| place.path.clone());
                        files.extend(path.map(|path| (path, Some(feed.part.clone()))));
                    }
                }
                _ => {}
            }
        }
        let request = self.0.register(Pending::Commands(reply, files));
        self.0.enqueue(&ServerMessage::Run { request, dataflow, commands }, &[]);
    }

    pub(crate) fn stats(&self) -> ProcessStats {
        *self.0.stats.lock()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.end(Ok(()));
    }
}

impl Shared {
    fn register(&self, pending: Pending) -> RequestId {
        let (request, mut all) =
            (self.next_request.fetch_add(1, Ordering::Relaxed), self.pending.lock());
        if !self.cancellation.has_failed() {
            all.insert(request, Arc::new(pending));
        }
        request
    }

    fn enqueue(&self, message: &ServerMessage, payload: &[u8]) {
        match encode(message, payload) {
            Ok(bytes) => drop(self.outbox.send(bytes)),
            Err(cause) => self.end(Err(self.lost(cause))),
        }
    }

    fn lost(&self, cause: io::Error) -> Error {
        lost(&self.address, cause)
    }

    /// Closes the link and cancels the lane, whose other links close within a heartbeat.
    fn end(&self, outcome: Result<()>) {
        if let (Err(error), false) = (&outcome, self.cancellation.has_failed()) {
            tracing::warn!("{error}");
        }
        self.cancellation.fail(outcome.err().unwrap_or_else(Error::shutting_down));
        self.socket.close();
        let _pending = std::mem::take(&mut *self.pending.lock());
    }

    fn write(&self, mut outbound: Outbound, queue: &Receiver<Vec<u8>>) -> Result<()> {
        while !self.cancellation.has_failed() {
            match queue.recv_timeout(HEARTBEAT_INTERVAL) {
                Ok(bytes) => outbound.send_bytes(&bytes, LAST),
                Err(RecvTimeoutError::Timeout) => outbound.send(&ServerMessage::Beat),
                Err(RecvTimeoutError::Disconnected) => break,
            }
            .map_err(|cause| self.lost(cause))?;
        }
        Ok(())
    }

    fn read(self: &Arc<Self>, mut inbound: Inbound) -> Result<()> {
        let mut arriving = Arriving::new();
        loop {
            match inbound.receive().map_err(|cause| self.lost(cause))? {
                (WorkerMessage::Beat(stats), _) => *self.stats.lock() = stats,
                (WorkerMessage::About(request, update), payload) => {
                    self.take(request, update, payload, &mut arriving)?
                }
                (WorkerMessage::Halted(fault), _) => return Err(self.with_address(fault)),
            }
        }
    }

    fn with_address(&self, fault: impl Into<Error>) -> Error {
        fault.into().within(format!("on the worker at {}", self.address))
    }

    fn take(
        self: &Arc<Self>,
        request: RequestId,
        update: RequestUpdate,
        payload: Bytes,
        arriving: &mut Arriving,
    ) -> Result<()> {
        let Some(pending) = self.pending.lock().get(&request).cloned() else { return Ok(()) };
        match (&*pending, update) {
            (_, RequestUpdate::Done) => {
                self.pending.lock().remove(&request);
                arriving.retain(|(other, _), _| *other != request);
            }
            (Pending::Write(pieces), RequestUpdate::Block { .. }) => {
                drop(pieces.send(Piece::Block(payload)))
            }
            (Pending::Write(pieces), RequestUpdate::Written(run)) => {
                drop(pieces.send(Piece::End(run.map_err(|fault| self.with_address(fault)))))
            }
            (Pending::Commands(..), RequestUpdate::Block { worker }) => assemble(
                &payload,
                arriving
                    .entry((request, worker))
                    .or_insert_with(|| BatchBuilder::new(LATEST, 0, 0, 0)),
            )?,
            (Pending::Commands(_, files), RequestUpdate::Fetch { fetch, path, range }) => {
                let bytes = read(files.contains_key(&path), &path, range);
                let outcome = bytes.as_ref().map(drop).map_err(Error::clone);
                self.enqueue(
                    &ServerMessage::Fetched { fetch, outcome },
                    &bytes.unwrap_or_default(),
                );
            }
            (Pending::Commands(reply, _), update) => reply(self.answer(request, update, arriving)),
            (Pending::Write(_), _) => return Err(worker_failed()),
        }
        Ok(())
    }

    fn answer(
        self: &Arc<Self>,
        request: RequestId,
        update: RequestUpdate,
        arriving: &mut Arriving,
    ) -> Answer {
        match update {
            RequestUpdate::Installed => Answer::Installed,
            RequestUpdate::Working { rows, cpu, worker, usage } => {
                Answer::Working { rows, cpu, worker, usage }
            }
            RequestUpdate::Profile(measures) => Answer::Profile(measures),
            RequestUpdate::RowFailed(fault) => Answer::RowFailed(fault),
            RequestUpdate::Broken(fault) => Answer::Broken(fault),
            RequestUpdate::Refreshed { worker } => {
                let changes = arriving.remove(&(request, worker)).and_then(BatchBuilder::finish);
                Answer::Refreshed {
                    worker,
                    unpublished: Vec::from_iter(changes),
                    since: 0,
                    output: Vec::new(),
                }
            }
            RequestUpdate::Held { worker, arrangements } => {
                let holding = Arc::new(RemoteSnapshot(self.clone(), (request, worker)));
                let held = |arrangement| -> ArrangementSnapshot {
                    let holding = holding.clone();
                    Box::new(move |blocks| holding.write(arrangement, blocks))
                };
                Answer::Held { worker, arrangements: (0..arrangements).map(held).collect() }
            }
            RequestUpdate::Block { .. }
            | RequestUpdate::Written(_)
            | RequestUpdate::Fetch { .. }
            | RequestUpdate::Done => Answer::Broken(worker_failed()),
        }
    }
}

fn read(is_offered: bool, path: &Path, range: Range<u64>) -> Result<Bytes> {
    if !is_offered {
        return Err(Error::new(
            Code::Forbidden,
            format!("{} is no input of this refresh", path.display()),
        ));
    }
    FileLocation::local(path.to_owned()).open()?.read(range)
}

impl RemoteSnapshot {
    fn write(&self, arrangement: usize, blocks: Blocks) -> Result<Run> {
        let (Self(link, holding), (sender, pieces)) = (self, bounded(WAITING_BLOCKS));
        let request = link.register(Pending::Write(sender));
        link.enqueue(&ServerMessage::Write { request, holding: *holding, arrangement }, &[]);
        for piece in pieces {
            match piece {
                Piece::Block(block) => blocks(&block)?,
                Piece::End(run) => return run,
            }
        }
        link.cancellation.check().and(Err(worker_failed()))
    }
}

impl Drop for RemoteSnapshot {
    fn drop(&mut self) {
        self.0.enqueue(&ServerMessage::Release(self.1), &[]);
    }
}
