//! Workers in other processes.
//!
//! The server has a [`link`] to each process, over which go the commands that it would give its own threads.
//! There a [`host`] accepts it, and a [`relay`] hands the commands on. Among themselves the processes are a timely
//! cluster, whose connections are a [`mesh`]. Every connection is a [`wire`], and carries [`messages`].
//!
//! A process keeps nothing beyond a connection. If any is lost, all of them drop what they had, and the server
//! builds it again from its checkpoints and logs.

mod host;
mod link;
mod mesh;
mod messages;
mod relay;
mod wire;

use std::sync::Arc;

pub use host::serve_as_worker;
pub(crate) use link::Link;
pub use messages::ProcessStats;
use messages::{Hello, Offer, Start};
use tidewell_sql::statement::WarehouseSize;
use tidewell_storage::BucketAccess;
use tidewell_types::{Error, Result};
pub use wire::Credentials;
use wire::{Wire, WireError};

use super::halt::LaneCancellation;
use crate::resources::{Resources, Settings};

/// The processes of a warehouse.
#[derive(Clone)]
pub struct Cluster {
    pub size: WarehouseSize,
    pub bucket: Option<BucketAccess>,
    /// Identifies this build, which every process must be running.
    pub build: &'static str,
}

impl Cluster {
    /// Fails if a process refuses this server. Returns an error for each that is unreachable.
    pub fn check(&self) -> Result<Vec<Error>> {
        let mut absent = Vec::new();
        for (outcome, address) in self.dial(rand::random())?.into_iter().zip(&self.size.addresses) {
            match outcome {
                Ok(_) => {}
                Err(cause @ WireError::Io(_)) => absent.push(cause.into_dial_error(address)),
                Err(refusal) => return Err(refusal.into_dial_error(address)),
            }
        }
        Ok(absent)
    }

    /// Starts a timely instance on the processes. Returns a link to each, and their common
    /// settings.
    pub(super) fn start(
        &self,
        resources: &Arc<Resources>,
        cancellation: &LaneCancellation,
    ) -> Result<(Vec<Link>, Settings)> {
        let addresses = &self.size.addresses;
        let dialled = self.dial(rand::random())?.into_iter().zip(addresses);
        let dialled = dialled
            .map(|(outcome, address)| outcome.map_err(|cause| cause.into_dial_error(address)));
        let (wires, offers): (Vec<Wire>, Vec<Offer>) = dialled.collect::<Result<_>>()?;
        // Timely needs the same number of workers in every process, and each gets an equal share of
        // the state.
        let workers =
            self.size.workers.or(offers.iter().map(|offer| offer.workers).min()).unwrap_or(1);
        let limits = offers.iter().map(|offer| offer.memory_limit).chain(self.size.memory_limit);
        let memory_limit = limits.min().unwrap_or_default();
        let start = Start {
            addresses: addresses.clone(),
            workers,
            memory_limit,
            bucket: self.bucket.clone(),
        };
        let link = |(wire, address): (Wire, &String)| {
            Link::open(wire, address, &start, resources, cancellation)
                .inspect_err(|error| cancellation.fail(error.clone()))
        };
        let links = wires.into_iter().zip(addresses).map(link).collect::<Result<_>>()?;
        Ok((links, resources.settings.sized(workers, memory_limit, addresses.len())))
    }

    /// Dials every process in parallel, so that the unreachable ones share one timeout.
    fn dial(&self, lane: u128) -> Result<Vec<Result<(Wire, Offer), WireError>>> {
        let credentials = &Credentials::from_environment(self.build)?;
        let dial = |process, address: &str| {
            let mut wire = Wire::dial(address, credentials)?;
            wire.outbound.send(&Hello::Server { lane, process })?;
            let offer = wire.inbound.receive()?.0;
            Ok((wire, offer))
        };
        std::thread::scope(|scope| {
            let spawn = |process: usize| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, move || dial(process, &self.size.addresses[process]))
            };
            let threads = (0..self.size.addresses.len()).map(spawn).collect::<Result<Vec<_>, _>>();
            let threads = threads.map_err(tidewell_storage::background::no_thread)?;
            Ok(threads
                .into_iter()
                .map(|thread| thread.join().expect("dialling does not panic"))
                .collect())
        })
    }
}
