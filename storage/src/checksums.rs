//! Checks every byte of a segment's file as it is read.
//!
//! The file is ordinary Parquet. After its row groups comes the CRC-32 of each block of those, which other readers
//! pass over. That table and the footer are its tail, whose own CRC-32 is in the metadata.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use crc32fast::Hasher;
use parquet::file::reader::{ChunkReader, Length};
use tidewell_types::{Error, Result};

use super::location::{FileLocation, OpenFile};
use super::log::SegmentFacts;

const BLOCK_BYTES: u64 = 16 << 10;
/// Reading through a gap shorter than this costs less than a second request.
const MIN_GAP_BYTES: u64 = 256 << 10;

/// Computes the checksums of the bytes that are written through it.
pub(super) struct ChecksumWriter<W> {
    inner: W,
    written: u64,
    hasher: Hasher,
    table: Vec<u8>,
    tail_start: Option<u64>,
}

#[derive(Clone)]
pub(super) struct CheckedFile(Arc<Opened>, Fetched);

/// Prefetched and verified runs of a remote file's blocks, each with its offset.
type Fetched = Arc<[(u64, Bytes)]>;

struct Opened {
    file: OpenFile,
    tail_start: u64,
    tail: Bytes,
    /// The first read error, kept here because the Parquet library keeps only an error's text.
    failure: std::sync::OnceLock<Error>,
}

pub(super) struct SequentialReader {
    source: CheckedFile,
    next: u64,
    current: Bytes,
}

impl<W> ChecksumWriter<W> {
    pub(crate) fn new(inner: W) -> Self {
        Self { inner, written: 0, hasher: Hasher::new(), table: Vec::new(), tail_start: None }
    }

    /// Returns the table of block checksums, which must be written next.
    pub(crate) fn begin_tail(&mut self) -> Vec<u8> {
        if !self.written.is_multiple_of(BLOCK_BYTES) {
            self.end_block();
        }
        self.tail_start = Some(self.written);
        std::mem::take(&mut self.table)
    }

    pub(crate) fn finish(&self, facts: &mut SegmentFacts) -> &W {
        (facts.bytes, facts.checksum) = (self.written, self.hasher.clone().finalize());
        facts.tail_start = self.tail_start.unwrap_or(0);
        &self.inner
    }

    fn end_block(&mut self) {
        self.table.extend(std::mem::take(&mut self.hasher).finalize().to_le_bytes());
    }
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = (BLOCK_BYTES - self.written % BLOCK_BYTES) as usize;
        let count = self.inner.write(&bytes[..bytes.len().min(room)])?;
        self.hasher.update(&bytes[..count]);
        self.written += count as u64;
        if count == room && self.tail_start.is_none() {
            self.end_block();
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl CheckedFile {
    pub(crate) fn open(location: &FileLocation, facts: &SegmentFacts) -> Result<Self> {
        let (file, path) = (location.open()?, location.path.display());
        if let Some(length) = file.length()?.filter(|length| *length != facts.bytes) {
            let cause = format!("it has {length} bytes, and had {}", facts.bytes);
            return Err(Error::damaged(path, cause));
        }
        let tail = file.read(facts.tail_start..facts.bytes)?;
        if crc32fast::hash(&tail) != facts.checksum {
            return Err(Error::damaged(path, "its end does not match its checksum"));
        }
        let opened =
            Opened { file, tail_start: facts.tail_start, tail, failure: Default::default() };
        Ok(Self(Arc::new(opened), Fetched::default()))
    }

    /// For a remote file, fetches these sorted (start, length) spans in few requests. Returns a
    /// handle that reads from them.
    pub(crate) fn prefetch(&self, spans: impl Iterator<Item = (u64, u64)>) -> Result<Self> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (start, length) in spans.filter(|_| self.0.file.is_remote()) {
            let blocks = self.blocks_around(start, start + length);
            match ranges.last_mut() {
                Some(last) if blocks.start <= last.end + MIN_GAP_BYTES => {
                    last.end = last.end.max(blocks.end)
                }
                _ => ranges.push(blocks),
            }
        }
        let fetch = |range: Range<u64>| Ok((range.start, self.bytes(range.start, range.end)?));
        Ok(Self(self.0.clone(), ranges.into_iter().map(fetch).collect::<Result<_>>()?))
    }

    fn blocks_around(&self, start: u64, end: u64) -> Range<u64> {
        start - start % BLOCK_BYTES..end.next_multiple_of(BLOCK_BYTES).min(self.0.tail_start)
    }

    /// The read error behind a failure of the Parquet library, or else a report of damage.
    pub(crate) fn root_cause(&self, cause: impl std::fmt::Display) -> Error {
        self.0
            .failure
            .get()
            .cloned()
            .unwrap_or_else(|| Error::damaged(self.0.file.path.display(), cause))
    }

    /// Reads and verifies the whole file, a piece at a time.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Result<Bytes>> {
        const PIECE_BYTES: u64 = 64 * BLOCK_BYTES;
        let starts = (0..self.0.tail_start).step_by(PIECE_BYTES as usize);
        let body =
            starts.map(|start| self.bytes(start, (start + PIECE_BYTES).min(self.0.tail_start)));
        body.chain([Ok(self.0.tail.clone())])
    }

    fn bytes(&self, start: u64, end: u64) -> Result<Bytes> {
        let Opened { file: file @ OpenFile { path, .. }, tail_start, tail, .. } = &*self.0;
        if start >= *tail_start && end <= self.len() {
            return Ok(tail.slice((start - tail_start) as usize..(end - tail_start) as usize));
        } else if end > *tail_start {
            return Err(Error::damaged(path.display(), "it refers to bytes that it does not have"));
        }
        let has_them =
            |(first, run): &&(u64, Bytes)| *first <= start && end <= first + run.len() as u64;
        if let Some((first, run)) = self.1.iter().find(has_them) {
            return Ok(run.slice((start - first) as usize..(end - first) as usize));
        }
        let around = self.blocks_around(start, end);
        let (first, blocks) = (around.start, file.read(around)?);
        for (number, block) in (first / BLOCK_BYTES..).zip(blocks.chunks(BLOCK_BYTES as usize)) {
            if tail[4 * number as usize..][..4] != crc32fast::hash(block).to_le_bytes() {
                let cause = format!(
                    "the block at byte {} does not match its checksum",
                    number * BLOCK_BYTES
                );
                return Err(Error::damaged(path.display(), cause));
            }
        }
        Ok(blocks.slice((start - first) as usize..(end - first) as usize))
    }

    fn bytes_keeping_error(&self, start: u64, end: u64) -> io::Result<Bytes> {
        self.bytes(start, end)
            .map_err(|error| io::Error::other(self.0.failure.get_or_init(|| error).clone()))
    }
}

impl Length for CheckedFile {
    fn len(&self) -> u64 {
        self.0.tail_start + self.0.tail.len() as u64
    }
}

impl ChunkReader for CheckedFile {
    type T = SequentialReader;

    fn get_read(&self, start: u64) -> parquet::errors::Result<SequentialReader> {
        Ok(SequentialReader { source: self.clone(), next: start, current: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.bytes_keeping_error(start, start + length as u64)?)
    }
}

impl Read for SequentialReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (start, tail_start) = (self.next, self.source.0.tail_start);
        if self.current.is_empty() && start < self.source.len() {
            let end_of_block = (start + 1).next_multiple_of(BLOCK_BYTES).min(tail_start);
            let end = if start < tail_start { end_of_block } else { self.source.len() };
            (self.current, self.next) = (self.source.bytes_keeping_error(start, end)?, end);
        }
        (&mut self.current).reader().read(out)
    }
}
