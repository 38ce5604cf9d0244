//! Reads one segment, or a run of tiny ones as one batch.
//!
//! A segment has a field for each column, named after the column's permanent id. It may also have
//! hidden fields for diffs, row ids and times; those that it lacks follow from its facts. A column
//! that was added after it was written reads as NULL or its default, and a widened one is converted.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{CastOptions, cast_with_options, concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, FieldRef, Int64Type, Schema, SchemaRef};
use arrow::util::bit_util::get_bit;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use serde::{Deserialize, Serialize};
use tidewell_types::time::{ordinals, widened};
use tidewell_types::variant::from_stored_text;
use tidewell_types::{Error, Literal, Result, VARIANT};

use super::checksums::CheckedFile;
use super::column_cache::GroupRead;
use super::log::{Data, Segment, SegmentFacts};
use super::prune::Range;
use super::statistics::stored_range;
use super::{Batches, FileLocation, HiddenColumns, Id, LATEST, Pruning, Timestamp, inline};

pub(super) const DIFF: &str = "$diff";
pub(super) const ROW_ID: &str = "$row_id";
pub(super) const TIME: &str = "$time";
/// A key in a field's metadata. Its value is what the field reads as in segments that lack it.
pub const INITIAL_VALUE: &str = "initial_value";
const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 16 << 20;
/// Inline segments up to this size are read together, until a run has `RUN_BYTES`.
const TINY_BYTES: u64 = 16 << 10;
const RUN_BYTES: u64 = 1 << 20;

/// The changes of one segment between two times. It is plain data, so that workers can be sent it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub(super) id: Id,
    source: Source,
    /// A bit for each row of the file that a retraction leaves out.
    gaps: Option<Arc<[u8]>>,
    pub(super) facts: SegmentFacts,
    after: Timestamp,
    through: Timestamp,
    /// Keeps the file from being deleted.
    #[serde(skip)]
    segment: Option<Arc<Segment>>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Source {
    Inline(Arc<[u8]>),
    File(FileLocation),
    /// Inline segments that follow each other, each whole.
    Run(Arc<[Part]>),
}

/// Rows of a log, with whichever hidden columns were asked for.
#[derive(Clone)]
pub struct Rows {
    pub batch: RecordBatch,
    /// `None` when each row is inserted once.
    pub diffs: Option<ScalarBuffer<i64>>,
    pub ids: Option<ScalarBuffer<i64>>,
    pub times: Option<ScalarBuffer<i64>>,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self { batch, diffs: None, ids: None, times: None }
    }
}

impl Rows {
    pub fn diff(&self, row: usize) -> i64 {
        self.diffs.as_ref().map_or(1, |diffs| diffs[row])
    }

    /// One batch of all the rows. If one has ids or times, all must.
    pub fn concatenated(layout: &SchemaRef, all: &[Self]) -> Result<Self> {
        let joined = |of: fn(&Self) -> &Option<ScalarBuffer<i64>>| {
            let values = all.iter().flat_map(|rows| of(rows).iter().flatten().copied());
            all.iter().any(|rows| of(rows).is_some()).then(|| values.collect())
        };
        let diffs = all.iter().flat_map(|it| (0..it.batch.num_rows()).map(|row| it.diff(row)));
        Ok(Self {
            batch: concat_batches(layout, all.iter().map(|rows| &rows.batch))?,
            diffs: all.iter().any(|rows| rows.diffs.is_some()).then(|| diffs.collect()),
            ids: joined(|rows| &rows.ids),
            times: joined(|rows| &rows.times),
        })
    }
}

/// Batches as they were written, each with its first row's position in the segment.
type Stored = Batches<(i64, RecordBatch)>;

impl Part {
    pub(super) fn new(segment: &Arc<Segment>, after: Timestamp, through: Timestamp) -> Self {
        let (source, gaps) = match &segment.data {
            Data::Inline(bytes) => (Source::Inline(bytes.clone()), None),
            Data::File(file) => (Source::File(file.location.clone()), None),
            Data::FileWithGaps(file, gaps) => {
                (Source::File(file.location.clone()), Some(gaps.clone()))
            }
        };
        Self {
            id: segment.id,
            source,
            gaps,
            facts: segment.facts.clone(),
            after,
            through,
            segment: Some(segment.clone()),
        }
    }

    /// The same changes, with each run of tiny segments as one part.
    pub(super) fn gather(parts: impl Iterator<Item = Self>) -> Vec<Self> {
        let (mut gathered, mut run, mut bytes) = (Vec::new(), Vec::new(), 0);
        for part in parts {
            let is_tiny = matches!(part.source, Source::Inline(_))
                && part.facts.bytes <= TINY_BYTES
                && !part.is_cut();
            if !is_tiny || bytes >= RUN_BYTES {
                gathered.extend(Self::of_run(std::mem::take(&mut run)));
                bytes = 0;
            }
            if is_tiny {
                bytes += part.facts.bytes;
                run.push(part);
            } else {
                gathered.push(part);
            }
        }
        gathered.extend(Self::of_run(run));
        gathered
    }

    fn of_run(mut run: Vec<Self>) -> Option<Self> {
        let [first, .., last] = &run[..] else { return run.pop() };
        let sum = |of: fn(&SegmentFacts) -> u64| run.iter().map(|part| of(&part.facts)).sum();
        let facts = SegmentFacts {
            rows: sum(|facts| facts.rows),
            bytes: sum(|facts| facts.bytes),
            retractions: sum(|facts| facts.retractions),
            first_time: first.facts.first_time,
            last_time: last.facts.last_time,
            ..SegmentFacts::default()
        };
        let (id, source) = (first.id, Source::Run(run.into()));
        Some(Self { id, source, gaps: None, facts, after: 0, through: LATEST, segment: None })
    }

    pub fn may_retract(&self) -> bool {
        self.facts.retractions > 0
    }

    pub fn rows(&self) -> u64 {
        self.facts.rows
    }

    pub fn bytes(&self) -> u64 {
        self.facts.bytes
    }

    /// The location of its file, or `None` if its rows are inline.
    pub fn place_mut(&mut self) -> Option<&mut FileLocation> {
        match &mut self.source {
            Source::File(location) => Some(location),
            Source::Inline(_) | Source::Run(_) => None,
        }
    }

    /// A part for each of its segments, with that segment's id.
    pub fn by_segment(&self) -> impl Iterator<Item = (Id, &Self)> {
        let parts = match &self.source {
            Source::Run(run) => &run[..],
            _ => std::slice::from_ref(self),
        };
        parts.iter().map(|part| (part.id, part))
    }

    /// Whether it is a file whose least and greatest values show that no row is in the range.
    pub(super) fn is_outside(&self, range: &Range) -> Result<bool> {
        let Source::File(location) = &self.source else { return Ok(false) };
        if let Some(is_outside) = range.excludes_file(&self.facts) {
            return Ok(is_outside);
        }
        let groups = range.excludes(&self.open_file(location)?.1);
        Ok(groups.is_some_and(|groups| groups.into_iter().all(|is_outside| is_outside)))
    }

    /// Bounds on the segment's values in a column of integers, dates or timestamps.
    pub fn range(&self, field: &FieldRef) -> Result<Option<(i64, i64)>> {
        if let Some(statistics) = &self.facts.statistics
            && let Some(column) = statistics.column(field.name(), &field.data_type().to_string())
        {
            return Ok(Some(column.range));
        }
        if let Source::File(location) = &self.source {
            let (_, footer) = self.open_file(location)?;
            if let Some(range) = stored_range(footer.metadata(), footer.schema(), field) {
                return Ok(Some(range));
            }
        }
        let (whole, mut range) = (Self { after: 0, through: Timestamp::MAX, ..self.clone() }, None);
        for rows in whole.read(&Arc::new(Schema::new([field.clone()])), HiddenColumns::NONE) {
            for value in ordinals(rows?.batch.column(0))?.iter().flatten() {
                range = Some(range.map_or((value, value), |(least, greatest): (i64, i64)| {
                    (least.min(value), greatest.max(value))
                }));
            }
        }
        Ok(range)
    }

    /// The fields that it was written with, hidden ones too.
    pub(super) fn stored_schema(&self) -> Result<SchemaRef> {
        match &self.source {
            Source::File(location) => Ok(self.open_file(location)?.1.schema().clone()),
            Source::Inline(bytes) => Ok(self.open_inline(bytes)?.schema()),
            Source::Run(_) => unreachable!("it is asked of one segment"),
        }
    }

    /// The segment, if this is all of it.
    pub(super) fn whole_segment(&self) -> Option<&Arc<Segment>> {
        self.segment.as_ref().filter(|_| !self.is_cut())
    }

    fn is_cut(&self) -> bool {
        self.facts.first_time <= self.after || self.facts.last_time > self.through
    }

    /// Reads the fields of `layout` and the diffs, and ids and times if `hidden` asks for them.
    pub fn read(&self, layout: &SchemaRef, hidden: HiddenColumns) -> Batches<Rows> {
        self.read_pruned(layout, hidden, &Pruning::default())
    }

    pub fn read_pruned(
        &self,
        layout: &SchemaRef,
        hidden: HiddenColumns,
        pruning: &Pruning,
    ) -> Batches<Rows> {
        let location = match &self.source {
            Source::File(_) if pruning.skips_file(&self.facts) => {
                return Box::new(std::iter::empty());
            }
            Source::File(location) => location,
            Source::Inline(_) | Source::Run(_) => {
                pruning.count(1, 1);
                let (part, layout) = (self.clone(), layout.clone());
                let most = BATCH_BYTES.div_ceil(1 + initial_bytes(&layout, |_| true));
                return match most < self.rows() {
                    true => self.read_inline_in_pieces(layout, hidden, most as usize),
                    false => {
                        Box::new(std::iter::once_with(move || part.read_inline(&layout, hidden)))
                    }
                };
            }
        };
        let mut names: Vec<&str> = layout.fields().iter().map(|f| f.name().as_str()).collect();
        // A retraction has diffs and a time of its own, whatever its file says.
        let is_own = self.facts.retracts.is_none();
        let has_times = is_own && (hidden.times || self.is_cut());
        let optional = [(DIFF, is_own), (ROW_ID, hidden.ids), (TIME, has_times)];
        names.extend(optional.iter().filter(|(_, wanted)| *wanted).map(|(name, _)| name));
        let stored =
            match self.check_gaps().and_then(|()| self.open(location, &names, layout, pruning)) {
                Ok(stored) => stored,
                Err(error) => return Box::new(std::iter::once(Err(error))),
            };
        let (part, layout) = (self.clone(), layout.clone());
        Box::new(stored.map(move |stored| {
            let (start, stored) = stored?;
            let rows = part.interpret(stored, start, &layout, hidden)?;
            if is_own { Ok(rows) } else { part.negated(rows, start as usize) }
        }))
    }

    fn read_inline(&self, layout: &SchemaRef, hidden: HiddenColumns) -> Result<Rows> {
        match &self.source {
            Source::Inline(bytes) => self.interpret(self.open_inline(bytes)?, 0, layout, hidden),
            Source::Run(run) => {
                let each = run.iter().map(|part| part.read_inline(layout, hidden));
                Rows::concatenated(layout, &each.collect::<Result<Vec<_>>>()?)
            }
            Source::File(_) => unreachable!("a run has only inline segments"),
        }
    }

    fn read_inline_in_pieces(
        &self,
        layout: SchemaRef,
        hidden: HiddenColumns,
        most: usize,
    ) -> Batches<Rows> {
        let parts = Vec::from_iter(self.by_segment().map(|(_, part)| part.clone()));
        Box::new(parts.into_iter().flat_map(move |part| {
            let (layout, rows) = (layout.clone(), part.rows() as usize);
            (0..rows).step_by(most).map(move |start| {
                let Source::Inline(bytes) = &part.source else { unreachable!("it is inline") };
                let piece = part.open_inline(bytes)?.slice(start, most.min(rows - start));
                part.interpret(piece, start as i64, &layout, hidden)
            })
        }))
    }

    pub(super) fn check_gaps(&self) -> Result<()> {
        let stored = self.facts.retracts.and_then(|retraction| retraction.gaps_checksum);
        if self.gaps.as_deref().map(crc32fast::hash) == stored {
            return Ok(());
        }
        Err(Error::damaged(self.name_in_metadata(), "it does not match its checksum"))
    }

    /// The retractions of the file's rows from position `start` on.
    fn negated(&self, mut rows: Rows, start: usize) -> Result<Rows> {
        if let Some(gaps) = &self.gaps {
            let all = 0..rows.batch.num_rows() as u32;
            rows = rows.take(all.filter(|row| !get_bit(gaps, start + *row as usize)).collect())?;
        }
        Ok(Rows { diffs: Some(vec![-1; rows.batch.num_rows()].into()), ..rows })
    }

    fn open(
        &self,
        location: &FileLocation,
        names: &[&str],
        layout: &Schema,
        pruning: &Pruning,
    ) -> Result<Stored> {
        let (file, footer) = self.open_file(location)?;
        let added = initial_bytes(layout, |name| footer.schema().index_of(name).is_err());
        let mut roots =
            Vec::from_iter(names.iter().filter_map(|it| footer.schema().index_of(it).ok()));
        roots.sort_unstable();
        roots.dedup();
        let handle = self.segment.as_ref().and_then(|segment| match &segment.data {
            Data::File(file) | Data::FileWithGaps(file, _) => Some(file.clone()),
            Data::Inline(_) => None,
        });
        let cache = pruning.cache.clone().zip(handle);

        let (wanted, mut end) = (pruning.row_groups(&footer), 0);
        let starts = footer.metadata().row_groups().iter().map(|group| {
            end += group.num_rows();
            end - group.num_rows()
        });
        let groups: Vec<(usize, i64)> =
            starts.enumerate().filter(|(group, _)| wanted[*group]).collect();
        let read_group = move |(group, start)| -> Result<Stored> {
            let chunks = |roots: &[usize]| {
                let mask = ProjectionMask::roots(footer.parquet_schema(), roots.iter().copied());
                let chunks = footer.metadata().row_group(group).columns().iter().enumerate();
                let chunks = chunks.filter(|(leaf, _)| mask.leaf_included(*leaf));
                (Vec::from_iter(chunks.map(|(_, chunk)| chunk)), mask)
            };
            let decoded = chunks(&roots).0.into_iter().map(|column| {
                column.unencoded_byte_array_data_bytes().unwrap_or(column.uncompressed_size())
            });
            let rows = footer.metadata().row_group(group).num_rows().max(1);
            let row_bytes = (decoded.sum::<i64>() / rows).max(1) as u64 + added;
            let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS) as usize;
            let decode = |roots: &[usize]| -> Result<Batches> {
                let (chunks, projection) = chunks(roots);
                let file = file.prefetch(chunks.iter().map(|column| column.byte_range()))?;
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                    file.clone(),
                    footer.clone(),
                );
                let builder = builder.with_row_groups(vec![group]).with_projection(projection);
                let reader = builder.with_batch_size(batch_rows).build();
                let reader = reader.map_err(|cause| file.root_cause(cause))?;
                Ok(Box::new(reader.map(move |batch| batch.map_err(|cause| file.root_cause(cause)))))
            };
            let Some((cache, file)) = cache.clone() else {
                return Ok(positioned(start, decode(&roots)?));
            };
            // A number takes more decoded than it does in the file.
            let bytes = rows as usize * (row_bytes as usize + 8 * roots.len());
            let (schema, columns) = (footer.schema().clone(), roots.clone());
            let read = GroupRead { file, group, schema, columns, batch_rows, bytes };
            Ok(positioned(start, cache.read(read, decode)?))
        };
        Ok(Box::new(groups.into_iter().flat_map(move |group| {
            read_group(group).unwrap_or_else(|cause| Box::new(std::iter::once(Err(cause))))
        })))
    }

    fn open_inline(&self, bytes: &[u8]) -> Result<RecordBatch> {
        if crc32fast::hash(bytes) != self.facts.checksum {
            return Err(self.damaged("it does not match its checksum"));
        }
        inline::decode(bytes).map_err(|cause| self.damaged(cause))
    }

    fn open_file(&self, location: &FileLocation) -> Result<(CheckedFile, ArrowReaderMetadata)> {
        let file = CheckedFile::open(location, &self.facts)?;
        let footer = ArrowReaderMetadata::load(&file, Default::default())
            .map_err(|cause| file.root_cause(cause))?;
        Ok((file, footer))
    }

    fn interpret(
        &self,
        mut stored: RecordBatch,
        start: i64,
        layout: &SchemaRef,
        hidden: HiddenColumns,
    ) -> Result<Rows> {
        // Only a merged segment spans times, and it stores its ids, so `start` stays right.
        if let Some(times) =
            stored.column_by_name(TIME).and_then(|times| times.as_primitive_opt::<Int64Type>())
            && self.is_cut()
        {
            let is_within = BooleanArray::from_unary(times, |time| {
                self.after < time as u64 && time as u64 <= self.through
            });
            stored = filter_record_batch(&stored, &is_within)?;
        }
        let count = stored.num_rows();
        let column = |field: &FieldRef| -> Result<ArrayRef> {
            let Some(column) = stored.column_by_name(field.name()) else {
                return match field
                    .metadata()
                    .get(INITIAL_VALUE)
                    .map(|value| serde_json::from_str(value))
                {
                    Some(value) => {
                        let Literal(value) = value.map_err(|cause| self.damaged(cause))?;
                        self.converted(&value.to_array_of_size(count)?, field.data_type())
                    }
                    None => Ok(new_null_array(field.data_type(), count)),
                };
            };
            self.converted(column, field.data_type())
        };
        let columns = layout.fields().iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch = RecordBatch::try_new_with_options(layout.clone(), columns, &options)
            .map_err(|cause| self.damaged(cause))?;
        let integers = |name| {
            Some(stored.column_by_name(name)?.as_primitive_opt::<Int64Type>()?.values().clone())
        };
        let first_id = self.facts.first_row_id + start;
        let counted_ids = || (first_id..first_id + count as i64).collect();
        let one_time = || vec![self.facts.first_time as i64; count].into();
        Ok(Rows {
            batch,
            diffs: integers(DIFF),
            ids: hidden.ids.then(|| integers(ROW_ID).unwrap_or_else(counted_ids)),
            times: hidden.times.then(|| integers(TIME).unwrap_or_else(one_time)),
        })
    }

    fn converted(&self, column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        match (column.data_type(), to) {
            (from, _) if from == to => Ok(column.clone()),
            _ if let Some(times) = widened(column, to) => Ok(times),
            (DataType::LargeUtf8, &VARIANT) => {
                from_stored_text(column).map_err(|cause| self.damaged(cause))
            }
            _ => {
                let exactly = CastOptions { safe: false, ..CastOptions::default() };
                cast_with_options(column, to, &exactly).map_err(|cause| self.damaged(cause))
            }
        }
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        let name = match &self.source {
            Source::File(location) => location.path.display().to_string(),
            Source::Inline(_) | Source::Run(_) => self.name_in_metadata(),
        };
        Error::damaged(name, cause)
    }

    fn name_in_metadata(&self) -> String {
        format!("segment {} in metadata.sqlite", self.id)
    }
}

/// About how much the initial values of the fields that a segment `lacks` add to each row.
fn initial_bytes(layout: &Schema, lacks: impl Fn(&str) -> bool) -> u64 {
    let length = |field: &FieldRef| {
        field.metadata().get(INITIAL_VALUE).filter(|_| lacks(field.name())).map(String::len)
    };
    layout.fields().iter().filter_map(length).sum::<usize>() as u64
}

fn positioned(
    mut position: i64,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> Stored {
    Box::new(batches.map(move |batch| {
        let (start, batch) = (position, batch?);
        position += batch.num_rows() as i64;
        Ok((start, batch))
    }))
}
