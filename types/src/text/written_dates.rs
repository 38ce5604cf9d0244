//! Dates as people write them. One is read only if it can mean just one day.

use chrono::{Month, NaiveDate, Weekday};

use super::Invalid;

/// The days since the Unix epoch, and what follows the date. `is_day_first` keeps what earlier dates
/// have shown, which this one must not contradict.
pub(super) fn split_date<'a>(
    text: &'a str,
    is_day_first: &mut Option<bool>,
) -> Result<(i32, &'a str), Invalid> {
    let (first, rest) = next_part(text);
    let (first, rest) =
        if first.parse::<Weekday>().is_ok() { next_part(rest) } else { (first, rest) };
    let separator = rest.chars().next().unwrap_or('/');
    let (second, rest) = next_part(rest);
    let (third, rest) = next_part(rest);
    let number = |part: &str| part.parse::<u32>().map_err(|_| Invalid::Timestamp);
    let named = |part: &str| part.parse::<Month>().ok().map(|month| month.number_from_month());
    let (year, month, day) = match (named(first), named(second)) {
        (None, month) if first.len() == 4 => {
            (first, month.map_or_else(|| number(second), Ok)?, number(third)?)
        }
        (Some(month), None) => (third, month, number(second)?),
        (None, Some(month)) => (third, month, number(first)?),
        _ => match (number(first)?, number(second)?, number(third)?) {
            (one @ 13.., ..=12, _) | (one @ ..=12, 13.., _)
                if *is_day_first.get_or_insert(one > 12) != (one > 12) =>
            {
                return Err(Invalid::MixedOrder);
            }
            (day @ 13.., month, _) | (month, day @ 13.., _) => (third, month, day),
            (day, month, _) if day == month || third.len() != 4 => (third, month, day),
            _ => return Err(Invalid::DayMonthOrder(separator)),
        },
    };
    let year = match (number(year)?, year.len()) {
        (year, 4) => year as i32,
        (_, 2) => return Err(Invalid::ShortYear),
        _ => return Err(Invalid::Timestamp),
    };
    let date = NaiveDate::from_ymd_opt(year, month, day).ok_or(Invalid::Calendar)?;
    Ok((date.to_epoch_days(), rest.strip_prefix('日').unwrap_or(rest)))
}

/// The next run of digits or of letters, and what follows it.
fn next_part(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches([' ', ',', '/', '-', '.', '年', '月']);
    let is_number = text.starts_with(|first: char| first.is_ascii_digit());
    let is_part =
        |each: &u8| if is_number { each.is_ascii_digit() } else { each.is_ascii_alphabetic() };
    let (part, rest) = text.split_at(text.bytes().take_while(is_part).count());
    let ordinal = ["st", "nd", "rd", "th"].iter().find_map(|ending| rest.strip_prefix(ending));
    (part, ordinal.unwrap_or(rest))
}
