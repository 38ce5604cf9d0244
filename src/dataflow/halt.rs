//! Ends a dataflow or a worker from inside an operator.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use crate::activity::Activity;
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

/// A lane's existence, which ends with a reason: it is stopped, a worker has failed, or a process is lost.
pub type Life = Arc<Activity>;

thread_local!(static LIFE: OnceCell<Life> = const { OnceCell::new() });

pub fn obey(life: &Life) {
    LIFE.with(|own| _ = own.set(life.clone()));
}

/// Unwinds this worker's thread, with no message, if its lane has been stopped.
pub fn halt_if_stopped() {
    if LIFE.with(|life| life.get().is_some_and(|life| life.has_failed()))
        && !std::thread::panicking()
    {
        std::panic::resume_unwind(Box::new("the lane was stopped"));
    }
}
