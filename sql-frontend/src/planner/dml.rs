//! INSERT, UPDATE and DELETE, as queries for the rows that they add and remove.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, Ident, SelectItem, SetExpr, TableFactor};

use super::context::{ROW_ID, TARGET};
use super::{Planner, Resolved, Table, cast_syntax, check_width};
use crate::statement::{Change, Query};
use crate::{Code, ColumnType, Error, Location, Name, Result, parse, suggest};

impl Table {
    /// The positions of the named columns; of every column, if none is named.
    pub fn positions(&self, names: &[Name]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Ok((0..self.columns.len()).collect());
        }
        let mut positions = Vec::new();
        for name in names {
            let wanted = name.to_string();
            let position = self.position(&wanted).map_err(|error| error.at(name.location))?;
            if positions.contains(&position) {
                let message = format!("column {wanted} is named twice");
                return Err(Error::new(Code::DuplicateColumn, message).at(name.location));
            }
            positions.push(position);
        }
        Ok(positions)
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let names = || self.columns.iter().map(|column| column.name.as_str());
        names().position(|candidate| candidate == name).ok_or_else(|| {
            Error::new(Code::UndefinedColumn, format!("table {} has no column {name}", self.name))
                .with_hint(suggest(name, names()))
        })
    }
}

impl Planner<'_> {
    /// The rows that an INSERT adds, as values for the columns of `table` at `positions`.
    pub fn insert(
        &self,
        table: &Table,
        positions: &[usize],
        mut source: Query,
    ) -> Result<Resolved> {
        let types: Vec<ColumnType> = positions.iter().map(|p| stored_type(table, *p)).collect();
        // Each value is cast on its own: a type common to a column's values could lose digits.
        if let SetExpr::Values(values) = source.body.as_mut() {
            for row in &mut values.rows {
                let location = Location::of(row.opening_token.0.span);
                check_width(types.len(), row.content.len()).map_err(|error| error.at(location))?;
                let values = std::mem::take(&mut row.content).into_iter().zip(&types);
                row.content = values.map(|(value, to)| assigned(value, *to)).collect();
            }
        }
        let rows = self.resolve(source, None)?;
        check_width(types.len(), rows.plan.schema().fields().len())?;
        rows.cast_to(|index| Some(types[index]))
    }

    /// The rows that a change hits: their columns, their row id and, for an UPDATE, new columns.
    pub fn change(&self, table: &Arc<Table>, change: Change) -> Result<Resolved> {
        let alias = change.alias.unwrap_or_else(|| table.name.name.clone());
        let column = |name: &str| ast::Expr::CompoundIdentifier(vec![quoted(&alias), quoted(name)]);
        let old: Vec<ast::Expr> = table.columns.iter().map(|c| column(&c.name)).collect();
        let mut outputs = old.clone();
        outputs.push(column(ROW_ID));
        if let Some(assignments) = change.assignments {
            let (mut names, values): (Vec<Name>, Vec<ast::Expr>) = assignments.into_iter().unzip();
            for name in names.iter_mut().filter(|name| name.parts.len() == 2) {
                if name.parts[0] == alias {
                    name.parts.remove(0);
                }
            }
            let mut new = old;
            for (position, value) in table.positions(&names)?.into_iter().zip(values) {
                new[position] = assigned(value, stored_type(table, position));
            }
            outputs.extend(new);
        }

        let mut query = parse::query(&format!("SELECT 1 FROM \"{TARGET}\" AS t"))?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            let item = |(index, expr)| SelectItem::ExprWithAlias {
                expr,
                alias: quoted(&format!("${index}")),
            };
            select.projection = outputs.into_iter().enumerate().map(item).collect();
            select.selection = change.filter;
            if let TableFactor::Table { alias: Some(written), .. } = &mut select.from[0].relation {
                written.name = quoted(&alias);
            }
        }
        self.resolve(query, Some(table))?.cast_to(|_| None)
    }
}

/// Lengths are left to the writer, which can name the column that a value is too long for.
fn stored_type(table: &Table, position: usize) -> ColumnType {
    match table.columns[position].column_type {
        ColumnType::Varchar { .. } => ColumnType::TEXT,
        other => other,
    }
}

fn assigned(value: ast::Expr, to: ColumnType) -> ast::Expr {
    let is_default = matches!(&value, ast::Expr::Identifier(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT"));
    cast_syntax(if is_default { ast::Expr::value(ast::Value::Null) } else { value }, to)
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}
