//! Bounds the requests that are at work, and the memory of their bodies. One that finds no room waits a little,
//! and is then refused before it has done anything.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures::StreamExt;
use tidewell_dataflow::resources::Resources;
use tidewell_types::{Code, Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for each piece of a body.
pub const BODY_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_BODY_BYTES: u64 = 256 << 20;
/// This much of each body is outside the memory budget, so that large bodies cannot block a query.
const FREE_BODY_BYTES: u64 = 16 << 10;
/// How long a whole body may take to arrive while memory is reserved for it.
const WHOLE_BODY_TIMEOUT: Duration = Duration::from_mins(5);
const UPLOADS: usize = 32;

#[derive(Clone)]
pub struct Admission {
    resources: Arc<Resources>,
    slots: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    max_body_bytes: u64,
}

/// A share of the server, until it is dropped.
pub struct Admitted {
    _shares: Vec<OwnedSemaphorePermit>,
}

impl Admission {
    pub fn new(resources: Arc<Resources>) -> Self {
        let limit = resources.settings.memory_limit;
        Self {
            slots: Arc::new(Semaphore::new((limit >> 23).clamp(32, 256) as usize)),
            uploads: Arc::new(Semaphore::new(UPLOADS)),
            body_bytes: Arc::new(Semaphore::new((limit / 4).min(1 << 32) as usize)),
            max_body_bytes: MAX_BODY_BYTES.min(limit / 4),
            resources,
        }
    }

    pub async fn enter(&self) -> Result<Admitted> {
        Ok(Admitted { _shares: vec![take(&self.slots, 1, "requests").await?] })
    }

    /// An upload goes at its client's pace, so uploads have slots apart from other requests.
    pub async fn enter_upload(&self) -> Result<Admitted> {
        Ok(Admitted { _shares: vec![take(&self.uploads, 1, "uploads").await?] })
    }

    /// Reads the whole body and only then takes a slot, so that a slow client holds none.
    pub async fn enter_with(&self, body: Body) -> Result<(Admitted, Bytes)> {
        let (expected, mut pieces) = (body.size_hint().lower(), body.into_data_stream());
        let read = async {
            let mut room = self.room_for(FREE_BODY_BYTES, expected).await?;
            let mut whole = Vec::with_capacity(expected as usize);
            while let Some(piece) = timeout(BODY_TIMEOUT, pieces.next()).await.map_err(cut_short)? {
                let (piece, allowed) =
                    (piece.map_err(cut_short)?, FREE_BODY_BYTES + room.num_permits() as u64);
                let needed = (whole.len() + piece.len()) as u64;
                if needed > allowed {
                    room.merge(self.room_for(allowed, needed).await?);
                }
                whole.extend_from_slice(&piece);
            }
            Ok((room, Bytes::from(whole)))
        };
        let (room, whole) = match timeout(WHOLE_BODY_TIMEOUT, read)
            .await
            .unwrap_or_else(|late| Err(cut_short(late)))
        {
            Ok(read) => read,
            Err(error) => {
                // Most clients read no answer until they have sent all, and would see only a broken connection.
                drop(
                    timeout(
                        QUEUE_TIMEOUT,
                        pieces.take_while(|piece| std::future::ready(piece.is_ok())).count(),
                    )
                    .await,
                );
                return Err(error);
            }
        };
        Ok((Admitted { _shares: vec![room, take(&self.slots, 1, "requests").await?] }, whole))
    }

    /// Refuses more rows while the process is far past its memory limit.
    pub fn check_memory(&self) -> Result<()> {
        if self.resources.is_exhausted() { Err(overloaded("too little memory")) } else { Ok(()) }
    }

    async fn room_for(&self, had: u64, needed: u64) -> Result<OwnedSemaphorePermit> {
        if needed > self.max_body_bytes {
            let message = format!("the body has more than {} bytes", self.max_body_bytes);
            let hint = "send it in parts, or put it on a stage".to_owned();
            return Err(Error::new(Code::TooLarge, message).with_hint(hint));
        }
        take(&self.body_bytes, needed.saturating_sub(had) as u32, "bytes of requests").await
    }
}

async fn take(from: &Arc<Semaphore>, count: u32, what: &str) -> Result<OwnedSemaphorePermit> {
    let taken = timeout(QUEUE_TIMEOUT, from.clone().acquire_many_owned(count)).await;
    taken.ok().and_then(Result::ok).ok_or_else(|| overloaded(&format!("too many {what} at once")))
}

fn overloaded(fact: &str) -> Error {
    Error::new(Code::Overloaded, format!("the server has {fact}"))
        .with_hint("nothing was done; send it again shortly".to_owned())
}

fn cut_short(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Protocol, format!("the body did not arrive whole: {cause}"))
}
