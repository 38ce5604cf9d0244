//! The order in which refreshes run.
//!
//! Each table has a queue of the rounds that want it, in order of time. It takes its turn in the
//! first once the tables that it reads have taken theirs. A table waits for nothing else, so a slow
//! one holds up only its dependants.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tidewell_storage::Id;
use tidewell_storage::clock::micros;

use super::round::{RefreshResult, Round};

/// A refresh that has run for this long no longer counts against the limit on those that run.
const PATIENCE: Duration = Duration::from_millis(50);
const MOST_RUNNING: usize = 256;
/// So that the tables of a warehouse that is busy or cut off leave room for the others.
const MOST_OF_A_WAREHOUSE: usize = 16;

pub struct Queues {
    limit: usize,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    waiting: BTreeMap<Id, VecDeque<Arc<Round>>>,
    /// The tables whose turn has come, by deadline.
    ready: BTreeSet<(u64, Id)>,
    /// The tables that are in `ready`, or have started since.
    released: BTreeSet<Id>,
    running: BTreeMap<Id, Instant>,
    crowds: BTreeMap<Id, Crowd>,
    /// The runners that have been asked for and are not running a refresh.
    free_runners: usize,
    settled: Option<Sender<Id>>,
}

/// The tables of one warehouse whose turn has come.
#[derive(Default)]
struct Crowd {
    admitted: BTreeSet<Id>,
    /// By deadline.
    held_back: BTreeSet<(u64, Id)>,
}

/// What a table's oldest unfinished refresh is doing.
#[derive(Clone, Copy)]
pub enum RefreshPhase {
    WaitingFor(Id),
    Queued,
    Computing,
}

impl Queues {
    pub fn new(limit: usize) -> Self {
        Self { limit, inner: Mutex::default() }
    }

    /// `settled` is told of each table that has emptied its queue.
    pub fn report_to(&self, settled: Sender<Id>) {
        self.inner.lock().settled = Some(settled);
    }

    pub fn push(&self, round: &Arc<Round>) {
        let mut inner = self.inner.lock();
        for table in round.tables.keys() {
            inner.waiting.entry(*table).or_default().push_back(round.clone());
            inner.release(*table);
        }
    }

    /// How many more runners to start, and when to ask again if some tables are left waiting.
    pub fn admit(&self) -> (usize, Option<Duration>) {
        let mut inner = self.inner.lock();
        let unclaimed = inner.ready.len().saturating_sub(inner.free_runners);
        let count = unclaimed.min(inner.room(self.limit).saturating_sub(inner.free_runners));
        inner.free_runners += count;
        (count, (count < unclaimed).then_some(PATIENCE / 2))
    }

    /// A runner's next refresh. With `None` the runner must end.
    pub fn take(&self) -> Option<(Id, Arc<Round>)> {
        let mut inner = self.inner.lock();
        inner.free_runners -= 1;
        let (_, table) = (inner.room(self.limit) > 0).then(|| inner.ready.pop_first())??;
        inner.running.insert(table, Instant::now());
        Some((table, inner.waiting[&table][0].clone()))
    }

    /// Ends a table's part in a round, even if its turn has not come.
    pub fn end(&self, table: Id, round: &Arc<Round>, ended: RefreshResult, now: u64) {
        let mut inner = self.inner.lock();
        let queue = inner.waiting.entry(table).or_default();
        let position = queue.iter().position(|waiting| Arc::ptr_eq(waiting, round));
        position.and_then(|position| queue.remove(position));
        if queue.is_empty() {
            inner.waiting.remove(&table);
            inner.settled.iter().for_each(|settled| _ = settled.send(table));
        }
        if position == Some(0) {
            inner.released.remove(&table);
            round
                .graph
                .nodes
                .get(&table)
                .and_then(|node| node.warehouse)
                .into_iter()
                .for_each(|own| inner.leave(own, table));
            inner.free_runners += usize::from(inner.running.remove(&table).is_some());
        }
        round.end(table, ended, now);
        let downstream =
            round.graph.nodes.get(&table).into_iter().flat_map(|node| &node.downstream);
        downstream.chain(&round.reserved).chain([&table]).for_each(|next| inner.release(*next));
    }

    pub fn is_pending(&self, table: Id) -> bool {
        self.inner.lock().waiting.contains_key(&table)
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.inner.lock().waiting.is_empty()
    }

    pub fn stage(&self, table: Id) -> Option<(Arc<Round>, RefreshPhase)> {
        let inner = self.inner.lock();
        let round = inner.waiting.get(&table)?.front()?;
        let is_computing = inner.running.contains_key(&table) || round.reserved == Some(table);
        let stage = round.upstream_ended(table).map_or_else(RefreshPhase::WaitingFor, |_| {
            if is_computing { RefreshPhase::Computing } else { RefreshPhase::Queued }
        });
        Some((round.clone(), stage))
    }
}

impl Inner {
    fn release(&mut self, table: Id) {
        let Some(round) = self.waiting.get(&table).and_then(VecDeque::front) else { return };
        if round.upstream_ended(table).is_err() || !self.released.insert(table) {
            return;
        }
        if round.reserved == Some(table) {
            return round.open_reserved_turn();
        }
        let lag = round.graph.nodes[&table].target.filter(|_| round.statement.is_none());
        let turn = (round.started + lag.map_or(0, micros) / 8, table);
        match round.graph.nodes[&table].warehouse.map(|own| self.crowds.entry(own).or_default()) {
            Some(crowd) if crowd.admitted.len() >= MOST_OF_A_WAREHOUSE => {
                crowd.held_back.insert(turn)
            }
            Some(crowd) => crowd.admitted.insert(table) && self.ready.insert(turn),
            None => self.ready.insert(turn),
        };
    }

    /// Gives a table's place among those of its warehouse to the next.
    fn leave(&mut self, warehouse: Id, table: Id) {
        let Some(crowd) = self.crowds.get_mut(&warehouse) else { return };
        if let Some(next) =
            crowd.admitted.remove(&table).then(|| crowd.held_back.pop_first()).flatten()
        {
            crowd.admitted.insert(next.1);
            self.ready.insert(next);
        } else if crowd.admitted.is_empty() {
            self.crowds.remove(&warehouse);
        }
    }

    fn room(&self, limit: usize) -> usize {
        let prompt = self.running.values().filter(|started| started.elapsed() < PATIENCE).count();
        limit.saturating_sub(prompt).min(MOST_RUNNING.saturating_sub(self.running.len()))
    }
}
