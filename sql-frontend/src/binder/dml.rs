//! INSERT, UPDATE and DELETE, as queries for the rows that they add and remove.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, SetExpr};

use super::scope::Scope;
use super::{Binder, Bound, Table, at, check_width};
use crate::relation::Relation;
use crate::scalar::Scalar;
use crate::statement::{Change, Query};
use crate::{Code, ColumnType, Error, Name, Resolved, Result, suggest};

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

impl Binder<'_> {
    /// The rows that an INSERT adds, as values for the columns of `table` at `positions`. Lengths
    /// are left to the writer, which can name the column that a value is too long for.
    pub fn insert(
        mut self,
        table: &Table,
        positions: &[usize],
        source: &Query,
    ) -> Result<Resolved> {
        let types: Vec<DataType> = positions
            .iter()
            .map(|position| table.columns[*position].column_type.arrow_type())
            .collect();
        let is_plain = source.with.is_none()
            && source.order_by.is_none()
            && source.limit_clause.is_none()
            && source.fetch.is_none();
        let rows = match source.body.as_ref() {
            SetExpr::Values(values) if is_plain => self.bind_values(values, Some(&types))?,
            _ => self.bind_query(source)?,
        };
        check_width(types.len(), rows.outputs.len())?;
        self.finish(rows, &types.iter().map(ColumnType::holding).collect::<Vec<_>>())
    }

    /// The rows that a change hits: their columns, their row id and, for an UPDATE, new columns.
    pub fn change(mut self, table: &Arc<Table>, change: &Change) -> Result<Resolved> {
        let (mut source, row_id) =
            (self.scan(table), self.columns.fresh("row id", DataType::Int64));
        let alias = change.alias.as_ref().unwrap_or(&table.name.name);
        source.names.iter_mut().for_each(|named| named.table = vec![alias.clone()]);
        if let Relation::Scan { columns, .. } = &mut source.relation {
            columns.push((row_id, table.columns.len()));
        }
        let old: Vec<Scalar> = source.names.iter().map(|named| named.value.clone()).collect();
        let mut values = [old.clone(), vec![self.columns.scalar(row_id)]].concat();
        let (relation, values) = self.scoped(Scope::of(source.names), |binder| {
            if let Some(assignments) = &change.assignments {
                let unqualified = |(name, _): &(Name, _)| Name {
                    parts: name.parts
                        [usize::from(name.parts.len() == 2 && name.parts[0] == *alias)..]
                        .to_vec(),
                    ..*name
                };
                let mut new = old;
                for (position, (_, value)) in table
                    .positions(&assignments.iter().map(unqualified).collect::<Vec<_>>())?
                    .into_iter()
                    .zip(assignments)
                {
                    new[position] = binder.assigned(value, &new[position].data_type())?;
                }
                values.extend(new);
            }
            let filter = change
                .filter
                .as_ref()
                .map_or(Ok(Scalar::constant(true)), |filter| binder.bind_condition(filter))?;
            let hit = binder.filter(source.relation, filter)?;
            binder.provide(hit, &values)
        })?;
        let outputs: Vec<_> =
            values.into_iter().map(|value| (self.columns.holding(&value), value)).collect();
        let names = outputs.iter().map(|(column, _)| (String::new(), *column)).collect();
        self.finish(
            Bound { relation: relation.project(outputs), outputs: names, order: Vec::new() },
            &[],
        )
    }

    pub(super) fn assigned(&mut self, value: &ast::Expr, to: &DataType) -> Result<Scalar> {
        match value {
            ast::Expr::Identifier(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT") =>
            {
                Ok(Scalar::null(to))
            }
            _ => self.bind(value)?.cast(to).map_err(at(value)),
        }
    }
}
