//! The one kind of arrangement: byte keys, byte values, and a choice of diff.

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
use super::chunk::{Chunks, Time};
use super::row::{Codec, Row};
use super::site::Site;
use super::sorter::{InMemory, Sorter};
use super::spine::Spine;

pub(crate) type Updates<'scope, T = Timestamp, R = i64> = Stream<'scope, T, Vec<Update<T, R>>>;
pub(crate) type Trace<T = Timestamp, R = i64> = TraceAgent<Spine<T, R>>;
pub(crate) type Arrangement<'scope, T = Timestamp, R = i64> = Arranged<'scope, Trace<T, R>>;

/// It is the same in every dataflow, so one finds a key of another's on the worker of its own number.
pub(crate) fn owner<T, R>(((key, _), ..): &Update<T, R>) -> u64 {
    hash(key)
}

fn hash(key: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(key)
}

/// Sends each update to the worker that owns its key, which keeps it. It is part of checkpoints.
pub(crate) fn arrange<'scope, R: Diff>(
    updates: Updates<'scope, Timestamp, R>,
    name: &str,
) -> Arrangement<'scope, Timestamp, R> {
    let (worker, workers) = (updates.scope().index(), updates.scope().peers());
    let sorter = Site::with(|site| {
        let owns = |key: &[u8]| hash(key) % workers as u64 == worker as u64;
        let saved = site.saved.as_ref().filter(|_| site.fatal.get().is_none());
        match saved.map(|saved| saved.load::<R>(site.holders.len(), worker, workers, owns)) {
            Some(Ok(Some(batch))) => site.restored = Some(Box::new(batch)),
            Some(Err(error)) => site.fatal.raise(error),
            _ => {}
        }
        Sorter::new(site.resources.clone(), site.fatal.clone())
    });
    let written = sorter.written.clone();
    super::profile::watch(Box::new(move || Size { rows: 0, bytes: written.get() }));
    let arranged =
        arrange_core::<_, _, _, Spine<_, R>>(updates, Exchange::new(owner), name, |_, _| sorter);
    let trace = Rc::downgrade(&arranged.trace.trace_box_unstable());
    Site::with(|site| {
        site.holders.push(Box::new(move || {
            // One that nothing reads has been let go.
            let batches = trace.upgrade().map(|trace| batches_of(trace.borrow().trace()));
            Box::new(move |blocks| super::runs::encode(batches.unwrap_or_default(), 0, blocks))
        }))
    });
    watched(arranged)
}

/// The same inside a recursion, where several times are in flight. It is sorted in memory, and never saved.
pub(crate) fn arrange_in_loop<'scope, T: Time>(
    updates: Updates<'scope, T>,
    name: &str,
) -> Arrangement<'scope, T> {
    watched(arrange_core::<_, _, _, Spine<T, i64>>(
        updates,
        Exchange::new(owner),
        name,
        InMemory::new,
    ))
}

/// Counts an arrangement in the profile of the node that is being built, and holds nothing back.
pub(crate) fn watched<T: Time, R: Diff>(
    arrangement: Arrangement<'_, T, R>,
) -> Arrangement<'_, T, R> {
    let trace = Rc::downgrade(&arrangement.trace.trace_box_unstable());
    super::profile::watch(Box::new(move || {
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

/// The same stream, which is not complete until the arrangement is, so that the next refresh can read that.
pub(crate) fn awaiting<'scope, D: Clone + 'static>(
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
