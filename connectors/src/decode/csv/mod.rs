//! Delimited text.

mod detect;
mod record;
mod split;

use std::sync::Arc;

use memchr::{memchr, memchr_iter};

pub(super) use self::record::RecordParser;
use self::split::Split;
use super::input::{TextInput, trim_line_break};
use super::rows::{RowBuilder, as_text};
use super::target::{ColumnMatch, Target};
use super::{Decoded, MAX_RECORD_BYTES, Place, Records, records};
use crate::{CsvFormat, Error};

pub(super) fn read(
    mut input: TextInput,
    format: &CsvFormat,
    target: Arc<Target>,
) -> Result<Records, Error> {
    // The last of the lines to skip is the header, which is read as a record.
    let mut line = 1;
    while line < format.skip_header && !input.is_finished() {
        check_line_breaks(&mut input)?;
        input.skip_line()?;
        line += 1;
    }
    check_line_breaks(&mut input)?;
    let delimiter = match format.delimiter {
        Some(delimiter) => delimiter,
        None => detect::delimiter(input.pending(), format, &target)?,
    };
    let by_name = target.matching != ColumnMatch::Position;
    let feeds = (0..target.columns.len()).map(Some).collect();
    let mut reader = RecordReader {
        input,
        parser: RecordParser::new(format, delimiter, feeds),
        rows: RowBuilder::new(target)?,
        line,
    };
    if by_name {
        reader.read_header()?;
    } else if format.skip_header > 0 {
        let header = reader.split_header()?;
        reader.consume(header.len);
    }
    Ok(records(move || reader.next_batch()))
}

/// Brings a whole line into the window, and refuses lines that end in a bare carriage return:
/// they would all be taken for one header, and no rows would load.
fn check_line_breaks(input: &mut TextInput) -> Result<(), Error> {
    while memchr(b'\n', input.pending()).is_none()
        && !input.is_exhausted()
        && input.pending().len() <= MAX_RECORD_BYTES
    {
        input.read_more()?;
    }
    let head = trim_line_break(input.pending());
    if memchr(b'\n', head).is_none() && memchr(b'\r', head).is_some() {
        return Err(Error::Malformed(
            "the input's lines end in a bare carriage return; save it with LF or CRLF".to_owned(),
        ));
    }
    Ok(())
}

struct RecordReader {
    input: TextInput,
    parser: RecordParser,
    rows: RowBuilder,
    /// The line on which the pending input starts.
    line: u64,
}

impl RecordReader {
    fn read_header(&mut self) -> Result<(), Error> {
        while !self.input.is_finished() {
            let split = self.split_header()?;
            let header = trim_line_break(&self.input.pending()[..split.len]);
            if header.is_empty() {
                self.consume(split.len);
                continue;
            }
            let text = split.fault.map_or_else(|| as_text(header), |fault| Err(fault.to_owned()));
            let text = text
                .map_err(|reason| Error::Malformed(format!("cannot read the header: {reason}")))?;
            let names = self.parser.splitter.names(text);
            self.parser.feeds = self.rows.target().match_names(&names)?;
            self.consume(split.len);
            break;
        }
        Ok(())
    }

    fn split_header(&mut self) -> Result<Split, Error> {
        self.split_next()?.ok_or_else(|| {
            Error::Malformed(format!(
                "the header is larger than {} MiB; check its line breaks and quotes",
                MAX_RECORD_BYTES >> 20
            ))
        })
    }

    fn next_batch(&mut self) -> Result<Option<Decoded>, Error> {
        while !self.rows.is_full() && !self.input.is_finished() {
            let place = Place::Line(self.line);
            let Some(split) = self.split_next()? else {
                self.rows.reject_oversized(place, self.input.pending());
                self.input.skip_line()?;
                self.line += 1;
                continue;
            };
            let record = trim_line_break(&self.input.pending()[..split.len]);
            let is_skipped =
                split.len == 0 || (record.is_empty() && self.parser.skips_blank_lines());
            if !is_skipped {
                let outcome = self.parser.parse(record, &split, &mut self.rows);
                self.rows.end_record(outcome, place, record);
            }
            self.consume(split.len);
        }
        self.rows.take_if_any()
    }

    /// Splits the next record, which is empty at the end of the input. None if it is too large.
    fn split_next(&mut self) -> Result<Option<Split>, Error> {
        loop {
            let pending = self.input.pending();
            match self.parser.splitter.split(pending, self.input.is_exhausted()) {
                Some(split) => return Ok((split.len <= MAX_RECORD_BYTES).then_some(split)),
                None if pending.len() > MAX_RECORD_BYTES => return Ok(None),
                None => self.input.read_more()?,
            }
        }
    }

    fn consume(&mut self, len: usize) {
        self.line += memchr_iter(b'\n', &self.input.pending()[..len]).count() as u64;
        self.input.consume(len);
    }
}
