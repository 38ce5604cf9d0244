//! Starts a round for the tables that are due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded, select, unbounded};
use tidewell_storage::Id;
use tidewell_storage::background::{Background, Stop, warn_seldom};
use tidewell_types::{Result, contain_panic};

use super::Refresher;
use super::graph::Graph;
use super::timetable::Schedule;
use crate::catalog::CatalogSnapshot;
use crate::history::Trigger;

const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct Scheduler {
    refresher: Arc<Refresher>,
    /// The tables that have no refresh left to do.
    settled: Receiver<Id>,
    graph: Option<Arc<Graph>>,
    by_due_time: BTreeSet<(u64, Id)>,
    due_at: BTreeMap<Id, u64>,
    /// The tables with zero lag, each with all that it reads, however indirectly.
    eager: Vec<(Id, Vec<Id>)>,
}

impl Scheduler {
    pub fn new(refresher: Arc<Refresher>) -> Self {
        let (sender, settled) = unbounded();
        refresher.rounds.report_to(sender);
        Self {
            refresher,
            settled,
            graph: None,
            by_due_time: BTreeSet::new(),
            due_at: BTreeMap::new(),
            eager: Vec::new(),
        }
    }

    pub fn spawn(self) -> Result<Background> {
        Background::spawn("scheduler", move |stop| self.run(&stop))
    }

    fn run(mut self, stop: &Stop) {
        let (commit_sender, commits) = bounded(1);
        self.refresher.catalog.store.subscribe(commit_sender);
        let settled = self.settled.clone();
        loop {
            let wait = contain_panic(|| self.tick()).unwrap_or_else(|error| {
                warn_seldom(format!("cannot start refreshes: {error}"));
                self.graph = None;
                LONGEST_SLEEP
            });
            select! {
                            recv(stop.0) -> _ => return,
                            recv(commits) -> _ => {}
                            recv(settled) -> table => table.into_iter().for_each(|table| self.plan(table)),
                            default(wait) => {}
            }
        }
    }

    /// Starts what is due, and says how long it is until more is.
    pub fn tick(&mut self) -> Result<Duration> {
        let (state, graph) = self.refresher.graph();
        if !self.graph.as_ref().is_some_and(|known| Arc::ptr_eq(known, &graph)) {
            self.adopt(graph);
        }
        self.settled.clone().try_iter().for_each(|table| self.plan(table));

        let (clock, mut due) =
            (self.refresher.catalog.store.clock.clone(), self.changed_eager_tables(&state));
        let now = clock.steady();
        for (_, table) in self.by_due_time.range(..=(now, Id::MAX)).copied().collect::<Vec<_>>() {
            // Another round may have refreshed it since it was planned.
            self.plan(table);
            due.extend(self.due_at.get(&table).filter(|at| **at <= clock.steady()).map(|_| table));
        }
        due.iter().for_each(|table| self.unplan(*table));
        if !due.is_empty() {
            let is_scheduled = |graph: &Graph, id: &Id| {
                graph.nodes.get(id).is_some_and(|node| node.schedule.is_some())
            };
            let wanted = |_: &CatalogSnapshot, graph: &Graph| {
                Ok(due.iter().copied().filter(|id| is_scheduled(graph, id)).collect())
            };
            self.refresher.start_round(
                Trigger::Scheduled,
                None,
                super::SpecialTable::None,
                wanted,
            )?;
        }
        let next = self
            .by_due_time
            .first()
            .map(|(at, _)| Duration::from_micros(at.saturating_sub(clock.steady())));
        Ok(next.into_iter().chain(self.refresher.admit()).fold(LONGEST_SLEEP, Duration::min))
    }

    fn adopt(&mut self, graph: Arc<Graph>) {
        self.refresher.forget_dropped();
        (self.by_due_time, self.due_at, self.graph) =
            (BTreeSet::new(), BTreeMap::new(), Some(graph.clone()));
        graph.nodes.keys().for_each(|table| self.plan(*table));
        let eager = graph
            .nodes
            .iter()
            .filter(|(_, node)| node.schedule.map(Schedule::lag) == Some(Duration::ZERO));
        let read = |id: Id| {
            graph
                .closure(&[id])
                .iter()
                .flat_map(|id| graph.nodes[id].inputs())
                .map(|input| input.id)
                .collect()
        };
        self.eager = eager.map(|(id, _)| (*id, read(*id))).collect();
    }

    fn changed_eager_tables(&self, state: &CatalogSnapshot) -> Vec<Id> {
        let has_changes = |(id, read): &&(Id, Vec<Id>)| {
            let is_healthy = self.refresher.with_status(*id, |status| {
                status.pace.failure_streak.is_none() && status.pace.last.is_some()
            });
            let frontier = state.snapshot.log(*id).map_or(0, |log| log.frontier());
            is_healthy
                && self.due_at.contains_key(id)
                && !self.refresher.rounds.is_pending(*id)
                && read
                    .iter()
                    .flat_map(|input| state.snapshot.log(*input))
                    .any(|log| log.last_change() > Some(frontier))
        };
        self.eager.iter().filter(has_changes).map(|(id, _)| *id).collect()
    }

    /// Works out when a table is next due. One with a pending refresh is planned after that ends.
    fn plan(&mut self, table: Id) {
        self.unplan(table);
        let Some(node) = self.graph.as_ref().and_then(|graph| graph.nodes.get(&table)) else {
            return;
        };
        let Some(schedule) = node.schedule.filter(|_| !self.refresher.rounds.is_pending(table))
        else {
            return;
        };
        let mut pace = self.refresher.with_status(table, |status| status.pace);
        if node.table().readable_from.is_none() {
            pace.last = pace.last.max(Some(node.object.created_at));
        }
        let now = self.refresher.catalog.store.clock.steady();
        let longest =
            self.refresher.in_progress.lock().first().map(|(began, _)| now.saturating_sub(*began));
        let due = schedule.due(&pace.under_load(longest), now);
        self.due_at.insert(table, due);
        self.by_due_time.insert((due, table));
    }

    fn unplan(&mut self, table: Id) {
        if let Some(due) = self.due_at.remove(&table) {
            self.by_due_time.remove(&(due, table));
        }
    }
}
