//! The rewrites of a logical plan, in the order in which they run.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result as PlanResult};
use datafusion::logical_expr::expr::{Cast, Sort, TryCast, WindowFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, Operator, Volatility, Window,
    WindowFrameUnits, lit, when,
};
use datafusion::optimizer::{Analyzer, Optimizer, OptimizerContext};

use super::context::CONFIG;
use crate::functions::{self, Arithmetic, CANONICAL_FLOAT};
use crate::{Error, Result};

/// DataFusion's rules that we use. Left out are those that would round a sum twice, or that
/// could evaluate an expression for rows which the query keeps it from.
const OPTIMIZER_RULES: [&str; 14] = [
    "optimize_unions",
    "simplify_expressions",
    "replace_distinct_aggregate",
    "decorrelate_predicate_subquery",
    "extract_equijoin_predicate",
    "eliminate_duplicated_expr",
    "eliminate_filter",
    "eliminate_cross_join",
    "eliminate_limit",
    "propagate_empty_relation",
    "eliminate_outer_join",
    "push_down_limit",
    "push_down_filter",
    "optimize_projections",
];

/// Gives every expression its type.
pub(super) fn analyze(plan: LogicalPlan) -> Result<LogicalPlan> {
    check_subqueries(&plan)?;
    let plan = rewrite_expressions(plan, &prefer_floats)?;
    Ok(Analyzer::new().execute_and_check(plan, &CONFIG, |_, _| {})?)
}

pub(super) fn optimize(plan: LogicalPlan, now_micros: Option<u64>) -> Result<LogicalPlan> {
    static OPTIMIZER: LazyLock<Optimizer> = LazyLock::new(|| {
        let mut rules = Optimizer::new().rules;
        rules.retain(|rule| OPTIMIZER_RULES.contains(&rule.name()));
        assert_eq!(rules.len(), OPTIMIZER_RULES.len(), "an optimizer rule was renamed");
        Optimizer::with_rules(rules)
    });
    let context = OptimizerContext::new_with_config_options(CONFIG.clone());
    let context =
        match now_micros.and_then(|now| chrono::DateTime::from_timestamp_micros(now as i64)) {
            Some(now) => context.with_query_execution_start_time(now),
            None => context.without_query_execution_start_time(),
        };
    // These come first, or constants would be folded by DataFusion's meaning of them.
    let plan = rewrite_expressions(plan, &checked_conversion)?;
    let plan = rewrite_expressions(plan, &canonical_comparison)?;
    let plan = plan.transform_up_with_subqueries(break_ties)?.data;
    let plan = OPTIMIZER.optimize(plan, &context, |_, _| {})?;
    // These come last, since the optimizer makes keys and merges filters.
    let plan = plan.transform_up_with_subqueries(canonical_keys)?.data;
    Ok(plan.transform_up_with_subqueries(guard_conjuncts)?.data)
}

/// DataFusion's subqueries are right only if uncorrelated, and IN only as a condition of its own.
fn check_subqueries(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if node.contains_outer_reference() {
            return Err(Error::unsupported("a correlated subquery").into());
        }
        node.apply_expressions(|expression| {
            let is_test = |e: &Expr| matches!(e, Expr::InSubquery(_) | Expr::Exists(_));
            for conjunct in split_conjunction(expression) {
                let stands_alone = matches!(node, LogicalPlan::Filter(_)) && is_test(conjunct);
                if !stands_alone && conjunct.exists(|inner| Ok(is_test(inner)))? {
                    return Err(Error::unsupported("IN or EXISTS inside another expression").into());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(())
}

/// A dataflow must compute the same value for a row's retraction as it did for the row.
pub(super) fn check_deterministic(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expression| {
            expression.apply(|inner| match inner {
                Expr::ScalarFunction(call)
                    if call.func.signature().volatility != Volatility::Immutable =>
                {
                    let name = call.name().replace("now", "current_timestamp").to_uppercase();
                    Err(Error::unsupported(format!("{name} in a dynamic table")).into())
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })
    })?;
    Ok(())
}

type ExpressionRule = dyn Fn(Expr, &DFSchema) -> PlanResult<Transformed<Expr>>;

fn rewrite_expressions(plan: LogicalPlan, rule: &ExpressionRule) -> PlanResult<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        keeping_names(node, &|expression, schema| expression.transform_up(|e| rule(e, schema)))
    })?;
    Ok(rewritten.data)
}

/// Rewrites a node's expressions; the nodes above go on finding its columns by their old names.
fn keeping_names(
    node: LogicalPlan,
    rule: &dyn Fn(Expr, &DFSchema) -> PlanResult<Transformed<Expr>>,
) -> PlanResult<Transformed<LogicalPlan>> {
    let schema = merge_schema(&node.inputs());
    let names = NamePreserver::new(&node);
    node.map_expressions(|expression| {
        if matches!(expression, Expr::GroupingSet(_)) {
            return expression.map_children(|member| {
                let name = names.save(&member);
                Ok(rule(member, &schema)?.update_data(|new| name.restore(new)))
            });
        }
        let name = names.save(&expression);
        Ok(rule(expression, &schema)?.update_data(|new| name.restore(new)))
    })
}

/// Where a float meets a decimal, DataFusion would round the float to a decimal.
fn prefer_floats(expression: Expr, schema: &DFSchema) -> PlanResult<Transformed<Expr>> {
    let unifies = match &expression {
        Expr::BinaryExpr(binary) => binary.op != Operator::StringConcat,
        Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => true,
        Expr::ScalarFunction(call) => ["coalesce", "nullif", "nvl"].contains(&call.name()),
        _ => false,
    };
    let mut has_float = false;
    expression.apply_children(|operand| {
        has_float |= operand.get_type(schema).ok() == Some(DataType::Float64);
        Ok(TreeNodeRecursion::Continue)
    })?;
    expression.map_children(|operand| match operand.get_type(schema) {
        Ok(DataType::Decimal128(..)) if unifies && has_float => {
            operand.cast_to(&DataType::Float64, schema).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(operand)),
    })
}

/// Replaces the casts that truncate and the negation that wraps.
fn checked_conversion(expression: Expr, schema: &DFSchema) -> PlanResult<Transformed<Expr>> {
    let replacement = match &expression {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            let types = (&expr.get_type(schema)?, field.data_type());
            functions::cast_expression(expr, types, matches!(expression, Expr::TryCast(_)))?
        }
        Expr::Negative(value) if value.get_type(schema)? == DataType::Int64 => {
            Some(functions::call(Arithmetic::Subtract.symbol(), vec![lit(0_i64), *value.clone()]))
        }
        _ => None,
    };
    Ok(replacement.map_or(Transformed::no(expression), Transformed::yes))
}

/// Wraps a float so that equal values have equal bits; leaves anything else as it is.
fn canonical(value: Expr, schema: &DFSchema) -> PlanResult<Transformed<Expr>> {
    let is_canonical =
        matches!(&value, Expr::ScalarFunction(call) if call.name() == CANONICAL_FLOAT);
    if is_canonical || value.get_type(schema)? != DataType::Float64 {
        return Ok(Transformed::no(value));
    }
    Ok(Transformed::yes(functions::call(CANONICAL_FLOAT, vec![value.unalias()])))
}

/// Makes -0.0 equal 0.0, and every NaN equal every other, wherever floats are compared.
fn canonical_comparison(expression: Expr, schema: &DFSchema) -> PlanResult<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let compares = match &expression {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => {
            [Eq, NotEq, Lt, LtEq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom].contains(op)
        }
        Expr::Between(_) | Expr::InList(_) => true,
        Expr::Case(case) => case.expr.is_some(),
        Expr::ScalarFunction(call) => call.name() == "nullif",
        Expr::AggregateFunction(call) => {
            call.params.distinct || ["min", "max"].contains(&call.func.name())
        }
        Expr::WindowFunction(_) => true,
        _ => false,
    };
    if !compares {
        return Ok(Transformed::no(expression));
    }
    expression.map_children(|operand| canonical(operand, schema))
}

/// The same for the keys of groups, joins and sorts.
fn canonical_keys(node: LogicalPlan) -> PlanResult<Transformed<LogicalPlan>> {
    match node {
        LogicalPlan::Aggregate(_) => {
            keeping_names(node, &|expression, schema| match expression.clone().unalias() {
                Expr::AggregateFunction(_) => Ok(Transformed::no(expression)),
                _ => canonical(expression, schema),
            })
        }
        LogicalPlan::Join(mut join) => {
            for (left, right) in &mut join.on {
                *left = canonical(left.clone(), join.left.schema())?.data;
                *right = canonical(right.clone(), join.right.schema())?.data;
            }
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        LogicalPlan::Sort(_) => keeping_names(node, &canonical),
        other => Ok(Transformed::no(other)),
    }
}

/// Orders rows that tie by all their columns, wherever the order of a tie could show. Both engines
/// then pick the same row, whatever order the rows came in. Each function gets a node of its own,
/// since DataFusion sorts once a node.
fn break_ties(node: LogicalPlan) -> PlanResult<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = node else {
        return Ok(Transformed::no(node));
    };
    let columns: Vec<Column> = window.input.schema().columns();
    let mut plan = window.input;
    for function in window.window_expr {
        let name = function.schema_name().to_string();
        let function = match function.clone().unalias_nested().data {
            Expr::WindowFunction(mut call) if order_shows(&call) => {
                let order = &mut call.params.order_by;
                for column in columns.iter().cloned().map(Expr::Column) {
                    if order.iter().all(|key| key.expr != column) {
                        order.push(Sort::new(column, true, false));
                    }
                }
                Expr::WindowFunction(call).alias(name)
            }
            _ => function,
        };
        plan = Arc::new(LogicalPlan::Window(Window::try_new(vec![function], plan)?));
    }
    Ok(Transformed::yes(Arc::unwrap_or_clone(plan)))
}

fn order_shows(call: &WindowFunction) -> bool {
    let frame = &call.params.window_frame;
    match call.fun.name() {
        "row_number" | "lag" | "lead" | "ntile" => true,
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        _ => {
            frame.units == WindowFrameUnits::Rows
                && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
        }
    }
}

/// Evaluates a condition that can fail only for rows that pass those before it, so that
/// `b <> 0 AND a / b > 1` is safe however the rows fall into batches.
fn guard_conjuncts(node: LogicalPlan) -> PlanResult<Transformed<LogicalPlan>> {
    let guarded = |predicate: &Expr| {
        let (fallible, safe): (Vec<Expr>, Vec<Expr>) =
            split_conjunction(predicate).into_iter().cloned().partition(can_fail);
        let conditions = safe.into_iter().reduce(Expr::and).into_iter().chain(fallible);
        let mut from_last = conditions.collect::<Vec<_>>().into_iter().rev();
        let last = from_last.next().unwrap_or(lit(true));
        from_last.try_fold(last, |rest, condition| when(condition, rest).otherwise(lit(false)))
    };
    Ok(Transformed::yes(match node {
        LogicalPlan::Filter(filter) => {
            LogicalPlan::Filter(Filter::try_new(guarded(&filter.predicate)?, filter.input)?)
        }
        LogicalPlan::Join(mut join) => {
            join.filter = join.filter.as_ref().map(guarded).transpose()?;
            LogicalPlan::Join(join)
        }
        other => return Ok(Transformed::no(other)),
    }))
}

fn can_fail(condition: &Expr) -> bool {
    let fails = |inner: &Expr| match inner {
        Expr::ScalarFunction(call) => Ok(call.name() != CANONICAL_FLOAT),
        other => Ok(matches!(other, Expr::Cast(_))),
    };
    condition.exists(fails).unwrap_or(true)
}
