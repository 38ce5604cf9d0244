//! What the processes of a cluster say to each other. Both ends are of one build, so none of it is a lasting format.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::dataflow::profile::{Measures, Usage};
use crate::dataflow::protocol::{Command, DataflowId};
use crate::dataflow::runs::Run;
use crate::storage::BucketAccess;

pub type RequestId = u64;
/// The request that had a worker hold its arrangements, and that worker.
pub type HoldingId = (RequestId, usize);
pub type Fault = tidewell_sql::Error;

/// What a connection to a worker is for. `process` is the worker's number in the lane.
#[derive(Serialize, Deserialize)]
pub enum Opening {
    Server { lane: u128, process: usize },
    Peer { lane: u128, process: usize, from: usize },
}

/// A worker's first answer to a server: what it would have by itself.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub workers: usize,
    pub memory_limit: u64,
}

/// It is sent once every process has made its offer, and so is ready to be called by the others.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub addresses: Vec<String>,
    pub workers: usize,
    pub memory_limit: u64,
    pub bucket: Option<BucketAccess>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Beat,
    /// A command for each worker of the process.
    Run {
        request: RequestId,
        dataflow: DataflowId,
        commands: Vec<Command>,
    },
    /// Asks for an arrangement that is held, as blocks.
    Write {
        request: RequestId,
        holding: HoldingId,
        arrangement: usize,
    },
    Release(HoldingId),
    /// The bytes follow.
    Fetched {
        fetch: RequestId,
        outcome: Result<(), Fault>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Beat(Vitals),
    About(RequestId, News),
    /// Its workers have stopped.
    Halted(Fault),
}

/// Of a request. Most are the answers of the same names.
#[derive(Serialize, Deserialize)]
pub enum News {
    Installed,
    Working {
        rows: u64,
        cpu: Duration,
        worker: usize,
        usage: Usage,
    },
    Profile(Vec<Measures>),
    RowFailed(Fault),
    Broken(Fault),
    Held {
        worker: usize,
        arrangements: usize,
    },
    /// A block of a run follows.
    Block {
        worker: usize,
    },
    /// The blocks that this worker has sent are its changes.
    Refreshed {
        worker: usize,
    },
    Written(Result<Run, Fault>),
    /// Asks for part of a file that the request names.
    Fetch {
        fetch: RequestId,
        path: PathBuf,
        range: Range<u64>,
    },
    /// Nothing more will come.
    Done,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// Of the whole process, which may work for other warehouses too.
    pub resident_bytes: u64,
    pub spilled_bytes: u64,
    /// What it has read of files since the lane started.
    pub bytes_from_bucket: u64,
    pub bytes_from_server: u64,
}
