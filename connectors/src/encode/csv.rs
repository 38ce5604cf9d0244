//! Values as CSV fields, written so that the decoder's defaults read them back the same.

use arrow::array::Array;

use super::cell::{Cell, read_cell};
use crate::Error;

pub(super) fn write_value(
    array: &dyn Array,
    row: usize,
    scratch: &mut String,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    match read_cell(array, row, scratch)? {
        Cell::Null => {}
        Cell::Json(text) | Cell::Text(text) => write_field(text, out),
        Cell::Bytes(bytes) => write_field(&hex::encode(bytes), out),
    }
    Ok(())
}

pub(super) fn write_field(text: &str, out: &mut Vec<u8>) {
    let looks_null = text.is_empty() || text == r"\N";
    if !looks_null && !text.bytes().any(|byte| b",\"\r\n".contains(&byte)) {
        return out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
    for byte in text.bytes() {
        if byte == b'"' {
            out.push(byte);
        }
        out.push(byte);
    }
    out.push(b'"');
}
