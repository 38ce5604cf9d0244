//! Batches of a stream's changes that a client is partway through.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tidewell_storage::Id;

use crate::response::Pages;

/// The batches whose next page is expected, each with its stream and a deadline on the steady clock.
/// One that is not here is read again.
#[derive(Default)]
pub struct OpenBatches(pub Mutex<VecDeque<(Id, Pages, u64)>>);

impl OpenBatches {
    pub fn forget_abandoned(&self, now: u64) {
        self.0.lock().retain(|(.., deadline)| *deadline > now);
    }
}
