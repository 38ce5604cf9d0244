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

use super::messages::{HoldingId, Order, ProcessStats, Report, RequestId, RequestUpdate, Start};
use super::wire::{BEAT, Inbound, LAST, Outbound, Socket, Wire, encode, lost};
use crate::assembly::Assembly;
use crate::halt::LaneCancellation;
use crate::protocol::{Answer, Command, DataflowId, Reply};
use crate::resources::Resources;
use crate::runs::{Blocks, Run, assemble};
use crate::site::Held;
use crate::threads::worker_failed;

/// So many blocks of a checkpoint may wait for the disk.
const WAITING_BLOCKS: usize = 16;

/// Dropping it closes the connection, and the process then drops all that it had for it.
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    address: String,
    socket: Socket,
    cancellation: LaneCancellation,
    /// Nothing waits to send, so that a process that is cut off holds up no lock.
    orders: Sender<Vec<u8>>,
    next_request: AtomicU64,
    pending: Mutex<HashMap<RequestId, Arc<Pending>>>,
    vitals: Mutex<ProcessStats>,
}

enum Pending {
    /// With the files that the process may ask for. A segment's is kept by its part.
    Commands(Reply, HashMap<PathBuf, Option<Part>>),
    Write(Sender<Piece>),
}

enum Piece {
    Block(Bytes),
    End(Result<Run>),
}

/// The process keeps a worker's arrangements until this is dropped.
struct Holding(Arc<Shared>, HoldingId);

/// The changes that are arriving, by request and worker.
type Arriving = HashMap<(RequestId, usize), Assembly<i64>>;

impl Link {
    pub(super) fn open(
        Wire { inbound, mut outbound, socket }: Wire,
        address: &str,
        start: &Start,
        resources: &Arc<Resources>,
        cancellation: &LaneCancellation,
    ) -> Result<Self> {
        outbound.send(start).map_err(|cause| lost(address, cause))?;
        let ((orders, queue), (next_request, pending, vitals)) = (unbounded(), Default::default());
        let (address, cancellation) = (address.to_owned(), cancellation.clone());
        let link = Self(Arc::new(Shared {
            address,
            socket,
            cancellation,
            orders,
            next_request,
            pending,
            vitals,
        }));
        let (writer, reader, resources) = (link.0.clone(), link.0.clone(), resources.clone());
        spawn("link", move || writer.end(writer.write(outbound, &queue)))?;
        spawn("link", move || {
            reader.end(resources.paying_for(|| contain_panic(|| reader.read(inbound))))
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
        let request = self.0.expect(Pending::Commands(reply, files));
        self.0.order(&Order::Run { request, dataflow, commands }, &[]);
    }

    pub(crate) fn vitals(&self) -> ProcessStats {
        *self.0.vitals.lock()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.end(Ok(()));
    }
}

impl Shared {
    fn expect(&self, pending: Pending) -> RequestId {
        let (request, mut all) =
            (self.next_request.fetch_add(1, Ordering::Relaxed), self.pending.lock());
        if !self.cancellation.has_failed() {
            all.insert(request, Arc::new(pending));
        }
        request
    }

    fn order(&self, order: &Order, payload: &[u8]) {
        match encode(order, payload) {
            Ok(bytes) => drop(self.orders.send(bytes)),
            Err(cause) => self.end(Err(self.lost(cause))),
        }
    }

    fn lost(&self, cause: io::Error) -> Error {
        lost(&self.address, cause)
    }

    /// The other links of the lane follow within a beat.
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
            match queue.recv_timeout(BEAT) {
                Ok(bytes) => outbound.send_bytes(&bytes, LAST),
                Err(RecvTimeoutError::Timeout) => outbound.send(&Order::Beat),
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
                (Report::Beat(vitals), _) => *self.vitals.lock() = vitals,
                (Report::About(request, update), payload) => {
                    self.take(request, update, payload, &mut arriving)?
                }
                (Report::Halted(fault), _) => return Err(self.blamed(fault)),
            }
        }
    }

    fn blamed(&self, fault: impl Into<Error>) -> Error {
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
                arriving.retain(|(own, _), _| *own != request);
            }
            (Pending::Write(pieces), RequestUpdate::Block { .. }) => {
                drop(pieces.send(Piece::Block(payload)))
            }
            (Pending::Write(pieces), RequestUpdate::Written(run)) => {
                drop(pieces.send(Piece::End(run.map_err(|fault| self.blamed(fault)))))
            }
            (Pending::Commands(..), RequestUpdate::Block { worker }) => assemble(
                &payload,
                arriving.entry((request, worker)).or_insert_with(|| Assembly::new(LATEST, [0; 3])),
            )?,
            (Pending::Commands(_, files), RequestUpdate::Fetch { fetch, path, range }) => {
                let bytes = read(files.contains_key(&path), &path, range);
                let outcome = bytes.as_ref().map(drop).map_err(Error::clone);
                self.order(&Order::Fetched { fetch, outcome }, &bytes.unwrap_or_default());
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
                let changes = arriving.remove(&(request, worker)).and_then(Assembly::finish);
                Answer::Refreshed {
                    worker,
                    unpublished: Vec::from_iter(changes),
                    since: 0,
                    output: Vec::new(),
                }
            }
            RequestUpdate::Held { worker, arrangements } => {
                let holding = Arc::new(Holding(self.clone(), (request, worker)));
                let held = |arrangement| -> Held {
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

impl Holding {
    fn write(&self, arrangement: usize, blocks: Blocks) -> Result<Run> {
        let (Self(link, holding), (sender, pieces)) = (self, bounded(WAITING_BLOCKS));
        let request = link.expect(Pending::Write(sender));
        link.order(&Order::Write { request, holding: *holding, arrangement }, &[]);
        for piece in pieces {
            match piece {
                Piece::Block(block) => blocks(&block)?,
                Piece::End(run) => return run,
            }
        }
        link.cancellation.check().and(Err(worker_failed()))
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.0.order(&Order::Release(self.1), &[]);
    }
}
