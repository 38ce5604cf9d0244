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
    /// The server's own.
    pub own: Arc<Workers>,
    /// `None` once the engine is shutting down.
    started: Mutex<Option<BTreeMap<Id, Arc<Warehouse>>>>,
    /// Of refreshes since the engine started, by the name that they are accounted to.
    cpu_micros: Mutex<BTreeMap<String, u64>>,
    is_dry_run: AtomicBool,
}

/// One version of a warehouse. The next has the same condition, and the same workers unless it has another size.
pub struct Warehouse {
    catalog: Arc<Catalog>,
    pub object: Arc<Object>,
    pub options: WarehouseOptions,
    pub workers: Arc<Workers>,
    batch: Arc<Mutex<Option<Arc<OwnBatchEngine>>>>,
    condition: Arc<Mutex<WarehouseStatus>>,
}

#[derive(Clone, Copy, Default)]
pub struct WarehouseStatus {
    pub suspended_at: Option<Timestamp>,
    pub resumed_at: Option<Timestamp>,
    /// The refreshes that are using it.
    pub running: u64,
    /// On the steady clock.
    idle_since: u64,
    /// Counts ALTER WAREHOUSE ... RESUME, which brings back all its tables and not just those with changes.
    pub(super) wakings: u64,
}

/// Keeps a warehouse from counting as idle.
pub struct Occupancy(Arc<Warehouse>);

/// For FULL refreshes, so that they neither wait for the server's queries nor hold those up.
pub struct OwnBatchEngine {
    pub engine: BatchEngine,
    threads: Option<Runtime>,
}

/// It is there while its warehouse is suspended. Stored as JSON, so its fields keep their names.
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
            own: Arc::new(Workers::new(resources, None, None)),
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
        let id = self.catalog.objects().warehouse_of(table).map(|own| own.id);
        id.filter(|_| !self.is_dry_run.load(Ordering::Relaxed)).map(|id| self.get(id)).transpose()
    }

    pub fn workers<'a>(&'a self, warehouse: Option<&'a Arc<Warehouse>>) -> &'a Arc<Workers> {
        warehouse.map_or(&self.own, |warehouse| &warehouse.workers)
    }

    /// Its latest version.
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
        let condition = match old {
            Some(old) => old.condition.clone(),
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
            condition,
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
        let (resources, size) = (&self.own.resources, &options.size);
        let (usual, limit) = (resources.settings, size.memory_limit.unwrap_or(u64::MAX));
        let settings =
            usual.sized(size.workers.unwrap_or(usual.workers), limit.min(usual.memory_limit), 1);
        Workers::new(resources.part(settings), Some(id), self.cluster(options))
    }

    /// Forgets those that have been dropped.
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
        self.own.stop();
    }
}

impl Warehouse {
    pub fn condition(&self) -> WarehouseStatus {
        *self.condition.lock()
    }

    pub fn is_suspended(&self) -> bool {
        self.condition().suspended_at.is_some()
    }

    /// Resumes it if need be, and if it may be.
    pub fn occupy(self: &Arc<Self>) -> Result<Occupancy> {
        let mut condition = self.condition.lock();
        if condition.suspended_at.is_some() && self.options.stays_suspended {
            let message = format!("{} is suspended, and has AUTO_RESUME = FALSE", self.object);
            let hint = format!("ALTER WAREHOUSE {} RESUME", self.object.path.quoted());
            return Err(Error::new(Code::WrongState, message).with_hint(hint));
        }
        self.set_suspended(&mut condition, false)?;
        condition.running += 1;
        Ok(Occupancy(self.clone()))
    }

    pub fn resume(&self) -> Result<()> {
        let mut condition = self.condition.lock();
        self.set_suspended(&mut condition, false)?;
        (condition.wakings, condition.idle_since) =
            (condition.wakings + 1, self.catalog.store.clock.steady());
        Ok(())
    }

    /// Its tables are yet to be released.
    pub(super) fn suspend(&self) -> Result<()> {
        self.set_suspended(&mut self.condition.lock(), true)
    }

    pub(super) fn suspend_if_idle(&self) -> Result<()> {
        let (mut condition, now) = (self.condition.lock(), self.catalog.store.clock.steady());
        match self.options.auto_suspend {
            Some(idle) if condition.running == 0 && now >= condition.idle_since + micros(idle) => {
                self.set_suspended(&mut condition, true)
            }
            _ => Ok(()),
        }
    }

    fn set_suspended(&self, condition: &mut WarehouseStatus, is_suspended: bool) -> Result<()> {
        if condition.suspended_at.is_some() == is_suspended {
            return Ok(());
        }
        let (mut commit, at) = (Commit::default(), self.catalog.store.now());
        match is_suspended {
            true => commit.put(self.object.id, "", &Suspended { at }),
            false => commit.delete::<Suspended>(self.object.id, ""),
        }
        self.catalog.store.commit(commit)?;
        condition.suspended_at = is_suspended.then_some(at);
        condition.resumed_at = condition.resumed_at.max((!is_suspended).then_some(at));
        Ok(())
    }

    pub fn batch(&self) -> Result<Arc<OwnBatchEngine>> {
        let mut batch = self.batch.lock();
        if let Some(batch) = &*batch {
            return Ok(batch.clone());
        }
        let resources = self.workers.resources.clone();
        let threads = start_threads(resources.settings.workers)?;
        let engine = BatchEngine::new(threads.handle().clone(), resources);
        Ok(batch.insert(Arc::new(OwnBatchEngine { engine, threads: Some(threads) })).clone())
    }
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        let mut condition = self.0.condition.lock();
        (condition.running, condition.idle_since) =
            (condition.running - 1, self.0.catalog.store.clock.steady());
    }
}

impl Drop for OwnBatchEngine {
    fn drop(&mut self) {
        self.threads.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
