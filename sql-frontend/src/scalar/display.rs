//! Expressions as EXPLAIN and messages print them.

use arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use tidewell_types::time::Display;
use tidewell_types::variant::as_json;
use tidewell_types::{Literal, type_name};

use super::{Attempt, Comparison, Function, Scalar};
use crate::functions::{
    ADD_INTERVAL, Arithmetic, CANONICAL, CAST, CONVERT_TIME, NOW, SUBTRACT_INTERVAL,
};

impl Comparison {
    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
            Self::Same => "IS NOT DISTINCT FROM",
        }
    }
}

impl Scalar {
    pub(crate) fn display(&self, name: &dyn Fn(usize) -> String) -> String {
        let (function, arguments, result) = match self {
            Self::Column(column, _) => return name(*column),
            Self::Literal(Literal(value)) => return literal(value),
            Self::Apply(function, arguments, result) => (function, arguments, result),
        };
        let arguments = self.as_timed_call().map_or(&arguments[..], |(_, written)| written);
        let texts: Vec<String> = arguments.iter().map(|argument| argument.display(name)).collect();
        let infix = |symbol: &str| format!("({})", texts.join(&format!(" {symbol} ")));
        match function {
            Function::Named(name) => match name.as_str() {
                NOW => "CURRENT_TIMESTAMP()".to_owned(),
                CANONICAL => texts.concat(),
                CAST => format!("{}::{}", texts[0], type_name(result)),
                CONVERT_TIME if texts.len() == 1 => format!("{}::{}", texts[0], type_name(result)),
                ADD_INTERVAL => infix("+"),
                SUBTRACT_INTERVAL => infix("-"),
                symbol if Arithmetic::from_symbol(symbol).is_some() => infix(symbol),
                name => format!("{}({})", name.trim_start_matches('$'), texts.join(", ")),
            },
            Function::Parameter(_) | Function::Slot(_) => "?".to_owned(),
            Function::Lambda(lambda) => lambda.display(&texts),
            Function::Let(body) => {
                let named =
                    texts.iter().zip(1..).map(|(text, number)| format!("${number} = {text}"));
                let body = body.display(&|column| format!("${}", column + 1));
                format!("(LET {} IN {body})", Vec::from_iter(named).join(", "))
            }
            Function::NextValue(next) => next.name.clone(),
            Function::Remote(remote) => format!("{}({})", remote.name, texts.concat()),
            Function::Compare(how) => infix(how.symbol()),
            Function::And | Function::Attempt(Attempt::All) => infix("AND"),
            Function::Attempt(Attempt::OrElse) => format!("on_error({})", texts.join(", ")),
            Function::Attempt(Attempt::Failure) => format!("error_of({})", texts.concat()),
            Function::Attempt(Attempt::Raise) => format!("raise({})", texts.concat()),
            Function::Or => infix("OR"),
            Function::Not => format!("NOT {}", texts[0]),
            Function::IsNull => format!("({} IS NULL)", texts[0]),
            Function::Like { ignores_case } => infix(if *ignores_case { "ILIKE" } else { "LIKE" }),
            Function::In => format!("({} IN ({}))", texts[0], texts[1..].join(", ")),
            Function::Case => {
                let branches = texts.chunks(2).map(|branch| match branch {
                    [condition, result] => format!("WHEN {condition} THEN {result}"),
                    otherwise => format!("ELSE {}", otherwise.concat()),
                });
                format!("CASE {} END", branches.collect::<Vec<_>>().join(" "))
            }
        }
    }
}

fn literal(value: &ScalarValue) -> String {
    let array = value.to_array().ok().filter(|_| !value.is_null()).map(|array| as_json(&array));
    let text = array
        .and_then(|array| array_value_to_string(&Display::Columnar.column(&array).ok()?, 0).ok());
    match text {
        None => "NULL".to_owned(),
        Some(text) if value.data_type().is_numeric() => text,
        Some(text) if matches!(value, ScalarValue::Boolean(_)) => text.to_uppercase(),
        Some(text) => format!("'{text}'"),
    }
}
