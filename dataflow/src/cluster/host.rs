//! A worker process. It joins any lane that a server with the same secret starts, and stays in it
//! until that server's connection ends.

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
use super::messages::{Hello, Offer, Start};
use super::relay::{Relay, RequestStarts};
use super::wire::{Credentials, HEARTBEAT_INTERVAL, READ_TIMEOUT, Wire, WireError};

use crate::halt::LaneCancellation;
use crate::resources::{Resources, watch_memory};
use crate::threads::Threads;

/// The most connections that may be waiting to prove that they have the secret.
const MAX_HANDSHAKES: usize = 512;

/// A lane, and this process's number in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LaneMember {
    lane: u128,
    process: usize,
}

/// An incoming connection from a peer, with that peer's process number.
type PeerConnection = (usize, Wire);
type MemberState = (Sender<PeerConnection>, LaneCancellation, RequestStarts);

struct Host {
    credentials: Credentials,
    connect: Connect,
    resources: Arc<Resources>,
    members: Mutex<HashMap<LaneMember, MemberState>>,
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
        members: Mutex::default(),
    });
    let (watched_host, handshakes) = (host.clone(), Arc::new(()));
    let _watch = Background::spawn("memory", move |stop| {
        let candidate = |(_, cancellation, request_starts): &MemberState| {
            Some((request_starts.lock().values().min()?.elapsed(), cancellation.clone()))
        };
        let cancellations = || watched_host.members.lock().values().filter_map(candidate).collect();
        watch_memory(&watched_host.resources, cancellations, &stop)
    })?;
    loop {
        let accepted =
            listener.accept().map_err(|cause| cause.to_string()).and_then(|(socket, from)| {
                let (host, handshake) = (host.clone(), handshakes.clone());
                if Arc::strong_count(&handshakes) <= MAX_HANDSHAKES {
                    spawn("connection", move || host.answer(socket, from, handshake))
                        .map_err(|error| error.to_string())?;
                }
                Ok(())
            });
        if let Err(cause) = accepted {
            warn_seldom(format!("cannot take a connection: {cause}"));
            std::thread::sleep(HEARTBEAT_INTERVAL);
        }
    }
}

impl Host {
    fn answer(&self, socket: TcpStream, from: SocketAddr, handshake: Arc<()>) {
        let opened = Wire::accept(socket, &self.credentials)
            .and_then(|mut wire| Ok((wire.inbound.receive()?.0, wire)));
        drop(handshake);
        match opened {
            // A port check ends this way, so it is not logged.
            Err(WireError::Io(_)) => {}
            Err(refusal) => {
                warn_seldom(format!("refused a connection from {}: {refusal}", from.ip()))
            }
            Ok((Hello::Peer { lane, process, from }, wire)) => drop(
                self.members
                    .lock()
                    .get(&LaneMember { lane, process })
                    .map(|(incoming, ..)| incoming.send((from, wire)).is_ok()),
            ),
            Ok((Hello::Server { lane, process }, wire)) => {
                let member = LaneMember { lane, process };
                let ((sender, incoming), cancellation, request_starts) =
                    (unbounded(), LaneCancellation::default(), RequestStarts::default());
                self.members
                    .lock()
                    .insert(member, (sender, cancellation.clone(), request_starts.clone()));
                if let Err(error) =
                    self.work(wire, from, member, &incoming, &cancellation, request_starts)
                {
                    warn_seldom(format!("cannot work for {}: {error}", from.ip()));
                }
                cancellation.fail(Error::shutting_down());
                self.members.lock().remove(&member);
            }
        }
    }

    fn work(
        &self,
        mut wire: Wire,
        from: SocketAddr,
        member: LaneMember,
        incoming: &Receiver<PeerConnection>,
        cancellation: &LaneCancellation,
        request_starts: RequestStarts,
    ) -> Result<()> {
        let settings = self.resources.settings;
        let offer = Offer { workers: settings.workers, memory_limit: settings.memory_limit };
        // The server hangs up here if it was only checking, or could not reach another process.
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
        let relay =
            Relay::open(wire.outbound, bucket, resources.clone(), cancellation, request_starts)?;
        let started = self.connect_peers(member, &start.addresses, incoming).and_then(|wires| {
            let (mesh, network, heartbeats) =
                Mesh::start(wires, &start.addresses, member.process, start.workers, cancellation)?;
            Ok((Threads::start(network, resources, cancellation.clone(), heartbeats)?, mesh))
        });
        let started = started.inspect_err(|error| cancellation.fail(error.clone())).ok();
        if started.is_some() {
            tracing::info!(
                "working for {} as process {} of {}",
                from.ip(),
                member.process + 1,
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
            // A peer's connection may close before the server's in a normal stop. The server logs
            // real losses.
            tracing::info!("stopped working for {}", from.ip());
            return Ok(());
        }
        cancellation.check()
    }

    /// Each process dials those with lower numbers, and waits for those with higher ones.
    fn connect_peers(
        &self,
        member: LaneMember,
        addresses: &[String],
        incoming: &Receiver<PeerConnection>,
    ) -> Result<Vec<Option<Wire>>> {
        let mut wires: Vec<Option<Wire>> = addresses.iter().map(|_| None).collect();
        for (process, address) in addresses.iter().enumerate().take(member.process) {
            let call = |mut wire: Wire| {
                Ok(wire
                    .outbound
                    .send(&Hello::Peer { lane: member.lane, process, from: member.process })
                    .map(|()| wire)?)
            };
            let wire = Wire::dial(address, &self.credentials).and_then(call);
            wires[process] = Some(wire.map_err(|cause| cause.into_dial_error(address))?);
        }
        let deadline = Instant::now() + READ_TIMEOUT / 2;
        while let Some(awaited) =
            (member.process + 1..wires.len()).find(|process| wires[*process].is_none())
        {
            let (from, wire) = incoming.recv_deadline(deadline).map_err(|_| {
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
