//! DuckDB's shell as a peer, with a database file and as many threads as there are cores.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use tidewell::bench_support::{Failure, ScratchEngine, feed};

const DONE: &str = "-- done --";

pub struct DuckDb {
    process: Child,
    output: BufReader<ChildStdout>,
    /// Where tables are unloaded for it.
    folder: PathBuf,
}

impl DuckDb {
    /// Starts it with a copy of each of the tables.
    pub fn beside(
        scratch: &mut ScratchEngine,
        program: &Path,
        tables: &[&str],
    ) -> Result<Self, Failure> {
        let folder = scratch.path().join("peer");
        std::fs::create_dir(&folder)?;
        let mut process = Command::new(program)
            .args(["-bail", "-csv", "-noheader", "peer.db"])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut peer = Self { process, output, folder };
        scratch.run(&format!("CREATE STAGE peer URL = '{}'", feed::url(&peer.folder)?))?;
        for table in tables {
            scratch.run(&format!(
                "COPY INTO @peer/{table}/ FROM {table} FILE_FORMAT = (TYPE = PARQUET) HEADER = TRUE"
            ))?;
            peer.run(&format!("CREATE TABLE {table} AS FROM '{table}/*.parquet'; CHECKPOINT"))?;
        }
        Ok(peer)
    }

    /// The seconds that a script takes, and the last line that it prints.
    pub fn run(&mut self, script: &str) -> Result<(f64, String), Failure> {
        let (started, mut last) = (Instant::now(), String::new());
        writeln!(self.process.stdin.as_mut().expect("it is piped"), "{script};\n.print {DONE}")?;
        for line in (&mut self.output).lines() {
            match line? {
                line if line == DONE => return Ok((started.elapsed().as_secs_f64(), last)),
                line => last = line,
            }
        }
        Err(Failure::new(format!("DuckDB failed on {script}")))
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        _ = self.process.wait();
    }
}
