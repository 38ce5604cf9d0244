//! The driver of the stateless operators, which may make far more than they are given.
//!
//! Invariant: an operator takes no turn while a later one has a backlog, so between two operators
//! there is never more than one turn's output.
//!
//! State: the chunks that it has not finished, and its place in the first.
//!
//! Cost: a turn ends after about [`TURN_BYTES`].

use std::collections::VecDeque;

use tidewell_types::cancellation::{answering_to, interruptible};
use tidewell_types::size::bytes_of;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::failure::{Outcome, Outcomes};
use crate::backpressure::{RETRY_DELAY, may_produce};
use crate::build_context::BuildContext;
use crate::chunk::{Chunk, Chunks, Time};

pub(super) const TURN_BYTES: usize = 16 << 20;
/// What a row comes to take in an arrangement's buffer, beside its values.
const ROW_BYTES: usize = 96;

/// `expand` must do its work only as each outcome is taken.
pub(crate) fn in_turns<'scope, T: Time, I: Iterator<Item = Outcome<T>> + 'static>(
    input: Chunks<'scope, T>,
    name: &str,
    expand: impl Fn(Chunk<T>) -> I + 'static,
) -> Outcomes<'scope, T> {
    let scope = input.scope();
    let (backlogs, cancellation, fatal) = BuildContext::with(|building| {
        (building.backlogs.clone(), building.cancellation.clone(), building.fatal.clone())
    });
    input.unary::<CapacityContainerBuilder<Vec<Outcome<T>>>, _, _, _>(Pipeline, name, |_, about| {
        let (activator, id) = (scope.activator_for(about.address), about.global_id);
        let mut waiting = VecDeque::new();
        move |input, output| {
            input.for_each(|capability, chunks: &mut Vec<Chunk<T>>| {
                let outcomes = Vec::from_iter(chunks.drain(..).map(&expand)).into_iter().flatten();
                waiting.push_back((capability.retain_stamp(0), outcomes));
            });
            let is_blocked = backlogs.any_after(id);
            if waiting.is_empty() {
                return;
            } else if !is_blocked && backlogs.must_pause(id) {
                return activator.activate_after(RETRY_DELAY);
            }
            let turn = || {
                let mut bytes = if is_blocked { TURN_BYTES } else { 0 };
                while bytes < TURN_BYTES
                    && let Some((capabilities, outcomes)) = waiting.front_mut()
                {
                    let mut session = output.session(&*capabilities);
                    while bytes < TURN_BYTES
                        && let Some(outcome) = outcomes.next()
                    {
                        bytes += outcome.as_ref().map_or(ROW_BYTES, |chunk: &Chunk<T>| {
                            bytes_of(chunk.batch.columns()) + chunk.len() * ROW_BYTES
                        });
                        session.give(outcome);
                    }
                    drop(session);
                    if bytes < TURN_BYTES {
                        waiting.pop_front();
                    }
                }
                Ok(())
            };
            if let Err(reason) = answering_to(cancellation.clone(), || interruptible(turn)) {
                fatal.raise(reason);
                waiting.clear();
            }
            backlogs.set(id, !waiting.is_empty());
            match waiting.is_empty() {
                true => {}
                false if is_blocked && !may_produce() => activator.activate_after(RETRY_DELAY),
                false => activator.activate(),
            }
        }
    })
}
