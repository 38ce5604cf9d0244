//! The clauses of tasks and alerts, which CREATE and ALTER both give as settings.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tidewell_types::{Code, Error, Result};

use super::settings::Settings;
use super::split::is_word;
use super::{Cursor, Script, block};
use crate::statement::{ObjectKind, Setting, Statement};

/// Reads what follows the name in CREATE TASK.
pub(super) fn task(cursor: &mut Cursor, settings: &mut Settings) -> Result<()> {
    loop {
        let setting = if settings.take(cursor)? {
            continue;
        } else if cursor.eat("AFTER") {
            Setting::After { tasks: cursor.separated(Cursor::name)?, is_added: true }
        } else if cursor.eat("WHEN") {
            when(cursor)?
        } else {
            cursor.expect("AS")?;
            return body(cursor).map(|body| settings.list.push(body));
        };
        settings.list.push(setting);
    }
}

/// Reads what follows the name in CREATE ALERT.
pub(super) fn alert(cursor: &mut Cursor, settings: &mut Settings) -> Result<()> {
    while settings.take(cursor)? {}
    cursor.expect("IF")?;
    cursor.expect_token(&Token::LParen)?;
    settings.list.push(exists(cursor)?);
    cursor.expect_token(&Token::RParen)?;
    cursor.expect("THEN")?;
    body(cursor).map(|body| settings.list.push(body))
}

/// One of the changes that ALTER has only for a task or an alert, if one comes next.
pub(super) fn modification(cursor: &mut Cursor, kind: ObjectKind) -> Result<Option<Setting>> {
    let is_task = kind == ObjectKind::Task;
    Ok(Some(if cursor.eat(if is_task { "MODIFY AS" } else { "MODIFY ACTION" }) {
        body(cursor)?
    } else if !is_task {
        return cursor.eat("MODIFY CONDITION").then(|| exists(cursor)).transpose();
    } else if cursor.eat("MODIFY WHEN") {
        when(cursor)?
    } else if cursor.eat("REMOVE WHEN") {
        Setting::Condition(None)
    } else if cursor.eat("ADD AFTER") {
        Setting::After { tasks: cursor.separated(Cursor::name)?, is_added: true }
    } else if cursor.eat("REMOVE AFTER") {
        Setting::After { tasks: cursor.separated(Cursor::name)?, is_added: false }
    } else {
        return Ok(None);
    }))
}

fn when(cursor: &mut Cursor) -> Result<Setting> {
    Ok(Setting::Condition(Some(cursor.written(Cursor::expression)?.text)))
}

fn exists(cursor: &mut Cursor) -> Result<Setting> {
    cursor.expect("EXISTS")?;
    let location = cursor.location();
    let statement = block::checked(cursor.written(Cursor::enclosed_statement)?.parsed)?;
    match is_word(statement.tokens.first(), "SELECT WITH VALUES SHOW CALL")
        || statement.text.starts_with('(')
    {
        true => Ok(Setting::Condition(Some(statement.text))),
        false => {
            Err(Error::new(Code::Syntax, "an alert's condition must be a SELECT, SHOW or CALL")
                .at(location))
        }
    }
}

fn body(cursor: &mut Cursor) -> Result<Setting> {
    let location = cursor.location();
    let body = cursor.written_with_variables(|cursor| cursor.nested(super::statement))?;
    match body.parsed {
        Statement::Begin | Statement::Commit | Statement::Rollback => {
            let message = "the body must be one statement, or a block that holds the transaction";
            let hint = "write BEGIN BEGIN TRANSACTION; ... COMMIT; END".to_owned();
            Err(Error::new(Code::InvalidStatement, message).with_hint(hint).at(location))
        }
        _ => Ok(Setting::Body(body.text)),
    }
}

/// The streams that a task's WHEN asks SYSTEM$STREAM_HAS_DATA about.
pub fn watched_streams(condition: &str) -> Vec<String> {
    let tokens = Script::new(condition, &[])
        .flatten()
        .next()
        .map(|statement| statement.tokens)
        .unwrap_or_default();
    let stream = |call: &[TokenWithSpan]| match call {
        [name, _, argument] if is_word(Some(name), "SYSTEM$STREAM_HAS_DATA") => {
            match &argument.token {
                Token::SingleQuotedString(stream) => Some(stream.clone()),
                _ => None,
            }
        }
        _ => None,
    };
    tokens.windows(3).filter_map(stream).collect()
}
