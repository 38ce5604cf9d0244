//! Gives out row ids and AUTOINCREMENT values before their rows are committed. A commit stores how
//! far its tables' counters have got, so no number that is stored is given again.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::log::LogFacts;
use super::{Id, Store, Written};

#[derive(Default)]
pub(super) struct Counters(Mutex<BTreeMap<Id, Counts>>);

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub row_ids: i64,
    pub serials: i64,
}

impl Counters {
    /// Advances a table's counters, starting from at least `stored`, and returns their previous
    /// values.
    pub(crate) fn take(&self, table: Id, stored: &LogFacts, wanted: Counts) -> Counts {
        let mut all = self.0.lock();
        let counts = all.entry(table).or_default();
        let first = Counts {
            row_ids: counts.row_ids.max(stored.next_row_id),
            serials: counts.serials.max(stored.serials),
        };
        *counts = Counts {
            row_ids: first.row_ids + wanted.row_ids,
            serials: first.serials + wanted.serials,
        };
        first
    }

    /// Gives ids to rows that have none.
    pub(crate) fn number(&self, table: Id, stored: &LogFacts, written: &mut Written) {
        if !written.hidden.ids && !std::mem::replace(&mut written.is_numbered, true) {
            for segment in &mut written.segments {
                segment.facts.first_row_id = self
                    .take(table, stored, Counts { row_ids: segment.facts.rows as i64, serials: 0 })
                    .row_ids;
            }
        }
    }

    pub(crate) fn forget(&self, table: Id) {
        self.0.lock().remove(&table);
    }
}

impl Store {
    fn stored_facts(&self, table: Id) -> LogFacts {
        self.log(table).map(|log| log.facts).unwrap_or_default()
    }

    /// The first of `count` new row ids.
    pub fn new_row_ids(&self, table: Id, count: usize) -> i64 {
        self.counters
            .take(table, &self.stored_facts(table), Counts { row_ids: count as i64, serials: 0 })
            .row_ids
    }

    /// Reserves `count` AUTOINCREMENT values, and returns how many were given out before them.
    pub fn new_serials(&self, table: Id, count: usize) -> i64 {
        self.counters
            .take(table, &self.stored_facts(table), Counts { row_ids: 0, serials: count as i64 })
            .serials
    }

    pub fn number(&self, table: Id, written: &mut Written) {
        self.counters.number(table, &self.stored_facts(table), written);
    }
}
