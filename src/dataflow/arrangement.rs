//! The one kind of arrangement: byte keys, byte values, and a choice of diff.

use std::hash::BuildHasher;
use std::rc::Rc;

use differential_dataflow::ExchangeData;
use differential_dataflow::batcher::merge::MergeBatcher;
use differential_dataflow::batcher::merge::chunker::ContainerChunker;
use differential_dataflow::batcher::merge::vec::VecMerger;
use differential_dataflow::difference::Semigroup;
use differential_dataflow::operators::arrange::arrangement::arrange_core;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::trace::TraceReader;
use differential_dataflow::trace::implementations::ord_neu::{OrdValBatch, OrdValBuilder};
use differential_dataflow::trace::implementations::{BatchContainer, OffsetList, spine_fueled};
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::core::Map;

use super::chunk::{Chunks, Time};
use super::row::{Codec, FlatRows, Row};
use crate::storage::Timestamp;

pub trait Diff: Semigroup + ExchangeData {
    /// The memory that these take.
    fn bytes(diffs: &[Self]) -> usize {
        size_of_val(diffs)
    }
}

impl Diff for i64 {}

pub type Update<T = Timestamp, R = i64> = ((Row, Row), T, R);
pub type Updates<'scope, T = Timestamp, R = i64> = Stream<'scope, T, Vec<Update<T, R>>>;
type Layout<T, R> = (FlatRows, FlatRows, Vec<T>, Vec<R>, OffsetList);
pub type Batch<T = Timestamp, R = i64> = Rc<OrdValBatch<Layout<T, R>>>;
pub type Spine<T, R> = spine_fueled::Spine<Batch<T, R>>;
pub type Builder<T, R> = OrdValBuilder<Layout<T, R>, Vec<Update<T, R>>>;
type Batcher<T, R> =
    MergeBatcher<ContainerChunker<Vec<Update<T, R>>>, VecMerger<(Row, Row), T, R>, Builder<T, R>>;
pub type Trace<T = Timestamp, R = i64> = TraceAgent<Spine<T, R>>;
pub type Arrangement<'scope, T = Timestamp, R = i64> = Arranged<'scope, Trace<T, R>>;

/// Sends each update to the worker that owns its key, which keeps it.
pub fn arrange<'scope, T: Time, R: Diff>(
    updates: Updates<'scope, T, R>,
    name: &str,
) -> Arrangement<'scope, T, R> {
    let hasher = foldhash::quality::FixedState::default();
    let by_key = Exchange::new(move |((key, _), ..): &Update<T, R>| hasher.hash_one(&**key));
    watched(arrange_core::<_, _, Batcher<T, R>, Spine<T, R>>(updates, by_key, name, Batcher::new))
}

/// Counts an arrangement in the profile of the node that is being built, and holds nothing back.
pub fn watched<T: Time, R: Diff>(arrangement: Arrangement<'_, T, R>) -> Arrangement<'_, T, R> {
    let trace = Rc::downgrade(&arrangement.trace.trace_box_unstable());
    super::profile::watch(Box::new(move || {
        let (mut rows, mut bytes) = (0, 0);
        trace.upgrade().iter().for_each(|trace| {
            trace.borrow().trace().map_spans(|span| {
                for storage in span.inner.iter().map(|batch| &batch.storage) {
                    rows += storage.vals.vals.len();
                    bytes += storage.keys.byte_count() + storage.vals.vals.byte_count();
                    bytes += size_of_val(&storage.upds.times[..]) + R::bytes(&storage.upds.diffs);
                }
            })
        });
        (rows as u64, bytes as u64)
    }));
    arrangement
}

/// An update for each row of each chunk.
pub fn encode<'scope, T: Time>(
    chunks: Chunks<'scope, T>,
    key: Rc<Codec>,
    value: Rc<Codec>,
) -> Updates<'scope, T> {
    chunks.flat_map(move |chunk| {
        let (keys, values) =
            (key.encode(chunk.batch.columns()), value.encode(chunk.batch.columns()));
        (0..chunk.len()).map(move |row| {
            ((Row::new(keys.row(row)), Row::new(values.row(row))), chunk.time, chunk.diffs[row])
        })
    })
}
