//! Calls to other services: external functions, webhooks and mail.

mod api;
#[cfg_attr(not(feature = "email"), path = "email_left_out.rs")]
mod email;
mod function;
pub(crate) mod http;
mod notification;
mod webhook;

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

pub use api::Api;
pub use function::ExternalFunction;
pub use notification::{Channel, Message, Notifier};

use crate::Error;

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Says whether the caller has stopped waiting.
pub type IsCancelled<'a> = &'a dyn Fn() -> bool;

/// Work that is given up goes on until its own timeout.
pub(crate) fn interruptible<T: Send + 'static>(
    is_cancelled: IsCancelled,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (done, outcome) = channel();
    let failed = |cause: String| Error::Remote(format!("the call was not made: {cause}"));
    std::thread::Builder::new()
        .spawn(move || done.send(work()))
        .map_err(|cause| failed(cause.to_string()))?;
    while !is_cancelled() {
        match outcome.recv_timeout(CANCEL_CHECK_INTERVAL) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => {}
            Err(cause) => return Err(failed(cause.to_string())),
        }
    }
    Err(Error::Cancelled)
}

fn pause(time: Duration, is_cancelled: IsCancelled) -> Result<(), Error> {
    let started = Instant::now();
    while let Some(left) = time.checked_sub(started.elapsed()) {
        if is_cancelled() {
            return Err(Error::Cancelled);
        }
        std::thread::sleep(left.min(CANCEL_CHECK_INTERVAL));
    }
    Ok(())
}
