//! Functions of text. Positions count from 1: characters, or for BINARY bytes.

use std::collections::HashMap;

use tidewell_types::Result;
use tidewell_types::cancellation::{NODE, spend};

use super::row::{MAX_TEXT_BYTES, Row, Value, bad_data, too_long};
use super::units::Units;
use super::{Builtin, delegated, strict, variant};

/// With white space, what parts words unless INITCAP is told otherwise.
const WORD_DELIMITERS: &str = "!?@\"^#$&~_,.:;+-*%/|\\[](){}<>";

pub(super) const ALL: &[Builtin] = &[
    delegated("upper", "text -> text", "the text in upper case", "upper"),
    delegated("lower", "text -> text", "the text in lower case", "lower"),
    strict(
        "initcap",
        "text text? -> text",
        "each word with a capital first; the second argument has the characters that part words",
        initcap,
    ),
    strict("reverse", "string -> string", "the characters or bytes from last to first", |row| {
        Ok(match Units::of(row, 0) {
            Units::Characters(text) => String::from_iter(text.chars().rev()).into(),
            Units::Bytes(bytes) => Vec::from_iter(bytes.iter().rev().copied()).into(),
        })
    }),
    strict(
        "translate",
        "text text text -> text",
        "each character of the second argument replaced by the one at its place in the third, or by nothing",
        translate,
    ),
    strict(
        "length len char_length character_length",
        "string -> int",
        "the number of characters or bytes",
        |row| Ok(Units::of(row, 0).count().into()),
    ),
    strict("octet_length", "string -> int", "the number of bytes", |row| {
        Ok(row.bytes(0).len().into())
    }),
    strict("ascii", "text -> int", "the first byte, or 0 for empty text", |row| {
        Ok(i64::from(row.bytes(0).first().copied().unwrap_or(0)).into())
    }),
    strict(
        "unicode",
        "text -> int",
        "the first character's code point, or 0 for empty text",
        |row| Ok(row.text(0).chars().next().map_or(0, |first| first as i64).into()),
    ),
    strict("chr char", "int -> text", "the character with this code point", |row| {
        let character = u32::try_from(row.int(0)).ok().and_then(char::from_u32);
        let unknown = || bad_data(format!("{} is not a code point", row.int(0)));
        Ok(character.ok_or_else(unknown)?.to_string().into())
    }),
    strict(
        "concat",
        "string string* -> string",
        "the values joined, as by `||`; NULL if any is",
        |row| Units::join(row, (0..row.count()).map(|index| Units::of(row, index))),
    ),
    strict(
        "concat_ws",
        "string string string* -> string",
        "the later values joined by the first; NULL if any is",
        |row| {
            let parts = (1..row.count()).flat_map(|index| [0, index]).skip(1);
            Units::join(row, parts.map(|index| Units::of(row, index)))
        },
    ),
    strict(
        "trim",
        "text text? -> text",
        "the text without spaces, or these characters, at either end",
        |row| Ok(row.text(0).trim_matches(is_listed(row)).into()),
    ),
    strict(
        "ltrim",
        "text text? -> text",
        "the text without spaces, or these characters, at its start",
        |row| Ok(row.text(0).trim_start_matches(is_listed(row)).into()),
    ),
    strict(
        "rtrim",
        "text text? -> text",
        "the text without spaces, or these characters, at its end",
        |row| Ok(row.text(0).trim_end_matches(is_listed(row)).into()),
    ),
    strict(
        "substr substring",
        "string int int? -> string",
        "the part from a position, counted from the end if negative, up to a length",
        |row| {
            let (whole, length) =
                (Units::of(row, 0), row.optional(2, Row::int).unwrap_or(i64::MAX));
            let skipped = match row.int(1) {
                start @ 0.. => (start - 1).max(0),
                start => Some(whole.count() + start).filter(|skip| *skip >= 0).unwrap_or(i64::MAX),
            };
            Ok(whole.split(skipped)[1].split(length)[0].into())
        },
    ),
    strict("left", "string int -> string", "the first so many characters or bytes", |row| {
        Ok(Units::of(row, 0).split(row.int(1))[0].into())
    }),
    strict("right", "string int -> string", "the last so many characters or bytes", |row| {
        let whole = Units::of(row, 0);
        Ok(whole.split(whole.count() - row.int(1).max(0))[1].into())
    }),
    strict(
        "lpad",
        "string int string? -> string",
        "the value cut to a length, or filled to it at the start",
        |row| {
            let (kept, fill) = padding(row)?;
            Units::join(row, fill.chain([kept]))
        },
    ),
    strict(
        "rpad",
        "string int string? -> string",
        "the value cut to a length, or filled to it at the end",
        |row| {
            let (kept, fill) = padding(row)?;
            Units::join(row, [kept].into_iter().chain(fill))
        },
    ),
    strict("repeat", "text int -> text", "the text so many times", |row| {
        match row.int(1).max(0) as usize {
            times if row.text(0).len().saturating_mul(times) > MAX_TEXT_BYTES => Err(too_long()),
            times => Ok(row.text(0).repeat(times).into()),
        }
    }),
    strict(
        "replace",
        "text text text? -> text",
        "each occurrence of the second argument replaced by the third, or by nothing",
        |row| {
            let (text, old, new) =
                (row.text(0), row.text(1), row.optional(2, Row::text).unwrap_or_default());
            match old {
                "" => Ok(text.into()),
                _ if text.matches(old).count().saturating_mul(new.len()) > MAX_TEXT_BYTES => {
                    Err(too_long())
                }
                _ => Ok(text.replace(old, new).into()),
            }
        },
    ),
    strict(
        "contains",
        "string string -> boolean",
        "whether the second value occurs in the first",
        |row| Ok(memchr::memmem::find(row.bytes(0), row.bytes(1)).is_some().into()),
    ),
    strict(
        "startswith starts_with",
        "string string -> boolean",
        "whether the first value starts with the second",
        |row| Ok(row.bytes(0).starts_with(row.bytes(1)).into()),
    ),
    strict(
        "endswith ends_with",
        "string string -> boolean",
        "whether the first value ends with the second",
        |row| Ok(row.bytes(0).ends_with(row.bytes(1)).into()),
    ),
    strict(
        "position charindex",
        "string string int? -> int",
        "where the first value occurs in the second, from a position on, or 0",
        |row| {
            let skipped = row.optional(2, Row::int).unwrap_or(1).max(1) - 1;
            let [passed, rest] = Units::of(row, 1).split(skipped);
            Ok(rest.find(Units::of(row, 0)).map_or(0, |at| passed.count() + at + 1).into())
        },
    ),
    strict(
        "split_part",
        "text text int -> text",
        "the nth part between separators, counted from the end if negative, or empty text",
        |row| Ok(nth_part(&split(row.text(0), row.text(1)), row.int(2)).into()),
    ),
    strict("split", "text text -> variant", "an array of the parts between separators", |row| {
        variant::array_of(split(row.text(0), row.text(1)))
    }),
    strict(
        "strtok",
        "text text? int? -> text",
        "the nth run of characters that are not delimiters, or NULL",
        |row| {
            let index = ordinal(row, 2, "a token's number")?;
            Ok(tokens(row).nth(index).into())
        },
    ),
    strict(
        "strtok_to_array",
        "text text? -> variant",
        "an array of the runs of characters that are not delimiters",
        |row| variant::array_of(tokens(row)),
    ),
];

/// An argument that counts from 1, which is its default, as an index.
pub(super) fn ordinal(row: &Row, argument: usize, what: &str) -> Result<usize> {
    match row.optional(argument, Row::int).unwrap_or(1) {
        number @ 1.. => Ok(number as usize - 1),
        number => Err(bad_data(format!("{what} must be at least 1, not {number}"))),
    }
}

/// Whether a character is among those of the second argument, which defaults to a space.
fn is_listed<'a>(row: &Row<'a>) -> impl Fn(char) -> bool + use<'a> {
    let characters = row.optional(1, Row::text).unwrap_or(" ");
    move |character| is_among(characters, character)
}

fn is_among(characters: &str, character: char) -> bool {
    spend(characters.len());
    characters.contains(character)
}

fn tokens<'a>(row: &Row<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    row.text(0).split(is_listed(row)).filter(|token| !token.is_empty())
}

fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    if separator.is_empty() {
        vec![text]
    } else {
        text.split(separator).inspect(|_| spend(NODE)).collect()
    }
}

pub(super) fn nth_part<'a>(parts: &[&'a str], number: i64) -> &'a str {
    let index = if number < 0 { parts.len() as i64 + number } else { (number - 1).max(0) };
    usize::try_from(index).ok().and_then(|index| parts.get(index).copied()).unwrap_or_default()
}

/// The value, cut to the length if it is longer, and the pieces that fill it up to the length.
fn padding<'a>(
    row: &Row<'a>,
) -> Result<(Units<'a>, impl Iterator<Item = Units<'a>> + Clone + use<'a>)> {
    let [kept, _] = Units::of(row, 0).split(row.int(1));
    let fill = match (row.optional(2, Units::of), kept) {
        (Some(fill), _) => fill,
        (None, Units::Characters(_)) => Units::Characters(" "),
        (None, Units::Bytes(_)) => return Err(bad_data("BINARY needs the bytes to pad it with")),
    };
    let (missing, size) = (row.int(1).max(0) - kept.count(), fill.count());
    let times = missing.checked_div(size).unwrap_or(0);
    let [last, _] = fill.split(missing - times * size);
    Ok((kept, std::iter::repeat_n(fill, times as usize).chain([last])))
}

fn initcap(row: &Row) -> Result<Value<'static>> {
    let (mut text, mut starts_word) = (String::new(), true);
    let delimiters = row.optional(1, Row::text);
    for character in row.text(0).chars() {
        let is_delimiter = match delimiters {
            Some(delimiters) => is_among(delimiters, character),
            None => character.is_whitespace() || WORD_DELIMITERS.contains(character),
        };
        match (is_delimiter, starts_word) {
            (true, _) => text.push(character),
            (false, true) => text.extend(character.to_uppercase()),
            (false, false) => text.extend(character.to_lowercase()),
        }
        starts_word = is_delimiter;
    }
    Ok(text.into())
}

fn translate(row: &Row) -> Result<Value<'static>> {
    let (mut replacements, mut targets) = (HashMap::new(), row.text(2).chars());
    for source in row.text(1).chars() {
        let target = targets.next();
        replacements.entry(source).or_insert(target);
    }
    if targets.next().is_some() {
        return Err(bad_data("TRANSLATE has more replacements than characters to replace"));
    }
    let replaced = |character| replacements.get(&character).copied().unwrap_or(Some(character));
    Ok(String::from_iter(row.text(0).chars().filter_map(replaced)).into())
}
