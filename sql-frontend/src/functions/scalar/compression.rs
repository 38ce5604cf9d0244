//! COMPRESS and its inverses.

use std::io::{self, Read, Write};

use tidewell_types::{Result, cancellation};

use super::encoding::as_text;
use super::row::{MAX_TEXT_BYTES, Row, bad_data, quoted, too_long};
use super::{Builtin, strict};

pub(super) const ALL: &[Builtin] = &[
    strict(
        "compress",
        "bytes text -> binary",
        "the bytes compressed by SNAPPY, ZLIB, ZSTD or BZ2, perhaps at a level, as in `'zlib(9)'`",
        |row| Ok(compress(row)?.into()),
    ),
    strict(
        "decompress_binary",
        "binary text -> binary",
        "the bytes that were compressed by this method",
        |row| Ok(decompress(row)?.into()),
    ),
    strict(
        "decompress_string",
        "binary text -> text",
        "the text that was compressed by this method",
        |row| as_text(decompress(row)),
    ),
];

enum Method {
    Snappy,
    Zlib,
    Zstd,
    Bz2,
}

/// The method, and its level unless that is the default.
fn method(row: &Row) -> Result<(Method, Option<u32>)> {
    let written = row.text(1).to_ascii_uppercase();
    let (name, level) = written.split_once('(').unwrap_or((&written, "0)"));
    let method = match name.trim() {
        "SNAPPY" => Some(Method::Snappy),
        "ZLIB" => Some(Method::Zlib),
        "ZSTD" => Some(Method::Zstd),
        "BZ2" => Some(Method::Bz2),
        _ => None,
    };
    let level = level.trim_end().strip_suffix(')').and_then(|level| level.trim().parse().ok());
    let (method, level) = method.zip(level).ok_or_else(|| {
        bad_data(format!("{} is not SNAPPY, ZLIB, ZSTD or BZ2", quoted(row.text(1))))
    })?;
    Ok((method, Some(level).filter(|level| *level > 0)))
}

/// A cancellation is seen after each step.
const STEP_BYTES: u64 = 64 << 10;

/// Reads one byte more than a result may have, so that a longer one shows without being made.
fn read_limited(reader: impl Read) -> io::Result<Vec<u8>> {
    let (mut reader, mut bytes) = (reader.take(MAX_TEXT_BYTES as u64 + 1), Vec::new());
    while reader.by_ref().take(STEP_BYTES).read_to_end(&mut bytes)? as u64 == STEP_BYTES {
        cancellation::poll();
    }
    Ok(bytes)
}

fn checked(outcome: io::Result<Vec<u8>>, action: &str) -> Result<Vec<u8>> {
    let bytes = outcome.map_err(|cause| bad_data(format!("cannot {action} the value: {cause}")))?;
    if bytes.len() > MAX_TEXT_BYTES { Err(too_long()) } else { Ok(bytes) }
}

fn compress(row: &Row) -> Result<Vec<u8>> {
    let (input, (method, level)) = (row.bytes(0), method(row)?);
    let outcome = match method {
        Method::Snappy => snap::raw::Encoder::new().compress_vec(input).map_err(io::Error::from),
        Method::Zlib => {
            let level = flate2::Compression::new(level.unwrap_or(6).min(9));
            read_limited(flate2::bufread::ZlibEncoder::new(input, level))
        }
        Method::Zstd => zstd_frame(input, level.unwrap_or(0).min(22) as i32),
        Method::Bz2 => {
            let level = bzip2::Compression::new(level.unwrap_or(9).min(9));
            read_limited(bzip2::bufread::BzEncoder::new(input, level))
        }
    };
    checked(outcome, "compress")
}

fn zstd_frame(input: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), level)?;
    encoder.set_pledged_src_size(Some(input.len() as u64))?;
    for piece in input.chunks(STEP_BYTES as usize) {
        cancellation::poll();
        encoder.write_all(piece)?;
    }
    encoder.finish()
}

fn decompress(row: &Row) -> Result<Vec<u8>> {
    let input = row.bytes(0);
    let outcome = match method(row)?.0 {
        Method::Snappy
            if snap::raw::decompress_len(input).is_ok_and(|len| len > MAX_TEXT_BYTES) =>
        {
            return Err(too_long());
        }
        Method::Snappy => snap::raw::Decoder::new().decompress_vec(input).map_err(io::Error::from),
        Method::Zlib => read_limited(flate2::bufread::ZlibDecoder::new(input)),
        Method::Zstd => zstd::Decoder::with_buffer(input).and_then(read_limited),
        Method::Bz2 => read_limited(bzip2::bufread::BzDecoder::new(input)),
    };
    checked(outcome, "decompress")
}
