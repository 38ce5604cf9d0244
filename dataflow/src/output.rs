//! The arrangement that holds what a dataflow computes, or the spool of a write-only plan.
//!
//! A dynamic table's key is the whole row, with the columns that readers look rows up by first. An
//! index has its own key, and leaves out the rows with a NULL in that.

use std::cell::RefCell;
use std::rc::Rc;

use differential_dataflow::trace::TraceReader;
use tidewell_sql::plan::Plan;
use tidewell_storage::Timestamp;
use tidewell_types::Result;
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::Probe;
use timely::dataflow::operators::core::Map;
use timely::progress::Antichain;

use super::arrangement::{Trace, arrange};
use super::chunk::Chunks;
use super::halt::Fatal;
use super::merging::defer;
use super::operators::without_null_keys;
use super::pack::pack_chunks;
use super::protocol::Answer;
use super::row::Layout;
use super::snapshot::Snapshot;
use super::spine::batches_of;
use super::spool::{Spool, Spooled};

pub(crate) struct Output {
    worker: usize,
    trace: Trace,
    published: Timestamp,
    /// For an index, its rows' schema and layout.
    index: Option<Snapshot>,
}

pub(crate) fn layout(plan: &Plan, index_key: Option<&[usize]>) -> Result<Layout> {
    let (mut whole, width) = (plan.lookup_columns(), plan.schema().fields().len());
    whole.extend((0..width).filter(|column| !whole.contains(column)).collect::<Vec<_>>());
    Layout::new(plan.schema(), index_key.unwrap_or(&whole), width)
}

impl Output {
    pub(crate) fn new(
        mut rows: Chunks<'_>,
        plan: &Plan,
        index_key: Option<Vec<usize>>,
        probe: &ProbeHandle<Timestamp>,
    ) -> Result<Self> {
        let (layout, worker) = (layout(plan, index_key.as_deref())?, rows.scope().index());
        let index = index_key.is_some().then(|| Snapshot {
            schema: plan.schema().clone(),
            layout: layout.clone(),
            shares: Default::default(),
        });
        if let Some(key) = index_key {
            rows = rows.map(move |chunk| without_null_keys(chunk, &key));
        }
        let mut arranged =
            arrange(pack_chunks(rows, layout.key.clone(), layout.value.clone()), "Output");
        arranged.stream.probe_with(probe);
        defer(&mut arranged.trace);
        Ok(Self { worker, trace: arranged.trace, published: 0, index })
    }

    /// The answer to a refresh. The unpublished changes are in batches of their own, unless a
    /// failed refresh let them merge with older ones.
    pub(crate) fn answer(&self) -> Answer {
        let (mut unpublished, since) = (Vec::new(), self.published + 1);
        self.trace.map_spans(|span| {
            if self.index.is_none() && !span.upper().less_equal(&since) {
                unpublished.extend(span.inner.clone());
            }
        });
        Answer::Refreshed {
            worker: self.worker,
            unpublished,
            since,
            output: batches_of(&self.trace),
        }
    }

    pub(crate) fn whole(&self) -> Answer {
        Answer::Refreshed {
            worker: self.worker,
            unpublished: batches_of(&self.trace),
            since: 0,
            output: Vec::new(),
        }
    }

    /// For an index, a snapshot that has only this worker's share.
    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        let mut shares = vec![Vec::new(); self.worker];
        shares.push(batches_of(&self.trace));
        Some(Snapshot { shares: shares.into(), ..self.index.clone()? })
    }

    /// States before `since` are no longer read.
    pub(crate) fn publish(&mut self, time: Timestamp, since: Timestamp) {
        self.published = time;
        self.trace.set_logical_compaction(Antichain::from_elem(since).borrow());
    }
}

/// One worker's output of a write-only plan, since its last answer.
pub(crate) struct Spooling(Spool, Rc<RefCell<Spooled>>);

impl Spooling {
    pub(crate) fn new(
        rows: Chunks<'_>,
        spool: Spool,
        probe: &ProbeHandle<Timestamp>,
        fatal: Fatal,
    ) -> Self {
        let spooling = Self(spool.clone(), Rc::default());
        let output = spooling.1.clone();
        rows.flat_map::<Vec<()>, _, _>(move |chunk| {
            spool
                .push(&mut output.borrow_mut(), chunk.into_rows())
                .unwrap_or_else(|it| fatal.raise(it));
            None::<()>
        })
        .probe_with(probe);
        spooling
    }

    pub(crate) fn byte_count(&self) -> u64 {
        self.1.borrow().byte_count()
    }

    pub(crate) fn take(&self) -> Result<Spooled> {
        let mut output = self.1.take();
        self.0.finish(&mut output).map(|()| output)
    }
}
