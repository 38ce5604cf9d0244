//! Sort keys of collations, and the functions that look for text in text by one.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, Strength};
use icu_collator::preferences::CollationCaseFirst;
use icu_collator::{CollatorBorrowed, CollatorPreferences};
use icu_locale_core::Locale;
use tidewell_types::cancellation::{NODE, spend};
use tidewell_types::{CaseConversion, Collation, CollationRules, Result};
use unicode_segmentation::UnicodeSegmentation;

use super::recent::Recent;
use super::row::{MAX_TEXT_BYTES, Row, bad_data, too_long};
use super::text::nth_part;
use super::units::split_at;
use super::{Builtin, columns, strict, variant};

/// The identity function, which gives text another collation.
pub(crate) const COLLATE: &str = "$collate";
pub(crate) const COLLATION_KEY: &str = "$collation_key";

/// Each `$collated_` function takes a collation, and then the arguments of the plain one.
pub(super) const ALL: &[Builtin] = &[
    columns(COLLATE, "text -> text", "", |values, _| Ok(values[0].clone())),
    strict(COLLATION_KEY, "text text -> binary", "", |row| {
        Ok(Collator::named(row.text(1))?.key(row.text(0)).into())
    }),
    strict("$collated_contains", "text text text -> boolean", "", |row| {
        let [text, part] = letters(row, row.text(1), row.text(2))?;
        Ok(text.codes.contains(&part.codes).into())
    }),
    strict("$collated_startswith", "text text text -> boolean", "", |row| {
        let [text, part] = letters(row, row.text(1), row.text(2))?;
        Ok(text.codes.starts_with(&part.codes).into())
    }),
    strict("$collated_endswith", "text text text -> boolean", "", |row| {
        let [text, part] = letters(row, row.text(1), row.text(2))?;
        Ok(text.codes.ends_with(&part.codes).into())
    }),
    strict("$collated_position", "text text text int? -> int", "", |row| {
        let (passed, rest) =
            split_at(row.text(2), row.optional(3, Row::int).unwrap_or(1).max(1) - 1);
        let [text, part] = letters(row, rest, row.text(1))?;
        let before =
            |found: Range<usize>| row.text(2)[..passed.len() + found.start].chars().count();
        Ok(text.occurrences(&part).next().map_or(0, |found| before(found) + 1).into())
    }),
    strict("$collated_replace", "text text text text? -> text", "", |row| {
        let (parts, new) = (split(row)?, row.optional(3, Row::text).unwrap_or_default());
        match parts.len().saturating_mul(new.len()) {
            ..=MAX_TEXT_BYTES => Ok(parts.join(new).into()),
            _ => Err(too_long()),
        }
    }),
    strict("$collated_split", "text text text -> variant", "", |row| {
        variant::array_of(split(row)?)
    }),
    strict("$collated_split_part", "text text text int -> text", "", |row| {
        Ok(nth_part(&split(row)?, row.int(3)).into())
    }),
    strict("$collated_like", "text text text -> boolean", "", |row| Ok(like(row)?.into())),
];

/// The sort key of each text, which equal texts share.
pub fn collation_keys(texts: &ArrayRef, collation: Collation) -> Result<ArrayRef> {
    let collator = Collator::named(collation.as_str())?;
    let keys = texts.as_string::<i32>().iter().map(|text| text.map(|text| collator.key(text)));
    Ok(Arc::new(BinaryArray::from_iter(keys)))
}

struct Collator {
    of_locale: Option<CollatorBorrowed<'static>>,
    conversion: Option<CaseConversion>,
    trims: [bool; 2],
}

impl Collator {
    fn named(specification: &str) -> Result<Rc<Self>> {
        thread_local!(static COLLATORS: Recent<Collator> = const { Recent::new() });
        let make = || {
            let collation = Collation::try_from(specification.to_owned())?;
            let rules = collation.rules();
            let of_locale = rules.locale.map(|locale| {
                of_locale(locale, rules)
                    .ok_or_else(|| bad_data(format!("'{locale}' is not a locale")))
            });
            let (conversion, trims) = (rules.conversion, rules.trims.unwrap_or_default());
            Ok(Self { of_locale: of_locale.transpose()?, conversion, trims })
        };
        COLLATORS.with(|collators| collators.get([specification, ""], make))
    }

    fn trimmed<'t>(&self, text: &'t str) -> &'t str {
        let text = if self.trims[0] { text.trim_start_matches(' ') } else { text };
        if self.trims[1] { text.trim_end_matches(' ') } else { text }
    }

    fn key(&self, text: &str) -> Vec<u8> {
        self.untrimmed_key(self.trimmed(text))
    }

    fn untrimmed_key(&self, text: &str) -> Vec<u8> {
        spend(NODE * text.len());
        let text = match self.conversion {
            Some(CaseConversion::Upper) => text.to_uppercase().into(),
            Some(CaseConversion::Lower) => text.to_lowercase().into(),
            None => Cow::Borrowed(text),
        };
        let Some(collator) = &self.of_locale else { return text.into_owned().into_bytes() };
        let mut key = Vec::new();
        let Ok(()) = collator.write_sort_key_to(&text, &mut key);
        key
    }

    /// A locale takes a letter with its accents, however those are encoded.
    fn letters<'t>(&self, text: &'t str) -> Vec<&'t str> {
        match self.of_locale {
            Some(_) => text.graphemes(true).inspect(|_| spend(NODE)).collect(),
            None => text.split_inclusive(|_| true).collect(),
        }
    }
}

fn of_locale(locale: &str, rules: CollationRules) -> Option<CollatorBorrowed<'static>> {
    let mut preferences =
        CollatorPreferences::from(locale.replace('_', "-").parse::<Locale>().ok()?);
    preferences.case_first = (rules.is_upper_first).map(|is_upper| {
        if is_upper { CollationCaseFirst::Upper } else { CollationCaseFirst::Lower }
    });
    let mut options = CollatorOptions::default();
    (options.strength, options.case_level) = match (rules.ignores_case, rules.ignores_accents) {
        (Some(true), Some(true)) => (Some(Strength::Primary), None),
        (Some(true), _) => (Some(Strength::Secondary), None),
        (_, Some(true)) => (Some(Strength::Primary), Some(CaseLevel::On)),
        _ => (Some(Strength::Tertiary), None),
    };
    options.alternate_handling = (rules.ignores_punctuation).map(|ignores| {
        if ignores { AlternateHandling::Shifted } else { AlternateHandling::NonIgnorable }
    });
    CollatorBorrowed::try_new(preferences, options).ok()
}

/// Stands a character in for each letter, the same for those that are equal. Plain searches then work.
struct Alphabet {
    collator: Rc<Collator>,
    codes: HashMap<Vec<u8>, char>,
}

/// A text in an [`Alphabet`], and where in the text each letter starts, and the last one ends.
struct Letters {
    codes: String,
    bounds: Vec<usize>,
}

impl Alphabet {
    /// Every code from here on is four bytes long, and none is a wildcard.
    const FIRST_CODE: usize = 0x1_0000;
    const CODE_BYTES: usize = 4;

    fn of(row: &Row) -> Result<Self> {
        Ok(Self { collator: Collator::named(row.text(0))?, codes: HashMap::new() })
    }

    fn spell(&mut self, text: &str) -> Result<Letters> {
        let mut letters = Letters { codes: String::new(), bounds: vec![0] };
        for letter in self.collator.letters(text) {
            let unused = char::from_u32((Self::FIRST_CODE + self.codes.len()) as u32)
                .ok_or_else(too_long)?;
            letters
                .codes
                .push(*self.codes.entry(self.collator.untrimmed_key(letter)).or_insert(unused));
            letters.bounds.push(letters.bounds[letters.bounds.len() - 1] + letter.len());
        }
        Ok(letters)
    }
}

impl Letters {
    fn occurrences(&self, part: &Self) -> impl Iterator<Item = Range<usize>> {
        let offset = |at: usize| self.bounds[at / Alphabet::CODE_BYTES];
        self.codes
            .match_indices(&part.codes)
            .map(move |(at, found)| offset(at)..offset(at + found.len()))
    }
}

fn letters(row: &Row, text: &str, part: &str) -> Result<[Letters; 2]> {
    let mut alphabet = Alphabet::of(row)?;
    let [text, part] = [text, part].map(|each| alphabet.collator.trimmed(each));
    Ok([alphabet.spell(text)?, alphabet.spell(part)?])
}

fn split<'a>(row: &Row<'a>) -> Result<Vec<&'a str>> {
    let [text, separator] = letters(row, row.text(1), row.text(2))?;
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in text.occurrences(&separator).filter(|found| !found.is_empty()) {
        parts.push(&row.text(1)[start..found.start]);
        start = found.end;
    }
    parts.push(&row.text(1)[start..]);
    Ok(parts)
}

/// The pattern has a backslash as its escape.
fn like(row: &Row) -> Result<bool> {
    let mut alphabet = Alphabet::of(row)?;
    let [text, written] = [1, 2].map(|argument| alphabet.collator.trimmed(row.text(argument)));
    let (mut pattern, mut literal, mut characters) =
        (String::new(), String::new(), written.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' | '_' => {
                pattern += &alphabet.spell(&std::mem::take(&mut literal))?.codes;
                pattern.push(character);
            }
            '\\' => literal.extend(characters.next()),
            _ => literal.push(character),
        }
    }
    pattern += &alphabet.spell(&literal)?.codes;
    let [text, pattern] = [alphabet.spell(text)?.codes, pattern]
        .map(|codes| arrow::array::StringArray::from(vec![codes]));
    Ok(super::like::like(&text, &pattern, false)?.value(0))
}
