//! Chooses the separator from the start of the input.

use std::cmp::Reverse;

use super::split::Splitter;
use crate::decode::target::{ColumnMatch, Target};
use crate::{CsvFormat, Error};

/// In order of preference.
const CANDIDATES: [u8; 4] = *b",;\t|";
const SAMPLE_RECORDS: usize = 32;

/// The first record decides. Without a header, the next few settle a tie, or stand in for a first
/// record that is bad.
pub(super) fn delimiter(head: &[u8], format: &CsvFormat, target: &Target) -> Result<u8, Error> {
    let head = &head[head.iter().take_while(|byte| b"\r\n".contains(byte)).count()..];
    let splitter = |candidate| Splitter::new(format, candidate);
    if target.matching != ColumnMatch::Position {
        return Ok(rank(|candidate| header_matches(head, splitter(candidate), target))[0].0);
    }
    let width = target.columns.len();
    if width > 1 {
        match rank(|candidate| fitting_records(head, splitter(candidate), width)) {
            [(_, 0), ..] => {}
            [(best, score), (_, next_score), ..] if score > next_score => return Ok(best),
            [(one, _), (other, _), ..] => {
                return Err(Error::Malformed(format!(
                    "the separator could be {:?} or {:?}; set FIELD_DELIMITER",
                    char::from(one),
                    char::from(other)
                )));
            }
        }
    } else if format.error_on_column_count_mismatch {
        // Here a semicolon or a pipe is more likely to be data than a separator.
        return Ok(b',');
    }
    Ok(rank(|candidate| field_counts(head, splitter(candidate)).next().unwrap_or(0))[0].0)
}

/// The candidates with their scores, best first.
fn rank(score: impl Fn(u8) -> usize) -> [(u8, usize); 4] {
    let mut ranked = CANDIDATES.map(|candidate| (candidate, score(candidate)));
    ranked.sort_by_key(|&(_, score)| Reverse(score));
    ranked
}

/// How many columns the header names, with one more for being well formed.
fn header_matches(head: &[u8], mut splitter: Splitter, target: &Target) -> usize {
    let split = splitter.split(head, true).filter(|split| split.fault.is_none());
    let header = split.and_then(|split| str::from_utf8(&head[..split.len]).ok());
    header.map_or(0, |header| {
        1 + splitter.names(header).iter().filter_map(|name| target.find(name)).count()
    })
}

/// How many of the first records have this width, or 0 if that looks like chance.
fn fitting_records(head: &[u8], splitter: Splitter, width: usize) -> usize {
    let counts: Vec<_> = field_counts(head, splitter).collect();
    let fitting = counts.iter().filter(|&&count| count == width).count();
    if counts.first() == Some(&width) || 2 * fitting > counts.len() { fitting } else { 0 }
}

/// The width of each of the first records, with 0 for a broken one.
fn field_counts(mut head: &[u8], mut splitter: Splitter) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let split = splitter.split(head, true).filter(|split| split.len > 0)?;
        let is_broken = split.fault.is_some() || splitter.hides_quoted_field(head, &CANDIDATES);
        head = &head[split.len..];
        Some(if is_broken { 0 } else { splitter.field_count() })
    })
    .take(SAMPLE_RECORDS)
}
