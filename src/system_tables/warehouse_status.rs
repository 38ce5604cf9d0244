//! What a warehouse is doing now, for SHOW, DESCRIBE and the metrics.

use std::sync::Arc;

use tidewell_dataflow::ProcessShare;

use crate::catalog::Object;
use crate::context::Context;
use crate::scheduling::Warehouse;

/// A warehouse at one moment.
pub struct WarehouseStatus {
    pub warehouse: Arc<Warehouse>,
    /// One for each process, or none while it has no dataflow.
    pub shares: Vec<ProcessShare>,
    pub error: Option<String>,
    /// Since the server started.
    pub cpu_micros: u64,
}

impl WarehouseStatus {
    pub fn state(&self) -> &'static str {
        match &self.error {
            _ if self.warehouse.is_suspended() => "SUSPENDED",
            Some(_) => "UNAVAILABLE",
            None => "STARTED",
        }
    }

    pub fn state_bytes(&self) -> u64 {
        self.shares.iter().map(|share| share.state.bytes).sum()
    }

    pub fn spilled_bytes(&self, share: &ProcessShare) -> u64 {
        share.vitals.map_or_else(
            || self.warehouse.workers.resources.spilled_bytes(),
            |vitals| vitals.spilled_bytes,
        )
    }

    /// The workers in each process. `None` if WORKERS is not set and no worker process has reported yet.
    pub fn workers(&self) -> Option<u64> {
        let Warehouse { options, workers, .. } = &*self.warehouse;
        let local = options.size.addresses.is_empty().then_some(workers.resources.settings.workers);
        self.shares
            .first()
            .map(|share| share.workers)
            .or(options.size.workers)
            .or(local)
            .map(|count| count as u64)
    }
}

pub fn status_of(context: &Context, object: &Object) -> Option<WarehouseStatus> {
    let (warehouses, name) = (&context.services.refresher.warehouses, object.path.name());
    let warehouse = warehouses.get(object.id).ok()?;
    Some(WarehouseStatus {
        shares: warehouse.workers.shares(),
        error: warehouse.workers.fault().map(|error| error.to_string()),
        cpu_micros: warehouses.cpu_micros(name)
            + context.services.query_log.statements.cpu_micros(name),
        warehouse,
    })
}
