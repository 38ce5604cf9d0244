//! An external merge sort that makes one batch of any number of updates at one time. It takes the
//! place of differential's batcher in every arrangement outside a recursion.
//!
//! Invariant: all the updates that it holds have one time, and the batch is their consolidated sum.
//!
//! State: a buffer of 1 to 96 MiB, by the memory limit. Sorting takes as much again, so a full buffer is
//! written to a scratch file as a sorted run.
//!
//! Cost: each update is sorted once. If the buffer overflows, it is also written once and read back
//! in one merge of all the runs.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use differential_dataflow::batcher::merge::MergeBatcher;
use differential_dataflow::batcher::merge::chunker::ContainerChunker;
use differential_dataflow::batcher::merge::vec::VecMerger;
use differential_dataflow::batcher::{Batcher, Extract};
use differential_dataflow::trace::implementations::ord_neu::OrdValBuilder;
use tidewell_storage::{LATEST, Rows, Timestamp};
use tidewell_types::Result;
use timely::progress::frontier::AntichainRef;

use super::batch::{Batch, Columns, Diff, Update};
use super::chunk::Chunk;
use super::halt::Fatal;
use super::pack::{Pack, pack_chunk};
use super::row::{Layout, Row};
use super::runs::{Run, RunFile, encode};
use super::snapshot::{ArrangedRows, Snapshot};
use super::sort::{MAX_PACKS, sorted};
use crate::resources::Resources;

const MIN_RUN_BYTES: u64 = 1 << 20;
const MAX_RUN_BYTES: u64 = 96 << 20;

pub(crate) type Builder<T, R> = OrdValBuilder<Columns<T, R>, Vec<Update<T, R>>>;
pub(crate) type InMemory<T, R> =
    MergeBatcher<ContainerChunker<Vec<Update<T, R>>>, VecMerger<(Row, Row), T, R>, Builder<T, R>>;

pub(crate) struct Sorter<R: Diff> {
    resources: Arc<Resources>,
    buffer: Vec<Pack<R>>,
    buffer_bytes: u64,
    time: Timestamp,
    runs: Option<(RunFile, Vec<Run>)>,
    /// The bytes of runs in the scratch file.
    pub written: Rc<Cell<u64>>,
    /// A failed write loses updates, so it is fatal to the dataflow.
    fatal: Fatal,
}

impl<R: Diff> Sorter<R> {
    pub(crate) fn new(resources: Arc<Resources>, fatal: Fatal) -> Self {
        let (buffer, written) = Default::default();
        Self { resources, buffer, buffer_bytes: 0, time: 0, runs: None, written, fatal }
    }

    fn is_empty(&self) -> bool {
        self.buffer_bytes == 0 && self.runs.is_none()
    }

    fn take_buffer(&mut self) -> Option<Batch<Timestamp, R>> {
        self.buffer_bytes = 0;
        sorted(std::mem::take(&mut self.buffer))
    }

    fn write_run(&mut self) -> Result<()> {
        let buffer = Vec::from_iter(self.take_buffer());
        let (mut file, mut runs) = match self.runs.take() {
            Some(earlier) => earlier,
            None => (
                RunFile::new(self.resources.scratch_file()?, self.resources.scratch.clone()),
                Vec::new(),
            ),
        };
        runs.push(file.append(|blocks| encode(buffer, 0, blocks), &|| Ok(()))?);
        self.written.set(file.bytes);
        self.runs = Some((file, runs));
        Ok(())
    }

    fn finish(&mut self) -> Result<Option<Batch<Timestamp, R>>> {
        if self.runs.is_none() {
            return Ok(self.take_buffer());
        }
        self.write_run()?;
        self.written.set(0);
        let (file, runs) = self.runs.take().expect("one has just been written");
        file.into_batch(&runs, self.time)
    }
}

impl<R: Diff> Batcher<Vec<Pack<R>>> for Sorter<R> {
    fn insert(&mut self, packs: &mut Vec<Pack<R>>) {
        let settings = self.resources.settings;
        let most = settings.memory_limit / 32 / settings.workers as u64;
        for pack in packs.drain(..) {
            assert!(self.is_empty() || self.time == pack.time, "two times in flight");
            self.time = pack.time;
            let sorting_bytes = pack.len() * size_of::<u128>();
            self.buffer_bytes += (pack.byte_count() + R::bytes(&pack.diffs) + sorting_bytes) as u64;
            self.buffer.push(pack);
            if self.buffer_bytes >= most.clamp(MIN_RUN_BYTES, MAX_RUN_BYTES)
                || self.buffer.len() == MAX_PACKS
            {
                self.write_run().unwrap_or_else(|error| self.fatal.raise(error));
            }
        }
    }
}

impl<R: Diff> Extract for Sorter<R> {
    type Time = Timestamp;
    type Output = Batch<Timestamp, R>;

    /// Holds back updates whose time is not complete, since constants arrive before their time has
    /// begun.
    fn extract<'a>(
        &'a mut self,
        upper: AntichainRef<'_, Timestamp>,
    ) -> (Option<Self::Output>, AntichainRef<'a, Timestamp>) {
        if upper.less_equal(&self.time) && !self.is_empty() {
            return (None, AntichainRef::new(std::slice::from_ref(&self.time)));
        }
        let batch = self.finish().map_err(|error| self.fatal.raise(error));
        (batch.ok().flatten(), AntichainRef::new(&[]))
    }
}

/// Sums rows with their diffs, each times its sign, outside any dataflow.
pub fn net(
    signed: impl Iterator<Item = Result<(Rows, i64)>>,
    schema: &SchemaRef,
    resources: &Arc<Resources>,
) -> Result<ArrangedRows> {
    let (width, fatal) = (schema.fields().len(), Fatal::default());
    let layout = Layout::new(schema, &Vec::from_iter(0..width), width)?;
    let mut sorter = Sorter::new(resources.clone(), fatal.clone());
    for next in signed {
        let (rows, sign) = next?;
        let chunk = Chunk::from_rows(0, rows);
        let chunk = if sign < 0 { chunk.negated() } else { chunk };
        sorter.insert(&mut pack_chunk(&chunk, &layout.key, &layout.value, 1));
        fatal.get().map_or_else(|| resources.settings.check_state(sorter.written.get()), Err)?;
    }
    let shares = [Vec::from_iter(resources.charging(|| sorter.finish())?)].into();
    Snapshot { schema: schema.clone(), layout, shares }.select(0..=LATEST, &[])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;
    use crate::pack::Packer;
    use crate::reader::Reader;
    use crate::resources::Settings;

    #[test]
    fn a_batch_from_runs_is_the_sum_of_its_changes() {
        let directory = tempfile::tempdir().unwrap();
        let settings = Settings { memory_limit: 1 << 20, ..Settings::default() };
        let resources = Arc::new(Resources::new(settings, directory.path().join("scratch")));
        let (mut sorter, mut random) =
            (Sorter::new(resources, Fatal::default()), StdRng::seed_from_u64(1));
        for (time, kinds) in (1..).zip([1_u32, 3, 40, 3000]) {
            let mut expected = BTreeMap::<(Vec<u8>, Vec<u8>), i64>::new();
            for _ in 0..100 {
                let mut packer = Packer::new(time, 1);
                for _ in 0..1000 {
                    let [key, value] =
                        [kinds, 50].map(|most| random.random_range(0..most)).map(|number| {
                            let text =
                                number.to_string().repeat(number as usize % 20 * time as usize);
                            text.replace('0', "\0").into_bytes()
                        });
                    let diff = [-1, 1][random.random_range(0..2)];
                    packer.push(&key, &[&value], diff);
                    *expected.entry((key, value)).or_default() += diff;
                }
                sorter.insert(&mut packer.finish());
            }
            assert!(sorter.runs.as_ref().is_some_and(|(_, runs)| runs.len() > 2));
            let (mut reader, mut found) =
                (Reader::new(Vec::from_iter(sorter.finish().unwrap())), Vec::new());
            while let Some((key, values)) = reader.next_key() {
                found.extend(values.map(|entry| {
                    ((key.to_vec(), entry.value.to_vec()), entry.count(|changed| changed == time))
                }));
            }
            expected.retain(|_, count| *count != 0);
            assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
