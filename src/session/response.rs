//! What a statement answers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use tidewell_connectors::encode::cell_text;
use tidewell_sql::{Column, ColumnType, arrow_schema};

use crate::error::Result;
use crate::storage::{Batches, Timestamp};

/// The rows are computed as they are taken.
pub struct Response {
    pub columns: Vec<Column>,
    pub batches: Batches,
    pub timestamp: Timestamp,
    pub rows_affected: Option<u64>,
    pub notices: Vec<String>,
}

impl Response {
    pub fn done(timestamp: Timestamp) -> Self {
        Self::rows(Vec::new(), Box::new(std::iter::empty()), timestamp)
    }

    pub fn rows(columns: Vec<Column>, batches: Batches, timestamp: Timestamp) -> Self {
        Self { columns, batches, timestamp, rows_affected: None, notices: Vec::new() }
    }

    pub fn affecting(self, rows: u64) -> Self {
        Self { rows_affected: Some(rows), ..self }
    }

    pub fn noting(mut self, notices: impl IntoIterator<Item = String>) -> Self {
        self.notices.extend(notices);
        self
    }
}

/// Builds a small result a column at a time, with a row for each item.
pub struct Listing<'a, T> {
    items: &'a [T],
    columns: Vec<(Column, ArrayRef)>,
}

impl<'a, T> Listing<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    pub fn text<V: Into<Option<String>>>(self, name: &str, value: impl Fn(&T) -> V) -> Self {
        let values: StringArray = self.items.iter().map(|item| value(item).into()).collect();
        self.with(name, ColumnType::TEXT, Arc::new(values))
    }

    pub fn count<V: Into<Option<u64>>>(self, name: &str, value: impl Fn(&T) -> V) -> Self {
        let values: Int64Array = self.integers(value).collect();
        self.with(name, ColumnType::Int, Arc::new(values))
    }

    pub fn time<V: Into<Option<Timestamp>>>(self, name: &str, value: impl Fn(&T) -> V) -> Self {
        let values: TimestampMicrosecondArray = self.integers(value).collect();
        let values = values.with_data_type(ColumnType::TimestampLtz.arrow_type());
        self.with(name, ColumnType::TimestampLtz, Arc::new(values))
    }

    pub fn finish(self, timestamp: Timestamp) -> Result<Response> {
        let (columns, arrays): (Vec<_>, Vec<_>) = self.columns.into_iter().unzip();
        let batch = RecordBatch::try_new(arrow_schema(&columns), arrays)?;
        Ok(Response::rows(columns, Box::new(std::iter::once(Ok(batch))), timestamp))
    }

    fn integers<V: Into<Option<u64>>>(
        &self,
        value: impl Fn(&T) -> V,
    ) -> impl Iterator<Item = Option<i64>> {
        self.items.iter().map(move |item| value(item).into().map(|value| value as i64))
    }

    fn with(mut self, name: &str, column_type: ColumnType, values: ArrayRef) -> Self {
        self.columns.push((Column { name: name.to_owned(), column_type, nullable: true }, values));
        self
    }
}

/// The whole result of one statement, with values spelled as the HTTP API spells them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// The names of the columns.
    pub columns: Vec<String>,
    /// `None` is NULL.
    pub rows: Vec<Vec<Option<String>>>,
    /// The time that the statement read or committed at, in microseconds since the Unix epoch.
    pub timestamp: u64,
    /// How many rows a statement that changes a table inserted, updated or deleted.
    pub rows_affected: Option<u64>,
    /// What else the user should know.
    pub notices: Vec<String>,
}

impl Output {
    pub(super) fn collect(response: Response) -> Result<Self> {
        let Response { columns, batches, timestamp, rows_affected, notices } = response;
        let mut rows = Vec::new();
        for batch in batches {
            let batch = batch?;
            for row in 0..batch.num_rows() {
                let cells = batch.columns().iter().map(|column| cell_text(column, row));
                rows.push(cells.collect::<Result<_, _>>()?);
            }
        }
        let columns = columns.into_iter().map(|column| column.name).collect();
        Ok(Self { columns, rows, timestamp, rows_affected, notices })
    }
}
