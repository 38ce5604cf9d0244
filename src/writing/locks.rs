//! Table locks, granted in the order requested. A wait that would deadlock is refused.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::{Condvar, Mutex};
use tidewell_storage::Id;
use tidewell_storage::activity::CANCEL_CHECK_INTERVAL;
use tidewell_types::{Code, Error, Result};

/// A transaction's number.
pub type Owner = u64;

/// Fails when the work that is waiting is no longer wanted.
pub type StillWanted<'a> = &'a dyn Fn() -> Result<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Held while new rows commit, so that none appear under a statement that has read the table to rewrite it.
    Append,
    /// Held by a load that reads the history of earlier loads. It does not block appends.
    Load,
    Exclusive,
}

#[derive(Default)]
pub struct Locks {
    /// For each table, the requests that are granted or waiting, oldest first.
    queues: Mutex<Queues>,
    released: Condvar,
}

type Queues = BTreeMap<Id, Vec<Request>>;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Request {
    owner: Owner,
    mode: Mode,
    is_granted: bool,
}

impl Mode {
    fn excludes(self, other: Self) -> bool {
        !matches!(
            (self, other),
            (Self::Append, Self::Append | Self::Load) | (Self::Load, Self::Append)
        )
    }
}

impl Locks {
    pub fn acquire(
        &self,
        owner: Owner,
        table: Id,
        mode: Mode,
        still_wanted: StillWanted,
    ) -> Result<()> {
        let waiting = Request { owner, mode, is_granted: false };
        let granted = Request { is_granted: true, ..waiting };
        let mut queues = self.queues.lock();
        let queue = queues.entry(table).or_default();
        if queue.contains(&granted) {
            return Ok(());
        }
        queue.push(waiting);
        while blockers(&queues[&table], owner).next().is_some() {
            let outcome =
                if is_deadlocked(&queues, owner) { Err(deadlock()) } else { still_wanted() };
            if outcome.is_err() {
                queues.entry(table).or_default().retain(|request| *request != waiting);
                self.released.notify_all();
                return outcome;
            }
            self.released.wait_for(&mut queues, CANCEL_CHECK_INTERVAL);
        }
        let request =
            queues.entry(table).or_default().iter_mut().find(|request| **request == waiting);
        *request.expect("only its owner removes a request") = granted;
        Ok(())
    }

    pub fn release_all(&self, owner: Owner) {
        self.queues.lock().retain(|_, queue| {
            queue.retain(|request| request.owner != owner);
            !queue.is_empty()
        });
        self.released.notify_all();
    }
}

/// The transactions that `owner` waits for in this queue. One that already holds the lock in
/// another mode goes ahead of the other waiters, since they may be waiting for it.
fn blockers(queue: &[Request], owner: Owner) -> impl Iterator<Item = Owner> {
    let place = queue.iter().position(|request| request.owner == owner && !request.is_granted);
    let is_holder = queue.iter().any(|request| request.owner == owner && request.is_granted);
    place.into_iter().flat_map(move |place| {
        let blocks = move |(index, other): &(usize, &Request)| {
            other.owner != owner
                && other.mode.excludes(queue[place].mode)
                && (other.is_granted || *index < place && !is_holder)
        };
        queue.iter().enumerate().filter(blocks).map(|(_, other)| other.owner)
    })
}

fn is_deadlocked(queues: &Queues, owner: Owner) -> bool {
    // Every cycle includes a transaction that holds a lock, and that one will detect it. So the
    // search is skipped for the many appends that wait and hold nothing.
    if !queues.values().flatten().any(|request| request.owner == owner && request.is_granted) {
        return false;
    }
    let (mut awaited, mut pending) = (BTreeSet::new(), vec![owner]);
    while let Some(waiter) = pending.pop() {
        let others = queues.values().flat_map(|queue| blockers(queue, waiter));
        pending.extend(others.filter(|other| awaited.insert(*other)));
    }
    awaited.contains(&owner)
}

fn deadlock() -> Error {
    Error::new(
        Code::Conflict,
        "this transaction and another each wait for a table that the other has changed",
    )
}
