//! Keeps decoded the columns that queries read again and again, since decoding is most of a scan.
//!
//! A row group's column is kept when it is read for the second time, so a single pass takes no memory.

use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use hashlink::LruCache;
use parking_lot::Mutex;
use tidewell_types::Result;

use super::Batches;
use super::directory::DataFile;

/// What an entry takes beside its values, which is all for a column that has been read once.
const ENTRY_BYTES: usize = 256;

pub struct ColumnCache {
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    entries: LruCache<Key, Entry>,
    bytes: usize,
    /// How many entries there were after those of deleted files were last dropped.
    swept_count: usize,
}

/// The address of a file's handle, a row group, a column, and the rows of a batch.
type Key = (usize, usize, usize, usize);

struct Entry {
    /// It also keeps the address from being given to another file.
    file: Weak<DataFile>,
    /// One array for each batch.
    values: Option<Arc<[ArrayRef]>>,
    bytes: usize,
}

/// Some columns of one row group.
pub(super) struct GroupRead {
    pub file: Arc<DataFile>,
    pub group: usize,
    /// The file's, and the positions in it that are wanted, in order.
    pub schema: SchemaRef,
    pub columns: Vec<usize>,
    pub batch_rows: usize,
    /// About how large the columns are once decoded.
    pub bytes: usize,
}

impl ColumnCache {
    pub fn new(capacity: usize) -> Arc<Self> {
        let state = State { entries: LruCache::new_unbounded(), bytes: 0, swept_count: 0 };
        Arc::new(Self { capacity, state: Mutex::new(state) })
    }

    /// The group's batches. `decode` reads the columns that are not at hand.
    pub(super) fn read(
        self: &Arc<Self>,
        read: GroupRead,
        decode: impl FnOnce(&[usize]) -> Result<Batches>,
    ) -> Result<Batches> {
        if read.columns.is_empty() || read.bytes > self.capacity / 8 {
            return decode(&read.columns);
        }
        let (mut sources, mut missing) = (Vec::new(), Vec::new());
        let mut state = self.state.lock();
        for column in &read.columns {
            let source = match state.entries.get(&read.key(*column)).map(|it| it.values.clone()) {
                Some(Some(values)) => Source::Cached(values),
                Some(None) => Source::Decoded(Some(Vec::new())),
                None => {
                    state.insert(&read, *column, None, self.capacity);
                    Source::Decoded(None)
                }
            };
            missing.extend(matches!(source, Source::Decoded(_)).then_some(*column));
            sources.push(source);
        }
        drop(state);
        let decoded = (!missing.is_empty()).then(|| decode(&missing)).transpose()?;
        let schema = Arc::new(Schema::project(&read.schema, &read.columns)?);
        Ok(Box::new(Reading { cache: self.clone(), read, schema, sources, decoded, position: 0 }))
    }
}

impl GroupRead {
    fn key(&self, column: usize) -> Key {
        (Arc::as_ptr(&self.file).addr(), self.group, column, self.batch_rows)
    }
}

impl State {
    fn insert(
        &mut self,
        read: &GroupRead,
        column: usize,
        values: Option<Arc<[ArrayRef]>>,
        capacity: usize,
    ) {
        let arrays = values.iter().flat_map(|values| values.iter());
        let bytes = ENTRY_BYTES + arrays.map(|it| it.get_array_memory_size()).sum::<usize>();
        let entry = Entry { file: Arc::downgrade(&read.file), values, bytes };
        self.bytes += bytes;
        self.bytes -= self.entries.insert(read.key(column), entry).map_or(0, |old| old.bytes);
        if self.entries.len() > self.swept_count + self.swept_count / 8 {
            self.entries.retain(|_, entry| entry.file.strong_count() > 0);
            self.bytes = self.entries.iter().map(|(_, entry)| entry.bytes).sum();
            self.swept_count = self.entries.len();
        }
        while self.bytes > capacity
            && let Some((_, oldest)) = self.entries.remove_lru()
        {
            self.bytes -= oldest.bytes;
        }
    }
}

enum Source {
    Cached(Arc<[ArrayRef]>),
    /// With its arrays so far, if they are to be kept.
    Decoded(Option<Vec<ArrayRef>>),
}

struct Reading {
    cache: Arc<ColumnCache>,
    read: GroupRead,
    schema: SchemaRef,
    /// Empty once it has ended.
    sources: Vec<Source>,
    decoded: Option<Batches>,
    position: usize,
}

impl Reading {
    fn keep(&mut self) {
        let mut state = self.cache.state.lock();
        for (source, column) in self.sources.drain(..).zip(&self.read.columns) {
            if let Source::Decoded(Some(values)) = source {
                state.insert(&self.read, *column, Some(values.into()), self.cache.capacity);
            }
        }
    }
}

impl Iterator for Reading {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Result<RecordBatch>> {
        let decoded = match self.decoded.as_mut().map(Iterator::next) {
            None => Vec::new(),
            Some(Some(Ok(batch))) => batch.into_parts().1,
            Some(None) => {
                self.keep();
                return None;
            }
            Some(failed) => {
                (self.sources, self.decoded) = (Vec::new(), None);
                return failed;
            }
        };
        let (mut decoded, mut columns) = (decoded.into_iter(), Vec::new());
        for source in &mut self.sources {
            columns.push(match source {
                Source::Cached(values) => values.get(self.position)?.clone(),
                Source::Decoded(kept) => {
                    let values = decoded.next().expect("each missing column is decoded");
                    kept.iter_mut().for_each(|kept| kept.push(values.clone()));
                    values
                }
            });
        }
        self.position += 1;
        let options = RecordBatchOptions::new().with_row_count(Some(columns.first()?.len()));
        Some(
            RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
                .map_err(Into::into),
        )
    }
}
