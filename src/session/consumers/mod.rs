//! Changes for programs outside: a [`stream`] that is read and acknowledged, or a [`subscription`] to a
//! table. Both give batches, in [`pages`].

mod pages;
mod stream;
mod subscription;

pub use pages::{Page, Pages, Paging};
pub use stream::Unread;
pub use subscription::Subscription;
use tokio::sync::watch;

use super::Engine;

impl Engine {
    /// It changes whenever there may be new changes to read.
    pub(crate) fn moves(&self) -> watch::Receiver<()> {
        self.services.catalog.store.watch()
    }
}
