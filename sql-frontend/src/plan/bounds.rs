//! Derives ranges of single columns from a filter, so that a scan can skip files with no match.

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tidewell_types::Bound;

use super::time_order::range_of_source;
use super::{Comparison, NodeId, Operator, Plan, Scalar};
use crate::functions::CAST;
use crate::scalar::{Attempt, Function};

pub(crate) fn bounds(condition: &Scalar) -> Vec<Bound> {
    match condition {
        Scalar::Apply(Function::And, operands, _) => operands
            .iter()
            .map(unless_fallible)
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default()
            .concat(),
        // The forms that `Scalar::guarded` gives.
        Scalar::Apply(Function::Attempt(Attempt::All), operands, _) => {
            operands.iter().filter_map(unless_fallible).flatten().collect()
        }
        Scalar::Apply(Function::Case, arms, _)
            if let [guard, rest, otherwise] = &arms[..]
                && otherwise.as_truth() == Some(false) =>
        {
            unless_fallible(guard)
                .map(|guard_bounds| [guard_bounds, bounds(rest)].concat())
                .unwrap_or_default()
        }
        Scalar::Apply(Function::Or, operands, _)
            if let [test, Scalar::Apply(Function::IsNull, tested, _)] = &operands[..]
                && tested[0].clone().negate() == *test
                && test.as_comparison().is_some() =>
        {
            bounds(test).into_iter().map(|bound| Bound { allows_null: true, ..bound }).collect()
        }
        Scalar::Apply(Function::Or, operands, _) => operands
            .iter()
            .map(|operand| unless_fallible(operand).unwrap_or_default())
            .reduce(|one, other| {
                one.iter()
                    .filter_map(|one| other.iter().find_map(|other| one.hull(other)))
                    .collect()
            })
            .unwrap_or_default(),
        Scalar::Apply(Function::In, operands, _) => {
            let values = || operands[1..].iter().filter_map(Scalar::as_literal);
            let order = |one: &&ScalarValue, other: &&ScalarValue| {
                one.partial_cmp(other).unwrap_or(Ordering::Equal)
            };
            Vec::from_iter(between(&operands[0], values().min_by(order), values().max_by(order)))
        }
        _ => Vec::from_iter(compared(condition)),
    }
}

/// `None` if the condition could fail on a row outside its bounds. Such a row must be read both when
/// it comes and when it goes, or its error would never be retracted.
fn unless_fallible(condition: &Scalar) -> Option<Vec<Bound>> {
    Some(bounds(condition)).filter(|found| {
        !condition.can_fail() || !found.is_empty() && condition.as_comparison().is_some()
    })
}

/// Ranges such that the condition is true of each row that is in none of them, if it is made of simple comparisons.
pub(crate) fn bounds_of_rest(condition: Scalar) -> Option<Vec<Bound>> {
    let rest = |test: Scalar| Some(Bound { allows_null: true, ..compared(&test.negate())? });
    let tests = condition.conjuncts().into_iter();
    tests.map(|test| test.as_comparison().is_some().then_some(test).and_then(rest)).collect()
}

fn compared(condition: &Scalar) -> Option<Bound> {
    let (value, how, limit) = match condition.as_comparison()? {
        (limit, how, value) if limit.as_literal().is_some() => (value, how.mirrored(), limit),
        written => written,
    };
    let limit = Some(limit.as_literal().filter(|limit| !limit.is_null())?);
    match how {
        Comparison::Equal => between(value, limit, limit),
        Comparison::Greater | Comparison::AtLeast => between(value, limit, None),
        Comparison::Less | Comparison::AtMost => between(value, None, limit),
        Comparison::NotEqual | Comparison::Same => None,
    }
}

/// Floats and VARIANTs have no bounds, since they do not compare as they are stored.
fn between(value: &Scalar, low: Option<&ScalarValue>, high: Option<&ScalarValue>) -> Option<Bound> {
    if let Some(column) = value.as_column() {
        let is_usable = !matches!(value.data_type(), DataType::Float64 | tidewell_types::VARIANT)
            && low.iter().chain(&high).all(|limit| limit.data_type() == value.data_type());
        return is_usable.then(|| Bound {
            column,
            low: low.cloned(),
            high: high.cloned(),
            allows_null: false,
        });
    }
    if let (Some((CAST, [number])), DataType::Decimal128(_, scale)) =
        (value.as_call(), value.data_type())
        && !value.can_fail()
    {
        let of = number.data_type();
        let [low, high] = [(low, false), (high, true)]
            .map(|(limit, is_high)| rounded_outwards(limit?, scale, &of, is_high));
        return between(number, low.as_ref(), high.as_ref())
            .filter(|_| low.is_some() || high.is_some());
    }
    let (time, [low, high]) = range_of_source(value, [low, high])?;
    between(time, low.as_ref(), high.as_ref())
}

/// A decimal limit as one of an exact type that has fewer digits.
fn rounded_outwards(
    limit: &ScalarValue,
    scale: i8,
    to: &DataType,
    is_high: bool,
) -> Option<ScalarValue> {
    let ScalarValue::Decimal128(Some(limit), ..) = limit else { return None };
    let rounded = |to_scale: i8| {
        let unit = 10_i128.checked_pow(u32::try_from(scale - to_scale).ok()?)?;
        Some(limit.div_euclid(unit) + i128::from(is_high && limit % unit != 0))
    };
    match *to {
        DataType::Int64 => Some(i64::try_from(rounded(0)?).ok()?.into()),
        DataType::Decimal128(precision, scale) => {
            let value = rounded(scale).filter(|it| it.abs() < 10_i128.pow(precision.into()))?;
            Some(ScalarValue::Decimal128(Some(value), precision, scale))
        }
        _ => None,
    }
}

impl Plan {
    /// The bounds of a scan that only a filter reads, by position among the scan's columns.
    pub fn scan_bounds(&self, scan: NodeId, now_micros: u64) -> Vec<Bound> {
        let mut readers = self.nodes.iter().filter(|node| node.operator.inputs().contains(&scan));
        match (readers.next().map(|node| &node.operator), readers.next()) {
            (Some(Operator::Filter { predicate, .. }), None) => bounds(predicate),
            (Some(Operator::ClockFilter(filter)), None)
                if filter.rereads && filter.keeps_later() =>
            {
                let low = filter.bound.at(now_micros).evaluate_constant().ok();
                vec![Bound { column: filter.column, low, high: None, allows_null: false }]
            }
            _ => Vec::new(),
        }
    }
}
