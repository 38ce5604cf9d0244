//! What each warehouse has while the engine runs: its workers, whether it is suspended, and what it has cost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidewell_dataflow::resources::Resources;
use tidewell_dataflow::{Cluster, Workers};
use tidewell_sql::statement::WarehouseOptions;
use tidewell_storage::clock::micros;
use tidewell_storage::{Commit, Id, Record, Timestamp};
use tidewell_types::{Code, Error, Result};
use tokio::runtime::Runtime;

use crate::catalog::{Catalog, Object};
use crate::query::{BatchEngine, start_threads};

pub struct Warehouses {
    catalog: Arc<Catalog>,
    /// The server's own workers, for the tables that have no warehouse.
    pub default_workers: Arc<Workers>,
    /// `None` once the engine is shutting down.
    started: Mutex<Option<BTreeMap<Id, Arc<Warehouse>>>>,
    /// The processor time of refreshes since the engine started, by warehouse name.
    cpu_micros: Mutex<BTreeMap<String, u64>>,
    is_dry_run: AtomicBool,
}

/// One version of a warehouse. The next version shares its status, and its workers too unless the
/// size changed.
pub struct Warehouse {
    catalog: Arc<Catalog>,
    pub object: Arc<Object>,
    pub options: WarehouseOptions,
    pub workers: Arc<Workers>,
    batch: Arc<Mutex<Option<Arc<WarehouseBatchEngine>>>>,
    status: Arc<Mutex<WarehouseStatus>>,
}

#[derive(Clone, Copy, Default)]
pub struct WarehouseStatus {
    pub suspended_at: Option<Timestamp>,
    pub resumed_at: Option<Timestamp>,
    /// How many refreshes are using it.
    pub running: u64,
    /// On the steady clock.
    idle_since: u64,
    /// Counts ALTER WAREHOUSE ... RESUME, which brings back all its tables and not just those with changes.
    pub(super) resume_count: u64,
}

/// Keeps a warehouse from counting as idle.
pub struct WarehouseLease(Arc<Warehouse>);

/// A warehouse's engine for FULL refreshes, so that they neither wait for the server's queries nor
/// hold those up.
pub struct WarehouseBatchEngine {
    pub engine: BatchEngine,
    threads: Option<Runtime>,
}

/// A record that exists while its warehouse is suspended. It is stored as JSON, so its fields keep
/// their names.
#[derive(Serialize, Deserialize)]
struct Suspended {
    at: Timestamp,
}

impl Record for Suspended {
    const KIND: &str = "warehouse_suspension";
}

impl Warehouses {
    pub fn new(catalog: Arc<Catalog>, resources: Arc<Resources>) -> Self {
        Self {
            catalog,
            default_workers: Arc::new(Workers::new(resources, None, None)),
            started: Mutex::new(Some(BTreeMap::new())),
            cpu_micros: Mutex::default(),
            is_dry_run: AtomicBool::new(false),
        }
    }

    /// Runs every table on the server's own workers, so that no other process is called.
    pub fn enter_dry_run(&self) {
        self.is_dry_run.store(true, Ordering::Relaxed);
    }

    /// Where a dynamic table is to run now; `None` for the server's own workers.
    pub fn of(&self, table: &Object) -> Result<Option<Arc<Warehouse>>> {
        let id = self.catalog.objects().warehouse_of(table).map(|warehouse| warehouse.id);
        id.filter(|_| !self.is_dry_run.load(Ordering::Relaxed)).map(|id| self.get(id)).transpose()
    }

    pub fn workers<'a>(&'a self, warehouse: Option<&'a Arc<Warehouse>>) -> &'a Arc<Workers> {
        warehouse.map_or(&self.default_workers, |warehouse| &warehouse.workers)
    }

    /// The latest version of a warehouse.
    pub fn get(&self, id: Id) -> Result<Arc<Warehouse>> {
        let gone = || Error::new(Code::Conflict, "the warehouse was dropped meanwhile");
        let (object, mut all) = (self.catalog.objects().by_id(id).cloned(), self.started.lock());
        let (object, all) =
            (object.ok_or_else(gone)?, all.as_mut().ok_or_else(Error::shutting_down)?);
        let old = all.get(&id);
        if let Some(known) = old.filter(|old| {
            Arc::ptr_eq(&old.object, &object) || old.object.altered_at > object.altered_at
        }) {
            return Ok(known.clone());
        }
        let (options, store) = (object.warehouse_options()?, &self.catalog.store);
        let status = match old {
            Some(old) => old.status.clone(),
            None => Arc::new(Mutex::new(WarehouseStatus {
                suspended_at: store.record(id, "")?.map(|Suspended { at }| at),
                idle_since: store.clock.steady(),
                ..WarehouseStatus::default()
            })),
        };
        let (workers, batch) = match old.filter(|old| old.options.size == options.size) {
            Some(old) => (old.workers.clone(), old.batch.clone()),
            None => (Arc::new(self.new_workers(id, &options)), Arc::default()),
        };
        let new = Arc::new(Warehouse {
            catalog: self.catalog.clone(),
            object,
            options,
            workers,
            batch,
            status,
        });
        all.insert(id, new.clone());
        Ok(new)
    }

    pub fn cluster(&self, options: &WarehouseOptions) -> Option<Cluster> {
        let cluster = || Cluster {
            size: options.size.clone(),
            bucket: self.catalog.store.bucket(),
            build: crate::build::identity(),
        };
        (!options.size.addresses.is_empty()).then(cluster)
    }

    fn new_workers(&self, id: Id, options: &WarehouseOptions) -> Workers {
        let (resources, size) = (&self.default_workers.resources, &options.size);
        let (usual, limit) = (resources.settings, size.memory_limit.unwrap_or(u64::MAX));
        let settings =
            usual.sized(size.workers.unwrap_or(usual.workers), limit.min(usual.memory_limit), 1);
        Workers::new(resources.part(settings), Some(id), self.cluster(options))
    }

    /// Returns every warehouse, and forgets those that have been dropped.
    pub fn all(&self) -> Vec<Arc<Warehouse>> {
        let known: Vec<Id> = self.started.lock().iter().flat_map(BTreeMap::keys).copied().collect();
        let objects = self.catalog.objects();
        for id in known.into_iter().filter(|id| objects.by_id(*id).is_none()) {
            let _gone = self.started.lock().as_mut().and_then(|all| all.remove(&id));
        }
        objects.warehouses().filter_map(|object| self.get(object.id).ok()).collect()
    }

    pub fn charge(&self, name: &str, cpu_micros: u64) {
        *self.cpu_micros.lock().entry(name.to_owned()).or_default() += cpu_micros;
    }

    pub fn cpu_micros(&self, name: &str) -> u64 {
        self.cpu_micros.lock().get(name).copied().unwrap_or(0)
    }

    pub fn stop(&self) {
        let started = self.started.lock().take();
        started.iter().flat_map(BTreeMap::values).for_each(|warehouse| warehouse.workers.stop());
        self.default_workers.stop();
    }
}

impl Warehouse {
    pub fn condition(&self) -> WarehouseStatus {
        *self.status.lock()
    }

    pub fn is_suspended(&self) -> bool {
        self.condition().suspended_at.is_some()
    }

    /// Marks the warehouse as in use. A suspended one is resumed, unless AUTO_RESUME is off.
    pub fn occupy(self: &Arc<Self>) -> Result<WarehouseLease> {
        let mut status = self.status.lock();
        if status.suspended_at.is_some() && self.options.stays_suspended {
            let message = format!("{} is suspended, and has AUTO_RESUME = FALSE", self.object);
            let hint = format!("ALTER WAREHOUSE {} RESUME", self.object.path.quoted());
            return Err(Error::new(Code::WrongState, message).with_hint(hint));
        }
        self.set_suspended(&mut status, false)?;
        status.running += 1;
        Ok(WarehouseLease(self.clone()))
    }

    pub fn resume(&self) -> Result<()> {
        let mut status = self.status.lock();
        self.set_suspended(&mut status, false)?;
        (status.resume_count, status.idle_since) =
            (status.resume_count + 1, self.catalog.store.clock.steady());
        Ok(())
    }

    /// Only marks it as suspended. The caller releases its tables' dataflows.
    pub(super) fn suspend(&self) -> Result<()> {
        self.set_suspended(&mut self.status.lock(), true)
    }

    pub(super) fn suspend_if_idle(&self) -> Result<()> {
        let (mut status, now) = (self.status.lock(), self.catalog.store.clock.steady());
        match self.options.auto_suspend {
            Some(idle) if status.running == 0 && now >= status.idle_since + micros(idle) => {
                self.set_suspended(&mut status, true)
            }
            _ => Ok(()),
        }
    }

    fn set_suspended(&self, status: &mut WarehouseStatus, is_suspended: bool) -> Result<()> {
        if status.suspended_at.is_some() == is_suspended {
            return Ok(());
        }
        let (mut commit, at) = (Commit::default(), self.catalog.store.now());
        match is_suspended {
            true => commit.put(self.object.id, "", &Suspended { at }),
            false => commit.delete::<Suspended>(self.object.id, ""),
        }
        self.catalog.store.commit(commit)?;
        status.suspended_at = is_suspended.then_some(at);
        status.resumed_at = status.resumed_at.max((!is_suspended).then_some(at));
        Ok(())
    }

    pub fn batch(&self) -> Result<Arc<WarehouseBatchEngine>> {
        let mut batch = self.batch.lock();
        if let Some(batch) = &*batch {
            return Ok(batch.clone());
        }
        let resources = self.workers.resources.clone();
        let threads = start_threads(resources.settings.workers)?;
        let engine = BatchEngine::new(threads.handle().clone(), resources);
        Ok(batch.insert(Arc::new(WarehouseBatchEngine { engine, threads: Some(threads) })).clone())
    }
}

impl Drop for WarehouseLease {
    fn drop(&mut self) {
        let mut status = self.0.status.lock();
        (status.running, status.idle_since) =
            (status.running - 1, self.0.catalog.store.clock.steady());
    }
}

impl Drop for WarehouseBatchEngine {
    fn drop(&mut self) {
        self.threads.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
