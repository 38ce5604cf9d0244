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

use tokio::net::TcpListener;

use self::cancellation::Cancellers;
use super::common::{Closing, ConnectionLimit, Tls, accept};
use crate::engine::Engine;

const MAX_CONNECTIONS: u32 = 500;

/// What all connections share.
struct Shared {
    engine: Engine,
    tls: Option<Tls>,
    cancellers: Cancellers,
    connections: ConnectionLimit,
    closing: Closing,
}

/// Accepts clients until the server is closing, and returns when the last has disconnected.
pub async fn serve(
    mut listener: TcpListener,
    engine: Engine,
    tls: Option<Tls>,
    mut closing: Closing,
) {
    let shared = Arc::new(Shared {
        engine,
        tls,
        cancellers: Cancellers::default(),
        connections: ConnectionLimit::new(MAX_CONNECTIONS),
        closing: closing.clone(),
    });
    while let Some((socket, address)) = accept(&mut listener, &mut closing).await {
        tokio::spawn(startup::admit(socket, address, shared.clone()));
    }
    drop(listener);
    shared.connections.drain().await;
}
