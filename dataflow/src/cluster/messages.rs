//! What the processes of a cluster say to each other. Both ends are of one build, so none of it is a lasting format.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewell_storage::BucketAccess;
use tidewell_types::Error;

use crate::profile::{OperatorMetrics, Usage};
use crate::protocol::{Command, DataflowId};
use crate::runs::Run;

pub(super) type RequestId = u64;
/// The request that had a worker hold its arrangements, and that worker.
pub(super) type HoldingId = (RequestId, usize);

/// What a connection to a worker is for. `process` is the worker's number in the lane.
#[derive(Serialize, Deserialize)]
pub(super) enum Opening {
    Server { lane: u128, process: usize },
    Peer { lane: u128, process: usize, from: usize },
}

/// A worker's first answer to a server: what it would have by itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub workers: usize,
    pub memory_limit: u64,
}

/// It is sent once every process has made its offer, and so is ready to be called by the others.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub addresses: Vec<String>,
    pub workers: usize,
    pub memory_limit: u64,
    pub bucket: Option<BucketAccess>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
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
        outcome: Result<(), Error>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Beat(ProcessStats),
    About(RequestId, RequestUpdate),
    /// Its workers have stopped.
    Halted(Error),
}

/// Of a request. Most are the answers of the same names.
#[derive(Serialize, Deserialize)]
pub(super) enum RequestUpdate {
    Installed,
    Working {
        rows: u64,
        cpu: Duration,
        worker: usize,
        usage: Usage,
    },
    Profile(Vec<OperatorMetrics>),
    RowFailed(Error),
    Broken(Error),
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
    Written(Result<Run, Error>),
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
pub struct ProcessStats {
    /// Of the whole process, which may work for other warehouses too.
    pub resident_bytes: u64,
    pub spilled_bytes: u64,
    /// What it has read of files since the lane started.
    pub bytes_from_bucket: u64,
    pub bytes_from_server: u64,
}
