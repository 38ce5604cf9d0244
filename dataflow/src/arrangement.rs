//! The one kind of arrangement: differential's, with byte keys, byte values and a choice of diff.
//!
//! Invariant: each key lives on the worker that its hash names, in every dataflow. Once a time is
//! complete, the trace sums to all the updates up to it.
//!
//! State: a [`Spine`] of sorted, immutable batches, and the current time's updates in a [`Sorter`].
//!
//! Cost: an update is exchanged once, sorted once, and merged a logarithmic number of times.

use std::hash::BuildHasher;
use std::rc::Rc;

use differential_dataflow::operators::arrange::arrangement::arrange_core;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use tidewell_storage::Timestamp;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::core::Map;
use timely::dataflow::{Scope, Stream};

use super::batch::{Batch, Diff, Size, Update};
use super::build_context::BuildContext;
use super::chunk::Time;
use super::pack::{Pack, Packs};
use super::rounds::{Round, with_rounds_in_times, with_rounds_in_values};
use super::sorter::{InMemory, Sorter};
use super::spine::{Restored, Spine};

pub(crate) type Updates<'scope, T = Timestamp, R = i64> = Stream<'scope, T, Vec<Update<T, R>>>;
pub(crate) type Trace<T = Timestamp, R = i64> = TraceAgent<Spine<T, R>>;
pub(crate) type Arrangement<'scope, T = Timestamp, R = i64> = Arranged<'scope, Trace<T, R>>;

/// The hash that routes a key to a worker. All dataflows use it, so a join finds a key of a
/// shared index on the worker with its own number.
#[inline]
pub(crate) fn hash(key: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(key)
}

/// Sends each update to the worker that owns its key, which stores it. Checkpoints include it.
pub(crate) fn arrange<'scope, R: Diff>(
    updates: Packs<'scope, R>,
    name: &str,
) -> Arrangement<'scope, Timestamp, R> {
    restore::<_, R>(updates.scope(), |batch| Some(Restored { batch, is_in_loop: false }));
    let sorter = BuildContext::with(|build_context| {
        Sorter::new(build_context.resources.clone(), build_context.fatal.clone())
    });
    let written = sorter.written.clone();
    super::profile::register_gauge(Box::new(move || Size { rows: 0, bytes: written.get() }));
    let exchange = Exchange::new(|pack: &Pack<R>| pack.worker);
    let arranged = arrange_core::<_, _, _, Spine<_, R>>(updates, exchange, name, |_, _| sorter);
    saved(arranged, Some)
}

/// Arranges inside a recursion, where several times are in flight. The updates are sorted in memory.
pub(crate) fn arrange_in_loop<'scope>(
    updates: Updates<'scope, Round>,
    name: &str,
) -> Arrangement<'scope, Round> {
    checkpointed_in_loop(updates.scope(), || {
        let exchange = Exchange::new(|((key, _), ..): &Update<Round>| hash(key));
        arrange_core::<_, _, _, Spine<Round, i64>>(updates, exchange, name, InMemory::new)
    })
}

/// Has checkpoints include the one arrangement that `build` makes.
pub(crate) fn checkpointed_in_loop<'scope>(
    scope: Scope<'scope, Round>,
    build: impl FnOnce() -> Arrangement<'scope, Round>,
) -> Arrangement<'scope, Round> {
    restore(scope, |saved| {
        Some(Restored { batch: with_rounds_in_times(saved)?, is_in_loop: true })
    });
    saved(build(), with_rounds_in_values)
}

/// Loads this worker's share of the next arrangement, for its trace to take, if there is a checkpoint.
fn restore<T: Time, R: Diff>(
    scope: Scope<'_, T>,
    convert: impl FnOnce(Batch<Timestamp, R>) -> Option<Restored<T, R>>,
) {
    let (worker, workers) = (scope.index(), scope.peers());
    BuildContext::with(|build_context| {
        let owns = |key: &[u8]| hash(key) % workers as u64 == worker as u64;
        let saved = build_context.saved.as_ref().filter(|_| build_context.fatal.get().is_none());
        match saved.map(|saved| saved.load(build_context.snapshotters.len(), worker, workers, owns))
        {
            Some(Ok(Some(batch))) => {
                build_context.restored = convert(batch).map(|restored| Box::new(restored) as _)
            }
            Some(Err(error)) => build_context.fatal.raise(error),
            _ => {}
        }
    });
}

/// Has checkpoints save an arrangement, with each batch as `convert` gives it.
fn saved<T: Time + Sync, R: Diff>(
    arranged: Arrangement<'_, T, R>,
    convert: impl Fn(Batch<T, R>) -> Option<Batch<Timestamp, R>> + Copy + Send + 'static,
) -> Arrangement<'_, T, R> {
    let trace = Rc::downgrade(&arranged.trace.trace_box_unstable());
    BuildContext::with(|build_context| {
        build_context.snapshotters.push(Box::new(move || {
            // A trace that no operator reads has been dropped, and is saved as empty.
            let batches = trace.upgrade().map(|trace| trace.borrow().trace().batches());
            Box::new(move |blocks| {
                let batches = batches.into_iter().flatten().filter_map(convert);
                super::runs::encode(batches.collect(), 0, blocks)
            })
        }))
    });
    profiled(arranged)
}

/// Counts an arrangement in the profile of the node being built, without holding back compaction.
fn profiled<T: Time, R: Diff>(arrangement: Arrangement<'_, T, R>) -> Arrangement<'_, T, R> {
    let trace = Rc::downgrade(&arrangement.trace.trace_box_unstable());
    super::profile::register_gauge(Box::new(move || {
        trace
            .upgrade()
            .map_or_else(Size::default, |trace| Size::of(&trace.borrow().trace().batches()))
    }));
    arrangement
}

/// Holds back the stream's frontier until the arrangement is complete, so that the next refresh
/// finds the arrangement up to date.
pub(crate) fn wait_for_arrangement<'scope, D: Clone + 'static>(
    stream: Stream<'scope, Timestamp, Vec<D>>,
    arrangement: &Arrangement<'scope>,
) -> Stream<'scope, Timestamp, Vec<D>> {
    stream.concat(arrangement.stream.clone().flat_map(|_| None::<D>))
}
