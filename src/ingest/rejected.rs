//! The log that keeps every record that a load did not turn into a row.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use tidewell_sql::{Column, ColumnType, ObjectName};

use crate::catalog::{Columns, Object, REJECTED_RECORDS};
use crate::error::Result;
use crate::storage::{Commit, Hidden, Store, Writer};

const BATCH_RECORDS: usize = 1024;
const BATCH_BYTES: usize = 16 << 20;

pub fn rejected_columns() -> Columns {
    let texts = ["table_name", "pipe_name", "source", "place", "reason"]
        .map(|name| (name, ColumnType::TEXT));
    let all = [
        &[("rejected_at", ColumnType::TimestampLtz)],
        &texts[..],
        &[("record", ColumnType::Binary)],
    ];
    let column =
        |(name, column_type): (&str, _)| Column { name: name.into(), column_type, nullable: true };
    Columns::new(all.concat().into_iter().map(column).collect())
}

/// The rejected records of one input.
pub struct Rejections<'a> {
    store: &'a Store,
    table: String,
    pipe: Option<String>,
    pub source: String,
    /// Place, reason and record.
    buffered: Vec<(Option<String>, String, Vec<u8>)>,
    buffered_bytes: usize,
    writer: Option<Writer<'a>>,
}

impl<'a> Rejections<'a> {
    pub fn new(store: &'a Store, table: &ObjectName, pipe: Option<&Object>, source: &str) -> Self {
        Self {
            store,
            table: table.to_string(),
            pipe: pipe.map(|pipe| pipe.path.to_string()),
            source: source.to_owned(),
            buffered: Vec::new(),
            buffered_bytes: 0,
            writer: None,
        }
    }

    pub fn push(&mut self, place: Option<String>, reason: String, record: Vec<u8>) -> Result<()> {
        self.buffered_bytes += record.len();
        self.buffered.push((place, reason, record));
        if self.buffered.len() >= BATCH_RECORDS || self.buffered_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self, commit: &mut Commit) -> Result<()> {
        self.flush()?;
        if let Some(writer) = self.writer {
            commit.append(REJECTED_RECORDS, writer.finish()?);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.buffered.is_empty() {
            return Ok(());
        }
        let (records, layout) = (std::mem::take(&mut self.buffered), rejected_columns().layout());
        self.buffered_bytes = 0;
        let times = TimestampMicrosecondArray::from_value(self.store.now() as i64, records.len());
        let same = |text: Option<&str>| Arc::new(StringArray::from(vec![text; records.len()]));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(times.with_data_type(layout.field(0).data_type().clone())),
            same(Some(&self.table)),
            same(self.pipe.as_deref()),
            same(Some(&self.source)),
            Arc::new(records.iter().map(|(place, ..)| place.as_ref()).collect::<StringArray>()),
            Arc::new(StringArray::from_iter_values(records.iter().map(|(_, reason, _)| reason))),
            Arc::new(BinaryArray::from_iter_values(records.iter().map(|(.., record)| record))),
        ];
        let writer = self.writer.get_or_insert_with(|| self.store.writer(&layout, Hidden::NONE));
        writer.push(RecordBatch::try_new(layout, columns)?)
    }
}
