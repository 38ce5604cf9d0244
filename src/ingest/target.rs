//! Some of a table's columns, as the destination of rows, and the values that the others get.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, cast_with_options, is_null};
use arrow::datatypes::SchemaRef;
use tidewell_connectors::{DroppedFields, TargetColumn};
use tidewell_sql::binder::{RowExpression, Table};
use tidewell_sql::statement::ColumnDefault;
use tidewell_storage::Store;
use tidewell_types::size::{BATCH_BYTES, is_unbounded};
use tidewell_types::{Code, Column, Error, Result};

use crate::catalog::{CatalogSnapshot, Object};

pub struct Target {
    pub table: Arc<Table>,
    pub layout: SchemaRef,
    pub positions: Vec<usize>,
    /// Its rows come with their change events.
    pub(super) has_events: bool,
    /// Whether each of the table's columns was declared with six decimals.
    declares_digits: Vec<bool>,
    is_of_format_1: bool,
    /// The default of each of the table's columns.
    defaults: Vec<Option<RowExpression>>,
    /// The position, start and step of the AUTOINCREMENT column.
    serial: Option<(usize, i64, i64)>,
}

pub(super) fn decoded_column(column: &Column) -> TargetColumn {
    TargetColumn {
        nullable: column.nullable,
        max_chars: column.column_type.max_length(),
        shape: column.column_type,
        ..TargetColumn::plain(&column.name, column.column_type.arrow_type())
    }
}

impl Target {
    /// Every column, if `columns` names none.
    pub fn new(
        state: &CatalogSnapshot,
        object: &Object,
        columns: &[tidewell_types::Name],
        parameters: &tidewell_types::SessionParameters,
    ) -> Result<Self> {
        let (table, all) =
            (state.table(object, None)?, object.columns().expect("a table has columns"));
        let (positions, mut defaults, mut serial) = (table.positions(columns)?, Vec::new(), None);
        for (position, column) in table.columns.iter().enumerate() {
            defaults.push(table.default(position, parameters)?);
            match all.default_of(position) {
                Some(&ColumnDefault::AutoIncrement { start, step }) => {
                    serial = Some((position, start, step))
                }
                None if !column.nullable && !positions.contains(&position) => {
                    return Err(Error::new(
                        Code::NullViolation,
                        format!("column {} is NOT NULL and is given no value", column.name),
                    ));
                }
                _ => {}
            }
        }
        let declares_digits = (0..all.list.len()).map(|at| all.declares_digits(at)).collect();
        Ok(Self {
            layout: all.layout(),
            table,
            positions,
            has_events: false,
            declares_digits,
            is_of_format_1: all.is_of_format_1,
            defaults,
            serial,
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.positions.iter().map(|position| &self.table.columns[*position])
    }

    pub fn decoded_columns(&self) -> Vec<TargetColumn> {
        let column = |(position, column): (&usize, &Column)| TargetColumn {
            nullable: column.nullable
                || self.serial.is_some_and(|(serial, ..)| serial == *position),
            normalizes: self.table.normalized.contains(position),
            declares_digits: self.declares_digits[*position],
            is_of_format_1: self.is_of_format_1,
            is_key: self.table.key.contains(position),
            ..decoded_column(column)
        };
        self.positions.iter().zip(self.columns()).map(column).collect()
    }

    /// Fails if any field has no column. `setting` is the option that would allow dropping such
    /// fields.
    pub fn refuse_dropped(&self, dropped: &DroppedFields, setting: &str) -> Result<()> {
        if dropped.is_empty() {
            return Ok(());
        }
        let message = format!("{dropped} of table {}", self.table.name);
        Err(Error::new(Code::UndefinedColumn, message).with_hint(format!(
            "rename the field or add a column for it, or load the rest with {setting}"
        )))
    }

    /// The batch in pieces that stay small with their defaults, each with the place of its first row.
    pub fn pieces(&self, batch: RecordBatch) -> impl Iterator<Item = (usize, RecordBatch)> {
        const FEW_ROWS: usize = 2;
        let (rows, mut bytes) = (batch.num_rows(), 1);
        for (position, default) in self.defaults.iter().enumerate().filter(|_| rows > FEW_ROWS) {
            let is_added = is_unbounded(self.layout.field(position).data_type())
                && !self.positions.contains(&position);
            let value = default.iter().filter(|_| is_added).flat_map(RowExpression::constant);
            bytes += value.flatten().map(|value| value.size()).sum::<usize>();
        }
        let most = BATCH_BYTES.div_ceil(bytes);
        (0..rows)
            .step_by(most)
            .map(move |start| (start, batch.slice(start, most.min(rows - start))))
    }

    /// Whole rows: a column that was not named has its default, and a NULL in the AUTOINCREMENT column
    /// becomes its next value.
    pub fn widen(&self, batch: &RecordBatch, store: &Store) -> Result<RecordBatch> {
        let column = |position: usize| -> Result<ArrayRef> {
            Ok(
                match (
                    self.positions.iter().position(|named| *named == position),
                    &self.defaults[position],
                ) {
                    (Some(index), _) => batch.column(index).clone(),
                    (None, Some(default)) => {
                        let (values, column) = (
                            default.at(store.now()).evaluate(batch)?,
                            &self.table.columns[position],
                        );
                        if !column.nullable && values.null_count() > 0 {
                            return Err(Error::new(
                                Code::NullViolation,
                                format!(
                                    "column {} is NOT NULL and its default is NULL",
                                    column.name
                                ),
                            ));
                        }
                        values
                    }
                    (None, None) => {
                        new_null_array(self.layout.field(position).data_type(), batch.num_rows())
                    }
                },
            )
        };
        let mut columns =
            (0..self.layout.fields().len()).map(column).collect::<Result<Vec<_>>>()?;
        if let Some((position, start, step)) =
            self.serial.filter(|(position, ..)| columns[*position].null_count() > 0)
        {
            let given = &columns[position];
            let mut counts = store.new_serials(self.table.id, given.null_count())..;
            let mut next = || counts.next()?.checked_mul(step)?.checked_add(start);
            let serials: Option<Vec<i64>> = (0..given.len())
                .map(|row| if given.is_null(row) { next() } else { Some(0) })
                .collect();
            let serials = Int64Array::from(serials.ok_or_else(|| {
                Error::new(Code::Overflow, "AUTOINCREMENT has run out of values")
            })?);
            let exactly = CastOptions { safe: false, ..CastOptions::default() };
            columns[position] = zip(
                &is_null(given)?,
                &cast_with_options(&serials, given.data_type(), &exactly)?,
                given,
            )?;
        }
        Ok(RecordBatch::try_new(self.layout.clone(), columns)?)
    }
}
