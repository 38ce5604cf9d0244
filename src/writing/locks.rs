//! Table locks. A wait that would deadlock is refused.
//!
//! A free lock goes to whoever asks, since handing it to a sleeper would make all others wait for that one to wake.
//! But nobody passes a request that has waited for [`PATIENCE`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tidewell_storage::Id;
use tidewell_storage::activity::CANCEL_CHECK_INTERVAL;
use tidewell_types::{Code, Error, Result};

const PATIENCE: Duration = Duration::from_millis(10);
/// A statement by key holds its lock for about this long, which is less than a sleep costs.
const SPIN: Duration = Duration::from_micros(30);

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
pub struct Locks(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    /// For each table, the requests that are granted or waiting, oldest first.
    requests: HashMap<Id, Vec<Request>>,
    /// The tables of which each transaction holds a lock.
    held: HashMap<Owner, Vec<Id>>,
    /// The table for which each transaction waits.
    awaited: HashMap<Owner, Id>,
}

struct Request {
    owner: Owner,
    mode: Mode,
    /// Its owner holds the lock in another mode. It goes ahead of the other waiters, since they may be waiting for it.
    is_of_holder: bool,
    made: Instant,
    /// What wakes its owner, or `None` once it is granted.
    waiter: Option<Arc<Condvar>>,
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
        let mut queues = self.0.lock();
        let queue = queues.requests.entry(table).or_default();
        let own = || queue.iter().filter(|request| request.owner == owner);
        if own().any(|request| request.mode == mode) {
            return Ok(());
        }
        let (is_of_holder, woken) = (own().next().is_some(), Arc::new(Condvar::new()));
        let (made, waiter) = (Instant::now(), Some(woken.clone()));
        queue.push(Request { owner, mode, is_of_holder, made, waiter });
        while !queues.try_take(owner, table) {
            if made.elapsed() < SPIN {
                MutexGuard::unlocked(&mut queues, || (0..32).for_each(|_| std::hint::spin_loop()));
                continue;
            }
            queues.awaited.insert(owner, table);
            let outcome =
                if queues.is_deadlocked(owner) { Err(deadlock()) } else { still_wanted() };
            let outcome = outcome.and_then(|()| crate::waiting::step_aside());
            if outcome.is_err() {
                queues.awaited.remove(&owner);
                queues.remove(table, |request| request.owner == owner && request.mode == mode);
                return outcome;
            }
            woken.wait_for(&mut queues, CANCEL_CHECK_INTERVAL);
        }
        Ok(())
    }

    pub fn release_all(&self, owner: Owner) {
        let mut queues = self.0.lock();
        for table in queues.held.remove(&owner).unwrap_or_default() {
            queues.remove(table, |request| request.owner == owner);
        }
    }
}

impl Queues {
    fn remove(&mut self, table: Id, is_removed: impl Fn(&Request) -> bool) {
        let queue = self.requests.entry(table).or_default();
        queue.retain(|request| !is_removed(request));
        if queue.is_empty() {
            self.requests.remove(&table);
            return;
        }
        // Only those that are next in order are woken.
        for (place, request) in queue.iter().enumerate() {
            if let Some(waiter) = &request.waiter
                && blockers(queue, place, Duration::ZERO).next().is_none()
            {
                waiter.notify_one();
            }
        }
    }

    /// Grants the owner's request if nothing blocks it.
    fn try_take(&mut self, owner: Owner, table: Id) -> bool {
        let queue = self.requests.entry(table).or_default();
        let is_free = |place: &usize| blockers(queue, *place, PATIENCE).next().is_none();
        let Some(place) = waiting_place(queue, owner).filter(is_free) else { return false };
        queue[place].waiter = None;
        self.awaited.remove(&owner);
        self.held.entry(owner).or_default().push(table);
        true
    }

    fn is_deadlocked(&self, owner: Owner) -> bool {
        // Every cycle includes a transaction that holds a lock, and that one will detect it. So the
        // search is skipped for the many that wait and hold nothing.
        if !self.held.contains_key(&owner) {
            return false;
        }
        let (mut awaited, mut pending) = (HashSet::new(), vec![owner]);
        while let Some(waiter) = pending.pop() {
            let Some(queue) = self.awaited.get(&waiter).map(|table| &self.requests[table]) else {
                continue;
            };
            let place = waiting_place(queue, waiter);
            let others = place.into_iter().flat_map(|place| blockers(queue, place, PATIENCE));
            pending.extend(others.filter(|other| awaited.insert(*other)));
        }
        awaited.contains(&owner)
    }
}

fn waiting_place(queue: &[Request], owner: Owner) -> Option<usize> {
    queue.iter().rposition(|request| request.owner == owner && request.waiter.is_some())
}

/// The transactions that the request at this place waits for. It passes those that have waited for less than `patience`.
fn blockers(queue: &[Request], place: usize, patience: Duration) -> impl Iterator<Item = Owner> {
    let request = &queue[place];
    let blocks = move |(index, other): &(usize, &Request)| {
        let is_ahead =
            || *index < place && !request.is_of_holder && other.made.elapsed() >= patience;
        other.owner != request.owner
            && other.mode.excludes(request.mode)
            && (other.waiter.is_none() || is_ahead())
    };
    queue.iter().enumerate().filter(blocks).map(|(_, other)| other.owner)
}

fn deadlock() -> Error {
    Error::new(
        Code::Conflict,
        "this transaction and another each wait for a table that the other has changed",
    )
}
