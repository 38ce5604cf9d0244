//! CREATE, for every kind of object.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Cursor, copy, object_kind};
use crate::statement::{
    ColumnDefinition, Create, Definition, DynamicTable, FunctionDefinition, IfExists, ObjectKind,
    RefreshMode, TargetLag,
};
use crate::{Code, ColumnType, Error, Result};

const REFRESH_MODES: [(&str, RefreshMode); 4] = [
    ("AUTO", RefreshMode::Auto),
    ("INCREMENTAL", RefreshMode::Incremental),
    ("ADAPTIVE", RefreshMode::Incremental),
    ("FULL", RefreshMode::Full),
];

/// Reads what follows `CREATE`.
pub(super) fn create(cursor: &mut Cursor) -> Result<Create> {
    let or_replace = cursor.eat("OR REPLACE");
    let kind = object_kind(cursor, "")?;
    let location = cursor.location();
    let if_exists = match (or_replace, cursor.eat("IF NOT EXISTS")) {
        (false, false) => IfExists::Fail,
        (false, true) => IfExists::Keep,
        (true, false) => IfExists::Replace,
        (true, true) => {
            let message = "OR REPLACE and IF NOT EXISTS cannot be used together";
            return Err(Error::new(Code::Syntax, message).at(location));
        }
    };
    let name = cursor.name()?;
    let mut body = Body { cursor, seen: BTreeSet::new(), comment: None };
    let definition = match kind {
        ObjectKind::Database => body.option(&[]).map(|_| Definition::Database)?,
        ObjectKind::Schema => body.option(&[]).map(|_| Definition::Schema)?,
        ObjectKind::Table => body.table()?,
        ObjectKind::View => body.view()?,
        ObjectKind::DynamicTable => body.dynamic_table()?,
        ObjectKind::Stage => body.stage()?,
        ObjectKind::Pipe => body.pipe()?,
        ObjectKind::Function => body.function()?,
    };
    Ok(Create { name, if_exists, comment: body.comment, definition })
}

/// What follows the name in a CREATE statement.
struct Body<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    seen: BTreeSet<&'static str>,
    comment: Option<String>,
}

impl Body<'_, '_> {
    /// The next of these options, taking the COMMENT that any object may have on the way.
    fn option(&mut self, names: &[&'static str]) -> Result<Option<&'static str>> {
        loop {
            match self.cursor.option(&[names, &["COMMENT"]].concat(), &mut self.seen)? {
                Some("COMMENT") => self.comment = Some(self.cursor.string()?),
                other => return Ok(other),
            }
        }
    }

    fn columns(&mut self) -> Result<Vec<ColumnDefinition>> {
        match self.cursor.peek() {
            Token::LParen => self.cursor.parenthesised(column),
            _ => Ok(Vec::new()),
        }
    }

    fn table(&mut self) -> Result<Definition> {
        let columns = self.columns()?;
        let mut append_only = false;
        while let Some(option) = self.option(&["APPEND_ONLY"])? {
            append_only = self.cursor.boolean(option)?;
        }
        let query = if self.cursor.eat("AS") { Some(self.cursor.query()?) } else { None };
        if columns.is_empty() && query.is_none() {
            self.cursor.expect_token(&Token::LParen)?;
        }
        Ok(Definition::Table { columns, query, append_only })
    }

    fn view(&mut self) -> Result<Definition> {
        let columns = self.columns()?;
        if let Some(typed) = columns.iter().find(|c| c.column_type.is_some() || !c.nullable) {
            return Err(Error::unsupported("a type on a view's column").at(typed.location));
        }
        self.option(&[])?;
        self.cursor.expect("AS")?;
        Ok(Definition::View { columns, query: self.cursor.written(Cursor::query)? })
    }

    fn dynamic_table(&mut self) -> Result<Definition> {
        let columns = self.columns()?;
        if let Some(constrained) = columns.iter().find(|column| !column.nullable) {
            return Err(Error::unsupported("NOT NULL on a dynamic table").at(constrained.location));
        }
        let mut target_lag = parse_target_lag("1 minute")?;
        let (mut warehouse, mut refresh_mode) = (None, RefreshMode::Auto);
        let options = ["TARGET_LAG", "WAREHOUSE", "REFRESH_MODE", "INITIALIZE"];
        while let Some(option) = self.option(&options)? {
            let cursor = &mut *self.cursor;
            let location = cursor.location();
            match option {
                "TARGET_LAG" => {
                    target_lag = parse_target_lag(&cursor.value()?).map_err(|e| e.at(location))?;
                }
                "WAREHOUSE" => warehouse = Some(cursor.value()?.to_lowercase()),
                "REFRESH_MODE" => refresh_mode = cursor.choice(option, &REFRESH_MODES)?,
                _ => cursor.choice(option, &[("ON_CREATE", ())])?,
            }
        }
        self.cursor.expect("AS")?;
        let query = self.cursor.written(Cursor::query)?;
        Ok(Definition::DynamicTable(DynamicTable {
            columns,
            target_lag,
            warehouse,
            refresh_mode,
            query,
        }))
    }

    fn function(&mut self) -> Result<Definition> {
        let parameters =
            self.cursor.parenthesised(|cursor| Ok((cursor.identifier()?, column_type(cursor)?)))?;
        self.cursor.expect("RETURNS")?;
        if self.cursor.eat("TABLE") {
            return Err(
                Error::unsupported("a function that returns a table").at(self.cursor.location())
            );
        }
        let (returns, mut is_strict, mut body) = (column_type(self.cursor)?, false, None);
        // The body is written into each query, which shows whether it is volatile.
        let plain = [
            "LANGUAGE SQL",
            "IMMUTABLE",
            "STABLE",
            "VOLATILE",
            "MEMOIZABLE",
            "CALLED ON NULL INPUT",
            "NULL",
        ];
        loop {
            self.option(&[])?;
            if self.cursor.eat("STRICT") || self.cursor.eat("RETURNS NULL ON NULL INPUT") {
                is_strict = true;
            } else if body.is_none() && self.cursor.eat("AS") {
                body = Some(self.cursor.string()?);
            } else if !plain.iter().any(|words| self.cursor.eat(words)) {
                let body = body.ok_or_else(|| self.cursor.unexpected())?;
                return Ok(Definition::Function(FunctionDefinition {
                    parameters,
                    returns,
                    body,
                    is_strict,
                }));
            }
        }
    }

    fn stage(&mut self) -> Result<Definition> {
        let (mut url, mut file_format) = (None, None);
        while let Some(option) = self.option(&["URL", "FILE_FORMAT"])? {
            match option {
                "URL" => url = Some(self.cursor.string()?),
                _ => file_format = Some(self.cursor.options()?),
            }
        }
        self.cursor.expect_end()?;
        let url = url.ok_or_else(|| {
            Error::unsupported("a stage without a URL")
                .with_hint("add URL = 'file:///path/to/directory/'".to_owned())
        })?;
        Ok(Definition::Stage { url, file_format })
    }

    fn pipe(&mut self) -> Result<Definition> {
        let mut auto_ingest = false;
        while let Some(option) = self.option(&["AUTO_INGEST"])? {
            auto_ingest = self.cursor.boolean(option)?;
        }
        self.cursor.expect("AS")?;
        let in_parentheses = self.cursor.eat_token(&Token::LParen);
        let copy = self.cursor.written(|cursor| {
            cursor.expect("COPY INTO")?;
            copy::copy(cursor)
        })?;
        if in_parentheses {
            self.cursor.expect_token(&Token::RParen)?;
        }
        Ok(Definition::Pipe { auto_ingest, copy })
    }
}

fn column(cursor: &mut Cursor) -> Result<ColumnDefinition> {
    let location = cursor.location();
    for constraint in ["PRIMARY KEY", "FOREIGN KEY", "UNIQUE", "CONSTRAINT", "CHECK"] {
        if cursor.eat(constraint) {
            return Err(Error::unsupported(constraint).at(location));
        }
    }
    let name = cursor.identifier()?;
    let is_typed = !matches!(cursor.peek(), Token::Comma | Token::RParen);
    let column_type = is_typed.then(|| column_type(cursor)).transpose()?;
    let nullable = cursor.eat("NULL") || !cursor.eat("NOT NULL");
    Ok(ColumnDefinition { name, location, column_type, nullable })
}

fn column_type(cursor: &mut Cursor) -> Result<ColumnType> {
    let location = cursor.location();
    ColumnType::from_sql(&cursor.delegate(Parser::parse_data_type)?)
        .map_err(|error| error.at(location))
}

fn parse_target_lag(text: &str) -> Result<TargetLag> {
    if text.eq_ignore_ascii_case("DOWNSTREAM") {
        return Ok(TargetLag::Downstream);
    }
    let text = text.trim();
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit());
    let count: Option<u32> = text[..text.len() - unit.len()].parse().ok();
    let unit = match unit.trim().to_lowercase().as_str() {
        "ms" | "millisecond" | "milliseconds" => Some(Duration::from_millis(1)),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(Duration::from_secs(1)),
        "min" | "mins" | "minute" | "minutes" => Some(Duration::from_mins(1)),
        "h" | "hour" | "hours" => Some(Duration::from_hours(1)),
        "day" | "days" => Some(Duration::from_hours(24)),
        _ => None,
    };
    match (count, unit) {
        (Some(count), Some(unit)) => Ok(TargetLag::Within { lag: unit * count, text: text.into() }),
        _ => Err(Error::new(Code::InvalidOption, format!("TARGET_LAG '{text}' is not a duration"))
            .with_hint(
                "write a whole number of milliseconds, seconds, minutes, hours or days in quotes, \
                 as in '30 seconds', or DOWNSTREAM"
                    .to_owned(),
            )),
    }
}
