//! An engine's HTTP server on the loopback address, and a client of it in the same process.
//!
//! The client parses only this server's short answers. A general HTTP client would take as much processor
//! time as the server, whose cores it shares.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::JoinHandle;

use tidewell_storage::Timestamp;
use tokio::sync::oneshot;

use crate::cli::Failure;
use crate::cli::serve::Listeners;
use crate::engine::Engine;

const ANY_PORT: Option<&str> = Some("127.0.0.1:0");

/// A running server, which stops when it is dropped.
pub struct Server {
    url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Keeps one connection open.
pub struct Client(BufReader<TcpStream>);

impl Server {
    /// Listens on free ports.
    pub fn start(engine: Engine) -> Result<Self, Failure> {
        let (listeners, (stop, stopped)) =
            (Listeners::new(ANY_PORT, ANY_PORT)?, oneshot::channel());
        let url = listeners.http_url()?;
        // The server's error is dropped, since its clients then fail and report it.
        let thread =
            std::thread::spawn(move || drop(listeners.serve(&engine, async { _ = stopped.await })));
        Ok(Self { url, running: Some((stop, thread)) })
    }

    /// Opens a connection.
    pub fn client(&self) -> Result<Client, Failure> {
        let connection = TcpStream::connect(self.url.trim_start_matches("http://"))?;
        connection.set_nodelay(true)?;
        Ok(Client(BufReader::new(connection)))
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

impl Client {
    /// Posts JSON Lines to a table, and gives the time of the commit.
    pub fn append(&mut self, table: &str, lines: &[u8]) -> Result<Timestamp, Failure> {
        let head = format!(
            "POST /v1/tables/{table}/rows HTTP/1.1\r\nHost: localhost\r\n\
             Content-Type: application/x-ndjson\r\nContent-Length: {}\r\n\r\n",
            lines.len()
        );
        self.0.get_mut().write_all(head.as_bytes())?;
        self.0.get_mut().write_all(lines)?;
        self.answer()
    }

    /// Reads rows, and gives the time at which they were read.
    pub fn get(&mut self, path: &str) -> Result<Timestamp, Failure> {
        self.0
            .get_mut()
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())?;
        self.answer()
    }

    fn answer(&mut self) -> Result<Timestamp, Failure> {
        let mut head = String::new();
        while self.0.read_line(&mut head)? > "\r\n".len() {}
        let number =
            |name| head.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        let mut body = vec![0; number("content-length: ").unwrap_or(0) as usize];
        self.0.read_exact(&mut body)?;
        let time = number("tidewell-timestamp: ")
            .filter(|_| head.starts_with("HTTP/1.1 200") && !body.is_empty());
        time.ok_or_else(|| {
            Failure::new(format!("the server answered {head}{}", String::from_utf8_lossy(&body)))
        })
    }
}
