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
use differential_dataflow::trace::cursor::{CursorList, cursor_list};
use differential_dataflow::trace::implementations::ord_neu::{OrdValBatch, OrdValBuilder};
use differential_dataflow::trace::implementations::{OffsetList, spine_fueled};
use differential_dataflow::trace::{Cursor, Navigable, TraceReader};
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::core::Map;
use timely::progress::Antichain;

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

/// A handle that reads the present and the moment before, and holds nothing else back.
pub struct State<R: Diff = i64>(Trace<Timestamp, R>);

impl<R: Diff> State<R> {
    pub fn new(mut trace: Trace<Timestamp, R>) -> Self {
        trace.set_physical_compaction(Antichain::new().borrow());
        Self(trace)
    }

    /// A reader that can tell the changes at `time` from all before. Times must increase.
    pub fn read(&mut self, time: Timestamp) -> Reader<R> {
        self.0.set_logical_compaction(Antichain::from_elem(time - 1).borrow());
        Reader::whole(&mut self.0)
    }
}

/// A forward cursor over batches.
pub struct Reader<R: Diff = i64> {
    cursor: CursorList<<Batch<Timestamp, R> as Navigable>::Cursor>,
    batches: Vec<Batch<Timestamp, R>>,
}

impl<R: Diff> Reader<R> {
    pub fn new(batches: Vec<Batch<Timestamp, R>>) -> Self {
        let (cursor, batches) = cursor_list(batches);
        Self { cursor, batches }
    }

    pub fn whole(trace: &mut Trace<Timestamp, R>) -> Self {
        let mut batches = Vec::new();
        trace.map_spans(|span| batches.extend(span.inner.clone()));
        Self::new(batches)
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.cursor.get_key(&self.batches)
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.cursor.get_val(&self.batches)
    }

    /// Moves to the first key that is not less than `key`, and says whether it is that key.
    pub fn seek_key(&mut self, key: &[u8]) -> bool {
        self.cursor.seek_key(&self.batches, key);
        self.key() == Some(key)
    }

    pub fn seek_value(&mut self, value: &[u8]) {
        self.cursor.seek_val(&self.batches, value);
    }

    pub fn next_key(&mut self) {
        self.cursor.step_key(&self.batches);
    }

    pub fn next_value(&mut self) {
        self.cursor.step_val(&self.batches);
    }

    pub fn for_each_change(&mut self, mut visit: impl FnMut(Timestamp, &R)) {
        self.cursor.map_times(&self.batches, |time, diff| visit(*time, diff));
    }
}

impl Reader {
    /// The sum of the current value's diffs at the times that `includes`.
    pub fn count(&mut self, includes: impl Fn(Timestamp) -> bool) -> i64 {
        let mut count = 0;
        self.for_each_change(|time, diff| count += if includes(time) { *diff } else { 0 });
        count
    }

    /// How many copies of the current value there were before `time`, and how many there are now.
    pub fn counts(&mut self, time: Timestamp) -> [i64; 2] {
        let [mut before, mut after] = [0, 0];
        self.for_each_change(|changed, diff| {
            before += if changed < time { *diff } else { 0 };
            after += diff;
        });
        [before, after]
    }
}
