//! The parts of a running engine, which all its sessions share.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use crate::STACK_BYTES;
use crate::background::{Background, Stop};
use crate::catalog::{Catalog, REJECTED_RECORDS};
use crate::claims::Claims;
use crate::error::{Code, Error, Result, contain_panic};
use crate::ingest::{KEY_LIFETIME, KeyedAppend, Pipes, rejected_columns};
use crate::query::BatchEngine;
use crate::scheduling::{Refresher, start_scheduler};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(1);

pub struct Services {
    pub catalog: Arc<Catalog>,
    pub refresher: Arc<Refresher>,
    pub pipes: Pipes,
    /// Taken by statements that decide what to write from what a table or its history holds.
    pub writers: Claims,
    pub threads: usize,
    background: Vec<Background>,
    runtime: Option<Runtime>,
}

impl Services {
    pub fn start(directory: &Path, threads: usize) -> Result<Self> {
        let catalog = Arc::new(Catalog::open(directory)?);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("engine")
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build()
            .map_err(|cause| Error::new(Code::Io, format!("cannot start threads: {cause}")))?;
        let batch = BatchEngine::new(runtime.handle().clone(), threads);
        let refresher =
            Arc::new(crate::with_deep_stack(|| Refresher::new(catalog.clone(), batch, threads))?);
        let upkeep = (catalog.clone(), refresher.clone());
        let services = Self {
            pipes: Pipes::new(catalog.clone(), threads),
            writers: Claims::default(),
            background: vec![
                start_scheduler(refresher.clone(), runtime.handle().clone())?,
                Background::spawn("upkeep", move |stop| keep_up(&upkeep.0, &upkeep.1, &stop))?,
            ],
            runtime: Some(runtime),
            catalog,
            refresher,
            threads,
        };
        services.pipes.reconcile()?;
        Ok(services)
    }
}

/// Waits for every thread, so that the data directory is free afterwards.
impl Drop for Services {
    fn drop(&mut self) {
        self.pipes.stop();
        self.background.clear();
        self.refresher.stop();
        // A runtime may not be dropped inside another, and the caller might be in one.
        let runtime = self.runtime.take();
        std::thread::scope(|scope| drop(scope.spawn(|| drop(runtime))));
    }
}

fn keep_up(catalog: &Catalog, refresher: &Refresher, stop: &Stop) {
    let (store, mut expired) = (&catalog.store, Instant::now());
    while stop.sleep(UPKEEP_INTERVAL) {
        let (now, holds, objects) = (store.now(), refresher.holds(), catalog.objects());
        let tables = objects.iter().filter_map(|object| {
            Some((object.id, object.columns()?.layout(), object.as_dynamic_table().is_none()))
        });
        let rejected = (REJECTED_RECORDS, rejected_columns().layout(), true);
        for (id, layout, has_row_ids) in
            tables.chain([rejected]).take_while(|_| !stop.is_requested())
        {
            let since = holds.get(&id).map_or(now, |held| now.min(*held));
            match contain_panic(|| store.compact(id, &layout, has_row_ids, since)) {
                Err(error) if error.code() != Code::Conflict => {
                    tracing::warn!("cannot compact: {error}")
                }
                _ => {}
            }
        }
        if expired.elapsed() > EXPIRY_INTERVAL {
            expired = Instant::now();
            let cutoff = now.saturating_sub(KEY_LIFETIME.as_micros() as u64);
            if let Err(error) = store.expire_records::<KeyedAppend>(cutoff) {
                tracing::warn!("cannot expire idempotency keys: {error}");
            }
        }
    }
}
