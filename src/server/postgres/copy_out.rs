//! COPY ... TO STDOUT, in PostgreSQL's text, CSV and binary formats.

use arrow::array::RecordBatch;
use bytes::{BufMut, Bytes, BytesMut};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use tidewell_sql::parse::postgres::{CopyFormat, CopyOptions};

use super::connection::Connection;
use super::rows::{Formats, Outcome, width_of};
use super::values::{text, write_row};
use crate::error::Result;

/// How the binary format begins, with its flags.
pub const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0";
const END_OF_BINARY: &[u8] = b"\xff\xff";

fn data(bytes: impl Into<Bytes>) -> Backend {
    Backend::CopyData(CopyData::new(bytes.into()))
}

impl Connection {
    pub(super) fn copy_out(
        &mut self,
        mut outcome: Outcome,
        options: &CopyOptions,
    ) -> Result<Outcome> {
        let (is_binary, width) =
            (options.format == CopyFormat::Binary, width_of(&outcome.columns)?);
        let formats = Formats(vec![is_binary.into(); outcome.columns.len()]);
        self.wire.send(Backend::CopyOutResponse(CopyOutResponse::new(
            is_binary.into(),
            width,
            formats.0.clone(),
        )))?;
        if options.has_header {
            self.wire.send(line(
                outcome.columns.iter().map(|own| Some(own.name.clone())).collect(),
                options,
            ))?;
        }
        // Drivers expect the binary header in one message with the first row.
        let header = std::cell::Cell::new(is_binary.then(|| [SIGNATURE, &[0; 4]].concat()));
        let message = |batch: &RecordBatch, row| {
            if !is_binary {
                return Ok(line(
                    batch
                        .columns()
                        .iter()
                        .map(|values| text(values, row))
                        .collect::<Result<_>>()?,
                    options,
                ));
            }
            let mut bytes = BytesMut::from_iter(header.take().unwrap_or_default());
            bytes.put_i16(width);
            write_row(batch, row, &formats, &mut bytes).map(|()| data(bytes))
        };
        let rows = self.send_each(&mut outcome, None, message)?.unwrap_or_default();
        let ending =
            is_binary.then(|| data([&header.take().unwrap_or_default(), END_OF_BINARY].concat()));
        self.wire.send_all(ending.into_iter().chain([Backend::CopyDone(CopyDone::new())]))?;
        Ok(Outcome::done(format!("COPY {rows}")))
    }
}

fn line(fields: Vec<Option<String>>, options: &CopyOptions) -> Backend {
    let CopyOptions { delimiter, quote, escape, null, format, .. } = options;
    let mut bytes = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        bytes.extend((index > 0).then_some(delimiter));
        let Some(field) = field else {
            bytes.extend(null.as_bytes());
            continue;
        };
        let is_special = |byte: u8| [*delimiter, *quote, b'\r', b'\n'].contains(&byte);
        let is_quoted = *format == CopyFormat::Csv
            && (field == null || field == r"\." || field.bytes().any(is_special));
        bytes.extend(is_quoted.then_some(quote));
        for byte in field.bytes() {
            match (format, byte) {
                (CopyFormat::Csv, _) if is_quoted && [*quote, *escape].contains(&byte) => {
                    bytes.extend([*escape, byte])
                }
                (CopyFormat::Csv, _) => bytes.push(byte),
                (_, b'\n') => bytes.extend(br"\n"),
                (_, b'\r') => bytes.extend(br"\r"),
                (_, b'\t') => bytes.extend(br"\t"),
                _ if [b'\\', *delimiter].contains(&byte) => bytes.extend([b'\\', byte]),
                _ => bytes.push(byte),
            }
        }
        bytes.extend(is_quoted.then_some(quote));
    }
    bytes.push(b'\n');
    data(bytes)
}
