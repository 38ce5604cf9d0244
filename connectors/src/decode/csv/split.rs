//! Finds the fields of one record.
//!
//! The `csv` crate does not say whether a field was quoted, which separates NULL from the empty
//! string, and it lets an unclosed quote swallow the rest of the input.

use std::ops::Range;

use memchr::{memchr, memchr2};

use crate::CsvFormat;

pub(super) struct Splitter {
    delimiter: u8,
    quote: Option<u8>,
    trim_space: bool,
    fields: Vec<Field>,
}

struct Field {
    /// Without the enclosing quotes.
    range: Range<usize>,
    quoted: bool,
    has_doubled_quotes: bool,
}

/// The extent of a record, with its line break.
pub(super) struct Split {
    pub len: usize,
    /// A record with broken quoting ends with the line on which the bad field opens, so that the
    /// lines after it are read as records of their own.
    pub fault: Option<&'static str>,
}

impl Splitter {
    pub fn new(format: &CsvFormat, delimiter: u8) -> Self {
        Self { delimiter, quote: format.quote, trim_space: format.trim_space, fields: Vec::new() }
    }

    /// Splits the first record of `bytes`. None means that it takes more input to find its end.
    pub fn split(&mut self, bytes: &[u8], is_last: bool) -> Option<Split> {
        self.fields.clear();
        let mut start = 0;
        loop {
            start = self.skip_padding(bytes, start);
            let broken = |fault| {
                let line_end = memchr(b'\n', &bytes[start..]).map(|at| start + at + 1);
                let len = line_end.or(is_last.then_some(bytes.len()))?;
                Some(Split { len, fault: Some(fault) })
            };
            let end = match self.quote {
                Some(quote) if bytes.get(start) == Some(&quote) => {
                    match self.quoted_field(bytes, start + 1, quote) {
                        Some(end) => end,
                        None if is_last => {
                            return broken(
                                "a quote is never closed; close it, or double a quote that is data",
                            );
                        }
                        None => return None,
                    }
                }
                _ => self.plain_field(bytes, start),
            };
            let len = match bytes[end..] {
                [byte, ..] if byte == self.delimiter => {
                    start = end + 1;
                    continue;
                }
                [b'\n', ..] => end + 1,
                [b'\r', b'\n', ..] => end + 2,
                [] | [b'\r'] => is_last.then_some(bytes.len())?,
                _ => {
                    return broken(
                        "a quoted field does not end at a separator; close its quote, or \
                         double a quote that is data",
                    );
                }
            };
            return Some(Split { len, fault: None });
        }
    }

    /// Takes a field from after its opening quote, and returns where its separator should be.
    fn quoted_field(&mut self, bytes: &[u8], start: usize, quote: u8) -> Option<usize> {
        let mut has_doubled_quotes = false;
        let mut end = start + memchr(quote, &bytes[start..])?;
        while bytes.get(end + 1) == Some(&quote) {
            has_doubled_quotes = true;
            end += 2 + memchr(quote, &bytes[end + 2..])?;
        }
        self.fields.push(Field { range: start..end, quoted: true, has_doubled_quotes });
        Some(self.skip_padding(bytes, end + 1))
    }

    fn plain_field(&mut self, bytes: &[u8], start: usize) -> usize {
        let separator =
            memchr2(self.delimiter, b'\n', &bytes[start..]).map_or(bytes.len(), |at| start + at);
        let mut end = separator;
        if bytes.get(separator) != Some(&self.delimiter) && bytes[start..end].ends_with(b"\r") {
            end -= 1;
        }
        while end > start && self.is_padding(bytes[end - 1]) {
            end -= 1;
        }
        self.fields.push(Field { range: start..end, quoted: false, has_doubled_quotes: false });
        separator
    }

    fn skip_padding(&self, bytes: &[u8], start: usize) -> usize {
        start + bytes[start..].iter().take_while(|&&byte| self.is_padding(byte)).count()
    }

    fn is_padding(&self, byte: u8) -> bool {
        self.trim_space && matches!(byte, b' ' | b'\t') && byte != self.delimiter
    }

    pub fn field_count(&self) -> usize {
        self.fields.len()
    }

    /// Whether an unquoted field of `record` holds one of these separators and then a quote,
    /// which suggests that it was split by the wrong one.
    pub fn hides_quoted_field(&self, record: &[u8], separators: &[u8]) -> bool {
        let opens_field =
            |pair: &[u8]| separators.contains(&pair[0]) && Some(pair[1]) == self.quote;
        self.fields
            .iter()
            .any(|field| !field.quoted && record[field.range.clone()].windows(2).any(opens_field))
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.fields[index].quoted
    }

    /// The contents of a field of `record`, which must be the text last split.
    pub fn text<'a>(&self, index: usize, record: &'a str, unescaped: &'a mut String) -> &'a str {
        let field = &self.fields[index];
        let source = &record[field.range.clone()];
        let Some(quote) = self.quote.filter(|_| field.has_doubled_quotes) else {
            return source;
        };
        unescaped.clear();
        // Every second piece is just the second quote of a pair.
        unescaped.extend(source.split_inclusive(char::from(quote)).step_by(2));
        unescaped
    }

    /// The fields of `record`, which must be the text last split, as column names.
    pub fn names(&self, record: &str) -> Vec<String> {
        let mut unescaped = String::new();
        (0..self.fields.len())
            .map(|index| self.text(index, record, &mut unescaped).trim().to_owned())
            .collect()
    }
}
