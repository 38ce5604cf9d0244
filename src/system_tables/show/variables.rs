//! SHOW VARIABLES.

use tidewell_types::{ColumnType, Result};

use crate::context::Context;
use crate::response::{Listing, Response};

pub fn show_variables(context: &Context) -> Result<Response> {
    let limits = context.client.state.limits.iter().map(|(limit, millis)| {
        (limit.keyword().to_lowercase(), (ColumnType::TEXT, Some(format!("{millis} milliseconds"))))
    });
    let switches = context.client.state.switches.iter().map(|(switch, is_on)| {
        (switch.keyword().to_lowercase(), (ColumnType::Boolean, Some(is_on.to_string())))
    });
    let variables: Vec<_> =
        context.client.state.variables.clone().into_iter().chain(limits).chain(switches).collect();
    Listing::of(&variables)
        .text("name", |(name, _)| name.clone())
        .text("value", |(_, (_, value))| value.clone())
        .text("type", |(_, (column_type, _))| column_type.to_string())
        .finish(context.done().timestamp)
}
