//! Reads a member whose key was expected and whose value is plain, sixteen bytes at a time.
//!
//! It is specialised to one key and one column when that key is first seen. It takes only what is
//! surely valid: at anything else it changes nothing, and the general parser reads the member.

use smallvec::SmallVec;
use tidewell_types::text::ShortNumber;
use wide::u8x16;

use crate::decode::column::ColumnBuffer;

const WIDTH: usize = 16;

/// A key as it was written, from after the brace or comma through the colon.
#[derive(Default)]
pub(super) struct Literal {
    length: usize,
    /// The bits of each piece, and a mask of those that count.
    pieces: SmallVec<[(u128, u128); 2]>,
}

impl Literal {
    pub fn new(text: &[u8]) -> Self {
        let piece = |bytes: &[u8]| (window(bytes, 0), u128::MAX >> (8 * (WIDTH - bytes.len())));
        Self { length: text.len(), pieces: text.chunks(WIDTH).map(piece).collect() }
    }

    /// Where it ends, if it is at `start`. A key has no zero byte, so none matches past the text's end.
    #[inline(always)]
    pub fn end(&self, text: &[u8], start: usize) -> Option<usize> {
        let mut at = start;
        for (bits, mask) in &self.pieces {
            if window(text, at) & mask != *bits {
                return None;
            }
            at += WIDTH;
        }
        Some(start + self.length)
    }
}

/// Appends the value at `start`, and says where it ends.
#[inline(always)]
pub(super) fn value(text: &[u8], mut start: usize, column: &mut ColumnBuffer) -> Option<usize> {
    start += usize::from(*text.get(start)? == b' ');
    if *text.get(start)? == b'"' {
        let end = closing_quote(text, start + 1)?;
        column.push_plain_string(&text[start + 1..end]).then_some(end + 1)
    } else {
        let (number, end) = short_number(text, start)?;
        column.push_short(number).then_some(end)
    }
}

/// The bytes from `at`, first in the lowest bits, with zeros past the end.
#[inline(always)]
fn window(text: &[u8], at: usize) -> u128 {
    let rest = text.get(at..).unwrap_or_default();
    match (rest.first_chunk(), text.last_chunk()) {
        (Some(bytes), _) => u128::from_le_bytes(*bytes),
        (None, Some(last)) if !rest.is_empty() => {
            u128::from_le_bytes(*last) >> (8 * (WIDTH - rest.len()))
        }
        _ => rest.iter().rev().fold(0, |bits, byte| bits << 8 | u128::from(*byte)),
    }
}

/// `None` if an escape or a control character comes first.
#[inline(always)]
fn closing_quote(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let bytes = u8x16::from_array(window(text, at).to_le_bytes());
        let stops =
            bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | (bytes & u8x16::splat(0xE0)).simd_eq(0);
        match stops.to_bitmask() {
            0 => at += WIDTH,
            found => {
                let end = at + found.trailing_zeros() as usize;
                return (*text.get(end)? == b'"').then_some(end);
            }
        }
    }
}

/// A number of at most eight digits and no exponent, which are all converted at once.
#[inline(always)]
fn short_number(text: &[u8], start: usize) -> Option<(ShortNumber, usize)> {
    let negative = text[start] == b'-';
    let start = start + usize::from(negative);
    let bits = window(text, start);
    let bytes = u8x16::from_array(bits.to_le_bytes());
    let others = !(bytes - u8x16::splat(b'0')).simd_le(9).to_bitmask();
    let whole = others.trailing_zeros();
    let has_point = bytes.simd_eq(b'.').to_bitmask() >> whole & 1;
    let scale = (others >> (whole + 1)).trailing_zeros() * has_point;
    let (count, end) = (whole + scale, start + (whole + has_point + scale) as usize);
    let is_plain = whole > 0
        && count <= 8
        && scale >= has_point
        && (whole == 1 || bits as u8 != b'0')
        && !matches!(text.get(end), Some(b'e' | b'E'));
    if !is_plain {
        return None;
    }
    let before_point = u64::MAX >> (64 - 8 * whole);
    let joined = bits as u64 & before_point | (bits >> 8) as u64 & !before_point;
    let digits = eight_digits(joined << (64 - 8 * count));
    Some((ShortNumber { negative, digits, scale: scale as usize }, end))
}

/// Joins neighbours into pairs, then fours, then the eight. A zero byte counts as the digit.
#[inline(always)]
fn eight_digits(bytes: u64) -> i64 {
    let pairs = (bytes & 0x0F0F_0F0F_0F0F_0F0F).wrapping_mul(10 << 8 | 1) >> 8;
    let fours = (pairs & 0x00FF_00FF_00FF_00FF).wrapping_mul(100 << 16 | 1) >> 16;
    ((fours & 0x0000_FFFF_0000_FFFF).wrapping_mul(10_000 << 32 | 1) >> 32) as i64
}
