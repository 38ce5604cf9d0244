//! The frame of every stateful operator: wait until a time is complete, then visit what changed.

use std::cell::RefCell;
use std::rc::Rc;

use differential_dataflow::trace::implementations::BatchContainer;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{Capability, Operator};

use crate::dataflow::arrangement::Arrangement;
use crate::dataflow::batch::{Batch, Diff};
use crate::dataflow::halt::halt_if_stopped;
use crate::dataflow::reader::Reader;
use crate::dataflow::row::Row;
use crate::storage::Timestamp;

/// Lists of what changed, each sent at the time of the change.
pub type Changed<'scope, K = Row> = Stream<'scope, Timestamp, Vec<K>>;

/// The keys that change in an arrangement.
pub(super) fn changed_keys<'scope, R: Diff>(
    arrangement: &Arrangement<'scope, Timestamp, R>,
) -> Changed<'scope> {
    changed(arrangement, keys_of)
}

/// Where an arrangement's newest batches are left for the operator that reads it.
pub(super) type Latest<R> = Rc<RefCell<Vec<Batch<Timestamp, R>>>>;

/// The same, which also adds the batches that have them to `latest`.
pub(super) fn noted_keys<'scope, R: Diff>(
    arrangement: &Arrangement<'scope, Timestamp, R>,
    latest: &Latest<R>,
) -> Changed<'scope> {
    let latest = latest.clone();
    changed(arrangement, move |batch| {
        latest.borrow_mut().push(batch.clone());
        keys_of(batch)
    })
}

fn keys_of<R: Diff>(batch: &Batch<Timestamp, R>) -> Vec<Row> {
    batch.storage.keys.iter().map(Row::new).collect()
}
/// The key, value and diff of each change to an arrangement.
pub(super) fn changed_values<'scope>(
    arrangement: &Arrangement<'scope>,
) -> Changed<'scope, (Row, Row, i64)> {
    changed(arrangement, |batch| {
        let (mut reader, mut changes) = (Reader::new(vec![batch.clone()]), Vec::new());
        while let Some((key, values)) = reader.next_key() {
            changes.extend(
                values.map(|entry| (Row::new(key), Row::new(entry.value), entry.count(|_| true))),
            );
        }
        changes
    })
}

fn changed<'scope, R: Diff, K: Clone + 'static>(
    arrangement: &Arrangement<'scope, Timestamp, R>,
    list: impl Fn(&Batch<Timestamp, R>) -> Vec<K> + 'static,
) -> Changed<'scope, K> {
    arrangement.stream.clone().unary(Pipeline, "Changed", |_, _| {
        move |input, output| {
            input.for_each(|capability, spans| {
                for batch in spans.drain(..).filter_map(|span| span.inner) {
                    let time = *batch.storage.upds.times.index(0);
                    output.session(&capability.delayed(&time, 0)).give_container(&mut list(&batch));
                }
            });
        }
    })
}

/// Calls `logic` when the arrangements behind `changed` have all of a time, with what changed at
/// it, in order and without repeats.
pub(super) fn when_complete<'scope, K: Ord + Clone + 'static, O: Clone + 'static>(
    changed: Changed<'scope, K>,
    name: &str,
    mut logic: impl FnMut(Timestamp, &[K], &mut dyn FnMut(O)) + 'static,
) -> Stream<'scope, Timestamp, Vec<O>> {
    changed.unary_frontier(Pipeline, name, |_, _| {
        let mut waiting: Option<Capability<Timestamp>> = None;
        let mut keys: Vec<K> = Vec::new();
        move |(input, frontier), output| {
            input.for_each(|capability, changed| {
                let capability = capability.retain_least(0).expect("changes come with a time");
                let time = *capability.time();
                assert_eq!(*waiting.get_or_insert(capability).time(), time, "two times in flight");
                keys.append(changed);
            });
            if let Some(capability) = waiting.take_if(|held| !frontier.less_equal(held.time())) {
                let mut keys = std::mem::take(&mut keys);
                keys.sort();
                keys.dedup();
                let mut session = output.session(&capability);
                logic(*capability.time(), &keys, &mut |result| {
                    halt_if_stopped();
                    session.give_container(&mut vec![result])
                });
            }
        }
    })
}
