//! Reads an arrangement's batches as one sorted collection.
//!
//! Differential's `CursorList` cannot serve here: its `seek_val` also moves the cursors that stand
//! at other keys, and it cannot step back.

use differential_dataflow::trace::TraceReader;
use differential_dataflow::trace::implementations::BatchContainer;
use smallvec::SmallVec;
use tidewell_storage::Timestamp;
use timely::progress::Antichain;

use super::arrangement::Trace;
use super::batch::{Batch, Diff};
use super::row::compare;
use super::spine::batches_of;

/// A handle on a trace that keeps only the current time distinct from all earlier ones.
pub(crate) struct TraceHandle<R: Diff = i64>(Trace<Timestamp, R>);

impl<R: Diff> TraceHandle<R> {
    pub(crate) fn new(mut trace: Trace<Timestamp, R>) -> Self {
        super::merging::defer(&mut trace);
        Self(trace)
    }

    pub(crate) fn forget_before(&mut self, time: Timestamp) {
        self.0.set_logical_compaction(Antichain::from_elem(time.saturating_sub(1)).borrow());
    }

    /// A reader that can tell the changes at `time` from all before. Times must increase.
    pub(crate) fn read(&mut self, time: Timestamp) -> Reader<R> {
        self.forget_before(time);
        Reader::new(batches_of(&self.0))
    }

    /// A reader without the changes at `time`. Their batch stays separate until the refresh has
    /// ended.
    pub(crate) fn read_before(&mut self, time: Timestamp) -> Reader<R> {
        self.forget_before(time);
        let mut batches = batches_of(&self.0);
        // Test the first update's time, since the span of a constant input has no upper bound.
        batches.retain(|batch| {
            batch.storage.keys.is_empty() || *batch.storage.upds.get_rel(0, 0).0 < time
        });
        Reader::new(batches)
    }
}

/// Moves forward through the keys.
pub(crate) struct Reader<R: Diff = i64> {
    batches: Vec<Batch<Timestamp, R>>,
    positions: Vec<usize>,
    /// How far the last seek moved in each batch, which is the best guess for the next.
    distances: Vec<usize>,
}

/// A cursor over the sorted values of one key.
#[derive(Clone)]
pub(crate) struct Values<'a, R: Diff = i64>(SmallVec<[Run<'a, R>; 4]>);

/// One batch's values of a key.
#[derive(Clone)]
struct Run<'a, R: Diff> {
    batch: &'a Batch<Timestamp, R>,
    start: usize,
    position: usize,
    end: usize,
}

/// A value, and where each batch that has it keeps its changes.
pub(crate) struct Entry<'a, R: Diff = i64> {
    pub value: &'a [u8],
    places: SmallVec<[(&'a Batch<Timestamp, R>, usize); 2]>,
}

impl<R: Diff> Reader<R> {
    pub(crate) fn new(batches: Vec<Batch<Timestamp, R>>) -> Self {
        let distances = batches.iter().map(|batch| batch.storage.keys.len()).collect();
        Self { positions: vec![0; batches.len()], distances, batches }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Passes the keys that are less than `key`.
    pub(crate) fn skip_to(&mut self, key: &[u8]) {
        seek_key(&self.batches, &mut self.positions, &mut self.distances, key);
    }

    /// Like [`Self::get`] for each of the keys, but all their values can be held at once.
    pub(crate) fn get_each<'k>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> impl Iterator<Item = Values<'_, R>> {
        let Self { batches, positions, distances } = self;
        let batches = &batches[..];
        keys.map(move |key| {
            seek_key(batches, positions, distances, key);
            take_key(batches, positions, key)
        })
    }

    /// The values of a key, which must be greater than every key asked for before.
    pub(crate) fn get(&mut self, key: &[u8]) -> Values<'_, R> {
        self.skip_to(key);
        take_key(&self.batches, &mut self.positions, key)
    }

    pub(crate) fn next_key(&mut self) -> Option<(&[u8], Values<'_, R>)> {
        let fronts = self.batches.iter().zip(&self.positions);
        let key = fronts.filter_map(|(batch, position)| batch.storage.keys.get(*position)).min()?;
        Some((key, take_key(&self.batches, &mut self.positions, key)))
    }
}

fn seek_key<R: Diff>(
    batches: &[Batch<Timestamp, R>],
    positions: &mut [usize],
    distances: &mut [usize],
    key: &[u8],
) {
    for ((batch, position), distance) in batches.iter().zip(positions).zip(distances) {
        let keys = &batch.storage.keys;
        let found = keys.seek(*position, keys.len(), key, *distance);
        (*distance, *position) = (found - *position, found);
    }
}

fn take_key<'a, R: Diff>(
    batches: &'a [Batch<Timestamp, R>],
    positions: &mut [usize],
    key: &[u8],
) -> Values<'a, R> {
    let mut runs = SmallVec::new();
    for (batch, position) in batches.iter().zip(positions) {
        if batch.storage.keys.get(*position).is_some_and(|found| compare(found, key).is_eq()) {
            let (start, end) = batch.storage.vals.bounds(*position);
            runs.push(Run { batch, start, position: start, end });
            *position += 1;
        }
    }
    Values(runs)
}

impl<'a, R: Diff> Run<'a, R> {
    fn behind(&self) -> Option<&'a [u8]> {
        (self.position > self.start).then(|| self.batch.storage.vals.get_abs(self.position - 1))
    }

    fn front(&self) -> Option<&'a [u8]> {
        (self.position < self.end).then(|| self.batch.storage.vals.get_abs(self.position))
    }
}

impl<'a, R: Diff> Values<'a, R> {
    /// The values that are not less than `value`.
    pub(crate) fn from(mut self, value: &[u8]) -> Self {
        self.skip_to(value);
        self
    }

    /// Steps back.
    pub(crate) fn previous(&mut self) -> Option<Entry<'a, R>> {
        let value = self.0.iter().filter_map(Run::behind).max()?;
        let places = self.0.iter_mut().filter(|run| run.behind() == Some(value)).map(|run| {
            run.position -= 1;
            (run.batch, run.position)
        });
        Some(Entry { value, places: places.collect() })
    }

    /// Passes the values that are less than `value`.
    pub(crate) fn skip_to(&mut self, value: &[u8]) {
        for run in &mut self.0 {
            run.position = run.batch.storage.vals.vals.seek(run.position, run.end, value, 1);
        }
    }
}

impl<'a, R: Diff> Iterator for Values<'a, R> {
    type Item = Entry<'a, R>;

    fn next(&mut self) -> Option<Entry<'a, R>> {
        let value = self.0.iter().filter_map(Run::front).min()?;
        let runs = self.0.iter_mut().filter(|run| run.front() == Some(value));
        let places = runs.map(|run| {
            run.position += 1;
            (run.batch, run.position - 1)
        });
        Some(Entry { value, places: places.collect() })
    }
}

impl<R: Diff> Entry<'_, R> {
    pub(crate) fn changes(&self) -> impl Iterator<Item = (Timestamp, &R)> {
        self.places.iter().flat_map(|(batch, position)| {
            let updates = &batch.storage.upds;
            let (start, end) = updates.bounds(*position);
            (start..end).map(|index| (*updates.times.index(index), updates.diffs.index(index)))
        })
    }
}

impl Entry<'_> {
    /// The sum of the diffs at the times that `includes`.
    pub(crate) fn count(&self, includes: impl Fn(Timestamp) -> bool) -> i64 {
        self.changes().filter(|(time, _)| includes(*time)).map(|(_, diff)| diff).sum()
    }

    /// How many copies there were before `time`, and how many there are now.
    pub(crate) fn counts(&self, time: Timestamp) -> [i64; 2] {
        self.changes().fold([0, 0], |[before, now], (changed, diff)| {
            [before + if changed < time { *diff } else { 0 }, now + diff]
        })
    }
}
