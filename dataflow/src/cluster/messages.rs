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
/// Names a snapshot of one worker's arrangements, by the request that took it and the worker.
pub(super) type SnapshotId = (RequestId, usize);

/// What a connection to a worker is for. `process` is the worker's number in the lane.
#[derive(Serialize, Deserialize)]
pub(super) enum Hello {
    Server { lane: u128, process: usize },
    Peer { lane: u128, process: usize, from: usize },
}

/// A worker process's first answer to a server: its own thread count and memory limit.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub workers: usize,
    pub memory_limit: u64,
}

/// Starts a lane. It is sent once every process has made its offer, and so is ready for its peers'
/// connections.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub addresses: Vec<String>,
    pub workers: usize,
    pub memory_limit: u64,
    pub bucket: Option<BucketAccess>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ServerMessage {
    Beat,
    /// A command for each worker of the process.
    Run {
        request: RequestId,
        dataflow: DataflowId,
        commands: Vec<Command>,
    },
    /// Asks for one arrangement of a snapshot, as blocks.
    Write {
        request: RequestId,
        holding: SnapshotId,
        arrangement: usize,
    },
    Release(SnapshotId),
    /// Answers a fetch. The bytes follow the message.
    Fetched {
        fetch: RequestId,
        outcome: Result<(), Error>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum WorkerMessage {
    Beat(ProcessStats),
    About(RequestId, RequestUpdate),
    /// Its workers have stopped.
    Halted(Error),
}

/// Progress of a request. Most variants mirror the `Answer` of the same name.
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
    /// The memory of the whole process, which may work for other warehouses too.
    pub resident_bytes: u64,
    pub spilled_bytes: u64,
    /// The bytes of files that it has read since the lane started, by source.
    pub bytes_from_bucket: u64,
    pub bytes_from_server: u64,
}
