//! The SQLite database that says which logs, segments and records exist.
//!
//! SQLite has no checksums, so each row has the CRC-32 of its key and its JSON. Triggers keep the
//! sum of those, which reveals a lost row. A counter is stored with its complement. A record's
//! value is sealed (encrypted and authenticated), and its checksum is of the sealed bytes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, Params, Row, Statement, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidewell_types::{Code, Error, Result};

use super::directory::DataDirectory;
use super::log::{Data, Log, LogFacts, Segment, Summary};
use super::secrets::Key;
use super::{Id, Logs, Record, Timestamp};

pub(super) const FORMAT_VERSION: i64 = 2;

/// The schema of format 1. A new directory starts from it too, and is then upgraded.
const SCHEMA: &str = "
    CREATE TABLE counters (
        lease       INTEGER NOT NULL,
        not_lease   INTEGER NOT NULL,
        next_id     INTEGER NOT NULL,
        not_next_id INTEGER NOT NULL,
        logs        INTEGER NOT NULL,
        summaries   INTEGER NOT NULL,
        segments    INTEGER NOT NULL,
        records     INTEGER NOT NULL
    );
    INSERT INTO counters VALUES (0, ~0, 0, ~0, 0, 0, 0, 0);

    CREATE TABLE logs (id INTEGER PRIMARY KEY, facts TEXT NOT NULL, checksum INTEGER NOT NULL);

    CREATE TABLE summaries (
        log      INTEGER NOT NULL,
        time     INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        PRIMARY KEY (log, time)
    ) WITHOUT ROWID;

    CREATE TABLE segments (
        log      INTEGER NOT NULL,
        summary  INTEGER NOT NULL,
        id       INTEGER NOT NULL,
        facts    TEXT NOT NULL,
        checksum INTEGER NOT NULL,
        inline   BLOB,
        PRIMARY KEY (log, summary, id)
    );

    CREATE TABLE records (
        owner    INTEGER NOT NULL,
        kind     TEXT NOT NULL,
        key      TEXT NOT NULL,
        time     INTEGER NOT NULL,
        value    TEXT NOT NULL,
        checksum INTEGER NOT NULL,
        PRIMARY KEY (owner, kind, key)
    ) WITHOUT ROWID;
";

/// What format 2 adds.
const SEALING: &str = "
    CREATE TABLE sealing (
        key_fingerprint TEXT NOT NULL,
        checksum        INTEGER NOT NULL,
        has_clear_pages INTEGER NOT NULL
    );
";

/// The tables that have the sum of their rows' checksums in `counters`.
const SUMMED: [&str; 4] = ["logs", "summaries", "segments", "records"];

const SELECT_RECORDS: &str = "SELECT owner, kind, key, time, value, checksum FROM records";

/// Where a segment is listed: a log, and the time of one of its summaries or else [`CHANGES`].
type Listing = (Id, Timestamp);
pub(super) const CHANGES: Timestamp = 0;
/// Free pages up to this many are kept for reuse.
const SPARE_PAGES: i64 = 256;

/// Tidying is skipped after this many inline bytes, since more are likely to follow.
const BUSY_BYTES: usize = 1 << 20;

pub(super) struct Metadata {
    connection: Connection,
    /// The bytes of inline segments added since the last [`Self::tidy`].
    inline_bytes: Cell<usize>,
    pub format: i64,
    /// `None` in format 1, whose records are in clear.
    pub key: Option<Arc<Key>>,
}

pub(super) struct Transaction<'a> {
    connection: &'a Connection,
    inline_bytes: &'a Cell<usize>,
    key: Option<&'a Key>,
}

/// A record of any kind, with its value as JSON.
#[derive(Clone)]
pub struct StoredRecord {
    pub owner: Id,
    pub kind: String,
    pub key: String,
    /// The time of the commit that wrote it.
    pub time: Timestamp,
    pub value: String,
}

pub(super) struct Counters {
    pub lease: Timestamp,
    pub next_id: Id,
}

impl Metadata {
    pub(crate) fn open(directory: &DataDirectory) -> Result<Self> {
        let path = directory.metadata_path();
        if directory.root.join("metadata.unfinished").exists() {
            return Err(Error::new(
                Code::Corrupt,
                format!("{} is a backup that was not finished", directory.root.display()),
            ));
        }
        let refuse_if_it_has_rows = || -> Result<()> {
            let message = format!(
                "{} has rows but no metadata.sqlite that lists them",
                directory.root.display()
            );
            if directory.stored_files()?.is_empty() {
                Ok(())
            } else {
                Err(Error::new(Code::Corrupt, message))
            }
        };
        if path.metadata().is_ok_and(|file| file.len() == 0) || !path.exists() {
            refuse_if_it_has_rows()?;
        }
        let connection = Connection::open(path).map_err(failure)?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE").map_err(failure)?;
        let version: i64 = connection
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .map_err(failure)?;
        if version == 0 {
            refuse_if_it_has_rows()?;
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL").map_err(failure)?;
        } else if !(1..=FORMAT_VERSION).contains(&version) {
            let message = format!(
                "the data directory has format {version}, and this build reads up to {FORMAT_VERSION}"
            );
            let hint = "run the release that wrote it, or a later one".to_owned();
            return Err(Error::new(Code::Unsupported, message).with_hint(hint));
        }
        connection
            .execute_batch(
                "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             PRAGMA recursive_triggers = ON;",
            )
            .map_err(failure)?;
        let mut metadata =
            Self { connection, inline_bytes: Cell::new(0), format: version.max(1), key: None };
        if version == 0 {
            metadata.transact(|transaction| {
                transaction.connection.execute_batch(SCHEMA).map_err(failure)?;
                for table in SUMMED {
                    transaction
                        .connection
                        .execute_batch(&format!(
                            "CREATE TRIGGER add_{table} AFTER INSERT ON {table}
                         BEGIN UPDATE counters SET {table} = {table} + new.checksum; END;
                         CREATE TRIGGER remove_{table} AFTER DELETE ON {table}
                         BEGIN UPDATE counters SET {table} = {table} - old.checksum; END;"
                        ))
                        .map_err(failure)?;
                }
                transaction.connection.pragma_update(None, "user_version", 1).map_err(failure)
            })?;
        }
        // A process that was killed may have written a commit and not synced it, and now it will be read.
        if let Ok(journal) = std::fs::File::open(directory.root.join("metadata.sqlite-wal")) {
            journal.sync_all().map_err(|cause| Error::io(&directory.metadata_path(), cause))?;
        }
        Ok(metadata)
    }

    /// The fingerprint of the key that the records are sealed with.
    pub(crate) fn key_fingerprint(&self) -> Result<String> {
        let query = "SELECT key_fingerprint, checksum FROM sealing";
        let (fingerprint, sum): (String, u32) =
            self.connection.query_row(query, [], |row| row.try_into()).map_err(failure)?;
        check_row("sealing", fingerprint.as_bytes(), sum).map(|()| fingerprint)
    }

    /// Goes from format 1 to format 2, in one transaction.
    pub(crate) fn seal_with(&mut self, key: Arc<Key>) -> Result<()> {
        let (records, fingerprint) = (self.all_records()?, key.fingerprint());
        let has_clear_pages = self.counters()?.lease > 0;
        self.key = Some(key);
        self.transact(|transaction| {
            for record in &records {
                transaction.put_record(
                    record.owner,
                    &record.kind,
                    &record.key,
                    record.time,
                    &record.value,
                )?;
            }
            transaction.connection.execute_batch(SEALING).map_err(failure)?;
            transaction.run(
                "INSERT INTO sealing VALUES (?, ?, ?)",
                params![fingerprint, checksum("sealing", &fingerprint), has_clear_pages],
            )?;
            transaction
                .connection
                .pragma_update(None, "user_version", FORMAT_VERSION)
                .map_err(failure)
        })?;
        self.format = FORMAT_VERSION;
        Ok(())
    }

    /// Removes what format 1 has left in clear in free pages and the journal, unless that has been done.
    pub(crate) fn finish_sealing(&mut self) -> Result<()> {
        let query = "SELECT has_clear_pages FROM sealing";
        if !self.connection.query_row(query, [], |row| row.get::<_, bool>(0)).map_err(failure)? {
            return Ok(());
        }
        self.scrub()?;
        self.transact(|transaction| transaction.run("UPDATE sealing SET has_clear_pages = 0", []))
    }

    /// Writes all of it, as it is now, to a new file.
    pub(crate) fn copy_to(&self, path: &Path) -> Result<()> {
        let name = path
            .to_str()
            .ok_or_else(|| Error::new(Code::InvalidOption, "the path is not UTF-8"))?;
        self.connection.execute("VACUUM INTO ?", [name]).map(drop).map_err(failure)
    }

    /// What is wrong with its structure, or with a record.
    pub(crate) fn faults(&self) -> Result<Vec<Error>> {
        let mut faults = Vec::new();
        self.connection
            .pragma_query(None, "integrity_check", |row| {
                let finding: String = row.get(0)?;
                faults.extend((finding != "ok").then(|| damaged(finding)));
                Ok(())
            })
            .map_err(failure)?;
        let mut records = self.connection.prepare(SELECT_RECORDS).map_err(failure)?;
        faults.extend(read_rows(&mut records, [], |row| self.read(row))?.filter_map(Result::err));
        faults.extend(self.check_record_sum().err());
        Ok(faults)
    }

    /// Fails if a record has been lost, such as a definition or a pipe's offset.
    pub(crate) fn check_record_sum(&self) -> Result<()> {
        let query = "SELECT COALESCE(SUM(checksum), 0) FROM records";
        self.check_sum(
            "records",
            self.connection.query_row(query, [], |row| row.get(0)).map_err(failure)?,
        )
    }

    fn check_sum(&self, table: &str, found: i64) -> Result<()> {
        let stored: i64 = self
            .connection
            .query_row(&format!("SELECT {table} FROM counters"), [], |row| row.get(0))
            .map_err(failure)?;
        if stored == found {
            Ok(())
        } else {
            Err(damaged(format!("some of its {table} are missing")))
        }
    }

    /// All of `work` is on disk when this returns, or none of it.
    pub(crate) fn transact(&mut self, work: impl FnOnce(&Transaction) -> Result<()>) -> Result<()> {
        let transaction = self.connection.transaction().map_err(failure)?;
        let (inline_bytes, key) = (&self.inline_bytes, self.key.as_deref());
        work(&Transaction { connection: &transaction, inline_bytes, key })?;
        transaction.commit().map_err(failure)
    }

    /// Gives free pages back to the system, and lets the next commit reuse the journal from its start.
    /// That holds up commits, so it waits while they would soon use those pages again.
    pub(crate) fn tidy(&self) -> Result<()> {
        if self.inline_bytes.take() >= BUSY_BYTES {
            return Ok(());
        }
        let pages =
            |pragma| self.connection.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
        let is_sparse = pages("freelist_count").map_err(failure)?
            > SPARE_PAGES.max(pages("page_count").map_err(failure)? / 4);
        if is_sparse {
            self.connection
                .pragma_query(None, "incremental_vacuum", |_| Ok(()))
                .map_err(failure)?;
        }
        self.connection
            .pragma(None, "wal_checkpoint", if is_sparse { "TRUNCATE" } else { "PASSIVE" }, |_| {
                Ok(())
            })
            .map_err(failure)
    }

    pub(crate) fn scrub(&self) -> Result<()> {
        self.connection.execute_batch("VACUUM").map_err(failure)?;
        self.connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(())).map_err(failure)
    }

    pub(crate) fn counters(&self) -> Result<Counters> {
        let query =
            "SELECT lease, next_id, lease = ~not_lease AND next_id = ~not_next_id FROM counters";
        let (lease, next_id, is_sound): (i64, i64, bool) =
            self.connection.query_row(query, [], |row| row.try_into()).map_err(failure)?;
        if !is_sound {
            return Err(damaged("its counters do not match their complements"));
        }
        Ok(Counters { lease: lease as u64, next_id: next_id as u64 })
    }

    pub(crate) fn logs(&self, directory: &DataDirectory) -> Result<Logs> {
        let (mut logs, mut sums) = (BTreeMap::new(), [0_i64; 3]);
        for row in self
            .connection
            .prepare("SELECT id, facts, checksum FROM logs")
            .map_err(failure)?
            .query_map([], |r| r.try_into())
            .map_err(failure)?
        {
            let (id, facts, sum): (i64, String, u32) = row.map_err(failure)?;
            sums[0] += i64::from(sum);
            logs.insert(id as Id, Log { facts: from_json(id, &facts, sum)?, ..Log::default() });
        }
        let mut lists: BTreeMap<Listing, Vec<Arc<Segment>>> = BTreeMap::new();
        let mut files = BTreeMap::new();
        let mut segments = self
            .connection
            .prepare(
                "SELECT log, summary, id, facts, checksum, inline FROM segments ORDER BY rowid",
            )
            .map_err(failure)?;
        for row in segments.query_map([], |row| row.try_into()).map_err(failure)? {
            let (log, summary, id, facts, sum, inline): (
                i64,
                i64,
                i64,
                String,
                u32,
                Option<Vec<u8>>,
            ) = row.map_err(failure)?;
            sums[2] += i64::from(sum);
            let data = match inline {
                Some(bytes) => Data::Inline(bytes.into()),
                None => Data::File(Arc::clone(
                    files.entry(id).or_insert_with(|| Arc::new(directory.file(id as Id))),
                )),
            };
            data.file().into_iter().for_each(|file| file.list());
            let segment =
                Segment { id: id as Id, facts: from_json((log, summary, id), &facts, sum)?, data };
            lists.entry((log as Id, summary as Timestamp)).or_default().push(Arc::new(segment));
        }
        for row in self
            .connection
            .prepare("SELECT log, time FROM summaries ORDER BY log, time")
            .map_err(failure)?
            .query_map([], |row| row.try_into())
            .map_err(failure)?
        {
            let (log, time): (i64, i64) = row.map_err(failure)?;
            sums[1] += i64::from(checksum((log, time), ""));
            let (log, time) = (log as Id, time as Timestamp);
            let summary =
                Summary { time, segments: lists.remove(&(log, time)).unwrap_or_default() };
            Arc::make_mut(&mut logs.entry(log).or_default().summaries).push(Arc::new(summary));
        }
        SUMMED.into_iter().zip(sums).try_for_each(|(table, sum)| self.check_sum(table, sum))?;
        for ((log, _), mut changes) in lists {
            changes.sort_by_key(|s| (s.facts.first_time, s.facts.last_time, s.id));
            logs.entry(log).or_default().changes = changes;
        }
        Ok(logs.into_iter().map(|(id, log)| (id, Arc::new(log))).collect())
    }

    pub(crate) fn record<R: Record>(&self, owner: Id, key: &str) -> Result<Option<R>> {
        let found = self.find("owner = ?2 AND key = ?3", params![R::KIND, owner as i64, key])?;
        Ok(found.into_iter().next().map(|(_, record)| record))
    }

    pub(crate) fn records<R: Record>(&self, owner: Id) -> Result<BTreeMap<String, R>> {
        Ok(self.find("owner = ?2", params![R::KIND, owner as i64])?.into_iter().collect())
    }

    pub(crate) fn records_of_all<R: Record>(&self) -> Result<Vec<R>> {
        Ok(self.find("TRUE", [R::KIND])?.into_iter().map(|(_, record)| record).collect())
    }

    /// Finds records, each with its key. The first SQL parameter is the kind.
    fn find<R: Record>(
        &self,
        condition: &'static str,
        parameters: impl Params,
    ) -> Result<Vec<(String, R)>> {
        let parse = |row: &Row| {
            let StoredRecord { key, value, .. } = self.read(row)?;
            Ok((key, serde_json::from_str(&value).map_err(damaged)?))
        };
        let sql = format!("{SELECT_RECORDS} WHERE kind = ?1 AND {condition}");
        let mut records = self.connection.prepare_cached(&sql).map_err(failure)?;
        read_rows(&mut records, parameters, parse)?.collect()
    }

    pub(crate) fn all_records(&self) -> Result<Vec<StoredRecord>> {
        let mut records = self.connection.prepare(SELECT_RECORDS).map_err(failure)?;
        read_rows(&mut records, [], |row| self.read(row))?.collect()
    }

    /// Takes a row of [`SELECT_RECORDS`].
    fn read(&self, row: &Row) -> Result<StoredRecord> {
        let (owner, kind, key, time): (i64, String, String, i64) =
            row.try_into().map_err(failure)?;
        let (name, stored) =
            ((owner, &kind, &key), row.get_ref(4).map_err(failure)?.as_bytes().map_err(damaged)?);
        check_row(name, stored, row.get(5).map_err(failure)?)?;
        let value = match &self.key {
            Some(sealer) => sealer.open(&to_json(&name), stored),
            None => String::from_utf8(stored.to_vec()).ok(),
        };
        let value =
            value.ok_or_else(|| damaged(format!("the row for {} was altered", to_json(&name))))?;
        Ok(StoredRecord { owner: owner as Id, kind, key, time: time as Timestamp, value })
    }
}

impl Transaction<'_> {
    fn run(&self, sql: &str, parameters: impl Params) -> Result<()> {
        self.connection
            .prepare_cached(sql)
            .map_err(failure)?
            .execute(parameters)
            .map_err(failure)?;
        Ok(())
    }

    pub(crate) fn set_lease(&self, lease: Timestamp) -> Result<()> {
        self.run("UPDATE counters SET lease = ?1, not_lease = ~?1", [lease as i64])
    }

    pub(crate) fn set_next_id(&self, next_id: Id) -> Result<()> {
        self.run("UPDATE counters SET next_id = ?1, not_next_id = ~?1", [next_id as i64])
    }

    pub(crate) fn put_log(&self, id: Id, facts: &LogFacts) -> Result<()> {
        let (id, facts) = (id as i64, to_json(facts));
        self.run(
            "INSERT OR REPLACE INTO logs VALUES (?, ?, ?)",
            params![id, facts, checksum(id, &facts)],
        )
    }

    pub(crate) fn add_segment(&self, log: Id, summary: Timestamp, segment: &Segment) -> Result<()> {
        let inline = match &segment.data {
            Data::Inline(bytes) => Some(&bytes[..]),
            Data::File(_) => None,
        };
        self.inline_bytes.update(|bytes| bytes + inline.map_or(0, <[u8]>::len));
        let (key, facts) =
            ((log as i64, summary as i64, segment.id as i64), to_json(&segment.facts));
        let values = params![key.0, key.1, key.2, facts, checksum(key, &facts), inline];
        self.run("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?)", values)
    }

    pub(crate) fn remove_segment(&self, log: Id, summary: Timestamp, id: Id) -> Result<()> {
        self.run(
            "DELETE FROM segments WHERE log = ? AND summary = ? AND id = ?",
            [log as i64, summary as i64, id as i64],
        )
    }

    pub(crate) fn add_summary(&self, log: Id, time: Timestamp) -> Result<()> {
        let key = (log as i64, time as i64);
        self.run("INSERT INTO summaries VALUES (?, ?, ?)", params![key.0, key.1, checksum(key, "")])
    }

    pub(crate) fn remove_summary(&self, log: Id, time: Timestamp) -> Result<()> {
        self.run("DELETE FROM summaries WHERE log = ? AND time = ?", [log as i64, time as i64])
    }

    /// Removes an object's records and its log.
    pub(crate) fn remove_owner(&self, id: Id) -> Result<()> {
        self.run("DELETE FROM segments WHERE log = ?", [id as i64])?;
        self.run("DELETE FROM summaries WHERE log = ?", [id as i64])?;
        self.run("DELETE FROM logs WHERE id = ?", [id as i64])?;
        self.run("DELETE FROM records WHERE owner = ?", [id as i64])
    }

    pub(crate) fn put_record(
        &self,
        owner: Id,
        kind: &str,
        key: &str,
        time: Timestamp,
        value: &str,
    ) -> Result<()> {
        let name = (owner as i64, kind, key);
        let sealer = self.key.expect("a directory is written to only once it has a key");
        let sealed = sealer.seal(&to_json(&name), value);
        let values = params![name.0, kind, key, time as i64, sealed, checksum(name, &sealed)];
        self.run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)", values)
    }

    pub(crate) fn remove_record(&self, owner: Id, kind: &str, key: &str) -> Result<()> {
        self.run(
            "DELETE FROM records WHERE owner = ? AND kind = ? AND key = ?",
            params![owner as i64, kind, key],
        )
    }

    pub(crate) fn remove_records(&self, owner: Id, kind: &str) -> Result<()> {
        self.run("DELETE FROM records WHERE owner = ? AND kind = ?", params![owner as i64, kind])
    }

    pub(crate) fn expire_records(&self, kind: &str, before: Timestamp) -> Result<()> {
        self.run("DELETE FROM records WHERE kind = ? AND time < ?", params![kind, before as i64])
    }
}

fn read_rows<T>(
    statement: &mut Statement,
    parameters: impl Params,
    read: impl Fn(&Row) -> Result<T>,
) -> Result<impl Iterator<Item = Result<T>>> {
    let rows = statement.query_map(parameters, move |row| Ok(read(row))).map_err(failure)?;
    Ok(rows.map(|row| row.map_err(failure)?))
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types have string keys and cannot fail to print")
}

/// The CRC-32 of the key as JSON followed by the value.
fn checksum(key: impl Serialize, value: impl AsRef<[u8]>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [to_json(&key).as_bytes(), value.as_ref()].iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

fn check_row(key: impl Serialize, value: &[u8], sum: u32) -> Result<()> {
    if checksum(&key, value) != sum {
        return Err(damaged(format!("the row for {} does not match its checksum", to_json(&key))));
    }
    Ok(())
}

fn from_json<T: DeserializeOwned>(key: impl Serialize, text: &str, sum: u32) -> Result<T> {
    check_row(key, text.as_bytes(), sum)?;
    serde_json::from_str(text).map_err(damaged)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::damaged("metadata.sqlite", cause)
}

pub fn sqlite_code(cause: &rusqlite::Error) -> Code {
    use rusqlite::ErrorCode::{DatabaseCorrupt, DiskFull, NotADatabase};
    match cause.sqlite_error_code() {
        Some(DiskFull) => Code::DiskFull,
        // With no code, a value had a type that was never written there.
        Some(DatabaseCorrupt | NotADatabase) | None => Code::Corrupt,
        Some(_) => Code::Io,
    }
}

fn failure(cause: rusqlite::Error) -> Error {
    match sqlite_code(&cause) {
        Code::Corrupt => damaged(cause),
        code => Error::new(code, format!("metadata.sqlite: {cause}")),
    }
}
