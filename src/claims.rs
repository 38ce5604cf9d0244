//! Exclusive use of several tables at once, granted in order of asking, so with no deadlock.

use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex};

use crate::storage::Id;

#[derive(Default)]
pub struct Claims {
    /// For each table, the tickets that want it, oldest first.
    queues: Mutex<(u64, BTreeMap<Id, Vec<u64>>)>,
    released: Condvar,
}

/// Releases its tables when it is dropped.
pub struct Claim<'a> {
    claims: &'a Claims,
    tables: Vec<Id>,
}

impl Claims {
    /// Waits for distinct `tables`.
    pub fn claim(&self, tables: &[Id]) -> Claim<'_> {
        let mut guard = self.queues.lock();
        let (last_ticket, queues) = &mut *guard;
        *last_ticket += 1;
        let ticket = *last_ticket;
        tables.iter().for_each(|table| queues.entry(*table).or_default().push(ticket));
        self.released
            .wait_while(&mut guard, |(_, queues)| tables.iter().any(|t| queues[t][0] != ticket));
        Claim { claims: self, tables: tables.to_vec() }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let queues = &mut self.claims.queues.lock().1;
        for table in &self.tables {
            if let Some(mut queue) = queues.remove(table).filter(|queue| queue.len() > 1) {
                queue.remove(0);
                queues.insert(*table, queue);
                self.claims.released.notify_all();
            }
        }
    }
}
