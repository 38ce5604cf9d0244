//! The one kind of arrangement: byte keys, byte values, and a choice of diff.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::batcher::merge::MergeBatcher;
use differential_dataflow::batcher::merge::chunker::ContainerChunker;
use differential_dataflow::batcher::merge::vec::VecMerger;
use differential_dataflow::operators::arrange::arrangement::arrange_core;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::TraceReader;
use differential_dataflow::trace::implementations::ord_neu::OrdValBuilder;
use differential_dataflow::trace::implementations::spine_fueled;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::core::Map;

use super::batch::{Batch, Columns, Diff, Size};
use super::chunk::{Chunks, Time};
use super::row::{Codec, Row};
use crate::storage::Timestamp;

pub type Update<T = Timestamp, R = i64> = ((Row, Row), T, R);
pub type Updates<'scope, T = Timestamp, R = i64> = Stream<'scope, T, Vec<Update<T, R>>>;
pub type Spine<T, R> = spine_fueled::Spine<Batch<T, R>>;
pub type Builder<T, R> = OrdValBuilder<Columns<T, R>, Vec<Update<T, R>>>;
type Batcher<T, R> =
    MergeBatcher<ContainerChunker<Vec<Update<T, R>>>, VecMerger<(Row, Row), T, R>, Builder<T, R>>;
pub type Trace<T = Timestamp, R = i64> = TraceAgent<Spine<T, R>>;
pub type Arrangement<'scope, T = Timestamp, R = i64> = Arranged<'scope, Trace<T, R>>;

/// It is the same in every dataflow, so one finds a key of another's on the worker of its own number.
pub fn owner<T, R>(((key, _), ..): &Update<T, R>) -> u64 {
    foldhash::quality::FixedState::default().hash_one(&**key)
}
/// Sends each update to the worker that owns its key, which keeps it.
pub fn arrange<'scope, T: Time, R: Diff>(
    updates: Updates<'scope, T, R>,
    name: &str,
) -> Arrangement<'scope, T, R> {
    let by_key = Exchange::new(owner);
    watched(arrange_core::<_, _, Batcher<T, R>, Spine<T, R>>(updates, by_key, name, Batcher::new))
}

/// Counts an arrangement in the profile of the node that is being built, and holds nothing back.
pub fn watched<T: Time, R: Diff>(arrangement: Arrangement<'_, T, R>) -> Arrangement<'_, T, R> {
    let trace = Rc::downgrade(&arrangement.trace.trace_box_unstable());
    super::profile::watch(Box::new(move || {
        trace
            .upgrade()
            .map_or_else(Size::default, |trace| Size::of(&batches_of(trace.borrow().trace())))
    }));
    arrangement
}

pub fn batches_of<Tr: TraceReader<Batch: Clone>>(trace: &Tr) -> Vec<Tr::Batch> {
    let mut batches = Vec::new();
    trace.map_spans(|span| batches.extend(span.inner.clone()));
    batches
}

/// The same stream, which is not complete until the arrangement is, so that the next refresh can read that.
pub fn awaiting<'scope, D: Clone + 'static>(
    stream: Stream<'scope, Timestamp, Vec<D>>,
    arrangement: &Arrangement<'scope>,
) -> Stream<'scope, Timestamp, Vec<D>> {
    stream.concat(arrangement.stream.clone().flat_map(|_| None::<D>))
}
/// An update for each row of each chunk.
pub fn encode<'scope, T: Time>(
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
