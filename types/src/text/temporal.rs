//! Dates, times and timestamps. Digits beyond the microsecond are dropped.

use std::ops::Range;
use std::sync::Arc;

use chrono::NaiveDate;
use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};

use super::number::{parse_scaled, split_digits, split_sign};
use super::written_dates::split_date;
use super::{Invalid, Spelling};

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// The years 1 to 9999, in microseconds since the Unix epoch.
pub const TIMESTAMP_RANGE: Range<i64> = -719_162 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;

/// The option DATE_FORMAT, TIME_FORMAT or TIMESTAMP_FORMAT.
#[derive(Clone, Debug, Default)]
pub enum TimeFormat {
    #[default]
    Auto,
    /// A count of `unit` nanoseconds, starting `origin` days after the Unix epoch.
    Count {
        unit: i128,
        origin: i64,
    },
    Pattern(Arc<[Item<'static>]>),
}

impl TimeFormat {
    /// `None` if the text is not a format.
    pub fn parse(text: &str) -> Option<Self> {
        const DAY: i128 = MICROS_PER_DAY as i128 * 1000;
        let (unit, origin) = match text.to_uppercase().as_str() {
            "AUTO" => return Some(Self::Auto),
            "SPREADSHEET" => (DAY, -25_569),
            "EPOCH_DAYS" => (DAY, 0),
            "EPOCH_SECONDS" => (1_000_000_000, 0),
            "EPOCH_MILLISECONDS" => (1_000_000, 0),
            "EPOCH_MICROSECONDS" => (1_000, 0),
            "EPOCH_NANOSECONDS" => (1, 0),
            _ => {
                let items =
                    StrftimeItems::new(text).parse_to_owned().ok().filter(|_| text.contains('%'));
                return items.map(|items| Self::Pattern(items.into()));
            }
        };
        Some(Self::Count { unit, origin })
    }

    /// `None` unless the text is in this format. A pattern with no time may be followed by any usual one.
    fn read(&self, text: &[u8], has_date: bool) -> Option<i64> {
        let items = match self {
            Self::Auto => return None,
            Self::Pattern(items) => items,
            Self::Count { unit, origin } => {
                let nanos = parse_scaled(text, 12)
                    .ok()?
                    .value
                    .checked_mul(*unit)?
                    .div_euclid(10_i128.pow(12));
                // A spreadsheet keeps milliseconds, and its fractions of a day are not exact.
                let nanos = if *origin == 0 {
                    nanos
                } else {
                    (nanos + 500_000).div_euclid(1_000_000) * 1_000_000
                };
                return i64::try_from(nanos.div_euclid(1000))
                    .ok()?
                    .checked_add(origin * MICROS_PER_DAY * i64::from(has_date));
            }
        };
        let mut parts = Parsed::new();
        let rest =
            parse_and_remainder(&mut parts, str::from_utf8(text).ok()?, items.iter()).ok()?;
        let day = match has_date {
            true if parts.year().is_some_and(|year| year < 100) => return None,
            true => parts.to_naive_date().ok()?.to_epoch_days(),
            false => 0,
        };
        let since_midnight = match parts.hour_mod_12() {
            None if parts.minute().is_none() => parse_after_date(rest.as_bytes())?,
            Some(hour) if rest.is_empty() => {
                let minutes = (parts.hour_div_12()? * 12 + hour) * 60 + parts.minute().unwrap_or(0);
                let seconds = i64::from(minutes * 60 + parts.second().unwrap_or(0))
                    - i64::from(parts.offset().unwrap_or(0));
                seconds * MICROS_PER_SECOND + i64::from(parts.nanosecond().unwrap_or(0) / 1000)
            }
            _ => return None,
        };
        Some(i64::from(day) * MICROS_PER_DAY + since_midnight)
    }
}

/// Reads timestamps or dates. Neighbouring records mostly share a day and a minute, so it remembers the last.
pub struct Calendar {
    last_minute: Option<([u8; 16], i64)>,
    last_text: [u8; 10],
    last_day: i32,
    format: TimeFormat,
    /// The name of the option that errors tell the user to set.
    option: &'static str,
    /// These are timestamps read with DATE_FORMAT, so other forms are accepted too.
    uses_date_format: bool,
    is_of_dates: bool,
    is_day_first: Option<bool>,
}

impl Calendar {
    pub fn new(spelling: &Spelling, is_of_dates: bool) -> Self {
        let uses_date_format = !is_of_dates && matches!(spelling.timestamp, TimeFormat::Auto);
        Self {
            last_minute: None,
            last_text: *b"1970-01-01",
            last_day: 0,
            format: if is_of_dates || uses_date_format {
                &spelling.date
            } else {
                &spelling.timestamp
            }
            .clone(),
            option: if is_of_dates { "DATE_FORMAT" } else { "TIMESTAMP_FORMAT" },
            uses_date_format,
            is_of_dates,
            is_day_first: None,
        }
    }

    /// Microseconds since the Unix epoch, in UTC. If `is_number`, the source typed the value as a
    /// number, so digits that resemble a date are not rejected as ambiguous.
    #[inline(always)]
    pub fn parse_timestamp(&mut self, text: &[u8], is_number: bool) -> Result<i64, Invalid> {
        let Some((minute, within)) = text
            .split_first_chunk()
            .and_then(|(minute, rest)| Some((minute, parse_seconds(rest)?)))
        else {
            return self.parse_whole(text, is_number);
        };
        if let Some((known, start)) = &self.last_minute
            && known == minute
        {
            return Ok(start + within);
        }
        let micros = self.parse_whole(text, is_number)?;
        if let (
            TimeFormat::Auto,
            [_, _, _, _, b'-', _, _, b'-', _, b'0'..=b'9', _, _, _, b':', _, _],
        ) = (&self.format, minute)
        {
            self.last_minute = Some((*minute, micros - within));
        }
        Ok(micros)
    }

    fn parse_whole(&mut self, text: &[u8], is_number: bool) -> Result<i64, Invalid> {
        let micros = match (&self.format, text.split_first_chunk()) {
            (
                TimeFormat::Auto,
                Some((date @ [_, _, _, _, b'-', _, _, b'-', _, b'0'..=b'9'], rest)),
            ) => {
                if *date != self.last_text {
                    self.last_day = parse_day(date)?;
                    self.last_text = *date;
                }
                let since_midnight = parse_after_date(rest).ok_or(Invalid::Timestamp)?;
                i64::from(self.last_day) * MICROS_PER_DAY + since_midnight
            }
            _ => self.parse_unusual(text, is_number)?,
        };
        if TIMESTAMP_RANGE.contains(&micros) { Ok(micros) } else { Err(Invalid::Year) }
    }

    fn parse_unusual(&mut self, text: &[u8], is_number: bool) -> Result<i64, Invalid> {
        if let Some(micros) = self.format.read(text, true) {
            return Ok(micros);
        }
        let is_given = !matches!(self.format, TimeFormat::Auto);
        if is_given && !self.uses_date_format {
            return Err(Invalid::Pattern(self.option));
        }
        let (whole, fraction) = split_digits(split_sign(text).1);
        if whole.is_empty()
            || !matches!(fraction, [] | [b'.', ..])
            || parse_scaled(text, 0).err() == Some(Invalid::Number)
        {
            // With DATE_FORMAT given, a date that contradicts it is not read some other way.
            if is_given && whole.len() <= 2 {
                return Err(Invalid::Pattern("DATE_FORMAT"));
            }
            let (day, rest) = split_date(
                str::from_utf8(text).map_err(|_| Invalid::Timestamp)?,
                &mut self.is_day_first,
            )?;
            return Ok(i64::from(day) * MICROS_PER_DAY
                + parse_after_date(rest.as_bytes()).ok_or(Invalid::Timestamp)?);
        }
        let compact = match *whole {
            [a @ (b'1' | b'2'), b, c, d, e, f, g, h, ref clock @ ..]
                if matches!(clock.len(), 0 | 6) =>
            {
                parse_day(&[a, b, c, d, b'-', e, f, b'-', g, h]).ok()
            }
            _ => None,
        };
        match compact {
            Some(day) if self.is_of_dates && text.len() == 8 => Ok(i64::from(day) * MICROS_PER_DAY),
            _ if !is_number && (compact.is_some() || whole.len() == 5) => {
                Err(Invalid::Count(self.option))
            }
            _ => parse_epoch(text),
        }
    }

    /// Days since the Unix epoch.
    #[inline]
    pub fn parse_date(&mut self, text: &[u8], is_number: bool) -> Result<i32, Invalid> {
        match self.parse_timestamp(text, is_number) {
            Ok(micros) if micros % MICROS_PER_DAY == 0 => Ok((micros / MICROS_PER_DAY) as i32),
            Ok(_) => Err(Invalid::TimeOfDay),
            Err(Invalid::Timestamp) => Err(Invalid::Date),
            Err(other) => Err(other),
        }
    }
}

/// Microseconds since midnight.
pub fn parse_time(text: &[u8], format: &TimeFormat) -> Result<i64, Invalid> {
    match (format, split_clock(text)) {
        (TimeFormat::Auto, Some((micros, []))) => Ok(micros),
        (TimeFormat::Auto, _) => Err(Invalid::Time),
        _ => format
            .read(text, false)
            .filter(|micros| (0..MICROS_PER_DAY).contains(micros))
            .ok_or(Invalid::Pattern("TIME_FORMAT")),
    }
}

/// Reads `:SS`, with no decimals or three or six, and nothing after that but `Z`.
#[inline(always)]
fn parse_seconds(text: &[u8]) -> Option<i64> {
    let [b':', tens, ones, ref rest @ ..] = *text.strip_suffix(b"Z").unwrap_or(text) else {
        return None;
    };
    let micros = match *rest {
        [] => 0,
        [b'.', a, b, c] => two_digits(a, b)? * 10_000 + two_digits(c, b'0')? * 100,
        [b'.', a, b, c, d, e, f] => {
            two_digits(a, b)? * 10_000 + two_digits(c, d)? * 100 + two_digits(e, f)?
        }
        _ => return None,
    };
    Some(two_digits(tens, ones).filter(|second| *second < 60)? * MICROS_PER_SECOND + micros)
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
        [b',', b' ', clock @ ..] | [b' ' | b'T' | b't', clock @ ..] => {
            match split_clock(clock.trim_ascii_start())? {
                (micros, []) => Some(micros),
                (micros, zone) => Some(micros - parse_offset(zone.trim_ascii_start())?),
            }
        }
        _ => None,
    }
}

/// Reads `H:MM[:SS[.fraction]] [AM|PM]` and returns what follows it.
#[inline]
fn split_clock(text: &[u8]) -> Option<(i64, &[u8])> {
    const HOUR: i64 = 3600 * MICROS_PER_SECOND;
    let (micros, rest) = split_digital_clock(text)?;
    // Some programs put a narrow space before AM and PM.
    match rest.strip_prefix("\u{202f}".as_bytes()).unwrap_or(rest).trim_ascii_start() {
        [half @ (b'A' | b'a' | b'P' | b'p'), b'M' | b'm', rest @ ..] => {
            let noon = if half.eq_ignore_ascii_case(&b'p') { 12 * HOUR } else { 0 };
            (HOUR..13 * HOUR).contains(&micros).then_some((micros % (12 * HOUR) + noon, rest))
        }
        _ => Some((micros, rest)),
    }
}

#[inline]
fn split_digital_clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let (hour, rest) = match text {
        [tens, ones, b':', rest @ ..] => (two_digits(*tens, *ones)?, rest),
        [ones, b':', rest @ ..] => (two_digits(b'0', *ones)?, rest),
        _ => return None,
    };
    let ([tens, ones], rest) = rest.split_first_chunk()?;
    let minutes = clock_minutes(hour, two_digits(*tens, *ones)?)?;
    let [b':', tens, ones, rest @ ..] = rest else {
        return Some((minutes * 60 * MICROS_PER_SECOND, rest));
    };
    let second = two_digits(*tens, *ones).filter(|second| *second < 60)?;
    let micros = (minutes * 60 + second) * MICROS_PER_SECOND;
    let [b'.' | b',', rest @ ..] = rest else {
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
        [b'Z' | b'z'] | [b'U', b'T', b'C'] | [b'G', b'M', b'T'] => return Some(0),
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
    let micros = parse_scaled(text, 6).map_err(|_| Invalid::Year)?.value;
    let steps = match micros.unsigned_abs() / 1_000_000 / SECONDS_LIMIT {
        0 => 0,
        1..1_000 => 1,
        1_000..1_000_000 => 2,
        _ => 3,
    };
    micros.div_euclid(1000_i128.pow(steps)).try_into().map_err(|_| Invalid::Year)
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
