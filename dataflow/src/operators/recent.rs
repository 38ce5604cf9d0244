//! A cache of the accumulators of recently changed groups, for `reduce`.
//!
//! Without it, reading a group takes a seek in every batch of the accumulators and of the
//! candidates. Under a steady flow the same groups change again and again.
//!
//! Invariant: an entry equals what the arrangements give for its group as of the last refresh. The
//! arrangements stay complete, so the cache can be cleared at any time.
//!
//! State: up to [`MAX_CACHED_GROUPS`] accumulators on each worker.
//!
//! Cost: a cached group reads only the new batches, unless one of its first rows was retracted or
//! it has an aggregate that collects its values.

use std::cell::RefCell;
use std::rc::Rc;

use differential_dataflow::difference::Semigroup;
use hashbrown::HashMap;

use super::accumulate::{Accumulator, ROWS};
use crate::batch::Size;
use crate::profile::register_gauge;
use crate::reader::Values;
use crate::row::Row;

/// The limit for one operator on one worker. It just fills the hash table, at 21 MB.
pub(super) const MAX_CACHED_GROUPS: usize = 114_000;

/// Each accumulator includes its first rows, even those that were found among the candidates.
pub(super) type GroupCache = HashMap<Row, Accumulator>;

pub(super) fn profiled() -> Rc<RefCell<GroupCache>> {
    let recent: Rc<RefCell<GroupCache>> = Rc::default();
    let seen = Rc::downgrade(&recent);
    register_gauge(Box::new(move || Size {
        rows: 0,
        bytes: seen.upgrade().map_or(0, |cache| cache.borrow().allocation_size() as u64),
    }));
    recent
}

/// Each candidate is stored under a prefix that keeps the orders apart.
pub(super) fn prefix(order: usize) -> [u8; 2] {
    (order as u16).to_be_bytes()
}

/// Applies a group's changes to its totals, and to its candidates in the first `orders` orders. If
/// a first row was retracted, the changes do not say which is next. That first and the later ones
/// are then dropped, for the caller to look up.
pub(super) fn updated(
    before: &Accumulator,
    totals: Values<Accumulator>,
    candidates: Values,
    orders: usize,
) -> Accumulator {
    let mut after = before.clone();
    totals.for_each(|entry| entry.changes().for_each(|(_, change)| after.plus_equals(change)));
    if orders > 0 && after.totals.count(ROWS) == 0 {
        after.firsts.clear();
        return after;
    }
    let end = prefix(orders);
    for entry in candidates.take_while(|entry| *entry.value < end[..]) {
        let (order, candidate) = entry.value.split_first_chunk().expect("it has a prefix");
        let (order, is_added) =
            (usize::from(u16::from_be_bytes(*order)), entry.count(|_| true) > 0);
        match after.firsts.get_mut(order) {
            Some(first) if is_added && candidate < &**first => *first = Row::new(candidate),
            Some(first) if !is_added && candidate == &**first => {
                after.firsts.truncate(order);
                break;
            }
            _ => {}
        }
    }
    after
}
