//! Puts off the merging of arrangements' batches until a refresh has been answered, so that the workers do it
//! while the engine is storing the result.

use std::cell::RefCell;

use differential_dataflow::trace::TraceReader;
use tidewell_storage::Timestamp;
use timely::progress::Antichain;

use super::arrangement::Trace;
use super::batch::Diff;

type Release = Box<dyn FnMut(Timestamp)>;

thread_local! {
    /// The deferred traces of the dataflow that is being built.
    static UNCLAIMED: RefCell<Vec<Release>> = RefCell::default();
}

pub(crate) struct DeferredMerges(Vec<Release>);

/// Moves the handle's hold on physical compaction to the dataflow's [`DeferredMerges`].
pub(crate) fn defer<R: Diff>(trace: &mut Trace<Timestamp, R>) {
    let mut held = trace.clone();
    held.set_logical_compaction(Antichain::new().borrow());
    trace.set_physical_compaction(Antichain::new().borrow());
    let release = move |time: Timestamp| {
        held.set_physical_compaction(Antichain::from_elem(time + 1).borrow())
    };
    UNCLAIMED.with_borrow_mut(|all| all.push(Box::new(release)));
}

impl DeferredMerges {
    /// Takes every trace that has been deferred since the last call.
    pub(crate) fn claim() -> Self {
        Self(UNCLAIMED.take())
    }

    pub(crate) fn allow_through(&mut self, time: Timestamp) {
        self.0.iter_mut().for_each(|release| release(time));
    }
}
