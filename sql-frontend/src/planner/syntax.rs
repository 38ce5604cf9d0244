//! Rewrites a parsed query from Snowflake's spelling to DataFusion's, and refuses the clauses that
//! DataFusion would pass over in silence or answer wrongly.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    JoinOperator, SelectItem, SetExpr, SetOperator, SetQuantifier, Spanned, TableFactor, Value,
    VisitMut, VisitorMut,
};

use super::cast_syntax;
use crate::functions::{self, LIMIT_LENGTH};
use crate::types::MAX_PRECISION;
use crate::{Code, ColumnType, Error, Location, Result, suggest};

/// DataFusion needs the names in a select list to differ, so a repeat gets this and a number.
const REPEAT_MARK: char = '\u{1f}';
/// Functions that are rewritten to others here.
const REWRITTEN: &str = "concat iff mod year quarter month day hour minute second";

pub(super) fn rewrite(query: &mut ast::Query) -> Result<()> {
    query.visit(&mut Rewriter).break_value().map_or(Ok(()), Err)
}

/// The name of a result column, as the user wrote it.
pub(super) fn display_name(planned: &str) -> &str {
    planned.split(REPEAT_MARK).next().unwrap_or(planned)
}

struct Rewriter;

fn flow(outcome: Result<()>, node: &impl Spanned) -> ControlFlow<Error> {
    match outcome {
        Ok(()) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(error.at(Location::of(node.span()))),
    }
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_ident(&mut self, identifier: &mut Ident) -> ControlFlow<Error> {
        identifier.value = identifier.value.to_lowercase();
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        flow(check_query(query), query)
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        name_results(&mut select.projection);
        flow(check_select(select), select)
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(check_table(table), table)
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        flow(rewrite_expression(expression), expression)
    }
}

/// Fails on the first clause that is present.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(present, _)| *present) {
        Some((_, clause)) => Err(Error::unsupported(clause)),
        None => Ok(()),
    }
}

fn check_query(query: &ast::Query) -> Result<()> {
    let with = query.with.as_ref();
    refuse([
        (with.is_some_and(|with| with.recursive), "WITH RECURSIVE"),
        (query.fetch.is_some(), "FETCH"),
        (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (!query.pipe_operators.is_empty(), "|>"),
    ])?;
    check_body(&query.body)
}

fn check_body(body: &SetExpr) -> Result<()> {
    match body {
        SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
        SetExpr::SetOperation { op, set_quantifier: SetQuantifier::All, .. }
            if *op != SetOperator::Union =>
        {
            Err(Error::unsupported(format!("{op} ALL")))
        }
        SetExpr::SetOperation { left, right, .. } => check_body(left).and(check_body(right)),
        _ => Err(Error::unsupported("a statement inside a query")),
    }
}

fn check_select(select: &ast::Select) -> Result<()> {
    let has_modifiers = match &select.group_by {
        ast::GroupByExpr::All(modifiers) | ast::GroupByExpr::Expressions(_, modifiers) => {
            !modifiers.is_empty()
        }
    };
    refuse([
        (matches!(select.distinct, Some(ast::Distinct::On(_))), "DISTINCT ON"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (select.exclude.is_some(), "EXCLUDE after the select list"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (has_modifiers, "GROUP BY ... WITH"),
    ])?;
    select.from.iter().try_for_each(check_joins)
}

fn check_joins(tables: &ast::TableWithJoins) -> Result<()> {
    let mut operators = tables.joins.iter().map(|join| &join.join_operator);
    refuse([(operators.any(|operator| matches!(operator, JoinOperator::AsOf { .. })), "ASOF JOIN")])
}

fn check_table(table: &TableFactor) -> Result<()> {
    match table {
        TableFactor::Table { args, with_hints, version, partitions, sample, .. } => refuse([
            (args.is_some(), "a table function"),
            (version.is_some(), "AT, BEFORE or CHANGES"),
            (sample.is_some(), "SAMPLE"),
            (!partitions.is_empty(), "PARTITION"),
            (!with_hints.is_empty(), "a table hint"),
        ]),
        TableFactor::Derived { lateral, sample, .. } => {
            refuse([(*lateral, "LATERAL"), (sample.is_some(), "SAMPLE")])
        }
        TableFactor::NestedJoin { table_with_joins, .. } => check_joins(table_with_joins),
        TableFactor::Pivot { .. } => Err(Error::unsupported("PIVOT")),
        TableFactor::Unpivot { .. } => Err(Error::unsupported("UNPIVOT")),
        TableFactor::MatchRecognize { .. } => Err(Error::unsupported("MATCH_RECOGNIZE")),
        _ => Err(Error::unsupported("a table function")),
    }
}

/// Names each computed result after its text, before any rewrite changes that text.
fn name_results(items: &mut [SelectItem]) {
    let mut seen = HashSet::new();
    let mut plain_columns = HashSet::new();
    let has_wildcard = items
        .iter()
        .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
    for (position, item) in items.iter_mut().enumerate() {
        let (expr, name, is_repeat) = match &*item {
            SelectItem::UnnamedExpr(
                column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_)),
            ) => {
                let name = match column {
                    Expr::CompoundIdentifier(parts) => parts.last().map(|last| last.value.clone()),
                    Expr::Identifier(only) => Some(only.value.clone()),
                    _ => None,
                };
                let name = name.unwrap_or_default().to_lowercase();
                // `a.id, b.id` differ by their tables, and keep those for ORDER BY.
                let is_new = plain_columns.insert(column.to_string().to_lowercase());
                let qualified = matches!(column, Expr::CompoundIdentifier(_));
                let clashes = !seen.insert(name.clone()) && !qualified;
                if is_new && !clashes && (qualified || !has_wildcard) {
                    continue;
                }
                (column.clone(), name, true)
            }
            SelectItem::UnnamedExpr(expr) => {
                let name = expr.to_string().to_lowercase();
                (expr.clone(), name.clone(), !seen.insert(name))
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                let name = alias.value.to_lowercase();
                if seen.insert(name.clone()) {
                    continue;
                }
                (expr.clone(), name, true)
            }
            _ => continue,
        };
        let name = if is_repeat { format!("{name}{REPEAT_MARK}{position}") } else { name };
        *item = SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) };
    }
}

fn rewrite_expression(expression: &mut Expr) -> Result<()> {
    let replacement = match expression {
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => number_type(digits).map(|column_type| {
                cast_syntax(Expr::value(Value::SingleQuotedString(digits.clone())), column_type)
            }),
            Value::DollarQuotedString(text) => {
                Some(Expr::value(Value::SingleQuotedString(text.value.clone())))
            }
            _ => None,
        },
        Expr::Cast { data_type: ast::DataType::Interval { .. }, .. } => None,
        Expr::Cast { kind, data_type, .. } => {
            let lenient = Expr::value(Value::Boolean(*kind == CastKind::TryCast));
            ColumnType::from_sql(data_type)?.max_chars().map(|length| {
                let length = Expr::value(Value::Number(length.to_string(), false));
                call(LIMIT_LENGTH, vec![expression.clone(), length, lenient])
            })
        }
        Expr::Function(function) => rewrite_call(function)?,
        Expr::BinaryOp { op, .. } if !is_offered(op) => {
            return Err(Error::unsupported(format!("operator {op}")));
        }
        other => return refuse_expression(other),
    };
    if let Some(replacement) = replacement {
        *expression = replacement;
    }
    Ok(())
}

fn is_offered(operator: &BinaryOperator) -> bool {
    use BinaryOperator::{
        And, Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Or, Plus, StringConcat,
    };
    [Plus, Minus, Multiply, Divide, Modulo, StringConcat, Gt, Lt, GtEq, LtEq, Eq, NotEq, And, Or]
        .contains(operator)
}

fn refuse_expression(expression: &Expr) -> Result<()> {
    let what = match expression {
        Expr::JsonAccess { .. } | Expr::CompoundFieldAccess { .. } => "a path into a value",
        Expr::Array(_) | Expr::Dictionary(_) | Expr::Map(_) | Expr::Struct { .. } => {
            "an array or object"
        }
        Expr::Tuple(_) => "a row of values",
        Expr::AnyOp { .. } | Expr::AllOp { .. } => "ANY or ALL",
        Expr::RLike { .. } | Expr::SimilarTo { .. } => "matching a regular expression",
        Expr::Collate { .. } => "COLLATE",
        Expr::AtTimeZone { .. } => "AT TIME ZONE",
        _ => return Ok(()),
    };
    Err(Error::unsupported(what))
}

/// The type of a number that is neither an INT nor a plain decimal.
fn number_type(digits: &str) -> Option<ColumnType> {
    let significant = digits.trim_start_matches('0').chars().filter(char::is_ascii_digit).count();
    if digits.contains(['e', 'E']) || significant > MAX_PRECISION.into() {
        Some(ColumnType::Double)
    } else if !digits.contains('.') && digits.parse::<i64>().is_err() {
        Some(ColumnType::Number { precision: MAX_PRECISION, scale: 0 })
    } else {
        None
    }
}

fn rewrite_call(function: &mut ast::Function) -> Result<Option<Expr>> {
    let name = function.name.to_string().replace('"', "");
    let offered = || functions::names().chain(REWRITTEN.split(' '));
    if !offered().any(|known| known == name) {
        let guess = suggest(&name, offered().map(str::to_uppercase));
        let message = format!("function {} does not exist", name.to_uppercase());
        return Err(Error::new(Code::UndefinedFunction, message).with_hint(guess));
    }
    let is_scalar = functions::aggregate(&name).is_none() && functions::window(&name).is_none();
    let list = match &mut function.args {
        FunctionArguments::List(list) => Some(list),
        _ => None,
    };
    let is_distinct = list.as_ref().is_some_and(|list| list.duplicate_treatment.is_some());
    let is_modified = function.over.is_some() || function.filter.is_some() || is_distinct;
    refuse([
        (is_scalar && is_modified, "OVER, FILTER or DISTINCT on a scalar function"),
        (!function.within_group.is_empty(), "WITHIN GROUP"),
        (list.as_ref().is_some_and(|list| !list.clauses.is_empty()), "a clause among arguments"),
    ])?;
    let mut arguments: Vec<&mut Expr> = (list.into_iter().flat_map(|list| &mut list.args))
        .filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
            _ => None,
        })
        .collect();
    let binary = |left: Expr, op, right: Expr| {
        let (left, right) = (Box::new(left), Box::new(right));
        Expr::Nested(Box::new(Expr::BinaryOp { left, op, right }))
    };
    let text = |text: &str| Expr::value(Value::SingleQuotedString(text.to_owned()));
    Ok(match (name.as_str(), &mut arguments[..]) {
        ("date_trunc" | "date_part", [part, _]) => {
            if let Expr::Identifier(unquoted) = part {
                **part = text(&unquoted.value);
            }
            None
        }
        ("year" | "quarter" | "month" | "day" | "hour" | "minute" | "second", [time]) => {
            Some(call("date_part", vec![text(&name), time.clone()]))
        }
        ("mod", [left, right]) => Some(binary(left.clone(), BinaryOperator::Modulo, right.clone())),
        ("concat", parts @ [_, ..]) if parts.len() <= 1000 => {
            let join = |joined, part: &&mut Expr| {
                binary(joined, BinaryOperator::StringConcat, (**part).clone())
            };
            Some(parts.iter().fold(text(""), join))
        }
        ("iff", [condition, then, otherwise]) => Some(Expr::Case {
            case_token: ast::helpers::attached_token::AttachedToken::empty(),
            end_token: ast::helpers::attached_token::AttachedToken::empty(),
            operand: None,
            conditions: vec![ast::CaseWhen { condition: condition.clone(), result: then.clone() }],
            else_result: Some(Box::new(otherwise.clone())),
        }),
        (_, arguments) if REWRITTEN.split(' ').any(|rewritten| rewritten == name) => {
            let message =
                format!("{} does not take {} arguments", name.to_uppercase(), arguments.len());
            return Err(Error::new(Code::UndefinedFunction, message));
        }
        _ => None,
    })
}

fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|value| FunctionArg::Unnamed(value.into())).collect();
    Expr::Function(ast::Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
