//! Starts each table's refresh as late as will still keep its lag.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{bounded, select, unbounded};
use tokio::runtime::Handle;

use super::graph::{Graph, Node};
use super::{Refresher, Status};
use crate::background::Background;
use crate::catalog::State;
use crate::error::{Result, contain_panic};
use crate::storage::{Id, Timestamp};

/// How often the frontier of a table with zero lag moves when nothing is committed.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Rounds run on the blocking threads of `runtime`, so a slow one holds up no other.
pub fn start_scheduler(refresher: Arc<Refresher>, runtime: Handle) -> Result<Background> {
    let (bell, commits) = bounded(1);
    refresher.catalog.store.subscribe(bell);
    Background::spawn("scheduler", move |stop| {
        let (finish, finished) = unbounded::<Id>();
        let mut running = BTreeSet::new();
        loop {
            refresher.forget_dropped();
            let (due, wait) = due_tables(&refresher, &running);
            for table in due {
                running.insert(table);
                let (refresher, finish) = (refresher.clone(), finish.clone());
                runtime.spawn_blocking(move || {
                    let _ = contain_panic(|| Ok(refresher.refresh(&[table])));
                    let _ = finish.send(table);
                });
            }
            select! {
                recv(stop.0) -> _ => return,
                recv(commits) -> _ => {}
                recv(finished) -> table => {
                    for table in table.into_iter().chain(finished.try_iter()) {
                        running.remove(&table);
                    }
                }
                default(wait) => {}
            }
        }
    })
}

/// The tables to start a round for, and how long it is until the next is due.
fn due_tables(refresher: &Refresher, running: &BTreeSet<Id>) -> (Vec<Id>, Duration) {
    let ((state, graph), now) = (refresher.graph(), Instant::now());
    let (mut due, mut shortest_wait) = (Vec::new(), RETRY_INTERVAL);
    for (id, node) in graph.nodes.iter().filter(|(id, _)| !running.contains(id)) {
        let Some(lag) = node.schedule else { continue };
        let (attempt, interval) =
            refresher.with_status(*id, |s| (s.last_attempt, interval(lag, s)));
        let wait = match attempt {
            // Its first refresh is under way, in CREATE or for another table's sake.
            None if refresher.claims.is_claimed(*id) => IDLE_INTERVAL / 10,
            None => Duration::ZERO,
            Some((_, time)) if lag.is_zero() && has_changes(node, time, &state, &graph) => {
                Duration::ZERO
            }
            Some((started, _)) => interval.saturating_sub(now.saturating_duration_since(started)),
        };
        match wait {
            Duration::ZERO => due.push(*id),
            wait => shortest_wait = shortest_wait.min(wait),
        }
    }
    // A round refreshes what its table reads, so those need no round of their own.
    let upstream: Vec<Id> = due.iter().flat_map(|id| graph.nodes[id].upstream.clone()).collect();
    let covered: BTreeSet<Id> = graph.closure(&upstream).into_iter().collect();
    if due.iter().any(|id| !covered.contains(id)) {
        due.retain(|id| !covered.contains(id));
    }
    (due, shortest_wait)
}

/// The time from the start of one refresh to the start of the next.
fn interval(lag: Duration, status: &Status) -> Duration {
    let interval = match lag {
        Duration::ZERO => IDLE_INTERVAL,
        lag => lag.saturating_sub(lag / 8 + status.expected * 2).max(SHORTEST_INTERVAL),
    };
    if status.error.is_some() { interval.max(RETRY_INTERVAL) } else { interval }
}

/// Whether any table that `node` reads, however indirectly, has changed after `time`.
fn has_changes(node: &Node, time: Timestamp, state: &State, graph: &Graph) -> bool {
    let bindings =
        graph.closure(&[node.object.id]).into_iter().flat_map(|id| &graph.nodes[&id].binding);
    let mut logs =
        bindings.flat_map(|binding| binding.values()).flat_map(|id| state.snapshot.log(*id));
    logs.any(|log| log.first_change_after(time).is_some())
}
