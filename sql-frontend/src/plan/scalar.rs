//! Scalar expressions as plain data, with columns by position.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{Case, InList};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, cast, lit, try_cast};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, functions};

/// The operators that DataFusion's plans for our dialect contain; arithmetic is a function.
const OPERATORS: [Operator; 11] = [
    Operator::Eq,
    Operator::NotEq,
    Operator::Lt,
    Operator::LtEq,
    Operator::Gt,
    Operator::GtEq,
    Operator::IsDistinctFrom,
    Operator::IsNotDistinctFrom,
    Operator::And,
    Operator::Or,
    Operator::StringConcat,
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    Column(usize),
    Literal(Literal),
    Apply(Function, Vec<Scalar>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Named(String),
    /// The operator that prints as this text.
    Binary(String),
    Not,
    Negative,
    IsNull,
    Cast {
        to: DataType,
        lenient: bool,
    },
    Like {
        case_insensitive: bool,
        escape: Option<char>,
    },
    /// The value, then the list.
    In,
    /// Conditions and results in turn, then the ELSE result if there is one.
    Case,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Literal(pub ScalarValue);

impl Scalar {
    pub(super) fn from_expr(expression: &Expr, schema: &DFSchema) -> Result<Self> {
        let convert = |expression: &Expr| Self::from_expr(expression, schema);
        let apply = |function, arguments: Vec<&Expr>| -> Result<Self> {
            Ok(Self::Apply(function, arguments.into_iter().map(convert).collect::<Result<_>>()?))
        };
        let not_if =
            |negated, test| if negated { Self::Apply(Function::Not, vec![test]) } else { test };
        let is = |value: &Expr, truth: bool, negated| {
            let operator = Function::Binary(Operator::IsNotDistinctFrom.to_string());
            Ok(not_if(negated, apply(operator, vec![value, &lit(truth)])?))
        };
        match expression {
            Expr::Alias(alias) => convert(&alias.expr),
            Expr::Column(column) => Ok(Self::Column(schema.index_of_column(column)?)),
            Expr::Literal(value, _) => Ok(Self::Literal(Literal(value.clone()))),
            Expr::BinaryExpr(binary) if OPERATORS.contains(&binary.op) => {
                apply(Function::Binary(binary.op.to_string()), vec![&binary.left, &binary.right])
            }
            Expr::ScalarFunction(call) => {
                apply(Function::Named(call.name().to_owned()), call.args.iter().collect())
            }
            Expr::Not(value) => apply(Function::Not, vec![value]),
            Expr::Negative(value) => apply(Function::Negative, vec![value]),
            Expr::IsNull(value) | Expr::IsUnknown(value) => apply(Function::IsNull, vec![value]),
            Expr::IsNotNull(value) | Expr::IsNotUnknown(value) => {
                Ok(not_if(true, apply(Function::IsNull, vec![value])?))
            }
            Expr::IsTrue(value) => is(value, true, false),
            Expr::IsNotTrue(value) => is(value, true, true),
            Expr::IsFalse(value) => is(value, false, false),
            Expr::IsNotFalse(value) => is(value, false, true),
            Expr::Cast(cast) => {
                let to = cast.field.data_type().clone();
                apply(Function::Cast { to, lenient: false }, vec![&cast.expr])
            }
            Expr::TryCast(cast) => {
                let to = cast.field.data_type().clone();
                apply(Function::Cast { to, lenient: true }, vec![&cast.expr])
            }
            Expr::Like(like) => {
                let (case_insensitive, escape) = (like.case_insensitive, like.escape_char);
                let function = Function::Like { case_insensitive, escape };
                Ok(not_if(like.negated, apply(function, vec![&like.expr, &like.pattern])?))
            }
            Expr::InList(test) => {
                let arguments = [test.expr.as_ref()].into_iter().chain(&test.list).collect();
                Ok(not_if(test.negated, apply(Function::In, arguments)?))
            }
            Expr::Between(test) => {
                let value = || *test.expr.clone();
                let within =
                    value().gt_eq(*test.low.clone()).and(value().lt_eq(*test.high.clone()));
                Ok(not_if(test.negated, convert(&within)?))
            }
            Expr::Case(case) => {
                let mut arguments = Vec::new();
                for (condition, result) in &case.when_then_expr {
                    arguments.push(match &case.expr {
                        Some(value) => convert(&(*value.clone()).eq(*condition.clone()))?,
                        None => convert(condition)?,
                    });
                    arguments.push(convert(result)?);
                }
                arguments.extend(case.else_expr.as_deref().map(convert).transpose()?);
                Ok(Self::Apply(Function::Case, arguments))
            }
            Expr::ScalarSubquery(_) => {
                Err(Error::unsupported("a scalar subquery in a dynamic table"))
            }
            Expr::GroupingSet(_) => {
                Err(Error::unsupported("GROUPING SETS, ROLLUP or CUBE in a dynamic table"))
            }
            other => Err(Error::unsupported(format!("{other} in a dynamic table"))),
        }
    }

    pub(super) fn null(data_type: &DataType) -> Result<Self> {
        Ok(Self::Literal(Literal(ScalarValue::try_from(data_type)?)))
    }

    /// The same expression over the outputs of a projection's input.
    pub(super) fn substitute(&self, columns: &[Self]) -> Self {
        match self {
            Self::Column(index) => columns[*index].clone(),
            Self::Literal(_) => self.clone(),
            Self::Apply(function, arguments) => {
                let arguments = arguments.iter().map(|argument| argument.substitute(columns));
                Self::Apply(function.clone(), arguments.collect())
            }
        }
    }

    /// The columns that the expression reads, with repeats.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Column(index) => vec![*index],
            Self::Literal(_) => Vec::new(),
            Self::Apply(_, arguments) => arguments.iter().flat_map(Self::columns).collect(),
        }
    }

    /// The vectorised form, for batches of `input`.
    pub fn compile(&self, input: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
        let numbered = |(index, field): (usize, &Arc<Field>)| {
            Field::new(index.to_string(), field.data_type().clone(), true)
        };
        let fields: Vec<Field> = input.fields().iter().enumerate().map(numbered).collect();
        let schema = DFSchema::try_from(Schema::new(fields))?;
        let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
        Ok(create_physical_expr(&self.to_expr()?, &schema, &properties, &context)?)
    }

    fn to_expr(&self) -> Result<Expr> {
        let (function, arguments) = match self {
            Self::Column(index) => return Ok(Column::new_unqualified(index.to_string()).into()),
            Self::Literal(Literal(value)) => return Ok(lit(value.clone())),
            Self::Apply(function, arguments) => (function, arguments),
        };
        let malformed = || Error::new(Code::Internal, format!("cannot compile {function:?}"));
        let arguments: Vec<Expr> = arguments.iter().map(Self::to_expr).collect::<Result<_>>()?;
        let mut rest = arguments.into_iter();
        let mut next = || rest.next().ok_or_else(malformed);
        Ok(match function {
            Function::Named(name) => {
                functions::scalar(name).ok_or_else(malformed)?.call(rest.collect())
            }
            Function::Binary(symbol) => {
                let operator = OPERATORS.into_iter().find(|known| known.to_string() == *symbol);
                binary_expr(next()?, operator.ok_or_else(malformed)?, next()?)
            }
            Function::Not => !next()?,
            Function::Negative => -next()?,
            Function::IsNull => next()?.is_null(),
            Function::Cast { to, lenient: false } => cast(next()?, to.clone()),
            Function::Cast { to, lenient: true } => try_cast(next()?, to.clone()),
            Function::Like { case_insensitive, escape } => {
                let (value, pattern) = (Box::new(next()?), Box::new(next()?));
                Expr::Like(Like::new(false, value, pattern, *escape, *case_insensitive))
            }
            Function::In => Expr::InList(InList::new(Box::new(next()?), rest.collect(), false)),
            Function::Case => {
                let otherwise =
                    if rest.len() % 2 == 1 { rest.next_back().map(Box::new) } else { None };
                let branch = || Some((Box::new(rest.next()?), Box::new(rest.next()?)));
                Expr::Case(Case::new(None, std::iter::from_fn(branch).collect(), otherwise))
            }
        })
    }
}

/// A literal travels as a one-row Arrow stream, which keeps its exact type.
impl Serialize for Literal {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = || -> Result<Vec<u8>> {
            let batch = RecordBatch::try_from_iter([("value", self.0.to_array()?)])?;
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            writer.write(&batch)?;
            Ok(writer.into_inner()?)
        };
        encode().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        let decode = || -> Result<Self> {
            let batch = StreamReader::try_new(bytes.as_slice(), None)?.next().transpose()?;
            let batch =
                batch.ok_or_else(|| Error::new(Code::Internal, "a literal has no value"))?;
            Ok(Self(ScalarValue::try_from_array(batch.column(0), 0)?))
        };
        decode().map_err(serde::de::Error::custom)
    }
}
