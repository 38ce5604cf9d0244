//! What the benchmarks share: an engine to throw away, threads, and the check of a result.

use std::path::Path;
use std::time::Instant;

use datafusion::common::hash_utils::create_hashes_with_hasher;
use tempfile::TempDir;
use tidewell_dataflow::resources::Resident;
use tidewell_types::Error;

use crate::cli::Failure;
use crate::engine::Engine;
use crate::response::Response;
use crate::session::Session;

/// An engine in a temporary directory.
pub struct ScratchEngine {
    /// An administrator's session.
    pub session: Session,
    /// For more sessions, or a server.
    pub engine: Engine,
    directory: TempDir,
}

/// How many rows a result has, and the sum of their hashes, which is the same in any order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fingerprint {
    rows: u64,
    sum: u64,
}

impl Fingerprint {
    pub(super) fn of(response: Response) -> Result<Self, Error> {
        let mut whole = Self::default();
        for batch in response.batches {
            let batch = batch?;
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes_with_hasher(
                batch.columns(),
                &foldhash::quality::FixedState::default(),
                &mut hashes,
            )?;
            whole.rows += hashes.len() as u64;
            whole.sum = hashes.into_iter().fold(whole.sum, u64::wrapping_add);
        }
        Ok(whole)
    }
}

impl ScratchEngine {
    /// Opens an empty engine, whose files are deleted when it is dropped.
    pub fn new() -> Result<Self, Failure> {
        let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
        let engine = Engine::open(directory.path().join("data"))?;
        Ok(Self { session: engine.session(), engine, directory })
    }

    /// The temporary directory. The engine's files are in its folder `data`.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Runs a script to the end of its last row, and gives the seconds that it took.
    pub fn run(&mut self, script: &str) -> Result<f64, Failure> {
        let started = Instant::now();
        self.session.run(script, &[], |response, _| response.drain().map(drop))?;
        Ok(started.elapsed().as_secs_f64())
    }

    /// The first cell of a script's last result.
    pub fn number(&mut self, script: &str) -> Result<f64, Failure> {
        let cell = self
            .session
            .execute(script)?
            .pop()
            .and_then(|last| last.rows.into_iter().flatten().next())
            .flatten();
        cell.unwrap_or_default()
            .parse()
            .map_err(|_| Failure::new(format!("{script} gave no number")))
    }

    /// Runs a query without keeping its rows.
    pub fn fingerprint(&mut self, query: &str) -> Result<Fingerprint, Failure> {
        let mut found = Fingerprint::default();
        self.session.run(query, &[], |response, _| {
            Fingerprint::of(response).map(|result| found = result)
        })?;
        Ok(found)
    }

    /// Fails unless a dynamic table equals its query in the batch engine. Gives its row count.
    pub fn check(&mut self, table: &str, query: &str) -> Result<u64, Failure> {
        let kept = self.fingerprint(&format!("SELECT * FROM {table}"))?;
        match kept == self.fingerprint(query)? {
            true => Ok(kept.rows),
            false => Err(Failure::new(format!("dynamic table {table} differs from its query"))),
        }
    }
}

/// This process's peak resident memory, where the system reports it.
pub fn peak_rss_mb() -> Option<u64> {
    Some(Resident::now()?.peak >> 20)
}

/// Runs `work` on each of `threads` threads with its number, and collects the results.
pub fn in_parallel<T: Send>(
    threads: usize,
    work: impl Fn(usize) -> Result<T, Failure> + Sync,
) -> Result<Vec<T>, Failure> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            (0..threads).map(|number| scope.spawn(move || work(number))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| Failure::new("a thread has failed"))?)
            .collect()
    })
}
