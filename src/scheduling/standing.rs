//! A dynamic table's dataflow, and how far it has read its inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidewell_sql::binder::Dependencies;
use tidewell_sql::plan::Operator;

use crate::catalog::{DynamicTable, State};
use crate::dataflow::{Dataflow, Feed, Refreshed, Workers};
use crate::error::Result;
use crate::storage::{Id, Log, Timestamp};

/// Every input at one time.
pub struct Inputs {
    pub state: State,
    /// The dynamic tables that have been brought to that time since the snapshot was taken.
    pub refreshed: BTreeMap<Id, Arc<Log>>,
}

pub struct Standing {
    pub dataflow: Arc<Dataflow>,
    binding: Dependencies,
    assumed_append_only: BTreeSet<Id>,
    /// 0 until the first refresh.
    pub fed_through: Timestamp,
    /// It holds output, or errors, that the stored table does not show.
    pub is_ahead: bool,
}

impl Inputs {
    pub fn time(&self) -> Timestamp {
        self.state.snapshot.time
    }

    pub fn log(&self, table: Id) -> Result<&Arc<Log>> {
        self.refreshed.get(&table).map_or_else(|| self.state.snapshot.log(table), Ok)
    }
}

impl Standing {
    pub fn build(table: &DynamicTable, inputs: &Inputs, workers: &Workers) -> Result<Self> {
        let resolved = inputs.state.resolve(table)?;
        let plan = resolved.dataflow_plan()?;
        Ok(Self {
            assumed_append_only: plan.assumed_append_only(),
            dataflow: Arc::new(workers.install(plan, inputs.time())?),
            binding: resolved.dependencies,
            fed_through: 0,
            is_ahead: true,
        })
    }

    pub fn sources(&self) -> Vec<Id> {
        self.scans().map(|(_, table, _)| table).collect()
    }

    /// Whether feeding the changes since the last refresh will give the right result.
    pub fn can_continue(&self, binding: &Dependencies, inputs: &Inputs) -> bool {
        let is_usable = |table: Id| {
            inputs.log(table).is_ok_and(|log| {
                log.remembers(self.fed_through)
                    && !(log.has_retracted() && self.assumed_append_only.contains(&table))
            })
        };
        self.dataflow.is_running()
            && self.binding == *binding
            && self.sources().into_iter().all(is_usable)
    }

    /// When the oldest change that is waiting was made.
    pub fn oldest_change(&self, inputs: &Inputs) -> Option<Timestamp> {
        let first = |table| inputs.log(table).ok()?.first_change_after(self.fed_through);
        self.sources().into_iter().filter_map(first).min()
    }

    /// Feeds the waiting changes. `stored` is the table's own log, which a new dataflow compares its
    /// result with. After an error, drop this.
    pub fn feed(
        &mut self,
        table: &DynamicTable,
        stored: &Log,
        inputs: &Inputs,
    ) -> Result<Refreshed> {
        let mut feeds = Vec::new();
        for (scan, source, columns) in self.scans() {
            let log = inputs.log(source)?;
            let source = inputs.state.objects.by_id(source).and_then(|source| source.columns());
            let layout = Arc::new(source.expect("a log has its table").layout().project(columns)?);
            let feed = |part| Feed { scan: Some(scan), layout: layout.clone(), part };
            feeds.extend(log.changes_after(self.fed_through).into_iter().map(feed));
        }
        if self.fed_through == 0 {
            let layout = table.columns.layout();
            let feed = |part| Feed { scan: None, layout: layout.clone(), part };
            feeds.extend(stored.changes_after(0).into_iter().map(feed));
        }
        (self.fed_through, self.is_ahead) = (inputs.time(), true);
        self.dataflow.refresh(inputs.time(), feeds)
    }

    fn scans(&self) -> impl Iterator<Item = (usize, Id, &[usize])> {
        self.dataflow.plan.nodes.iter().enumerate().filter_map(|(id, node)| match &node.operator {
            Operator::Scan { table, columns, .. } => Some((id, *table, &columns[..])),
            _ => None,
        })
    }
}
