//! A query of listed rows, or of the row with one key. It is compiled once, and then run with no engine for any
//! values of its slots.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{concat, filter};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::physical_plan::PhysicalExpr;
use tidewell_types::{Result, arrow_schema};

use crate::Resolved;
use crate::batch::keyed::{as_key, is_column};
use crate::binder::{Origin, Table};
use crate::functions::NOW;
use crate::optimizer::{JoinOrder, optimize};
use crate::parse::SlotValues;
use crate::plan::TableId;
use crate::relation::{ColumnId, Columns, Relation};
use crate::scalar::{Comparison, Function, Scalar};

/// A program is kept for long, so it must not hold a large value that a short text has computed.
const MAX_CONSTANT_BYTES: usize = 4096;

pub struct ShortProgram {
    /// The table whose row it reads, if it reads one.
    pub table: Option<TableId>,
    /// The value of each column of that row's key, and the column's type.
    key: Vec<(Formula, DataType)>,
    root: Step,
    schema: SchemaRef,
}

enum Step {
    /// One row with no columns.
    Unit,
    /// These columns of the row that was looked up.
    Found(Vec<usize>),
    Filter(Box<Step>, Formula),
    Project(Box<Step>, Vec<Formula>),
    /// There is at least one input.
    Union(Vec<Step>),
}

enum Formula {
    Input(Input),
    /// An expression over a batch of these inputs.
    Computed(Arc<dyn PhysicalExpr>, Vec<Input>, SchemaRef),
}

enum Input {
    Column(usize),
    Slot(usize),
    Now,
}

#[derive(Default)]
struct Rows {
    columns: Vec<ArrayRef>,
    count: usize,
}

/// What one run is given.
struct Run<'a> {
    values: &'a SlotValues,
    now_micros: u64,
    found: &'a [ArrayRef],
}

struct Compiler<'a> {
    ids: &'a Columns,
    table: Option<TableId>,
    key: Vec<(Formula, DataType)>,
}

impl Resolved {
    /// `None` if the query does more than a short program can.
    pub fn short_program(&self) -> Option<ShortProgram> {
        let mut expressions = self.relation.all_operators().flat_map(Relation::expressions);
        if expressions.any(|value| value.volatile_call().is_some() || is_typed_by_values(value)) {
            return None;
        }
        let (mut ids, sorted) = (self.ids.clone(), self.order.iter().map(|key| key.column));
        let wanted = Vec::from_iter(self.outputs.iter().copied().chain(sorted));
        let relation =
            optimize(self.relation.clone(), &wanted, &mut ids, JoinOrder::AsWritten).ok()?;
        let mut compiler = Compiler { ids: &ids, table: None, key: Vec::new() };
        let root = compiler.select(&relation, &self.outputs)?;
        let Compiler { table, key, .. } = compiler;
        // One row is in every order.
        (table.is_some() || self.order.is_empty()).then(|| ShortProgram {
            table,
            key,
            root,
            schema: arrow_schema(&self.columns),
        })
    }
}

/// With literals for its slots, an operand that has no column would be a constant. The type of an operation can
/// depend on the value of a constant text or interval.
fn is_typed_by_values(value: &Scalar) -> bool {
    let is_slot = |part: &Scalar| matches!(part, Scalar::Apply(Function::Slot(_), ..));
    value.subexpressions().skip(1).any(|operand| {
        matches!(operand.data_type(), DataType::Utf8 | DataType::Interval(_))
            && !is_slot(operand)
            && operand.subexpressions().any(is_slot)
            && operand.columns().is_empty()
    })
}

impl Compiler<'_> {
    /// The step that gives exactly these columns of a relation.
    fn select(&mut self, relation: &Relation, wanted: &[ColumnId]) -> Option<Step> {
        let (step, columns) = (self.step(relation)?, relation.columns());
        if columns == wanted {
            return Some(step);
        }
        project(
            step,
            self.ids.pass_through(wanted.iter().copied()).iter().map(|(_, value)| value),
            &columns,
        )
    }

    /// The step that gives a relation's columns, in their order.
    fn step(&mut self, relation: &Relation) -> Option<Step> {
        Some(match relation {
            _ if relation.is_one_row() => Step::Unit,
            Relation::Values { rows, .. } if !rows.is_empty() => {
                let row = |row: &Vec<ScalarValue>| {
                    project(
                        Step::Unit,
                        &Vec::from_iter(row.iter().cloned().map(Scalar::constant)),
                        &[],
                    )
                };
                Step::Union(rows.iter().map(row).collect::<Option<_>>()?)
            }
            Relation::Filter { input, conditions } => {
                let step = match input.as_ref() {
                    Relation::Scan { table, columns } => {
                        self.look_up(table, columns, conditions)?
                    }
                    other => self.step(other)?,
                };
                let condition = Scalar::guarded(conditions.clone());
                Step::Filter(step.into(), Formula::of(&condition, &input.columns())?)
            }
            Relation::Project { input, outputs } => project(
                self.step(input)?,
                outputs.iter().map(|(_, value)| value),
                &input.columns(),
            )?,
            Relation::Limit { input, offset: 0, count: None | Some(1..), .. } => {
                Some(self.step(input)?).filter(|_| self.table.is_some())?
            }
            // The binder puts the rows that have only constants first, so with any of those the order would be
            // another than with literals.
            Relation::Union { inputs, columns } => {
                let mut steps = Vec::new();
                for input in inputs {
                    match input.operators().last()? {
                        Relation::Values { rows, .. } if rows.is_empty() => {}
                        leaf if leaf.is_one_row() => steps.push(self.select(input, columns)?),
                        _ => return None,
                    }
                }
                Step::Union(Some(steps).filter(|steps| !steps.is_empty() && self.table.is_none())?)
            }
            _ => return None,
        })
    }

    /// Finds the value that the conditions want of each column of the key. They are still applied to the row.
    fn look_up(
        &mut self,
        table: &Table,
        columns: &[(ColumnId, usize)],
        conditions: &[Scalar],
    ) -> Option<Step> {
        if table.key.is_empty() || !matches!(table.origin, Origin::Present) {
            return None;
        }
        for position in &table.key {
            let (id, _) = columns.iter().find(|(_, scanned)| scanned == position)?;
            let value =
                conditions.iter().find_map(|each| match each.strict().as_comparison()? {
                    (column, Comparison::Equal, value) | (value, Comparison::Equal, column)
                        if is_column(column, *id) && value.columns().is_empty() =>
                    {
                        Some(value)
                    }
                    _ => None,
                })?;
            self.key.push((Formula::of(value, &[])?, self.ids.field(*id).data_type().clone()));
        }
        self.table = Some(table.id);
        Some(Step::Found(columns.iter().map(|(_, position)| *position).collect()))
    }
}

fn project<'a>(
    input: Step,
    values: impl IntoIterator<Item = &'a Scalar>,
    columns: &[ColumnId],
) -> Option<Step> {
    let formulas = values.into_iter().map(|value| Formula::of(value, columns));
    Some(Step::Project(input.into(), formulas.collect::<Option<_>>()?))
}

impl Formula {
    fn of(value: &Scalar, columns: &[ColumnId]) -> Option<Self> {
        let input = |part: &Scalar| match part {
            Scalar::Column(id, _) => {
                columns.iter().position(|column| column == id).map(Input::Column)
            }
            Scalar::Apply(Function::Slot(slot), ..) => Some(Input::Slot(*slot)),
            _ => matches!(part.as_call(), Some((NOW, _))).then_some(Input::Now),
        };
        let mut constants = value.subexpressions().filter_map(Scalar::as_literal);
        if !value.reads_only(columns) || constants.any(|each| each.size() > MAX_CONSTANT_BYTES) {
            return None;
        } else if let Some(input) = input(value) {
            return Some(Self::Input(input));
        }
        let mut read: Vec<&Scalar> = Vec::new();
        for part in value.subexpressions().filter(|part| input(part).is_some()) {
            if !read.contains(&part) {
                read.push(part);
            }
        }
        let fields = read.iter().map(|part| Field::new("", part.data_type(), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let by_position = value.replace(&|part| {
            Some(Scalar::Column(read.iter().position(|known| *known == part)?, part.data_type()))
        });
        let compiled = by_position.compile(&schema).ok()?;
        Some(Self::Computed(compiled, read.into_iter().filter_map(input).collect(), schema))
    }
}

impl ShortProgram {
    /// The key of the row that it reads, as one value for each column.
    pub fn key(&self, values: &SlotValues, now_micros: u64) -> Result<Vec<ArrayRef>> {
        let (run, unit) =
            (Run { values, now_micros, found: &[] }, Rows { count: 1, ..Rows::default() });
        self.key.iter().map(|(value, to)| as_key(&run.evaluate(value, &unit)?, to)).collect()
    }

    /// `found` has the table's columns for the row with that key, or for no row. Row ids come last, if they are read.
    pub fn run(
        &self,
        values: &SlotValues,
        now_micros: u64,
        found: &[ArrayRef],
    ) -> Result<RecordBatch> {
        let Rows { columns, count } = Run { values, now_micros, found }.step(&self.root)?;
        batch(&self.schema, columns, count)
    }
}

impl Run<'_> {
    fn step(&self, step: &Step) -> Result<Rows> {
        Ok(match step {
            Step::Unit => Rows { count: 1, ..Rows::default() },
            Step::Found(positions) => Rows {
                columns: positions.iter().map(|position| self.found[*position].clone()).collect(),
                count: self.found[0].len(),
            },
            Step::Filter(input, condition) => {
                let rows = self.step(input)?;
                let kept = self.evaluate(condition, &rows)?;
                let (kept, count) = (kept.as_boolean(), kept.as_boolean().true_count());
                if count == rows.count {
                    return Ok(rows);
                }
                let columns = rows.columns.iter().map(|column| filter(column, kept));
                Rows { columns: columns.collect::<Result<_, _>>()?, count }
            }
            Step::Project(input, formulas) => {
                let rows = self.step(input)?;
                let columns = formulas.iter().map(|formula| self.evaluate(formula, &rows));
                Rows { columns: columns.collect::<Result<_>>()?, count: rows.count }
            }
            Step::Union(inputs) if let [only] = &inputs[..] => self.step(only)?,
            Step::Union(inputs) => {
                let parts =
                    inputs.iter().map(|input| self.step(input)).collect::<Result<Vec<_>>>()?;
                let column = |index: usize| {
                    concat(&Vec::from_iter(parts.iter().map(|part| part.columns[index].as_ref())))
                };
                Rows {
                    columns: (0..parts[0].columns.len()).map(column).collect::<Result<_, _>>()?,
                    count: parts.iter().map(|part| part.count).sum(),
                }
            }
        })
    }

    fn evaluate(&self, formula: &Formula, rows: &Rows) -> Result<ArrayRef> {
        let read = |input: &Input| -> Result<ArrayRef> {
            Ok(match input {
                Input::Column(position) => rows.columns[*position].clone(),
                Input::Slot(slot) => self.values.0[*slot].to_array_of_size(rows.count)?,
                Input::Now => Scalar::instant(self.now_micros).to_array_of_size(rows.count)?,
            })
        };
        match formula {
            Formula::Input(input) => read(input),
            Formula::Computed(expression, inputs, schema) => {
                let inputs =
                    batch(schema, inputs.iter().map(read).collect::<Result<_>>()?, rows.count)?;
                Ok(expression.evaluate(&inputs)?.into_array(rows.count)?)
            }
        }
    }
}

fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
