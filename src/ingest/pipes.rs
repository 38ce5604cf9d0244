//! Runs a thread for each pipe in the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::copy::{BoundCopy, Source};
use super::file_pipe::{FileHistory, Occasion};
use super::files::FileLoader;
use super::kafka_pipe;
use super::load::Tally;
use crate::background::{Background, Stop};
use crate::catalog::{Catalog, Definition, Object, Path, State};
use crate::error::{Code, Error, Result, contain_panic};
use crate::storage::{Commit, Id, Timestamp};
use crate::writing::Writing;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A pipe that loads only on request has no thread.
type Running = (Arc<Pipe>, Option<Background>);

pub struct Pipes {
    catalog: Arc<Catalog>,
    writing: Arc<Writing>,
    threads: usize,
    running: Mutex<BTreeMap<Id, Running>>,
    /// Held while pipes are stopped and started, which takes too long to hold `running` for.
    changing: Mutex<()>,
}

pub struct Pipe {
    pub object: Arc<Object>,
    pub status: Mutex<PipeStatus>,
    catalog: Arc<Catalog>,
    writing: Arc<Writing>,
    threads: usize,
    /// `None` once the pipe has been dropped or replaced.
    files: Mutex<Option<FileHistory>>,
}

/// Counts are since the pipe last started.
#[derive(Clone, Default)]
pub struct PipeStatus {
    pub rows_loaded: u64,
    pub records_rejected: u64,
    pub last_loaded_at: Option<Timestamp>,
    pub last_rejection: Option<String>,
    /// Files or messages that are waiting.
    pub backlog: Option<u64>,
    /// When the oldest of those arrived.
    pub waiting_since: Option<Timestamp>,
    /// How long the oldest record of the last load had waited, in microseconds.
    pub last_delay: Option<u64>,
    /// A topic's starting offsets are stored.
    pub is_connected: bool,
    /// Why the pipe cannot go on for now.
    pub error: Option<Error>,
}

impl Pipes {
    pub fn new(catalog: Arc<Catalog>, writing: Arc<Writing>, threads: usize) -> Self {
        Self { catalog, writing, threads, running: Mutex::default(), changing: Mutex::default() }
    }

    /// Makes the running pipes those of the catalog. A pipe's old version has made its last commit
    /// before the new one reads their shared history.
    pub fn reconcile(&self) -> Result<()> {
        let _changing = self.changing.lock();
        let objects = self.catalog.objects();
        self.stop_where(|pipe| objects.by_id(pipe.id).is_none_or(|now| !Arc::ptr_eq(now, pipe)));
        for object in objects.iter() {
            let Definition::Pipe { auto_ingest, .. } = object.definition else { continue };
            if self.running.lock().contains_key(&object.id) {
                continue;
            }
            let pipe = Arc::new(Pipe {
                object: object.clone(),
                status: Mutex::default(),
                catalog: self.catalog.clone(),
                writing: self.writing.clone(),
                threads: self.threads,
                files: Mutex::new(Some(FileHistory::default())),
            });
            let own = pipe.clone();
            let thread = auto_ingest.then(|| Background::spawn("pipe", move |stop| own.run(&stop)));
            self.running.lock().insert(object.id, (pipe, thread.transpose()?));
        }
        Ok(())
    }

    pub fn stop(&self) {
        let _changing = self.changing.lock();
        self.stop_where(|_| true);
    }

    fn stop_where(&self, is_stale: impl Fn(&Arc<Object>) -> bool) {
        let mut stale: Vec<_> =
            self.running.lock().extract_if(.., |_, (pipe, _)| is_stale(&pipe.object)).collect();
        stale.iter_mut().flat_map(|(_, (_, thread))| thread).for_each(Background::signal);
        for (_, (pipe, thread)) in stale {
            drop(thread);
            *pipe.files.lock() = None;
        }
    }

    /// Each pipe, with the table that it loads.
    pub fn targets(&self, state: &State) -> Vec<(Arc<Object>, Id)> {
        let target = |pipe: &Arc<Object>| {
            let Definition::Pipe { copy, .. } = &pipe.definition else { return None };
            let name = tidewell_sql::parse::copy(&copy.text)
                .ok()?
                .table
                .as_object(&copy.written_in)
                .ok()?;
            Some((pipe.clone(), state.objects.get(&Path::Relation(name))?.id))
        };
        state.objects.iter().filter_map(target).collect()
    }

    pub fn status(&self, pipe: Id) -> PipeStatus {
        self.running
            .lock()
            .get(&pipe)
            .map(|(pipe, _)| pipe.status.lock().clone())
            .unwrap_or_default()
    }

    /// Waits for a Kafka pipe to fix where it starts, so that it gets every message sent after.
    pub fn await_connection(&self, pipe: Id) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < CONNECT_PATIENCE {
            match self.status(pipe) {
                PipeStatus { is_connected: true, .. } => return Ok(()),
                PipeStatus { error: Some(error), .. } => return Err(error),
                _ => std::thread::sleep(POLL_INTERVAL / 10),
            }
        }
        Err(Error::new(Code::Io, "the brokers have not answered"))
    }

    /// Loads the files that a pipe has not loaded, and returns when it has.
    pub fn refresh(&self, pipe: Id) -> Result<()> {
        let changing = self.changing.lock();
        let pipe =
            self.running.lock().get(&pipe).map(|(pipe, _)| pipe.clone()).ok_or_else(replaced)?;
        drop(changing);
        let outcome = pipe.load(Occasion::Request, &|| false);
        pipe.note(&outcome);
        outcome
    }
}

fn replaced() -> Error {
    Error::new(Code::Conflict, "the pipe was dropped or replaced meanwhile")
}

impl Pipe {
    fn run(&self, stop: &Stop) {
        loop {
            let (started, rows_before) = (Instant::now(), self.status.lock().rows_loaded);
            let outcome = contain_panic(|| self.load(Occasion::Watching, &|| stop.is_requested()));
            self.note(&outcome);
            let pause = match outcome {
                Err(_) => RETRY_INTERVAL,
                Ok(()) if self.status.lock().rows_loaded > rows_before => Duration::ZERO,
                // Listing a large directory is held to a fifth of a core.
                Ok(()) => (started.elapsed() * 4).clamp(POLL_INTERVAL, RETRY_INTERVAL * 4),
            };
            if !stop.sleep(pause) {
                return;
            }
        }
    }

    fn load(&self, occasion: Occasion, is_stopping: &dyn Fn() -> bool) -> Result<()> {
        let (state, store) = (self.catalog.state(), &self.catalog.store);
        let copy = &BoundCopy::of_pipe(&state, &self.object).map_err(|e| e.within(&self.object))?;
        let table = state.objects.by_id(copy.target.table.id).cloned();
        drop(state);
        match (&copy.source, occasion) {
            (Source::Files(directory, selection), _) => {
                let loader = FileLoader {
                    store,
                    copy,
                    directory,
                    pipe: Some(&self.object),
                    threads: self.threads,
                };
                let mut history = self.files.lock();
                history.as_mut().ok_or_else(replaced)?.catch_up(
                    self,
                    (&loader, selection),
                    occasion,
                    is_stopping,
                )
            }
            (Source::Kafka(config), Occasion::Watching) => {
                let path = Path::Relation(copy.target.table.name.clone());
                let is_same =
                    |now: &Arc<Object>| table.as_ref().is_some_and(|then| now.reads_same_as(then));
                let is_outdated =
                    || is_stopping() || !self.catalog.objects().get(&path).is_some_and(is_same);
                kafka_pipe::follow(self, store, (copy, config), &is_outdated)
            }
            (Source::Kafka(_), Occasion::Request) => Ok(()),
        }
    }

    fn note(&self, outcome: &Result<()>) {
        let mut status = self.status.lock();
        if let Err(error) = outcome
            && status.error.as_ref().map(Error::message) != Some(error.message())
        {
            tracing::warn!("{} is waiting: {error}", self.object);
        }
        status.error = outcome.clone().err();
    }

    /// It may have to wait for a transaction, and gives up if `is_stopping`.
    pub(super) fn commit(
        &self,
        table: Id,
        commit: Commit,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Timestamp> {
        self.writing
            .commit_upserts(table, commit, &|| if is_stopping() { Err(replaced()) } else { Ok(()) })
    }

    pub(super) fn count(&self, tally: &Tally, time: Timestamp) {
        let mut status = self.status.lock();
        status.rows_loaded += tally.loaded;
        status.records_rejected += tally.rejected;
        if tally.loaded > 0 {
            status.last_loaded_at = Some(time);
        }
        if let Some(first) = &tally.first_error {
            let text = [Some(first), tally.skipped.as_ref()]
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join("; ");
            tracing::warn!("{} rejected {} records: {text}", self.object, tally.rejected);
            status.last_rejection = Some(text);
        }
    }
}
