//! The output of a write-only plan, which goes to files as it comes, and is not sorted.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tidewell_storage::{Batches, HiddenColumns, Rows, Store, Written};
use tidewell_types::Result;
use tidewell_types::size::bytes_of;

use crate::resources::Settings;

/// The size of a full segment.
const FILE_ROWS: usize = 1 << 19;
const FILE_BYTES: u64 = 64 << 20;
/// Less than this is left in memory, for whoever stores the changes.
const SMALL_BYTES: u64 = 256 << 10;

/// Where a plan's output is written.
#[derive(Clone)]
pub struct Spool {
    store: Arc<Store>,
    /// That which the table is expected to have, so that it can take the files as they are.
    layout: SchemaRef,
    file_bytes: u64,
}

/// Changes in no order, among which a row may come more than once.
#[derive(Clone, Default)]
pub struct Spooled {
    /// With the layout that they have.
    files: Option<(Written, SchemaRef)>,
    filed_bytes: u64,
    unfiled: Vec<Rows>,
    unfiled_size: (usize, u64),
    /// The sum of the positive diffs, and of the negative ones.
    pub totals: [u64; 2],
    /// A commit has been tried with some of the files.
    pub(crate) is_used: bool,
}

impl Spool {
    pub fn new(store: Arc<Store>, layout: SchemaRef, settings: &Settings) -> Self {
        let file_bytes = settings.memory_limit / 32 / settings.workers as u64;
        Self { store, layout, file_bytes: file_bytes.clamp(4 * SMALL_BYTES, FILE_BYTES) }
    }

    pub(crate) fn push(&self, output: &mut Spooled, rows: Rows) -> Result<()> {
        let mut rows = rows;
        if rows.diffs.iter().flatten().any(|diff| *diff == 0) {
            rows = rows.take(
                (0..rows.batch.num_rows() as u32)
                    .filter(|row| rows.diff(*row as usize) != 0)
                    .collect(),
            )?;
        }
        for diff in (0..rows.batch.num_rows()).map(|row| rows.diff(row)) {
            let total = &mut output.totals[usize::from(diff < 0)];
            *total = total.saturating_add(diff.unsigned_abs());
        }
        self.keep(output, rows)
    }

    fn keep(&self, output: &mut Spooled, rows: Rows) -> Result<()> {
        let (count, bytes) = &mut output.unfiled_size;
        *count += rows.batch.num_rows();
        *bytes +=
            (bytes_of(rows.batch.columns()) + rows.batch.num_rows() * size_of::<i64>()) as u64;
        output.unfiled.push(rows);
        if *count >= FILE_ROWS || *bytes >= self.file_bytes { self.file(output) } else { Ok(()) }
    }

    /// Writes the rest, unless it is small or has yet to be summed.
    pub(crate) fn finish(&self, output: &mut Spooled) -> Result<()> {
        let is_due = output.unfiled_size.1 > SMALL_BYTES && output.has_one_sign();
        if is_due { self.file(output) } else { Ok(()) }
    }

    pub(crate) fn add(&self, output: &mut Spooled, other: Spooled) -> Result<()> {
        output.totals = [0, 1].map(|sign| output.totals[sign].saturating_add(other.totals[sign]));
        output.filed_bytes += other.filed_bytes;
        other.files.into_iter().for_each(|(files, _)| self.files_of(output).extend(files));
        other.unfiled.into_iter().try_for_each(|rows| self.keep(output, rows))
    }

    fn file(&self, output: &mut Spooled) -> Result<()> {
        let mut writer = self.store.writer(&self.layout, HiddenColumns::DIFFS);
        std::mem::take(&mut output.unfiled).into_iter().try_for_each(|rows| writer.push(rows))?;
        self.files_of(output).extend(writer.finish()?);
        output.filed_bytes += std::mem::take(&mut output.unfiled_size).1;
        Ok(())
    }

    fn files_of<'a>(&self, output: &'a mut Spooled) -> &'a mut Written {
        &mut output.files.get_or_insert_with(|| (Written::default(), self.layout.clone())).0
    }
}

impl Spooled {
    /// Only then is it a net change.
    pub(crate) fn has_one_sign(&self) -> bool {
        self.totals.contains(&0)
    }

    pub(crate) fn byte_count(&self) -> u64 {
        self.filed_bytes + self.unfiled_size.1
    }

    pub fn all_rows(&self) -> Batches<Rows> {
        let files = self.files.clone().into_iter().flat_map(|(files, layout)| {
            files
                .parts(0)
                .into_iter()
                .flat_map(move |part| part.read(&layout, HiddenColumns::DIFFS))
        });
        Box::new(files.chain(self.unfiled.clone().into_iter().map(Ok)))
    }

    /// The files, if a table with this layout can take them as they are, and the rows that are in none.
    pub fn files_for(&self, layout: &SchemaRef) -> Option<(Written, &[Rows])> {
        let (files, written_as) = self.files.as_ref()?;
        (written_as == layout && !self.is_used).then(|| (files.clone(), &self.unfiled[..]))
    }
}
