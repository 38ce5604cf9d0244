//! Typed access to the options of a statement.

use std::collections::BTreeMap;

use crate::Error;

/// Upper-case keys, each with its values as written: one, or a list as in `NULL_IF = ('a', 'b')`.
pub type Options = BTreeMap<String, Vec<String>>;

pub(crate) fn single<'a>(key: &str, values: &'a [String]) -> Result<&'a str, Error> {
    match values {
        [value] => Ok(value),
        _ => Err(Error::InvalidOption(format!("{key} takes exactly one value"))),
    }
}

pub(crate) fn boolean(key: &str, values: &[String]) -> Result<bool, Error> {
    let value = single(key, values)?;
    let parsed = value.to_ascii_lowercase().parse();
    parsed.map_err(|_| invalid(key, value, "TRUE or FALSE"))
}

/// Accepts an option only with a value that describes what Tidewell does anyway.
pub(crate) fn require(key: &str, values: &[String], allowed: &[&str]) -> Result<(), Error> {
    let value = single(key, values)?;
    if allowed.iter().any(|word| word.eq_ignore_ascii_case(value)) {
        return Ok(());
    }
    Err(Error::UnsupportedOption(format!(
        "{key} = '{value}' is not supported; use {}",
        allowed.join(" or ")
    )))
}

pub(crate) fn invalid(key: &str, value: &str, expected: &str) -> Error {
    Error::InvalidOption(format!("{key} = '{value}' is not valid; use {expected}"))
}
