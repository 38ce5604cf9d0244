//! An engine's HTTP server on the loopback address, and a client of it in the same process.

use std::thread::JoinHandle;

use tokio::sync::oneshot;
use ureq::Agent;

use crate::Engine;
use crate::cli::Failure;
use crate::cli::serve::Doors;
use crate::storage::Timestamp;

const ANY_PORT: Option<&str> = Some("127.0.0.1:0");

/// It stops when this is dropped.
pub struct Server {
    url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Keeps one connection open.
pub struct Client<'a> {
    url: &'a str,
    agent: Agent,
}

impl Server {
    pub fn start(engine: Engine) -> Result<Self, Failure> {
        let (doors, (stop, stopped)) = (Doors::new(ANY_PORT, ANY_PORT)?, oneshot::channel());
        let url = doors.http_url()?;
        // If it fails, so do its clients.
        let thread =
            std::thread::spawn(move || drop(doors.serve(&engine, async { _ = stopped.await })));
        Ok(Self { url, running: Some((stop, thread)) })
    }

    pub fn client(&self) -> Client<'_> {
        Client { url: &self.url, agent: Agent::config_builder().proxy(None).build().into() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}

impl Client<'_> {
    /// Gives the time of the commit.
    pub fn append(&self, table: &str, lines: &[u8]) -> Result<Timestamp, Failure> {
        let request = self.agent.post(format!("{}/v1/tables/{table}/rows", self.url));
        let mut response =
            request.content_type("application/x-ndjson").send(lines).map_err(Failure::new)?;
        response.body_mut().read_to_vec().map_err(Failure::new)?;
        let time = response
            .headers()
            .get("tidewell-timestamp")
            .and_then(|time| time.to_str().ok()?.parse().ok());
        time.ok_or_else(|| Failure::new("an append was answered with no timestamp"))
    }

    pub fn get(&self, path: &str) -> Result<Vec<u8>, Failure> {
        let response = self.agent.get(format!("{}{path}", self.url)).call();
        response.and_then(|mut response| response.body_mut().read_to_vec()).map_err(Failure::new)
    }
}
