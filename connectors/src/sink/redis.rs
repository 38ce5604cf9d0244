//! A hash in Redis for each key. A note of the frontier beside them tells when Redis has lost data.

use std::time::Duration;

use arrow::array::AsArray;
use redis::{Client, Commands, Connection, RedisError};
use url::Url;

use super::{Chunk, Destination, Held, Shape, Span, Target, not_empty};
use crate::Error;
use crate::options::Given;

const TIMEOUT: Duration = Duration::from_secs(30);
const NOTE_PREFIX: &str = "tidewell_sinks:";

struct Hashes {
    connection: Connection,
    shape: Shape,
    prefix: String,
}

pub(super) fn destination(given: &mut Given) -> Result<Destination, Error> {
    let wrong = || {
        Error::InvalidOption(
            "write the URL as redis://host:port/database, or rediss:// for TLS".to_owned(),
        )
    };
    let url = Url::parse(&given.required("URL")?)
        .ok()
        .filter(|url| ["redis", "rediss"].contains(&url.scheme()));
    let mut url = url.ok_or_else(wrong)?;
    if let Some(password) = given.text("PASSWORD")? {
        url.set_password(Some(&password.replace('%', "%25"))).map_err(|()| wrong())?;
    }
    let (client, prefix) =
        (Client::open(url.as_str()).map_err(|_| wrong())?, given.text("PREFIX")?);
    if prefix.as_ref().is_some_and(|prefix| {
        NOTE_PREFIX.starts_with(prefix.as_str()) || prefix.starts_with(NOTE_PREFIX)
    }) {
        return Err(Error::InvalidOption(format!(
            "PREFIX cannot be empty, or overlap '{NOTE_PREFIX}'"
        )));
    }
    Ok(Destination::of(move |shape| {
        let connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection
            .set_read_timeout(Some(TIMEOUT))
            .and(connection.set_write_timeout(Some(TIMEOUT)))?;
        Ok(Hashes {
            connection,
            prefix: prefix.clone().unwrap_or_else(|| format!("{}:", shape.table[2])),
            shape,
        })
    }))
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        Self::Remote(format!("Redis: {error}"))
    }
}

impl Hashes {
    fn note_key(&self) -> String {
        format!("{NOTE_PREFIX}{}", self.prefix)
    }

    fn note(&mut self) -> Result<Option<(String, u64)>, Error> {
        let (sink, frontier): (Option<String>, Option<u64>) =
            self.connection.hmget(self.note_key(), &["sink", "frontier"])?;
        Ok(sink.zip(frontier))
    }

    fn put_note(&mut self, frontier: u64) -> Result<(), Error> {
        let note = [("sink", self.shape.sink.clone()), ("frontier", frontier.to_string())];
        Ok(self.connection.hset_multiple(self.note_key(), &note)?)
    }

    /// Calls `visit` with the keys that start with a prefix, some at a time.
    fn scan(
        &mut self,
        prefix: &str,
        mut visit: impl FnMut(&mut Connection, Vec<Vec<u8>>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let pattern = String::from_iter(prefix.chars().flat_map(|each| ['\\', each]).chain(['*']));
        let mut cursor = 0_u64;
        loop {
            let mut scan = redis::cmd("SCAN");
            let (next, keys): (u64, Vec<Vec<u8>>) =
                scan.arg((cursor, "MATCH", &pattern, "COUNT", 5000)).query(&mut self.connection)?;
            if !keys.is_empty() {
                visit(&mut self.connection, keys)?;
            }
            cursor = next;
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    /// Two sinks whose prefixes overlap would remove each other's keys.
    fn check_apart(&mut self) -> Result<(), Error> {
        let own = self.note_key().into_bytes();
        self.scan(NOTE_PREFIX, |_, notes| {
            match notes
                .iter()
                .find(|other| **other != own && (other.starts_with(&own) || own.starts_with(other)))
            {
                Some(other) => Err(Error::Remote(format!(
                    "the prefix overlaps another sink's; choose another, or delete the key {}",
                    String::from_utf8_lossy(other)
                ))),
                None => Ok(()),
            }
        })
    }
}

impl Target for Hashes {
    fn held(&mut self) -> Result<Held, Error> {
        self.note().map(|note| self.shape.held(note))
    }

    fn begin(&mut self, span: Span) -> Result<(), Error> {
        let (note, prefix) = (self.note()?, self.prefix.clone());
        if !span.is_whole() {
            return self.shape.check_follows(span, note);
        }
        self.check_apart()?;
        if note.is_none() {
            self.scan(&prefix, |_, _| {
                Err(not_empty(&format!("Redis has keys that start with '{prefix}'")))
            })?;
        }
        self.put_note(0)?;
        self.scan(&prefix, |connection, keys| Ok(connection.unlink(keys)?))
    }

    fn write(&mut self, _: Span, chunk: &Chunk) -> Result<(), Error> {
        let mut commands = redis::pipe();
        for row in 0..chunk.len() {
            let (key, mut fields) =
                (format!("{}{}", self.prefix, chunk.key_text(&self.shape, row)?), Vec::new());
            for column in self.shape.columns().filter(|_| !chunk.is_deletion) {
                let value = match chunk.rows.column(column).as_binary_opt::<i32>() {
                    Some(bytes) if !chunk.rows.column(column).is_null(row) => {
                        Some(bytes.value(row).to_vec())
                    }
                    _ => chunk.text(column, row)?.map(String::into_bytes),
                };
                fields.extend(value.map(|value| (self.shape.name(column), value)));
            }
            commands.del(&key).ignore();
            if !fields.is_empty() {
                commands.hset_multiple(&key, &fields).ignore();
            }
        }
        Ok(commands.atomic().exec(&mut self.connection)?)
    }

    fn commit(&mut self, span: Span) -> Result<(), Error> {
        // It may have been flushed meanwhile.
        match self.held()? {
            held if held == Held::Rows(span.since) && self.note()?.is_some() => {
                self.put_note(span.frontier)
            }
            _ => Err(Error::Remote("Redis lost its keys during a batch".to_owned())),
        }
    }
}
