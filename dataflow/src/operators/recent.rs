//! The accumulators of the groups that changed lately.
//!
//! An arrangement has a group in as many pieces as it has batches, and finding its first candidates takes a
//! seek in each of another's. Under a steady flow the same groups change again and again, so the outcome is
//! remembered. The arrangements stay complete, and this can be forgotten at any time.

use std::cell::RefCell;
use std::rc::Rc;

use differential_dataflow::difference::Semigroup;
use hashbrown::HashMap;

use super::accumulate::{Accumulator, ROWS};
use crate::batch::Size;
use crate::profile::watch;
use crate::reader::Values;
use crate::row::Row;

/// For one worker's share of one operator. The table is then just full, at 21 MB.
pub(super) const MOST_GROUPS: usize = 114_000;

/// Each has its firsts, also if those come from candidates.
pub(super) type Recent = HashMap<Row, Accumulator>;

pub(super) fn watched() -> Rc<RefCell<Recent>> {
    let recent: Rc<RefCell<Recent>> = Rc::default();
    let seen = Rc::downgrade(&recent);
    watch(Box::new(move || Size {
        rows: 0,
        bytes: seen.upgrade().map_or(0, |own| own.borrow().allocation_size() as u64),
    }));
    recent
}

/// Each candidate is stored under a prefix that keeps the orders apart.
pub(super) fn prefix(order: usize) -> [u8; 2] {
    (order as u16).to_be_bytes()
}

/// A group after the changes to its totals and to its candidates in `orders` orders. If one of its firsts
/// has been retracted the changes cannot tell the next, and it is left with only those before that.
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
