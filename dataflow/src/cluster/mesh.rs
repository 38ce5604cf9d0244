//! Timely's connections between the processes of a lane.
//!
//! Timely panics when a socket fails, and its queues are unbounded. So it gets wrapped streams,
//! which deliver only whole messages, turn a failure into a clean end of stream, and apply
//! backpressure when a process or the network falls behind.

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

use super::wire::{HEARTBEAT_INTERVAL, Inbound, LAST, Outbound, Socket, Wire, lost};
use crate::backpressure::Heartbeats;
use crate::halt::LaneCancellation;
use crate::threads::Network;

/// The marks of the frames that say whether their process is keeping up.
const KEEPING_UP: u8 = LAST + 1;
const BEHIND: u8 = LAST + 2;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// To timely, a header of a message with no bytes is the end.
const END: [u8; size_of::<[u64; 6]>()] = [0; _];

/// Dropping it closes the connections.
pub(super) struct Mesh(Vec<Peer>);

#[derive(Clone)]
struct Peer(Arc<Connection>);

struct Connection {
    address: String,
    receive_buffer: Mutex<ReceiveBuffer>,
    outbound: Mutex<Outbound>,
    socket: Socket,
    cancellation: LaneCancellation,
    heartbeats: Heartbeats,
    /// Its two heartbeat slots: one for the other process, and one for our writes to it.
    slots: [usize; 2],
}

struct ReceiveBuffer {
    inbound: Inbound,
    bytes: Vec<u8>,
    /// How many of the bytes timely has read, and how many belong to complete messages.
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
    ) -> Result<(Self, Network, Heartbeats)> {
        let heartbeats = Heartbeats::new(workers + 2 * wires.len());
        let peer = |other: usize, Wire { inbound, outbound, socket }| {
            Peer(Arc::new(Connection {
                address: addresses[other].clone(),
                receive_buffer: Mutex::new(ReceiveBuffer {
                    inbound,
                    bytes: Vec::new(),
                    taken: 0,
                    whole: 0,
                    is_over: false,
                }),
                outbound: Mutex::new(outbound),
                socket,
                cancellation: cancellation.clone(),
                heartbeats: heartbeats.clone(),
                slots: [0, 1].map(|slot| workers + 2 * other + slot),
            }))
        };
        let peers: Vec<Option<Peer>> =
            wires.into_iter().enumerate().map(|(other, wire)| Some(peer(other, wire?))).collect();
        let mesh = Self(peers.iter().flatten().cloned().collect());
        for peer in mesh.0.clone() {
            spawn("pulse", move || peer.0.report_backpressure(workers))?;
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
            heartbeats,
        ))
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.0.iter().for_each(|peer| peer.0.socket.close());
    }
}

impl Connection {
    /// Tells the peer when this process's workers fall behind or catch up. It repeats that as a
    /// heartbeat.
    fn report_backpressure(&self, workers: usize) {
        let mut said = (KEEPING_UP, Instant::now());
        while !self.cancellation.has_failed() {
            let mark = if self.heartbeats.is_any_behind(workers) { BEHIND } else { KEEPING_UP };
            if mark != said.0 || said.1.elapsed() >= HEARTBEAT_INTERVAL {
                self.send(&[], mark);
                said = (mark, Instant::now());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn send(&self, bytes: &[u8], mark: u8) {
        self.outbound.lock().send_bytes(bytes, mark).unwrap_or_else(|cause| self.fail(cause));
    }

    fn fail(&self, cause: io::Error) {
        self.cancellation.fail(lost(&self.address, cause));
        self.socket.close();
    }

    fn receive(&self, buffer: &mut ReceiveBuffer) {
        buffer.bytes.drain(..buffer.taken);
        (buffer.taken, buffer.whole) = (0, 0);
        match buffer.inbound.receive_frame(&mut buffer.bytes) {
            Ok(mark @ (KEEPING_UP | BEHIND)) => {
                self.heartbeats.set_behind(self.slots[0], mark == BEHIND)
            }
            Ok(_) => {}
            Err(cause) => {
                self.fail(cause);
                buffer.bytes = END.to_vec();
            }
        }
        // A peer's clean end of stream is no failure here: that process tells the server why it
        // ended.
        while let Some(header) =
            MessageHeader::try_read(&buffer.bytes[buffer.whole..]).filter(|_| !buffer.is_over)
        {
            (buffer.whole, buffer.is_over) =
                (buffer.whole + header.required_bytes(), header.length == 0);
        }
    }
}

impl Read for Peer {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let buffer = &mut *self.0.receive_buffer.lock();
        while buffer.taken == buffer.whole && !buffer.is_over {
            self.0.receive(buffer);
        }
        (&buffer.bytes[buffer.taken..buffer.whole]).read(out).inspect(|count| buffer.taken += count)
    }
}

/// Timely flushes when it has sent all that there is.
impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.heartbeats.set_active(self.0.slots[1], true);
        self.0.send(bytes, LAST);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.heartbeats.set_active(self.0.slots[1], false);
        Ok(())
    }
}

impl Stream for Peer {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    /// Timely asks only for blocking mode, which this stream is always in.
    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// The socket is closed when the mesh is dropped, after the server has disconnected.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
