//! GROUP BY, DISTINCT and the first row of each partition, which are all one [`Reduce`].

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{self as logical, Expr, when};

use super::lower::fields_of;
use super::{Aggregate, Candidates, Literal, NodeId, Operator, Plan, Reduce, Scalar, SortKey};
use crate::functions::Total;
use crate::{Error, Result};

impl Plan {
    pub(super) fn lower_aggregate(&mut self, logical: &logical::Aggregate) -> Result<NodeId> {
        let calls: Vec<AggregateFunction> =
            logical.aggr_expr.iter().map(call).collect::<Result<_>>()?;
        let arguments: Vec<Option<Expr>> = calls.iter().map(argument).collect::<Result<_>>()?;
        let expressions = logical.group_expr.iter().chain(arguments.iter().flatten());
        let input = self.lower_node(&logical.input, &[])?;
        let (input, mut keys) = self.with_columns(input, logical.input.schema(), expressions)?;
        let mut columns = keys.split_off(logical.group_expr.len()).into_iter();

        let mut aggregates = Vec::new();
        for (call, argument) in calls.iter().zip(&arguments) {
            let Some(column) = argument.as_ref().and_then(|_| columns.next()) else {
                aggregates.push(Aggregate::CountRows);
                continue;
            };
            let total =
                |function| Aggregate::Total { function, column, distinct: call.params.distinct };
            let first = |descending| Aggregate::First {
                order: vec![SortKey { column, descending, nulls_first: false }],
            };
            aggregates.push(match call.func.name() {
                "count" => total(Total::Count),
                "sum" => total(Total::Sum),
                "avg" => total(Total::Avg),
                "min" => first(false),
                "max" => first(true),
                other => {
                    return Err(Error::unsupported(format!(
                        "{} in a dynamic table",
                        other.to_uppercase()
                    )));
                }
            });
        }
        let mut fields = fields_of(&logical.schema);
        for (field, key) in fields.iter_mut().zip(&keys) {
            field.set_name(self.nodes[input].schema.field(*key).name());
        }
        for (field, aggregate) in fields[keys.len()..].iter_mut().zip(&aggregates) {
            field.set_name(super::explain::aggregate(aggregate, &self.nodes[input].schema));
        }
        let always_has_row = keys.is_empty();
        Ok(self.reduce(input, keys, aggregates, always_has_row, fields))
    }

    /// `ROW_NUMBER() OVER (...)` under a filter that keeps only row 1.
    pub(super) fn lower_first_row(
        &mut self,
        window: &logical::Window,
        ones: &[usize],
    ) -> Result<NodeId> {
        let schema = window.input.schema();
        let width = schema.fields().len();
        let functions: Vec<Expr> =
            window.window_expr.iter().map(|f| f.clone().unalias_nested().data).collect();
        let call = match &functions[..] {
            [Expr::WindowFunction(call)]
                if call.fun.name() == "row_number" && ones.contains(&width) =>
            {
                call
            }
            _ => {
                return Err(Error::unsupported("this window function in a dynamic table")
                    .with_hint(
                        "ROW_NUMBER() OVER (...) = 1, in QUALIFY or a filter, is".to_owned(),
                    ));
            }
        };
        let (partition, sorts) = (&call.params.partition_by, &call.params.order_by);
        let expressions = partition.iter().chain(sorts.iter().map(|sort| &sort.expr));
        let input = self.lower_node(&window.input, &[])?;
        let (input, mut keys) = self.with_columns(input, schema, expressions)?;
        let sorted = keys.split_off(partition.len()).into_iter().zip(sorts);
        let sorted = sorted.map(|(column, sort)| (column, !sort.asc, sort.nulls_first));

        // Each column is stored once: as a key, or at its first place in the order.
        let mut columns = keys.clone();
        let mut order = Vec::new();
        for (column, descending, nulls_first) in sorted.chain((0..width).map(|c| (c, false, false)))
        {
            if !columns.contains(&column) {
                columns.push(column);
                order.push(SortKey { column, descending, nulls_first });
            }
        }
        let aggregates = if order.is_empty() { vec![] } else { vec![Aggregate::First { order }] };
        let first = self.reduce(input, keys, aggregates, false, self.fields_at(input, &columns));

        let position = |column| columns.iter().position(|stored| *stored == column);
        let mut outputs: Vec<Scalar> =
            (0..width).filter_map(position).map(Scalar::Column).collect();
        outputs.push(Scalar::Literal(Literal(ScalarValue::UInt64(Some(1)))));
        let mut fields = fields_of(&window.schema);
        fields[width].set_name("row_number");
        Ok(self.project(first, outputs, fields))
    }

    /// The distinct values of these columns.
    pub(super) fn distinct(&mut self, input: NodeId, columns: Vec<usize>) -> NodeId {
        let fields = self.fields_at(input, &columns);
        self.reduce(input, columns, Vec::new(), false, fields)
    }

    fn fields_at(&self, node: NodeId, columns: &[usize]) -> Vec<Field> {
        columns.iter().map(|column| self.nodes[node].schema.field(*column).clone()).collect()
    }

    fn reduce(
        &mut self,
        input: NodeId,
        keys: Vec<usize>,
        aggregates: Vec<Aggregate>,
        always_has_row: bool,
        fields: Vec<Field>,
    ) -> NodeId {
        let has_first = aggregates.iter().any(|each| matches!(each, Aggregate::First { .. }));
        let candidates = match has_first && self.nodes[input].append_only {
            true => Candidates::Best,
            false => Candidates::All,
        };
        let reduce = Reduce { input, keys, aggregates, always_has_row, candidates };
        self.push(Operator::Reduce(reduce), fields)
    }
}

fn call(expression: &Expr) -> Result<AggregateFunction> {
    match expression.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Ok(call),
        other => Err(Error::unsupported(format!("{other} in a dynamic table"))),
    }
}

/// What is aggregated, or `None` when rows are counted. A FILTER makes the rows it drops NULL,
/// which every aggregate here passes over.
fn argument(call: &AggregateFunction) -> Result<Option<Expr>> {
    let parameters = &call.params;
    let [value] = &parameters.args[..] else {
        let name = call.func.name().to_uppercase();
        return Err(Error::unsupported(format!("{name} of several values in a dynamic table")));
    };
    let counts_rows = call.func.name() == "count"
        && !parameters.distinct
        && matches!(value, Expr::Literal(constant, _) if !constant.is_null());
    Ok(match &parameters.filter {
        Some(filter) => Some(when(*filter.clone(), value.clone()).end()?),
        None if counts_rows => None,
        None => Some(value.clone()),
    })
}
