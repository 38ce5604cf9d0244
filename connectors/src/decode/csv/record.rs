//! The fields of one record into one row.

use super::split::{Split, Splitter};
use crate::CsvFormat;
use crate::decode::rows::{Outcome, RowBuilder, as_text};

pub(in crate::decode) struct RecordParser {
    pub(super) splitter: Splitter,
    /// For each field, the column that it feeds.
    pub(super) feeds: Vec<Option<usize>>,
    format: CsvFormat,
    unescaped: String,
}

impl RecordParser {
    pub fn new(format: &CsvFormat, delimiter: u8, feeds: Vec<Option<usize>>) -> Self {
        Self {
            splitter: Splitter::new(format, delimiter),
            feeds,
            format: format.clone(),
            unescaped: String::new(),
        }
    }

    /// Sets the columns of the current record from `bytes`, which must hold just one record.
    pub fn parse_message(&mut self, bytes: &[u8], rows: &mut RowBuilder) -> Outcome {
        match self.splitter.split(bytes, true) {
            Some(split) if split.len == bytes.len() || split.fault.is_some() => {
                self.parse(bytes, &split, rows)
            }
            _ => Err("the message holds more than one CSV record; send one a message".to_owned()),
        }
    }

    /// Sets the columns of the current record from the one that the splitter has just split.
    pub(super) fn parse(&mut self, record: &[u8], split: &Split, rows: &mut RowBuilder) -> Outcome {
        if let Some(fault) = split.fault {
            return Err(fault.to_owned());
        }
        let record = as_text(record)?;
        let (found, expected) = (self.splitter.field_count(), self.feeds.len());
        if found != expected && self.format.error_on_column_count_mismatch {
            return Err(format!(
                "expected {expected} fields but found {found}; check the separator and quotes"
            ));
        }
        for (index, column) in self.feeds.iter().enumerate().take(found) {
            let Some(column) = *column else { continue };
            let text = self.splitter.text(index, record, &mut self.unescaped);
            if is_null(&self.format, text, self.splitter.is_quoted(index)) {
                rows.set_null(column)?;
            } else {
                rows.set_text(column, text)?;
            }
        }
        Ok(())
    }

    /// With one field a record, a blank line is how NULL is written, so it counts as a record.
    pub(super) fn skips_blank_lines(&self) -> bool {
        self.format.skip_blank_lines.unwrap_or(self.feeds.len() > 1)
    }
}

fn is_null(format: &CsvFormat, text: &str, quoted: bool) -> bool {
    let is_marker = match &format.null_if {
        Some(markers) => markers.iter().any(|marker| marker == text),
        None => !quoted && text == r"\N",
    };
    is_marker || (text.is_empty() && !quoted && format.empty_field_as_null)
}
