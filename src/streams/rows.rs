//! Changed rows, with the columns that each vendor describes a change by.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::SchemaRef;
use tidewell_types::{ColumnType, Result};

/// Rows that are all deleted, or all inserted.
#[derive(Clone)]
pub struct Changed {
    pub values: RecordBatch,
    pub is_insertion: bool,
    /// Whether each is half of an update.
    pub is_update: Vec<bool>,
    pub times: Vec<i64>,
    /// The row ids, or `None` if the reader did not ask for them.
    pub ids: Option<StringArray>,
}

impl Changed {
    pub fn into_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let (action, half) = if self.is_insertion {
            ("INSERT", "UPDATE_AFTER")
        } else {
            ("DELETE", "UPDATE_BEFORE")
        };
        let count = self.values.num_rows();
        let kinds = StringArray::from_iter_values(
            self.is_update.iter().map(|is_update| if *is_update { half } else { action }),
        );
        let instants = TimestampMicrosecondArray::from(self.times.clone())
            .with_data_type(ColumnType::TimestampLtz.arrow_type());
        let described: [ArrayRef; 6] = [
            Arc::new(StringArray::from_iter_values(std::iter::repeat_n(action, count))),
            Arc::new(BooleanArray::from(self.is_update)),
            Arc::new(self.ids.unwrap_or_else(|| StringArray::new_null(count))),
            Arc::new(kinds),
            Arc::new(Int64Array::from(self.times)),
            Arc::new(instants),
        ];
        Ok(RecordBatch::try_new(schema.clone(), [self.values.columns(), &described].concat())?)
    }
}
