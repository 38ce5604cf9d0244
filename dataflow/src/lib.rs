//! Differential dataflows that keep a plan's result up to date, one for each dynamic table.
//!
//! A [`Dataflow`] promises that after each refresh its output is what the plan would give on all
//! the changes fed so far, whatever the number of workers and however the changes were batched. A row
//! that cannot be evaluated is an error only until it is retracted. State beyond the memory limit goes
//! to files ([`resources`]), and all of it can be built again from storage. Nothing here knows of the
//! catalog, or decides when to refresh.
//!
//! The `handle` speaks to the workers through `protocol`. Each worker reads its share of the changes straight from storage,
//! through the plan's `streaming` part, into the `operators` that `render` has built. It keeps its share of the result in an
//! `output` arrangement, or writes it to a [`Spool`]. Readers take a `snapshot` of that, and joins take an [`IndexView`] of each index
//! that they share. [`Checkpoints`] save the arrangements, so that a restart need not build them again. The
//! [`Workers`] are threads of the server, or of the processes of a [`Cluster`].

#![deny(unsafe_code)]
#![warn(unreachable_pub)]

mod arrangement;
mod backpressure;
mod batch;
mod batch_builder;
mod build_context;
mod checkpoint;
mod chunk;
mod cluster;
mod containers;
mod feeding;
mod halt;
mod handle;
mod inbox;
mod lanes;
mod merger;
mod merging;
mod operators;
mod output;
mod pack;
mod pool;
mod profile;
mod protocol;
mod reader;
mod render;
pub mod resources;
mod rounds;
mod row;
mod runs;
mod snapshot;
mod sort;
mod sorter;
mod spine;
mod spool;
mod streaming;
mod threads;
mod worker;

pub use batch::Size;
pub use build_context::SavedState;
pub use checkpoint::{
    ArrangementSnapshots, CheckpointInput, CheckpointReason, CheckpointRequest, Checkpoints,
};
pub use cluster::{Cluster, Credentials, ProcessStats, serve_as_worker};
pub use handle::{Changes, Dataflow, DataflowSpec, Refreshed};
pub use lanes::Workers;
pub use pool::ProcessShare;
pub use profile::OperatorMetrics;
pub use protocol::{Feed, RefreshContext};
pub use snapshot::{ArrangedRows, Equality, IndexView};
pub use sorter::net;
pub use spool::{Spool, Spooled};
pub use streaming::{Contents, Version};
