//! Measures the rows and the time of each operator that a query runs.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::{StreamExt, stream};

use super::stages::{Plan, Stage};

/// Each round of a recursion is a step, so those past this many replace the last.
const MAX_STEPS: usize = 200;
const MAX_LABEL_CHARACTERS: usize = 300;

thread_local! {
    /// How much of the running operator's time its inputs have taken.
    static IN_INPUTS: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Default)]
pub(super) struct Profile {
    pub column_names: Vec<String>,
    /// The plans that were run, each with its operators from the top.
    steps: Vec<Vec<(String, Arc<Counters>)>>,
}

#[derive(Default)]
struct Counters {
    rows: AtomicU64,
    nanos: AtomicU64,
}

pub struct Measured {
    pub step: u64,
    /// It is indented below the operator that reads it.
    pub operator: String,
    pub rows: u64,
    /// On all threads together, without that of its inputs.
    pub time: Duration,
}

/// Makes an operator that is ready to run, of one that is planned and of its inputs that are ready.
type Finish<'a> = &'a dyn Fn(Plan, Vec<Plan>) -> Result<Plan>;

impl Profile {
    pub fn measure(&mut self, plan: Plan, finish: Finish) -> Result<Plan> {
        let mut step = Vec::new();
        let measured = self.measure_from(plan, 0, finish, &mut step);
        self.steps.truncate(MAX_STEPS - 1);
        self.steps.push(step);
        measured
    }

    fn measure_from(
        &self,
        plan: Plan,
        depth: usize,
        finish: Finish,
        step: &mut Vec<(String, Arc<Counters>)>,
    ) -> Result<Plan> {
        let counters = (!is_plumbing(&plan)).then(Arc::<Counters>::default);
        step.extend(counters.clone().map(|it| ("  ".repeat(depth) + &self.label(&plan), it)));
        let (depth, mut inputs) = (depth + usize::from(counters.is_some()), Vec::new());
        for input in plan.children() {
            inputs.push(self.measure_from(input.clone(), depth, finish, step)?);
        }
        let ready = finish(plan, inputs)?;
        Ok(counters.map_or_else(|| ready.clone(), |counters| counted(&ready, counters)))
    }

    /// DataFusion's line for it, with the query's names for columns.
    fn label(&self, plan: &Plan) -> String {
        let line = match plan.name() {
            "StreamingTableExec" => {
                let schema = plan.schema();
                let columns = Vec::from_iter(schema.fields().iter().map(|it| it.name().as_str()));
                format!("Scan: {}", columns.join(", "))
            }
            "DataSourceExec" => "Rows in memory".to_owned(),
            _ => displayable(plan.as_ref()).one_line().to_string().replacen("Exec", "", 1),
        };
        let is_of_name = |letter: char| letter.is_alphanumeric() || "_@.".contains(letter);
        let words = line.trim().split_inclusive(|letter| !is_of_name(letter)).map(|word| {
            let name = word.trim_end_matches(|letter| !is_of_name(letter));
            let column = name.split('@').next().unwrap_or_default();
            let id = column.strip_prefix('c').and_then(|id| id.parse::<usize>().ok());
            let known = id.and_then(|id| self.column_names.get(id));
            [known.map_or(column, String::as_str), &word[name.len()..]].concat()
        });
        String::from_iter(words).chars().take(MAX_LABEL_CHARACTERS).collect()
    }

    pub fn finish(self) -> Vec<Measured> {
        let measured = self.steps.into_iter().zip(1..).flat_map(|(operators, step)| {
            operators.into_iter().map(move |(operator, counters)| {
                let time = Duration::from_nanos(counters.nanos.load(Relaxed));
                Measured { step, operator, rows: counters.rows.load(Relaxed), time }
            })
        });
        measured.collect()
    }
}

/// Whether it only renames columns, or passes batches on.
fn is_plumbing(plan: &Plan) -> bool {
    let only_renames =
        |it: &ProjectionExec| it.expr().iter().all(|output| output.expr.is::<Column>());
    ["CooperativeExec", "CoalescePartitionsExec"].contains(&plan.name())
        || plan.downcast_ref().is_some_and(only_renames)
}

fn counted(plan: &Plan, counters: Arc<Counters>) -> Plan {
    Stage::like(plan, plan, move |mut rows| {
        let counters = counters.clone();
        let batches = stream::poll_fn(move |context| {
            let (outer, start) = (IN_INPUTS.take(), Instant::now());
            let next = rows.poll_next_unpin(context);
            let all = start.elapsed();
            let own = all.saturating_sub(IN_INPUTS.replace(outer + all));
            counters.nanos.fetch_add(own.as_nanos() as u64, Relaxed);
            if let Poll::Ready(Some(Ok(batch))) = &next {
                counters.rows.fetch_add(batch.num_rows() as u64, Relaxed);
            }
            next
        });
        batches.boxed()
    })
}
