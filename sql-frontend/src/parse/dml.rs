//! INSERT, UPDATE, DELETE and MERGE.

use datafusion::sql::sqlparser::ast::{Expr, TableWithJoins};
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use tidewell_types::{Code, Error, Name, Result};

use super::Cursor;
use crate::statement::{
    Branch, Change, Clause, Insert, InsertMany, NewRow, Pairing, Query, RowAction, Statement,
};

pub(super) fn insert(cursor: &mut Cursor) -> Result<Statement> {
    let overwrites = cursor.eat("OVERWRITE");
    let takes_first = cursor.eat("FIRST");
    if takes_first || cursor.eat("ALL") {
        let branches = branches(cursor)?;
        return Ok(Statement::InsertMany(InsertMany {
            overwrites,
            takes_first,
            branches,
            source: source(cursor)?,
        }));
    }
    if !cursor.eat("INTO") && !overwrites {
        return Err(cursor.unexpected());
    }
    if overwrites {
        cursor.eat("TABLE");
    }
    let (table, columns) = (cursor.name()?, columns(cursor)?);
    Ok(Statement::Insert(Insert { table, columns, overwrites, source: source(cursor)? }))
}

fn columns(cursor: &mut Cursor) -> Result<Vec<Name>> {
    let is_listed = !cursor.at_query() && *cursor.peek() == Token::LParen;
    if is_listed { cursor.parenthesised(Cursor::name) } else { Ok(Vec::new()) }
}

fn source(cursor: &mut Cursor) -> Result<Query> {
    if cursor.at_query() { cursor.query() } else { Err(cursor.unexpected()) }
}

fn new_row(cursor: &mut Cursor) -> Result<NewRow> {
    let columns = columns(cursor)?;
    Ok(NewRow {
        columns,
        values: cursor
            .eat("VALUES")
            .then(|| cursor.parenthesised(Cursor::expression))
            .transpose()?,
    })
}

fn branches(cursor: &mut Cursor) -> Result<Vec<Branch>> {
    let branch = |cursor: &mut Cursor, condition| {
        let mut destinations = Vec::new();
        while cursor.eat("INTO") {
            destinations.push((cursor.name()?, new_row(cursor)?));
        }
        if destinations.is_empty() {
            Err(cursor.unexpected())
        } else {
            Ok(Branch { condition, destinations })
        }
    };
    let mut branches = Vec::new();
    while cursor.eat("WHEN") {
        let condition = cursor.expression()?;
        cursor.expect("THEN")?;
        branches.push(branch(cursor, Some(condition))?);
    }
    if branches.is_empty() || cursor.eat("ELSE") {
        branches.push(branch(cursor, None)?);
    }
    Ok(branches)
}

pub(super) fn update(cursor: &mut Cursor) -> Result<Statement> {
    let (table, alias) = target(cursor)?;
    let change = Change { alias, ..Change::of_all(table, assignments(cursor)?) };
    filtered(cursor, "FROM", change)
}

pub(super) fn delete(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect("FROM")?;
    let (table, alias) = target(cursor)?;
    filtered(cursor, "USING", Change { alias, ..Change::of_all(table, RowAction::Delete) })
}

pub(super) fn merge(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect("INTO")?;
    let (table, alias) = target(cursor)?;
    cursor.expect("USING")?;
    let sources = vec![TableWithJoins {
        relation: cursor.delegate(Parser::parse_table_factor)?,
        joins: Vec::new(),
    }];
    cursor.expect("ON")?;
    let (condition, mut clauses) = (Some(cursor.expression()?), Vec::<Clause>::new());
    cursor.expect("WHEN")?;
    while clauses.is_empty() || cursor.eat("WHEN") {
        let (location, clause) = (cursor.location(), clause(cursor)?);
        if clauses
            .iter()
            .any(|earlier| earlier.pairing == clause.pairing && earlier.condition.is_none())
        {
            let message = "this clause can never apply, since an earlier one has no condition";
            return Err(Error::new(Code::InvalidStatement, message).at(location));
        }
        clauses.push(clause);
    }
    Ok(Statement::Change(Box::new(Change {
        table,
        alias,
        sources,
        condition,
        clauses,
        is_merge: true,
    })))
}

fn clause(cursor: &mut Cursor) -> Result<Clause> {
    let pairings = [
        ("MATCHED", Pairing::Matched),
        ("NOT MATCHED BY SOURCE", Pairing::TargetOnly),
        ("NOT MATCHED BY TARGET", Pairing::SourceOnly),
        ("NOT MATCHED", Pairing::SourceOnly),
    ];
    let (_, pairing) = pairings
        .into_iter()
        .find(|(words, _)| cursor.eat(words))
        .ok_or_else(|| cursor.unexpected())?;
    let condition: Option<Expr> = cursor.eat("AND").then(|| cursor.expression()).transpose()?;
    cursor.expect("THEN")?;
    let action = if pairing == Pairing::SourceOnly {
        cursor.expect("INSERT")?;
        let row = new_row(cursor)?;
        if row.values.is_none() {
            return Err(cursor.unexpected());
        }
        RowAction::Insert(row)
    } else if cursor.eat("DELETE") {
        RowAction::Delete
    } else {
        cursor.expect("UPDATE")?;
        assignments(cursor)?
    };
    Ok(Clause { pairing, condition, action })
}

fn assignments(cursor: &mut Cursor) -> Result<RowAction> {
    cursor.expect("SET")?;
    cursor
        .separated(|cursor| {
            let column = cursor.name()?;
            cursor.expect_token(&Token::Eq)?;
            Ok((column, cursor.expression()?))
        })
        .map(RowAction::Update)
}

fn target(cursor: &mut Cursor) -> Result<(Name, Option<String>)> {
    let table = cursor.name()?;
    let is_alias =
        |keyword| !RESERVED_FOR_TABLE_ALIAS.contains(&keyword) && keyword != Keyword::FROM;
    let has_alias =
        cursor.eat("AS") || matches!(cursor.peek(), Token::Word(word) if is_alias(word.keyword));
    Ok((table, has_alias.then(|| cursor.identifier()).transpose()?))
}

fn filtered(cursor: &mut Cursor, before_sources: &str, mut change: Change) -> Result<Statement> {
    if cursor.eat(before_sources) {
        change.sources =
            cursor.separated(|cursor| cursor.delegate(Parser::parse_table_and_joins))?;
    }
    change.condition = cursor.eat("WHERE").then(|| cursor.expression()).transpose()?;
    Ok(Statement::Change(Box::new(change)))
}
