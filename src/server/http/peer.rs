//! The client of one connection: where it is, and the pass under which its request is being answered.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tidewell_storage::activity::Activity;
use tokio::sync::watch;

use crate::engine::{Origin, Pass};

#[derive(Clone)]
pub struct Peer {
    pub origin: Origin,
    pass: watch::Sender<Option<Arc<Pass>>>,
}

/// Cancels a request's remaining work when it is dropped, as it is when the client disconnects.
pub struct RequestGuard {
    pub activity: Arc<Activity>,
    pass: Arc<Pass>,
    peer: Peer,
}

/// The body of a request or a response, which breaks off when its pass ends.
struct GuardedBody {
    body: Body,
    pass: Arc<Pass>,
}

impl Peer {
    pub fn new(address: IpAddr) -> Self {
        Self { origin: Origin { protocol: "http", address }, pass: watch::Sender::new(None) }
    }

    pub fn begin_request(&self, pass: &Arc<Pass>) -> RequestGuard {
        self.pass.send_replace(Some(pass.clone()));
        RequestGuard { activity: pass.new_activity(), pass: pass.clone(), peer: self.clone() }
    }

    /// Waits for a request that outlasts its pass, as one does whose client has stopped reading or sending.
    pub async fn cut_off(&self) {
        let mut passes = self.pass.subscribe();
        loop {
            let pass = passes.borrow_and_update().clone();
            tokio::select! {
                Some(_) = async { Some(pass?.cut_off().await) } => return,
                _ = passes.changed() => {}
            }
        }
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.activity.cancel();
        self.peer.pass.send_if_modified(|current| {
            current.take_if(|pass| Arc::ptr_eq(pass, &self.pass)).is_some()
        });
    }
}

pub fn guarded(body: Body, pass: &Arc<Pass>) -> Body {
    Body::new(GuardedBody { body, pass: pass.clone() })
}

impl HttpBody for GuardedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(match self.pass.check() {
            Ok(()) => frame,
            Err(reason) => Some(Err(axum::Error::new(reason))),
        })
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
