//! The JSON decoder against `serde_json`, over generated lines and damaged copies of them.

use std::fmt;

use arrow::datatypes::DataType;
use rand::prelude::*;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tidewell_connectors::Place;

use crate::support::{by_name, column, load};

const COLUMNS: [&str; 3] = ["text", "float", "int"];

/// An object's entries in order, with repeats, and each value as its source text.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// The row that a line should give, or None if it should be rejected.
fn expected_row(line: &[u8]) -> Option<Vec<Option<String>>> {
    let mut parser = serde_json::Deserializer::from_str(str::from_utf8(line).ok()?);
    let entries = parser.deserialize_map(Entries).ok()?;
    parser.end().ok()?;
    let mut row = [None, None, None];
    for (key, value) in entries {
        if let Some(index) = COLUMNS.iter().position(|name| key.eq_ignore_ascii_case(name))
            && row[index].replace(expected_cell(COLUMNS[index], value.get())?).is_some()
        {
            return None;
        }
    }
    row.iter().any(Option::is_some).then(|| row.map(Option::flatten).to_vec())
}

fn expected_cell(column: &str, source: &str) -> Option<Option<String>> {
    let text = match source.as_bytes() {
        b"null" => return Some(None),
        [b'"', ..] => serde_json::from_str(source).ok()?,
        _ => source.to_owned(),
    };
    let float = text.trim_ascii().parse().ok().filter(|value: &f64| value.is_finite());
    Some(Some(match column {
        "text" => text,
        "float" => format!("{:?}", float?),
        _ => float.and_then(|_| whole_number(text.trim_ascii()))?.to_string(),
    }))
}

/// Moves the point in the text of a valid number, to see exactly whether it is an `i64`.
fn whole_number(text: &str) -> Option<i64> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    if digits.parse() == Ok(0) {
        return Some(0);
    }
    let significant = digits.trim_end_matches('0');
    let zeros = exponent.parse::<i128>().ok()? + whole.len() as i128 - significant.len() as i128;
    let power = 10i64.checked_pow(zeros.try_into().ok()?)?;
    significant.parse::<i64>().ok()?.checked_mul(power)
}

fn pick(random: &mut StdRng, choices: &[&str]) -> String {
    (*choices.choose(random).unwrap()).to_owned()
}

fn string(random: &mut StdRng) -> String {
    let pieces = [
        "a",
        "long-plain-run",
        " ",
        "é",
        "😀",
        "\\n",
        "\\\"",
        "\\\\",
        "\\/",
        "\\b\\f\\r\\t",
        "\\u00e9",
        "\\ud83d\\ude00",
        "}",
        ",",
    ];
    let body: String = (0..random.random_range(0..5)).map(|_| pick(random, &pieces)).collect();
    format!("\"{body}\"")
}

fn number(random: &mut StdRng) -> String {
    let digits = |random: &mut StdRng| random.random::<u64>() >> random.random_range(0..64);
    let mut text = format!("{}{}", pick(random, &["", "-"]), digits(random));
    if random.random() {
        text += &format!(".{}{}", pick(random, &["", "0"]), digits(random));
    }
    text + &pick(random, &["", "", "", "e5", "E-7", "e+20"])
}

fn value(random: &mut StdRng, depth: u32) -> String {
    let count = random.random_range(0..3);
    match random.random_range(0..if depth < 3 { 5 } else { 3 }) {
        0 => string(random),
        1 => number(random),
        2 => pick(random, &["null", "true", "false"]),
        3 => format!(
            "[{}]",
            (0..count).map(|_| value(random, depth + 1)).collect::<Vec<_>>().join(", ")
        ),
        _ => {
            let entries: Vec<_> = (0..count)
                .map(|_| format!("{}:{}", string(random), value(random, depth + 1)))
                .collect();
            format!("{{{}}}", entries.join(","))
        }
    }
}

fn line(random: &mut StdRng) -> Vec<u8> {
    let mut entries = vec![
        (pick(random, &["text", "text", "TEXT", "t\\u0065xt"]), value(random, 0)),
        ("float".to_owned(), number(random)),
        ("int".to_owned(), random.random_range(-999..999).to_string()),
        (pick(random, &["extra", "extra", "texts", "", "int"]), value(random, 0)),
    ];
    if random.random_ratio(1, 4) {
        entries.shuffle(random);
        entries.truncate(random.random_range(0..=4));
    }
    let space = pick(random, &["", "", "", " ", "\t"]);
    let entries: Vec<_> = entries
        .iter()
        .map(|(key, value)| format!("{space}\"{key}\"{space}:{space}{value}{space}"))
        .collect();
    let mut line = format!("{{{}}}", entries.join(",")).into_bytes();

    let at = random.random_range(1..line.len());
    let byte = *b"{}[]\",:\\-+.0eEu \x00\x1f\x7f\xc3\xa9".choose(random).unwrap();
    match random.random_range(0..8) {
        0 => line.truncate(at),
        1 => line[at] = byte,
        2 => line.insert(at, byte),
        3 => drop(line.remove(at)),
        _ => {}
    }
    line
}

#[test]
fn the_decoder_agrees_with_serde_json() {
    let types = [DataType::Utf8, DataType::Float64, DataType::Int64];
    let decoder = by_name(
        COLUMNS.into_iter().zip(types).map(|(name, kind)| column(name, kind)).collect(),
        "JSON",
    );
    for seed in 0..6 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut lines = vec![br#"{"int":0}"#.to_vec()];
        lines.extend((0..10_000).map(|_| line(&mut random)));
        let loaded = load(&decoder, lines.join(&b'\n'));
        assert!((2_000..8_000).contains(&loaded.rejected.len()));

        let mut rows = loaded.cells().into_iter();
        let mut rejected = loaded.rejected.iter().peekable();
        for (number, line) in (1..).zip(&lines) {
            let rejection =
                rejected.next_if(|rejected| rejected.record.place == Place::Line(number));
            let row = if rejection.is_some() { None } else { rows.next() };
            assert_eq!(
                row,
                expected_row(line),
                "seed {seed}: {} {rejection:?}",
                line.escape_ascii()
            );
        }
        assert_eq!((rows.count(), rejected.count()), (0, 0));
    }
}
