//! Evaluates an expression so that a row's failure spares the other rows.
//!
//! A batch with no failure is evaluated as usual, and costs nothing extra. One that fails is evaluated
//! again a call at a time, and each function notes its failing rows and goes on. Where one cannot, its
//! batch is cut up until each failure has one row. So a row's outcome never depends on its neighbours.

use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array,
    new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::physical_expr::PhysicalExpr;
use tidewell_types::cancellation::{CALL, spend};
use tidewell_types::{Error, Result};

use super::attempt::error_column;
use super::{Attempt, Function, Scalar};
use crate::functions::{self, Failures, arrays, udf};
use crate::stateless::evaluate;

/// Into how many pieces a batch that fails is cut.
const PIECES: usize = 16;

pub(super) struct Outcomes {
    /// The value of a row that failed means nothing.
    pub values: ArrayRef,
    /// Each row that failed, in order, with its first error.
    pub failures: Vec<(usize, Error)>,
}

pub(super) struct Evaluator {
    value: Scalar,
    input: SchemaRef,
    whole: Arc<dyn PhysicalExpr>,
    /// Trying the whole first would double the work at each level that is evaluated by parts anyway.
    starts_with_parts: bool,
    /// For a LET, its body as it is, and with each argument's failure raised where it is read.
    bodies: OnceLock<Result<Vec<Evaluator>>>,
    /// Made when a batch first fails.
    parts: OnceLock<Result<Parts>>,
}

/// A call's arguments, and the call itself on a batch of their values.
struct Parts {
    arguments: Vec<Evaluator>,
    schema: SchemaRef,
    call: Arc<dyn PhysicalExpr>,
}

impl Evaluator {
    pub fn new(value: &Scalar, input: &SchemaRef) -> Result<Self> {
        let whole = value.compile(input)?;
        let starts_with_parts = !matches!(value, Scalar::Apply(Function::Attempt(_), ..))
            && value.subexpressions().any(Scalar::is_evaluated_by_parts);
        let (value, input, (bodies, parts)) = (value.clone(), input.clone(), Default::default());
        Ok(Self { value, input, whole, starts_with_parts, bodies, parts })
    }

    /// Fails if any row does.
    pub fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        evaluate(&self.whole, batch)
    }

    pub fn outcomes(&self, batch: &RecordBatch) -> Result<Outcomes> {
        let result = self.value.data_type();
        if batch.num_rows() == 0 {
            return Ok(Outcomes { values: new_null_array(&result, 0), failures: Vec::new() });
        } else if !self.starts_with_parts
            && let Ok(values) = self.values(batch)
        {
            return Ok(Outcomes { values, failures: Vec::new() });
        }
        let (function, arguments) = match &self.value {
            Scalar::Apply(function, arguments, _)
                if *function != Function::Attempt(Attempt::All) =>
            {
                (function, arguments)
            }
            _ => return in_pieces(&self.whole, batch, &result),
        };
        let parts = self.parts.get_or_init(|| Parts::of(function, arguments, &result, &self.input));
        let parts = parts.as_ref().map_err(Error::clone)?;
        if let Function::Let(body) = function {
            return self.outcomes_of_body(body, &parts.arguments, batch);
        }
        let (operands, mut failures) = parts.operands(function, batch)?;
        let own = match noting_failures(function, arguments, &operands, &result) {
            Some(outcomes) => outcomes,
            None => in_pieces(&parts.call, &operands, &result)?,
        };
        failures.extend(own.failures);
        if !failures.is_sorted_by(|one, other| one.0 < other.0) {
            failures.sort_by_key(|(row, _)| *row);
            failures.dedup_by_key(|(row, _)| *row);
        }
        Ok(Outcomes { values: own.values, failures })
    }

    fn outcomes_of_body(
        &self,
        body: &Scalar,
        arguments: &[Self],
        batch: &RecordBatch,
    ) -> Result<Outcomes> {
        let (rows, types) = (batch.num_rows(), arguments.iter().map(|it| it.value.data_type()));
        let bodies = self.bodies.get_or_init(|| {
            let guarded = body.replace(&|part| {
                let failure = Scalar::Column(arguments.len() + part.as_column()?, DataType::Utf8);
                Some(part.clone().unless_failed(failure))
            });
            let with_failures = types.clone().chain(arguments.iter().map(|_| DataType::Utf8));
            Ok(vec![
                Self::new(body, &schema_of(types))?,
                Self::new(&guarded, &schema_of(with_failures))?,
            ])
        });
        let all = arguments.iter().map(|it| it.outcomes(batch)).collect::<Result<Vec<_>>>()?;
        let has_failed = all.iter().any(|outcomes| !outcomes.failures.is_empty());
        let errors = all.iter().filter(|_| has_failed).map(|it| error_column(&it.failures, rows));
        let columns = all.iter().map(|outcomes| outcomes.values.clone()).chain(errors).collect();
        let body = &bodies.as_ref().map_err(Error::clone)?[usize::from(has_failed)];
        body.outcomes(&batch_of(&body.input, columns, rows)?)
    }

    /// The outcomes of the rows that are `wanted`. The others are not evaluated, and give NULL.
    pub fn outcomes_among(&self, batch: &RecordBatch, wanted: &BooleanBuffer) -> Result<Outcomes> {
        if wanted.count_set_bits() == batch.num_rows() {
            return self.outcomes(batch);
        }
        let chosen = filter_record_batch(batch, &BooleanArray::new(wanted.clone(), None))?;
        let Outcomes { values, mut failures } = self.outcomes(&chosen)?;
        if values.is_empty() {
            return Ok(Outcomes {
                values: new_null_array(values.data_type(), wanted.len()),
                failures,
            });
        }
        let (rows, mut places) = (Vec::from_iter(wanted.set_indices()), vec![0; wanted.len()]);
        rows.iter().zip(0..).for_each(|(row, place)| places[*row] = place);
        failures.iter_mut().for_each(|(row, _)| *row = rows[*row]);
        let places = UInt32Array::new(places.into(), Some(wanted.clone().into()));
        Ok(Outcomes { values: take(&values, &places, None)?, failures })
    }
}

/// A call that evaluates `arguments` itself. DataFusion gives it the columns that those read.
pub(super) fn call_of_evaluators(
    how: Option<Attempt>,
    arguments: &[Scalar],
    result: &DataType,
    evaluate: impl Fn(&[Evaluator], &RecordBatch) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let mut read: Vec<(usize, DataType)> = (arguments.iter().flat_map(Scalar::subexpressions))
        .filter_map(|part| Some((part.as_column()?, part.data_type())))
        .collect();
    read.sort_by_key(|(column, _)| *column);
    read.dedup();
    let position = |column| read.partition_point(|(other, _)| *other < column);
    let arguments = Vec::from_iter(arguments.iter().map(|argument| argument.renumber(&position)));
    let input = schema_of(read.iter().map(|(_, data_type)| data_type.clone()));
    let is_volatile = arguments.iter().any(|argument| argument.volatile_call().is_some());
    let (identity, compiled) = ((how, arguments.clone()), OnceLock::<Result<Vec<_>>>::new());
    let call = udf("$attempt", identity, is_volatile, result.clone(), move |columns, rows| {
        let compile = || arguments.iter().map(|each| Evaluator::new(each, &input)).collect();
        let operands = compiled.get_or_init(compile).as_ref().map_err(Error::clone)?;
        evaluate(operands, &batch_of(&input, arrays(&columns, rows)?, rows)?)
    });
    call.call(read.iter().map(|(column, _)| Scalar::column_expr(*column)).collect())
}

pub(super) fn by_parts(value: &Scalar) -> Expr {
    call_of_evaluators(None, std::slice::from_ref(value), &value.data_type(), |value, batch| {
        let Outcomes { values, failures } = value[0].outcomes(batch)?;
        failures.into_iter().next().map_or(Ok(values), |(_, error)| Err(error))
    })
}

impl Parts {
    fn of(
        function: &Function,
        arguments: &[Scalar],
        result: &DataType,
        input: &SchemaRef,
    ) -> Result<Self> {
        // The call keeps its constants, so a long one need not be copied for each row.
        let evaluated = Vec::from_iter(arguments.iter().map(|argument| match argument {
            _ if matches!(function, Function::Let(_)) => argument.clone(),
            Scalar::Literal(_) if argument.as_truth().is_none() => Scalar::null(&DataType::Null),
            _ => argument.clone(),
        }));
        let schema = schema_of(evaluated.iter().map(Scalar::data_type));
        let operands = arguments.iter().enumerate().map(|(position, argument)| match argument {
            Scalar::Literal(_) => argument.clone(),
            _ => Scalar::Column(position, argument.data_type()),
        });
        let call = Scalar::Apply(function.clone(), operands.collect(), result.clone());
        let arguments = evaluated.iter().map(|argument| Evaluator::new(argument, input));
        Ok(Self {
            arguments: arguments.collect::<Result<_>>()?,
            call: call.compile(&schema)?,
            schema,
        })
    }

    /// The arguments' values and failures. CASE, AND and OR evaluate each only for the rows that reach it.
    fn operands(
        &self,
        function: &Function,
        batch: &RecordBatch,
    ) -> Result<(RecordBatch, Vec<(usize, Error)>)> {
        let (mut columns, mut failures) = (Vec::new(), Vec::new());
        let (mut undecided, mut branch) = (BooleanBuffer::new_set(batch.num_rows()), None);
        for (position, argument) in self.arguments.iter().enumerate() {
            let wanted = branch.take().unwrap_or_else(|| undecided.clone());
            let outcomes = argument.outcomes_among(batch, &wanted)?;
            match function {
                Function::And | Function::Or => {
                    let decided = rows_that_are(*function == Function::Or, &outcomes.values);
                    undecided = &undecided & &!&decided;
                }
                Function::Case if position % 2 == 0 && position + 1 < self.arguments.len() => {
                    let taken = rows_that_are(true, &outcomes.values);
                    undecided = &undecided & &!&taken;
                    branch = Some(taken);
                }
                _ => {}
            }
            columns.push(outcomes.values);
            failures.extend(outcomes.failures);
        }
        Ok((batch_of(&self.schema, columns, batch.num_rows())?, failures))
    }
}

/// `None` if the function could not tell which rows fail.
fn noting_failures(
    function: &Function,
    arguments: &[Scalar],
    operands: &RecordBatch,
    result: &DataType,
) -> Option<Outcomes> {
    let rows = operands.num_rows();
    match function {
        // A call of constants alone is evaluated for just one row.
        _ if arguments.iter().all(|each| each.as_literal().is_some()) => None,
        Function::Attempt(Attempt::Raise) => Some(Outcomes {
            values: Arc::new(BooleanArray::new(BooleanBuffer::new_set(rows), None)),
            failures: super::attempt::errors(operands.column(0)).collect(),
        }),
        Function::Named(name) => {
            let given = arguments.iter().zip(operands.columns()).map(|(argument, values)| {
                let constant = argument.as_literal().cloned();
                constant.map_or_else(|| values.clone().into(), ColumnarValue::Scalar)
            });
            let failures = Failures::noted();
            let values = functions::invoke(name, given.collect(), rows, result, &failures).ok()?;
            Some(Outcomes { values, failures: failures.into_noted() })
        }
        _ => None,
    }
}

fn in_pieces(
    expression: &Arc<dyn PhysicalExpr>,
    batch: &RecordBatch,
    result: &DataType,
) -> Result<Outcomes> {
    let (mut waiting, mut pieces, mut failures) =
        (vec![(0, batch.num_rows())], Vec::new(), Vec::new());
    while let Some((start, rows)) = waiting.pop() {
        spend(CALL);
        match evaluate(expression, &batch.slice(start, rows)) {
            Ok(values) => pieces.push(values),
            Err(error) if rows == 1 => {
                pieces.push(new_null_array(result, 1));
                failures.push((start, error));
            }
            Err(_) => {
                let size = rows.div_ceil(PIECES);
                let offsets = (0..rows).step_by(size).rev();
                waiting.extend(offsets.map(|offset| (start + offset, size.min(rows - offset))));
            }
        }
    }
    let values = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
    Ok(Outcomes { values, failures })
}

pub(super) fn rows_that_are(truth: bool, conditions: &ArrayRef) -> BooleanBuffer {
    let Some(conditions) = conditions.as_boolean_opt() else {
        return BooleanBuffer::new_unset(conditions.len());
    };
    let rows = if truth { conditions.values().clone() } else { !conditions.values() };
    conditions.nulls().map_or_else(|| rows.clone(), |nulls| &rows & nulls.inner())
}

fn schema_of(types: impl Iterator<Item = DataType>) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(types.map(|data_type| Field::new("", data_type, true)))))
}

fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
