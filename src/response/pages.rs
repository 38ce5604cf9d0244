//! A batch of changes, a page at a time.
//!
//! A cursor says which batch it is, how many rows have been sent and what their checksum was. So the
//! server need keep nothing: it can read the batch again and pass over those rows, and it knows if they
//! no longer come in the same order.

use std::fmt;
use std::str::FromStr;

use arrow::array::RecordBatch;
use tidewell_connectors::encode::{Encoder, Encoding};
use tidewell_storage::{Batches, Timestamp};
use tidewell_types::{Code, Column, Error, Result};

const DEFAULT_PAGE_ROWS: usize = 10_000;
const PAGE_BYTES: usize = 4 << 20;
const CHUNK_ROWS: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Paging {
    pub cursor: Option<Cursor>,
    pub limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Cursor {
    /// 0 for a table's whole contents.
    pub since: Timestamp,
    pub frontier: Timestamp,
    rows: usize,
    checksum: u32,
}

pub struct Page {
    pub since: Timestamp,
    pub frontier: Timestamp,
    pub columns: Vec<Column>,
    /// JSON arrays, with commas between them.
    pub rows: Vec<u8>,
    /// `None` for a batch's last page.
    pub cursor: Option<Cursor>,
}

pub struct Pages {
    pub position: Cursor,
    columns: Vec<Column>,
    next: Option<RecordBatch>,
    rest: Batches,
}

impl Pages {
    pub fn new(since: Timestamp, frontier: Timestamp, columns: Vec<Column>, rest: Batches) -> Self {
        Self {
            position: Cursor { since, frontier, rows: 0, checksum: 0 },
            columns,
            next: None,
            rest,
        }
    }

    /// Passes over the rows that came before a cursor.
    pub fn resumed(mut self, cursor: Option<Cursor>) -> Result<Self> {
        let Some(cursor) = cursor else { return Ok(self) };
        while self.position.rows < cursor.rows
            && self.chunk(cursor.rows - self.position.rows)?.is_some()
        {}
        match self.position == cursor {
            true => Ok(self),
            false => Err(Error::new(
                Code::Expired,
                "the rest of this batch can no longer be told from its start",
            )
            .with_hint("discard its pages, and read it again with no cursor".to_owned())),
        }
    }

    pub fn page(&mut self, limit: Option<usize>) -> Result<Page> {
        let (end, mut rows) =
            (self.position.rows.saturating_add(limit.unwrap_or(DEFAULT_PAGE_ROWS)), Vec::new());
        while self.position.rows < end
            && rows.len() < PAGE_BYTES
            && let Some(chunk) = self.chunk(end - self.position.rows)?
        {
            rows.extend_from_slice(&chunk[usize::from(rows.is_empty())..]);
        }
        let Cursor { since, frontier, .. } = self.position;
        Ok(Page {
            since,
            frontier,
            columns: self.columns.clone(),
            rows,
            cursor: self.has_more()?.then_some(self.position),
        })
    }

    /// The rows that no page has had.
    pub fn into_rows(self) -> Batches {
        Box::new(self.next.map(Ok).into_iter().chain(self.rest))
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn has_more(&mut self) -> Result<bool> {
        while self.next.as_ref().is_none_or(|batch| batch.num_rows() == 0) {
            let Some(batch) = self.rest.next() else { return Ok(false) };
            self.next = Some(batch?);
        }
        Ok(true)
    }

    /// At most so many rows, each after a comma.
    fn chunk(&mut self, most: usize) -> Result<Option<Vec<u8>>> {
        let Some(batch) = self.has_more()?.then(|| self.next.take()).flatten() else {
            return Ok(None);
        };
        let count = batch.num_rows().min(most).min(CHUNK_ROWS);
        self.next = Some(batch.slice(count, batch.num_rows() - count));
        let text =
            [
                b",",
                &Encoder::new(Encoding::JsonArrays, batch.schema())?
                    .encode(&batch.slice(0, count))?[..],
            ]
            .concat();
        let mut checksum = crc32fast::Hasher::new_with_initial(self.position.checksum);
        checksum.update(&text);
        (self.position.rows, self.position.checksum) =
            (self.position.rows + count, checksum.finalize());
        Ok(Some(text))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}-{}-{}", self.since, self.frontier, self.rows, self.checksum)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let [since, frontier, rows, checksum] = text.split('-').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Self {
                since: since.parse().ok()?,
                frontier: frontier.parse().ok()?,
                rows: rows.parse().ok()?,
                checksum: checksum.parse().ok()?,
            })
        };
        read().ok_or_else(|| Error::new(Code::InvalidOption, format!("'{text}' is not a cursor")))
    }
}
