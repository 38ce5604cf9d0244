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
use super::profile::{OperatorMetrics, Usage};
use super::site::{Held, SavedState};
use super::snapshot::IndexView;

pub(crate) type DataflowId = u64;
/// An index, and a time of its own.
pub(crate) type LoanId = (DataflowId, Timestamp);
/// With the ids of its columns.
type Borrowed = (LoanId, Arc<[u32]>);
pub(crate) type Reply = Arc<dyn Fn(Answer) + Send + Sync>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Builds a dataflow whose first refresh will be at `start`.
    Install {
        plan: Arc<Plan>,
        start: Timestamp,
        /// For an index, the columns that its rows are kept by. Nobody wants its changes.
        index_key: Option<Vec<usize>>,
        /// Its state as of `start`. Its first refresh must then feed nothing.
        saved: Option<SavedState>,
    },
    /// Feeds this worker's share of the changes, and answers once all workers are done.
    Refresh {
        context: RefreshContext,
        feeds: Vec<Feed>,
    },
    /// The output up to `time` is stored, and the states before `since` can be compacted away.
    Publish {
        time: Timestamp,
        since: Timestamp,
    },

    /// Asks for the measures of each node: since it was built, or of the last refresh alone.
    Profile {
        of_last_refresh: bool,
    },
    /// Asks for its arrangements as they are, between refreshes.
    Hold,
    /// Asks for all of its output, between refreshes.
    Output,
    /// Has an index's present rows kept for the joins of other dataflows, as those of this time.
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
    /// The changes are taken back.
    pub is_undone: bool,
}

/// What operators need to know of the refresh that is running.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RefreshContext {
    pub time: Timestamp,
    /// For each clock filter that reads rows again, the times whose bounds it has kept rows up to, and
    /// is now to keep them up to.
    pub horizons: BTreeMap<NodeId, [Timestamp; 2]>,
    /// For each shared side, by its join and its place in that. These are in the process's memory.
    #[serde(skip)]
    pub indexes: BTreeMap<(NodeId, usize), IndexView>,
    /// The same for workers in other processes, which have been lent them.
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
        arrangements: Vec<Held>,
    },
    Profile(Vec<OperatorMetrics>),
    Installed,
    /// A worker's share of the changes that are not published yet, and of the whole output.
    Refreshed {
        worker: usize,
        unpublished: Vec<Batch>,
        /// Those batches may have earlier changes too.
        since: Timestamp,
        output: Vec<Batch>,
    },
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
