//! A sliding window over a text input.

use std::io::Read;
use std::path::{Path, PathBuf};

use memchr::memchr;

use super::MAX_RECORD_BYTES;
use crate::Error;

/// Small enough to stay in the processor's cache between validating and parsing.
pub(super) const BLOCK_BYTES: usize = 64 << 10;
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(super) struct TextInput {
    source: Box<dyn Read>,
    path: PathBuf,
    buffer: Vec<u8>,
    consumed: usize,
    exhausted: bool,
}

impl TextInput {
    /// Reads the first block, drops a byte-order mark and refuses what is plainly not UTF-8 text.
    pub fn open(source: impl Read + 'static, path: &Path) -> Result<Self, Error> {
        let mut input = Self {
            source: Box::new(source),
            path: path.to_owned(),
            buffer: Vec::new(),
            consumed: 0,
            exhausted: false,
        };
        input.read_more()?;
        if let Some(cause) = foreign_content(input.pending()) {
            return Err(Error::Malformed(format!("the input is {cause}")));
        }
        if input.pending().starts_with(BYTE_ORDER_MARK) {
            input.consume(BYTE_ORDER_MARK.len());
        }
        Ok(input)
    }

    /// The bytes that are read and not yet consumed.
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// Whether the pending bytes are the last.
    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    pub fn is_finished(&self) -> bool {
        self.exhausted && self.pending().is_empty()
    }

    pub fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }

    /// Doubles the window, so that rescanning a long record stays linear, up to just past the
    /// largest record.
    pub fn read_more(&mut self) -> Result<(), Error> {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        let held = self.buffer.len();
        let wanted = held.min(MAX_RECORD_BYTES.saturating_sub(held)).max(BLOCK_BYTES);
        self.buffer.reserve(wanted);
        let read = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer);
        self.exhausted = read.map_err(|source| Error::io(&self.path, source))? < wanted;
        Ok(())
    }

    /// Consumes through the next line feed, however far away.
    pub fn skip_line(&mut self) -> Result<(), Error> {
        loop {
            if let Some(end) = memchr(b'\n', self.pending()) {
                self.consume(end + 1);
                return Ok(());
            }
            self.consumed = self.buffer.len();
            if self.exhausted {
                return Ok(());
            }
            self.read_more()?;
        }
    }
}

fn foreign_content(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [0x1F, 0x8B, ..] => "compressed with gzip; decompress it first",
        [0x28, 0xB5, 0x2F, 0xFD, ..] => "compressed with zstd; decompress it first",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a spreadsheet; extract it or save it as CSV",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "Parquet; use TYPE = PARQUET",
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xFF, 0xFF, 0xFF, 0xFF, ..] => {
            "Arrow; use TYPE = ARROW"
        }
        [0xFF, 0xFE, ..]
        | [0xFE, 0xFF, ..]
        | [1..=0xFF, 0, 1..=0xFF, 0, ..]
        | [0, 1..=0xFF, 0, 1..=0xFF, ..] => "UTF-16; save it as UTF-8",
        _ => return None,
    })
}

/// A line without its LF or CRLF.
#[inline]
pub(super) fn trim_line_break(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
