//! Rewrites the string literals that drivers put in a statement to Tidewell's dialect.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::StatementText;
use crate::functions::number_literal;
use crate::parse::quoted_text;
use crate::parse::split::is_word;

pub(super) fn requoted(statement: StatementText) -> String {
    let StatementText { text, tokens } = statement;
    let (mut spelled, mut place) = (String::new(), statement.origin());
    for (index, each) in tokens.iter().enumerate() {
        let (value, is_plain) = match &each.token {
            Token::SingleQuotedString(value) => (value, !value.contains('\\')),
            Token::EscapedStringLiteral(value)
            | Token::UnicodeStringLiteral(value)
            | Token::NationalStringLiteral(value) => (value, false),
            _ => continue,
        };
        let token = |ahead: usize| tokens.get(index + ahead).map(|next| &next.token);
        let is_cast_to =
            |types| token(1) == Some(&Token::DoubleColon) && is_word(tokens.get(index + 2), types);
        let (replacement, last) = match value.strip_prefix(r"\x") {
            Some(digits) if is_cast_to("BYTEA") => (quoted_text(digits), each),
            // Tidewell's cast would give a JSON string instead of parsing the text.
            _ if is_cast_to("JSON JSONB") => (format!("PARSE_JSON({})", quoted_text(value)), each),
            _ if is_cast_to("INTERVAL") => {
                (format!("(INTERVAL {})", quoted_text(value)), &tokens[index + 2])
            }
            // Tidewell's NUMERIC has scale 0 by default, so the cast would round the value.
            _ if is_cast_to("NUMERIC DECIMAL")
                && token(3) != Some(&Token::LParen)
                && number_literal(value).is_some() =>
            {
                (format!("({value})"), &tokens[index + 2])
            }
            _ if is_plain => continue,
            _ => (quoted_text(value), each),
        };
        let start = place.advanced_to(text, each.span.start);
        spelled += &text[place.offset..start.offset];
        spelled += &replacement;
        place = start.advanced_to(text, last.span.end);
    }
    spelled + &text[place.offset..]
}
