//! Writes out the conversions of text to a wall clock that a query only implies.

use std::cmp::Reverse;
use std::ops::Range;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::tokenizer::Token;
use tidewell_types::time::TimeKind;
use tidewell_types::{ColumnType, VARIANT};

use super::source::{Edit, Source};
use crate::Resolved;
use crate::binder::Region;
use crate::functions::{CONVERT_TIME, TRY_CONVERT_TIME};
use crate::relation::Relation;
use crate::scalar::Scalar;

/// What bound SQL does between text and times. A VARIANT counts as text.
#[derive(Default)]
pub struct Conversions {
    /// How often it drops an offset for a timestamp, and for a date.
    dropped: [usize; 2],
    /// How often it reads text as any time, and prints a time.
    read: usize,
    printed: usize,
    times: Vec<ScalarValue>,
    texts: Vec<ScalarValue>,
    results: Vec<ColumnType>,
}

fn is_text(of: &DataType) -> bool {
    matches!(*of, DataType::Utf8 | VARIANT)
}

impl Conversions {
    pub fn of_query(query: &Resolved) -> Self {
        let results = query.columns.iter().map(|column| column.column_type).collect();
        let mut all = Self { results, ..Self::default() };
        for operator in query.relation.all_operators() {
            operator.expressions().into_iter().for_each(|value| all.add(value));
            if let Relation::Values { rows, .. } = operator {
                rows.iter().flatten().for_each(|value| all.add_constant(value));
            }
        }
        all
    }

    pub fn of_region(region: &Region) -> Self {
        let mut all = Self::default();
        all.add(region.condition());
        all
    }

    fn add_constant(&mut self, value: &ScalarValue) {
        match value.data_type() {
            of if TimeKind::of(&of).is_some() => self.times.push(value.clone()),
            of if is_text(&of) => self.texts.push(value.clone()),
            _ => {}
        }
    }

    fn add(&mut self, value: &Scalar) {
        let arguments = match value {
            Scalar::Literal(constant) => return self.add_constant(&constant.0),
            Scalar::Column(..) => return,
            Scalar::Apply(_, all, _) => value.as_timed_call().map_or(&all[..], |(_, own)| own),
        };
        if let Some((CONVERT_TIME | TRY_CONVERT_TIME, [from, ..])) = value.as_timed_call() {
            let drops = value.time_settings().is_some_and(|settings| !settings.normalizes);
            match value.time_kind() {
                None => self.printed += 1,
                Some(to) if is_text(&from.data_type()) => {
                    self.read += 1;
                    self.dropped[0] += usize::from(drops && to == TimeKind::Ntz);
                    self.dropped[1] += usize::from(drops && to == TimeKind::Date);
                }
                Some(_) => {}
            }
        }
        arguments.iter().for_each(|argument| self.add(argument));
    }

    /// Whether the two make the same times of text, if they differ only in casts.
    pub(super) fn reads_text_as(&self, other: &Self) -> bool {
        (self.dropped, &self.times, &self.texts) == (other.dropped, &other.times, &other.texts)
    }

    /// Whether an edit left alone all that is not a time.
    fn has_text_of(&self, other: &Self) -> bool {
        (self.read, self.printed, &self.texts, &self.results)
            == (other.read, other.printed, &other.texts, &other.results)
    }
}

pub(super) fn written_out(
    mut text: String,
    mut now: Conversions,
    bind: &dyn Fn(&str) -> Option<Conversions>,
) -> String {
    while let Some(next) =
        with_one_cast(&text, &now, bind).or_else(|| with_one_constant(&text, &now, bind))
    {
        (text, now) = next;
    }
    text
}

/// Each of these by itself, and then with all that are spelled like it, as GROUP BY may need.
fn choices<'a>(
    source: &'a Source,
    operands: &'a [Range<usize>],
) -> impl Iterator<Item = Vec<&'a Range<usize>>> {
    let context = |operand: &Range<usize>| {
        (
            source.before(operand.start),
            source.spelling(operand).to_lowercase(),
            source.token(operand.end),
        )
    };
    operands.iter().flat_map(move |one| {
        let alike = Vec::from_iter(operands.iter().filter(|other| context(other) == context(one)));
        [vec![one]].into_iter().chain(Some(alike).filter(|alike| alike.len() > 1))
    })
}

fn with_one_constant(
    text: &str,
    now: &Conversions,
    bind: &dyn Fn(&str) -> Option<Conversions>,
) -> Option<(String, Conversions)> {
    let source = Source::new(text);
    let places = source.places().filter(|at| source.literal_in_utc(*at).is_some());
    let constants = Vec::from_iter(places.map(|at| at..at + 1));
    choices(&source, &constants).find_map(|chosen| {
        let edits = chosen.iter().filter_map(|constant| source.literal_in_utc(constant.start));
        let edited = source.edited(edits.collect());
        let next = bind(&edited).filter(|next| next.has_text_of(now) && next.times != now.times)?;
        Some((edited, next))
    })
}

fn with_one_cast(
    text: &str,
    now: &Conversions,
    bind: &dyn Fn(&str) -> Option<Conversions>,
) -> Option<(String, Conversions)> {
    let source = Source::new(text);
    let operands = if now.dropped == [0, 0] { Vec::new() } else { operands(&source) };
    choices(&source, &operands).find_map(|chosen| {
        let mut kinds = ["TIMESTAMP_NTZ", "DATE"]
            .into_iter()
            .enumerate()
            .filter(|(kind, _)| now.dropped[*kind] > 0);
        kinds.find_map(|(kind, name)| {
            let cast = |operand: &&Range<usize>| -> [Edit; 2] {
                let end = format!(")::TIMESTAMP_LTZ::{name}");
                [source.prepend(operand.start, "("), source.append(operand.end - 1, &end)]
            };
            let edited = source.edited(chosen.iter().flat_map(cast).collect());
            let next = bind(&edited)?;
            let is_in_place = next.dropped[kind] < now.dropped[kind]
                && next.dropped[1 - kind] == now.dropped[1 - kind];
            (is_in_place && next.has_text_of(now)).then_some((edited, next))
        })
    })
}

/// Runs of tokens that may be expressions. A cast belongs where the text is taken for a time, and not
/// further in, where it is still compared as text. So the longest come first, and select lists last.
fn operands(source: &Source) -> Vec<Range<usize>> {
    const ENDS: &str = "AS FROM WHERE GROUP HAVING QUALIFY ORDER LIMIT UNION EXCEPT MINUS INTERSECT \
        AND OR WHEN THEN ELSE END BETWEEN IN NOT IS JOIN LEFT RIGHT FULL INNER CROSS";
    let mut results = Vec::new();
    for select in source.places().filter(|at| source.is(*at, "SELECT")) {
        let list = source.level(select).take_while(|at| !source.is(*at, "FROM"));
        let parts =
            |at: &usize| *source.token(*at) == Token::Comma || source.is(*at, "SELECT DISTINCT");
        results.extend(list.filter(parts).map(|at| at + 1));
    }
    let is_step =
        |token: &Token| matches!(token, Token::Period | Token::Colon | Token::DoubleColon);
    let mut all = Vec::new();
    for start in source.places() {
        if is_step(source.before(start))
            || !matches!(
                source.token(start),
                Token::Word(_) | Token::LParen | Token::Placeholder(_)
            )
        {
            continue;
        }
        let end_at = |ends: &dyn Fn(usize) -> bool| {
            source.level(start).skip(1).find(|at| ends(*at)).unwrap_or(source.places().end)
        };
        let of_term = end_at(&|at| {
            !is_step(source.token(at))
                && !is_step(source.before(at))
                && !matches!(source.token(at), Token::LParen | Token::LBracket)
        });
        let of_whole = end_at(&|at| {
            use Token::{Comma, Eq, Gt, GtEq, Lt, LtEq, Neq, RParen};
            matches!(source.token(at), Comma | RParen | Eq | Neq | Lt | LtEq | Gt | GtEq)
                || source.is(at, ENDS) && *source.token(at + 1) != Token::LParen
        });
        all.push(start..of_term);
        all.extend((of_whole > of_term).then_some(start..of_whole));
    }
    all.sort_by_key(|operand| (results.contains(&operand.start), Reverse(operand.len())));
    all
}
