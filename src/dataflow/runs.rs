//! Sorted rows in a file: the pieces of a batch that is too large to sort in memory, and checkpoints.
//!
//! A run is blocks, each after its length and its checksum. A block is records, each the lengths of a key and a
//! value, their diff, and their bytes. Only the build that wrote a run reads it.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use differential_dataflow::trace::implementations::BatchContainer;
use differential_dataflow::trace::implementations::ord_neu::layers::UpdsBuilder;
use differential_dataflow::trace::implementations::ord_neu::val_batch::OrdValStorage;
use differential_dataflow::trace::implementations::ord_neu::{OrdValBatch, Upds, Vals};
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Columns, Diff};
use super::containers::{Diffs, FlatRows, Times};
use super::halt::halt_if_stopped;
use super::reader::Reader;
use super::row::compare;
use crate::error::{Error, Result};
use crate::resources::check_room;
use crate::storage::Timestamp;

const BLOCK_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 8;
/// The disk is asked how full it is each time that this much has been written.
const CHECKED_BYTES: u64 = 8 << 20;

pub struct RunFile {
    file: File,
    /// Its own, or that of its folder.
    path: PathBuf,
    pub bytes: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    place: Range<u64>,
    rows: usize,
    key_bytes: usize,
    value_bytes: usize,
}

/// A run's next record.
struct Front<R> {
    unread: Range<u64>,
    block: Vec<u8>,
    key: Range<usize>,
    value: Range<usize>,
    diff: R,
}

/// A batch that is being made from rows in order.
struct Assembly<R: Diff> {
    storage: OrdValStorage<Columns<Timestamp, R>>,
    updates: UpdsBuilder<Times<Timestamp>, Diffs<R>>,
    time: Timestamp,
}

impl RunFile {
    pub fn new(file: File, path: PathBuf) -> Self {
        Self { file, path, bytes: 0 }
    }

    /// Adds the sum of these batches as a run.
    pub fn write<R: Diff>(
        &mut self,
        batches: Vec<Batch<Timestamp, R>>,
        still_wanted: &dyn Fn() -> Result<()>,
    ) -> Result<Run> {
        let (mut reader, mut run, start) = (Reader::new(batches), Run::default(), self.bytes);
        let mut block = vec![0; HEADER_BYTES];
        while let Some((key, values)) = reader.next_key() {
            run.key_bytes += key.len();
            for entry in values {
                let mut diffs = entry.changes().map(|(_, diff)| diff);
                let mut sum = diffs.next().expect("a value has a change").clone();
                diffs.for_each(|diff| sum.plus_equals(diff));
                if sum.is_zero() {
                    continue;
                }
                postcard::to_io(&(key.len(), entry.value.len(), sum), &mut block)
                    .expect("a diff is plain data");
                block.extend_from_slice(key);
                block.extend_from_slice(entry.value);
                (run.rows, run.value_bytes) = (run.rows + 1, run.value_bytes + entry.value.len());
                if block.len() >= BLOCK_BYTES {
                    still_wanted().and_then(|()| self.write_block(&mut block))?;
                }
            }
        }
        if block.len() > HEADER_BYTES {
            self.write_block(&mut block)?;
        }
        Ok(Run { place: start..self.bytes, ..run })
    }

    fn write_block(&mut self, block: &mut Vec<u8>) -> Result<()> {
        let end = self.bytes + block.len() as u64;
        if end / CHECKED_BYTES > self.bytes / CHECKED_BYTES {
            check_room(&self.path, CHECKED_BYTES)?;
        }
        let (header, records) = block.split_at_mut(HEADER_BYTES);
        header[..4].copy_from_slice(&(records.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        self.file.write_all(block).map_err(|cause| Error::io(&self.path, cause))?;
        self.bytes = end;
        block.truncate(HEADER_BYTES);
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().map_err(|cause| Error::io(&self.path, cause))
    }

    /// The sum of the runs' rows whose keys it `keeps`, at one time. One in `shares` of them is expected to be kept.
    pub fn merged<R: Diff>(
        &self,
        runs: &[Run],
        time: Timestamp,
        (keeps, shares): (impl Fn(&[u8]) -> bool, usize),
    ) -> Result<Option<Batch<Timestamp, R>>> {
        let mut fronts = BinaryHeap::new();
        for run in runs.iter().filter(|run| !run.place.is_empty()) {
            let mut unread = run.place.clone();
            let block = self.read_block(&mut unread, Vec::new())?;
            let (key, value, diff) = self.record(&block, 0)?;
            fronts.push(Box::new(Front::<R> { unread, block, key, value, diff }));
        }
        let mut assembly = Assembly::for_runs(runs, shares, time);
        let (mut key, mut value, mut sum) = (Vec::new(), Vec::new(), None::<R>);
        while let Some(mut front) = fronts.peek_mut() {
            match &mut sum {
                Some(sum) if front.row() == (&key[..], &value[..]) => sum.plus_equals(&front.diff),
                _ => {
                    sum.take().into_iter().for_each(|sum| assembly.push(&key, &value, sum));
                    if keeps(front.row().0) {
                        front.row().0.clone_into(&mut key);
                        front.row().1.clone_into(&mut value);
                        sum = Some(front.diff.clone());
                    }
                }
            }
            if !self.advance(&mut front)? {
                PeekMut::pop(front);
            }
        }
        sum.into_iter().for_each(|sum| assembly.push(&key, &value, sum));
        Ok(assembly.finish())
    }

    /// Says whether there was another record.
    fn advance<R: Diff>(&self, front: &mut Front<R>) -> Result<bool> {
        let mut next = front.value.end;
        if next == front.block.len() {
            if front.unread.is_empty() {
                return Ok(false);
            }
            (front.block, next) =
                (self.read_block(&mut front.unread, std::mem::take(&mut front.block))?, 0);
        }
        (front.key, front.value, front.diff) = self.record(&front.block, next)?;
        Ok(true)
    }

    fn record<R: Diff>(
        &self,
        block: &[u8],
        start: usize,
    ) -> Result<(Range<usize>, Range<usize>, R)> {
        let ((key, value, diff), rest): ((usize, usize, R), _) =
            postcard::take_from_bytes(&block[start..])
                .map_err(|cause| Error::damaged(self.path.display(), cause))?;
        let start = block.len() - rest.len();
        Ok((start..start + key, start + key..start + key + value, diff))
    }

    fn read_block(&self, unread: &mut Range<u64>, mut block: Vec<u8>) -> Result<Vec<u8>> {
        halt_if_stopped();
        let (mut file, mut header) = (&self.file, [[0; 4]; 2]);
        let failed = |cause| Error::io(&self.path, cause);
        file.seek(SeekFrom::Start(unread.start)).map_err(failed)?;
        file.read_exact(header.as_flattened_mut()).map_err(failed)?;
        let [length, checksum] = header.map(u32::from_le_bytes);
        unread.start += HEADER_BYTES as u64 + u64::from(length);
        if unread.start <= unread.end {
            block.resize(length as usize, 0);
            file.read_exact(&mut block).map_err(failed)?;
        }
        match unread.start <= unread.end && length > 0 && crc32fast::hash(&block) == checksum {
            true => Ok(block),
            false => {
                Err(Error::damaged(self.path.display(), "a block does not match its checksum"))
            }
        }
    }
}

impl<R: Diff> Assembly<R> {
    /// Room that is never written takes no memory, and growing would hold a column twice.
    fn for_runs(runs: &[Run], shares: usize, time: Timestamp) -> Self {
        let expected = |of: fn(&Run) -> usize| {
            let all: usize = runs.iter().map(of).sum();
            all.min(all / shares + all / shares / 8)
        };
        let mut storage = OrdValStorage::<Columns<Timestamp, R>> {
            keys: FlatRows::default(),
            vals: Vals::default(),
            upds: Upds::with_capacity(0, expected(|run| run.rows)),
        };
        storage.keys.bytes.reserve_exact(expected(|run| run.key_bytes));
        storage.vals.vals.bytes.reserve_exact(expected(|run| run.value_bytes));
        Self { storage, updates: UpdsBuilder::default(), time }
    }

    fn push(&mut self, key: &[u8], value: &[u8], diff: R) {
        let OrdValStorage { keys, vals, upds } = &mut self.storage;
        self.updates.push(self.time, diff);
        if !self.updates.seal(upds) {
            return;
        }
        if keys.last() != Some(key) {
            if !keys.is_empty() {
                vals.offs.push_ref(vals.vals.len());
            }
            keys.push_ref(key);
        }
        vals.vals.push_ref(value);
    }

    fn finish(mut self) -> Option<Batch<Timestamp, R>> {
        let OrdValStorage { keys, vals, upds } = &mut self.storage;
        vals.offs.push_ref(vals.vals.len());
        for bytes in [&mut keys.bytes, &mut vals.vals.bytes] {
            bytes.shrink_to(2 * bytes.len());
        }
        upds.diffs.0.shrink_to(2 * upds.diffs.len());
        let updates = self.updates.total();
        (updates > 0).then(|| OrdValBatch { updates, storage: self.storage }.into())
    }
}

impl<R> Front<R> {
    #[inline]
    fn row(&self) -> (&[u8], &[u8]) {
        (&self.block[self.key.clone()], &self.block[self.value.clone()])
    }
}

/// The least row is the greatest, since that is the one that a heap gives.
impl<R> Ord for Front<R> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (one, other) = (self.row(), other.row());
        compare(other.0, one.0).then_with(|| compare(other.1, one.1))
    }
}

impl<R> PartialOrd for Front<R> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<R> PartialEq for Front<R> {
    fn eq(&self, other: &Self) -> bool {
        self.row() == other.row()
    }
}

impl<R> Eq for Front<R> {}
