//! Expressions that make a value of a row's failure, so that it can be raised later or never.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};
use tidewell_types::{Error, Result};

use super::outcomes::{Evaluator, Outcomes, call_of_evaluators, rows_that_are};
use super::{Function, Scalar};
use crate::functions::{KEEP_DIGITS, UNITS_SINCE_EPOCH};

/// The name of a column that carries failures.
pub const FAILURE_COLUMN: &str = "$failure";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attempt {
    /// The first argument, or the second where that fails.
    OrElse,
    /// The argument's error as text, or NULL where it has none.
    Failure,
    /// Raises the error that [`Self::Failure`] gave, and is true where that is NULL.
    Raise,
    /// Whether all the conditions are true. One that fails does so only if no other drops the row.
    All,
}

impl Scalar {
    pub(super) fn attempt(how: Attempt, arguments: Vec<Self>, result: DataType) -> Self {
        Self::Apply(Function::Attempt(how), arguments, result)
    }

    pub(crate) fn as_attempt(&self, how: Attempt) -> Option<&[Self]> {
        match self {
            Self::Apply(Function::Attempt(known), arguments, _) if *known == how => Some(arguments),
            _ => None,
        }
    }

    pub(crate) fn or_else(self, fallback: Self) -> Self {
        if !self.fails_by_row() {
            return self;
        }
        let result = self.data_type();
        Self::attempt(Attempt::OrElse, vec![self, fallback], result)
    }

    pub(crate) fn or_null(self) -> Self {
        let null = Self::null(&self.data_type());
        self.or_else(null)
    }

    /// A condition that keeps the rows that this one keeps, and those on which it fails.
    pub(crate) fn lenient(self) -> Self {
        self.or_else(Self::constant(true))
    }

    /// The condition that this one is the lenient form of, or else itself.
    pub(crate) fn strict(&self) -> &Self {
        match self.as_attempt(Attempt::OrElse) {
            Some([condition, fallback]) if fallback.as_truth() == Some(true) => condition,
            _ => self,
        }
    }

    pub(crate) fn failure(self) -> Self {
        Self::attempt(Attempt::Failure, vec![self], DataType::Utf8)
    }

    /// A check: a condition that raises this failure, and drops no row.
    pub(crate) fn raised(self) -> Self {
        Self::attempt(Attempt::Raise, vec![self], DataType::Boolean)
    }

    /// This value, or the error in `failure` where that has one.
    pub(crate) fn unless_failed(self, failure: Self) -> Self {
        let result = self.data_type();
        Self::Apply(Function::Case, vec![failure.raised(), self, Self::null(&result)], result)
    }

    pub(crate) fn is_check(&self) -> bool {
        self.as_attempt(Attempt::Raise).is_some()
    }

    /// Whether it matters which rows this is evaluated for. Unlike [`Self::can_fail`], it leaves out
    /// the calls that fail only on a constant argument, on the clock, or at the limits of time.
    pub(crate) fn fails_by_row(&self) -> bool {
        match self {
            Self::Apply(Function::Attempt(Attempt::OrElse | Attempt::Failure), ..) => false,
            Self::Apply(_, arguments, _) => {
                arguments.iter().any(Self::fails_by_row)
                    || self.fails_itself()
                        && !self.takes_every_row()
                        && !(self.reads_clock() && self.columns().is_empty())
            }
            _ => false,
        }
    }

    fn takes_every_row(&self) -> bool {
        let is_call = |value: &Self, name| value.as_call().is_some_and(|(known, _)| known == name);
        match self.as_call() {
            Some(("-", counts)) => counts.iter().all(|count| is_call(count, UNITS_SINCE_EPOCH)),
            Some((UNITS_SINCE_EPOCH | KEEP_DIGITS, _)) => true,
            Some(("time_slice" | "get_path" | "$flatten", [_, constants @ ..])) => {
                constants.iter().all(|value| value.as_literal().is_some())
            }
            None if let Self::Apply(Function::Let(body), ..) = self => !body.fails_by_row(),
            Some((name, _)) => TOTAL_FUNCTIONS.split_whitespace().any(|known| known == name),
            None => false,
        }
    }
}

/// Common functions that have a result for every row. Leaving one out costs only time.
const TOTAL_FUNCTIONS: &str = "$try_cast $ordinal bitnot $variant_order date_trunc date_part \
    upper lower length trim ltrim rtrim substr left right contains startswith endswith get typeof \
    $field strip_null_value hash array_size";

pub(super) fn to_expr(how: Attempt, arguments: &[Scalar], result: &DataType) -> Expr {
    call_of_evaluators(Some(how), arguments, result, move |all, batch| evaluate(how, all, batch))
}

fn evaluate(how: Attempt, operands: &[Evaluator], batch: &RecordBatch) -> Result<ArrayRef> {
    let rows = batch.num_rows();
    match how {
        Attempt::OrElse => {
            let Outcomes { values, failures } = operands[0].outcomes(batch)?;
            if failures.is_empty() {
                return Ok(values);
            }
            let fallback = arrow::array::Scalar::new(operands[1].values(&batch.slice(0, 1))?);
            Ok(zip(&BooleanArray::new(failed_rows(&failures, rows), None), &fallback, &values)?)
        }
        Attempt::Failure => Ok(error_column(&operands[0].outcomes(batch)?.failures, rows)),
        Attempt::Raise => match errors(&operands[0].values(batch)?).next() {
            Some((_, error)) => Err(error),
            None => Ok(Arc::new(BooleanArray::new(BooleanBuffer::new_set(rows), None))),
        },
        Attempt::All => all(operands, batch),
    }
}

fn failed_rows(failures: &[(usize, Error)], rows: usize) -> BooleanBuffer {
    let mut has_failed = vec![false; rows];
    failures.iter().for_each(|(row, _)| has_failed[*row] = true);
    has_failed.into()
}

pub(super) fn error_column(failures: &[(usize, Error)], rows: usize) -> ArrayRef {
    let (mut texts, mut next) = (StringBuilder::new(), 0);
    for (row, error) in failures {
        texts.append_nulls(row - next);
        texts.append_value(serde_json::to_string(error).expect("an error is plain data"));
        next = row + 1;
    }
    texts.append_nulls(rows - next);
    Arc::new(texts.finish())
}

/// The rows that have an error in a column that [`Attempt::Failure`] made.
pub(super) fn errors(column: &ArrayRef) -> impl Iterator<Item = (usize, Error)> {
    let texts = column.as_string::<i32>().iter().enumerate();
    texts.filter_map(|(row, text)| {
        Some((row, serde_json::from_str(text?).expect("a failure is an error")))
    })
}

/// Each condition sees only the rows that those before it have not dropped.
fn all(conditions: &[Evaluator], batch: &RecordBatch) -> Result<ArrayRef> {
    let (mut kept, mut all_failures) = (BooleanBuffer::new_set(batch.num_rows()), Vec::new());
    for condition in conditions {
        let Outcomes { values, failures } = condition.outcomes_among(batch, &kept)?;
        kept = rows_that_are(true, &values);
        if !failures.is_empty() {
            kept = &kept | &failed_rows(&failures, batch.num_rows());
            all_failures.extend(failures);
        }
    }
    match all_failures.into_iter().find(|(row, _)| kept.value(*row)) {
        Some((_, error)) => Err(error),
        None => Ok(Arc::new(BooleanArray::new(kept, None))),
    }
}
