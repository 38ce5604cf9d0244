//! Operators, literals and the other expressions that are not calls.

use arrow::compute::kernels::cast_utils::{
    IntervalParseConfig, IntervalUnit, parse_interval_month_day_nano_config,
};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, JsonPathElem, UnaryOperator, Value,
};
use tidewell_types::cancellation::interruptible;
use tidewell_types::{Code, ColumnType, Error, Result, identifier};

use super::{Binder, at, cast_to_column, invalid, name_in, refuse, too_complex};
use crate::functions::{Arithmetic, date_part_name, number_literal};
use crate::scalar::{Comparison, Function, Scalar, comparable};
use crate::sql_types;

/// An operand of a volatile call is written out wherever a rewrite repeats it.
const MAX_PARTS: usize = 200_000;

pub(super) fn check_parts(value: Scalar) -> Result<Scalar> {
    if value.subexpressions().nth(MAX_PARTS).is_some() { Err(too_complex()) } else { Ok(value) }
}

impl Binder<'_> {
    pub(super) fn bind(&mut self, expression: &Expr) -> Result<Scalar> {
        interruptible(|| {
            let bound = self.bind_without_location(expression).map_err(at(expression))?;
            Ok(self.settled(check_parts(bound)?))
        })
    }

    pub(super) fn bind_condition(&mut self, expression: &Expr) -> Result<Scalar> {
        self.bind(expression)?.condition().map_err(at(expression))
    }

    fn bind_all<'e>(
        &mut self,
        expressions: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<Scalar>> {
        expressions.into_iter().map(|expression| self.bind(expression)).collect()
    }

    fn call_on<'e>(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Scalar> {
        let arguments = self.bind_all(arguments)?;
        self.call(name, arguments)
    }

    /// A row of values, or one value.
    fn bind_row(&mut self, expression: &Expr) -> Result<Vec<Scalar>> {
        if let Expr::Tuple(values) = expression {
            self.bind_all(values)
        } else {
            self.bind_all([expression])
        }
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        conditions: &[ast::CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<Scalar> {
        let (operand, mut branches) = (operand.map(|it| self.bind(it)).transpose()?, Vec::new());
        let is_repeated = operand.as_ref().is_some_and(Scalar::is_too_large_to_repeat);
        let mut operands = Vec::from_iter(operand.clone());
        let mut bind = |binder: &mut Self, written: &Expr| {
            binder.bind(written).inspect(|it| operands.extend(is_repeated.then(|| it.clone())))
        };
        for ast::CaseWhen { condition, result } in conditions {
            let test = match &operand {
                Some(operand) => {
                    let value = bind(self, condition)?;
                    self.compare(operand.clone(), Comparison::Equal, value)?
                }
                None => self.bind_condition(condition)?,
            };
            branches.push((test, bind(self, result)?));
        }
        let otherwise = otherwise.map(|result| bind(self, result)).transpose()?;
        Ok(self.without_repeats(Scalar::case(branches, otherwise)?, &operands))
    }

    fn bind_without_location(&mut self, expression: &Expr) -> Result<Scalar> {
        let unless = |negated: &bool, test: Scalar| if *negated { test.negate() } else { test };
        Ok(match expression {
            _ if let Some((table, position)) = super::position::position_in(expression) => {
                self.column_at(table, position)?
            }
            Expr::Prior(value) => self.prior(value)?,
            Expr::Prefixed { prefix, value } if prefix.value == "CONNECT_BY_ROOT" => {
                self.value_of_root(value)?
            }
            Expr::Cast { expr, data_type, .. }
                if let Some(to) = super::postgres::catalog_type(data_type) =>
            {
                let value = self.bind(expr)?;
                self.postgres_cast(value, &to)?
            }
            Expr::Identifier(name) => self.bind_identifier(name)?,
            Expr::CompoundIdentifier(written) => {
                let parts: Vec<String> = written.iter().map(name_in).collect();
                let local = || Vec::from_iter(parts.iter().map(|part| identifier::unquoted(part)));
                self.look_up(&parts)
                    .or_else(|error| self.bare_local(&local().join(".")).ok_or(error))
                    .or_else(|error| self.next_value_or(written, error))?
            }
            Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. })
                if let Some(name) = name.strip_prefix(':') =>
            {
                self.local(&name.to_lowercase())?
            }
            Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. })
                if let Some(name) = crate::parse::variable_name(name) =>
            {
                self.variable(&name)?
            }
            Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. })
                if let Some(parameter) = self.parameter(name) =>
            {
                parameter
            }
            Expr::Value(literal) => Scalar::constant(constant(&literal.value)?),
            Expr::TypedString(typed) => cast_to_column(
                Scalar::constant(constant(&typed.value.value)?),
                sql_types::column_type(&typed.data_type, &self.session_parameters)?,
            )?,
            Expr::Interval(interval) => self.interval(interval)?,
            Expr::Nested(inner) => self.bind(inner)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.bind_condition(expr)?.negate(),
            Expr::UnaryOp { op: op @ (UnaryOperator::Plus | UnaryOperator::Minus), expr } => {
                self.signed(*op == UnaryOperator::Minus, expr)?
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right)?,
            Expr::IsNull(value) | Expr::IsUnknown(value) => self.bind(value)?.null_test(),
            Expr::IsNotNull(value) | Expr::IsNotUnknown(value) => self.bind(value)?.not_null_test(),
            Expr::IsTrue(value) => self.is(value, true)?,
            Expr::IsFalse(value) => self.is(value, false)?,
            Expr::IsNotTrue(value) => self.is(value, true)?.negate(),
            Expr::IsNotFalse(value) => self.is(value, false)?.negate(),
            Expr::IsNotDistinctFrom(left, right) => {
                self.comparison(left, Comparison::Same, right)?
            }
            Expr::IsDistinctFrom(left, right) => {
                self.comparison(left, Comparison::Same, right)?.negate()
            }
            Expr::Between { expr, negated, low, high } => {
                let operands = self.bind_all([&**expr, low, high])?;
                let above =
                    self.compare(operands[0].clone(), Comparison::AtLeast, operands[1].clone())?;
                let below =
                    self.compare(operands[0].clone(), Comparison::AtMost, operands[2].clone())?;
                unless(negated, self.without_repeats(Scalar::all([above, below]), &operands))
            }
            Expr::InList { expr, list, negated } => unless(negated, self.in_list(expr, list)?),
            Expr::InSubquery { expr, subquery, negated } => {
                let tested = self.bind_row(expr)?;
                unless(negated, self.any(tested, Comparison::Equal, subquery)?)
            }
            Expr::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, right, false)?
            }
            Expr::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, right, true)?
            }
            Expr::Exists { subquery, negated } => unless(negated, self.exists(subquery)?),
            Expr::Subquery(query) => self.scalar_subquery(query)?,
            Expr::Like { negated, expr, pattern, escape_char, .. }
            | Expr::ILike { negated, expr, pattern, escape_char, .. } => unless(
                negated,
                self.bind_like(
                    expr,
                    pattern,
                    escape_char.as_deref(),
                    matches!(expression, Expr::ILike { .. }),
                )?,
            ),
            Expr::RLike { negated, expr, pattern, .. } => {
                unless(negated, self.call_on("regexp_like", [&**expr, pattern])?)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            Expr::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } if let Some((name, parts)) = super::structured::as_structured(data_type) => {
                let value = self.bind(expr)?;
                self.cast_to_structured(value, &name, parts)?
            }
            Expr::Cast { kind, expr, data_type, format } => {
                refuse([(format.is_some(), "FORMAT in a cast")])?;
                let (value, to) = (
                    self.bind(expr)?,
                    sql_types::column_type(data_type, &self.session_parameters)?,
                );
                let value = self.decode_topic_bytes(value, to);
                match (kind, to.max_length()) {
                    (ast::CastKind::Cast | ast::CastKind::DoubleColon, _) => {
                        cast_to_column(value, to)?
                    }
                    (_, None) if matches!(to, ColumnType::Array | ColumnType::Object) => {
                        return Err(Error::unsupported(format!("TRY_CAST to {to}")));
                    }
                    (_, None) => to
                        .time_type()
                        .into_iter()
                        .fold(value.try_cast(&to.arrow_type())?, Scalar::keep_digits),
                    (_, Some(length)) => self.expand(
                        &format!("IFF(LENGTH(a) <= {length}, a, NULL)"),
                        vec![value.try_cast(&to.arrow_type())?],
                    )?,
                }
            }
            Expr::Function(function) => self.bind_call(function)?,
            Expr::Extract { field, expr, .. } => {
                let arguments =
                    vec![Scalar::constant(field.to_string().trim_matches('\'')), self.bind(expr)?];
                self.call("date_part", arguments)?
            }
            Expr::Ceil { expr, field } | Expr::Floor { expr, field } => {
                let mut arguments = vec![self.bind(expr)?];
                match field {
                    ast::CeilFloorKind::Scale(scale) => {
                        arguments.push(Scalar::constant(constant(&scale.value)?))
                    }
                    ast::CeilFloorKind::DateTimeField(field) => refuse([(
                        *field != ast::DateTimeField::NoDateTime,
                        "rounding a time this way",
                    )])?,
                }
                self.call(
                    if matches!(expression, Expr::Ceil { .. }) { "ceil" } else { "floor" },
                    arguments,
                )?
            }
            Expr::Position { expr, r#in } => self.call_on("position", [&**expr, r#in])?,
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let start = Expr::value(Value::Number("1".to_owned(), false));
                self.call_on(
                    "substr",
                    [&**expr, substring_from.as_deref().unwrap_or(&start)]
                        .into_iter()
                        .chain(substring_for.as_deref()),
                )?
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.call_on(
                    name,
                    [&**expr]
                        .into_iter()
                        .chain(trim_what.as_deref())
                        .chain(trim_characters.iter().flatten()),
                )?
            }
            Expr::Array(array) => {
                let elements = self.spread(&array.elem)?;
                self.call_on("array_construct", elements.iter())?
            }
            Expr::Dictionary(fields) => {
                let members = fields.iter().map(|field| {
                    Ok([Scalar::constant(field.key.value.as_str()), self.bind(&field.value)?])
                });
                let arguments = members.collect::<Result<Vec<_>>>()?.concat();
                self.call("object_construct", arguments)?
            }
            Expr::JsonAccess { value, path } => {
                let start = self.bind(value)?;
                path.path.iter().try_fold(start, |value, step| {
                    let key = match step {
                        JsonPathElem::Dot { key, .. } => Scalar::constant(key.as_str()),
                        JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => {
                            self.bind(key)?
                        }
                    };
                    self.member(value, key)
                })?
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            Expr::Tuple(_) => return Err(invalid("a row of values can only be compared")),
            Expr::Collate { expr, collation } => self.bind_collate(expr, collation)?,
            Expr::AtTimeZone { timestamp, time_zone } => self.at_time_zone(timestamp, time_zone)?,
            other => {
                return Err(Error::unsupported(
                    other.to_string().chars().take(60).collect::<String>(),
                ));
            }
        })
    }

    /// A column, or a function that needs no parentheses.
    fn bind_identifier(&mut self, written: &ast::Ident) -> Result<Scalar> {
        let name = name_in(written);
        if let Some(value) = self.bind_unbound_alias(&name) {
            return value;
        }
        let (found, name) =
            (self.look_up(std::slice::from_ref(&name)), identifier::unquoted(&name));
        found.or_else(|error| match name.as_str() {
            "current_timestamp" | "current_date" | "current_time" | "localtime"
            | "localtimestamp" => self.call(&name, Vec::new()),
            "current_user" | "current_role" | "current_schema" => {
                self.call_session_function(&name, Vec::new())
            }
            _ => self.bare_local(&name).or_else(|| self.element_named(&name)).ok_or(error),
        })
    }

    fn member(&mut self, value: Scalar, key: Scalar) -> Result<Scalar> {
        if value.data_type() == DataType::Utf8 {
            return Err(Error::new(Code::TypeMismatch, "a path needs a VARIANT, not VARCHAR")
                .with_hint("use PARSE_JSON first".to_owned()));
        }
        self.call("get", vec![value, key])
    }

    /// The names before the first subscript are the column's, and those after it are keys.
    fn access(&mut self, root: &Expr, chain: &[ast::AccessExpr]) -> Result<Scalar> {
        let as_name = |step: &ast::AccessExpr| {
            if let ast::AccessExpr::Dot(Expr::Identifier(name)) = step {
                Some(name.clone())
            } else {
                None
            }
        };
        let (start, rest) = match root {
            Expr::Identifier(first) => {
                let parts: Vec<ast::Ident> =
                    [first.clone()].into_iter().chain(chain.iter().map_while(as_name)).collect();
                let rest = &chain[parts.len() - 1..];
                (self.bind(&Expr::CompoundIdentifier(parts))?, rest)
            }
            _ => (self.bind(root)?, chain),
        };
        rest.iter().try_fold(start, |value, step| {
            let key = match (step, as_name(step)) {
                (_, Some(name)) => Scalar::constant(name.value),
                (ast::AccessExpr::Subscript(ast::Subscript::Index { index }), _) => {
                    self.bind(index)?
                }
                _ => return Err(Error::unsupported(format!("{step} in a path"))),
            };
            self.member(value, key)
        })
    }

    fn signed(&mut self, is_negative: bool, operand: &Expr) -> Result<Scalar> {
        // The sign is parsed with the digits, since the least INT has no positive counterpart.
        if let (true, Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. })) =
            (is_negative, operand)
        {
            return Ok(Scalar::constant(constant(&Value::Number(format!("-{digits}"), false))?));
        }
        match self.bind(operand)? {
            value if !is_negative => Ok(value),
            value if matches!(value.data_type(), DataType::Interval(_)) => {
                value.arithmetic(Arithmetic::Multiply, Scalar::constant(-1_i64))
            }
            value => self.call("$negate", vec![value]),
        }
    }

    fn is(&mut self, value: &Expr, truth: bool) -> Result<Scalar> {
        self.bind_condition(value)?.compare(Comparison::Same, Scalar::constant(truth))
    }

    fn binary(&mut self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<Scalar> {
        match operator {
            BinaryOperator::And => {
                Ok(Scalar::all([self.bind_condition(left)?, self.bind_condition(right)?]))
            }
            BinaryOperator::Or => {
                Ok(Scalar::any([self.bind_condition(left)?, self.bind_condition(right)?]))
            }
            BinaryOperator::StringConcat => self.call_on("concat", [left, right]),
            _ if let Some(how) = comparison(operator) => self.comparison(left, how, right),
            _ if let Some(operator) = Arithmetic::from_symbol(&operator.to_string()) => {
                self.arithmetic(left, operator, right)
            }
            other => self.postgres_operator(left, other, right),
        }
    }

    fn comparison(&mut self, left: &Expr, how: Comparison, right: &Expr) -> Result<Scalar> {
        let (left, right) = (self.bind_row(left)?, self.bind_row(right)?);
        compare_rows(self, &left, how, &right)
    }

    fn quantified(
        &mut self,
        left: &Expr,
        operator: &BinaryOperator,
        right: &Expr,
        is_all: bool,
    ) -> Result<Scalar> {
        let how =
            comparison(operator).and_then(|how| if is_all { how.negated() } else { Some(how) });
        let (how, query) = match (how, right) {
            (Some(how), Expr::Subquery(query)) => (how, query),
            (Some(Comparison::Equal), array) => {
                let (tested, array) = (self.bind(left)?, self.bind(array)?);
                let array = self.postgres_array(array, &tested)?;
                let arguments = vec![tested, self.call("$missing_as_null", vec![array])?];
                let any = self.expand(
                    "a IN (SELECT STRIP_NULL_VALUE(value) FROM TABLE(FLATTEN(INPUT => b)))",
                    arguments,
                )?;
                return Ok(if is_all { any.negate() } else { any });
            }
            _ => {
                return Err(Error::unsupported("this ANY or ALL").with_hint(
                    "compare with a subquery, or write = ANY (array) or <> ALL (array)".to_owned(),
                ));
            }
        };

        let tested = self.bind_row(left)?;
        self.any(tested, how, query).map(|any| if is_all { any.negate() } else { any })
    }

    fn in_list(&mut self, tested: &Expr, list: &[Expr]) -> Result<Scalar> {
        let tested = self.bind_row(tested)?;
        let list = self.spread(list)?;
        let rows = list.iter().map(|row| self.bind_row(row)).collect::<Result<Vec<_>>>()?;
        if tested.len() == 1 && rows.iter().all(|row| row.len() == 1) {
            let listed = rows.iter().map(|row| self.facing(row[0].clone(), &tested[0]));
            let values: Vec<Scalar> =
                comparable([tested.clone(), listed.collect::<Result<_>>()?].concat())?
                    .into_iter()
                    .map(|value| self.settled(value).equality_key())
                    .collect();
            if values.len() > 3
                && values[1..]
                    .iter()
                    .all(|value| value.as_literal().is_some() && !value.is_null_literal())
            {
                return Ok(Scalar::apply(Function::In, values, DataType::Boolean));
            }
        }
        Ok(Scalar::any(
            rows.iter()
                .map(|row| compare_rows(self, &tested, Comparison::Equal, row))
                .collect::<Result<Vec<_>>>()?,
        ))
    }

    /// `INTERVAL '1 day, 2 hours'`, `INTERVAL '3' MONTH`, or a number of one unit. The default is seconds.
    fn interval(&mut self, interval: &ast::Interval) -> Result<Scalar> {
        refuse([(interval.last_field.is_some(), "an INTERVAL from one unit TO another")])?;
        let (value, unit) =
            (self.bind(&interval.value)?, interval.leading_field.as_ref().map(ToString::to_string));
        let parse = |text: &str| {
            let words: Vec<&str> = text.split([' ', ',']).filter(|word| !word.is_empty()).collect();
            let amounts = words.chunks(2).map(|pair| {
                match (
                    pair[0].parse::<f64>(),
                    date_part_name(pair.get(1).unwrap_or(&"second")).ok()?,
                ) {
                    (Ok(quarters), "quarter") => Some(format!("{} month ", quarters * 3.0)),
                    (_, unit) => Some(format!("{} {unit} ", pair[0])),
                }
            });
            let config = IntervalParseConfig::new(IntervalUnit::Second);
            let parsed = parse_interval_month_day_nano_config(
                amounts.collect::<Option<String>>().as_deref().unwrap_or(text).trim(),
                config,
            );
            let parsed = parsed.map_err(|_| {
                Error::new(Code::BadData, format!("'{text}' is not an interval"))
                    .with_hint("write one such as '90 minutes'".to_owned())
            })?;
            Ok(Scalar::constant(ScalarValue::IntervalMonthDayNano(Some(parsed))))
        };
        match (value.as_text(), unit) {
            (Some(text), unit) => parse(format!("{text} {}", unit.unwrap_or_default()).trim_end()),
            (None, Some(unit)) => {
                parse(&format!("1 {unit}"))?.arithmetic(Arithmetic::Multiply, value)
            }
            (None, None) => Err(invalid("an INTERVAL needs a unit, as in INTERVAL '5 minutes'")),
        }
    }
}

fn comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::AtMost,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::AtLeast,
        _ => return None,
    })
}

/// Rows are ordered by their first values that differ.
fn compare_rows(
    binder: &Binder,
    left: &[Scalar],
    how: Comparison,
    right: &[Scalar],
) -> Result<Scalar> {
    let ([one, left @ ..], [other, right @ ..], true) = (left, right, left.len() == right.len())
    else {
        return Err(invalid("rows of different lengths cannot be compared"));
    };
    let first = |how| binder.compare(one.clone(), how, other.clone());
    if left.is_empty() {
        return first(how);
    }
    let rest = compare_rows(binder, left, how, right)?;
    let strictly = if matches!(how, Comparison::Less | Comparison::AtMost) {
        Comparison::Less
    } else {
        Comparison::Greater
    };
    Ok(match how {
        Comparison::Equal | Comparison::Same => Scalar::all([first(how)?, rest]),
        Comparison::NotEqual => Scalar::any([first(how)?, rest]),
        _ => Scalar::any([first(strictly)?, Scalar::all([first(Comparison::Equal)?, rest])]),
    })
}

fn constant(value: &Value) -> Result<ScalarValue> {
    let unreadable = || Error::new(Code::BadData, format!("{value} is not a valid constant"));
    Ok(match value {
        Value::Null => ScalarValue::Null,
        Value::Boolean(truth) => (*truth).into(),
        Value::Number(digits, false) => number_literal(digits).ok_or_else(unreadable)?,
        Value::SingleQuotedString(text)
        | Value::NationalStringLiteral(text)
        | Value::EscapedStringLiteral(text) => text.as_str().into(),
        Value::DollarQuotedString(text) => text.value.as_str().into(),
        Value::HexStringLiteral(digits) => {
            ScalarValue::Binary(Some(hex::decode(digits).map_err(|_| unreadable())?))
        }
        _ => return Err(unreadable()),
    })
}
