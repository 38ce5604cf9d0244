//! The statements that change only the session: USE, SET, UNSET and those of transactions.

use datafusion::sql::sqlparser::tokenizer::Token;
use tidewell_types::Result;

use super::Cursor;
use super::settings::duration;
use crate::statement::{Assignment, Limit, Statement, Switch};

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
    if is_at_parameter(cursor) {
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
        let value = is_set.then(|| super::select_of([cursor.expression()?])).transpose()?;
        assignments.push(Assignment::Variable(name, value));
    }
    if is_set && is_list {
        cursor.expect_token(&Token::RParen)?;
    }
    Ok(Statement::Set(assignments))
}

pub(super) fn is_at_parameter(cursor: &Cursor) -> bool {
    let mut keywords =
        Limit::ALL.map(Limit::keyword).into_iter().chain(Switch::ALL.map(Switch::keyword));
    keywords.any(|keyword| cursor.is_word(0, keyword))
}

pub(super) fn parameter(cursor: &mut Cursor, is_set: bool) -> Result<Statement> {
    let assignment = if let Some(limit) =
        Limit::ALL.into_iter().find(|limit| cursor.eat(limit.keyword()))
    {
        let unit = if limit == Limit::StatementTimeout { " seconds" } else { "" };
        let read = |text: &str| duration(limit.keyword(), &format!("{text}{unit}"));
        Assignment::Limit(limit, value(cursor, is_set, read)?)
    } else if let Some(switch) = Switch::ALL.into_iter().find(|switch| cursor.eat(switch.keyword()))
    {
        Assignment::Switch(switch, value(cursor, is_set, |text| switch.value(text))?)
    } else {
        return Err(cursor.unexpected());
    };
    Ok(Statement::Set(vec![assignment]))
}

/// What follows a parameter's name. `None` gives it its default.
fn value<T>(
    cursor: &mut Cursor,
    is_set: bool,
    read: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    if is_set && !cursor.eat("TO") {
        cursor.expect_token(&Token::Eq)?;
    }
    let location = cursor.location();
    if !is_set || cursor.eat("DEFAULT") || cursor.eat("NULL") {
        return Ok(None);
    }
    read(&cursor.value()?).map(Some).map_err(|error| error.at(location))
}

/// Passes the word that may follow BEGIN, COMMIT or ROLLBACK.
pub(super) fn transaction_word(cursor: &mut Cursor, statement: Statement) -> Statement {
    let _ = cursor.eat("TRANSACTION") || cursor.eat("WORK");
    statement
}
