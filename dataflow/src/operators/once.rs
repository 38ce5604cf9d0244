//! What a new dataflow has from the start, with no input.

use tidewell_storage::Timestamp;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::generic::source;
use timely::dataflow::{Scope, Stream};

/// Sends an item at its own time. Timely's `to_stream` would send it at time 0, and the operators downstream
/// would take that for the time in flight.
pub(crate) fn once<'scope, D: Clone + 'static>(
    scope: Scope<'scope, Timestamp>,
    item: Option<(Timestamp, D)>,
) -> Stream<'scope, Timestamp, Vec<D>> {
    source::<_, CapacityContainerBuilder<Vec<D>>, _, _>(scope, "Once", |capability, _| {
        let mut unsent = item.map(|(time, item)| (capability.delayed(&time), item));
        move |output| {
            if let Some((capability, item)) = unsent.take() {
                output.session(&capability).give(item);
            }
        }
    })
}
