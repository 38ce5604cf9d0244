//! The operators that treat each row on its own: vectorised, with no state.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::physical_plan::PhysicalExpr;
use tidewell_sql::plan::{Node, Operator, Plan};
use tidewell_sql::stateless::{evaluate, unnest};
use tidewell_types::Result;
use tidewell_types::allowance::Slicer;

use super::failure::{Outcome, row_by_row};
use crate::chunk::{Chunk, Time};

/// Outcomes that are computed only as each is taken.
pub(crate) type Lazy<T> = Box<dyn Iterator<Item = Outcome<T>> + Send>;

#[derive(Clone)]
pub(crate) enum Step {
    /// It can fail, and can make large values.
    Evaluate(Arc<Evaluation>),
    /// A projection that only picks columns.
    Select(Vec<usize>, SchemaRef),
    Unnest(usize, SchemaRef),
    Repeat(usize),
    Negate,
}

pub(crate) struct Evaluation {
    expressions: Vec<Arc<dyn PhysicalExpr>>,
    /// `None` for a filter.
    output: Option<SchemaRef>,
    names: Vec<String>,
    slicer: Slicer,
}

impl Step {
    /// `None` for any other kind of operator.
    pub(crate) fn of(node: &Node, plan: &Plan) -> Result<Option<Self>> {
        let (input, expressions, output) = match &node.operator {
            Operator::Filter { input, predicate } => (input, std::slice::from_ref(predicate), None),
            Operator::Project { input, outputs } => {
                if let Some(columns) = outputs.iter().map(|output| output.as_column()).collect() {
                    return Ok(Some(Self::Select(columns, node.schema.clone())));
                }
                (input, &outputs[..], Some(node.schema.clone()))
            }
            Operator::Unnest { list, .. } => {
                return Ok(Some(Self::Unnest(*list, node.schema.clone())));
            }
            Operator::Repeat { count, .. } => return Ok(Some(Self::Repeat(*count))),
            Operator::Negate { .. } => return Ok(Some(Self::Negate)),
            _ => return Ok(None),
        };
        let schema = &plan.nodes[*input].schema;
        let expressions = expressions.iter().map(|each| each.compile(schema));
        Ok(Some(Self::Evaluate(Arc::new(Evaluation {
            expressions: expressions.collect::<Result<_, _>>()?,
            output,
            names: schema.fields().iter().map(|field| field.name().clone()).collect(),
            slicer: Slicer::default(),
        }))))
    }

    /// Whether it makes one chunk of each at little cost, and cannot fail.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self, Self::Select(..) | Self::Repeat(_) | Self::Negate)
    }

    pub(crate) fn apply<T: Time>(&self, chunk: Chunk<T>) -> Lazy<T> {
        let one = |chunk| -> Lazy<T> { Box::new(std::iter::once(Ok(chunk))) };
        match self {
            Self::Evaluate(evaluation) => evaluation.clone().in_slices(chunk),
            Self::Select(columns, schema) => {
                let columns = columns.iter().map(|column| chunk.batch.column(*column).clone());
                one(Chunk::new(chunk.time, schema, columns.collect(), chunk.diffs))
            }
            Self::Unnest(list, schema) => {
                let (Chunk { time, batch, diffs }, schema) = (chunk, schema.clone());
                Box::new(unnest(batch, *list).map(move |(rows, columns)| {
                    let diffs = rows.values().iter().map(|row| diffs[*row as usize]).collect();
                    Ok(Chunk::new(time, &schema, columns, diffs))
                }))
            }
            Self::Repeat(count) => {
                let counts = chunk.batch.column(*count).as_primitive::<Int64Type>().values();
                let diffs =
                    chunk.diffs.iter().zip(counts).map(|(diff, count)| diff * count).collect();
                one(Chunk { diffs, ..chunk })
            }
            Self::Negate => one(chunk.negated()),
        }
    }
}

impl Evaluation {
    fn in_slices<T: Time>(self: Arc<Self>, chunk: Chunk<T>) -> Lazy<T> {
        let mut done = 0;
        let slices = std::iter::from_fn(move || {
            let left = Some(chunk.len() - done).filter(|left| *left > 0)?;
            let logic = |chunk: &Chunk<T>| self.of_whole(chunk);
            let (rows, outcomes) = self.slicer.take(left, |rows| match rows == chunk.len() {
                true => row_by_row(&chunk, &self.names, &logic),
                false => row_by_row(&chunk.slice(done, rows), &self.names, &logic),
            });
            done += rows;
            Some(outcomes)
        });
        Box::new(slices.flatten())
    }

    fn of_whole<T: Time>(&self, chunk: &Chunk<T>) -> Result<Chunk<T>> {
        let values = self.expressions.iter().map(|each| evaluate(each, &chunk.batch));
        let values = values.collect::<Result<Vec<_>>>()?;
        Ok(match &self.output {
            Some(schema) => Chunk::new(chunk.time, schema, values, chunk.diffs.clone()),
            None => chunk.filter(values[0].as_boolean()),
        })
    }
}
