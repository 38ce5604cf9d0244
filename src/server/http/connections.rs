//! Accepts HTTP connections up to a limit, and closes idle ones.

use std::net::IpAddr;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use super::failure::Failure;
use super::peer::Peer;
use super::socket::Socket;
use super::{attendant, unread};
use crate::server::common::{Closing, ConnectionLimit, Tls, accept};

pub const MAX_CONNECTIONS: u32 = 2000;
/// This many connections over the limit get an error response. Any more are just closed.
const MAX_REFUSALS: u32 = 200;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request's head may take to arrive, including the idle time between requests.
const HEAD_TIMEOUT: Duration = Duration::from_mins(2);

/// Accepts clients until the server is closing, and returns when the last has been answered.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    tls: Option<Tls>,
    mut closing: Closing,
) {
    let connections = ConnectionLimit::new(MAX_CONNECTIONS);
    let refusals = ConnectionLimit::new(MAX_REFUSALS);
    let too_many = connections.exceeded();
    let refusal =
        Router::new().fallback(async move || ([("connection", "close")], Failure::from(too_many)));
    let acceptor = tls.map(|tls| tls.acceptor("http/1.1"));
    while let Some((socket, address)) = accept(&mut listener, &mut closing).await {
        let (slot, router, head_timeout) = if let Some(slot) = connections.try_acquire() {
            (slot, router.clone(), HEAD_TIMEOUT)
        } else if let Some(slot) = refusals.try_acquire() {
            (slot, refusal.clone(), REFUSAL_TIMEOUT)
        } else {
            continue;
        };
        // Without it a small response can wait for the client's delayed acknowledgement.
        let _ = socket.set_nodelay(true);
        let Ok(socket) = Socket::new(socket) else { continue };
        let (acceptor, closing, driven) = (acceptor.clone(), closing.clone(), socket.clone());
        let connection = async move {
            let Some(acceptor) = acceptor else {
                return answer(socket, address, router, head_timeout, closing).await;
            };
            let handshake =
                tokio::time::timeout(head_timeout.min(HANDSHAKE_TIMEOUT), acceptor.accept(socket));
            if let Ok(Ok(socket)) = handshake.await {
                answer(socket, address, router, head_timeout, closing).await;
            }
        };
        tokio::spawn(async move {
            attendant::drive(driven, connection).await;
            drop(slot);
        });
    }
    drop(listener);
    connections.drain().await;
}

async fn answer(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    address: IpAddr,
    router: Router,
    head_timeout: Duration,
    mut closing: Closing,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(head_timeout);
    let (peer, routes) = (Peer::new(address), TowerToHyperService::new(router));
    let service = service_fn(|mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        let (request, finish) = unread::watch(request);
        let response = routes.call(request);
        async move { response.await.map(finish) }
    });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    // A failure here is the client's, and it has left.
    tokio::select! {
        _ = connection.as_mut() => return,
        () = peer.cut_off() => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    drop(connection.await);
}
