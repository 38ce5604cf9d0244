//! Rows sent in a request: all of them are loaded or none, and at most once for a key.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidewell_connectors::{ColumnMatch, FileFormat};
use tidewell_sql::statement::OnError;

use super::load::{Load, Target};
use crate::claims::Claims;
use crate::error::{Code, Error, Result};
use crate::storage::{Commit, Record, Store, Timestamp};

/// How long an idempotency key is remembered, at least.
pub const KEY_LIFETIME: Duration = Duration::from_hours(24);

/// What was done for an idempotency key.
#[derive(Serialize, Deserialize)]
pub struct KeyedAppend {
    rows: u64,
    /// The length and CRC-32 of the body.
    body: (usize, u32),
}

impl Record for KeyedAppend {
    const KIND: &str = "idempotency_key";
}

pub struct Appended {
    pub rows: u64,
    /// A time at which the rows are in the table.
    pub time: Timestamp,
    pub is_repeat: bool,
}

pub fn append(
    (store, writers): (&Store, &Claims),
    target: &Target,
    format: FileFormat,
    body: Bytes,
    key: Option<&str>,
) -> Result<Appended> {
    let mut load = Load::new(store, target, OnError::AbortStatement, "the request", None);
    for decoded in target.decoder(format, ColumnMatch::CaseInsensitive)?.read_bytes(body.clone())? {
        load.push(decoded?)?;
    }
    let mut commit = Commit::default();
    let rows = load.finish(&mut commit)?.loaded;

    let _claim = key.map(|_| writers.claim(&[target.table.id]));
    if let Some(key) = key {
        let this = KeyedAppend { rows, body: (body.len(), crc32fast::hash(&body)) };
        match store.record::<KeyedAppend>(target.table.id, key)? {
            None => commit.put(target.table.id, key, &this),
            Some(first) if first.body == this.body => {
                return Ok(Appended { rows: first.rows, time: store.now(), is_repeat: true });
            }
            Some(_) => {
                let message = format!("Idempotency-Key {key} was already used for other rows");
                return Err(
                    Error::new(Code::Conflict, message).with_hint("use a new key".to_owned())
                );
            }
        }
    }
    Ok(Appended { rows, time: store.commit(commit)?, is_repeat: false })
}
