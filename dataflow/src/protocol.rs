//! Everything that the engine says to a worker. Commands are plain data, and every worker gets
//! the commands of all dataflows in the same order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use tidewell_sql::plan::{NodeId, Plan};
use tidewell_storage::{Part, Pruning, Timestamp};
use tidewell_types::Error;

use super::batch::Batch;
use super::build_context::{ArrangementSnapshot, SavedState};
use super::profile::{OperatorMetrics, Usage};
use super::snapshot::IndexView;
use super::spool::{Spool, Spooled};
use super::streaming::KeyTables;

pub(crate) type DataflowId = u64;
/// Names a snapshot of an index that remote workers keep: the index's dataflow and its time.
pub(crate) type LoanId = (DataflowId, Timestamp);
/// A lent snapshot, with the ids of its columns.
type Borrowed = (LoanId, Arc<[u32]>);
pub(crate) type Reply = Arc<dyn Fn(Answer) + Send + Sync>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Builds a dataflow whose first refresh will be at `start`.
    Install {
        plan: Arc<Plan>,
        start: Timestamp,
        /// For an index, its key columns. An index does not report its changes.
        index_key: Option<Vec<usize>>,
        /// Its state as of `start`. Its first refresh must then feed nothing.
        saved: Option<SavedState>,
        /// For a write-only plan, which runs only in this process.
        #[serde(skip)]
        spool: Option<Spool>,
    },
    /// Feeds this worker's share of the changes, and answers once all workers are done.
    Refresh {
        context: RefreshContext,
        feeds: Vec<Feed>,
        #[serde(skip)]
        tables: Arc<KeyTables>,
    },
    /// The output up to `time` is stored, and the states before `since` can be compacted away.
    Publish {
        time: Timestamp,
        since: Timestamp,
    },
    /// Asks for each node's metrics: since it was built, or for the last refresh alone.
    Profile {
        of_last_refresh: bool,
    },
    /// Asks for a snapshot of its arrangements, between refreshes.
    Hold,
    /// Asks for all of its output, between refreshes.
    Output,
    /// Keeps a snapshot of an index under this time, for other dataflows' joins, until `Forget`.
    Lend(Timestamp),
    Forget(Timestamp),
    Drop,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Feed {
    pub scan: NodeId,
    pub layout: SchemaRef,
    pub part: Part,
    pub pruning: Pruning,
    /// The changes are fed with their diffs negated.
    pub is_undone: bool,
    /// They are old rows, which are read again for this lookup.
    pub(crate) replays: Option<NodeId>,
}

impl Feed {
    pub fn new(scan: NodeId, layout: &SchemaRef, part: Part, pruning: &Pruning) -> Self {
        let (layout, pruning) = (layout.clone(), pruning.clone());
        Self { scan, layout, part, pruning, is_undone: false, replays: None }
    }

    pub fn undone_if(self, is_undone: bool) -> Self {
        Self { is_undone, ..self }
    }
}

/// What operators need to know of the refresh that is running.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RefreshContext {
    pub time: Timestamp,
    /// For each clock filter that rereads rows, its old and new horizon, as times of the clock.
    pub horizons: BTreeMap<NodeId, [Timestamp; 2]>,
    /// The view of each shared side, by join and side number. Views cannot leave this process.
    #[serde(skip)]
    pub indexes: BTreeMap<(NodeId, usize), IndexView>,
    /// For workers in other processes, the lent snapshot of each shared side.
    pub loans: BTreeMap<(NodeId, usize), Borrowed>,
}

pub(crate) type SharedContext = Rc<RefCell<RefreshContext>>;

pub(crate) enum Answer {
    /// The worker has done this much since it last said so.
    Working {
        rows: u64,
        cpu: Duration,
        worker: usize,
        usage: Usage,
    },
    Held {
        worker: usize,
        arrangements: Vec<ArrangementSnapshot>,
    },
    Profile(Vec<OperatorMetrics>),
    Installed,
    /// A worker's share of the changes that are not published yet, and of the whole output.
    Refreshed {
        worker: usize,
        unpublished: Vec<Batch>,
        /// The time of the first unpublished change. The batches may also hold earlier ones.
        since: Timestamp,
        output: Vec<Batch>,
    },
    /// A worker's share of a write-only plan's changes. It comes before the answer.
    Spooled(Spooled),
    /// A row cannot be evaluated. The dataflow is sound, and heals when that row is retracted.
    RowFailed(Error),
    /// The dataflow is of no further use.
    Broken(Error),
}

pub(crate) struct Request {
    pub dataflow: DataflowId,
    pub command: Command,
    pub reply: Reply,
}
