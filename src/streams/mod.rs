//! A table's changes as rows, and the streams that are bookmarks among them.
//!
//! A table's changes are netted by [row id](by_id). A dynamic table's rows have no ids, so its changes
//! are netted [by value](by_value), and so is the step from one table to another that takes its name.

mod bookmark;
mod by_id;
mod by_value;
mod rows;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
pub use bookmark::{Offset, Position};
use tidewell_sql::binder::{CHANGE_COLUMNS, Origin, Table};
use tidewell_sql::{Column, arrow_schema};

use crate::catalog::{Object, State};
use crate::error::Result;
use crate::storage::{Batches, Contents, Hidden, Log, Rows, Timestamp};

/// Some of a table's changes, which can be read any number of times.
#[derive(Clone)]
pub struct Changes {
    table: Arc<Object>,
    log: Arc<Log>,
    start: Start,
    through: Timestamp,
    append_only: bool,
    /// The columns that a dynamic table's plan proves to tell its rows apart.
    key: Option<Vec<usize>>,
}

#[derive(Clone)]
pub enum Start {
    /// From no rows at all.
    Nothing,
    After(Timestamp),
    /// From another table with the same columns, as it was at a time.
    Predecessor(Arc<Object>, Arc<Log>, Timestamp),
}

impl Changes {
    pub fn new(
        table: &Arc<Object>,
        (start, through): (Start, Timestamp),
        append_only: bool,
        state: &State,
    ) -> Result<Self> {
        if append_only && table.kind().is_dynamic() {
            return Err(tidewell_sql::Error::unsupported(format!(
                "reading only the insertions into {table}"
            ))
            .into());
        }
        let plan = table.as_dynamic_table().and_then(|table| {
            state
                .resolve(table)
                .ok()
                .filter(|query| query.columns == table.columns.list)?
                .lowered()
                .ok()
        });
        Ok(Self {
            table: table.clone(),
            log: state.snapshot.log(table.id)?.clone(),
            start,
            through,
            append_only,
            key: plan.and_then(|plan| plan.unique_key()),
        })
    }

    /// As the binder sees them: the table's columns, and then those that describe a change.
    pub fn into_table(self, state: &State) -> Result<Table> {
        let source = state.table(&self.table, None)?;
        let described = CHANGE_COLUMNS.map(|(name, column_type)| Column {
            name: name.to_owned(),
            column_type,
            nullable: true,
        });
        let columns = [&source.columns[..], &described].concat();
        let (schema, row_id) = (arrow_schema(&columns), source.columns.len() + 2);
        let generate = move |wanted: &[usize]| {
            let (schema, has_ids) = (schema.clone(), wanted.contains(&row_id));
            let changes =
                self.read(has_ids).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            Box::new(changes.map(move |changes| {
                changes
                    .and_then(|changes| changes.into_batch(&schema))
                    .map_err(|error| error.detail)
            })) as _
        };
        // Changes are taken to be few, whatever the size of their table.
        Ok(Table::generated(
            source.name.clone(),
            columns,
            source.rows.min(1000),
            Origin::Generated(Arc::new(generate)),
        ))
    }

    pub fn is_empty(&self) -> Result<bool> {
        for changes in self.read(false)? {
            if changes?.values.num_rows() > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// All deletions come before all insertions.
    fn read(&self, has_ids: bool) -> Result<Batches<rows::Changed>> {
        let (layout, through) = (layout(&self.table), self.through);
        match (&self.start, self.table.kind().is_dynamic()) {
            (Start::Nothing, false) => {
                Ok(by_id::inserted(contents(&self.table, &self.log, through)?, through, has_ids))
            }
            (Start::After(after), false) if self.append_only => {
                by_id::appended(self.log.changes_between(*after, through), &layout, has_ids)
            }
            (Start::After(after), false) => {
                by_id::netted(self.log.changes_between(*after, through), &layout, has_ids)
            }
            (Start::Nothing, true) => {
                by_value::netted(contents(&self.table, &self.log, through)?, None, self, has_ids)
            }
            (Start::After(after), true) => {
                let own = layout.clone();
                let changes = self
                    .log
                    .changes_between(*after, through)
                    .into_iter()
                    .flat_map(move |part| part.read(&own, Hidden::DIFFS));
                by_value::netted(
                    Box::new(changes),
                    Some(&|| contents(&self.table, &self.log, *after)),
                    self,
                    has_ids,
                )
            }
            (Start::Predecessor(old, log, time), _) => {
                let negated = contents(old, log, *time)?.map(|rows| {
                    rows.map(|rows| Rows {
                        diffs: Some(vec![-1; rows.batch.num_rows()].into()),
                        ..rows
                    })
                });
                by_value::netted(
                    Box::new(negated.chain(contents(&self.table, &self.log, through)?)),
                    Some(&|| contents(old, log, *time)),
                    self,
                    has_ids,
                )
            }
        }
    }
}

fn layout(table: &Object) -> SchemaRef {
    table.columns().expect("a table has columns").layout()
}

fn contents(table: &Object, log: &Log, time: Timestamp) -> Result<Batches<Rows>> {
    let (layout, has_ids) = (layout(table), !table.kind().is_dynamic());
    let contents = Contents::new(log.parts_at(time), &layout, has_ids, Default::default())?;
    Ok(contents.read(&(0..layout.fields().len()).collect::<Vec<_>>(), has_ids, (0, 1)))
}

fn has_rows(table: &Object, log: &Log, time: Timestamp) -> Result<bool> {
    for rows in contents(table, log, time)? {
        if rows?.batch.num_rows() > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
