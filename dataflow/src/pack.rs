//! Updates on their way to an arrangement: flat buffers, each for one worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewell_storage::Timestamp;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::dataflow::operators::core::Map;

use super::arrangement::{Updates, hash};
use super::batch::{Diff, Update};
use super::chunk::{Chunk, Chunks};
use super::row::Codec;

/// A row's place in its pack fits in 16 bits.
const MAX_ROWS: usize = 1 << 14;

/// Updates at one time, in no order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Pack<R = i64> {
    pub time: Timestamp,
    pub worker: u64,
    /// Each key, followed by its value.
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// Where each key and its value end.
    ends: Vec<[u32; 2]>,
    pub diffs: Vec<R>,
}

pub(crate) type Packs<'scope, R = i64> = Stream<'scope, Timestamp, Vec<Pack<R>>>;

/// Puts each update in a pack for the worker that owns its key.
pub(crate) struct Packer<R = i64> {
    open: Vec<Pack<R>>,
    full: Vec<Pack<R>>,
}

impl<R> Pack<R> {
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }

    /// A key with its value, and the length of the key.
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> (&[u8], usize) {
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before][1] as usize);
        let [key_end, end] = self.ends[row];
        (&self.bytes[start..end as usize], key_end as usize - start)
    }
}

impl<R: Diff> Packer<R> {
    pub(crate) fn new(time: Timestamp, workers: usize) -> Self {
        let open = (0..workers as u64).map(|worker| Pack { time, worker, ..Pack::default() });
        Self { open: open.collect(), full: Vec::new() }
    }

    /// Makes room for about so many rows of this size in all.
    pub(crate) fn reserve(&mut self, rows: usize, bytes: usize) {
        let workers = self.open.len();
        let share = |all: usize| all.min(all / workers + all / workers / 16);
        for pack in self.open.iter_mut().filter(|_| (workers..MAX_ROWS * workers).contains(&rows)) {
            pack.bytes.reserve(share(bytes));
            pack.ends.reserve(share(rows));
            pack.diffs.reserve(share(rows));
        }
    }

    /// The value is given in pieces.
    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], value: &[&[u8]], diff: R) {
        let worker = match self.open.len() {
            1 => 0,
            workers if workers.is_power_of_two() => hash(key) as usize & (workers - 1),
            workers => (hash(key) % workers as u64) as usize,
        };
        let pack = &mut self.open[worker];
        let end = |bytes: &[u8]| u32::try_from(bytes.len()).expect("a chunk is far below 4 GiB");
        pack.bytes.extend_from_slice(key);
        let key_end = end(&pack.bytes);
        value.iter().filter(|it| !it.is_empty()).for_each(|it| pack.bytes.extend_from_slice(it));
        pack.ends.push([key_end, end(&pack.bytes)]);
        pack.diffs.push(diff);
        if pack.len() == MAX_ROWS {
            let next = Pack { time: pack.time, worker: pack.worker, ..Pack::default() };
            self.full.push(std::mem::replace(pack, next));
        }
    }

    pub(crate) fn finish(mut self) -> Vec<Pack<R>> {
        self.full.extend(self.open.into_iter().filter(|pack| pack.len() > 0));
        self.full
    }
}

/// An update for each row of the chunk.
pub(crate) fn pack_chunk(chunk: &Chunk, key: &Codec, value: &Codec, workers: usize) -> Vec<Pack> {
    let (keys, values) = (key.encode(chunk.batch.columns()), value.encode(chunk.batch.columns()));
    let mut packer = Packer::new(chunk.time, workers);
    packer.reserve(chunk.len(), keys.byte_count() + values.byte_count());
    for (row, diff) in chunk.diffs.iter().enumerate() {
        packer.push(keys.row(row), &[values.row(row)], *diff);
    }
    packer.finish()
}

pub(crate) fn pack_chunks(chunks: Chunks<'_>, key: Arc<Codec>, value: Arc<Codec>) -> Packs<'_> {
    let workers = chunks.scope().peers();
    chunks.flat_map(move |chunk| pack_chunk(&chunk, &key, &value, workers))
}

/// For the few updates that are made one at a time.
pub(crate) fn pack_updates(updates: Updates<'_>) -> Packs<'_> {
    let workers = updates.scope().peers();
    updates.unary(Pipeline, "Pack", |_, _| {
        move |input, output| {
            input.for_each(|capability, updates: &mut Vec<Update>| {
                for updates in std::mem::take(updates).chunk_by(|one, other| one.1 == other.1) {
                    let mut packer = Packer::new(updates[0].1, workers);
                    updates
                        .iter()
                        .for_each(|((key, value), _, diff)| packer.push(key, &[value], *diff));
                    output.session(&capability).give_container(&mut packer.finish());
                }
            })
        }
    })
}
