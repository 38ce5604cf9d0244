//! A worker process. It takes part in any lane that a server with its secret starts, for as long as that server's
//! connection lasts.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;

use super::mesh::Mesh;
use super::messages::{Offer, Opening, Start};
use super::relay::{Busy, Relay};
use super::wire::{BEAT, SILENCE, Secret, Wire, WireError};

use crate::background::{Background, spawn, warn_seldom};
use crate::dataflow::halt::Life;
use crate::dataflow::threads::Threads;
use crate::error::{Code, Error, Result};
use crate::resources::{Resources, watch_memory};
use crate::storage::SharedFiles;

/// So many connections may be yet to show that they have the secret.
const MOST_STRANGERS: usize = 512;

/// A lane, and this process's number in it.
type Seat = (u128, usize);
/// A connection from the process of this number.
type Call = (usize, Wire);
type Occupant = (Sender<Call>, Life, Busy);

struct Host {
    secret: Secret,
    resources: Arc<Resources>,
    seats: Mutex<HashMap<Seat, Occupant>>,
}

/// Works until the process ends.
pub fn serve_as_worker(listener: &TcpListener, secret: Secret, resources: Resources) -> Result<()> {
    let host = Arc::new(Host { secret, resources: Arc::new(resources), seats: Mutex::default() });
    let (own, strangers) = (host.clone(), Arc::new(()));
    let _watch = Background::spawn("memory", move |stop| {
        let suspect = |(_, life, busy): &Occupant| {
            Some((busy.lock().values().min()?.elapsed(), life.clone()))
        };
        let lives = || own.seats.lock().values().filter_map(suspect).collect();
        watch_memory(&own.resources, lives, &stop)
    })?;
    loop {
        let accepted =
            listener.accept().map_err(|cause| cause.to_string()).and_then(|(socket, from)| {
                let (host, stranger) = (host.clone(), strangers.clone());
                if Arc::strong_count(&strangers) <= MOST_STRANGERS {
                    spawn("connection", move || host.answer((socket, from), stranger))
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
    fn answer(&self, (socket, from): (TcpStream, SocketAddr), stranger: Arc<()>) {
        let opened = Wire::accept(socket, &self.secret)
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
                    .get(&(lane, process))
                    .map(|(calls, ..)| calls.send((from, wire)).is_ok()),
            ),
            Ok((Opening::Server { lane, process }, wire)) => {
                let ((sender, calls), life, busy) = (unbounded(), Life::default(), Busy::default());
                self.seats.lock().insert((lane, process), (sender, life.clone(), busy.clone()));
                if let Err(error) = self.work((wire, from), (lane, process), &calls, (&life, busy))
                {
                    warn_seldom(format!("cannot work for {}: {error}", from.ip()));
                }
                life.fail(Error::shutting_down());
                self.seats.lock().remove(&(lane, process));
            }
        }
    }

    fn work(
        &self,
        (mut wire, from): (Wire, SocketAddr),
        seat: Seat,
        calls: &Receiver<Call>,
        (life, busy): (&Life, Busy),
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
        let bucket = start.bucket.clone().map(SharedFiles::new).transpose()?;
        let relay = Relay::open(wire.outbound, bucket, resources.clone(), (life, busy))?;
        let started = self.meet_peers(seat, &start.addresses, calls).and_then(|wires| {
            let (mesh, network, pulses) =
                Mesh::start(wires, (&start.addresses, seat.1, start.workers), life)?;
            Ok((Threads::start(network, resources, (life.clone(), pulses))?, mesh))
        });
        let started = started.inspect_err(|error| life.fail(error.clone())).ok();
        if started.is_some() {
            tracing::info!(
                "working for {} as process {} of {}",
                from.ip(),
                seat.1 + 1,
                start.addresses.len()
            );
        }

        let cause = relay.serve(wire.inbound, started.as_ref().map(|(threads, _)| threads));
        if cause.kind() == ErrorKind::Other {
            life.fail(Error::new(
                Code::Unavailable,
                format!("it cannot read what the server sent: {cause}"),
            ));
        } else if started.is_some() {
            // Which connection ends first is chance, and the server logs a loss.
            tracing::info!("stopped working for {}", from.ip());
            return Ok(());
        }
        life.check()
    }

    /// Each process calls those before it.
    fn meet_peers(
        &self,
        (lane, own): Seat,
        addresses: &[String],
        calls: &Receiver<Call>,
    ) -> Result<Vec<Option<Wire>>> {
        let mut wires: Vec<Option<Wire>> = addresses.iter().map(|_| None).collect();
        for (process, address) in addresses.iter().enumerate().take(own) {
            let call = |mut wire: Wire| {
                Ok(wire
                    .outbound
                    .send(&Opening::Peer { lane, process, from: own })
                    .map(|()| wire)?)
            };
            let wire = Wire::dial(address, &self.secret).and_then(call);
            wires[process] = Some(wire.map_err(|cause| cause.of_dialling(address))?);
        }
        let deadline = Instant::now() + SILENCE / 2;
        while let Some(awaited) = (own + 1..wires.len()).find(|process| wires[*process].is_none()) {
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
