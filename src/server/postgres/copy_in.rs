//! COPY ... FROM STDIN, in PostgreSQL's text, CSV and binary formats.

use std::io::{self, BufRead, Read};

use arrow::array::RecordBatch;
use bytes::{Buf, Bytes};
use pgwire::api::Type;
use pgwire::messages::copy::CopyInResponse;
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use tidewell_connectors::parse_values;
use tidewell_sql::functions::canonical_variants;
use tidewell_sql::parse::postgres::{CopyFormat, CopyOptions};
use tidewell_sql::{Column, Name, arrow_schema};

use super::connection::Connection;
use super::copy_out::SIGNATURE;
use super::rows::{Outcome, width_of};
use super::values;
use super::wire::Wire;
use crate::error::{Code, Error, Result};
use crate::session::postgres_type;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;
const MAX_RECORD_BYTES: usize = 256 << 20;

type Fields = Vec<Option<Vec<u8>>>;

/// The bytes of the client's messages, one after another.
struct Received<'a> {
    wire: &'a mut Wire,
    current: Bytes,
    has_ended: bool,
}

struct Records<'a> {
    input: Received<'a>,
    options: &'a CopyOptions,
    /// How many have been read, or `None` before the client has been asked for any.
    count: Option<usize>,
}

fn malformed(fact: impl Into<String>) -> Error {
    Error::new(Code::BadData, fact)
}

fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => malformed("the data ends inside a row"),
        _ => Error::new(Code::Cancelled, cause.to_string()),
    }
}

impl Connection {
    pub(super) fn copy_in(
        &mut self,
        table: &Name,
        columns: &[Name],
        options: &CopyOptions,
    ) -> Result<Outcome> {
        let input = Received { wire: &mut self.wire, current: Bytes::new(), has_ended: false };
        let mut records = Records { input, options, count: None };
        let response = self.transaction.changing(
            &mut self.session,
            (false, self.settings.is_read_only()),
            |session| session.copy_in(table, columns, &mut |columns| records.next_batch(columns)),
        )?;
        Ok(Outcome::of(response, "COPY".to_owned(), &self.session.activity))
    }
}

impl BufRead for Received<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty() && !self.has_ended {
            match self.wire.receive().map_err(io::Error::other)?.map(|next| next.message) {
                Some(Frontend::CopyData(part)) => self.current = part.data,
                Some(Frontend::CopyDone(_)) => self.has_ended = true,
                Some(Frontend::Sync(_) | Frontend::Flush(_)) => {}
                Some(Frontend::CopyFail(reason)) => {
                    return Err(io::Error::other(format!(
                        "the client gave up the COPY: {}",
                        reason.message
                    )));
                }
                _ => return Err(io::Error::other("the client broke off the COPY")),
            }
        }
        Ok(&self.current)
    }

    fn consume(&mut self, count: usize) {
        self.current.advance(count);
    }
}

impl Read for Received<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

impl Received<'_> {
    /// Appends a line with its end, and says whether there was one.
    fn line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        let count =
            self.take(MAX_RECORD_BYTES as u64).read_until(b'\n', line).map_err(unreadable)?;
        match line.len() < MAX_RECORD_BYTES {
            true => Ok(count > 0),
            false => Err(malformed(format!("a row has over {MAX_RECORD_BYTES} bytes"))),
        }
    }

    fn exactly(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.take(count.min(MAX_RECORD_BYTES) as u64)
            .read_to_end(&mut bytes)
            .map_err(unreadable)?;
        if bytes.len() == count {
            Ok(bytes)
        } else {
            Err(unreadable(io::ErrorKind::UnexpectedEof.into()))
        }
    }

    fn integer(&mut self, size: usize) -> Result<i64> {
        Ok((&self.exactly(size)?[..]).get_int(size))
    }
}

impl Records<'_> {
    fn begin(&mut self, columns: &[Column]) -> Result<()> {
        let is_binary = self.options.format == CopyFormat::Binary;
        let response = CopyInResponse::new(
            is_binary.into(),
            width_of(columns)?,
            vec![is_binary.into(); columns.len()],
        );
        self.input.wire.send(Backend::CopyInResponse(response))?;
        self.input.wire.flush()?;
        if is_binary {
            if self.input.exactly(SIGNATURE.len())? != SIGNATURE {
                return Err(malformed("the data is not in the binary format of COPY"));
            }
            let extension = self.input.integer(4)?;
            self.input.exactly(extension as usize)?;
        } else if self.options.has_header {
            self.next_record()?;
        }
        Ok(())
    }

    fn next_batch(&mut self, columns: &[Column]) -> Result<Option<RecordBatch>> {
        let before = self.count.map_or_else(|| self.begin(columns).map(|()| 0), Ok)?;
        let types: Vec<Type> = columns.iter().map(|own| postgres_type(own.column_type).0).collect();
        let (is_binary, mut rows, mut bytes) =
            (self.options.format == CopyFormat::Binary, Vec::new(), 0);
        let in_field = |error: Error, row, column: &Column| {
            error.within(format!("row {}, column {}", before + row + 1, column.name))
        };
        while rows.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(fields) = self
                .next_record()
                .map_err(|error| error.within(format!("row {}", before + rows.len() + 1)))?
        {
            if fields.len() != columns.len() {
                return Err(malformed(format!(
                    "row {} has {} fields, not {}",
                    before + rows.len() + 1,
                    fields.len(),
                    columns.len()
                )));
            }
            bytes += fields.iter().flatten().map(Vec::len).sum::<usize>();
            let texts = fields.iter().zip(&types).zip(columns).map(|((field, of), column)| {
                field
                    .as_ref()
                    .map(|own| values::read(own, of, is_binary))
                    .transpose()
                    .map_err(|error| in_field(error, rows.len(), column))
            });
            rows.push(texts.collect::<Result<Vec<_>>>()?);
        }
        self.count = Some(before + rows.len());
        let array = |(index, column): (usize, &Column)| {
            let values = parse_values(
                rows.iter().map(|row| row[index].as_deref()),
                &column.column_type.arrow_type(),
            );
            Ok(canonical_variants(
                &values.map_err(|(row, error)| in_field(error.into(), row, column))?,
            )?)
        };
        let arrays = columns.iter().enumerate().map(array).collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new(arrow_schema(columns), arrays)?).filter(|_| !rows.is_empty()))
    }

    fn next_record(&mut self) -> Result<Option<Fields>> {
        let mut line = Vec::new();
        let fields = match self.options.format {
            _ if self.input.fill_buf().map_err(unreadable)?.is_empty() => return Ok(None),
            CopyFormat::Binary => self.binary_fields()?,
            _ if self.input.line(&mut line)? && without_end(&line) == br"\." => None,
            CopyFormat::Text => {
                while has_escaped_end(&line) && self.input.line(&mut line)? {}
                Some(self.text_fields(without_end(&line)))
            }
            CopyFormat::Csv => Some(self.csv_fields(line)?),
        };
        // PostgreSQL would drop the rest unread.
        match fields.is_none() && !self.input.fill_buf().map_err(unreadable)?.is_empty() {
            true => Err(malformed("the data goes on after the mark of its end")),
            false => Ok(fields),
        }
    }

    fn binary_fields(&mut self) -> Result<Option<Fields>> {
        let Ok(count) = usize::try_from(self.input.integer(2)?) else { return Ok(None) };
        let field = |_| {
            usize::try_from(self.input.integer(4)?)
                .ok()
                .map(|length| self.input.exactly(length))
                .transpose()
        };
        (0..count).map(field).collect::<Result<_>>().map(Some)
    }

    fn text_fields(&self, line: &[u8]) -> Fields {
        let (mut fields, mut field, mut start, mut index) = (Vec::new(), Vec::new(), 0, 0);
        while index <= line.len() {
            match line.get(index) {
                Some(b'\\') if index + 1 < line.len() => {
                    let (byte, length) = escaped(&line[index + 1..]);
                    field.push(byte);
                    index += length;
                }
                Some(byte) if *byte != self.options.delimiter => field.push(*byte),
                _ => {
                    fields.push(
                        Some(std::mem::take(&mut field))
                            .filter(|_| &line[start..index] != self.options.null.as_bytes()),
                    );
                    start = index + 1;
                }
            }
            index += 1;
        }
        fields
    }

    /// Only a field with no quotes can be NULL.
    fn csv_fields(&mut self, mut record: Vec<u8>) -> Result<Fields> {
        let CopyOptions { delimiter, quote, escape, null, .. } = self.options;
        let (mut fields, mut field, mut index) = (Vec::new(), Vec::new(), 0);
        let (mut is_in_quotes, mut was_quoted) = (false, false);
        loop {
            if is_in_quotes && index == record.len() && !self.input.line(&mut record)? {
                return Err(malformed("a quoted field has no end"));
            }
            let is_last = !is_in_quotes && index >= without_end(&record).len();
            match record[index..] {
                [byte, next, ..]
                    if is_in_quotes && byte == *escape && [*quote, *escape].contains(&next) =>
                {
                    field.push(next);
                    index += 1;
                }
                [byte, ..] if !is_last && byte == *quote => {
                    (is_in_quotes, was_quoted) = (!is_in_quotes, true)
                }
                [byte, ..] if !is_last && (is_in_quotes || byte != *delimiter) => field.push(byte),
                _ => {
                    let is_quoted = std::mem::take(&mut was_quoted);
                    fields.push(
                        Some(std::mem::take(&mut field))
                            .filter(|own| is_quoted || own != null.as_bytes()),
                    );
                }
            }
            if is_last {
                return Ok(fields);
            }
            index += 1;
        }
    }
}

/// After a backslash, a line feed is a part of the field.
fn has_escaped_end(line: &[u8]) -> bool {
    let backslashes = |text: &[u8]| text.iter().rev().take_while(|byte| **byte == b'\\').count();
    line.strip_suffix(b"\n").is_some_and(|text| backslashes(text) % 2 == 1)
}
fn without_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// The byte that what follows a backslash stands for, and how long that is.
fn escaped(rest: &[u8]) -> (u8, usize) {
    let number = |digits: &[u8], radix: u32, most| {
        let digits = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        digits.fold((0_u8, 0), |(sum, count), digit| {
            ((u32::from(sum) * radix + digit) as u8, count + 1)
        })
    };
    match rest {
        [b'0'..=b'7', ..] => number(rest, 8, 3),
        [b'x', digits @ ..] if let (byte, count @ 1..) = number(digits, 16, 2) => (byte, count + 1),
        _ => (
            b"bfnrtv"
                .iter()
                .position(|letter| *letter == rest[0])
                .map_or(rest[0], |index| b"\x08\x0c\n\r\t\x0b"[index]),
            1,
        ),
    }
}
