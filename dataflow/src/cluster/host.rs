//! A worker process. It takes part in any lane that a server with its secret starts, for as long as that server's
//! connection lasts.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use tidewell_storage::background::{Background, spawn, warn_seldom};
use tidewell_storage::{Connect, SharedFiles};
use tidewell_types::{Code, Error, Result};

use super::mesh::Mesh;
use super::messages::{Offer, Opening, Start};
use super::relay::{Busy, Relay};
use super::wire::{BEAT, Credentials, SILENCE, Wire, WireError};

use crate::halt::LaneCancellation;
use crate::resources::{Resources, watch_memory};
use crate::threads::Threads;

/// So many connections may be yet to show that they have the secret.
const MOST_STRANGERS: usize = 512;

/// A lane, and this process's number in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Seat {
    lane: u128,
    process: usize,
}

/// A connection from the process of this number.
type Call = (usize, Wire);
type Occupant = (Sender<Call>, LaneCancellation, Busy);

struct Host {
    credentials: Credentials,
    connect: Connect,
    resources: Arc<Resources>,
    seats: Mutex<HashMap<Seat, Occupant>>,
}

/// Works until the process ends.
pub fn serve_as_worker(
    listener: &TcpListener,
    credentials: Credentials,
    resources: Resources,
    connect: Connect,
) -> Result<()> {
    let host = Arc::new(Host {
        credentials,
        connect,
        resources: Arc::new(resources),
        seats: Mutex::default(),
    });
    let (own, strangers) = (host.clone(), Arc::new(()));
    let _watch = Background::spawn("memory", move |stop| {
        let suspect = |(_, cancellation, busy): &Occupant| {
            Some((busy.lock().values().min()?.elapsed(), cancellation.clone()))
        };
        let cancellations = || own.seats.lock().values().filter_map(suspect).collect();
        watch_memory(&own.resources, cancellations, &stop)
    })?;
    loop {
        let accepted =
            listener.accept().map_err(|cause| cause.to_string()).and_then(|(socket, from)| {
                let (host, stranger) = (host.clone(), strangers.clone());
                if Arc::strong_count(&strangers) <= MOST_STRANGERS {
                    spawn("connection", move || host.answer(socket, from, stranger))
                        .map_err(|error| error.to_string())?;
                }
                Ok(())
            });
        if let Err(cause) = accepted {
            warn_seldom(format!("cannot take a connection: {cause}"));
            std::thread::sleep(BEAT);
        }
    }
}

impl Host {
    fn answer(&self, socket: TcpStream, from: SocketAddr, stranger: Arc<()>) {
        let opened = Wire::accept(socket, &self.credentials)
            .and_then(|mut wire| Ok((wire.inbound.receive()?.0, wire)));
        drop(stranger);
        match opened {
            // Such as a check that the port is open.
            Err(WireError::Io(_)) => {}
            Err(refusal) => {
                warn_seldom(format!("refused a connection from {}: {refusal}", from.ip()))
            }
            Ok((Opening::Peer { lane, process, from }, wire)) => drop(
                self.seats
                    .lock()
                    .get(&Seat { lane, process })
                    .map(|(calls, ..)| calls.send((from, wire)).is_ok()),
            ),
            Ok((Opening::Server { lane, process }, wire)) => {
                let seat = Seat { lane, process };
                let ((sender, calls), cancellation, busy) =
                    (unbounded(), LaneCancellation::default(), Busy::default());
                self.seats.lock().insert(seat, (sender, cancellation.clone(), busy.clone()));
                if let Err(error) = self.work(wire, from, seat, &calls, &cancellation, busy) {
                    warn_seldom(format!("cannot work for {}: {error}", from.ip()));
                }
                cancellation.fail(Error::shutting_down());
                self.seats.lock().remove(&seat);
            }
        }
    }

    fn work(
        &self,
        mut wire: Wire,
        from: SocketAddr,
        seat: Seat,
        calls: &Receiver<Call>,
        cancellation: &LaneCancellation,
        busy: Busy,
    ) -> Result<()> {
        let settings = self.resources.settings;
        let offer = Offer { workers: settings.workers, memory_limit: settings.memory_limit };
        // The server only asked, or could not reach another process.
        let Ok((start, _)) =
            wire.outbound.send(&offer).and_then(|()| wire.inbound.receive::<Start>())
        else {
            return Ok(());
        };
        let resources = self.resources.part(settings.sized(start.workers, start.memory_limit, 1));
        let bucket = start
            .bucket
            .clone()
            .map(|access| SharedFiles::new(access, self.connect))
            .transpose()?;
        let relay = Relay::open(wire.outbound, bucket, resources.clone(), cancellation, busy)?;
        let started = self.meet_peers(seat, &start.addresses, calls).and_then(|wires| {
            let (mesh, network, pulses) =
                Mesh::start(wires, &start.addresses, seat.process, start.workers, cancellation)?;
            Ok((Threads::start(network, resources, cancellation.clone(), pulses)?, mesh))
        });
        let started = started.inspect_err(|error| cancellation.fail(error.clone())).ok();
        if started.is_some() {
            tracing::info!(
                "working for {} as process {} of {}",
                from.ip(),
                seat.process + 1,
                start.addresses.len()
            );
        }

        let cause = relay.serve(wire.inbound, started.as_ref().map(|(threads, _)| threads));
        if cause.kind() == ErrorKind::Other {
            cancellation.fail(Error::new(
                Code::Unavailable,
                format!("it cannot read what the server sent: {cause}"),
            ));
        } else if started.is_some() {
            // Which connection ends first is chance, and the server logs a loss.
            tracing::info!("stopped working for {}", from.ip());
            return Ok(());
        }
        cancellation.check()
    }

    /// Each process calls those before it.
    fn meet_peers(
        &self,
        seat: Seat,
        addresses: &[String],
        calls: &Receiver<Call>,
    ) -> Result<Vec<Option<Wire>>> {
        let mut wires: Vec<Option<Wire>> = addresses.iter().map(|_| None).collect();
        for (process, address) in addresses.iter().enumerate().take(seat.process) {
            let call = |mut wire: Wire| {
                Ok(wire
                    .outbound
                    .send(&Opening::Peer { lane: seat.lane, process, from: seat.process })
                    .map(|()| wire)?)
            };
            let wire = Wire::dial(address, &self.credentials).and_then(call);
            wires[process] = Some(wire.map_err(|cause| cause.of_dialling(address))?);
        }
        let deadline = Instant::now() + SILENCE / 2;
        while let Some(awaited) =
            (seat.process + 1..wires.len()).find(|process| wires[*process].is_none())
        {
            let (from, wire) = calls.recv_deadline(deadline).map_err(|_| {
                Error::new(
                    Code::Unavailable,
                    format!("the worker at {} has not called", addresses[awaited]),
                )
            })?;
            wires[from] = Some(wire);
        }
        Ok(wires)
    }
}
