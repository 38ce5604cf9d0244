//! The PostgreSQL wire protocol. `pgwire` reads and writes the messages, and does TLS and SCRAM.
//!
//! After [`startup`], each client has a thread, since a session's calls block. It takes messages in
//! [`connection`], and runs their statements in [`commands`].

mod cancellation;
mod commands;
mod connection;
mod copy_in;
mod copy_out;
mod parameters;
mod rows;
mod settings;
mod startup;
mod subscribe;
mod transaction;
mod values;
mod wire;

use std::sync::Arc;

use cancellation::Cancellers;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::Engine;
use crate::server::{Closing, Tls};

const MAX_CONNECTIONS: u32 = 500;

/// What all connections share.
struct Door {
    engine: Engine,
    tls: Option<Tls>,
    cancellers: Cancellers,
    places: Arc<Semaphore>,
    closing: Closing,
}

/// Takes clients until the server is closing, and ends when the last has gone.
pub async fn serve(
    mut listener: TcpListener,
    engine: Engine,
    tls: Option<Tls>,
    mut closing: Closing,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let door = Arc::new(Door {
        engine,
        tls,
        cancellers: Cancellers::default(),
        places,
        closing: closing.clone(),
    });
    loop {
        tokio::select! {
            (socket, address) = axum::serve::Listener::accept(&mut listener) => drop(tokio::spawn(startup::admit(socket, address.ip(), door.clone()))),
            _ = closing.changed() => break,
        }
    }
    drop(listener);
    drop(door.places.acquire_many(MAX_CONNECTIONS).await);
}
