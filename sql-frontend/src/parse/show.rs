//! SHOW, DESCRIBE and EXPLAIN.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Token;
use tidewell_types::{Error, Result};

use super::{Cursor, create, function_parameters, object_kind};
use crate::statement::{
    ConstraintKind, Definition, Explain, Explained, Functions, IntegrationKind, ObjectKind, Query,
    Show, ShowParts, ShowScope, Statement, TableParts,
};

const TABLE_PARTS: [(&str, TableParts); 5] = [
    ("COLUMNS", TableParts::Columns),
    ("PRIMARY KEYS", TableParts::Keys(ConstraintKind::PrimaryKey)),
    ("UNIQUE KEYS", TableParts::Keys(ConstraintKind::Unique)),
    ("IMPORTED KEYS", TableParts::Keys(ConstraintKind::ForeignKey)),
    ("EXPORTED KEYS", TableParts::ExportedKeys),
];

pub(super) fn show(cursor: &mut Cursor) -> Result<Statement> {
    if let Some(statement) = super::access::show(cursor)? {
        return Ok(statement);
    } else if cursor.eat("REJECTED RECORDS") {
        return Ok(Statement::ShowRejectedRecords);
    } else if cursor.eat("PARAMETERS") {
        return super::session::show(cursor);
    } else if cursor.eat("VARIABLES") {
        return Ok(Statement::ShowVariables);
    } else if cursor.eat("DYNAMIC TABLE REFRESH HISTORY") {
        return refresh_history(cursor);
    } else if cursor.eat("CREATE") {
        let (kind, mut name) = (object_kind(cursor, "")?, cursor.name()?);
        function_parameters(cursor, kind, &mut name)?;
        return Ok(Statement::ShowDefinition(kind, name));
    }
    cursor.eat("TERSE");
    if let Some((_, parts)) = TABLE_PARTS.iter().find(|(words, _)| cursor.eat(words)) {
        return table_parts(cursor, *parts).map(Statement::ShowParts);
    }
    let _ = cursor.is_word(1, "PROCEDURES") && cursor.eat("USER");
    let integration =
        IntegrationKind::ALL.into_iter().find(|kind| cursor.is_word(0, kind.keyword()));
    let only_external = cursor.is_word(0, "EXTERNAL");
    let functions = if cursor.eat("BUILTIN FUNCTIONS") {
        Functions::BuiltIn
    } else if cursor.eat("USER FUNCTIONS") {
        Functions::UserDefined
    } else {
        Functions::All
    };
    let kind = if functions != Functions::All {
        Some(ObjectKind::Function)
    } else if cursor.eat("OBJECTS") {
        None
    } else {
        Some(object_kind(cursor, "S")?)
    };
    let text_after =
        |cursor: &mut Cursor, words| cursor.eat(words).then(|| cursor.string()).transpose();
    Ok(Statement::Show(Show {
        kind,
        integration,
        only_external,
        functions,
        with_dropped: cursor.eat("HISTORY"),
        like: text_after(cursor, "LIKE")?,
        scope: scope(cursor)?,
        starts_with: text_after(cursor, "STARTS WITH")?,
        limit: cursor.eat("LIMIT").then(|| cursor.count()).transpose()?,
        after: text_after(cursor, "FROM")?,
    }))
}

fn table_parts(cursor: &mut Cursor, parts: TableParts) -> Result<ShowParts> {
    let like = cursor.eat("LIKE").then(|| cursor.string()).transpose()?;
    let is_of_many = ["ACCOUNT", "DATABASE", "SCHEMA"].iter().any(|word| cursor.is_word(1, word));
    if is_of_many || !(cursor.eat("IN") || cursor.eat("FROM")) {
        return Ok(ShowParts { parts, like, table: None, scope: scope(cursor)? });
    }
    let _ = (!cursor.has_only_a_name()).then(|| object_kind(cursor, ""));
    Ok(ShowParts { parts, like, table: Some(cursor.name()?), scope: ShowScope::Account })
}

fn scope(cursor: &mut Cursor) -> Result<ShowScope> {
    let optional_name = |cursor: &mut Cursor| {
        let is_absent =
            cursor.at_end() || cursor.is_word(0, "STARTS") || cursor.is_word(0, "LIMIT");
        (!is_absent).then(|| cursor.name()).transpose()
    };
    Ok(if !cursor.eat("IN") {
        ShowScope::Database(None)
    } else if cursor.eat("ACCOUNT") {
        ShowScope::Account
    } else if cursor.eat("DATABASE") {
        ShowScope::Database(optional_name(cursor)?)
    } else if cursor.eat("SCHEMA") {
        ShowScope::Schema(optional_name(cursor)?)
    } else {
        ShowScope::Either(cursor.name()?)
    })
}

/// ClickZetta's listing, which is a query of a table function.
fn refresh_history(cursor: &mut Cursor) -> Result<Statement> {
    let table = cursor.eat("FOR").then(|| cursor.name()).transpose()?;
    let argument = table.map(|name| super::quoted_text(&super::quoted_path(&name)));
    let filter: Option<ast::Expr> = cursor.eat("WHERE").then(|| cursor.expression()).transpose()?;
    let limit = cursor.eat("LIMIT").then(|| cursor.count()).transpose()?;
    let mut query = super::query(&format!(
        "SELECT * FROM TABLE(information_schema.refresh_jobs({})) ORDER BY start_time DESC {}",
        argument.unwrap_or_default(),
        limit.map(|count| format!("LIMIT {count}")).unwrap_or_default(),
    ))?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        select.selection = filter;
    }
    Ok(Statement::Query(query))
}

/// The query that reads a statement's result again.
fn result_scan(id: &ast::Expr) -> Result<Query> {
    let mut query = super::query("SELECT * FROM TABLE(information_schema.result_scan(NULL))")?;
    let _ = ast::visit_expressions_mut(&mut query, |value| match value {
        ast::Expr::Value(_) => ControlFlow::Break(std::mem::replace(value, id.clone())),
        _ => ControlFlow::Continue(()),
    });
    Ok(query)
}

pub(super) fn describe(cursor: &mut Cursor) -> Result<Statement> {
    if !cursor.has_only_a_name() && cursor.is_word(0, "RESULT") && cursor.eat("RESULT") {
        return result_scan(&cursor.expression()?).map(Statement::DescribeResult);
    }
    let kind = (!cursor.has_only_a_name()).then(|| object_kind(cursor, "").ok()).flatten();
    let _ = kind == Some(ObjectKind::Pipe) && !cursor.has_only_a_name() && cursor.eat("EXTENDED");
    let mut name = cursor.name()?;
    kind.map(|kind| function_parameters(cursor, kind, &mut name)).transpose()?;
    if kind == Some(ObjectKind::Table) && cursor.eat("TYPE") {
        cursor.expect_token(&Token::Eq)?;
        cursor.expect("COLUMNS")?;
    }
    let kind = kind.filter(|kind| !kind.has_rows() && *kind != ObjectKind::View);
    Ok(Statement::Describe { kind, name })
}

pub(super) fn explain(cursor: &mut Cursor) -> Result<Statement> {
    let analyzes = cursor.eat("ANALYZE");
    let subject = if cursor.at_query() {
        Explained::Query(cursor.query()?)
    } else if analyzes && !cursor.has_only_a_name() && cursor.eat("BATCH") {
        Explained::Batch(cursor.query()?)
    } else if cursor.eat("CREATE") {
        let create = create::create(cursor)?;
        match create.definition {
            Definition::DynamicTable(table) => Explained::Query(table.query.parsed),
            _ => {
                return Err(Error::unsupported(format!(
                    "EXPLAIN of this CREATE {}",
                    create.kind.keywords()
                )));
            }
        }
    } else if cursor.eat("DYNAMIC TABLE")
        || cursor.eat("MATERIALIZED VIEW")
        || cursor.has_only_a_name()
    {
        Explained::DynamicTable(cursor.name()?)
    } else {
        return Err(cursor.unexpected());
    };
    Ok(Statement::Explain(Explain { subject, analyzes }))
}
