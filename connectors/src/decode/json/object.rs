//! One JSON object into one row.

use super::scanner::Scanner;
use crate::decode::rows::{Outcome, RowBuilder};

/// Limits on what is remembered of the previous record, which odd input could otherwise grow.
const MAX_EXPECTED_KEYS: usize = 4096;
const MAX_EXPECTED_KEY_BYTES: usize = 256;

#[derive(Default)]
pub(in crate::decode) struct ObjectParser {
    /// The key last seen at each position. Records mostly repeat their keys in order, so one
    /// comparison stands in for scanning, unescaping and looking up a name.
    expected: Vec<ExpectedKey>,
    unescaped: String,
}

#[derive(Default)]
struct ExpectedKey {
    /// The source text from after the brace or comma through the colon.
    source: Vec<u8>,
    column: Option<usize>,
}

impl ObjectParser {
    /// Sets the columns of the current record from `text`, which must hold just one object.
    pub fn parse(&mut self, text: &str, rows: &mut RowBuilder) -> Outcome {
        let mut scanner = Scanner::new(text);
        if !scanner.eat(b'{') {
            return Err("the record is not a JSON object".to_owned());
        }
        let mut matched = false;
        if !scanner.eat(b'}') {
            for position in 0.. {
                match self.key(position, &mut scanner, rows)? {
                    Some(column) => {
                        matched = true;
                        self.value(column, &mut scanner, rows)?;
                    }
                    None => scanner.skip_value()?,
                }
                if !scanner.eat(b',') {
                    break;
                }
            }
            scanner.expect(b'}', "',' or '}'")?;
        }
        scanner.expect_end()?;
        if matched { Ok(()) } else { Err(rows.target().no_match()) }
    }

    /// Reads a key and its colon, and returns the column that it feeds.
    #[inline]
    fn key(
        &mut self,
        position: usize,
        scanner: &mut Scanner<'_>,
        rows: &RowBuilder,
    ) -> Result<Option<usize>, String> {
        match self.expected.get(position) {
            Some(key) if scanner.eat_exactly(&key.source) => Ok(key.column),
            _ => self.unexpected_key(position, scanner, rows),
        }
    }

    #[inline(never)]
    fn unexpected_key(
        &mut self,
        position: usize,
        scanner: &mut Scanner<'_>,
        rows: &RowBuilder,
    ) -> Result<Option<usize>, String> {
        let start = scanner.position();
        scanner.expect(b'"', "a key in double quotes")?;
        let (name, target) = (scanner.string(&mut self.unescaped)?, rows.target());
        // Only a rejected row of a columnar file is matched by position, when it is tried again.
        let column = if target.is_by_name() {
            target.find(name)
        } else {
            Some(position).filter(|position| *position < target.columns.len())
        };
        scanner.expect(b':', "':'")?;

        let source = scanner.since(start).as_bytes();
        if source.len() <= MAX_EXPECTED_KEY_BYTES {
            if position == self.expected.len() && position < MAX_EXPECTED_KEYS {
                self.expected.push(ExpectedKey::default());
            }
            if let Some(key) = self.expected.get_mut(position) {
                source.clone_into(&mut key.source);
                key.column = column;
            }
        }
        Ok(column)
    }

    #[inline]
    fn value(
        &mut self,
        column: usize,
        scanner: &mut Scanner<'_>,
        rows: &mut RowBuilder,
    ) -> Outcome {
        if rows.is_set(column) {
            return Err(rows.target().columns[column].blame("the record gives it twice"));
        }
        let first = scanner.peek_token();
        let start = scanner.position();
        match first {
            Some(b'"') => {
                scanner.advance();
                rows.set_string(column, scanner.string(&mut self.unescaped)?)
            }
            Some(b'-' | b'0'..=b'9') => {
                let short = scanner.number()?;
                rows.set_number(column, scanner.since(start), short)
            }
            _ => {
                scanner.skip_value()?;
                match scanner.since(start) {
                    "null" => rows.set_null(column),
                    source => rows.set_text(column, source),
                }
            }
        }
    }
}
