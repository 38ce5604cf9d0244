//! Finds the rows of a keyed table by lookups, where a condition or a join says which keys matter.
//!
//! A lookup may give more rows than are wanted, since the condition is still applied.

use arrow::array::ArrayRef;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use tidewell_types::Result;
use tidewell_types::time::{TimeKind, widened};

use super::{Readers, Stored, Translator};
use crate::binder::Table;
use crate::functions::CAST;
use crate::relation::{ColumnId, JoinKeys, JoinKind, Relation};
use crate::scalar::{Attempt, Comparison, Function, Scalar};

/// A scan reads about this many rows in the time of one lookup.
const ROWS_PER_LOOKUP: u64 = 50;

const ALWAYS_LOOKED_UP: u64 = 10_000;

type ScanColumns = [(ColumnId, usize)];

fn is_worthwhile(keys: u64, table: &Table) -> bool {
    keys <= ALWAYS_LOOKED_UP.max(table.rows / ROWS_PER_LOOKUP)
}

impl Translator<'_> {
    /// The scan's columns that hold the table's key, if the table supports lookups and all are
    /// scanned.
    fn key_columns(&self, table: &Table, scanned: &ScanColumns) -> Option<Vec<ColumnId>> {
        let column =
            |wanted| scanned.iter().find(|(_, position)| *position == wanted).map(|(id, _)| *id);
        self.source.key(table)?.into_iter().map(column).collect()
    }

    fn look_up(
        &mut self,
        scanned: &ScanColumns,
        key: &[ColumnId],
        values: Vec<ArrayRef>,
    ) -> Result<()> {
        let converted = (key.iter().zip(values))
            .map(|(column, values)| as_key(&values, self.columns.field(*column).data_type()));
        let rows = self.source.look_up(&converted.collect::<Result<Vec<_>, _>>()?)?;
        self.looked_up.insert(scanned[0].0, rows);
        Ok(())
    }

    /// Looks up every combination of the constants that the conditions allow each key column.
    pub(super) fn look_up_constants(
        &mut self,
        table: &Table,
        scanned: &ScanColumns,
        conditions: &[Scalar],
    ) -> Result<()> {
        let Some(key) = self.key_columns(table, scanned) else { return Ok(()) };
        let condition = Scalar::all(conditions.iter().cloned());
        let Some(choices) =
            key.iter().map(|column| constants(&condition, *column)).collect::<Option<Vec<_>>>()
        else {
            return Ok(());
        };
        let count =
            choices.iter().try_fold(1_usize, |count, values| count.checked_mul(values.len()));
        let Some(count) = count.filter(|count| *count > 0 && is_worthwhile(*count as u64, table))
        else {
            return Ok(());
        };
        let (mut repeats, mut values) = (1, Vec::new());
        for (column, choice) in key.iter().zip(&choices) {
            let data_type = self.columns.field(*column).data_type();
            let converted = |value: &&ScalarValue| {
                if let Some(time) = widened(&value.to_array()?, data_type) {
                    return ScalarValue::try_from_array(&time, 0);
                }
                value.cast_to(data_type).or_else(|_| ScalarValue::try_from(data_type))
            };
            let choice = choice.iter().map(converted).collect::<Result<Vec<_>, _>>()?;
            values.push(ScalarValue::iter_to_array(
                (0..count).map(|row| choice[row / repeats % choice.len()].clone()),
            )?);
            repeats *= choice.len();
        }
        self.look_up(scanned, &key, values)
    }

    /// Plans both sides of a join, if one is a keyed table whose unmatched rows the join drops.
    /// It runs the other side now, and looks up only the keys that it produced.
    pub(super) fn join_by_lookups(
        &mut self,
        kind: JoinKind,
        sides: [&Relation; 2],
        keys: &JoinKeys,
    ) -> Result<Option<[LogicalPlan; 2]>> {
        let lookup_sides: &[usize] = match kind {
            JoinKind::Inner | JoinKind::Semi => &[1, 0],
            JoinKind::Left | JoinKind::Anti | JoinKind::Mark(_) => &[1],
            JoinKind::Full | JoinKind::Single => &[],
        };
        let keyed = lookup_sides.iter().find_map(|side| {
            let (table, scanned) = scan_of(sides[*side])?;
            let key = self.key_columns(table, scanned)?;
            let partner = |column: &ColumnId| {
                keys.pairs
                    .iter()
                    .find(|pair| is_column(&pair[*side], *column))
                    .map(|pair| &pair[1 - side])
            };
            Some((*side, table, scanned, key.iter().map(partner).collect::<Option<Vec<_>>>()?, key))
        });
        let Some((side, table, scanned, partners, key)) = keyed else { return Ok(None) };

        let (stored, columns) =
            (self.store(sides[1 - side], Readers::One)?, sides[1 - side].columns());
        match &stored {
            Stored::Memory(batches)
                if is_worthwhile(batches.iter().map(|it| it.num_rows() as u64).sum(), table) =>
            {
                let rows = concat_batches(&self.schema(&columns), batches)?;
                let evaluate = |value: &Scalar| -> Result<ArrayRef> {
                    let value = value.by_position(&columns).compile(rows.schema_ref())?;
                    Ok(value.evaluate(&rows)?.into_array(rows.num_rows())?)
                };
                let values = partners.into_iter().map(evaluate).collect::<Result<_>>()?;
                self.look_up(scanned, &key, values)?;
            }
            _ => self.filter_scans(kind, sides, 1 - side, keys, &stored),
        }
        let mut plans = [self.plan(sides[side])?, self.read(stored, &columns)?];
        plans.rotate_left(side);
        Ok(Some(plans))
    }
}

/// What a key column is compared with, in that column's type. A value that the type cannot hold is NULL.
pub(crate) fn as_key(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(widened(values, to).map_or_else(|| cast(values, to), Ok)?)
}

/// The scan under a relation that only filters rows, drops columns and adds failures.
fn scan_of(relation: &Relation) -> Option<(&Table, &ScanColumns)> {
    match relation {
        Relation::Scan { table, columns } => Some((table, columns)),
        Relation::Filter { input, .. } => scan_of(input),
        Relation::Project { input, outputs }
            if outputs.iter().all(|(id, value)| {
                value.as_column() == Some(*id) || value.as_attempt(Attempt::Failure).is_some()
            }) =>
        {
            scan_of(input)
        }
        _ => None,
    }
}

/// Whether `value` is the column, a lossless cast of it to a decimal, or its instant.
pub(crate) fn is_column(value: &Scalar, column: ColumnId) -> bool {
    match (value.as_call(), value.data_type()) {
        (Some((CAST, [inner])), DataType::Decimal128(..)) => {
            inner.as_column() == Some(column) && !value.can_fail()
        }
        _ if let Some(time) = value.as_converted_time().filter(|time| time.has_equal_forms()) => {
            value.time_kind() == Some(TimeKind::Ltz)
                && time.as_column() == Some(column)
                && value.time_type().map(|of| of.digits) == time.time_type().map(|of| of.digits)
        }
        _ => value.as_column() == Some(column),
    }
}

/// The constants that the condition restricts a column to, if it does.
fn constants(condition: &Scalar, column: ColumnId) -> Option<Vec<&ScalarValue>> {
    match condition {
        Scalar::Apply(Function::And, operands, _) => {
            operands.iter().find_map(|operand| constants(operand, column))
        }
        Scalar::Apply(Function::Or, operands, _) => operands
            .iter()
            .map(|operand| constants(operand, column))
            .collect::<Option<Vec<_>>>()
            .map(|lists| lists.concat()),
        Scalar::Apply(Function::In, operands, _) if is_column(&operands[0], column) => {
            operands[1..].iter().map(Scalar::as_literal).collect()
        }
        _ => match condition.as_comparison()? {
            (value, Comparison::Equal, constant) | (constant, Comparison::Equal, value)
                if is_column(value, column) =>
            {
                Some(vec![constant.as_literal()?])
            }
            _ => None,
        },
    }
}
