//! Writes rows into segments that a commit can then list.

use std::fs::File;
use std::io::{self, BufWriter};
use std::sync::Arc;

use super::checksums::ChecksumWriter;
use super::directory::DataFile;
use super::encoding::properties;
use super::log::{Data, Segment, SegmentFacts};
use super::part::{DIFF, ROW_ID, TIME};
use super::statistics::Statistics;
use super::{Id, LATEST, Part, Rows, Store, Timestamp, inline};
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::errors::ParquetError;
use tidewell_types::{Error, Result};

/// Up to this size, rows are stored in the commit's own transaction and need no separate sync.
const INLINE_BYTES: usize = 256 << 10;
const WRITE_BYTES: usize = 256 << 10;
/// A segment is also the unit of parallel reading, so it is kept small.
pub(super) const SEGMENT_ROWS: u64 = 1 << 19;
pub(super) const SEGMENT_BYTES: u64 = 64 << 20;
/// The time of the first write of an open transaction, which is after every possible commit.
pub(super) const FIRST_STEP: Timestamp = 1 << 62;

/// Which hidden columns go with the rows.
#[derive(Clone, Copy, Default)]
pub struct HiddenColumns {
    pub diffs: bool,
    pub ids: bool,
    pub times: bool,
}

impl HiddenColumns {
    /// New rows, which get their ids and time from their commit.
    pub const NONE: Self = Self { diffs: false, ids: false, times: false };
    /// Changes to a dynamic table.
    pub const DIFFS: Self = Self { diffs: true, ..Self::NONE };
    /// Updates and deletions of a table's rows.
    pub const DIFFS_AND_IDS: Self = Self { ids: true, ..Self::DIFFS };
    pub const ALL: Self = Self { times: true, ..Self::DIFFS_AND_IDS };
}

pub struct Writer<'a> {
    store: &'a Store,
    schema: SchemaRef,
    hidden: HiddenColumns,
    /// Rows that may yet turn out few enough to go inline.
    buffered: Vec<RecordBatch>,
    buffered_bytes: usize,
    file: Option<OpenFile>,
    facts: SegmentFacts,
    segments: Vec<Segment>,
    inline_bytes: usize,
    clustered_by: Option<u32>,
}

struct OpenFile {
    id: Id,
    parquet: ArrowWriter<ChecksumWriter<BufWriter<File>>>,
    file: DataFile,
}

/// Synced segments that no log lists yet. Dropping them deletes them.
#[derive(Clone, Default)]
pub struct Written {
    pub(super) segments: Vec<Segment>,
    pub(super) hidden: HiddenColumns,
    /// Its rows have been given their ids.
    pub(super) is_numbered: bool,
}

impl Written {
    /// Adds rows that were written with the same layout and hidden columns.
    pub fn extend(&mut self, other: Self) {
        self.hidden = other.hidden;
        self.segments.extend(other.segments);
    }

    pub fn has_retractions(&self) -> bool {
        self.segments.iter().any(|segment| segment.facts.retractions > 0)
    }

    /// Its segments as write `number` of an open transaction.
    pub(super) fn as_step(&self, number: usize) -> impl Iterator<Item = Arc<Segment>> {
        let time = FIRST_STEP + number as u64;
        self.segments.iter().map(move |segment| {
            Arc::new(Segment {
                facts: SegmentFacts { first_time: time, last_time: time, ..segment.facts.clone() },
                ..segment.clone()
            })
        })
    }

    pub fn parts(&self, step: usize) -> Vec<Part> {
        self.as_step(step).map(|segment| Part::new(&segment, 0, LATEST)).collect()
    }

    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|segment| segment.facts.rows).sum()
    }
}

impl Store {
    /// A writer of rows with the fields of `layout`, whatever their own schema calls them.
    pub fn writer(&self, layout: &Schema, hidden: HiddenColumns) -> Writer<'_> {
        let extra = [(DIFF, hidden.diffs), (ROW_ID, hidden.ids), (TIME, hidden.times)];
        let extra = extra.into_iter().filter(|(_, is_stored)| *is_stored);
        let extra = extra.map(|(name, _)| Arc::new(Field::new(name, DataType::Int64, false)));
        let fields: Vec<_> = layout.fields().iter().cloned().chain(extra).collect();
        Writer {
            store: self,
            schema: Arc::new(Schema::new(fields)),
            hidden,
            buffered: Vec::new(),
            buffered_bytes: 0,
            file: None,
            facts: SegmentFacts::default(),
            segments: Vec::new(),
            inline_bytes: INLINE_BYTES,
            clustered_by: None,
        }
    }
}

impl Writer<'_> {
    /// Lowers the inline limit, since inline segments stay in memory and a log may keep many
    /// summaries.
    pub(super) fn for_summary(self, clustered_by: Option<u32>) -> Self {
        Self { inline_bytes: INLINE_BYTES / 16, clustered_by, ..self }
    }

    /// For rows that will never be merged with others, and so would stay in memory.
    pub(super) fn never_inline(self) -> Self {
        Self { inline_bytes: 0, ..self }
    }

    pub fn push(&mut self, rows: impl Into<Rows>) -> Result<()> {
        let rows = rows.into();
        if rows.batch.num_rows() == 0 {
            return Ok(());
        }
        self.count(&rows);
        let batch = self.with_hidden_columns(rows)?;
        for column in batch.columns() {
            self.buffered_bytes += column.to_data().get_slice_memory_size()?;
        }
        self.buffered.push(batch);
        if self.file.is_some() || self.buffered_bytes > self.inline_bytes {
            self.spill()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        self.close_file()?;
        if !self.segments.is_empty() {
            self.store.directory.sync_names()?;
        }
        if !self.buffered.is_empty() {
            let bytes = match &self.buffered[..] {
                [only] => inline::encode(only)?,
                all => inline::encode(&arrow::compute::concat_batches(&self.schema, all)?)?,
            };
            let facts = SegmentFacts {
                bytes: bytes.len() as u64,
                checksum: crc32fast::hash(&bytes),
                ..self.facts
            };
            let data = Data::Inline(bytes);
            self.segments.push(Segment { id: self.store.new_id(), facts, data });
        }
        Ok(Written { segments: self.segments, hidden: self.hidden, is_numbered: false })
    }

    fn count(&mut self, rows: &Rows) {
        let facts = &mut self.facts;
        facts.clustered_by = self.clustered_by;
        if let Some(times) = rows.times.as_ref().filter(|_| self.hidden.times) {
            if facts.rows == 0 {
                facts.first_time = times[0] as u64;
            }
            facts.last_time = times[times.len() - 1] as u64;
        }
        let count = rows.batch.num_rows();
        facts.rows += count as u64;
        match &rows.diffs {
            Some(diffs) => {
                facts.retractions += diffs.iter().filter(|diff| **diff < 0).count() as u64;
                facts.net_rows = diffs.iter().fold(facts.net_rows, |sum, d| sum.saturating_add(*d));
            }
            None => facts.net_rows += count as i64,
        }
    }

    fn with_hidden_columns(&self, rows: Rows) -> Result<RecordBatch> {
        let ones = || vec![1; rows.batch.num_rows()].into();
        let hidden = [
            self.hidden.diffs.then(|| rows.diffs.unwrap_or_else(ones)),
            rows.ids.filter(|_| self.hidden.ids),
            rows.times.filter(|_| self.hidden.times),
        ];
        let hidden = hidden.into_iter().flatten();
        let hidden = hidden.map(|values| Arc::new(Int64Array::new(values, None)) as ArrayRef);
        let columns = rows.batch.columns().iter().cloned().chain(hidden).collect();
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn spill(&mut self) -> Result<()> {
        let open = match self.file.take() {
            Some(open) => open,
            None => self.create_file()?,
        };
        let OpenFile { parquet, file, .. } = self.file.insert(open);
        for batch in self.buffered.drain(..) {
            parquet
                .write(&batch)
                .map_err(|cause| Error::io(&file.location.path, underlying(cause)))?;
        }
        if self.facts.rows >= SEGMENT_ROWS || self.buffered_bytes as u64 >= SEGMENT_BYTES {
            self.close_file()?;
        }
        Ok(())
    }

    fn create_file(&self) -> Result<OpenFile> {
        let id = self.store.new_id();
        let (file, created) = self.store.directory.create_file(id)?;
        let failed = |cause| Error::io(&file.location.path, cause);
        // A row group is what a scan can pass over, so ordered rows get smaller ones.
        let groups = if self.clustered_by.is_some() { 32 } else { 4 };
        let largest = self
            .buffered
            .iter()
            .max_by_key(|batch| batch.num_rows())
            .expect("a file is made for rows");
        let properties = properties(largest, SEGMENT_ROWS as usize / groups);
        let parquet = ArrowWriter::try_new(
            ChecksumWriter::new(BufWriter::with_capacity(WRITE_BYTES, created)),
            self.schema.clone(),
            Some(properties),
        )
        .map_err(|cause| failed(underlying(cause)))?;
        Ok(OpenFile { id, parquet, file })
    }

    fn close_file(&mut self) -> Result<()> {
        let Some(OpenFile { id, mut parquet, file }) = self.file.take() else {
            return Ok(());
        };
        let mut facts = std::mem::take(&mut self.facts);
        let mut finish = || -> io::Result<_> {
            parquet.flush().map_err(underlying)?;
            parquet.sync()?;
            let table = parquet.inner_mut().begin_tail();
            parquet.write_all(&table)?;
            let footer = parquet.finish().map_err(underlying)?;
            parquet.sync().map(|()| footer)
        };
        let footer = finish().map_err(|cause| Error::io(&file.location.path, cause))?;
        facts.statistics = Some(Arc::new(Statistics::new(&footer, &self.schema)));
        facts.decoded_bytes = self.buffered_bytes as u64;
        file.persist(parquet.inner_mut().finish(&mut facts).get_ref())?;
        self.segments.push(Segment { id, facts, data: Data::File(Arc::new(file)) });
        self.buffered_bytes = 0;
        Ok(())
    }
}

/// The system's own error, which says whether the disk is full.
fn underlying(cause: ParquetError) -> io::Error {
    match cause {
        ParquetError::External(inner) => {
            inner.downcast().map_or_else(io::Error::other, |io_error| *io_error)
        }
        other => io::Error::other(other),
    }
}
