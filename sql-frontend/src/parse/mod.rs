//! Text to statements. `sqlparser` reads queries and expressions; the rest is read here, so that
//! every clause is either understood or refused by name.

mod copy;
mod create;
mod cursor;
mod dialect;
mod dml;
mod script;

use cursor::Cursor;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
pub use script::{Parameter, Script, is_complete};

use crate::statement::{Copy, Definition, Drop, Explain, ObjectKind, Query, Statement};
use crate::{Code, Error, Name, Result};

/// Reads a stored query again.
pub fn query(text: &str) -> Result<Query> {
    whole(text, Cursor::query)
}

/// Reads a pipe's stored COPY statement again.
pub fn copy(text: &str) -> Result<Copy> {
    whole(text, |cursor| {
        cursor.expect("COPY INTO")?;
        copy::copy(cursor)
    })
}

/// Reads the body of a function, in which a query needs no parentheses.
pub(crate) fn expression(text: &str) -> Result<Expr> {
    whole(text, |cursor| match cursor.peek() != &Token::LParen && cursor.at_query() {
        true => cursor.query().map(Expr::Subquery),
        false => cursor.expression(),
    })
}

/// Reads `[database.][schema.]name`.
pub fn name(text: &str) -> Result<Name> {
    whole(text, Cursor::name)
}

fn whole<'a, T>(text: &'a str, read: impl FnOnce(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
    let empty = || Err(Error::new(Code::Syntax, "the text is empty"));
    let mut cursor = Script::new(text, &[]).next_cursor().unwrap_or_else(empty)?;
    let parsed = read(&mut cursor)?;
    cursor.expect_end()?;
    Ok(parsed)
}

fn statement(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.at_query() {
        Ok(Statement::Query(cursor.query()?))
    } else if cursor.eat("CREATE") {
        Ok(Statement::Create(create::create(cursor)?))
    } else if cursor.eat("INSERT") {
        dml::insert(cursor)
    } else if cursor.eat("UPDATE") {
        dml::update(cursor)
    } else if cursor.eat("DELETE") {
        dml::delete(cursor)
    } else if cursor.eat("TRUNCATE") {
        cursor.eat("TABLE");
        let if_exists = cursor.eat("IF EXISTS");
        Ok(Statement::Truncate { table: cursor.name()?, if_exists })
    } else if cursor.eat("COPY") {
        cursor.expect("INTO")?;
        Ok(Statement::Copy(copy::copy(cursor)?))
    } else if cursor.eat("DROP") {
        drop(cursor)
    } else if cursor.eat("ALTER") {
        alter(cursor)
    } else if cursor.eat("USE") {
        use_schema(cursor)
    } else if cursor.eat("EXPLAIN") {
        explain(cursor).map(Statement::Explain)
    } else if cursor.eat("SHOW") {
        show(cursor)
    } else if cursor.eat("DESCRIBE") || cursor.eat("DESC") {
        let _ = cursor.eat("TABLE") || cursor.eat("VIEW") || cursor.eat("DYNAMIC TABLE");
        Ok(Statement::Describe(cursor.name()?))
    } else {
        Err(cursor.unexpected())
    }
}

/// Reads the keywords of a kind of object, each followed by `suffix`.
fn object_kind(cursor: &mut Cursor, suffix: &str) -> Result<ObjectKind> {
    ObjectKind::ALL
        .into_iter()
        .find(|kind| cursor.eat(&format!("{}{suffix}", kind.keywords())))
        .ok_or_else(|| cursor.unexpected())
}

fn drop(cursor: &mut Cursor) -> Result<Statement> {
    let kind = object_kind(cursor, "")?;
    let if_exists = cursor.eat("IF EXISTS");
    let name = cursor.name()?;
    // A name has one function, so its parameters add nothing to it.
    if kind == ObjectKind::Function && *cursor.peek() == Token::LParen {
        cursor.parenthesised(|cursor| cursor.delegate(Parser::parse_data_type))?;
    }
    let restrict = !cursor.eat("CASCADE") && cursor.eat("RESTRICT");
    Ok(Statement::Drop(Drop { kind, name, if_exists, restrict }))
}

fn alter(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat("PIPE") {
        let if_exists = cursor.eat("IF EXISTS");
        let pipe = cursor.name()?;
        cursor.expect("REFRESH")?;
        return Ok(Statement::RefreshPipe { pipe, if_exists });
    }
    cursor.expect("DYNAMIC TABLE")?;
    let if_exists = cursor.eat("IF EXISTS");
    let tables = cursor.separated(Cursor::name)?;
    cursor.expect("REFRESH")?;
    Ok(Statement::RefreshDynamicTables { tables, if_exists })
}

fn use_schema(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat("SCHEMA") {
        return Ok(Statement::UseSchema(cursor.name()?));
    }
    let said_database = cursor.eat("DATABASE");
    let name = cursor.name()?;
    if said_database || name.parts.len() == 1 {
        Ok(Statement::UseDatabase(name))
    } else {
        Ok(Statement::UseSchema(name))
    }
}

fn explain(cursor: &mut Cursor) -> Result<Explain> {
    if cursor.at_query() {
        return Ok(Explain::Query(cursor.query()?));
    }
    if cursor.eat("DYNAMIC TABLE") {
        return Ok(Explain::DynamicTable(cursor.name()?));
    }
    cursor.expect("CREATE")?;
    match create::create(cursor)?.definition {
        Definition::DynamicTable(table) => Ok(Explain::Query(table.query.parsed)),
        other => Err(Error::unsupported(format!("EXPLAIN CREATE {}", other.kind().keywords()))),
    }
}

fn show(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat("REJECTED RECORDS") {
        return Ok(Statement::ShowRejectedRecords);
    }
    let kind =
        if cursor.eat("USER FUNCTIONS") { ObjectKind::Function } else { object_kind(cursor, "S")? };
    let like = if cursor.eat("LIKE") { Some(cursor.string()?) } else { None };
    Ok(Statement::Show { kind, like })
}
