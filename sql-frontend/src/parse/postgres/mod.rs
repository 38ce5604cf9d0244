//! What a PostgreSQL client sends, as text that means the same in our dialect.
//!
//! Its strings have no backslash escapes, and are written again so that a stored definition keeps their
//! meaning. Its queries of `pg_catalog` are translated. The statements that are about the connection are
//! read here, and never reach a session.

mod catalog;
mod command;
mod expressions;
mod strings;

pub use catalog::CATALOG_TABLES;
pub use command::{Command, CopyFormat, CopyOptions, Rows, Subscribe};
use datafusion::sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Tokenizer, Whitespace};
use tidewell_types::{Code, Error, Location, Result, as_fact};

use super::dialect::PostgresTokens;
use super::script::{Place, is_blank};
use super::split::{end_of_statement, is_word};

/// One statement of a client's text.
pub struct Part {
    pub command: Command,
    /// How many characters come before it.
    pub offset: usize,
}

/// A statement's text, with its tokens. There is at least one, and none is blank.
#[derive(Clone, Copy)]
struct Spelled<'a> {
    text: &'a str,
    tokens: &'a [TokenWithSpan],
}

/// A mistake in one statement keeps all from running, as in PostgreSQL.
pub fn parts(text: &str) -> Result<Vec<Part>> {
    let mut tokens =
        Tokenizer::new(&PostgresTokens, text).tokenize_with_location().map_err(|error| {
            let location = Location { line: error.location.line, column: error.location.column };
            Error::new(Code::Syntax, as_fact(&error.message)).at(location)
        })?;
    let text = &*without_nested_comments(text, &tokens);
    tokens.retain(|token| !is_blank(token));
    let (mut rest, mut parts) = (&tokens[..], Vec::new());
    let (mut start, mut offset) = (Place::start(tokenizer::Location::new(1, 1)), 0);
    while !rest.is_empty() {
        let length = length_of_first(rest);
        if let own @ [first, ..] = &rest[..length] {
            let earlier = start.offset;
            start = start.advanced_to(text, first.span.start);
            offset += text[earlier..start.offset].chars().count();
            let end = start.advanced_to(text, own[length - 1].span.end);
            let spelled = Spelled { text: &text[start.offset..end.offset], tokens: own };
            parts.push(Part { command: command::read(spelled)?, offset });
        }
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    Ok(parts)
}

/// Our dialect would end such a comment at its first `*/`. Each is blanked, so that all else keeps its place.
fn without_nested_comments(text: &str, tokens: &[TokenWithSpan]) -> String {
    let (mut kept, mut place) = (String::new(), Place::start(tokenizer::Location::new(1, 1)));
    for each in tokens {
        if let Token::Whitespace(Whitespace::MultiLineComment(inside)) = &each.token
            && inside.contains("/*")
        {
            let start = place.advanced_to(text, each.span.start);
            kept += &text[place.offset..start.offset];
            place = start.advanced_to(text, each.span.end);
            let comment = text[start.offset..place.offset].chars();
            kept.extend(comment.map(|own| if own == '\n' { own } else { ' ' }));
        }
    }
    kept + &text[place.offset..]
}

/// DECLARE opens a block only if one follows. Otherwise it is a cursor's.
fn length_of_first(tokens: &[TokenWithSpan]) -> usize {
    let whole = end_of_statement(tokens).unwrap_or(tokens.len());
    match is_word(tokens.first(), "DECLARE") && !is_word(tokens[..whole].last(), "END") {
        true => tokens.iter().position(|each| each.token == Token::SemiColon).unwrap_or(whole),
        false => whole,
    }
}

impl Spelled<'_> {
    fn origin(&self) -> Place {
        Place::start(self.tokens[0].span.start)
    }

    /// `range` must not be empty.
    fn part(&self, range: std::ops::Range<usize>) -> Self {
        let tokens = &self.tokens[range];
        let start = self.origin().advanced_to(self.text, tokens[0].span.start);
        let end = start.advanced_to(self.text, tokens[tokens.len() - 1].span.end);
        Self { text: &self.text[start.offset..end.offset], tokens }
    }

    fn in_our_dialect(self) -> Result<String> {
        catalog::translated(self)?.map_or_else(|| Ok(strings::respelled(self)), Ok)
    }
}
