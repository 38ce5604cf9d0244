//! INSERT, UPDATE and DELETE.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Cursor;
use crate::Result;
use crate::statement::{Change, Insert, Statement};

pub(super) fn insert(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect("INTO")?;
    let table = cursor.name()?;
    let lists_columns = !cursor.at_query() && *cursor.peek() == Token::LParen;
    let columns = if lists_columns { cursor.parenthesised(Cursor::name)? } else { Vec::new() };
    if !cursor.at_query() {
        return Err(cursor.unexpected());
    }
    Ok(Statement::Insert(Insert { table, columns, source: cursor.query()? }))
}

pub(super) fn update(cursor: &mut Cursor) -> Result<Statement> {
    let mut change = target(cursor)?;
    cursor.expect("SET")?;
    change.assignments = Some(cursor.separated(|cursor| {
        let column = cursor.name()?;
        cursor.expect_token(&Token::Eq)?;
        Ok((column, cursor.expression()?))
    })?);
    filtered(cursor, change)
}

pub(super) fn delete(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect("FROM")?;
    let change = target(cursor)?;
    filtered(cursor, change)
}

fn target(cursor: &mut Cursor) -> Result<Change> {
    let table = cursor.name()?;
    let has_alias = cursor.eat("AS")
        || matches!(cursor.peek(), Token::Word(word) if word.keyword == Keyword::NoKeyword);
    let alias = if has_alias { Some(cursor.identifier()?) } else { None };
    Ok(Change { table, alias, assignments: None, filter: None })
}

fn filtered(cursor: &mut Cursor, mut change: Change) -> Result<Statement> {
    if cursor.eat("WHERE") {
        change.filter = Some(cursor.expression()?);
    }
    Ok(Statement::Change(Box::new(change)))
}
