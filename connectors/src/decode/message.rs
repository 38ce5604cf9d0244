//! Decodes messages, each of which is exactly one record.

use super::csv::RecordParser;
use super::input::BYTE_ORDER_MARK;
use super::json::ObjectParser;
use super::rows::{Outcome, RowBuilder, as_text};
use super::{ColumnMatch, Decoded, Decoder, MAX_RECORD_BYTES, Place};
use crate::{Error, FileFormat};

pub(crate) struct MessageDecoder {
    parser: Parser,
    rows: RowBuilder,
}

enum Parser {
    Json(ObjectParser),
    Csv(RecordParser),
}

impl MessageDecoder {
    pub fn new(decoder: &Decoder) -> Result<Self, Error> {
        let target = &decoder.target;
        let parser = match &*decoder.format {
            FileFormat::Json(_) => Parser::Json(ObjectParser::default()),
            FileFormat::Csv(format)
                if target.matching != ColumnMatch::Position || format.skip_header > 0 =>
            {
                return Err(Error::InvalidOption(
                    "a CSV message has no header; remove MATCH_BY_COLUMN_NAME and \
                     SKIP_HEADER, or use TYPE = JSON"
                        .to_owned(),
                ));
            }
            // Detecting would let the separator depend on the message at which a reader starts.
            FileFormat::Csv(format) => {
                let feeds = (0..target.columns.len()).map(Some).collect();
                Parser::Csv(RecordParser::new(format, format.delimiter.unwrap_or(b','), feeds))
            }
            FileFormat::Parquet | FileFormat::Arrow => {
                return Err(Error::InvalidOption(
                    "messages cannot be read as Parquet or Arrow; use TYPE = JSON or CSV"
                        .to_owned(),
                ));
            }
        };
        let rows = RowBuilder::new(target.clone())?;
        Ok(Self { parser, rows })
    }

    pub fn push(&mut self, payload: Option<&[u8]>, place: Place) {
        let outcome = match payload {
            None => Err("the message is a tombstone, which has no value".to_owned()),
            Some(bytes) if bytes.len() > MAX_RECORD_BYTES => {
                return self.rows.reject_oversized(place, bytes);
            }
            Some(bytes) => self.parse(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)),
        };
        self.rows.end_record(outcome, place, payload.unwrap_or_default());
    }

    fn parse(&mut self, bytes: &[u8]) -> Outcome {
        if bytes.trim_ascii().is_empty() {
            return Err("the message is empty".to_owned());
        }
        match &mut self.parser {
            Parser::Json(parser) => parser.parse(as_text(bytes)?, &mut self.rows),
            Parser::Csv(parser) => parser.parse_message(bytes, &mut self.rows),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.is_full()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn take(&mut self) -> Result<Decoded, Error> {
        self.rows.take()
    }
}
