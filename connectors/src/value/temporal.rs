//! Dates, times and timestamps. Digits beyond the microsecond are dropped.

use std::ops::Range;

use chrono::NaiveDate;

use super::Invalid;
use super::number::{parse_scaled, split_digits, split_sign};

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// The years 1 to 9999, in microseconds since the Unix epoch.
pub(crate) const TIMESTAMP_RANGE: Range<i64> =
    -719_162 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;

/// Reads timestamps and dates. Neighbouring records mostly share a day, so it remembers the last.
pub(crate) struct Calendar {
    last_text: [u8; 10],
    last_day: i32,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { last_text: *b"1970-01-01", last_day: 0 }
    }
}

impl Calendar {
    /// Microseconds since the Unix epoch, in UTC.
    #[inline]
    pub fn parse_timestamp(&mut self, text: &[u8]) -> Result<i64, Invalid> {
        let micros = match text.split_first_chunk() {
            Some((date @ [_, _, _, _, b'-', _, _, b'-', _, _], rest)) => {
                if *date != self.last_text {
                    self.last_day = parse_day(date)?;
                    self.last_text = *date;
                }
                let since_midnight = parse_after_date(rest).ok_or(Invalid::Timestamp)?;
                i64::from(self.last_day) * MICROS_PER_DAY + since_midnight
            }
            _ => parse_epoch(text)?,
        };
        if TIMESTAMP_RANGE.contains(&micros) { Ok(micros) } else { Err(Invalid::Year) }
    }

    /// Days since the Unix epoch.
    pub fn parse_date(&mut self, text: &[u8]) -> Result<i32, Invalid> {
        match self.parse_timestamp(text) {
            Ok(micros) if micros % MICROS_PER_DAY == 0 => Ok((micros / MICROS_PER_DAY) as i32),
            Ok(_) => Err(Invalid::TimeOfDay),
            Err(Invalid::Timestamp) => Err(Invalid::Date),
            Err(other) => Err(other),
        }
    }
}

/// Microseconds since midnight.
pub(crate) fn parse_time(text: &[u8]) -> Result<i64, Invalid> {
    match split_clock(text) {
        Some((micros, [])) => Ok(micros),
        _ => Err(Invalid::Time),
    }
}

fn parse_day(text: &[u8; 10]) -> Result<i32, Invalid> {
    let pair = |at: usize| two_digits(text[at], text[at + 1]).ok_or(Invalid::Timestamp);
    let year = pair(0)? * 100 + pair(2)?;
    let date = NaiveDate::from_ymd_opt(year as i32, pair(5)? as u32, pair(8)? as u32);
    Ok(date.ok_or(Invalid::Calendar)?.to_epoch_days())
}

/// The time of day less the offset, so possibly outside the day.
#[inline]
fn parse_after_date(text: &[u8]) -> Option<i64> {
    match text {
        [] => Some(0),
        [b' ' | b'T' | b't', clock @ ..] => match split_clock(clock)? {
            (micros, []) => Some(micros),
            (micros, zone) => Some(micros - parse_offset(zone.trim_ascii_start())?),
        },
        _ => None,
    }
}

/// Reads `HH:MM[:SS[.fraction]]` and returns what follows it.
#[inline]
fn split_clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let [hour_tens, hour_ones, b':', minute_tens, minute_ones, rest @ ..] = text else {
        return None;
    };
    let minutes = clock_minutes(
        two_digits(*hour_tens, *hour_ones)?,
        two_digits(*minute_tens, *minute_ones)?,
    )?;
    let [b':', tens, ones, rest @ ..] = rest else {
        return Some((minutes * 60 * MICROS_PER_SECOND, rest));
    };
    let second = two_digits(*tens, *ones).filter(|second| *second < 60)?;
    let micros = (minutes * 60 + second) * MICROS_PER_SECOND;
    let [b'.', rest @ ..] = rest else {
        return Some((micros, rest));
    };
    let (digits @ [_, ..], rest) = split_digits(rest) else {
        return None;
    };
    let digit = |place: usize| digits.get(place).map_or(0, |byte| i64::from(byte - b'0'));
    Some((micros + (0..6).fold(0, |sum, place| sum * 10 + digit(place)), rest))
}

fn parse_offset(text: &[u8]) -> Option<i64> {
    let (sign, hour, minute) = match *text {
        [b'Z' | b'z'] | [b'U', b'T', b'C'] => return Some(0),
        [sign, tens, ones] => (sign, two_digits(tens, ones)?, 0),
        [sign, hour_tens, hour_ones, b':', tens, ones]
        | [sign, hour_tens, hour_ones, tens, ones] => {
            (sign, two_digits(hour_tens, hour_ones)?, two_digits(tens, ones)?)
        }
        _ => return None,
    };
    let micros = clock_minutes(hour, minute)? * 60 * MICROS_PER_SECOND;
    match sign {
        b'+' => Some(micros),
        b'-' => Some(-micros),
        _ => None,
    }
}

/// Snowflake's rule: the unit is the coarsest that keeps the instant within 1,000 years of 1970.
fn parse_epoch(text: &[u8]) -> Result<i64, Invalid> {
    const SECONDS_LIMIT: u128 = 31_536_000_000;
    let ([_, ..], []) = split_digits(split_sign(text).1) else {
        return Err(if starts_with_day_or_month(text) {
            Invalid::DayMonthOrder
        } else {
            Invalid::Timestamp
        });
    };
    let count = parse_scaled(text, 0).map_err(|_| Invalid::Year)?.value;
    let micros = match count.unsigned_abs() / SECONDS_LIMIT {
        0 => count * 1_000_000,
        1..1_000 => count * 1_000,
        1_000..1_000_000 => count,
        _ => count.div_euclid(1_000),
    };
    micros.try_into().map_err(|_| Invalid::Year)
}

/// Whether the text starts like `03/04/2026` or `3.4.26`.
fn starts_with_day_or_month(text: &[u8]) -> bool {
    fn skip_part(text: &[u8]) -> Option<&[u8]> {
        match split_digits(text) {
            ([_] | [_, _], [b'/' | b'-' | b'.', rest @ ..]) => Some(rest),
            _ => None,
        }
    }
    skip_part(text).and_then(skip_part).is_some()
}

#[inline]
fn clock_minutes(hour: i64, minute: i64) -> Option<i64> {
    (hour < 24 && minute < 60).then_some(hour * 60 + minute)
}

#[inline]
fn two_digits(tens: u8, ones: u8) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
}
