//! COPY INTO, alone or inside a pipe.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Cursor;
use crate::statement::{Copy, CopySource, Matching, OnError, StageFiles};
use crate::{Code, Error, Result};

const OPTIONS: [&str; 6] =
    ["FILE_FORMAT", "MATCH_BY_COLUMN_NAME", "ON_ERROR", "PATTERN", "FILES", "FORCE"];
const MATCHINGS: [(&str, Matching); 3] = [
    ("CASE_INSENSITIVE", Matching::CaseInsensitive),
    ("CASE_SENSITIVE", Matching::CaseSensitive),
    ("NONE", Matching::Position),
];
const ON_ERRORS: [(&str, OnError); 3] = [
    ("CONTINUE", OnError::Continue),
    ("SKIP_FILE", OnError::SkipFile),
    ("ABORT_STATEMENT", OnError::AbortStatement),
];

/// Reads what follows `COPY INTO`.
pub(super) fn copy(cursor: &mut Cursor) -> Result<Copy> {
    let table = cursor.name()?;
    let lists_columns = *cursor.peek() == Token::LParen;
    let columns = if lists_columns { cursor.parenthesised(Cursor::name)? } else { Vec::new() };
    cursor.expect("FROM")?;
    let mut copy = Copy {
        table,
        columns,
        source: source(cursor)?,
        file_format: None,
        matching: Matching::Position,
        on_error: None,
        force: false,
    };
    let mut seen = BTreeSet::new();
    while let Some(option) = cursor.option(&OPTIONS, &mut seen)? {
        match (option, &mut copy.source) {
            ("FILE_FORMAT", _) => copy.file_format = Some(cursor.options()?),
            ("MATCH_BY_COLUMN_NAME", _) => copy.matching = cursor.choice(option, &MATCHINGS)?,
            ("ON_ERROR", _) => copy.on_error = Some(cursor.choice(option, &ON_ERRORS)?),
            ("PATTERN", CopySource::Stage(stage)) => stage.pattern = Some(cursor.string()?),
            ("FILES", CopySource::Stage(stage)) => {
                stage.files = Some(cursor.parenthesised(Cursor::string)?);
            }
            ("FORCE", CopySource::Stage(_)) => copy.force = cursor.boolean(option)?,
            _ => {
                let message = format!("option {option} is for files, not for Kafka");
                return Err(Error::new(Code::InvalidOption, message).at(cursor.location()));
            }
        }
    }
    Ok(copy)
}

fn source(cursor: &mut Cursor) -> Result<CopySource> {
    if cursor.eat("KAFKA") {
        return Ok(CopySource::Kafka(cursor.options()?));
    }
    let location = cursor.location();
    let reference = match cursor.peek() {
        Token::LParen => return Err(Error::unsupported("a SELECT inside COPY").at(location)),
        Token::SingleQuotedString(_) => cursor.string()?,
        _ => {
            cursor.expect_token(&Token::AtSign)?;
            format!("@{}", cursor.adjoining_text())
        }
    };
    let Some(reference) = reference.strip_prefix('@') else {
        return Err(Error::unsupported("COPY from a path")
            .with_hint("CREATE STAGE s URL = 'file:///path/', then COPY ... FROM @s".to_owned())
            .at(location));
    };
    let (stage, prefix) = reference.split_once('/').unwrap_or((reference, ""));
    let mut stage = super::name(stage).map_err(|_| {
        Error::new(Code::Syntax, format!("@{stage} is not the name of a stage")).at(location)
    })?;
    stage.location = location;
    let prefix = prefix.to_owned();
    Ok(CopySource::Stage(StageFiles { stage, prefix, pattern: None, files: None }))
}
