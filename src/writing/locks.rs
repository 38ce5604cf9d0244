//! A lock for each table, granted in order of asking. A wait that would never end is refused.

use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex};

use crate::activity::CANCEL_CHECK_INTERVAL;
use crate::error::{Code, Error, Result};
use crate::storage::Id;

/// A transaction's number.
pub type Owner = u64;

/// Fails when the work that is waiting is no longer wanted.
pub type StillWanted<'a> = &'a dyn Fn() -> Result<()>;

#[derive(Default)]
pub struct Locks {
    /// For each table, its holder and then those that wait for it.
    queues: Mutex<BTreeMap<Id, Vec<Owner>>>,
    released: Condvar,
}

impl Locks {
    pub fn acquire(&self, owner: Owner, table: Id, still_wanted: StillWanted) -> Result<()> {
        let mut queues = self.queues.lock();
        let queue = queues.entry(table).or_default();
        if !queue.contains(&owner) {
            queue.push(owner);
        }
        while queues[&table][0] != owner {
            let awaited = |waiter: &Owner| {
                queues.values().find(|queue| queue[1..].contains(waiter)).map(|queue| queue[0])
            };
            let is_deadlock = std::iter::successors(awaited(&owner), awaited)
                .take(queues.len())
                .any(|holder| holder == owner);
            let deadlock = || {
                Error::new(
                    Code::Conflict,
                    "this transaction and another each wait for a table that the other has changed",
                )
            };
            if let Err(error) = if is_deadlock { Err(deadlock()) } else { still_wanted() } {
                queues.entry(table).or_default().retain(|waiter| *waiter != owner);
                return Err(error);
            }
            self.released.wait_for(&mut queues, CANCEL_CHECK_INTERVAL);
        }
        Ok(())
    }

    pub fn release_all(&self, owner: Owner) {
        self.queues.lock().retain(|_, queue| {
            queue.retain(|other| *other != owner);
            !queue.is_empty()
        });
        self.released.notify_all();
    }
}
