//! Counts and sums that are exact in any order, so that a retraction leaves nothing behind.
//!
//! The totals of a group are a sparse vector of wide integers, called lanes. Each aggregate has a
//! slot, and each slot has lanes for its count and for the parts of its sum. A value always adds
//! the same integers to the same lanes, which makes the vector a commutative group: the dataflow
//! carries it in the diff, and the batch engine merges it between partitions.
//!
//! A float is `mantissa * 2^exponent`. Exponents are cut into ranges of 32, a lane each, so a value
//! takes 85 of a lane's 128 bits and 2^42 values fit. The sum is rounded once, when it is read.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use num_bigint::{BigInt, Sign};
use num_traits::ToPrimitive;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tidewell_types::{Code, Error, MAX_PRECISION, Result, type_name};

use crate::functions::{divide_rounding, narrow, quotient_scale, rescale};

pub(super) const LANES_PER_SLOT: u32 = 256;

/// Where, in a slot, the lanes of the sum of squares start.
const SQUARES: u32 = 128;

pub(super) const COUNT: u32 = 0;
pub(super) const LOW_BITS: u32 = 1;
pub(super) const HIGH_BITS: u32 = 2;
const NANS: u32 = 3;
const INFINITIES: u32 = 4;
const NEGATIVE_INFINITIES: u32 = 5;
const FIRST_RANGE: u32 = 6;
const RANGE_WIDTH: u32 = 32;

/// Puts 2^-16 to 2^16 in one range, so that everyday data uses a single lane.
const RANGE_OFFSET: u32 = 17;

/// The exponent of the least significant bit of range 0.
const LEAST_EXPONENT: i32 = -1075 - RANGE_OFFSET as i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(C, packed(4))]
struct Lane {
    id: u32,
    value: i128,
}

/// Non-zero lanes, in order.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Totals(SmallVec<[Lane; 3]>);

/// Implemented manually, since `SmallVec` would clone one lane at a time.
impl Clone for Totals {
    #[inline]
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

/// How many times each row of a column counts.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Same(i64),
    Each(&'a [i64]),
}

impl Weights<'_> {
    #[inline]
    fn of(self, row: usize) -> i128 {
        i128::from(match self {
            Self::Same(weight) => weight,
            Self::Each(weights) => weights[row],
        })
    }
}

impl Totals {
    #[inline]
    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    pub fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() * size_of::<Lane>() } else { 0 }
    }

    pub fn merge(&mut self, other: &Self) {
        for lane in &other.0 {
            self.add(lane.id, lane.value);
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        for lane in &other.0 {
            self.add(lane.id, { lane.value }.wrapping_neg());
        }
    }

    #[inline]
    pub fn count(&self, slot: u32) -> i128 {
        self.get(slot * LANES_PER_SLOT + COUNT)
    }

    #[inline]
    pub fn add_count(&mut self, slot: u32, weight: i64) {
        self.add(slot * LANES_PER_SLOT + COUNT, weight.into());
    }

    /// Adds each non-null value to its group's lanes, starting at `base`. A value that is not
    /// numeric is only counted.
    fn add_column(
        groups: &mut [Self],
        group_of: impl Fn(usize) -> usize,
        base: u32,
        values: &dyn Array,
        weights: Weights,
    ) {
        let nulls = values.logical_nulls();
        let floats = values.as_primitive_opt::<Float64Type>().map(|array| array.values());
        let integers = values.as_primitive_opt::<Int64Type>().map(|array| array.values());
        let decimals = values.as_primitive_opt::<Decimal128Type>().map(|array| array.values());
        for row in 0..values.len() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            let weight = weights.of(row);
            let totals = &mut groups[group_of(row)];
            totals.add(base + COUNT, weight);
            if let Some(floats) = floats {
                let (lane, value) = split_float(floats[row]);
                totals.add(base + lane, value.wrapping_mul(weight));
            } else if let Some(integers) = integers {
                totals.add(base + LOW_BITS, i128::from(integers[row]) * weight);
            } else if let Some(decimals) = decimals {
                let low = i128::from(decimals[row] as i64);
                totals.add(base + LOW_BITS, low * weight);
                totals.add(base + HIGH_BITS, (decimals[row].wrapping_sub(low) >> 64) * weight);
            }
        }
    }

    /// Adds the square of each exact number to four lanes of 64 bits, starting at `base`.
    fn add_exact_squares(
        groups: &mut [Self],
        group_of: impl Fn(usize) -> usize,
        base: u32,
        values: &dyn Array,
        weights: Weights,
    ) {
        for row in (0..values.len()).filter(|row| values.is_valid(*row)) {
            let value = i256::from_i128(match values.as_primitive_opt::<Int64Type>() {
                Some(integers) => integers.value(row).into(),
                None => values.as_primitive::<Decimal128Type>().value(row),
            });
            let square = value.wrapping_mul(value).to_le_bytes();
            for (lane, digit) in (base..).zip(square.as_chunks().0) {
                let digit = i128::from(u64::from_le_bytes(*digit));
                groups[group_of(row)].add(lane, digit.wrapping_mul(weights.of(row)));
            }
        }
    }

    /// Serializes one slot, as bytes that [`Self::add_part`] can add to any slot.
    pub fn part(&self, slot: u32) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size_of_val(&self.0[..]));
        self.write_part(slot, &mut bytes);
        bytes
    }

    pub(super) fn write_part(&self, slot: u32, bytes: &mut Vec<u8>) {
        for lane in self.0.iter().filter(|lane| lane.id / LANES_PER_SLOT == slot) {
            bytes.extend_from_slice(&(lane.id % LANES_PER_SLOT).to_le_bytes());
            bytes.extend_from_slice(&lane.value.to_le_bytes());
        }
    }

    pub fn add_part(&mut self, slot: u32, mut bytes: &[u8], weight: i64) {
        while let Some((id, rest)) = bytes.split_first_chunk()
            && let Some((value, rest)) = rest.split_first_chunk()
        {
            self.add(
                slot * LANES_PER_SLOT + u32::from_le_bytes(*id),
                i128::from_le_bytes(*value).wrapping_mul(weight.into()),
            );
            bytes = rest;
        }
    }

    #[inline]
    pub(super) fn add(&mut self, id: u32, value: i128) {
        if value == 0 {
            return;
        }
        let position = self.0.iter().take_while(|lane| lane.id < id).count();
        match self.0.get_mut(position) {
            Some(lane) if lane.id == id => {
                let sum = lane.value.wrapping_add(value);
                lane.value = sum;
                if sum == 0 {
                    self.0.remove(position);
                }
            }
            _ => self.0.insert(position, Lane { id, value }),
        }
    }

    fn get(&self, id: u32) -> i128 {
        self.0.iter().find(|lane| lane.id == id).map_or(0, |lane| lane.value)
    }

    fn exact_sum(&self, slot: u32) -> i256 {
        let lane = |part| i256::from_i128(self.get(slot * LANES_PER_SLOT + part));
        (lane(HIGH_BITS) << 64_u8).wrapping_add(lane(LOW_BITS))
    }

    /// The float sum from lane `base`, if it is NaN or infinite.
    fn non_finite_sum(&self, base: u32) -> Option<f64> {
        let has = |part| self.get(base + part) != 0;
        match (has(NANS), has(INFINITIES), has(NEGATIVE_INFINITIES)) {
            (false, false, false) => None,
            (false, true, false) => Some(f64::INFINITY),
            (false, false, true) => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        }
    }

    /// The parts of the float sum from lane `base`: each one's power of two, and its value.
    fn ranges(&self, base: u32) -> SmallVec<[(i32, i128); 4]> {
        let first = base + FIRST_RANGE;
        let lanes = self.0.iter().filter(|lane| (first..base + SQUARES).contains(&{ lane.id }));
        lanes
            .map(|lane| (LEAST_EXPONENT + ((lane.id - first) * RANGE_WIDTH) as i32, lane.value))
            .collect()
    }

    fn float_sum(&self, slot: u32) -> f64 {
        let base = slot * LANES_PER_SLOT;
        self.non_finite_sum(base).unwrap_or_else(|| match &self.ranges(base)[..] {
            [] => 0.0,
            [(exponent, value)] => times_power_of_two(*value as f64, *exponent),
            ranges => round_to_float(&sum_of_ranges(ranges, ranges[0].0), ranges[0].0),
        })
    }

    /// `n * sum(x * x) - sum(x) * sum(x)`, worked out exactly, so nothing is lost when they cancel.
    fn variance_numerator(&self, slot: u32) -> f64 {
        let base = slot * LANES_PER_SLOT;
        if self.non_finite_sum(base).or(self.non_finite_sum(base + SQUARES)).is_some() {
            return f64::NAN;
        }
        let (sum, squares) = (self.ranges(base), self.ranges(base + SQUARES));
        let least = |ranges: &[(i32, i128)]| ranges.first().map_or(0, |(exponent, _)| *exponent);
        let exponent = least(&sum).min(least(&squares).div_euclid(2));
        let numerator = sum_of_ranges(&squares, 2 * exponent) * self.count(slot)
            - sum_of_ranges(&sum, exponent).pow(2);
        round_to_float(&numerator, 2 * exponent).max(0.0)
    }

    /// The variance of exact numbers of this scale, rounded to [`variance_scale`].
    fn exact_variance(&self, slot: u32, freedom: i128, scale: i8) -> Option<i128> {
        let (base, count) = (slot * LANES_PER_SLOT, self.count(slot));
        let sum = BigInt::from_signed_bytes_le(&self.exact_sum(slot).to_le_bytes());
        let squares: BigInt = (0..4)
            .map(|digit| BigInt::from(self.get(base + SQUARES + digit)) << (64 * digit))
            .sum();
        let power = |digits: i8| BigInt::from(10).pow(digits as u32);
        let dividend = (squares * count - sum.pow(2)) * power(variance_scale(scale));
        let divisor = power(2 * scale) * count * freedom;
        let rounded: BigInt = (dividend * 2 + &divisor) / (divisor * 2);
        narrow(i256::from_i128(rounded.to_i128()?))
    }
}

/// The sum of `ranges`, in units of two to the power of `exponent`.
fn sum_of_ranges(ranges: &[(i32, i128)], exponent: i32) -> BigInt {
    ranges.iter().map(|(power, value)| BigInt::from(*value) << (power - exponent)).sum()
}

/// The lane that a float adds to, and what it adds.
#[inline]
pub(super) fn split_float(value: f64) -> (u32, i128) {
    let bits = value.to_bits();
    let fraction = bits & ((1 << 52) - 1);
    let (exponent, mantissa) = match (bits >> 52) as u32 & 0x7ff {
        0x7ff if fraction != 0 => return (NANS, 1),
        0x7ff if value > 0.0 => return (INFINITIES, 1),
        0x7ff => return (NEGATIVE_INFINITIES, 1),
        0 => (1 + RANGE_OFFSET, fraction),
        exponent => (exponent + RANGE_OFFSET, fraction | 1 << 52),
    };
    let magnitude = i128::from(mantissa) << (exponent % RANGE_WIDTH);
    (FIRST_RANGE + exponent / RANGE_WIDTH, if value < 0.0 { -magnitude } else { magnitude })
}

fn round_to_float(sum: &BigInt, exponent: i32) -> f64 {
    // A sticky bit records that non-zero bits were dropped, so that the truncated integer rounds as
    // the exact one would.
    let dropped = sum.bits().saturating_sub(120);
    let inexact = sum.trailing_zeros().is_some_and(|zeros| zeros < dropped);
    let kept = (sum.magnitude() >> dropped).to_u128().unwrap_or_default() | u128::from(inexact);
    let magnitude = times_power_of_two(kept as f64, exponent + dropped as i32);
    if sum.sign() == Sign::Minus { -magnitude } else { magnitude }
}

/// Multiplies in two steps, since the power alone may be outside the range of a float.
fn times_power_of_two(value: f64, exponent: i32) -> f64 {
    let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
    let exponent = exponent.clamp(-2044, 2046);
    value * power(exponent / 2) * power(exponent - exponent / 2)
}

/// An aggregate that is read from [`Totals`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Total {
    Count,
    Sum,
    Avg,
    VarPop,
    VarSamp,
}

/// One result of a [`Total`]; an exact one is an integer or a scaled decimal.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Null,
    Exact(i128),
    Float(f64),
}

/// Floats are compared by their bits, so equal numbers are stored identically.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Exact(one), Self::Exact(other)) => one == other,
            (Self::Float(one), Self::Float(other)) => one.to_bits() == other.to_bits(),
            _ => false,
        }
    }
}

impl Total {
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::VarPop => "var_pop",
            Self::VarSamp => "var_samp",
        }
    }

    /// Adds each value that is not NULL to `slot` of its group.
    pub fn add(
        self,
        groups: &mut [Totals],
        group_of: impl Fn(usize) -> usize,
        slot: u32,
        values: &dyn Array,
        weights: Weights,
    ) {
        let base = slot * LANES_PER_SLOT;
        Totals::add_column(groups, &group_of, base, values, weights);
        if !matches!(self, Self::VarPop | Self::VarSamp) {
            return;
        }
        if *values.data_type() != DataType::Float64 {
            Totals::add_exact_squares(groups, &group_of, base + SQUARES, values, weights);
        } else {
            // A square is exactly its rounded value plus the error of that rounding.
            for part in [|x: f64| x * x, |x: f64| x.mul_add(x, -(x * x))] {
                let parts = values.as_primitive::<Float64Type>().unary::<_, Float64Type>(part);
                Totals::add_column(groups, &group_of, base + SQUARES, &parts, weights);
            }
        }
    }

    pub fn result_type(self, input: &DataType) -> DataType {
        match (self, input) {
            (Self::Count, _) => DataType::Int64,
            (_, DataType::Float64) => DataType::Float64,
            (Self::VarPop | Self::VarSamp, _) => {
                DataType::Decimal128(MAX_PRECISION, variance_scale(scale_of(input)))
            }
            (Self::Sum, _) => DataType::Decimal128(MAX_PRECISION, scale_of(input)),
            (Self::Avg, _) => DataType::Decimal128(MAX_PRECISION, quotient_scale(scale_of(input))),
        }
    }

    /// The aggregate of the values of type `input` that were added to `slot`.
    pub fn read(self, totals: &Totals, slot: u32, input: &DataType) -> Result<Number> {
        let count = totals.count(slot);
        let freedom = count - i128::from(self == Self::VarSamp);
        let exact = match (self, input) {
            (Self::Count, _) => i64::try_from(count).ok().map(i128::from),
            _ if count == 0 => return Ok(Number::Null),
            (Self::VarSamp, _) if count == 1 => return Ok(Number::Null),
            (Self::VarPop | Self::VarSamp, DataType::Float64) => {
                return Ok(Number::Float(
                    totals.variance_numerator(slot) / (count as f64 * freedom as f64),
                ));
            }
            (Self::Sum, DataType::Float64) => return Ok(Number::Float(totals.float_sum(slot))),
            (Self::Avg, DataType::Float64) => {
                return Ok(Number::Float(totals.float_sum(slot) / count as f64));
            }
            (Self::VarPop | Self::VarSamp, _) => {
                totals.exact_variance(slot, freedom, scale_of(input))
            }
            (Self::Sum, _) => narrow(totals.exact_sum(slot)),
            (Self::Avg, _) => {
                let scale = scale_of(input);
                rescale(totals.exact_sum(slot), scale, quotient_scale(scale))
                    .and_then(|sum| narrow(divide_rounding(sum, i256::from_i128(count))?))
            }
        };
        exact.map(Number::Exact).ok_or_else(|| {
            let result = type_name(&self.result_type(input));
            Error::new(Code::Overflow, format!("{} overflows {result}", self.name().to_uppercase()))
        })
    }

    /// A column of results from [`Self::read`].
    pub fn array(self, input: &DataType, numbers: impl Iterator<Item = Number>) -> ArrayRef {
        let exact = |number| if let Number::Exact(value) = number { Some(value) } else { None };
        let float = |number| if let Number::Float(value) = number { Some(value) } else { None };
        match self.result_type(input) {
            DataType::Float64 => Arc::new(numbers.map(float).collect::<Float64Array>()),
            DataType::Int64 => Arc::new(
                numbers.map(|n| exact(n).map(|value| value as i64)).collect::<Int64Array>(),
            ),
            decimal => {
                Arc::new(numbers.map(exact).collect::<Decimal128Array>().with_data_type(decimal))
            }
        }
    }
}

/// That of an average of squares.
fn variance_scale(scale: i8) -> i8 {
    quotient_scale((2 * scale).min(scale.max(12)))
}

fn scale_of(number: &DataType) -> i8 {
    match number {
        DataType::Decimal128(_, scale) => *scale,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn add(totals: &mut Totals, values: &[f64], weight: i64) {
        let values = Float64Array::from(values.to_vec());
        Total::Sum.add(std::slice::from_mut(totals), |_| 0, 1, &values, Weights::Same(weight));
    }

    fn any_float(random: &mut StdRng) -> f64 {
        f64::from_bits(random.random())
    }

    /// Hardware addition of two floats is correctly rounded, so it is an outside answer.
    #[test]
    fn a_sum_of_two_is_the_hardware_sum_whatever_came_and_went() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let first = any_float(&mut random);
            let second = match random.random_range(0..3) {
                0 => any_float(&mut random),
                1 => first * random.random_range(-2.0..2.0),
                _ => first * 2_f64.powi(random.random_range(-70..70)),
            };
            let noise: Vec<f64> = (0..4).map(|_| any_float(&mut random)).collect();
            let mut totals = Totals::default();
            add(&mut totals, &noise, 3);
            add(&mut totals, &[first, second], 1);
            add(&mut totals, &noise, -3);
            let (sum, expected) = (totals.float_sum(1), first + second);
            assert!(sum == expected || sum.is_nan() && expected.is_nan(), "{first:e} + {second:e}");
            add(&mut totals, &[second, first], -1);
            assert!(totals.is_zero());
        }
    }

    #[test]
    fn small_values_survive_large_ones_that_cancel() {
        let mut totals = Totals::default();
        add(&mut totals, &[1e308, 1e308, 5e-324, -1e308, -1e308], 1);
        assert_eq!(totals.float_sum(1), 5e-324);
    }
}
