//! The conversions in which Arrow's cast differs from the dialect's, and the form of floats in keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::compute::nullif;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, i256,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use super::call;
use super::decimal::rescale;
use crate::types::type_name;
use crate::{Code, Error};

/// `$convert(value, NULL of the target type, whether a failure gives NULL)`.
pub(crate) const CONVERT: &str = "$convert";
/// `$limit_length(text, characters, whether a failure gives NULL)`.
pub(crate) const LIMIT_LENGTH: &str = "$limit_length";
/// `$canonical(float)`: see [`canonical_floats`].
pub(crate) const CANONICAL_FLOAT: &str = "$canonical";

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    [(CONVERT, 3), (LIMIT_LENGTH, 3), (CANONICAL_FLOAT, 1)].into_iter().map(|(name, arguments)| {
        Function { name, signature: Signature::any(arguments, Volatility::Immutable) }.into()
    })
}

/// The expression to use in place of Arrow's cast of `value`, where that would be wrong.
pub(crate) fn cast_expression(
    value: &Expr,
    (from, to): (&DataType, &DataType),
    lenient: bool,
) -> Result<Option<Expr>> {
    use DataType::{Decimal128, Float64, Int64, Timestamp};
    match (from, to) {
        (Float64 | Decimal128(..), Int64)
        | (Decimal128(..), Float64)
        | (Int64, Timestamp(TimeUnit::Microsecond, _)) => {
            let target = lit(ScalarValue::try_from(to)?);
            Ok(Some(call(CONVERT, vec![value.clone(), target, lit(lenient)])))
        }
        // Arrow would expose the count of days or microseconds that it stores.
        _ if from.is_numeric() && to.is_temporal() || from.is_temporal() && to.is_numeric() => {
            let message = format!("{} cannot be converted to {}", type_name(from), type_name(to));
            Err(Error::new(Code::TypeMismatch, message).into())
        }
        _ => Ok(None),
    }
}

/// Gives floats that SQL holds equal the same bits: one zero, and one NaN, which sorts highest.
pub fn canonical_floats(values: &ArrayRef) -> ArrayRef {
    match values.as_primitive_opt::<Float64Type>() {
        Some(floats) => {
            let canonical = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
            Arc::new(floats.unary::<_, Float64Type>(canonical))
        }
        None => values.clone(),
    }
}

/// Fails if `text` does not fit `VARCHAR(max_chars)`.
pub fn check_length(text: &str, max_chars: u32) -> Result<(), Error> {
    if text.chars().nth(max_chars as usize).is_none() {
        return Ok(());
    }
    let start: String = text.chars().take(60).collect();
    Err(Error::new(Code::StringTooLong, format!("'{start}' is too long for VARCHAR({max_chars})")))
}

fn convert(values: &ArrayRef, to: &DataType, lenient: bool) -> Result<ArrayRef> {
    match (values.data_type(), to) {
        (DataType::Float64, _) => each::<Float64Type, Int64Type>(values, to, lenient, |value| {
            num_traits::cast(value.round())
        }),
        (DataType::Decimal128(_, scale), DataType::Int64) => {
            each::<Decimal128Type, Int64Type>(values, to, lenient, |value| {
                rescale(i256::from_i128(value), *scale, 0)?.to_i128()?.try_into().ok()
            })
        }
        (DataType::Decimal128(_, scale), _) => {
            each::<Decimal128Type, Float64Type>(values, to, lenient, |value| {
                nearest_float(value, *scale)
            })
        }
        _ => each::<Int64Type, TimestampMicrosecondType>(values, to, lenient, |seconds| {
            chrono::DateTime::from_timestamp(seconds, 0).map(|time| time.timestamp_micros())
        }),
    }
}

/// One division is correctly rounded only while both of its operands are exact floats.
fn nearest_float(value: i128, scale: i8) -> Option<f64> {
    if value.unsigned_abs() <= 1 << 53 && (0..=22).contains(&scale) {
        Some(value as f64 / 10_i128.pow(scale as u32) as f64)
    } else {
        format!("{value}e{}", -scale).parse().ok()
    }
}

fn each<From: ArrowPrimitiveType, To: ArrowPrimitiveType>(
    values: &ArrayRef,
    to: &DataType,
    lenient: bool,
    convert: impl Fn(From::Native) -> Option<To::Native>,
) -> Result<ArrayRef> {
    let converted: PrimitiveArray<To> = values.as_primitive::<From>().unary_opt(convert);
    let converted: ArrayRef = Arc::new(converted.with_data_type(to.clone()));
    if lenient || converted.null_count() == values.null_count() {
        return Ok(converted);
    }
    let failed = (0..values.len()).find(|row| values.is_valid(*row) && converted.is_null(*row));
    let value = arrow::util::display::array_value_to_string(values, failed.unwrap_or_default())?;
    Err(Error::new(Code::Overflow, format!("{value} does not fit in {}", type_name(to))).into())
}

fn limit_length(texts: &ArrayRef, max_chars: u32, lenient: bool) -> Result<ArrayRef> {
    let checks = texts.as_string::<i32>().iter().map(|t| check_length(t.unwrap_or(""), max_chars));
    if lenient {
        let too_long: BooleanArray = checks.map(|check| Some(check.is_err())).collect();
        return Ok(nullif(texts, &too_long)?);
    }
    checks.collect::<Result<(), Error>>()?;
    Ok(texts.clone())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[usize::from(self.name == CONVERT)].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        use ColumnarValue::Scalar;
        let values = call.args[0].to_array(call.number_rows)?;
        let lenient = matches!(call.args.get(2), Some(Scalar(ScalarValue::Boolean(Some(true)))));
        Ok(ColumnarValue::Array(match (self.name, call.args.get(1)) {
            (CONVERT, _) => convert(&values, call.return_type(), lenient)?,
            (LIMIT_LENGTH, Some(Scalar(ScalarValue::Int64(Some(max_chars))))) => {
                limit_length(&values, *max_chars as u32, lenient)?
            }
            _ => canonical_floats(&values),
        }))
    }
}
