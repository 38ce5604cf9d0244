//! The error for a connector that this build has left out.

use crate::Error;

pub(crate) fn left_out(feature: &str) -> Error {
    Error::UnsupportedOption(format!(
        "this build has no {feature} connector; build Tidewell with the cargo feature \"{feature}\""
    ))
}
