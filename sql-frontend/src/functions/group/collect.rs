//! Aggregates that need their group's distinct values in order. They pass over NULL.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema, i256};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;
use serde::{Deserialize, Serialize};
use tidewell_types::variant::{self, Fault, Variant};
use tidewell_types::{Code, Error, Result};

use super::{SortKey, Summary};
use crate::functions::{divide_rounding, narrow, rescale};

/// Fractions are stored as integers, scaled by this, so that interpolation is exact.
const FRACTION_UNIT: i64 = 1_000_000_000_000_000;

const MAX_RESULT_BYTES: usize = 128 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Collector {
    /// The value of the first row, even if it is NULL.
    First,
    Percentile {
        fraction: i64,
        interpolates: bool,
    },
    Mode,
    Array,
    /// An array of only so many of the first values.
    Leading(usize),
    List {
        separator: String,
    },
    /// OBJECT_AGG, whose arguments are a key and a value.
    Object,
    BitAnd,
    BitOr,
    BitXor,
    /// DataFusion's aggregate of this name, of two floats.
    Borrowed(String),
    Summary(Summary),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Collected {
    pub function: Collector,
    /// The columns that are kept of each row, in the order in which rows are read.
    pub order: Vec<SortKey>,
    /// Which of those are the function's arguments.
    pub arguments: Vec<usize>,
    pub distinct: bool,
    pub result: DataType,
}

impl Collector {
    pub(crate) const FRACTION_UNIT: i64 = FRACTION_UNIT;

    pub fn name(&self) -> &str {
        match self {
            Self::First => "first",
            Self::Percentile { interpolates: true, .. } => "percentile_cont",
            Self::Percentile { .. } => "percentile_disc",
            Self::Mode => "mode",
            Self::Array => "array_agg",
            Self::List { .. } => "listagg",
            Self::Object => "object_agg",
            Self::BitAnd => "bitand_agg",
            Self::BitOr => "bitor_agg",
            Self::BitXor => "bitxor_agg",
            Self::Borrowed(name) => name,
            Self::Leading(_) => "first_values",
            Self::Summary(summary) => summary.name(),
        }
    }

    /// How many of a group's distinct rows it reads, from the first.
    pub fn rows_read(&self) -> usize {
        match self {
            Self::First => 1,
            Self::Leading(count) => *count,
            _ => usize::MAX,
        }
    }
}

impl Collected {
    pub(crate) fn renumber(&self, number: &dyn Fn(usize) -> usize) -> Self {
        Self { order: self.order.iter().map(|key| key.renumber(number)).collect(), ..self.clone() }
    }

    /// Whether its result follows from the value of [`Self::percentile_rank`], the next, and how many there are.
    pub fn is_plain_percentile(&self) -> bool {
        matches!(self.function, Collector::Percentile { .. })
            && self.order.len() == 1
            && !self.distinct
    }

    /// The rank from 0, among `total` values, of the one that a percentile is at or just above.
    pub fn percentile_rank(&self, total: i64) -> i64 {
        let Collector::Percentile { fraction, interpolates } = self.function else {
            unreachable!("it is asked of a percentile")
        };
        let [total, fraction, unit] = [total, fraction, FRACTION_UNIT].map(|it| it as u128);
        match interpolates {
            true => ((total - 1) * fraction / unit) as i64,
            false => (total * fraction).div_ceil(unit).max(1) as i64 - 1,
        }
    }

    /// `columns` are those of `order`, for the group's distinct rows in that order, and `counts` say
    /// how often the group has each.
    pub fn finish(&self, columns: &[ArrayRef], counts: &[i64]) -> Result<ScalarValue> {
        let arguments: Vec<&ArrayRef> =
            self.arguments.iter().map(|position| &columns[*position]).collect();
        let values = arguments[0];
        let has_values = |row: &usize| {
            self.function == Collector::First || arguments.iter().all(|each| each.is_valid(*row))
        };
        let counted = |row: usize| (row, if self.distinct { 1 } else { counts[row] });
        let mut rows: Vec<(usize, i64)> =
            (0..counts.len()).filter(has_values).map(counted).collect();
        if let Collector::Leading(count) = self.function {
            let mut wanted = count as i64;
            for (_, count) in &mut rows {
                *count = wanted.min(*count);
                wanted -= *count;
            }
        }
        let repeated =
            || rows.iter().flat_map(|(row, count)| std::iter::repeat_n(*row, *count as usize));
        let pick = |row: Option<usize>| match row {
            Some(row) => Ok(ScalarValue::try_from_array(values, row)?),
            None => Ok(ScalarValue::try_from(&self.result)?),
        };
        let bits = |combine: fn(i64, i64) -> i64, term: fn(i64, i64) -> i64| {
            let integers: &Int64Array = values.as_primitive::<Int64Type>();
            Ok(rows
                .iter()
                .map(|(row, count)| term(integers.value(*row), *count))
                .reduce(combine)
                .into())
        };
        match &self.function {
            Collector::First => pick(rows.first().map(|(row, _)| *row)),
            Collector::Mode => {
                // Equal values may have several forms, which the first column of the order has not.
                let compare = make_comparator(&columns[0], &columns[0], SortOptions::default())?;
                let equals = rows.chunk_by(|one, other| compare(one.0, other.0).is_eq()).rev();
                let count = |forms: &&[(usize, i64)]| forms.iter().map(|form| form.1).sum::<i64>();
                pick(equals.max_by_key(count).map(|forms| forms[0].0))
            }
            Collector::Percentile { .. } if rows.is_empty() => pick(None),
            Collector::Percentile { interpolates: false, .. } => {
                let total = rows.iter().map(|(_, count)| count).sum();
                pick(Some(nth(&rows, self.percentile_rank(total))))
            }
            Collector::Percentile { fraction, .. } => self.interpolate(values, &rows, *fraction),
            Collector::Summary(summary) => summary.finish(values, &rows),
            Collector::Array | Collector::Leading(_) => {
                let encoded = values.as_binary::<i64>();
                check_size(&rows, |row| encoded.value(row).len())?;
                let elements = repeated().map(|row| Variant::new(encoded.value(row)));
                Ok(ScalarValue::LargeBinary(Some(variant::array_of(elements)?)))
            }
            Collector::List { separator } => {
                let texts = values.as_string::<i32>();
                check_size(&rows, |row| texts.value(row).len() + separator.len() + 1)?;
                Ok(repeated()
                    .map(|row| texts.value(row))
                    .collect::<Vec<_>>()
                    .join(separator)
                    .into())
            }
            Collector::Object => {
                let (keys, encoded) = (values.as_string::<i32>(), arguments[1].as_binary::<i64>());
                let member = |row| (keys.value(row), Variant::new(encoded.value(row)));
                match variant::build(|builder| builder.object(repeated().map(member))) {
                    Err(Fault::RepeatedKey(key)) => Err(Error::new(
                        Code::BadData,
                        format!("OBJECT_AGG has the key '{key}' twice"),
                    )),
                    built => Ok(ScalarValue::LargeBinary(Some(built?))),
                }
            }
            Collector::BitAnd => bits(|one, other| one & other, |value, _| value),
            Collector::BitOr => bits(|one, other| one | other, |value, _| value),
            Collector::BitXor => bits(|one, other| one ^ other, |value, count| value * (count % 2)),
            Collector::Borrowed(name) => {
                self.delegated(name, &arguments, repeated().map(|row| row as u32).collect())
            }
        }
    }

    fn interpolate(
        &self,
        values: &ArrayRef,
        rows: &[(usize, i64)],
        fraction: i64,
    ) -> Result<ScalarValue> {
        let (total, unit) =
            (rows.iter().map(|(_, count)| count).sum::<i64>(), i128::from(FRACTION_UNIT));
        let position = i128::from(total - 1) * i128::from(fraction);
        let (below, beyond) = (self.percentile_rank(total), position % unit);
        let [low, high] = [below, below + i64::from(beyond > 0)].map(|rank| nth(rows, rank));
        let DataType::Decimal128(precision, scale) = self.result else {
            let [low, high] =
                [low, high].map(|row| values.as_primitive::<Float64Type>().value(row));
            let weight = beyond as f64 / unit as f64;
            return Ok(
                (if low == high { low } else { low * (1.0 - weight) + high * weight }).into()
            );
        };
        let decimals = values.as_primitive::<Decimal128Type>();
        let weighted = |row, weight| i256::from_i128(decimals.value(row)) * i256::from_i128(weight);
        let sum =
            rescale(weighted(low, unit - beyond) + weighted(high, beyond), decimals.scale(), scale);
        let value = sum.and_then(|sum| narrow(divide_rounding(sum, i256::from_i128(unit))?));
        let value =
            value.ok_or_else(|| Error::new(Code::Overflow, "a percentile has over 38 digits"))?;
        Ok(ScalarValue::Decimal128(Some(value), precision, scale))
    }

    /// The rows come in one order, so the result's rounding does not depend on how they arrived.
    fn delegated(
        &self,
        name: &str,
        arguments: &[&ArrayRef],
        rows: UInt32Array,
    ) -> Result<ScalarValue> {
        static DATAFUSION_FUNCTIONS: LazyLock<Vec<Arc<AggregateUDF>>> =
            LazyLock::new(SessionStateDefaults::default_aggregate_functions);
        let function = DATAFUSION_FUNCTIONS
            .iter()
            .find(|function| function.name() == name)
            .ok_or_else(|| Error::unsupported(name))?;
        let schema =
            Schema::new(["y", "x"].map(|name| Field::new(name, DataType::Float64, true)).to_vec());
        let columns = vec![Arc::new(Column::new("y", 0)) as _, Arc::new(Column::new("x", 1)) as _];
        let call = AggregateExprBuilder::new(function.clone(), columns)
            .schema(Arc::new(schema))
            .alias(name)
            .build()?;
        let values = arguments.iter().map(|values| arrow::compute::take(values, &rows, None));
        let mut accumulator = call.create_accumulator()?;
        accumulator.update_batch(&values.collect::<Result<Vec<_>, _>>()?)?;
        Ok(accumulator.evaluate()?.cast_to(&self.result)?)
    }
}

/// The row that holds the value of this rank, from 0.
fn nth(rows: &[(usize, i64)], mut rank: i64) -> usize {
    let holds = rows.iter().find(|(_, count)| {
        rank -= count;
        rank < 0
    });
    holds.expect("the rank is below the count").0
}

fn check_size(rows: &[(usize, i64)], length: impl Fn(usize) -> usize) -> Result<()> {
    let lengths = rows.iter().map(|(row, count)| length(*row).saturating_mul(*count as usize));
    match lengths.fold(0, usize::saturating_add) {
        ..=MAX_RESULT_BYTES => Ok(()),
        _ => Err(Error::new(Code::StringTooLong, "an aggregate's result is longer than 128 MiB")),
    }
}
