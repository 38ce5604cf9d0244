//! Sorts packs into a batch, moving each row once.
//!
//! What is sorted is a number for each row: the first twelve of its bytes that differ among the rows, and then its place.
//! Encoded rows share most of their leading bytes, so that settles nearly every comparison.

use tidewell_storage::Timestamp;

use super::batch::{Batch, Diff};
use super::batch_builder::BatchBuilder;
use super::pack::Pack;
use super::row::compare;

/// A pack's number fits in 16 bits.
pub(crate) const MAX_PACKS: usize = 1 << 16;
const PREFIX_BYTES: usize = 12;
/// Only so many bytes are searched for those that differ.
const WINDOW_WORDS: usize = 12;
/// So few rows are just compared.
const FEW_ROWS: usize = 24;
/// So many rows are found before any is copied, so that their cache misses overlap.
const GATHERED_ROWS: usize = 64;

/// The sum of the updates, which must have one time.
pub(crate) fn sorted<R: Diff>(mut packs: Vec<Pack<R>>) -> Option<Batch<Timestamp, R>> {
    assert!(packs.len() <= MAX_PACKS);
    let mut diffs = Vec::from_iter(packs.iter_mut().map(|pack| std::mem::take(&mut pack.diffs)));
    let mut order = Vec::with_capacity(packs.iter().map(Pack::len).sum());
    for (number, pack) in packs.iter().enumerate() {
        order.extend((0..pack.len()).map(|row| (number << 16 | row) as u128));
    }
    let place = |entry: u128| ((entry as u32 >> 16) as usize, entry as u16 as usize);
    let row = |entry: u128| packs[place(entry).0].row(place(entry).1);
    sort(&mut order, &row);

    let bytes = packs.iter().map(Pack::byte_count).sum();
    let mut builder = BatchBuilder::new(packs.first()?.time, order.len(), bytes, bytes);
    let (mut found, mut open) = (Vec::with_capacity(GATHERED_ROWS), None::<((&[u8], usize), R)>);
    let mut close =
        |((bytes, key), sum): ((&[u8], usize), R)| builder.push(&bytes[..key], &bytes[key..], sum);
    for entries in order.chunks(GATHERED_ROWS) {
        found.extend(entries.iter().map(|entry| {
            (row(*entry), std::mem::take(&mut diffs[place(*entry).0][place(*entry).1]))
        }));
        let touched = found.iter().filter_map(|((bytes, _), _)| bytes.last());
        std::hint::black_box(touched.fold(0, |all, byte| all ^ byte));
        for (row, diff) in found.drain(..) {
            match &mut open {
                Some((last, sum)) if last.1 == row.1 && compare(last.0, row.0).is_eq() => {
                    sum.plus_equals(&diff)
                }
                _ => open.replace((row, diff)).into_iter().for_each(&mut close),
            }
        }
    }
    open.into_iter().for_each(close);
    builder.finish()
}

/// `row` gives an entry's key and value together, and the length of the key.
fn sort<'a>(entries: &mut [u128], row: &impl Fn(u128) -> (&'a [u8], usize)) {
    let by_comparison = |entries: &mut [u128]| {
        entries.sort_unstable_by(|one, other| {
            let [one, other] = [*one, *other].map(row).map(|(bytes, key)| bytes.split_at(key));
            compare(one.0, other.0).then_with(|| compare(one.1, other.1))
        })
    };
    if entries.len() <= FEW_ROWS {
        return by_comparison(entries);
    }
    // A value orders its row only if all keys end at one place.
    let (first, key_length) = row(entries[0]);
    let has_values = entries.iter().all(|entry| row(*entry).1 == key_length);
    let ordering = |entry: u128| {
        let (bytes, key) = row(entry);
        if has_values { bytes } else { &bytes[..key] }
    };
    let model: [u64; WINDOW_WORDS] = std::array::from_fn(|at| word(ordering(entries[0]), at));
    let (mut differences, mut shortest, mut longest) = ([0_u64; WINDOW_WORDS], usize::MAX, 0);
    for bytes in entries.iter().map(|entry| ordering(*entry)) {
        (shortest, longest) = (shortest.min(bytes.len()), longest.max(bytes.len()));
        for at in 0..longest.div_ceil(8).min(WINDOW_WORDS) {
            differences[at] |= word(bytes, at) ^ model[at];
        }
    }
    let differs = |at: &usize| differences[at / 8].to_le_bytes()[at % 8] != 0;
    let positions = Vec::from_iter((0..8 * WINDOW_WORDS).filter(differs).take(PREFIX_BYTES + 1));
    let is_whole = has_values
        && positions.len() <= PREFIX_BYTES
        && (shortest, longest) == (first.len(), first.len())
        && longest <= 8 * WINDOW_WORDS;
    match (positions.is_empty(), is_whole) {
        (true, true) => return,
        (true, false) => return by_comparison(entries),
        (false, _) => {}
    }
    for entry in entries.iter_mut() {
        let (bytes, mut prefix) = (ordering(*entry), [0; 16]);
        for (byte, at) in prefix[..PREFIX_BYTES].iter_mut().zip(&positions) {
            *byte = bytes.get(*at).copied().unwrap_or(0);
        }
        *entry = u128::from_be_bytes(prefix) | u128::from(*entry as u32);
    }
    entries.sort_unstable();
    let tied = entries.chunk_by_mut(|one, other| one >> 32 == other >> 32);
    tied.filter(|tied| !is_whole && tied.len() > 1).for_each(|tied| sort(tied, row));
}

/// Eight bytes, with zeros beyond the end.
#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(8 * at..).unwrap_or_default();
    match (rest.first_chunk(), bytes.last_chunk()) {
        (Some(whole), _) => u64::from_le_bytes(*whole),
        (None, Some(last)) => {
            u64::from_le_bytes(*last).checked_shr(64 - 8 * rest.len() as u32).unwrap_or(0)
        }
        (None, None) => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}
