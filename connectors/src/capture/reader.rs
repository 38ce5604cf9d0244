//! A thread that reads a source a little ahead of its caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use super::{Cell, Event, Position};
use crate::Error;

const PARCEL_BYTES: usize = 256 << 10;
const PARCELS_AHEAD: usize = 64;

type Parcel = Result<Vec<Event>, Error>;

/// Its thread ends soon after it is dropped.
pub struct Reader {
    parcels: Receiver<Parcel>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    stored: AtomicU64,
    is_dropped: AtomicBool,
}

pub(super) struct Outlet {
    parcels: SyncSender<Parcel>,
    shared: Arc<Shared>,
    events: Vec<Event>,
    bytes: usize,
}

impl Reader {
    /// `follow` returns when a new snapshot is needed, and is then called with no position.
    pub(super) fn spawn(
        mut stored: Option<Position>,
        follow: impl Fn(Option<Position>, &mut Outlet) -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let ((sender, parcels), shared) = (sync_channel(PARCELS_AHEAD), Arc::<Shared>::default());
        let mut outlet =
            Outlet { parcels: sender, shared: shared.clone(), events: Vec::new(), bytes: 0 };
        let work = move || {
            loop {
                if let Err(error) = follow(stored.take(), &mut outlet) {
                    return drop(outlet.parcels.send(Err(error)));
                }
            }
        };
        let spawned = std::thread::Builder::new().name("capture".to_owned()).spawn(work);
        spawned.map_err(|cause| Error::Remote(format!("cannot start a thread: {cause}")))?;
        Ok(Self { parcels, shared })
    }

    /// There are none if none came in time.
    pub fn next(&self, wait: Duration) -> Result<Vec<Event>, Error> {
        match self.parcels.recv_timeout(wait) {
            Ok(parcel) => parcel,
            Err(RecvTimeoutError::Timeout) => Ok(Vec::new()),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::Remote("the source sent what cannot be read".to_owned()))
            }
        }
    }

    /// Lets the source forget its log up to a position that has been stored.
    pub fn acknowledge(&self, position: &Position) {
        self.shared.stored.store(position.point, Ordering::Release);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Ordering::Release);
    }
}

impl Outlet {
    pub fn push(&mut self, event: Event) -> Result<(), Error> {
        let size = |cell: &Cell| {
            size_of::<Cell>() + if let Cell::Text(text) = cell { text.len() } else { 0 }
        };
        let is_change = if let Event::Change { old, new, .. } = &event {
            self.bytes += old.iter().chain(new).flatten().map(size).sum::<usize>();
            true
        } else {
            false
        };
        self.events.push(event);
        if is_change && self.bytes < PARCEL_BYTES {
            return Ok(());
        }
        self.bytes = 0;
        self.parcels.send(Ok(std::mem::take(&mut self.events))).map_err(|_| Error::Cancelled)
    }

    /// The point that was last acknowledged, or 0.
    pub fn stored(&self) -> u64 {
        self.shared.stored.load(Ordering::Acquire)
    }

    pub fn check_wanted(&self) -> Result<(), Error> {
        if self.shared.is_dropped.load(Ordering::Acquire) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
