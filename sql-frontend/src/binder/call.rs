//! Calls: finds the function, and converts the arguments to what it takes.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};
use tidewell_types::time::{TimeKind, TimeType};
use tidewell_types::{Code, Error, MAX_PRECISION, Result, VARIANT, identifier};

use super::arguments::alike;
use super::library::{is_built_in, wrong_count};
use super::scope::{Scope, ScopeColumn};
use super::{Binder, aggregate, environment, invalid, name_of, refuse};
use crate::functions::{
    Declaration, builtin, date_part_name, is_calendar_unit, is_timed, type_of_kind,
};
use crate::parse;
use crate::scalar::Scalar;

/// The functions that take a date part, which may be unquoted, and the position of that argument.
const PART_POSITIONS: [(&str, usize); 3] = [
    ("date_trunc date_part dateadd timeadd timestampadd datediff timediff timestampdiff", 0),
    ("last_day", 1),
    ("time_slice", 2),
];

/// A call as written, with `*` as no arguments.
pub(super) struct Call<'a> {
    pub name: String,
    pub arguments: Vec<&'a Expr>,
    pub is_distinct: bool,
    pub filter: Option<&'a Expr>,
    /// From WITHIN GROUP, or an ORDER BY among the arguments.
    pub order: &'a [ast::OrderByExpr],
    pub ignores_nulls: bool,
    pub is_from_last: bool,
}

impl Binder<'_> {
    pub(super) fn bind_call(&mut self, function: &ast::Function) -> Result<Scalar> {
        let name = name_of(&function.name)?;
        // A user's function that had its name before a built-in one did keeps it.
        if self.templates == 0
            && is_built_in(&name.unquoted().to_string())
            && self.has_user_function(&name)?
        {
            return self.bind_user_call(&name, function);
        }
        let function = &*self.with_plain_arguments(function)?;
        if let Some(search) = self.bind_search(function)? {
            return Ok(search);
        }
        if !is_built_in(&name.unquoted().to_string()) {
            return self.bind_user_call(&name, function);
        }
        let mut call = Call {
            name: name.unquoted().to_string(),
            arguments: Vec::new(),
            is_distinct: false,
            filter: function.filter.as_deref(),
            order: &function.within_group,
            ignores_nulls: function.null_treatment == Some(ast::NullTreatment::IgnoreNulls),
            is_from_last: false,
        };
        refuse([(function.parameters != FunctionArguments::None, "a second list of arguments")])?;
        let list = match &function.args {
            FunctionArguments::List(list) => Some(list),
            FunctionArguments::None => None,
            FunctionArguments::Subquery(query) => {
                return self
                    .scalar_subquery(query)
                    .and_then(|value| self.call(&call.name, vec![value]));
            }
        };
        call.is_distinct = list.is_some_and(|list| {
            list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct)
        });
        for clause in list.iter().flat_map(|list| &list.clauses) {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(how) => {
                    call.ignores_nulls = *how == ast::NullTreatment::IgnoreNulls
                }
                FunctionArgumentClause::OrderBy(order) if call.order.is_empty() => {
                    call.order = order
                }
                other => return Err(Error::unsupported(format!("{other} among arguments"))),
            }
        }
        let mut bound_arguments = Vec::new();
        for argument in list.iter().flat_map(|list| &list.args) {
            match (argument, call.name.as_str()) {
                (FunctionArg::Unnamed(FunctionArgExpr::Expr(value)), _) => {
                    call.arguments.push(value)
                }
                (FunctionArg::Unnamed(FunctionArgExpr::Wildcard), "count") if !call.is_distinct => {
                }
                (
                    FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. },
                    "parse_xml" | "check_xml",
                ) if ["STR", "DISABLE_AUTO_CONVERT"].get(call.arguments.len())
                    == Some(&name.value.to_uppercase().as_str()) =>
                {
                    call.arguments.push(value)
                }
                (FunctionArg::Named { name, .. }, "nth_value")
                    if name.value == parse::FROM_LAST =>
                {
                    call.is_from_last = true
                }
                (FunctionArg::Unnamed(_), name) if super::star::takes_star(name) => {
                    for (name, value) in self.starred(argument, &function.args)? {
                        bound_arguments.extend(
                            call.name
                                .starts_with("object")
                                .then(|| Scalar::constant(identifier::as_data(&name)))
                                .into_iter()
                                .chain([value]),
                        );
                    }
                }
                (other, _) => {
                    return Err(Error::unsupported(format!(
                        "{other} as an argument of {}",
                        call.name.to_uppercase()
                    )));
                }
            }
        }
        if let Some(over) = &function.over {
            return self.bind_window(&call, bound_arguments, over);
        }
        if super::window_functions::needs_window(&call.name) {
            return Err(invalid(format!("{} needs OVER (...)", call.name.to_uppercase())));
        }
        if aggregate::is_aggregate(&call.name) {
            return self.bind_aggregate(&call, bound_arguments);
        }
        let is_modified = call.is_distinct
            || call.filter.is_some()
            || !call.order.is_empty()
            || call.ignores_nulls;
        refuse([(is_modified, "DISTINCT, FILTER, an order or IGNORE NULLS on a scalar function")])?;
        if super::lambda::ALL.iter().any(|known| known.is_called(&call.name)) {
            return self.bind_lambda_call(&call);
        }
        let part = PART_POSITIONS
            .iter()
            .find(|(names, _)| names.split(' ').any(|known| known == call.name));
        for (index, argument) in call.arguments.iter().enumerate() {
            bound_arguments.push(match argument {
                Expr::Identifier(word) if part.is_some_and(|(_, position)| *position == index) => {
                    Scalar::constant(word.value.as_str())
                }
                _ => self.bind(argument)?,
            });
        }
        if let Some(value) = self.call_identity(&call.name, &bound_arguments)? {
            return Ok(value);
        }
        if environment::FUNCTIONS.iter().any(|known| known.is_called(&call.name)) {
            return self.call_session_function(&call.name, bound_arguments);
        } else if environment::system_procedure(&call.name).is_some() {
            let name = call.name.to_uppercase();
            return Err(Error::new(
                Code::Unsupported,
                format!("{name} must be a statement of its own"),
            )
            .with_hint(format!("write CALL {name}(...)")));
        }
        self.call(&call.name, bound_arguments)
    }

    /// Binds a built-in SQL template, in which `a`, `b` and so on are the arguments.
    pub(super) fn expand(&mut self, text: &str, arguments: Vec<Scalar>) -> Result<Scalar> {
        let named = ('a'..='z').map(String::from).zip(arguments).collect();
        self.templates += 1;
        let expanded = self.expand_with(text, named);
        self.templates -= 1;
        expanded.map_err(|error| Error { location: None, ..error })
    }

    /// Binds `text` in a scope that has only its arguments. Its subqueries are moved to the
    /// caller's scope.
    pub(super) fn expand_with(
        &mut self,
        text: &str,
        arguments: Vec<(String, Scalar)>,
    ) -> Result<Scalar> {
        let mut names = Vec::new();
        for (name, value) in arguments {
            names.push(ScopeColumn {
                table: Vec::new(),
                name,
                value: self.evaluated_once(value),
                is_hidden: false,
            });
        }
        let (value, pending) =
            self.scoped(Scope { names, hides_outer_names: true, ..Scope::default() }, |binder| {
                Ok((
                    binder.bind(&parse::expression(text)?)?,
                    std::mem::take(&mut binder.scope().pending),
                ))
            })?;
        if pending.values().any(|each| {
            !matches!(
                each,
                super::scope::PendingColumn::Subquery { .. }
                    | super::scope::PendingColumn::Computed(_)
            )
        }) {
            return Err(invalid(
                "a function can have an aggregate or a window only inside a query",
            ));
        }
        self.scope().pending.extend(pending);
        Ok(value)
    }

    /// A volatile argument is evaluated once, however often a body uses it.
    pub(super) fn evaluated_once(&mut self, value: Scalar) -> Scalar {
        let column = value.volatile_call().is_some().then(|| self.column_for(value.clone()));
        column.map_or(value, |column| self.columns.scalar(column))
    }

    /// No later rewrite reaches into what this shares, so its casts are settled first.
    pub(super) fn without_repeats(&self, value: Scalar, operands: &[Scalar]) -> Scalar {
        match operands.iter().any(Scalar::is_too_large_to_repeat) {
            true => self.settled(value).without_repeats_of(operands),
            false => value,
        }
    }

    /// Calls a built-in scalar function.
    pub(super) fn call(&mut self, name: &str, arguments: Vec<Scalar>) -> Result<Scalar> {
        if let Some(collated) = self.call_collated(name, &arguments)? {
            return Ok(self.without_repeats(collated, &arguments));
        }
        if let Some(derived) = self.call_derived(name, &arguments)? {
            return Ok(self.without_repeats(derived, &arguments));
        }
        let wrong_count = || wrong_count(name, arguments.len());
        let function = &builtin(name).ok_or_else(wrong_count)?.declaration;
        let kinds = function.parameters(arguments.len()).ok_or_else(wrong_count)?;
        let converted =
            kinds.iter().zip(arguments).map(|(kind, value)| convert_argument(name, value, kind));
        let arguments = alike(name, &kinds, converted.collect::<Result<_>>()?)?;
        let result = result_type(function, &kinds, &arguments);
        let as_seen = |value: Scalar| match (name, function.result(), value.time_kind()) {
            ("hash", ..) => Ok(value.without_offset()),
            // It goes into a VARIANT with the session's offset.
            (_, "variant", Some(TimeKind::Ltz)) => value.cast(&VARIANT),
            _ => Ok(value),
        };
        let arguments = arguments.into_iter().map(as_seen).collect::<Result<_>>()?;
        let make = if is_timed(name) { Scalar::timed } else { Scalar::named };
        Ok(make(function.name(), arguments, result))
    }
}

/// Like [`convert`], with the function's name in the error.
pub(super) fn convert_argument(function: &str, value: Scalar, kind: &str) -> Result<Scalar> {
    convert(value, kind).map_err(|error| Error {
        message: format!("{}: {error}", function.to_uppercase()),
        ..error
    })
}

/// Converts an argument to a kind of parameter.
pub(super) fn convert(value: Scalar, kind: &str) -> Result<Scalar> {
    let value = if kind == "any" { value } else { value.uncollated() };
    let value = if kind == "number" { value.parse_number_literal() } else { value };
    let to = match (kind, value.data_type()) {
        ("part", _) => {
            let part =
                value.as_text().ok_or_else(|| invalid("the part of a date must be a constant"))?;
            return Ok(Scalar::constant(date_part_name(part)?));
        }
        ("any", _) => return Ok(value.typed()),
        ("number", DataType::Null) => DataType::Int64,
        ("number", number) if number.is_numeric() => number,
        ("number", DataType::Utf8 | VARIANT) => DataType::Float64,
        ("moment", time) if TimeKind::of(&time).is_some() => time,
        ("moment", DataType::Null | DataType::Utf8 | VARIANT) => {
            return super::derived::as_timestamp(value, TimeKind::Ntz);
        }
        ("bytes" | "string" | "bits", DataType::Binary) => DataType::Binary,
        ("bytes" | "string", _) => DataType::Utf8,
        ("bits", DataType::Decimal128(..)) => DataType::Decimal128(MAX_PRECISION, 0),
        ("bits", _) => DataType::Int64,
        (_, given) => type_of_kind(kind).ok_or_else(|| {
            let wanted = if kind == "moment" { "date or time" } else { kind };
            Error::new(
                Code::TypeMismatch,
                format!("a {wanted} is needed, not {}", tidewell_types::type_name(&given)),
            )
        })?,
    };
    value.cast(&to)
}

fn result_type(function: &Declaration, kinds: &[&str], arguments: &[Scalar]) -> DataType {
    let main = kinds
        .iter()
        .position(|kind| ["number", "moment", "string", "bits"].contains(kind))
        .map(|index| arguments[index].data_type());
    match (function.result(), main) {
        ("rounded", Some(DataType::Decimal128(precision, scale))) => {
            let places = arguments
                .get(1)
                .map_or(Some(0), Scalar::as_integer)
                .unwrap_or(scale.into())
                .clamp(0, scale.into()) as i8;
            DataType::Decimal128(
                (precision + 1 - (scale - places) as u8).min(MAX_PRECISION),
                places,
            )
        }
        ("widened", Some(DataType::Int64)) => DataType::Decimal128(MAX_PRECISION, 0),
        ("shifted", Some(time))
            if let (Some(of), Some(part)) = (TimeType::of(&time), arguments[0].as_text())
                && !is_calendar_unit(part) =>
        {
            let kind = if of.kind == TimeKind::Date { TimeKind::Ntz } else { of.kind };
            kind.with_digits(if part == "nanosecond" { 9 } else { of.digits }).arrow_type()
        }
        (kind, main) => {
            type_of_kind(kind).or(main).expect("a result has a type, or follows an argument's")
        }
    }
}
