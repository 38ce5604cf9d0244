//! Ends a worker from inside an operator, which may be far from returning when its lane is stopped.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local!(static IS_STOPPED: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() });

pub fn obey(is_stopped: &Arc<AtomicBool>) {
    IS_STOPPED.with(|flag| _ = flag.set(is_stopped.clone()));
}

/// Unwinds this worker's thread, with no message, if its lane has been stopped.
pub fn halt_if_stopped() {
    if IS_STOPPED.with(|flag| flag.get().is_some_and(|flag| flag.load(Ordering::Relaxed)))
        && !std::thread::panicking()
    {
        std::panic::resume_unwind(Box::new("the lane was stopped"));
    }
}
