//! Keeps dynamic tables fresh.
//!
//! A round of refreshes claims some tables and all the dynamic tables that they read, takes one
//! timestamp, and brings each to it, upstream first. So no table ever shows a mixture of times.
//! [`scheduler`] decides when rounds run, and [`refresh`] does one table's part.

mod full;
mod graph;
mod refresh;
mod scheduler;
mod standing;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub use graph::Graph;
use parking_lot::Mutex;
use refresh::{Refresh, TableState};
pub use scheduler::start_scheduler;
use standing::Inputs;
pub use status::{Action, Report, Status};
use tidewell_sql::Resolved;

use crate::catalog::{Catalog, Object, State};
use crate::claims::{Claim, Claims};
use crate::dataflow::Workers;
use crate::error::{Code, Error, Result, contain_panic};
use crate::query::{BatchEngine, StoredTable};
use crate::storage::{Batches, Commit, Id, Log, Timestamp, Written};

pub struct Refresher {
    catalog: Arc<Catalog>,
    workers: Workers,
    batch: BatchEngine,
    graph: Mutex<Arc<Graph>>,
    claims: Claims,
    tables: Mutex<BTreeMap<Id, Arc<TableState>>>,
}

/// How each table of a round fared.
pub struct Round {
    pub time: Timestamp,
    pub outcomes: BTreeMap<Id, Result<Report>>,
}

impl Refresher {
    pub fn new(catalog: Arc<Catalog>, batch: BatchEngine, workers: usize) -> Result<Self> {
        Ok(Self {
            batch,
            workers: Workers::start(workers)?,
            graph: Mutex::new(Arc::new(Graph::new(&catalog.state(), None))),
            claims: Claims::default(),
            tables: Mutex::default(),
            catalog,
        })
    }

    /// The present state of the catalog, and its graph.
    pub fn graph(&self) -> (State, Arc<Graph>) {
        let mut graph = self.graph.lock();
        let state = self.catalog.state();
        if !Arc::ptr_eq(&graph.objects, &state.objects) {
            *graph = Arc::new(Graph::new(&state, Some(&graph)));
        }
        (state, graph.clone())
    }

    /// Brings these tables, and all that they read, to the present.
    pub fn refresh(&self, tables: &[Id]) -> Round {
        let (mut claim, state, graph) = self.claim(|_, graph| graph.closure(tables));
        self.run_round(&graph.closure(tables), &mut claim, state, &graph).0
    }

    /// Computes a new table's first contents, which `create` must commit with its definition.
    pub fn initialize(
        &self,
        object: &Object,
        create: impl FnOnce(Commit) -> Result<()>,
    ) -> Result<Timestamp> {
        let table = object.as_dynamic_table().expect("only a dynamic table is initialized");
        let upstream = |state: &State, graph: &Graph| {
            let binding = state.resolve(table)?.dependencies;
            graph.check_acyclic(&object.path, &binding)?;
            Ok((graph.closure(&graph::dynamic_tables(&state.objects, &binding)), binding))
        };
        let (mut claim, state, graph) = self.claim(|state, graph| {
            let upstream: Result<(Vec<Id>, _)> = upstream(state, graph);
            [upstream.map(|(order, _)| order).unwrap_or_default(), vec![object.id]].concat()
        });
        let (order, binding) = upstream(&state, &graph)?;
        let started = Instant::now();
        let (round, inputs) = self.run_round(&order, &mut claim, state, &graph);
        round.check(&order, &graph)?;

        let state = self.table(object.id);
        let (stored, binding, inputs) = (&Log::default(), &binding, &inputs);
        let refresh = Refresh {
            refresher: self,
            state: &state,
            table,
            binding,
            inputs,
            stored,
            target: None,
        };
        let report = refresh.run(|written| {
            let mut commit = Commit::default();
            commit.publish(object.id, written.unwrap_or_default(), round.time);
            create(commit)
        })?;
        let mut status = state.status.lock();
        (status.last_attempt, status.last_action) =
            (Some((started, round.time)), Some(report.action));
        Ok(round.time)
    }

    /// Runs a query once, with each dynamic table at its own frontier.
    pub fn query(&self, query: &Resolved, state: &State) -> Result<Batches> {
        self.batch.run(query, state.snapshot.time, &|table| {
            Ok(self.stored(table, state.snapshot.log(table)?, state))
        })
    }

    pub fn stored(&self, table: Id, log: &Arc<Log>, state: &State) -> StoredTable {
        let object = state.objects.by_id(table).expect("a log has its table");
        StoredTable::new(object, log.clone(), state.snapshot.time, || {
            self.with_status(table, |status| status.serving.clone())
        })
    }

    pub fn with_status<T>(&self, table: Id, look: impl FnOnce(&Status) -> T) -> T {
        look(&self.table(table).status.lock())
    }

    /// For each table that a dataflow reads, the time after which it still needs the changes.
    pub fn holds(&self) -> BTreeMap<Id, Timestamp> {
        let mut holds = BTreeMap::new();
        for state in self.tables.lock().values() {
            for (time, sources) in state.status.lock().hold.iter() {
                for source in sources {
                    let held: &mut Timestamp = holds.entry(*source).or_insert(*time);
                    *held = (*time).min(*held);
                }
            }
        }
        holds
    }

    pub fn stop(&self) {
        self.workers.stop();
    }

    fn table(&self, id: Id) -> Arc<TableState> {
        self.tables.lock().entry(id).or_default().clone()
    }

    /// Frees the dataflows of tables that are gone. One that is being created is claimed.
    fn forget_dropped(&self) {
        let mut tables = self.tables.lock();
        let exists = |id: Id| self.claims.is_claimed(id) || self.catalog.store.log(id).is_ok();
        tables.retain(|id, _| exists(*id));
    }

    /// Claims the tables that `wanted` names, and gives a state from after that.
    fn claim(&self, wanted: impl Fn(&State, &Graph) -> Vec<Id>) -> (Claim<'_>, State, Arc<Graph>) {
        let (mut state, mut graph) = self.graph();
        loop {
            let claim = self.claims.claim(&wanted(&state, &graph));
            let before = graph;
            (state, graph) = self.graph();
            if Arc::ptr_eq(&before, &graph)
                || wanted(&state, &graph).iter().all(|id| claim.holds(*id))
            {
                return (claim, state, graph);
            }
        }
    }

    fn run_round(
        &self,
        order: &[Id],
        claim: &mut Claim,
        state: State,
        graph: &Graph,
    ) -> (Round, Inputs) {
        let started = Instant::now();
        let mut inputs = Inputs { state, refreshed: BTreeMap::new() };
        let mut round = Round { time: inputs.time(), outcomes: BTreeMap::new() };
        for id in order.iter().copied() {
            let (node, state) = (&graph.nodes[&id], self.table(id));
            let outcome = contain_panic(|| {
                let binding = node.binding.as_ref().map_err(Error::clone)?;
                round.check(&node.upstream, graph)?;
                let (table, target, stored) = (node.table(), node.target, inputs.log(id)?);
                let refresh = Refresh {
                    refresher: self,
                    state: &state,
                    table,
                    binding,
                    inputs: &inputs,
                    stored,
                    target,
                };
                let report = refresh.run(|written| self.store(id, written, round.time))?;
                inputs.refreshed.insert(id, self.catalog.store.log(id)?);
                Ok(report)
            });
            let mut status = state.status.lock();
            if let Err(error) = &outcome
                && status.error.as_ref().map(Error::message) != Some(error.message())
                && self.catalog.store.log(id).is_ok()
                && error.code() != Code::ShuttingDown
            {
                tracing::warn!("{} failed to refresh: {error}", node.object);
            }
            status.last_attempt = Some((started, round.time));
            status.last_action = outcome.as_ref().ok().map(|report| report.action);
            status.error = outcome.as_ref().err().cloned();
            round.outcomes.insert(id, outcome);
            // Later tables read this one's log as it is now, so it is free to move on.
            claim.release(id);
        }
        (round, inputs)
    }

    fn store(&self, table: Id, changes: Option<Written>, frontier: Timestamp) -> Result<()> {
        let Some(written) = changes else {
            return self.catalog.store.advance_frontier(table, frontier);
        };
        let mut commit = Commit::default();
        commit.publish(table, written, frontier);
        self.catalog.store.commit(commit).map(drop)
    }
}

impl Round {
    /// How a table of this round fared. A failure names the table.
    pub fn report(&self, table: &Object) -> Result<Report> {
        let dropped =
            || Error::new(Code::Conflict, format!("{table} was dropped or replaced meanwhile"));
        let outcome = self.outcomes.get(&table.id).ok_or_else(dropped)?.clone();
        outcome.map_err(|error| error.within(format!("{table} failed to refresh")))
    }

    /// Fails unless each of these has been refreshed. One that is still to come is in a cycle.
    fn check(&self, upstream: &[Id], graph: &Graph) -> Result<()> {
        upstream.iter().map(|id| &graph.nodes[id].object).try_for_each(|table| {
            match self.outcomes.contains_key(&table.id) {
                true => self.report(table).map(drop),
                false => Err(graph::cycle(&table.path)),
            }
        })
    }
}
