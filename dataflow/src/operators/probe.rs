//! A join of which one side or both is an index that other dataflows share.
//!
//! State: only a side that is not shared. The change is each side's changes against the other side: one
//! as it was before the refresh, and one as it is after. Both of those are complete when the refresh
//! begins, so changes stream through and are not arranged first. A change costs a seek and its matches.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::PhysicalExpr;
use tidewell_sql::plan::{NodeId, StoredSide};
use tidewell_storage::Timestamp;
use tidewell_types::Result;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Capability, Operator};

use super::join::JoinSide;
use super::pairs::{Matching, Pairs};
use crate::arrangement::{Updates, awaiting, owner};
use crate::batch::Update;
use crate::chunk::{Chunk, Chunks};
use crate::halt::{Fatal, halt_if_stopped};
use crate::pace::{PAUSE, note_backlog};
use crate::protocol::SharedContext;
use crate::reader::State;
use crate::row::Layout;
use crate::snapshot::IndexView;

/// The changes of one side.
pub(crate) struct Prober<'scope> {
    pub changes: Updates<'scope>,
    pub layout: Layout,
    pub is_left: bool,
}

/// The other side.
pub(crate) enum Probed<'scope> {
    /// It is read as it was before the refresh.
    Own(JoinSide<'scope>),
    /// It is read as the refresh's briefing gives it.
    Shared { place: (NodeId, usize), side: StoredSide, scan: SchemaRef },
}

enum Source {
    Own(State, Layout),
    Shared {
        place: (NodeId, usize),
        side: StoredSide,
        scan: SchemaRef,
        filter: Option<Arc<dyn PhysicalExpr>>,
    },
}

pub(crate) fn probe<'scope>(
    Prober { changes, layout, is_left }: Prober<'scope>,
    probed: Probed<'scope>,
    schema: SchemaRef,
    context: SharedContext,
    fatal: Fatal,
) -> Result<Chunks<'scope>> {
    let (mut source, own) = match probed {
        Probed::Own(side) => {
            (Source::Own(State::new(side.rows.trace.clone()), side.layout), Some(side.rows))
        }
        Probed::Shared { place, side, scan } => {
            let filter = side.filter.as_ref().map(|filter| filter.compile(&scan)).transpose()?;
            (Source::Shared { place, side, scan, filter }, None)
        }
    };
    let scope = changes.scope();
    let matches = changes.unary_frontier(Exchange::new(owner), "Probe", |_, about| {
        let (activator, worker) = (scope.activator_for(about.address), scope.index());
        let mut held: Option<Capability<Timestamp>> = None;
        let (mut arrived, mut work) = (Vec::new(), Matching::default());
        move |(input, frontier), output| {
            input.for_each(|capability, changes: &mut Vec<Update>| {
                held = held.take().or_else(|| capability.retain_least(0));
                arrived.append(changes);
            });
            let context = context.borrow();
            // Another worker's changes can come before this one has been told of the refresh.
            if let Some(capability) = held.as_ref().filter(|held| *held.time() == context.time) {
                if work.is_done() {
                    arrived.sort_unstable_by(|one, other| one.0.0.cmp(&other.0.0));
                    work = Matching::new(std::mem::take(&mut arrived));
                }
                let (reader, view) = match &mut source {
                    Source::Own(state, _) => (state.read(context.time), None),
                    Source::Shared { place, .. } => {
                        let view = &context.indexes[place];
                        (view.snapshot.reader(worker), Some(view))
                    }
                };
                let mut session = output.session(capability);
                // An index has times of its own, which are all long before any refresh's.
                work.advance(
                    reader,
                    |changed| changed < context.time,
                    |pairs| {
                        halt_if_stopped();
                        match source.assemble(pairs, &layout, is_left, view, &schema) {
                            Ok(chunk) => session.give_container(&mut vec![chunk]),
                            Err(error) => fatal.raise(error),
                        }
                    },
                );
                drop(session);
                if work.is_done() && arrived.is_empty() {
                    (held, work) = (None, Matching::default());
                } else {
                    note_backlog();
                    activator.activate();
                }
            } else if held.is_some() {
                // The frontier of a constant will not move again, and so will not wake it.
                activator.activate_after(PAUSE);
            }
            if let (Source::Own(state, _), None, Some(time)) =
                (&mut source, &held, frontier.frontier().first())
            {
                state.forget_before(*time);
            }
        }
    });
    Ok(own.iter().fold(matches, awaiting))
}

impl Source {
    fn assemble(
        &self,
        Pairs { time, rows: [keys, changed, found], diffs }: Pairs<Timestamp>,
        layout: &Layout,
        is_left: bool,
        view: Option<&IndexView>,
        schema: &SchemaRef,
    ) -> Result<Chunk> {
        let keys = layout.key.decode(keys.iter());
        let joined = |other: Vec<ArrayRef>| {
            let own = layout.columns(&keys, changed.iter());
            let columns = if is_left { [own, other] } else { [other, own] };
            Chunk::new(time, schema, columns.concat(), diffs.clone().into())
        };
        let (side, scan, filter, view) = match (self, view) {
            (Self::Shared { side, scan, filter, .. }, Some(view)) => (side, scan, filter, view),
            (Self::Own(_, layout), _) => return Ok(joined(layout.columns(&keys, found.iter()))),
            _ => unreachable!("a shared side is read through its view"),
        };
        let stored = view.snapshot.layout.columns(&keys, found.iter());
        let scanned: Vec<ArrayRef> =
            view.positions(&side.columns).map(|position| stored[position].clone()).collect();
        let chunk = joined(side.outputs.iter().map(|output| scanned[*output].clone()).collect());
        let Some(filter) = filter else { return Ok(chunk) };
        let scanned = Chunk::new(time, scan, scanned, chunk.diffs.clone());
        Ok(chunk.filter(filter.evaluate(&scanned.batch)?.into_array(chunk.len())?.as_boolean()))
    }
}
