//! A query whose names and types are settled, and its plan for each engine.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use tidewell_types::cancellation::interruptible;
use tidewell_types::{Bound, Column, ColumnType, Result};

use crate::binder::Dependencies;
use crate::functions::SortKey;
use crate::optimizer::{ChangeRates, JoinOrder, optimize, shrink_state};
use crate::plan::{Plan, bounds_of_rest};
use crate::relation::{ColumnId, Columns, JoinKind, Relation};
use crate::scalar::Scalar;
use crate::{BatchSource, batch};

#[derive(Clone)]
pub struct Resolved {
    pub(crate) relation: Relation,
    pub(crate) ids: Columns,
    pub(crate) outputs: Vec<ColumnId>,
    pub(crate) order: Vec<SortKey>,
    pub columns: Vec<Column>,
    pub dependencies: Dependencies,
    /// The current time for the batch plan, if that differs from the time at which tables are read.
    pub stopped_at: Option<u64>,
    /// Those that it was bound with.
    pub parameters: tidewell_types::SessionParameters,
}

impl Resolved {
    /// The plan for the batch engine, with the clock stopped at `now_micros`.
    pub fn batch_plan(&self, now_micros: u64, source: &mut dyn BatchSource) -> Result<LogicalPlan> {
        let (mut ids, sorted) = (self.ids.clone(), self.order.iter().map(|key| key.column));
        let wanted: Vec<ColumnId> = self.outputs.iter().copied().chain(sorted).collect();
        let now_micros = self.stopped_at.unwrap_or(now_micros);
        interruptible(|| {
            let relation =
                optimize(self.relation.clone(), &wanted, &mut ids, JoinOrder::ByStatistics)?;
            batch::translate(&relation, &self.outputs, &self.order, &ids, now_micros, source)
        })
    }

    /// The same query, with the value of each subquery that reads no row of it, if `run` gives that.
    pub fn with_constant_subqueries(
        self,
        run: &dyn Fn(&Self) -> Option<Vec<ScalarValue>>,
    ) -> Result<Self> {
        Ok(Self { relation: self.inline_subqueries(self.relation.clone(), run)?, ..self })
    }

    fn inline_subqueries(
        &self,
        relation: Relation,
        run: &dyn Fn(&Self) -> Option<Vec<ScalarValue>>,
    ) -> Result<Relation> {
        let values = |subquery: &Relation| {
            let column = |id: &ColumnId| {
                let of = self.ids.field(*id).data_type();
                let column_type = ColumnType::holding(of).filter(|it| it.arrow_type() == *of)?;
                Some(Column { name: String::new(), column_type, nullable: true })
            };
            let (relation, outputs) = (subquery.clone(), subquery.columns());
            let columns = outputs.iter().map(column).collect::<Option<_>>()?;
            let row = run(&Self { relation, outputs, columns, order: Vec::new(), ..self.clone() })?;
            Some(subquery.columns().into_iter().zip(row.into_iter().map(Scalar::constant)))
        };
        match relation {
            Relation::Join { kind: JoinKind::Single, left, right, on }
                if on.is_empty()
                    && right.is_closed()
                    && let Some(values) = values(&right) =>
            {
                Ok(self.inline_subqueries(*left, run)?.extend(values.collect(), &self.ids))
            }
            other => other.map_inputs(|input| self.inline_subqueries(input, run)),
        }
    }

    /// If it only filters one table: ranges of that table's columns, outside all of which every row is in the result.
    pub fn bounds_of_rest(&self, now_micros: u64) -> Result<Option<Vec<Bound>>> {
        let (relation, mut ids) = (self.relation.clone(), self.ids.clone());
        let mut relation =
            interruptible(|| optimize(relation, &self.outputs, &mut ids, JoinOrder::ByStatistics))?;
        while let Relation::Project { input, .. } = relation {
            relation = *input;
        }
        let (input, conditions) = match relation {
            Relation::Filter { input, conditions } => (*input, conditions),
            other => (other, Vec::new()),
        };
        let Relation::Scan { columns, .. } = input else { return Ok(None) };
        let by_position = |bound: Bound| {
            let (_, position) = columns.iter().find(|(id, _)| *id == bound.column)?;
            Some(Bound { column: *position, ..bound })
        };
        let condition = Scalar::all(conditions).at(self.stopped_at.unwrap_or(now_micros));
        Ok(bounds_of_rest(condition).and_then(|all| all.into_iter().map(by_position).collect()))
    }

    /// The operators that keep the result up to date. If none can, the error's code is
    /// [`Code::NotIncremental`](crate::Code::NotIncremental).
    pub fn dataflow_plan(&self) -> Result<Plan> {
        self.lowered()?.checked()
    }

    /// The same with lookups, where the tables' sizes and rates of change favour those.
    pub fn plan_with_lookups(&self, rates: &ChangeRates) -> Result<Plan> {
        self.lower(JoinOrder::ByStatistics, Some(rates))?.checked()
    }

    /// The dataflow plan, without the check that it can be maintained incrementally.
    pub fn lowered(&self) -> Result<Plan> {
        self.lower(JoinOrder::ByStatistics, None)
    }

    /// Whether both queries lower to the same dataflow, ignoring names and statistics.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let [one, other] = [self, other].map(|query| query.lower(JoinOrder::AsWritten, None));
        one.is_ok_and(|one| other.is_ok_and(|other| one.meaning() == other.meaning()))
    }

    /// Text that is the same for two queries only if [`Self::is_same_as`] holds of them.
    pub fn fingerprint(&self) -> Option<String> {
        serde_json::to_string(&self.lower(JoinOrder::AsWritten, None).ok()?.meaning()).ok()
    }

    fn lower(&self, joins: JoinOrder, rates: Option<&ChangeRates>) -> Result<Plan> {
        interruptible(|| {
            let mut ids = self.ids.clone();
            let mut relation = optimize(self.relation.clone(), &self.outputs, &mut ids, joins)?;
            if joins == JoinOrder::ByStatistics {
                relation = shrink_state(relation, &self.outputs, &mut ids, rates)?;
            }
            Plan::lower(&relation, &self.outputs, &mut ids, rates)
        })
    }

    /// The one row of a query that needs no engine to compute it.
    pub fn constant_row(&self) -> Option<Vec<ScalarValue>> {
        let values = constants(&self.relation)?;
        let value =
            |column: &ColumnId| self.ids.scalar(*column).substitute(&values).as_literal().cloned();
        self.outputs.iter().map(value).collect()
    }

    /// Whether the result can change while its tables do not.
    pub fn is_volatile(&self) -> bool {
        let mut expressions = self.relation.all_operators().flat_map(Relation::expressions);
        expressions.any(|value| value.reads_clock() || value.volatile_call().is_some())
    }
}

fn constants(relation: &Relation) -> Option<Vec<(ColumnId, Scalar)>> {
    match relation {
        Relation::Project { input, outputs } => {
            let known = constants(input)?;
            Some(
                outputs.iter().map(|(column, value)| (*column, value.substitute(&known))).collect(),
            )
        }
        _ => relation.is_one_row().then(Vec::new),
    }
}
