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
use differential_dataflow::trace::implementations::ord_neu::{OrdValBatch, OrdValBuilder};
use differential_dataflow::trace::implementations::{OffsetList, spine_fueled};
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::core::Map;

use super::chunk::{Chunks, Time};
use super::row::{Codec, FlatRows, Row};
use crate::storage::Timestamp;

pub trait Diff: Semigroup + ExchangeData {}

impl<R: Semigroup + ExchangeData> Diff for R {}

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
    arrange_core::<_, _, Batcher<T, R>, Spine<T, R>>(updates, by_key, name, Batcher::new)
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
