//! Exact decimal arithmetic on scaled integers, rounding half away from zero.

use arrow::datatypes::i256;

/// The scale of a quotient, and of an average, whose dividend has this scale.
pub(crate) fn quotient_scale(dividend_scale: i8) -> i8 {
    dividend_scale.max((dividend_scale + 6).min(12))
}

pub(crate) fn power_of_ten(exponent: i8) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.try_into().ok()?)
}

/// `None` if the divisor is zero.
pub(crate) fn divide_rounding(dividend: i256, divisor: i256) -> Option<i256> {
    let quotient = dividend.checked_div(divisor)?;
    let remainder = dividend.checked_rem(divisor)?.checked_abs()?;
    if remainder < divisor.checked_abs()?.checked_sub(remainder)? {
        Some(quotient)
    } else if dividend.is_negative() == divisor.is_negative() {
        quotient.checked_add(i256::ONE)
    } else {
        quotient.checked_sub(i256::ONE)
    }
}

pub(crate) fn rescale(value: i256, from: i8, to: i8) -> Option<i256> {
    match to.cmp(&from) {
        std::cmp::Ordering::Equal => Some(value),
        std::cmp::Ordering::Greater => value.checked_mul(power_of_ten(to - from)?),
        std::cmp::Ordering::Less => divide_rounding(value, power_of_ten(from - to)?),
    }
}

/// The value, if it has at most 38 digits.
pub(crate) fn narrow(value: i256) -> Option<i128> {
    const LIMIT: u128 = 10_u128.pow(38);
    value.to_i128().filter(|value| value.unsigned_abs() < LIMIT)
}
