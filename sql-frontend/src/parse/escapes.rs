//! The escapes `\ooo`, `\xhh` and `\uhhhh` in a string, which the tokenizer does not know.

use datafusion::sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Tokenizer};

use super::dialect::Dialect;
use super::script::Place;

pub(super) fn read_numbered_escapes(text: &str, tokens: &mut [TokenWithSpan]) {
    if !text.contains('\\') {
        return;
    }
    let mut place = Place::start(tokenizer::Location::new(1, 1));
    for each in tokens.iter_mut().filter(|each| matches!(each.token, Token::SingleQuotedString(_)))
    {
        let start = place.advanced_to(text, each.span.start);
        place = start.advanced_to(text, each.span.end);
        let spelled = spelled_out(&text[start.offset..place.offset]);
        if let Ok([token]) = Tokenizer::new(&Dialect, &spelled).tokenize().as_deref() {
            each.token = token.clone();
        }
    }
}

/// The same string with each numbered escape as its character.
fn spelled_out(mut source: &str) -> String {
    let mut spelled = String::new();
    while let Some((before, rest)) = source.split_once('\\') {
        spelled += before;
        let (digits, radix) = match rest.as_bytes().first() {
            Some(b'x') => (1..3, 16),
            Some(b'u') => (1..5, 16),
            _ => (0..3, 8),
        };
        let number = rest
            .get(digits.clone())
            .filter(|own| !own.starts_with('+'))
            .and_then(|own| u32::from_str_radix(own, radix).ok());
        let length = match number.and_then(char::from_u32) {
            Some(character) => {
                spelled.extend(
                    ['\\', '\'']
                        .contains(&character)
                        .then_some('\\')
                        .into_iter()
                        .chain([character]),
                );
                digits.end
            }
            None => {
                spelled.extend(['\\'].into_iter().chain(rest.chars().next()));
                rest.chars().next().map_or(0, char::len_utf8)
            }
        };
        source = &rest[length..];
    }
    spelled + source
}
