//! An optimized [`Relation`] as DataFusion's logical plan, ready for its physical planner.

mod join;
mod key_filter;
pub(crate) mod keyed;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, ScalarValue, UnnestOptions};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::{AggregateFunction, Sort, WindowFunction};
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use tidewell_types::{Bound, Result, arrow_schema};

use crate::binder::Table;
use crate::functions::{self, Collected, Collector, SortKey, Total, row_converter};
use crate::plan::{bounds, check_recursion};
use crate::relation::{Aggregate, ColumnId, Columns, JoinKind, Relation, Window};
use crate::scalar::Scalar;
pub use key_filter::KeyFilter;
use key_filter::ScanId;

/// What a batch plan needs of the engine that will run it.
pub trait BatchSource {
    /// A table's rows as `schema`, whose last field is the row id. Those outside `bounds` may be left
    /// out, and so may those that fail a filter of the column at its position.
    fn table(
        &mut self,
        table: &Table,
        schema: SchemaRef,
        bounds: Vec<Bound>,
        filters: Vec<(usize, Arc<KeyFilter>)>,
    ) -> Result<Arc<dyn TableProvider>>;

    /// A condition that is always true, and raises an error once the query is cancelled.
    fn checkpoint(&self) -> Expr;

    /// The positions of a table's key, if its rows can be looked up by it.
    fn key(&self, table: &Table) -> Option<Vec<usize>>;

    /// The rows that have these keys, with their row ids last.
    fn look_up(&mut self, keys: &[ArrayRef]) -> Result<Vec<ArrayRef>>;

    /// Runs a round of a recursion immediately. `check` is called with the number of rows so far.
    fn run(
        &mut self,
        plan: LogicalPlan,
        check: &dyn Fn(u64) -> Result<()>,
    ) -> Result<Vec<RecordBatch>>;

    /// Counts rows that a recursion keeps against the query's memory, and what it keeps beside them.
    fn keep(&mut self, rows: &RecordBatch, other_bytes: usize) -> Result<()>;

    /// Where to put the name of each column, by its number, if those are wanted.
    fn column_names(&mut self) -> Option<&mut Vec<String>>;

    /// Runs a plan immediately. Its rows get this schema.
    fn store(&mut self, plan: LogicalPlan, schema: SchemaRef, readers: Readers) -> Result<Stored>;
}

#[derive(Clone)]
pub enum Stored {
    Memory(Vec<RecordBatch>),
    /// They do not fit.
    Large(Arc<dyn TableProvider>),
}

/// Rows that do not fit go to a file only for many readers. A single one takes the rest as they are computed.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    One,
    Many,
}

/// Smaller inputs are run as they are written, which keeps their rows in order.
const LARGE_ROWS: f64 = 100_000.0;
/// What a set of rows takes for each, beside its bytes.
const SET_ENTRY_BYTES: usize = 48;

struct Translator<'a> {
    columns: &'a Columns,
    now_micros: u64,
    source: &'a mut dyn BatchSource,
    /// The previous round's rows of each running recursion.
    previous: BTreeMap<Vec<ColumnId>, Vec<RecordBatch>>,
    placeholder_count: usize,
    /// Rows found by key lookups, which replace a full scan. A scan is identified by its first
    /// column.
    looked_up: BTreeMap<ColumnId, Vec<ArrayRef>>,
    /// For each scan that is yet to be planned, what the joins above it have found.
    key_filters: BTreeMap<ScanId, Vec<(ColumnId, Arc<KeyFilter>)>>,
    /// By the id of the shared rows.
    shared: BTreeMap<usize, Stored>,
}

pub(crate) fn translate(
    relation: &Relation,
    outputs: &[ColumnId],
    order: &[SortKey],
    columns: &Columns,
    now_micros: u64,
    source: &mut dyn BatchSource,
) -> Result<LogicalPlan> {
    if let Some(names) = source.column_names() {
        *names = (0..columns.count()).map(|id| columns.field(id).name().clone()).collect();
    }
    let mut translator = Translator {
        columns,
        now_micros,
        source,
        previous: BTreeMap::new(),
        placeholder_count: 0,
        looked_up: BTreeMap::new(),
        key_filters: BTreeMap::new(),
        shared: BTreeMap::new(),
    };
    let rows = sort(translator.plan_root(relation)?, order, None);
    translator.select(rows, outputs)
}

fn column(id: &ColumnId) -> Expr {
    Scalar::column_expr(*id)
}

fn sort_keys(order: &[SortKey]) -> Vec<Sort> {
    order.iter().map(|key| column(&key.column).sort(!key.descending, key.nulls_first)).collect()
}

fn sort(input: LogicalPlan, order: &[SortKey], fetch: Option<usize>) -> LogicalPlan {
    if order.is_empty() {
        input
    } else {
        LogicalPlan::Sort(logical::Sort { expr: sort_keys(order), input: input.into(), fetch })
    }
}

fn limit(input: LogicalPlan, offset: i64, count: Option<i64>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::from(input)
        .limit(offset as usize, count.map(|count| count as usize))?
        .build()?)
}

fn placeholder_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("filler", DataType::Boolean, true)]))
}

fn sorted_columns(relation: &Relation) -> Vec<ColumnId> {
    let mut columns = relation.columns();
    columns.sort_unstable();
    columns
}

impl Translator<'_> {
    /// Plans the root. There a LIMIT with no ORDER BY may return any rows, so it is not sorted and
    /// can stop early.
    fn plan_root(&mut self, relation: &Relation) -> Result<LogicalPlan> {
        match relation {
            Relation::Project { input, outputs } => {
                self.plan_root(input).and_then(|input| self.compute(input, outputs))
            }
            Relation::Limit { input, order, offset, count } if order.is_empty() => {
                limit(self.plan(input)?, *offset, *count)
            }
            other => self.plan(other),
        }
    }

    fn plan(&mut self, relation: &Relation) -> Result<LogicalPlan> {
        match relation {
            Relation::Scan { table, columns } => self.table(table, columns, Vec::new()),
            Relation::Values { .. } if relation.is_one_row() => {
                self.project(LogicalPlanBuilder::empty(true).build()?, Vec::new())
            }
            Relation::Values { columns, rows } => {
                let array = |index: usize| {
                    ScalarValue::iter_to_array(rows.iter().map(|row| row[index].clone()))
                };
                let batch = || {
                    Ok::<_, tidewell_types::Error>(RecordBatch::try_new(
                        self.schema(columns),
                        (0..columns.len()).map(array).collect::<Result<_, _>>()?,
                    )?)
                };
                let batch = (!rows.is_empty()).then(batch).transpose()?;
                self.memory_scan(batch.into_iter().collect(), columns, columns)
            }
            Relation::Filter { input, conditions } => {
                let condition = Scalar::guarded(conditions.clone()).at(self.now_micros);
                let input = match input.as_ref() {
                    Relation::Scan { table, columns } => {
                        self.look_up_constants(table, columns, conditions)?;
                        self.table(table, columns, bounds(&condition))?
                    }
                    other => self.plan(other)?,
                };
                Ok(LogicalPlan::Filter(logical::Filter::try_new(
                    condition.to_expr(),
                    input.into(),
                )?))
            }
            Relation::Project { input, outputs } => {
                self.plan(input).and_then(|input| self.compute(input, outputs))
            }
            Relation::Join { kind: kind @ (JoinKind::Left | JoinKind::Full), left, right, on } => {
                self.join(*kind, left, right, on)
                    .and_then(|joined| self.hide_properties(joined, &relation.columns()))
            }
            Relation::Join { kind, left, right, on } => self.join(*kind, left, right, on),
            Relation::Aggregate { input, keys, calls, .. } => self.aggregate(input, keys, calls),
            Relation::Window { input, window, outputs }
                if window.picks_first_rows()
                    && !window.partition.is_empty()
                    && input.estimated_rows(false) >= LARGE_ROWS
                    && !window.total_order(input.columns()).is_empty() =>
            {
                self.first_rows(input, window, outputs[0])
            }
            Relation::Window { input, window, outputs } => self.window(input, window, outputs),
            // DataFusion panics on a sort that is to give no rows.
            Relation::Limit { input, count: Some(0), .. } => limit(self.plan(input)?, 0, Some(0)),
            Relation::Limit { input, order, offset, count } => {
                let fetch = count
                    .map(|count| count.saturating_add(*offset) as usize)
                    .filter(|fetch| (1..1 << 20).contains(fetch));
                limit(
                    sort(
                        self.plan(input)?,
                        &SortKey::total_order(order, sorted_columns(input)),
                        fetch,
                    ),
                    *offset,
                    *count,
                )
            }
            Relation::Barrier { input } => self.plan(input),
            Relation::Union { inputs, columns } => {
                let inputs = inputs.iter().map(|input| {
                    self.plan(input).and_then(|input| self.select(input, columns)).map(Arc::new)
                });
                let union =
                    logical::Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?;
                self.hide_properties(LogicalPlan::Union(union), columns)
            }
            Relation::Unnest { input, list, element } => {
                let unnested = unnest(self.plan(input)?, Scalar::column_name(*list))?;
                let source = |id: ColumnId| (column(if id == *element { list } else { &id }), id);
                self.project(unnested, relation.columns().into_iter().map(source).collect())
            }
            Relation::Repeat { input, count } => {
                let copies = Scalar::named(
                    "$range",
                    vec![self.columns.scalar(*count)],
                    DataType::new_list(DataType::Int64, true),
                );
                let outputs = input
                    .columns()
                    .iter()
                    .map(column)
                    .chain([copies.to_expr().alias("copy")])
                    .collect();
                let unnested = unnest(
                    LogicalPlan::Projection(logical::Projection::try_new(
                        outputs,
                        self.plan(input)?.into(),
                    )?),
                    "copy".to_owned(),
                )?;
                self.select(unnested, &input.columns())
            }
            Relation::Recursive { base, step, columns, is_distinct } => {
                self.recursion(base, step, columns, *is_distinct)
            }
            Relation::Previous { of, columns } => {
                self.memory_scan(self.previous[of].clone(), of, columns)
            }
            Relation::Shared { rows, columns } => {
                let known = self.shared.get(&rows.id).cloned();
                let stored = known.map_or_else(|| self.store(&rows.relation, Readers::Many), Ok)?;
                self.shared.insert(rows.id, stored.clone());
                let all = self.read(stored, &rows.relation.columns())?;
                self.select(all, columns)
            }
        }
    }

    /// Runs it now.
    fn store(&mut self, relation: &Relation, readers: Readers) -> Result<Stored> {
        let columns = relation.columns();
        let plan = self.plan(relation).and_then(|plan| self.select(plan, &columns))?;
        // The one column of a plan that has none of the query's is its placeholder.
        let schema = match columns.is_empty() {
            true => placeholder_schema(),
            false => self.schema(&columns),
        };
        self.source.store(plan, schema, readers)
    }

    fn read(&mut self, stored: Stored, columns: &[ColumnId]) -> Result<LogicalPlan> {
        match stored {
            Stored::Memory(batches) if columns.is_empty() => self
                .scan_all(Arc::new(MemTable::try_new(placeholder_schema(), vec![batches])?), &[]),
            Stored::Memory(batches) => self.memory_scan(batches, columns, columns),
            Stored::Large(rows) => self.scan_all(rows, columns),
        }
    }

    fn table(
        &mut self,
        table: &Table,
        columns: &[(ColumnId, usize)],
        bounds: Vec<Bound>,
    ) -> Result<LogicalPlan> {
        let row_id = tidewell_types::Column {
            name: String::new(),
            column_type: tidewell_types::ColumnType::Int,
            nullable: true,
        };
        let numbered = table.columns.iter().chain([&row_id]).zip(0..).map(|(column, at)| {
            let name = format!("{}.{}@{at}", table.name.name, column.name);
            tidewell_types::Column { name, ..column.clone() }
        });
        let filters = self.key_filters.remove(&columns.as_ptr()).unwrap_or_default();
        let of_keys = filters.iter().filter_map(|(column, filter)| filter.bound(*column));
        let position = |column| columns.iter().find(|(id, _)| *id == column).map(|(_, at)| *at);
        let by_position = |bound: Bound| Some(Bound { column: position(bound.column)?, ..bound });
        let bounds = bounds.into_iter().chain(of_keys).filter_map(by_position).collect();
        let filters = filters.into_iter().filter_map(|(id, filter)| Some((position(id)?, filter)));
        let schema = arrow_schema(&numbered.collect::<Vec<_>>());
        let provider = match columns.first().and_then(|(first, _)| self.looked_up.remove(first)) {
            Some(rows) => Arc::new(MemTable::try_new(
                schema.clone(),
                vec![vec![RecordBatch::try_new(schema, rows)?]],
            )?),
            None => self.source.table(table, schema, bounds, filters.collect())?,
        };
        self.scan(provider, columns)
    }

    fn expression(&self, value: &Scalar) -> Expr {
        value.at(self.now_micros).to_expr()
    }

    /// Some DataFusion operators fail on rows with no columns, so an empty projection gets a
    /// placeholder column.
    fn project(
        &mut self,
        input: LogicalPlan,
        outputs: Vec<(Expr, ColumnId)>,
    ) -> Result<LogicalPlan> {
        let named = |(value, id): (Expr, ColumnId)| {
            if value == column(&id) { value } else { value.alias(Scalar::column_name(id)) }
        };
        let mut outputs: Vec<Expr> = outputs.into_iter().map(named).collect();
        if outputs.is_empty() {
            self.placeholder_count += 1;
            outputs.push(lit(true).alias(format!("filler{}", self.placeholder_count)));
        }
        Ok(LogicalPlan::Projection(logical::Projection::try_new(outputs, input.into())?))
    }

    fn compute(
        &mut self,
        input: LogicalPlan,
        outputs: &[(ColumnId, Scalar)],
    ) -> Result<LogicalPlan> {
        self.project(
            input,
            outputs.iter().map(|(id, value)| (self.expression(value), *id)).collect(),
        )
    }

    fn select(&mut self, input: LogicalPlan, columns: &[ColumnId]) -> Result<LogicalPlan> {
        self.project(input, columns.iter().map(|id| (column(id), *id)).collect())
    }

    /// Hides from DataFusion which columns are constant or sorted. Across a union or an outer join it
    /// misjudges that, and then leaves out a sort or refuses its own plan.
    fn hide_properties(&mut self, input: LogicalPlan, columns: &[ColumnId]) -> Result<LogicalPlan> {
        let hidden = |id: &ColumnId| {
            functions::as_udf(functions::OPAQUE, self.columns.field(*id).data_type().clone())
                .call(vec![column(id)])
        };
        self.project(input, columns.iter().map(|id| (hidden(id), *id)).collect())
    }

    fn scan(
        &mut self,
        provider: Arc<dyn TableProvider>,
        columns: &[(ColumnId, usize)],
    ) -> Result<LogicalPlan> {
        let positions = columns.iter().map(|(_, position)| *position).collect();
        let scan =
            LogicalPlanBuilder::scan("source", provider_as_source(provider), Some(positions))?
                .build()?;
        let outputs = scan
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .zip(columns.iter().map(|(id, _)| *id))
            .collect();
        self.project(scan, outputs)
    }

    fn schema(&self, columns: &[ColumnId]) -> SchemaRef {
        let field = |id: &ColumnId| {
            Field::new(Scalar::column_name(*id), self.columns.field(*id).data_type().clone(), true)
        };
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }

    fn memory_scan(
        &mut self,
        batches: Vec<RecordBatch>,
        stored: &[ColumnId],
        columns: &[ColumnId],
    ) -> Result<LogicalPlan> {
        let table = MemTable::try_new(self.schema(stored), vec![batches])?;
        self.scan_all(Arc::new(table), columns)
    }

    fn scan_all(
        &mut self,
        provider: Arc<dyn TableProvider>,
        columns: &[ColumnId],
    ) -> Result<LogicalPlan> {
        self.scan(provider, &columns.iter().copied().zip(0..).collect::<Vec<_>>())
    }

    fn aggregate(
        &mut self,
        input: &Relation,
        keys: &[ColumnId],
        calls: &[(ColumnId, Aggregate)],
    ) -> Result<LogicalPlan> {
        let mut outputs: Vec<(Expr, ColumnId)> = keys.iter().map(|id| (column(id), *id)).collect();
        let mut expressions = Vec::new();
        for (id, call) in calls {
            let (mut arguments, mut output): (Vec<Expr>, _) =
                (call.columns().iter().map(column).collect(), column(id));
            let result = self.columns.field(*id).data_type().clone();
            let function = match call {
                Aggregate::CountRows => {
                    arguments.push(lit(1));
                    count_udaf()
                }
                Aggregate::Partial { .. } | Aggregate::Merged { .. } => {
                    unreachable!("only a dataflow splits its aggregates")
                }
                Aggregate::Total { function: Total::Count, .. } => count_udaf(),
                Aggregate::Total { function, .. } => functions::total_udaf(*function).into(),
                Aggregate::First { order, .. } if order.len() == 1 => {
                    // DataFusion starts from the greatest finite float, so it would lose an infinity.
                    if result == DataType::Float64 {
                        arguments =
                            vec![functions::as_udf("$ordinal", DataType::Int64).call(arguments)];
                        output = functions::as_udf("$float_of_ordinal", result).call(vec![output]);
                    }
                    if order[0].descending { max_udaf() } else { min_udaf() }
                }
                Aggregate::First { order, only } => {
                    let (order, arguments) = (order.clone(), only.iter().copied().collect());
                    functions::collect_udaf(&Collected {
                        function: Collector::First,
                        order,
                        arguments,
                        distinct: false,
                        result,
                    })
                    .into()
                }
                Aggregate::Collected(collected) => functions::collect_udaf(collected).into(),
            };
            let is_distinct = matches!(call, Aggregate::Total { distinct: true, .. });
            let call = AggregateFunction::new_udf(
                function,
                arguments,
                is_distinct,
                None,
                Vec::new(),
                None,
            );
            expressions.push(Expr::AggregateFunction(call).alias(Scalar::column_name(*id)));
            outputs.push((output, *id));
        }
        let grouped = logical::Aggregate::try_new(
            self.plan(input)?.into(),
            keys.iter().map(column).collect(),
            expressions,
        )?;
        self.project(LogicalPlan::Aggregate(grouped), outputs)
    }

    /// Finds each partition's first row by grouping, which costs less than a sort.
    fn first_rows(
        &mut self,
        input: &Relation,
        window: &Window,
        number: ColumnId,
    ) -> Result<LogicalPlan> {
        let order = window.total_order(sorted_columns(input));
        let (ids, first) = (Vec::from_iter(order.iter().map(|key| key.column)), || column(&number));
        let (find, decode) = functions::first_row_functions(&order, self.schema(&ids).fields())?;
        let mut keys = window.partition.clone();
        keys.sort_unstable();
        keys.dedup();
        let grouped = logical::Aggregate::try_new(
            self.plan(input)?.into(),
            keys.iter().map(column).collect(),
            vec![find.call(ids.iter().map(column).collect()).alias(Scalar::column_name(number))],
        )?;
        let keys = || keys.iter().map(|id| (column(id), *id));
        let decoded = keys().chain([(decode.call(vec![first()]), number)]).collect();
        let rows = self.project(LogicalPlan::Aggregate(grouped), decoded)?;
        let fields = ids.iter().map(|id| (get_field(first(), Scalar::column_name(*id)), *id));
        self.project(rows, keys().chain(fields).chain([(lit(1_i64), number)]).collect())
    }

    fn window(
        &mut self,
        input: &Relation,
        window: &Window,
        outputs: &[ColumnId],
    ) -> Result<LogicalPlan> {
        let (read, order) =
            (window.columns(), sort_keys(&window.total_order(sorted_columns(input))));
        let local = window.renumber(&|id| {
            read.iter().position(|other| *other == id).expect("the window reads it")
        });
        let expression = |(call, id): (_, &ColumnId)| {
            let function = functions::window_udwf(
                call,
                local.order.clone(),
                self.columns.field(*id).data_type().clone(),
            );
            let mut call =
                WindowFunction::new(Arc::new(function), read.iter().map(column).collect());
            (call.params.partition_by, call.params.order_by) =
                (window.partition.iter().map(column).collect(), order.clone());
            Expr::from(call).alias(Scalar::column_name(*id))
        };
        let expressions = local.calls.iter().cloned().zip(outputs).map(expression).collect();
        Ok(LogicalPlan::Window(logical::Window::try_new(expressions, self.plan(input)?.into())?))
    }

    /// Runs each round now, and gives a plan that reads the result.
    fn recursion(
        &mut self,
        base: &Relation,
        step: &Relation,
        columns: &[ColumnId],
        is_distinct: bool,
    ) -> Result<LogicalPlan> {
        let schema = self.schema(columns);
        let order = SortKey::total_order(&[], 0..columns.len());
        let converter = row_converter(&order, |column| schema.field(column).data_type())?;
        let (mut all, mut seen, mut rows) = (Vec::new(), HashSet::<Box<[u8]>>::new(), 0);
        for round in 0.. {
            let plan = self
                .plan(if round == 0 { base } else { step })
                .and_then(|plan| self.select(plan, columns))?;
            let mut fresh = Vec::new();
            for batch in self.source.run(plan, &|rows| check_recursion(round, rows))? {
                let mut batch = RecordBatch::try_new(schema.clone(), batch.columns().to_vec())?;
                let mut seen_bytes = 0;
                if is_distinct {
                    let is_new: BooleanArray = converter
                        .convert_columns(batch.columns())?
                        .iter()
                        .map(|row| {
                            let is_new = seen.insert(row.data().into());
                            seen_bytes +=
                                usize::from(is_new) * (row.data().len() + SET_ENTRY_BYTES);
                            Some(is_new)
                        })
                        .collect();
                    batch = filter_record_batch(&batch, &is_new)?;
                }
                self.source.keep(&batch, seen_bytes)?;
                fresh.extend((batch.num_rows() > 0).then_some(batch));
            }
            if fresh.is_empty() {
                break;
            }
            rows += fresh.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
            check_recursion(round, rows)?;
            all.extend_from_slice(&fresh);
            self.previous.insert(columns.to_vec(), fresh);
        }
        self.memory_scan(all, columns, columns)
    }
}

fn unnest(input: LogicalPlan, list: String) -> Result<LogicalPlan> {
    let options = UnnestOptions::new().with_preserve_nulls(false);
    Ok(LogicalPlanBuilder::from(input)
        .unnest_column_with_options(Column::new_unqualified(list), options)?
        .build()?)
}
