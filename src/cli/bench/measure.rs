//! What the benchmarks share: an engine to throw away, clocks, and the check of a result.

use std::path::Path;
use std::time::{Duration, Instant};

use datafusion::common::hash_utils::create_hashes_with_hasher;
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;
use tidewell_dataflow::resources::Resident;
use tidewell_types::Error;

use crate::cli::Failure;
use crate::session::Response;
use crate::{Engine, Session};

/// An engine in a temporary directory.
pub struct Scratch {
    pub session: Session,
    directory: TempDir,
}

/// How many rows a result has, and a sum of their hashes, which their order does not change.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fingerprint {
    pub rows: u64,
    sum: u64,
}

impl Fingerprint {
    pub fn of(response: Response) -> Result<Self, Error> {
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

impl Scratch {
    pub fn new() -> Result<Self, Failure> {
        let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
        Ok(Self { session: Engine::open(directory.path().join("data"))?.session(), directory })
    }

    /// A folder beside the engine's own.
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

    pub fn fingerprint(&mut self, query: &str) -> Result<Fingerprint, Failure> {
        let mut found = Fingerprint::default();
        self.session
            .run(query, &[], |response, _| Fingerprint::of(response).map(|own| found = own))?;
        Ok(found)
    }

    /// Fails unless a dynamic table equals its query in the batch engine. Gives its rows.
    pub fn check(&mut self, table: &str, query: &str) -> Result<u64, Failure> {
        let kept = self.fingerprint(&format!("SELECT * FROM {table}"))?;
        match kept == self.fingerprint(query)? {
            true => Ok(kept.rows),
            false => Err(Failure::new(format!("dynamic table {table} differs from its query"))),
        }
    }

    /// With its own rows, and the indexes that it shares.
    pub fn state_mb(&mut self, table: &str) -> Result<f64, Failure> {
        self.number(&format!(
            "EXPLAIN ANALYZE DYNAMIC TABLE {table} ->> SELECT SUM(state_bytes) / 1e6 FROM $1"
        ))
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn process_cpu() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Of the whole process, where the system tells it.
pub fn peak_rss_mb() -> Option<u64> {
    Some(Resident::now()?.peak >> 20)
}

/// Runs `work` on so many threads, each with its number, and gives all that they give.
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
