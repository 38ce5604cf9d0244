//! Opens, starts and stops the parts of an engine, which all its sessions share.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tidewell_dataflow::CheckpointReason;
use tidewell_dataflow::resources::{Resources, Settings, lower_priority, watch_memory};
use tidewell_storage::KeySource;
use tidewell_storage::activity::Activity;
use tidewell_storage::background::{Background, warn_seldom, with_deep_stack};
use tidewell_storage::clock::Clock;
use tidewell_types::Result;
use tokio::runtime::Runtime;

use super::edges::KnownEdges;
use super::login::Logins;
use super::open_batches::OpenBatches;
use super::parking::ParkedTransactions;
use super::pass::Passes;
use super::plans::Plans;
use super::query_log::QueryLog;
use super::temporary::Leases;
use super::upkeep::Upkeep;
use crate::catalog::{Catalog, DAY_MICROS, instant};
use crate::ingest::{Pipes, end_sessions, release_claims, remove_unfinished_uploads};
use crate::query::start_threads;
use crate::scheduling::{Refresher, Scheduler};
use crate::sinks::Sinks;
use crate::tasks::Tasks;
use crate::writing::Writing;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How often the slot of a pipe that is gone is tried again.
const RELEASE_INTERVAL: Duration = Duration::from_secs(5);
/// How long the last checkpoints may hold up a close.
const CLOSING_PATIENCE: Duration = Duration::from_secs(8);

pub struct Services {
    pub catalog: Arc<Catalog>,
    pub refresher: Arc<Refresher>,
    pub pipes: Pipes,
    pub sinks: Sinks,
    pub query_log: Arc<QueryLog>,
    pub upkeep: Arc<Upkeep>,
    pub writing: Arc<Writing>,
    pub parked: Arc<ParkedTransactions>,
    pub leases: Arc<Leases>,
    pub tasks: Arc<Tasks>,
    pub open_batches: Arc<OpenBatches>,
    pub logins: Logins,
    pub passes: Arc<Passes>,
    pub edges: KnownEdges,
    pub plans: Plans,
    pub threads: usize,
    /// The parent of every client's activity. Failing it fails all their statements.
    pub clients: Arc<Activity>,
    /// It is the scratch engine of a dry run, so it must load nothing and call nobody.
    pub is_dry_run: bool,
    pub started_at: tidewell_storage::Timestamp,
    background: Vec<Background>,
    runtime: Option<Runtime>,
}

impl Services {
    /// Nothing happens by itself until these are `started`.
    pub fn open(
        directory: &Path,
        key: &KeySource,
        settings: Settings,
        clock: Clock,
    ) -> Result<Self> {
        let (catalog, threads) =
            (Arc::new(Catalog::open(directory, key, clock)?), settings.workers);
        let resources = Arc::new(Resources::new(settings, catalog.store.path().join("scratch")));
        drop(std::fs::remove_dir_all(&resources.scratch));
        remove_unfinished_uploads(&catalog.store);
        tidewell_connectors::choose_tls_provider();
        let query_log = Arc::new(QueryLog::open(&catalog.store)?);
        let runtime = start_threads(threads)?;
        let refresher = Arc::new(with_deep_stack(|| {
            Refresher::new(catalog.clone(), runtime.handle().clone(), resources)
        }));
        let writing = Arc::new(Writing::new(catalog.clone(), settings.memory_limit));
        let tasks = Arc::new(Tasks::open(catalog.clone())?);
        Ok(Self {
            open_batches: Arc::default(),
            clients: Arc::default(),
            logins: Logins::default(),
            passes: Arc::default(),
            is_dry_run: false,
            started_at: catalog.store.now(),
            edges: KnownEdges::default(),
            plans: Plans::default(),
            pipes: Pipes::new(catalog.clone(), refresher.clone(), writing.clone(), threads),
            sinks: Sinks::new(catalog.clone(), refresher.clone()),
            upkeep: Arc::new(Upkeep::new(
                catalog.clone(),
                refresher.clone(),
                query_log.clone(),
                writing.clone(),
                tasks.history.clone(),
            )),
            tasks,
            parked: Arc::default(),
            leases: Arc::default(),
            writing,
            background: Vec::new(),
            runtime: Some(runtime),
            catalog,
            refresher,
            query_log,
            threads,
        })
    }

    pub fn for_dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self.refresher.warehouses.enter_dry_run();
        self
    }

    pub fn started(mut self) -> Result<Self> {
        if self.started_at > self.catalog.store.clock.wall() + DAY_MICROS {
            tracing::warn!(
                "the timeline is at {}, far ahead of the clock; if the clock is right, stop the server \
                 and run `tidewell rewind`",
                instant(self.started_at)
            );
        }
        let (refresher, query_log) = (self.refresher.clone(), self.query_log.clone());
        let [storage, history, indexes, checkpoints, warehouses] =
            [(); 5].map(|()| self.upkeep.clone());
        let open_batches = self.open_batches.clone();
        let interval = refresher
            .resources()
            .settings
            .checkpoint_interval
            .clamp(UPKEEP_INTERVAL / 10, UPKEEP_INTERVAL);
        let (parked, clock) = (self.parked.clone(), self.catalog.store.clock.clone());
        let catalog = self.catalog.clone();
        let (passes, definitions) = (self.passes.clone(), self.catalog.clone());
        let (leases, leased, editor) =
            (self.leases.clone(), self.catalog.clone(), self.refresher.clone());
        let writing = self.writing.clone();
        self.background = vec![
            Scheduler::new(self.refresher.clone()).spawn()?,
            Background::spawn("upkeep", move |stop| {
                while stop.sleep(UPKEEP_INTERVAL) {
                    leases.purge_ended(&leased, &editor);
                    storage.tend_storage(&|| stop.is_requested());
                }
            })?,
            Background::spawn("keys", move |stop| {
                while stop.sleep(UPKEEP_INTERVAL) {
                    writing.tend_indexes(&|| stop.check());
                }
                writing.save_indexes();
            })?,
            Background::spawn("indexes", move |stop| {
                indexes.tend_indexes();
                while stop.sleep(UPKEEP_INTERVAL) {
                    indexes.tend_indexes();
                }
            })?,
            Background::spawn("sources", move |stop| {
                while stop.sleep(RELEASE_INTERVAL) {
                    let is_cancelled = &|| stop.is_requested();
                    let slots = release_claims(&catalog, |_| true, is_cancelled);
                    if let Err(error) = slots.and(end_sessions(&catalog, |_| true, is_cancelled)) {
                        warn_seldom(error.to_string());
                    }
                }
            })?,
            Background::spawn("memory", move |stop| {
                let running = || {
                    let refreshes = refresher.running().into_iter().map(|(_, activity)| activity);
                    let all = refreshes.chain(query_log.statements.activities());
                    let busy = all.filter(|activity| activity.is_busy());
                    busy.map(|activity| (activity.age(), activity)).collect()
                };
                watch_memory(refresher.resources(), running, &stop)
            })?,
            Background::spawn("warehouses", move |stop| {
                while stop.sleep(UPKEEP_INTERVAL) {
                    warehouses.tend_warehouses(&|| stop.check());
                }
            })?,
            Background::spawn("checkpoints", move |stop| {
                lower_priority();
                while stop.sleep(interval) {
                    checkpoints.save_checkpoints(CheckpointReason::Interval, &|| stop.check());
                }
            })?,
            Background::spawn("history", move |stop| {
                while stop.sleep(UPKEEP_INTERVAL) {
                    passes.review(&definitions);
                    parked.roll_back_abandoned(clock.steady());
                    open_batches.forget_abandoned(clock.steady());
                    history.store_history(false);
                }
            })?,
        ];
        self.pipes.reconcile()?;
        self.sinks.reconcile()?;
        Ok(self)
    }
}

/// Waits for every thread, so that the data directory is free afterwards.
impl Drop for Services {
    fn drop(&mut self) {
        self.catalog.store.close();
        self.pipes.stop();
        self.sinks.stop();
        self.background.iter_mut().for_each(Background::signal);
        if !self.background.is_empty() {
            let deadline = Activity::with_timeout(&Arc::default(), CLOSING_PATIENCE);
            with_deep_stack(|| {
                self.upkeep.save_checkpoints(CheckpointReason::Closing, &|| deadline.check())
            });
        }
        self.refresher.stop();
        self.background.clear();
        // A runtime may not be dropped inside another, and the caller might be in one.
        let runtime = self.runtime.take();
        std::thread::scope(|scope| drop(scope.spawn(|| drop(runtime))));
        self.upkeep.store_history(true);
        let objects = self.catalog.objects();
        if let Err(error) = objects.counters.settle(&objects) {
            tracing::warn!(%error, "sequences will skip some values");
        }
    }
}
