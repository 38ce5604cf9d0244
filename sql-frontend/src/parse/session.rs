//! The statements that change only the session: USE, SET, UNSET and those of transactions.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Cursor;
use super::settings::duration;
use crate::Result;
use crate::statement::{Assignment, Limit, Statement};

pub(super) fn use_schema(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat("SCHEMA") {
        return Ok(Statement::UseSchema(cursor.name()?));
    } else if !cursor.has_only_a_name() && (cursor.eat("WAREHOUSE") || cursor.eat("VCLUSTER")) {
        let name = cursor.name()?;
        return Ok(Statement::UseWarehouse(name.as_single("warehouse")?.to_lowercase()));
    }
    let said_database = cursor.eat("DATABASE");
    let name = cursor.name()?;
    if said_database || name.parts.len() == 1 {
        Ok(Statement::UseDatabase(name))
    } else {
        Ok(Statement::UseSchema(name))
    }
}

/// Reads what follows `SET`, or `UNSET` if not `is_set`.
pub(super) fn assignment(cursor: &mut Cursor, is_set: bool) -> Result<Statement> {
    if Limit::ALL.iter().any(|limit| cursor.is_word(0, limit.keyword())) {
        return parameter(cursor, is_set);
    }
    let is_list = *cursor.peek() == Token::LParen;
    let names = if is_list {
        cursor.parenthesised(Cursor::identifier)?
    } else {
        vec![cursor.identifier()?]
    };
    let mut assignments = Vec::new();
    if is_set {
        cursor.expect_token(&Token::Eq)?;
    }
    if is_set && is_list {
        cursor.expect_token(&Token::LParen)?;
    }
    for name in names {
        if is_set && !assignments.is_empty() {
            cursor.expect_token(&Token::Comma)?;
        }
        let value = is_set.then(|| super::selecting([cursor.expression()?])).transpose()?;
        assignments.push(Assignment::Variable(name, value));
    }
    if is_set && is_list {
        cursor.expect_token(&Token::RParen)?;
    }
    Ok(Statement::Set(assignments))
}

pub(super) fn parameter(cursor: &mut Cursor, is_set: bool) -> Result<Statement> {
    let parameter = Limit::ALL
        .into_iter()
        .find(|limit| cursor.eat(limit.keyword()))
        .ok_or_else(|| cursor.unexpected())?;
    if is_set && !cursor.eat("TO") {
        cursor.expect_token(&Token::Eq)?;
    }
    let location = cursor.location();
    let limit = match is_set && !cursor.eat("DEFAULT") && !cursor.eat("NULL") {
        true => {
            let unit = if parameter == Limit::StatementTimeout { " seconds" } else { "" };
            Some(
                duration(parameter.keyword(), &(cursor.value()? + unit))
                    .map_err(|error| error.at(location))?,
            )
        }
        false => None,
    };
    Ok(Statement::Set(vec![Assignment::Limit(parameter, limit)]))
}

/// Passes the word that may follow BEGIN, COMMIT or ROLLBACK.
pub(super) fn transaction_word(cursor: &mut Cursor, statement: Statement) -> Statement {
    let _ = cursor.eat("TRANSACTION") || cursor.eat("WORK");
    statement
}
