//! Prints a plan as a tree, result first. A node that two others read is printed once.

use std::fmt;

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;

use super::scalar::Function;
use super::{Aggregate, Candidates, JoinInput, Literal, NodeId, Operator, Plan, Reduce, Scalar};
use crate::functions::{Arithmetic, CANONICAL_FLOAT, CONVERT, LIMIT_LENGTH};
use crate::types::type_name;

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printed = vec![false; self.nodes.len()];
        let mut pending = vec![(self.result(), 0)];
        while let Some((id, indent)) = pending.pop() {
            if std::mem::replace(&mut printed[id], true) {
                writeln!(out, "{:indent$}#{id} (above)", "")?;
                continue;
            }
            writeln!(out, "{:indent$}#{id} {}", "", self.describe(id))?;
            let inputs = self.nodes[id].operator.inputs();
            pending.extend(inputs.into_iter().rev().map(|input| (input, indent + 2)));
        }
        Ok(())
    }
}

impl Plan {
    fn describe(&self, id: NodeId) -> String {
        let schema = |node: &NodeId| self.nodes[*node].schema.as_ref();
        let own = schema(&id);
        match &self.nodes[id].operator {
            Operator::Scan { name, .. } => {
                format!("Scan {name} ({})", list(own.fields().iter().map(|field| field.name())))
            }
            Operator::Constant { rows } => format!("Constant, {} rows", rows.len()),
            Operator::Filter { input, predicate } => {
                format!("Filter {}", scalar(predicate, schema(input)))
            }
            Operator::Project { input, outputs } => {
                let output = |(index, output)| match scalar(output, schema(input)) {
                    text if text == *own.field(index).name() => text,
                    text => format!("{text} AS {}", own.field(index).name()),
                };
                format!("Project {}", list(outputs.iter().enumerate().map(output)))
            }
            Operator::Join { left, .. } if left.keys.is_empty() => "Join every pair".to_owned(),
            Operator::Join { left, right, nulls_match } => {
                let keys = |side: &JoinInput| names(&side.keys, schema(&side.node));
                let equals = if *nulls_match { "IS NOT DISTINCT FROM" } else { "=" };
                format!("Join ({}) {equals} ({})", keys(left), keys(right))
            }
            Operator::Reduce(reduce) => describe_reduce(reduce, schema(&reduce.input)),
            Operator::Union { .. } => "Union".to_owned(),
            Operator::Negate { .. } => "Negate".to_owned(),
        }
    }
}

fn describe_reduce(reduce: &Reduce, input: &Schema) -> String {
    let keys = names(&reduce.keys, input);
    if reduce.aggregates.is_empty() {
        return format!("Distinct ({keys})");
    }
    let has_first = reduce.aggregates.iter().any(|each| matches!(each, Aggregate::First { .. }));
    let state = match reduce.candidates {
        Candidates::Best => " [append-only: keeps one value a group]",
        Candidates::All if has_first => " [keeps every value, in order]",
        Candidates::All => "",
    };
    let aggregates = list(reduce.aggregates.iter().map(|each| aggregate(each, input)));
    format!("Reduce by ({keys}): {aggregates}{state}")
}

pub(super) fn aggregate(aggregate: &Aggregate, input: &Schema) -> String {
    let name = |column: usize| input.field(column).name();
    match aggregate {
        Aggregate::CountRows => "count(*)".to_owned(),
        Aggregate::Total { function, column, distinct } => {
            let distinct = if *distinct { "DISTINCT " } else { "" };
            format!("{}({distinct}{})", function.name(), name(*column))
        }
        Aggregate::First { order } => match order[..] {
            [only] if !only.nulls_first => {
                format!("{}({})", if only.descending { "max" } else { "min" }, name(only.column))
            }
            _ => {
                let keys = order.iter().map(|key| {
                    let direction = match (key.descending, key.nulls_first) {
                        (false, false) => "",
                        (false, true) => " NULLS FIRST",
                        (true, false) => " DESC NULLS LAST",
                        (true, true) => " DESC",
                    };
                    format!("{}{direction}", name(key.column))
                });
                format!("first({})", list(keys))
            }
        },
    }
}

pub(super) fn scalar(expression: &Scalar, input: &Schema) -> String {
    let (function, arguments) = match expression {
        Scalar::Column(column) => return input.field(*column).name().clone(),
        Scalar::Literal(Literal(value)) => return literal(value),
        Scalar::Apply(function, arguments) => (function, arguments),
    };
    let texts: Vec<String> = arguments.iter().map(|argument| scalar(argument, input)).collect();
    match (function, &texts[..]) {
        (Function::Named(name), [value, ..]) if name == CANONICAL_FLOAT || name == LIMIT_LENGTH => {
            value.clone()
        }
        (Function::Named(name), [value, ..]) if name == CONVERT => match &arguments[1] {
            Scalar::Literal(Literal(target)) => {
                format!("{value}::{}", type_name(&target.data_type()))
            }
            _ => value.clone(),
        },
        (Function::Named(name), [left, right]) if Arithmetic::from_symbol(name).is_some() => {
            format!("({left} {name} {right})")
        }
        (Function::Named(name), _) => format!("{name}({})", list(&texts)),
        (Function::Binary(symbol), _) => format!("({})", texts.join(&format!(" {symbol} "))),
        (Function::Not, _) => format!("NOT {}", list(&texts)),
        (Function::Negative, _) => format!("-{}", list(&texts)),
        (Function::IsNull, _) => format!("({} IS NULL)", list(&texts)),
        (Function::Cast { to, .. }, _) => format!("{}::{}", list(&texts), type_name(to)),
        (Function::Like { case_insensitive, .. }, _) => {
            format!("({})", texts.join(if *case_insensitive { " ILIKE " } else { " LIKE " }))
        }
        (Function::In, _) => format!("({} IN ({}))", list(&texts[..1]), list(&texts[1..])),
        (Function::Case, _) => {
            let branches = texts.chunks(2).map(|branch| match branch {
                [condition, result] => format!("WHEN {condition} THEN {result}"),
                otherwise => format!("ELSE {}", list(otherwise)),
            });
            format!("CASE {} END", branches.collect::<Vec<_>>().join(" "))
        }
    }
}

fn literal(value: &ScalarValue) -> String {
    let array = value.to_array().ok().filter(|_| !value.is_null());
    let text = array.and_then(|array| arrow::util::display::array_value_to_string(&array, 0).ok());
    match text {
        None => "NULL".to_owned(),
        Some(text) if value.data_type().is_numeric() => text,
        Some(text) if matches!(value, ScalarValue::Boolean(_)) => text.to_uppercase(),
        Some(text) => format!("'{text}'"),
    }
}

fn names(columns: &[usize], schema: &Schema) -> String {
    list(columns.iter().map(|column| schema.field(*column).name()))
}

fn list(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}
