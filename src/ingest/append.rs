//! Rows sent in a request: all of them are loaded or none, and at most once for a key.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidewell_connectors::{ColumnMatch, Decoder, FileFormat, Rules};
use tidewell_sql::statement::OnError;
use tidewell_storage::{Commit, Record, Store, Timestamp};
use tidewell_types::{Code, Error, Result};

use super::load::{Load, LoadCounts};
use super::rejected::Attempt;
use super::target::Target;
use crate::writing::{StillWanted, Transaction};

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
    pub notes: Vec<&'static str>,
}

/// Rows that a client has sent.
pub struct AppendRequest<'a> {
    pub format: FileFormat,
    pub drops_extra_fields: bool,
    pub body: Bytes,
    /// The idempotency key.
    pub key: Option<&'a str>,
}

pub fn append(
    store: &Store,
    mut transaction: Transaction,
    still_wanted: StillWanted,
    target: &Target,
    request: AppendRequest,
) -> Result<Appended> {
    let AppendRequest { format, drops_extra_fields, body, key } = request;
    let mut load = Load::new(
        store,
        target,
        OnError::AbortStatement,
        false,
        Attempt::new("the request", target, None, store),
    );
    let rules = Rules { matching: ColumnMatch::CaseInsensitive, ..Rules::default() };
    for decoded in
        Decoder::new(target.decoded_columns(), format, rules)?.read_bytes(body.clone())?
    {
        let decoded = decoded?;
        if !drops_extra_fields {
            target.refuse_dropped(&decoded.dropped, "?drop_extra_fields=true")?;
        }
        load.push(decoded)?;
    }
    let mut commit = Commit::default();
    let LoadCounts { loaded: rows, notes, .. } = load.finish(&mut commit)?;

    let table = target.table.id;
    transaction.name_target(&target.table);
    if let Some(key) = key {
        transaction.lock_for_load(table, still_wanted)?;
        let this = KeyedAppend { rows, body: (body.len(), crc32fast::hash(&body)) };
        match store.record::<KeyedAppend>(target.table.id, key)? {
            None => commit.put(target.table.id, key, &this),
            Some(first) if first.body == this.body => {
                let notes = vec!["these rows were appended by an earlier request"];
                return Ok(Appended { rows: first.rows, time: store.now(), notes });
            }
            Some(_) => {
                let message = format!("Idempotency-Key {key} was already used for other rows");
                return Err(
                    Error::new(Code::Conflict, message).with_hint("use a new key".to_owned())
                );
            }
        }
    }
    commit
        .take_appends(table)
        .into_iter()
        .try_for_each(|written| transaction.write(table, written, still_wanted))?;
    transaction.effects().extend(commit);
    Ok(Appended { rows, time: transaction.commit(still_wanted)?, notes })
}
