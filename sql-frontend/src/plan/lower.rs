//! Lowers an optimized [`Relation`] to a plan. Equal operators over equal inputs become one node.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use tidewell_types::{Literal, Result};

use super::{
    Aggregate, Candidates, ChangeRates, LookupKind, Node, NodeId, Operator, Plan, Reduce, Scalar,
    SortKey, Window,
};
use crate::relation::{ColumnId, Columns, Relation};

pub(super) struct Lowering<'a> {
    pub plan: Plan,
    pub columns: &'a mut Columns,
    pub rates: Option<&'a ChangeRates>,
    /// By the id of the shared rows.
    shared: BTreeMap<usize, LoweredNode>,
}

/// A node, and the column at each of its positions.
#[derive(Clone)]
pub(super) struct LoweredNode {
    pub node: NodeId,
    pub columns: Vec<ColumnId>,
}

impl LoweredNode {
    pub fn position(&self, column: ColumnId) -> usize {
        self.columns
            .iter()
            .position(|candidate| *candidate == column)
            .expect("an operator reads only its input's columns")
    }

    pub fn positions(&self, columns: &[ColumnId]) -> Vec<usize> {
        columns.iter().map(|column| self.position(*column)).collect()
    }

    fn by_position(&self, value: &Scalar) -> Scalar {
        value.by_position(&self.columns)
    }
}

impl Plan {
    pub(crate) fn lower(
        relation: &Relation,
        outputs: &[ColumnId],
        columns: &mut Columns,
        rates: Option<&ChangeRates>,
    ) -> Result<Self> {
        let mut lowering =
            Lowering { plan: Self::default(), columns, rates, shared: BTreeMap::new() };
        let rows = lowering.lower(relation)?;
        let result = lowering.select(&rows, outputs).node;
        let mut plan = lowering.plan.reachable_from(result);
        plan.share(|side| side.filter.is_none());
        Ok(plan)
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
        let mut kept = is_read.iter();
        self.nodes.retain(|_| kept.next() == Some(&true));
        for input in self.nodes.iter_mut().flat_map(|node| node.operator.inputs_mut()) {
            *input = is_read[..*input].iter().filter(|read| **read).count();
        }
        self
    }
}

impl Lowering<'_> {
    pub fn lower(&mut self, relation: &Relation) -> Result<LoweredNode> {
        let columns = relation.columns();
        Ok(match relation {
            Relation::Scan { table, columns: scanned } => {
                let ids = scanned.iter().map(|(_, position)| table.column_ids[*position]).collect();
                let read = |key: &usize| scanned.iter().position(|(_, position)| position == key);
                let key = table
                    .key
                    .iter()
                    .map(read)
                    .collect::<Option<Vec<_>>>()
                    .filter(|key| !key.is_empty());
                let rows = self.push(
                    Operator::Scan {
                        table: table.id,
                        name: table.name.to_string(),
                        columns: ids,
                        key,
                    },
                    columns,
                );
                self.plan.nodes[rows.node].append_only = table.append_only;
                rows
            }
            Relation::Values { rows, .. } => self.push(
                Operator::Constant {
                    rows: rows
                        .iter()
                        .map(|row| row.iter().cloned().map(Literal).collect())
                        .collect(),
                },
                columns,
            ),
            Relation::Filter { input, conditions } => self
                .lower(input)
                .and_then(|input| self.filter_with_clock(input, conditions.clone()))?,
            Relation::Project { input, outputs } => {
                let (input, mut values) = (
                    self.lower(input)?,
                    outputs.iter().map(|(_, value)| value.clone()).collect::<Vec<_>>(),
                );
                let input = self.replace_clock_comparisons(input, &mut values)?;
                self.project(&input, columns.into_iter().zip(values).collect())
            }
            Relation::Join { kind, left, right, on } => self.lower_join(*kind, left, right, on)?,
            Relation::Aggregate { input, keys, calls, always_has_row } => {
                let input = self.lower(input)?;
                let aggregates = calls
                    .iter()
                    .map(|(_, call)| call.renumber(&|column| input.position(column)))
                    .collect();
                self.reduce(&input, keys, aggregates, *always_has_row, columns)
            }
            Relation::Window { input, window, outputs } => {
                self.lower(input).map(|input| self.window(&input, window, outputs))?
            }
            Relation::Limit { input, order, offset, count } => {
                let numbered = input.as_ref().clone().limit_per_partition(
                    Vec::new(),
                    order.clone(),
                    *offset,
                    *count,
                    self.columns,
                )?;
                self.lower(&numbered)?
            }
            Relation::Barrier { input } => self.lower(input)?,
            Relation::Union { inputs, .. } => {
                let inputs =
                    inputs.iter().map(|input| self.lower(input)).collect::<Result<Vec<_>>>()?;
                self.union(&inputs, columns)
            }
            Relation::Unnest { input, list, element } => {
                let mut input = self.lower(input)?;
                let list = input.position(*list);
                input.columns[list] = *element;
                self.push(Operator::Unnest { input: input.node, list }, input.columns)
            }
            Relation::Repeat { input, count } => {
                let input = self.lower(input)?;
                self.push(
                    Operator::Repeat { input: input.node, count: input.position(*count) },
                    input.columns,
                )
            }
            Relation::Recursive { base, step, is_distinct, .. } => {
                let [base, step] = [base, step]
                    .map(|part| self.lower(part).map(|rows| self.select(&rows, &columns).node));
                self.push(
                    Operator::Recursive { base: base?, step: step?, is_distinct: *is_distinct },
                    columns,
                )
            }
            Relation::Previous { of, .. } => self.push(Operator::Previous { name: of[0] }, columns),
            Relation::Shared { rows, .. } => {
                let known = self.shared.get(&rows.id).cloned();
                let all = known.map_or_else(|| self.lower(&rows.relation), Ok)?;
                self.shared.insert(rows.id, all.clone());
                self.select(&all, &columns)
            }
        })
    }

    pub fn push(&mut self, operator: Operator, columns: Vec<ColumnId>) -> LoweredNode {
        let schema = Arc::new(Schema::new(
            columns.iter().map(|column| self.columns.field(*column).clone()).collect::<Vec<_>>(),
        ));
        let types = |schema: &Schema| {
            schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>()
        };
        let nodes = &mut self.plan.nodes;
        if let Some(node) = nodes
            .iter()
            .position(|node| node.operator == operator && types(&node.schema) == types(&schema))
        {
            return LoweredNode { node, columns };
        }
        let retracts = match &operator {
            Operator::Negate { .. }
            | Operator::AntiJoin { .. }
            | Operator::Window { .. }
            | Operator::ClockFilter(_)
            | Operator::Previous { .. } => true,
            Operator::Lookup(lookup) => {
                !matches!(lookup.kind, LookupKind::Inner | LookupKind::Semi)
            }
            Operator::Reduce(reduce) => !reduce.aggregates.is_empty(),
            _ => false,
        };
        let inputs = operator.inputs();
        let append_only = !retracts && inputs.iter().all(|input| nodes[*input].append_only);
        let is_in_loop = match operator {
            Operator::Previous { .. } => true,
            Operator::Recursive { .. } => false,
            _ => inputs.iter().any(|input| nodes[*input].is_in_loop),
        };
        nodes.push(Node { operator, schema, append_only, is_in_loop });
        LoweredNode { node: nodes.len() - 1, columns }
    }

    pub fn filter(&mut self, input: LoweredNode, conditions: Vec<Scalar>) -> LoweredNode {
        if conditions.is_empty() {
            return input;
        }
        self.push(
            Operator::Filter {
                input: input.node,
                predicate: input.by_position(&Scalar::guarded(conditions)),
            },
            input.columns,
        )
    }

    pub fn project(
        &mut self,
        input: &LoweredNode,
        outputs: Vec<(ColumnId, Scalar)>,
    ) -> LoweredNode {
        let (columns, mut outputs): (Vec<ColumnId>, Vec<Scalar>) =
            outputs.iter().map(|(column, value)| (*column, input.by_position(value))).unzip();
        let mut node = input.node;
        // Two projections become one when that computes nothing twice.
        if let Operator::Project { input, outputs: inner } = &self.plan.nodes[node].operator
            && inner.iter().all(|value| !matches!(value, Scalar::Apply(..)))
        {
            let inner: Vec<_> = inner.iter().cloned().enumerate().collect();
            (node, outputs) =
                (*input, outputs.iter().map(|value| value.substitute(&inner)).collect());
        }
        let width = self.plan.nodes[node].schema.fields().len();
        match outputs.iter().map(Scalar::as_column).eq((0..width).map(Some)) {
            true => LoweredNode { node, columns },
            false => self.push(Operator::Project { input: node, outputs }, columns),
        }
    }

    pub fn select(&mut self, input: &LoweredNode, columns: &[ColumnId]) -> LoweredNode {
        self.project(input, self.columns.pass_through(columns.iter().copied()))
    }

    /// Adds a column for each value that is not one already, and gives each value's column.
    pub fn with_columns(
        &mut self,
        input: &LoweredNode,
        values: impl IntoIterator<Item = Scalar>,
    ) -> (LoweredNode, Vec<ColumnId>) {
        let mut outputs = self.columns.pass_through(input.columns.clone());
        let mut column = |value: Scalar| {
            value.as_column().unwrap_or_else(|| {
                outputs.push((self.columns.fresh_for(&value), value));
                outputs[outputs.len() - 1].0
            })
        };
        let columns = values.into_iter().map(&mut column).collect();
        (self.project(input, outputs), columns)
    }

    pub fn union(&mut self, inputs: &[LoweredNode], columns: Vec<ColumnId>) -> LoweredNode {
        let inputs = inputs.iter().map(|input| self.select(input, &columns).node).collect();
        self.push(Operator::Union { inputs }, columns)
    }

    pub fn reduce(
        &mut self,
        input: &LoweredNode,
        keys: &[ColumnId],
        aggregates: Vec<Aggregate>,
        always_has_row: bool,
        columns: Vec<ColumnId>,
    ) -> LoweredNode {
        let has_first = aggregates.iter().any(|each| matches!(each, Aggregate::First { .. }));
        let candidates = if has_first && self.plan.nodes[input.node].append_only {
            Candidates::Best
        } else {
            Candidates::All
        };
        self.push(
            Operator::Reduce(Reduce {
                input: input.node,
                keys: input.positions(keys),
                aggregates,
                always_has_row,
                candidates,
            }),
            columns,
        )
    }

    /// Ties are broken by the columns in the order of their ids, as in the batch engine. A window
    /// that keeps only each partition's first row is lowered to an aggregate.
    fn window(
        &mut self,
        input: &LoweredNode,
        window: &Window,
        outputs: &[ColumnId],
    ) -> LoweredNode {
        let mut columns = input.columns.clone();
        columns.sort_unstable();
        if window.picks_first_rows() {
            let order: Vec<SortKey> = window.total_order(columns.iter().copied());
            let stored = window
                .partition
                .iter()
                .copied()
                .chain(order.iter().map(|key| key.column))
                .collect();
            let order: Vec<SortKey> = order
                .into_iter()
                .map(|key| key.renumber(&|column| input.position(column)))
                .collect();
            let aggregates = (!order.is_empty())
                .then_some(Aggregate::First { order, only: None })
                .into_iter()
                .collect();
            let firsts = self.reduce(input, &window.partition, aggregates, false, stored);
            return self.project(
                &firsts,
                [self.columns.pass_through(columns), vec![(outputs[0], Scalar::constant(1_i64))]]
                    .concat(),
            );
        }
        let input = self.select(input, &columns);
        let operator = Operator::Window {
            input: input.node,
            window: window.renumber(&|column| input.position(column)),
        };
        self.push(operator, [&columns[..], outputs].concat())
    }
}
