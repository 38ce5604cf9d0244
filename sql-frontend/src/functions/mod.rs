//! The functions that both engines evaluate.
//!
//! DataFusion's function is offered only where it means what Snowflake's of that name means.
//! Arithmetic, conversions and sums are ours, since DataFusion's wrap, truncate or depend on order.

mod arithmetic;
mod convert;
mod decimal;
mod sum;
mod totals;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, WindowUDF};

pub(crate) use arithmetic::Arithmetic;
pub(crate) use convert::{CANONICAL_FLOAT, CONVERT, LIMIT_LENGTH, cast_expression};
pub use convert::{canonical_floats, check_length};
pub use totals::{Number, Total, Totals, Weights};

const SCALARS: &str = "abs acos asin atan atan2 ceil cos degrees exp floor ln pi pow power radians \
    random round sign sin sqrt tan trunc \
    ascii btrim char_length character_length chr contains ends_with left length lower lpad ltrim \
    md5 repeat replace reverse right rpad rtrim split_part starts_with substr substring translate \
    trim upper \
    coalesce ifnull nullif nvl nvl2 \
    current_date current_timestamp date_part date_trunc now";
const AGGREGATES: &str = "avg count max min stddev stddev_pop stddev_samp sum var_pop var_samp";
const WINDOWS: &str = "cume_dist dense_rank lag lead ntile percent_rank rank row_number";

/// The names that a query may call.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    [SCALARS, AGGREGATES, WINDOWS].into_iter().flat_map(str::split_whitespace)
}

/// Any scalar function, including those that only rewrites call.
pub(crate) fn scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
        let ours = Arithmetic::functions().chain(convert::functions()).map(Arc::new);
        let all = SessionStateDefaults::default_scalar_functions().into_iter().chain(ours);
        by_name(all, |function| (function.name(), function.aliases()))
    });
    ALL.get(if name == "sign" { "signum" } else { name }).cloned()
}

pub(crate) fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
        let ours = sum::functions().map(Arc::new);
        let all = SessionStateDefaults::default_aggregate_functions().into_iter().chain(ours);
        by_name(all, |function| (function.name(), function.aliases()))
    });
    ALL.get(name).cloned()
}

pub(crate) fn window(name: &str) -> Option<Arc<WindowUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<WindowUDF>>> = LazyLock::new(|| {
        let all = SessionStateDefaults::default_window_functions();
        by_name(all, |function| (function.name(), function.aliases()))
    });
    ALL.get(name).cloned()
}

/// Calls a function that this module defines.
pub(crate) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    scalar(name).expect("built-in functions are registered").call(arguments)
}

/// Of two functions with one name, the later wins.
fn by_name<F>(
    functions: impl IntoIterator<Item = Arc<F>>,
    names: fn(&F) -> (&str, &[String]),
) -> HashMap<String, Arc<F>> {
    let mut found = HashMap::new();
    for function in functions {
        let (name, aliases) = names(&function);
        for name in aliases.iter().map(String::as_str).chain([name]) {
            found.insert(name.to_owned(), function.clone());
        }
    }
    found
}
