//! Finds the fields of one record, of a file, a message or PostgreSQL's COPY.
//!
//! The `csv` crate does not say whether a field was quoted, which separates NULL from the empty
//! string, and it lets an unclosed quote swallow the rest of the input.

use std::ops::Range;

use memchr::{memchr2, memchr3};

use crate::decode::input::line_length;
use crate::format::CsvFormat;

pub(super) struct Splitter {
    delimiter: u8,
    quote: Option<u8>,
    escapes: [Option<u8>; 2],
    trim_space: bool,
    /// PostgreSQL's rules: quotes may enclose any part of a field, and a lone CR ends no record.
    is_copy: bool,
    fields: Vec<Field>,
}

struct Field {
    /// Without the enclosing quotes, except in COPY.
    range: Range<usize>,
    quoted: bool,
    has_escapes: bool,
}

/// The extent of a record, with its line break.
pub(super) struct Split {
    pub len: usize,
    /// A record with broken quoting ends with the line on which the bad field opens, so that the
    /// lines after it are read as records of their own.
    pub fault: Option<&'static str>,
}

impl Splitter {
    pub fn new(format: &CsvFormat, delimiter: u8, trim_space: bool) -> Self {
        let escapes = format.escapes.map(|escape| escape.filter(|_| escape != format.quote));
        Self {
            delimiter,
            quote: format.quote,
            escapes,
            trim_space,
            is_copy: false,
            fields: Vec::new(),
        }
    }

    /// `escapes` are those inside quotes and outside them.
    pub fn for_copy(delimiter: u8, quote: Option<u8>, escapes: [Option<u8>; 2]) -> Self {
        Self { delimiter, quote, escapes, trim_space: false, is_copy: true, fields: Vec::new() }
    }

    /// Splits the first record of `bytes`. None means that it takes more input to find its end.
    pub fn split(&mut self, bytes: &[u8], is_last: bool) -> Option<Split> {
        self.fields.clear();
        let mut start = 0;
        loop {
            start = self.skip_padding(bytes, start);
            let broken = |fault| {
                let len = start + line_length(&bytes[start..], is_last)?;
                Some(Split { len, fault: Some(fault) })
            };
            let end = match self.quote {
                _ if self.is_copy => self.copy_field(bytes, start),
                Some(quote) if bytes.get(start) == Some(&quote) => {
                    self.quoted_field(bytes, start + 1, quote)
                }
                _ => Some(self.plain_field(bytes, start)),
            };
            let end = match end {
                Some(end) => end,
                None if is_last => {
                    return broken(
                        "a quote is never closed; close it, or double a quote that is data",
                    );
                }
                None => return None,
            };
            let len = match bytes[end..] {
                [byte, ..] if byte == self.delimiter => {
                    start = end + 1;
                    continue;
                }
                [b'\n', ..] => end + 1,
                [b'\r', b'\n', ..] => end + 2,
                [] | [b'\r'] => is_last.then_some(bytes.len())?,
                [b'\r', ..] => end + 1,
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

    /// Finds the quote that closes the text from `start`, and says whether that text has escapes.
    #[inline]
    fn closing_quote(&self, bytes: &[u8], start: usize, quote: u8) -> Option<(usize, bool)> {
        let (escape, mut end) = (self.escapes[0].unwrap_or(quote), start);
        let mut has_escapes = false;
        loop {
            end += memchr2(quote, escape, bytes.get(end..)?)?;
            if bytes[end] == quote && bytes.get(end + 1) != Some(&quote) {
                return Some((end, has_escapes));
            }
            (has_escapes, end) = (true, end + 2);
        }
    }

    /// Finds the next delimiter, line feed or `other` that is not escaped, or else the end of `bytes`.
    #[inline]
    fn unquoted_end(&self, bytes: &[u8], mut from: usize, other: u8) -> usize {
        let escape = self.escapes[1];
        loop {
            let found = memchr3(self.delimiter, b'\n', other, &bytes[from..])
                .map_or(bytes.len(), |at| from + at);
            let escapes =
                bytes[from..found].iter().rev().take_while(|byte| Some(**byte) == escape).count();
            if escapes % 2 == 0 || found == bytes.len() {
                return found;
            }
            from = found + 1;
        }
    }

    /// Takes a field from after its opening quote, and returns where its separator should be.
    fn quoted_field(&mut self, bytes: &[u8], start: usize, quote: u8) -> Option<usize> {
        let (end, has_escapes) = self.closing_quote(bytes, start, quote)?;
        self.fields.push(Field { range: start..end, quoted: true, has_escapes });
        Some(self.skip_padding(bytes, end + 1))
    }

    /// Takes a field of any number of quoted and unquoted parts, and returns where its separator is.
    fn copy_field(&mut self, bytes: &[u8], start: usize) -> Option<usize> {
        let stop = self.quote.unwrap_or(b'\n');
        let (mut separator, mut quoted) = (self.unquoted_end(bytes, start, stop), false);
        while self.quote.is_some() && bytes.get(separator) == Some(&stop) {
            let (closing, _) = self.closing_quote(bytes, separator + 1, stop)?;
            (separator, quoted) = (self.unquoted_end(bytes, closing + 1, stop), true);
        }
        let field = match &bytes[start..bytes.len().min(separator + 1)] {
            [field @ .., b'\r', b'\n'] | [field @ .., b'\n'] => field,
            _ => &bytes[start..separator],
        };
        self.fields.push(Field { range: start..start + field.len(), quoted, has_escapes: quoted });
        Some(separator)
    }

    fn plain_field(&mut self, bytes: &[u8], start: usize) -> usize {
        let (separator, escape) = (self.unquoted_end(bytes, start, b'\r'), self.escapes[1]);
        let mut end = separator;
        while end > start && self.is_padding(bytes[end - 1]) {
            end -= 1;
        }
        let field = &bytes[start..end];
        let has_escapes = escape.is_some_and(|escape| field.contains(&escape) && field != br"\N");
        self.fields.push(Field { range: start..end, quoted: false, has_escapes });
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

    /// Whether a field of `record` is unquoted, and has nothing but spaces.
    pub fn is_blank(&self, index: usize, record: &[u8]) -> bool {
        let field = &self.fields[index];
        !field.quoted
            && record.get(field.range.clone()).is_none_or(|text| text.trim_ascii().is_empty())
    }

    /// Whether a space follows each separator of `record`.
    pub fn is_spaced(&self, record: &[u8]) -> bool {
        self.fields.iter().skip(1).any(|field| !field.quoted)
            && self.fields[1..]
                .iter()
                .all(|field| field.quoted || record.get(field.range.start) == Some(&b' '))
    }

    /// A field of `record` as it was written, with its escapes.
    pub fn source<'a>(&self, index: usize, record: &'a [u8]) -> &'a [u8] {
        &record[self.fields[index].range.clone()]
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.fields[index].quoted
    }

    /// The contents of a field of `record`, which must be the text last split.
    pub fn text<'a>(&self, index: usize, record: &'a str, unescaped: &'a mut String) -> &'a str {
        let field = &self.fields[index];
        let source = record.get(field.range.clone()).unwrap_or_default();
        if !field.has_escapes {
            return source;
        }
        let marks =
            if field.quoted { [self.quote, self.escapes[0]] } else { [self.escapes[1], None] };
        let is_mark = |each: char| marks.contains(&Some(each as u8)) && each.is_ascii();
        let is_special =
            |each: &char| is_mark(*each) || [char::from(self.delimiter), '\n', '\r'].contains(each);
        let mut rest = source.chars().peekable();
        unescaped.clear();
        while let Some(next) = rest.next() {
            unescaped
                .push(rest.next_if(|after| is_mark(next) && is_special(after)).unwrap_or(next));
        }
        unescaped
    }

    /// The fields of `record`, which must be the text last split, trimmed.
    pub fn texts(&self, record: &str) -> Vec<String> {
        let mut unescaped = String::new();
        (0..self.fields.len())
            .map(|index| self.text(index, record, &mut unescaped).trim().to_owned())
            .collect()
    }
}
