//! An expression as DataFusion's, which evaluates it a batch at a time.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, binary_expr, lit};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use tidewell_types::cancellation::{NODE, spend};
use tidewell_types::{ColumnType, Literal, Result};

use super::{Comparison, Function, Scalar};
use crate::functions::{self, Failures, NOW};

impl Scalar {
    /// The name that DataFusion knows a column by.
    pub(crate) fn column_name(column: usize) -> String {
        format!("c{column}")
    }

    pub(crate) fn column_expr(column: usize) -> Expr {
        Column::new_unqualified(Self::column_name(column)).into()
    }

    /// The vectorised form, for batches of `input`.
    pub fn compile(&self, input: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
        let numbered = |(index, field): (usize, &Arc<Field>)| {
            Field::new(Self::column_name(index), field.data_type().clone(), true)
        };
        let fields: Vec<Field> = input.fields().iter().enumerate().map(numbered).collect();
        let schema = DFSchema::try_from(Schema::new(fields))?;
        let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
        Ok(create_physical_expr(&self.to_expr(), &schema, &properties, &context)?)
    }

    /// What the current time is at `micros`.
    pub(crate) fn instant(micros: u64) -> ScalarValue {
        let DataType::Timestamp(_, zone) = ColumnType::TimestampLtz.arrow_type() else {
            unreachable!()
        };
        ScalarValue::TimestampMicrosecond(Some(micros as i64), zone)
    }

    /// Replaces the current time with the constant `now_micros`.
    pub fn at(&self, now_micros: u64) -> Self {
        let now = Self::constant(Self::instant(now_micros));
        self.replace(&|part| matches!(part.as_call(), Some((NOW, _))).then(|| now.clone()))
    }

    /// The value of an expression that reads no column.
    pub fn evaluate_constant(&self) -> Result<ScalarValue> {
        let values = match self.as_call() {
            Some((name, arguments)) => {
                let value =
                    |argument: &Self| argument.evaluate_constant().map(ColumnarValue::Scalar);
                let arguments = arguments.iter().map(value).collect::<Result<_>>()?;
                functions::invoke(name, arguments, 1, &self.data_type(), &Failures::Raised)?
            }
            None if let Some(value) = self.as_literal() => return Ok(value.clone()),
            None => {
                let (schema, one_row) =
                    (Arc::new(Schema::empty()), RecordBatchOptions::new().with_row_count(Some(1)));
                let batch =
                    RecordBatch::try_new_with_options(schema.clone(), Vec::new(), &one_row)?;
                self.compile(&schema)?.evaluate(&batch)?.into_array(1)?
            }
        };
        Ok(ScalarValue::try_from_array(&values, 0)?)
    }

    pub(crate) fn to_expr(&self) -> Expr {
        spend(NODE);
        let (function, arguments, result) = match self {
            Self::Column(column, _) => return Self::column_expr(*column),
            Self::Literal(Literal(value)) => return lit(value.clone()),
            _ if let Some(seek) = self.to_seek() => return seek,
            Self::Apply(Function::Attempt(how), arguments, result) => {
                return super::attempt::to_expr(*how, arguments, result);
            }
            _ if self.is_evaluated_by_parts() => return super::outcomes::by_parts(self),
            Self::Apply(function, arguments, result) => (function, arguments, result),
        };
        let mut operands: Vec<Expr> = arguments.iter().map(Self::to_expr).collect();
        match function {
            Function::Attempt(_) | Function::Let(_) => unreachable!("it evaluates its arguments"),
            Function::Named(name) => functions::as_udf(name, result.clone()).call(operands),
            Function::Slot(_) => unreachable!("a short program makes a column of each slot"),
            Function::Parameter(_) => {
                datafusion::logical_expr::lit(datafusion::common::ScalarValue::Null)
            }
            Function::Lambda(lambda) => lambda.as_udf(result.clone()).call(operands),
            Function::NextValue(next) => next.as_udf().call(operands),
            Function::Remote(remote) => remote.as_udf().call(operands),
            Function::Compare(how) => {
                binary_expr(operands.remove(0), operator(*how), operands.remove(0))
            }
            Function::And | Function::Or => connective(
                *function == Function::Or,
                operands,
                arguments[1..].iter().any(Self::can_fail),
            ),
            Function::Not => !operands.remove(0),
            Function::IsNull => operands.remove(0).is_null(),
            Function::Like { ignores_case } => functions::like_udf(*ignores_case).call(operands),
            Function::In => operands.remove(0).in_list(operands, false),
            Function::Case => {
                let mut rest = operands.into_iter().map(charged);
                let otherwise = rest.next_back();
                case(std::iter::from_fn(|| rest.next().zip(rest.next())), otherwise)
            }
        }
    }
}

/// CASE repeats a constant with no charge, so a large one goes through a call.
fn charged(value: Expr) -> Expr {
    match &value {
        Expr::Literal(constant, _) if functions::is_large(constant) => {
            functions::as_udf(functions::OPAQUE, constant.data_type()).call(vec![value])
        }
        _ => value,
    }
}

fn case(branches: impl Iterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.map(|(condition, result)| (Box::new(condition), Box::new(result)));
    Expr::Case(Case::new(None, branches.collect(), otherwise.map(Box::new)))
}

/// AND or OR. DataFusion skips an operand only if a whole batch allows it, so where one can fail,
/// a CASE skips it for each row that is decided already.
fn connective(deciding: bool, operands: Vec<Expr>, is_lazy: bool) -> Expr {
    let join = if deciding { Expr::or } else { Expr::and };
    let whole = operands.iter().cloned().reduce(join).expect("a connective has operands");
    let decides = |operand: Expr| (if deciding { operand } else { !operand }, lit(deciding));
    if is_lazy { case(operands.into_iter().map(decides), Some(whole)) } else { whole }
}

fn operator(comparison: Comparison) -> Operator {
    match comparison {
        Comparison::Equal => Operator::Eq,
        Comparison::NotEqual => Operator::NotEq,
        Comparison::Less => Operator::Lt,
        Comparison::AtMost => Operator::LtEq,
        Comparison::Greater => Operator::Gt,
        Comparison::AtLeast => Operator::GtEq,
        Comparison::Same => Operator::IsNotDistinctFrom,
    }
}
