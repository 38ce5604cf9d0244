//! Timely's connections between the processes of a lane.
//!
//! Timely panics when a socket fails, and has no bound on what waits to be sent or taken. So it is given streams that
//! pass on only whole messages and end as if in good order, and that tell the workers to wait for a process or a
//! network that is behind.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewell_storage::background::{no_thread, spawn};
use tidewell_types::Result;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;
use timely::communication::{AllocatorBuilder, Hooks};

use super::wire::{BEAT, Inbound, LAST, Outbound, Socket, Wire, lost};
use crate::halt::LaneCancellation;
use crate::pace::Pulses;
use crate::threads::Network;

/// The marks of the frames that say whether their process is keeping up.
const KEEPING_UP: u8 = LAST + 1;
const BEHIND: u8 = LAST + 2;
const TICK: Duration = Duration::from_millis(20);
/// To timely, a header of a message with no bytes is the end.
const END: [u8; size_of::<[u64; 6]>()] = [0; _];

/// Dropping it closes the connections.
pub(super) struct Mesh(Vec<Peer>);

#[derive(Clone)]
struct Peer(Arc<Connection>);

struct Connection {
    address: String,
    arrivals: Mutex<Arrivals>,
    outbound: Mutex<Outbound>,
    socket: Socket,
    cancellation: LaneCancellation,
    pulses: Pulses,
    /// Its pulses: of the other process, and of the sending to it.
    slots: [usize; 2],
}

struct Arrivals {
    inbound: Inbound,
    bytes: Vec<u8>,
    /// How many of the bytes timely has taken, and how many are of whole messages.
    taken: usize,
    whole: usize,
    is_over: bool,
}

impl Mesh {
    /// `wires` has a connection to each process but this one.
    pub(super) fn start(
        wires: Vec<Option<Wire>>,
        addresses: &[String],
        process: usize,
        workers: usize,
        cancellation: &LaneCancellation,
    ) -> Result<(Self, Network, Pulses)> {
        let pulses = Pulses::new(workers + 2 * wires.len());
        let peer = |other: usize, Wire { inbound, outbound, socket }| {
            Peer(Arc::new(Connection {
                address: addresses[other].clone(),
                arrivals: Mutex::new(Arrivals {
                    inbound,
                    bytes: Vec::new(),
                    taken: 0,
                    whole: 0,
                    is_over: false,
                }),
                outbound: Mutex::new(outbound),
                socket,
                cancellation: cancellation.clone(),
                pulses: pulses.clone(),
                slots: [0, 1].map(|slot| workers + 2 * other + slot),
            }))
        };
        let peers: Vec<Option<Peer>> =
            wires.into_iter().enumerate().map(|(other, wire)| Some(peer(other, wire?))).collect();
        let mesh = Self(peers.iter().flatten().cloned().collect());
        for peer in mesh.0.clone() {
            spawn("pulse", move || peer.0.tell_pace(workers))?;
        }
        let hooks = Hooks::default();
        let within = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
        let (builders, guard) =
            initialize_networking_from_sockets(within, peers, process, workers, hooks)
                .map_err(no_thread)?;
        Ok((
            mesh,
            Network {
                builders: builders.into_iter().map(AllocatorBuilder::Tcp).collect(),
                others: Box::new(guard),
            },
            pulses,
        ))
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.0.iter().for_each(|peer| peer.0.socket.close());
    }
}

impl Connection {
    /// Says when this process's workers fall behind or catch up, and often enough to show that it is there.
    fn tell_pace(&self, workers: usize) {
        let mut said = (KEEPING_UP, Instant::now());
        while !self.cancellation.has_failed() {
            let mark = if self.pulses.is_any_behind(workers) { BEHIND } else { KEEPING_UP };
            if mark != said.0 || said.1.elapsed() >= BEAT {
                self.send(&[], mark);
                said = (mark, Instant::now());
            }
            std::thread::sleep(TICK);
        }
    }

    fn send(&self, bytes: &[u8], mark: u8) {
        self.outbound.lock().send_bytes(bytes, mark).unwrap_or_else(|cause| self.fail(cause));
    }

    fn fail(&self, cause: io::Error) {
        self.cancellation.fail(lost(&self.address, cause));
        self.socket.close();
    }

    fn receive(&self, own: &mut Arrivals) {
        own.bytes.drain(..own.taken);
        (own.taken, own.whole) = (0, 0);
        match own.inbound.receive_frame(&mut own.bytes) {
            Ok(mark @ (KEEPING_UP | BEHIND)) => {
                self.pulses.set_behind(self.slots[0], mark == BEHIND)
            }
            Ok(_) => {}
            Err(cause) => {
                self.fail(cause);
                own.bytes = END.to_vec();
            }
        }
        // A process that ends by itself tells the server why.
        while let Some(header) =
            MessageHeader::try_read(&own.bytes[own.whole..]).filter(|_| !own.is_over)
        {
            (own.whole, own.is_over) = (own.whole + header.required_bytes(), header.length == 0);
        }
    }
}

impl Read for Peer {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let own = &mut *self.0.arrivals.lock();
        while own.taken == own.whole && !own.is_over {
            self.0.receive(own);
        }
        (&own.bytes[own.taken..own.whole]).read(out).inspect(|count| own.taken += count)
    }
}

/// Timely flushes when it has sent all that there is.
impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.pulses.wake(self.0.slots[1], true);
        self.0.send(bytes, LAST);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.pulses.wake(self.0.slots[1], false);
        Ok(())
    }
}

impl Stream for Peer {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    /// Timely asks only that it block, as it does.
    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// The mesh does that, once the server has let go.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
