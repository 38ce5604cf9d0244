//! Half of a join in which one side or both is an index shared with other dataflows: it looks up
//! one side's changes in the other side.
//!
//! Invariant: of a join's two probes, one reads its other side as it was before the refresh, and
//! one as it is after, so each pair is counted once. Both versions are complete when the refresh
//! begins, so changes stream through without being arranged first.
//!
//! State: an arrangement of the probed side if that is not shared, and the changes not yet matched.
//!
//! Cost: a change is exchanged and sorted, and then costs a seek and its matches.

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
use super::pairs::{Matching, Pairs, Wanted};
use crate::arrangement::wait_for_arrangement;
use crate::backpressure::{RETRY_DELAY, note_backlog};
use crate::build_context::BuildContext;
use crate::chunk::{Chunk, Chunks};
use crate::halt::{Fatal, halt_if_stopped};
use crate::pack::{Pack, pack_chunks};
use crate::protocol::SharedContext;
use crate::reader::TraceHandle;
use crate::row::Layout;
use crate::snapshot::IndexView;
use crate::sort::{MAX_PACKS, sorted};

/// The changes of one side.
pub(crate) struct Prober<'scope> {
    pub changes: Chunks<'scope>,
    pub layout: Layout,
    pub is_left: bool,
}

/// The other side.
pub(crate) enum Probed<'scope> {
    /// This dataflow's own arrangement, read as it was before the refresh.
    Private(JoinSide<'scope>),
    /// A shared index, read through the view in the refresh's context.
    Shared { place: (NodeId, usize), side: StoredSide, scan: SchemaRef },
}

enum Source {
    Private(TraceHandle, Layout),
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
    let (mut source, arrangement) = match probed {
        Probed::Private(side) => (
            Source::Private(TraceHandle::new(side.rows.trace.clone()), side.layout),
            Some(side.rows),
        ),
        Probed::Shared { place, side, scan } => {
            let filter = side.filter.as_ref().map(|filter| filter.compile(&scan)).transpose()?;
            (Source::Shared { place, side, scan, filter }, None)
        }
    };
    let (scope, backlogs) =
        (changes.scope(), BuildContext::with(|building| building.backlogs.clone()));
    let changes = pack_chunks(changes, layout.key.clone(), layout.value.clone());
    let matches =
        changes.unary_frontier(Exchange::new(|pack: &Pack| pack.worker), "Probe", |_, about| {
            let (activator, worker) = (scope.activator_for(about.address), scope.index());
            let id = about.global_id;
            let mut held: Option<Capability<Timestamp>> = None;
            let (mut arrived, mut work) = (Vec::new(), Matching::default());
            move |(input, frontier), output| {
                input.for_each(|capability, changes: &mut Vec<Pack>| {
                    held = held.take().or_else(|| capability.retain_least(0));
                    arrived.append(changes);
                });
                let context = context.borrow();
                // Another worker's changes can come before this one has been told of the refresh.
                if let Some(capability) = held.as_ref().filter(|held| *held.time() == context.time)
                {
                    if backlogs.any_after(id) {
                        backlogs.hurry();
                        note_backlog();
                        return activator.activate();
                    }
                    if work.is_done() {
                        let next = arrived.split_off(arrived.len().saturating_sub(MAX_PACKS));
                        work = Matching::new(sorted(next));
                    }
                    let (reader, view) = match &mut source {
                        Source::Private(state, _) => (state.read(context.time), None),
                        Source::Shared { place, .. } => {
                            let view = &context.indexes[place];
                            (view.snapshot.reader(worker), Some(view))
                        }
                    };
                    let mut session = output.session(capability);
                    // An index has times of its own, which are all long before any refresh's.
                    work.advance(
                        reader,
                        Wanted::Pairs,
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
                    // Poll, since the frontier of a constant input will never move and wake the
                    // operator.
                    activator.activate_after(RETRY_DELAY);
                }
                if let (Source::Private(state, _), None, Some(time)) =
                    (&mut source, &held, frontier.frontier().first())
                {
                    state.forget_before(*time);
                }
            }
        });
    Ok(arrangement.iter().fold(matches, wait_for_arrangement))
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
            let probing = layout.columns(&keys, changed.iter());
            let columns = if is_left { [probing, other] } else { [other, probing] };
            Chunk::new(time, schema, columns.concat(), diffs.clone().into())
        };
        let (side, scan, filter, view) = match (self, view) {
            (Self::Shared { side, scan, filter, .. }, Some(view)) => (side, scan, filter, view),
            (Self::Private(_, layout), _) => {
                return Ok(joined(layout.columns(&keys, found.iter())));
            }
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
