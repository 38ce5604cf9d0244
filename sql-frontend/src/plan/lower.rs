//! Lowers DataFusion's logical plan to ours. This file has the stateless operators.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, LogicalPlan};

use super::{Literal, Node, NodeId, Operator, Plan, Scalar, explain};
use crate::planner::TableSource;
use crate::{Error, Result};

impl Plan {
    pub(crate) fn lower(logical: &LogicalPlan) -> Result<Self> {
        let mut plan = Self::default();
        let result = plan.lower_node(logical, &[])?;
        Ok(plan.reachable_from(result))
    }

    /// `ones` are the columns for which a filter above keeps only the value 1, or less.
    pub(super) fn lower_node(&mut self, logical: &LogicalPlan, ones: &[usize]) -> Result<NodeId> {
        let fields = fields_of(logical.schema());
        match logical {
            LogicalPlan::TableScan(scan) => {
                let table = &TableSource::of(scan)?.table;
                let columns = match &scan.projection {
                    Some(columns) => columns.to_vec(),
                    None => (0..table.columns.len()).collect(),
                };
                let scan =
                    Operator::Scan { table: table.id, name: table.name.to_string(), columns };
                let node = self.push(scan, fields);
                self.nodes[node].append_only = table.append_only;
                Ok(node)
            }
            LogicalPlan::EmptyRelation(empty) => {
                let nulls = fields.iter().map(|field| ScalarValue::try_from(field.data_type()));
                let row = nulls.map(|null| Ok(Literal(null?))).collect::<Result<_>>()?;
                let rows = if empty.produce_one_row { vec![row] } else { Vec::new() };
                Ok(self.push(Operator::Constant { rows }, fields))
            }
            LogicalPlan::Values(values) => {
                let row = |row: &Vec<Expr>| row.iter().map(literal).collect();
                let rows = values.values.iter().map(row).collect::<Result<_>>()?;
                Ok(self.push(Operator::Constant { rows }, fields))
            }
            LogicalPlan::Filter(filter) => {
                let predicate = Scalar::from_expr(&filter.predicate, filter.input.schema())?;
                let mut ones = ones.to_vec();
                columns_limited_to_one(&filter.predicate, filter.input.schema(), &mut ones);
                let input = self.lower_node(&filter.input, &ones)?;
                Ok(self.filter(input, predicate))
            }
            LogicalPlan::Projection(projection) => {
                let convert = |output| Scalar::from_expr(output, projection.input.schema());
                let outputs: Vec<Scalar> =
                    projection.expr.iter().map(convert).collect::<Result<_>>()?;
                let below = |one: &usize| match outputs[*one] {
                    Scalar::Column(column) => Some(column),
                    _ => None,
                };
                let ones: Vec<usize> = ones.iter().filter_map(below).collect();
                let input = self.lower_node(&projection.input, &ones)?;
                Ok(self.project(input, outputs, fields))
            }
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.lower_node(input, &[]));
                let inputs = inputs.collect::<Result<_>>()?;
                Ok(self.push(Operator::Union { inputs }, fields))
            }
            LogicalPlan::SubqueryAlias(alias) => self.lower_node(&alias.input, ones),
            // A table's rows have no order, so ORDER BY alone changes nothing.
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.lower_node(&sort.input, ones),
            LogicalPlan::Join(join) => self.lower_join(join),
            LogicalPlan::Aggregate(aggregate) => self.lower_aggregate(aggregate),
            LogicalPlan::Window(window) => self.lower_first_row(window, ones),
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
                Err(Error::unsupported("LIMIT or OFFSET in a dynamic table"))
            }
            other => Err(Error::unsupported(format!("{} in a dynamic table", other.display()))),
        }
    }

    pub(super) fn push(&mut self, operator: Operator, fields: Vec<Field>) -> NodeId {
        let retracts = match &operator {
            Operator::Negate { .. } => true,
            Operator::Reduce(reduce) => !reduce.aggregates.is_empty(),
            _ => false,
        };
        let append_only = !retracts && operator.inputs().iter().all(|n| self.nodes[*n].append_only);
        self.nodes.push(Node { operator, schema: Arc::new(Schema::new(fields)), append_only });
        self.result()
    }

    pub(super) fn fields(&self, node: NodeId) -> Vec<Field> {
        self.nodes[node].schema.fields().iter().map(|field| field.as_ref().clone()).collect()
    }

    pub(super) fn filter(&mut self, input: NodeId, predicate: Scalar) -> NodeId {
        self.push(Operator::Filter { input, predicate }, self.fields(input))
    }

    pub(super) fn project(
        &mut self,
        input: NodeId,
        outputs: Vec<Scalar>,
        fields: Vec<Field>,
    ) -> NodeId {
        let width = self.nodes[input].schema.fields().len();
        if outputs.iter().cloned().eq((0..width).map(Scalar::Column))
            && fields == self.fields(input)
        {
            return input;
        }
        let is_plain = |outputs: &[Scalar]| outputs.iter().all(|o| !matches!(o, Scalar::Apply(..)));
        match &self.nodes[input].operator {
            // Two projections become one when that computes nothing twice.
            Operator::Project { input, outputs: inner } if is_plain(inner) => {
                let outputs = outputs.iter().map(|output| output.substitute(inner)).collect();
                self.project(*input, outputs, fields)
            }
            _ => self.push(Operator::Project { input, outputs }, fields),
        }
    }

    /// Keeps these columns of `input`, in this order.
    pub(super) fn select(
        &mut self,
        input: NodeId,
        columns: impl IntoIterator<Item = usize>,
    ) -> NodeId {
        let all = self.fields(input);
        let (outputs, fields) =
            columns.into_iter().map(|column| (Scalar::Column(column), all[column].clone())).unzip();
        self.project(input, outputs, fields)
    }

    /// Adds to `input` a column for each expression that is not a column already, since keys and
    /// aggregates refer to columns. Gives the wider node and each expression's column.
    pub(super) fn with_columns<'e>(
        &mut self,
        input: NodeId,
        schema: &DFSchema,
        expressions: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<(NodeId, Vec<usize>)> {
        let mut fields = self.fields(input);
        let mut outputs: Vec<Scalar> = (0..fields.len()).map(Scalar::Column).collect();
        let mut columns = Vec::new();
        for expression in expressions {
            let scalar = Scalar::from_expr(expression, schema)?;
            columns
                .push(outputs.iter().position(|known| *known == scalar).unwrap_or(outputs.len()));
            if columns.last() == Some(&outputs.len()) {
                let name = explain::scalar(&scalar, &self.nodes[input].schema);
                fields.push(Field::new(name, expression.get_type(schema)?, true));
                outputs.push(scalar);
            }
        }
        Ok((self.project(input, outputs, fields), columns))
    }

    /// Drops the nodes that merging left unread, and makes `result` the last.
    fn reachable_from(mut self, result: NodeId) -> Self {
        self.nodes.truncate(result + 1);
        let mut is_read = vec![false; self.nodes.len()];
        is_read[result] = true;
        for id in (0..=result).rev() {
            if is_read[id] {
                self.nodes[id]
                    .operator
                    .inputs()
                    .into_iter()
                    .for_each(|input| is_read[input] = true);
            }
        }
        let renumber = |id: &mut NodeId| *id = is_read[..*id].iter().filter(|read| **read).count();
        let mut kept = is_read.iter();
        self.nodes.retain(|_| kept.next() == Some(&true));
        for node in &mut self.nodes {
            match &mut node.operator {
                Operator::Scan { .. } | Operator::Constant { .. } => {}
                Operator::Filter { input, .. }
                | Operator::Project { input, .. }
                | Operator::Negate { input } => renumber(input),
                Operator::Reduce(reduce) => renumber(&mut reduce.input),
                Operator::Join { left, right, .. } => {
                    renumber(&mut left.node);
                    renumber(&mut right.node);
                }
                Operator::Union { inputs } => inputs.iter_mut().for_each(renumber),
            }
        }
        self
    }
}

pub(super) fn fields_of(schema: &DFSchema) -> Vec<Field> {
    let field = |field: &Arc<Field>| Field::new(field.name(), field.data_type().clone(), true);
    schema.fields().iter().map(field).collect()
}

/// Constants are folded by now, so one that is left could not be evaluated.
fn literal(value: &Expr) -> Result<Literal> {
    let scalar = Scalar::from_expr(value, &DFSchema::empty())?;
    if let Scalar::Literal(literal) = scalar {
        return Ok(literal);
    }
    let one_row = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
    let schema = Arc::new(Schema::empty());
    let batch = arrow::array::RecordBatch::try_new_with_options(schema.clone(), vec![], &one_row)?;
    let values = scalar.compile(&schema)?.evaluate(&batch)?.into_array(1)?;
    Ok(Literal(ScalarValue::try_from_array(&values, 0)?))
}

/// Finds `n = 1`, `n <= 1` and `n < 2` among the conditions that a row must pass.
fn columns_limited_to_one(predicate: &Expr, schema: &DFSchema, found: &mut Vec<usize>) {
    for conjunct in split_conjunction(predicate) {
        match conjunct {
            // The form in which a condition guards those that can fail.
            Expr::Case(case)
                if case.expr.is_none()
                    && case.else_expr.as_deref() == Some(&logical::lit(false)) =>
            {
                if let [(guard, rest)] = &case.when_then_expr[..] {
                    columns_limited_to_one(guard, schema, found);
                    columns_limited_to_one(rest, schema, found);
                }
            }
            Expr::BinaryExpr(test) => {
                let (column, operator, bound) = match (test.left.as_ref(), test.right.as_ref()) {
                    (Expr::Column(column), Expr::Literal(bound, _)) => {
                        (column, Some(test.op), bound)
                    }
                    (Expr::Literal(bound, _), Expr::Column(column)) => {
                        (column, test.op.swap(), bound)
                    }
                    _ => continue,
                };
                use logical::Operator::{Eq, Lt, LtEq};
                if let (Some(Eq | LtEq), ScalarValue::UInt64(Some(1)))
                | (Some(Lt), ScalarValue::UInt64(Some(2))) = (operator, bound)
                {
                    found.extend(schema.maybe_index_of_column(column));
                }
            }
            _ => {}
        }
    }
}
