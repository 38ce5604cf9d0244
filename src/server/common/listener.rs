//! Accepts connections until shutdown, and counts them so that shutdown can wait for the last.

use std::net::IpAddr;
use std::sync::Arc;

use tidewell_types::{Code, Error};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// The signal to shut down, which is given by dropping its sender.
pub type Closing = watch::Receiver<()>;

/// The next client and its address, or `None` once the server is closing.
pub async fn accept(
    listener: &mut TcpListener,
    closing: &mut Closing,
) -> Option<(TcpStream, IpAddr)> {
    tokio::select! {
        // This `accept` retries after an error, such as running out of file descriptors.
        (socket, address) = axum::serve::Listener::accept(listener) => Some((socket, address.ip())),
        _ = closing.changed() => None,
    }
}

/// Bounds the open connections of one protocol.
pub struct ConnectionLimit {
    slots: Arc<Semaphore>,
    max: u32,
}

impl ConnectionLimit {
    pub fn new(max: u32) -> Self {
        Self { slots: Arc::new(Semaphore::new(max as usize)), max }
    }

    /// A slot for a connection to hold while it is open, or `None` if all are taken.
    pub fn try_acquire(&self) -> Option<OwnedSemaphorePermit> {
        self.slots.clone().try_acquire_owned().ok()
    }

    /// The error for a client that got no slot.
    pub fn exceeded(&self) -> Error {
        let message = format!("the server has {} connections already", self.max);
        Error::new(Code::TooManyConnections, message)
    }

    /// Waits until every connection has closed.
    pub async fn drain(&self) {
        drop(self.slots.acquire_many(self.max).await);
    }
}
