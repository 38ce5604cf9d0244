//! Ends a dataflow or a worker from inside an operator.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::Error;

/// A failure after which a worker's share of a dataflow is wrong, so that it must be built again.
#[derive(Clone, Default)]
pub struct Fatal(Rc<OnceCell<Error>>);

impl Fatal {
    pub fn raise(&self, error: Error) {
        self.0.get_or_init(|| error);
    }

    pub fn get(&self) -> Option<Error> {
        self.0.get().cloned()
    }
}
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
