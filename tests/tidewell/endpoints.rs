//! Small servers on the loopback address for the engine to call: HTTP and SMTP.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value;

use crate::support::PATIENCE;

#[derive(Clone, Debug, Default)]
pub struct Received {
    /// The request's first line, or a mail's recipients.
    pub start: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub struct Endpoint {
    pub url: String,
    pub port: u16,
    received: Receiver<Received>,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

fn line(reader: &mut impl BufRead) -> Option<String> {
    reader.lines().next()?.ok()
}

impl Endpoint {
    /// `answer` gives a status and a body.
    pub fn start(mut answer: impl FnMut(&Received) -> (u16, String) + Send + 'static) -> Self {
        Self::serve(move |mut socket, tell| {
            let mut reader = BufReader::new(socket);
            let mut request = Received { start: line(&mut reader)?, ..Received::default() };
            while let Some((name, value)) = line(&mut reader)?.split_once(": ") {
                request.headers.insert(name.to_lowercase(), value.to_owned());
            }
            let length =
                request.headers.get("content-length").map_or(0, |length| length.parse().unwrap());
            reader.take(length).read_to_string(&mut request.body).ok()?;
            let (status, body) = answer(&request);
            tell(request);
            let headers = format!(
                "location: /elsewhere\r\nconnection: close\r\ncontent-length: {}",
                body.len()
            );
            write!(socket, "HTTP/1.1 {status} -\r\n{headers}\r\n\r\n{body}").ok()
        })
    }

    /// A mail's headers are left in its body.
    pub fn mail_server() -> Self {
        Self::serve(|mut socket, tell| {
            let (mut reader, mut mail) = (BufReader::new(socket), Received::default());
            socket.write_all(b"220 ready\r\n").ok()?;
            loop {
                let command = line(&mut reader)?;
                mail.start.extend(command.strip_prefix("RCPT TO:"));
                if command == "DATA" {
                    socket.write_all(b"354 go on\r\n").ok()?;
                    let lines =
                        std::iter::from_fn(|| line(&mut reader)).take_while(|line| line != ".");
                    mail.body = lines.collect::<Vec<_>>().join("\n");
                    tell(std::mem::take(&mut mail));
                }
                socket.write_all(b"250 done\r\n").ok()?;
            }
        })
    }

    fn serve(
        mut talk: impl FnMut(&TcpStream, &dyn Fn(Received)) -> Option<()> + Send + 'static,
    ) -> Self {
        let (listener, (sender, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                talk(&socket, &|received| drop(sender.send(received)));
            }
        });
        Self { url: format!("http://127.0.0.1:{port}"), port, received }
    }

    pub fn next(&self) -> Received {
        self.received.recv_timeout(PATIENCE).unwrap()
    }

    pub fn all(&self) -> Vec<Received> {
        self.received.try_iter().collect()
    }

    pub fn is_quiet(&self) -> bool {
        self.all().is_empty()
    }
}
