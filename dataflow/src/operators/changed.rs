//! The driver of the stateful operators: waits until a time is complete, then visits what changed.
//!
//! Invariant: one time is in flight, and an operator's logic runs only once its arrangements have
//! all of that time.
//!
//! State: each arrangement's new batch and a position in it, until the batch has been visited.
//!
//! Cost: each change is visited once. A large batch is visited in turns of about [`TURN_ROWS`]
//! changes, so that downstream operators can drain the output in between.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_storage::Timestamp;
use tidewell_types::cancellation::answering_to;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::core::Map;
use timely::dataflow::operators::{Capability, Operator};

use super::turns::TURN_BYTES;
use crate::arrangement::Arrangement;
use crate::backpressure::{RETRY_DELAY, may_produce};
use crate::batch::{Batch, Diff, Update};
use crate::build_context::BuildContext;
use crate::halt::halt_if_stopped;
use crate::row::Row;

/// About how many changes an operator takes in one turn.
const TURN_ROWS: usize = 1 << 14;

/// Has a message at each time at which something changed.
pub(super) type Ticks<'scope> = Stream<'scope, Timestamp, Vec<()>>;

/// An arrangement's batch of the time that is in flight, until all of it has been taken.
pub(super) struct PendingBatch<R: Diff = i64>(Rc<RefCell<Option<Unvisited<R>>>>);

struct Unvisited<R: Diff> {
    batch: Batch<Timestamp, R>,
    /// The positions of its next key and value.
    key: usize,
    value: usize,
}

/// The range of a batch's keys that an operator handles in one turn.
pub(super) struct Turn<R: Diff>(pub Batch<Timestamp, R>, Range<usize>);

/// Whether an operator has finished with a time.
#[derive(PartialEq)]
pub(super) enum Progress {
    Done,
    More,
}

impl<R: Diff> PendingBatch<R> {
    pub(super) fn of<'scope>(
        arrangement: &Arrangement<'scope, Timestamp, R>,
    ) -> (Ticks<'scope>, Self) {
        let pending = Self(Rc::default());
        let noted = pending.0.clone();
        let ticks = arrangement.stream.clone().flat_map(move |span| {
            let earlier = noted.replace(Some(Unvisited { batch: span.inner?, key: 0, value: 0 }));
            assert!(earlier.is_none(), "two times in flight");
            Some(())
        });
        (ticks, pending)
    }

    pub(super) fn key_count(&self) -> usize {
        self.0.borrow().as_ref().map_or(0, |pending| pending.batch.storage.keys.len())
    }

    pub(super) fn progress(&self) -> Progress {
        if self.0.borrow().is_some() { Progress::More } else { Progress::Done }
    }

    pub(super) fn take_whole(&self) -> Option<Batch<Timestamp, R>> {
        self.0.take().map(|pending| pending.batch)
    }

    /// The key before which the next turn should stop, unless it can take all that are left.
    pub(super) fn stop(&self) -> Option<Row> {
        let pending = self.0.borrow();
        let Unvisited { batch, key, value } = pending.as_ref()?;
        let (keys, values) = (&batch.storage.keys, &batch.storage.vals);
        let mut bytes = 0;
        let stop = (key + 1..keys.len()).find(|key| {
            let of_previous = values.offs.index(key - 1)..values.offs.index(*key);
            bytes += keys.index(key - 1).len();
            bytes += of_previous.map(|value| values.get_abs(value).len()).sum::<usize>();
            values.offs.index(*key) >= value + TURN_ROWS || bytes >= TURN_BYTES
        })?;
        Some(Row::new(keys.index(stop)))
    }

    /// Takes the keys before `stop`.
    pub(super) fn take(&self, stop: Option<&Row>) -> Option<Turn<R>> {
        let mut slot = self.0.borrow_mut();
        let pending = slot.as_mut()?;
        let (batch, start) = (pending.batch.clone(), pending.key);
        let keys = &batch.storage.keys;
        let end = stop.map_or(keys.len(), |stop| keys.seek(start, keys.len(), stop, TURN_ROWS));
        (pending.key, pending.value) = (end, batch.storage.vals.offs.index(end));
        slot.take_if(|_| end == keys.len());
        Some(Turn(batch, start..end))
    }
}

impl PendingBatch {
    /// Takes one turn's changes, even if that splits the changes of a key.
    pub(super) fn take_changes(&self) -> Vec<Update> {
        let mut slot = self.0.borrow_mut();
        let Some(Unvisited { batch, key, value }) = slot.as_mut() else { return Vec::new() };
        let (values, mut changes, mut bytes) = (&batch.storage.vals, Vec::new(), 0);
        while *value < values.vals.len() && changes.len() < TURN_ROWS && bytes < TURN_BYTES {
            *key += usize::from(*value == values.offs.index(*key + 1));
            bytes += batch.storage.keys.index(*key).len() + values.get_abs(*value).len();
            changes.push(change(batch, *key, *value));
            *value += 1;
        }
        slot.take_if(|pending| pending.value == pending.batch.storage.vals.vals.len());
        changes
    }
}

/// Reads one update. A new batch has exactly one for each value.
fn change(batch: &Batch, key: usize, value: usize) -> Update {
    let storage = &batch.storage;
    let (time, diff) = storage.upds.get_rel(value, 0);
    ((Row::new(storage.keys.index(key)), Row::new(storage.vals.get_abs(value))), *time, *diff)
}

impl<R: Diff> Turn<R> {
    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.1.clone().map(|key| self.0.storage.keys.index(key))
    }
}

impl Turn<i64> {
    /// Each key, with its values that changed.
    pub(super) fn values(&self) -> impl Iterator<Item = (&[u8], impl Iterator<Item = &[u8]>)> {
        let values = &self.0.storage.vals;
        let of_key = |key| values.offs.index(key)..values.offs.index(key + 1);
        self.keys()
            .zip(self.1.clone().map(move |key| of_key(key).map(|value| values.get_abs(value))))
    }
}

/// Calls `logic` once the arrangements behind `ticks` have all of a time, and again until it is done.
pub(super) fn when_complete<'scope, O: Clone + 'static>(
    ticks: Ticks<'scope>,
    name: &str,
    mut logic: impl FnMut(Timestamp, &mut dyn FnMut(O)) -> Progress + 'static,
) -> Stream<'scope, Timestamp, Vec<O>> {
    let scope = ticks.scope();
    let (backlogs, cancellation) =
        BuildContext::with(|building| (building.backlogs.clone(), building.cancellation.clone()));
    ticks.unary_frontier(Pipeline, name, |_, about| {
        let (activator, id) = (scope.activator_for(about.address), about.global_id);
        let (mut waiting, mut has_begun) = (None::<Capability<Timestamp>>, false);
        move |(input, frontier), output| {
            input.for_each(|capability, ticks| {
                let capability = capability.retain_least(0).expect("changes come with a time");
                let time = *capability.time();
                assert_ne!(time, 0, "a change came at no time");
                assert_eq!(*waiting.get_or_insert(capability).time(), time, "two times in flight");
                ticks.clear();
            });
            let Some(held) = waiting.as_ref().filter(|held| !frontier.less_equal(held.time()))
            else {
                return;
            };
            if has_begun && !may_produce() {
                return activator.activate_after(RETRY_DELAY);
            } else if has_begun && backlogs.any_after(id) {
                return activator.activate();
            }
            let mut session = output.session(held);
            let progress = answering_to(cancellation.clone(), || {
                logic(*held.time(), &mut |result| {
                    halt_if_stopped();
                    session.give_container(&mut vec![result])
                })
            });
            drop(session);
            has_begun = progress == Progress::More;
            if has_begun { activator.activate() } else { waiting = None }
        }
    })
}
