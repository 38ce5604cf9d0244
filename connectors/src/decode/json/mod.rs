//! JSON Lines: one object a line.
//!
//! This is the hot path of ingest, so it does not use a general parser. UTF-8 is validated a block
//! at a time, and each line goes into the column buffers in one pass, without allocating.

mod object;
mod scanner;

use std::sync::Arc;

use memchr::{memchr, memchr_iter, memrchr};

pub(super) use self::object::ObjectParser;
use super::input::{BLOCK_BYTES, TextInput, trim_line_break};
use super::rows::{RowBuilder, as_text};
use super::target::Target;
use super::{Decoded, MAX_RECORD_BYTES, Place, Records, records};
use crate::Error;

pub(super) fn read(input: TextInput, target: Arc<Target>) -> Result<Records, Error> {
    check_layout(input.pending())?;
    let mut reader = LineReader {
        input,
        parser: ObjectParser::default(),
        rows: RowBuilder::new(target)?,
        lines_read: 0,
    };
    Ok(records(move || reader.next_batch()))
}

/// Gives other layouts of JSON one error, in place of a rejection for every line. A first line
/// that is merely bad, with objects after it, is left to be rejected alone.
fn check_layout(head: &[u8]) -> Result<(), Error> {
    let mut lines =
        head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let layout = match (lines.next(), lines.next()) {
        (Some([b'[', .., b']']), Some([b'{', ..])) | (Some([b'{', .., b'}']), _) => return Ok(()),
        (Some([b'[', ..]), _) => "a JSON array",
        (Some([b'{', ..]), Some([b'"', ..])) => "pretty-printed JSON",
        _ => return Ok(()),
    };
    Err(Error::Malformed(format!(
        "the input is {layout}; write JSON Lines, with one object a line"
    )))
}

struct LineReader {
    input: TextInput,
    parser: ObjectParser,
    rows: RowBuilder,
    lines_read: u64,
}

impl LineReader {
    fn next_batch(&mut self) -> Result<Option<Decoded>, Error> {
        while !self.rows.is_full() && !self.input.is_finished() {
            let pending = self.input.pending();
            let last_break = memrchr(b'\n', &pending[..pending.len().min(BLOCK_BYTES)])
                .or_else(|| memchr(b'\n', pending));
            let block_len = last_break.unwrap_or(pending.len());
            if block_len > MAX_RECORD_BYTES {
                self.lines_read += 1;
                self.rows.reject_oversized(Place::Line(self.lines_read), pending);
                self.input.skip_line()?;
            } else if last_break.is_some() || self.input.is_exhausted() {
                self.parse_block(block_len);
                self.input.consume(block_len + usize::from(last_break.is_some()));
            } else {
                self.input.read_more()?;
            }
        }
        self.rows.take_if_any()
    }

    /// Parses whole lines, the last of which comes without its line feed.
    fn parse_block(&mut self, len: usize) {
        let block = &self.input.pending()[..len];
        let valid_block = simdutf8::basic::from_utf8(block).ok();
        let mut start = 0;
        for end in memchr_iter(b'\n', block).chain([len]) {
            self.lines_read += 1;
            let line = trim_line_break(&block[start..end]);
            if !line.iter().all(|&byte| scanner::is_space(byte)) {
                let text = match valid_block {
                    Some(text) => Ok(&text[start..start + line.len()]),
                    None => as_text(line),
                };
                let outcome = text.and_then(|text| self.parser.parse(text, &mut self.rows));
                self.rows.end_record(outcome, Place::Line(self.lines_read), line);
            }
            start = end + 1;
        }
    }
}
