//! Worker processes for tests.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use crate::support::*;

pub const SECRET: (&str, &str) = ("TIDEWELL_CLUSTER_SECRET", "only for these tests");

/// `tidewell worker`. Dropping it is `kill -9`.
pub struct Worker {
    child: Child,
    pub address: String,
}

impl Worker {
    pub fn start() -> Self {
        Self::at("127.0.0.1:0")
    }

    pub fn at(address: &str) -> Self {
        Self::from_command(tidewell().envs([SECRET]), address)
    }

    pub fn from_command(command: &mut Command, address: &str) -> Self {
        let command = command.args(["worker", "--workers", "1", "--listen", address]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = lines.next().unwrap();
        let address = first.split_once("waiting for a server on ").expect(&first).1.to_owned();
        std::thread::spawn(|| {
            lines.filter(|line| !line.contains("INFO")).for_each(|line| eprintln!("{line}"))
        });
        Self { child, address }
    }

    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }

    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn addresses(workers: &[Worker]) -> String {
    format!(
        "ADDRESSES = ({})",
        Vec::from_iter(workers.iter().map(|worker| format!("'{}'", worker.address))).join(", ")
    )
}

pub fn server_with_secret(data: &Path, flags: &[&str]) -> Server {
    Server::from_command(tidewell().envs([SECRET]).args(["serve", "--data"]).arg(data).args(flags))
}

/// Runs the test of this name again in a process that has the secret, since its engine takes that from the
/// environment. There `test` is run.
pub fn with_secret(name: &str, test: impl FnOnce()) {
    if std::env::var(SECRET.0).is_ok_and(|secret| secret == SECRET.1) {
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    assert_one_test_passed(&command.envs([SECRET]).args(["--exact", name]).output().unwrap());
}

/// A test program also succeeds when its filter matches no test, so its count is checked.
pub fn assert_one_test_passed(output: &Output) {
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("ok. 1 passed"), "{said}");
}

/// Columns of what SHOW WAREHOUSES or DESCRIBE WAREHOUSE gives.
pub fn shown(client: &Client, statement: &str, columns: &str) -> Value {
    client.sql(&format!("{statement} ->> SELECT {columns} FROM $1"))
}
