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
use std::sync::Arc;

use differential_dataflow::operators::arrange::arrangement::arrange_core;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::TraceReader;
use tidewell_storage::Timestamp;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::core::Map;

use super::batch::{Diff, Size, Update};
use super::build_context::BuildContext;
use super::chunk::{Chunks, Time};
use super::row::{Codec, Row};
use super::sorter::{InMemory, Sorter};
use super::spine::Spine;

pub(crate) type Updates<'scope, T = Timestamp, R = i64> = Stream<'scope, T, Vec<Update<T, R>>>;
pub(crate) type Trace<T = Timestamp, R = i64> = TraceAgent<Spine<T, R>>;
pub(crate) type Arrangement<'scope, T = Timestamp, R = i64> = Arranged<'scope, Trace<T, R>>;

/// The hash that routes an update to a worker. All dataflows use it, so a join finds a key of a
/// shared index on the worker with its own number.
pub(crate) fn routing_hash<T, R>(update: &Update<T, R>) -> u64 {
    let ((key, _), ..) = update;
    hash(key)
}

fn hash(key: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(key)
}

/// Sends each update to the worker that owns its key, which stores it. Checkpoints include it.
pub(crate) fn arrange<'scope, R: Diff>(
    updates: Updates<'scope, Timestamp, R>,
    name: &str,
) -> Arrangement<'scope, Timestamp, R> {
    let (worker, workers) = (updates.scope().index(), updates.scope().peers());
    let sorter = BuildContext::with(|build_context| {
        let owns = |key: &[u8]| hash(key) % workers as u64 == worker as u64;
        let saved = build_context.saved.as_ref().filter(|_| build_context.fatal.get().is_none());
        match saved
            .map(|saved| saved.load::<R>(build_context.snapshotters.len(), worker, workers, owns))
        {
            Some(Ok(Some(batch))) => build_context.restored = Some(Box::new(batch)),
            Some(Err(error)) => build_context.fatal.raise(error),
            _ => {}
        }
        Sorter::new(build_context.resources.clone(), build_context.fatal.clone())
    });
    let written = sorter.written.clone();
    super::profile::register_gauge(Box::new(move || Size { rows: 0, bytes: written.get() }));
    let arranged =
        arrange_core::<_, _, _, Spine<_, R>>(updates, Exchange::new(routing_hash), name, |_, _| {
            sorter
        });
    let trace = Rc::downgrade(&arranged.trace.trace_box_unstable());
    BuildContext::with(|build_context| {
        build_context.snapshotters.push(Box::new(move || {
            // A trace that no operator reads has been dropped, and is saved as empty.
            let batches = trace.upgrade().map(|trace| batches_of(trace.borrow().trace()));
            Box::new(move |blocks| super::runs::encode(batches.unwrap_or_default(), 0, blocks))
        }))
    });
    profiled(arranged)
}

/// Arranges inside a recursion, where several times are in flight. The updates are sorted in
/// memory, and checkpoints leave them out.
pub(crate) fn arrange_in_loop<'scope, T: Time>(
    updates: Updates<'scope, T>,
    name: &str,
) -> Arrangement<'scope, T> {
    profiled(arrange_core::<_, _, _, Spine<T, i64>>(
        updates,
        Exchange::new(routing_hash),
        name,
        InMemory::new,
    ))
}

/// Counts an arrangement in the profile of the node being built, without holding back compaction.
pub(crate) fn profiled<T: Time, R: Diff>(
    arrangement: Arrangement<'_, T, R>,
) -> Arrangement<'_, T, R> {
    let trace = Rc::downgrade(&arrangement.trace.trace_box_unstable());
    super::profile::register_gauge(Box::new(move || {
        trace
            .upgrade()
            .map_or_else(Size::default, |trace| Size::of(&batches_of(trace.borrow().trace())))
    }));
    arrangement
}

pub(crate) fn batches_of<Tr: TraceReader<Batch: Clone>>(trace: &Tr) -> Vec<Tr::Batch> {
    let mut batches = Vec::new();
    trace.map_spans(|span| batches.extend(span.inner.clone()));
    batches
}

/// Holds back the stream's frontier until the arrangement is complete, so that the next refresh
/// finds the arrangement up to date.
pub(crate) fn wait_for_arrangement<'scope, D: Clone + 'static>(
    stream: Stream<'scope, Timestamp, Vec<D>>,
    arrangement: &Arrangement<'scope>,
) -> Stream<'scope, Timestamp, Vec<D>> {
    stream.concat(arrangement.stream.clone().flat_map(|_| None::<D>))
}

/// An update for each row of each chunk.
pub(crate) fn encode<'scope, T: Time>(
    chunks: Chunks<'scope, T>,
    key: Arc<Codec>,
    value: Arc<Codec>,
) -> Updates<'scope, T> {
    chunks.flat_map(move |chunk| {
        let (keys, values) =
            (key.encode(chunk.batch.columns()), value.encode(chunk.batch.columns()));
        (0..chunk.len()).map(move |row| {
            ((Row::new(keys.row(row)), Row::new(values.row(row))), chunk.time, chunk.diffs[row])
        })
    })
}
