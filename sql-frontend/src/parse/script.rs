//! Splits a script into statements and binds its parameters.

use std::iter::Peekable;
use std::vec;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Tokenizer};

use super::cursor::Cursor;
use super::dialect::Dialect;
use crate::error::as_fact;
use crate::statement::Statement;
use crate::{Code, Error, Location, Result};

/// Planning recurses once for each operator in a chain, so chains are bounded to bound the stack.
const MAX_CHAIN_TOKENS: usize = 4000;
const MAX_JOINS_AND_SET_OPERATORS: usize = 500;

/// The value of a `?` or `$1` in a script.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Parameter {
    Null,
    Boolean(bool),
    /// A number as SQL would spell it, so that no digit is lost.
    Number(String),
    Text(String),
}

/// The statements of a script, each parsed only when it is asked for: a mistake in one does not
/// keep those before it from running.
pub struct Script<'a> {
    text: &'a str,
    /// Where the last statement started.
    place: Place,
    tokens: Peekable<vec::IntoIter<TokenWithSpan>>,
    /// Why the tokens end before the text does.
    cut_short: Option<Error>,
    parameters: &'a [Parameter],
    question_marks: usize,
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str, parameters: &'a [Parameter]) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut tokens = Vec::new();
        let outcome = Tokenizer::new(&Dialect, text).tokenize_with_location_into_buf(&mut tokens);
        let cut_short = outcome.err().map(|error| {
            let location = Location { line: error.location.line, column: error.location.column };
            Error::new(Code::Syntax, as_fact(&error.message)).at(location)
        });
        let tokens = without_pipes(tokens).into_iter().peekable();
        Self {
            text,
            place: Place { at: tokenizer::Location::new(1, 1), offset: 0 },
            tokens,
            cut_short,
            parameters,
            question_marks: 0,
        }
    }

    pub fn has_more(&mut self) -> bool {
        let separates = |next: &TokenWithSpan| is_blank(next) || next.token == Token::SemiColon;
        while self.tokens.next_if(separates).is_some() {}
        self.tokens.peek().is_some() || self.cut_short.is_some()
    }

    pub(super) fn next_cursor(&mut self) -> Option<Result<Cursor<'a>>> {
        self.has_more().then(|| {
            let mut tokens = Vec::new();
            let mut has_parameters = false;
            while let Some(next) = self.tokens.next_if(|next| next.token != Token::SemiColon) {
                if matches!(&next.token, Token::Placeholder(name) if variable_name(name).is_some())
                {
                    tokens.push(next);
                    has_parameters = true;
                } else if let Token::Placeholder(placeholder) = &next.token {
                    let value =
                        self.bind(placeholder).map_err(|e| e.at(Location::of(next.span)))?;
                    tokens.extend(value.into_iter().map(|t| TokenWithSpan::new(t, next.span)));
                    has_parameters = true;
                } else {
                    tokens.push(next);
                }
            }
            if self.tokens.peek().is_none()
                && let Some(error) = self.cut_short.take()
            {
                return Err(error);
            }
            check_depth(&tokens)?;
            if let Some(first) = tokens.first() {
                self.place = self.place.advanced_to(self.text, first.span.start);
            }
            Ok(Cursor::new((self.text, self.place), tokens, has_parameters))
        })
    }

    /// Parameters become tokens and never text, so that no value can be read as SQL.
    fn bind(&mut self, placeholder: &str) -> Result<Vec<Token>> {
        let position = if placeholder == "?" {
            self.question_marks += 1;
            Some(self.question_marks)
        } else {
            placeholder.get(1..).and_then(|digits| digits.parse::<usize>().ok())
        };
        let value = position.and_then(|position| self.parameters.get(position.checked_sub(1)?));
        let keyword = |word| Ok(vec![Token::make_keyword(word)]);
        match value {
            None => Err(Error::new(Code::Syntax, format!("parameter {placeholder} has no value"))
                .with_hint(format!("{} values were given", self.parameters.len()))),
            Some(Parameter::Null) => keyword("NULL"),
            Some(Parameter::Boolean(true)) => keyword("TRUE"),
            Some(Parameter::Boolean(false)) => keyword("FALSE"),
            Some(Parameter::Text(text)) => Ok(vec![Token::SingleQuotedString(text.clone())]),
            Some(Parameter::Number(number)) => Ok(match number.strip_prefix('-') {
                Some(digits) => {
                    let digits = Token::Number(digits.to_owned(), false);
                    vec![Token::LParen, Token::Minus, digits, Token::RParen]
                }
                None => vec![Token::Number(number.clone(), false)],
            }),
        }
    }
}

pub struct Parsed<'a> {
    pub statement: Statement,
    pub start: Option<Location>,
    pub text: &'a str,
}

impl<'a> Iterator for Script<'a> {
    type Item = Result<Parsed<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_cursor()?.and_then(|mut cursor| {
            let start = cursor.location();
            let statement = super::statement(&mut cursor).map_err(|error| error.at(start))?;
            cursor.expect_end()?;
            Ok(Parsed { statement, start, text: cursor.statement_text() })
        }))
    }
}

/// A line and column, with its offset in bytes.
#[derive(Clone, Copy)]
pub(super) struct Place {
    at: tokenizer::Location,
    pub offset: usize,
}

impl Place {
    pub fn advanced_to(mut self, text: &str, target: tokenizer::Location) -> Self {
        for character in text[self.offset..].chars() {
            if self.at >= target {
                break;
            }
            self.offset += character.len_utf8();
            self.at = match character {
                '\n' => tokenizer::Location::new(self.at.line + 1, 1),
                _ => tokenizer::Location::new(self.at.line, self.at.column + 1),
            };
        }
        self
    }
}

/// `a ->> SELECT ... FROM $1` becomes two statements, of which the second scans the first's result.
fn without_pipes(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    if tokens.iter().all(|next| next.token != Token::LongArrow) {
        return tokens;
    }
    let is_one_of = |token: Option<&TokenWithSpan>, keywords: [Keyword; 2]| matches!(token.map(|next| &next.token), Some(Token::Word(word)) if keywords.contains(&word.keyword));
    let (mut plain, mut is_piped) = (Vec::<TokenWithSpan>::new(), false);
    for (index, next) in tokens.iter().enumerate() {
        let mut later = tokens[index + 1..].iter().filter(|next| !is_blank(next));
        match &next.token {
            Token::LongArrow if is_one_of(later.next(), [Keyword::SELECT, Keyword::WITH]) => {
                is_piped = true;
                plain.push(TokenWithSpan::new(Token::SemiColon, next.span));
            }
            Token::Placeholder(name)
                if is_piped
                    && is_one_of(
                        plain.iter().rfind(|last| !is_blank(last)),
                        [Keyword::FROM, Keyword::JOIN],
                    )
                    && let Some(Ok(back)) = name.strip_prefix('$').map(str::parse::<u32>) =>
            {
                let scan = Tokenizer::new(
                    &Dialect,
                    &format!("TABLE(RESULT_SCAN(LAST_QUERY_ID(-{back})))"),
                )
                .tokenize()
                .unwrap_or_default();
                plain.extend(scan.into_iter().map(|token| TokenWithSpan::new(token, next.span)));
            }
            token => {
                is_piped &= *token != Token::SemiColon;
                plain.push(next.clone());
            }
        }
    }
    plain
}

/// The session variable that `$name` stands for.
pub(crate) fn variable_name(placeholder: &str) -> Option<String> {
    let name = placeholder.strip_prefix('$')?;
    name.starts_with(|first: char| !first.is_ascii_digit()).then(|| name.to_lowercase())
}

/// Whether `text` ends at a statement's semicolon, outside any string or comment.
pub fn is_complete(text: &str) -> bool {
    let tokens = Tokenizer::new(&Dialect, text).tokenize_with_location();
    tokens.is_ok_and(|tokens| {
        tokens.iter().rfind(|next| !is_blank(next)).is_some_and(|last| *last == Token::SemiColon)
    })
}

pub(super) fn is_blank(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

/// Bounds the depth of the tree that these tokens would make, before anything recurses on it.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    // For each open parenthesis: the chain that it interrupts, and the longest chain beside that.
    let mut outer: Vec<(usize, usize)> = Vec::new();
    let (mut chain, mut longest, mut combinators) = (0, 0, 0);
    for next in tokens.iter().filter(|next| !is_blank(next)) {
        match &next.token {
            Token::LParen => outer.push((std::mem::take(&mut chain), std::mem::take(&mut longest))),
            Token::RParen => {
                let inner = longest.max(chain);
                (chain, longest) = outer.pop().unwrap_or_default();
                chain = chain.max(inner) + 1;
            }
            Token::Comma => longest = longest.max(std::mem::take(&mut chain)),
            Token::Word(word) => {
                use Keyword::{EXCEPT, INTERSECT, JOIN, MINUS, UNION, WHEN};
                combinators +=
                    usize::from([UNION, EXCEPT, MINUS, INTERSECT, JOIN].contains(&word.keyword));
                if word.keyword == WHEN {
                    longest = longest.max(std::mem::take(&mut chain));
                }
                chain += 1;
            }
            _ => chain += 1,
        }
        if chain > MAX_CHAIN_TOKENS || combinators > MAX_JOINS_AND_SET_OPERATORS {
            return Err(Error::new(Code::TooComplex, "the statement is too complex")
                .with_hint("shorten its longest chain of operators, joins or unions".to_owned())
                .at(Location::of(next.span)));
        }
    }
    Ok(())
}
