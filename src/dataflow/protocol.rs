//! Everything that the engine says to a worker. Commands are plain data, and every worker gets
//! the commands of all dataflows in the same order.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use crossbeam_channel::Sender;
use serde::{Deserialize, Serialize};
use tidewell_sql::plan::{NodeId, Plan};

use super::profile::Measures;
use super::row::Row;
use crate::error::Error;
use crate::storage::{Part, Pruning, Rows, Timestamp};

pub type DataflowId = u64;

#[derive(Clone, Serialize, Deserialize)]
pub enum Command {
    /// Builds a dataflow whose first refresh will be at `start`.
    Install {
        plan: Arc<Plan>,
        start: Timestamp,
    },
    /// Feeds this worker's share of the changes at `time`, and answers, once all workers are done,
    /// with its share of the output that is not published yet.
    Refresh {
        time: Timestamp,
        feeds: Vec<Feed>,
    },
    /// The output up to `time` is stored, so that older states can be compacted away.
    Publish {
        time: Timestamp,
    },
    Read(Read),
    /// Asks for the measures of each node: since it was built, or of the last refresh alone.
    Profile {
        of_last_refresh: bool,
    },
    Drop,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Feed {
    pub scan: NodeId,
    pub layout: SchemaRef,
    pub part: Part,
    pub pruning: Pruning,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Read {
    pub time: Timestamp,
    /// What the stored rows must start with.
    pub prefix: Row,
    pub columns: Vec<usize>,
    pub limit: Option<usize>,
}

pub enum Answer {
    /// The worker has taken the command up, and has done this much since it last said so.
    Working {
        rows: u64,
        cpu: Duration,
    },
    Profile(Vec<Measures>),
    Rows(Vec<Rows>),
    /// A row cannot be evaluated. The dataflow is sound, and heals when that row is retracted.
    RowFailed(Error),
    /// The time of a read has been compacted away.
    Expired,
    /// The dataflow is of no further use.
    Broken(Error),
}

pub struct Request {
    pub dataflow: DataflowId,
    pub command: Command,
    pub reply: Sender<Answer>,
}
