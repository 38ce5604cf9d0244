//! The transactions in a binlog.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use md5::{Digest, Md5};
use mysql::binlog::events::{EventData, RowsEventData};
use mysql::binlog::row::BinlogRow;
use mysql::prelude::Queryable;
use mysql::{BinlogRequest, BinlogStream, Conn, Value};

use super::point;
use super::values::ValueFormat;
use crate::Error;
use crate::capture::{Cell, Event, EventSender, Position, Table};

/// A heartbeat comes after so many nanoseconds of silence.
const ASK: &str = "SET @master_heartbeat_period = 200000000, @source_heartbeat_period = 200000000";

const HEARTBEAT_EVENTS: [u8; 2] = [27, 41];
/// A heartbeat that took this long to arrive is fresh, and was not waiting in a buffer.
const FRESH_WAIT: Duration = Duration::from_millis(100);

/// These event types are MariaDB's, and cannot be decoded.
const COMPRESSED_EVENTS: std::ops::RangeInclusive<u8> = 165..=171;

/// What a statement in the binlog means for the tables.
#[derive(Debug, PartialEq)]
enum Effect {
    Begin,
    Commit,
    Truncate(usize),
    /// It may have changed rows or columns in a way that the binlog does not spell out.
    Unknown,
    None,
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Remote(format!("cannot read the binlog: {cause}"))
}

/// Streams changes, and returns when the binlog no longer accounts for the tables' rows.
pub fn stream(
    mut connection: Conn,
    pipe: &str,
    file: &str,
    tables: &[Table],
    formats: &[Vec<ValueFormat>],
    mut position: Position,
    sender: &mut EventSender,
) -> Result<(), Error> {
    // Each reader needs an id that no server has.
    let id = Md5::digest(pipe).iter().fold(0_u32, |id, byte| id << 8 | u32::from(*byte)) | 1 << 31;
    connection.query_drop(ASK)?;
    let request =
        BinlogRequest::new(id).with_filename(file.as_bytes()).with_pos(position.point as u32);
    let mut binlog = connection.get_binlog_stream(request)?;
    let (mut is_in_transaction, mut has_changes, mut has_format, mut reached) =
        (false, false, false, position.point);
    loop {
        let asked_at = Instant::now();
        let event = binlog
            .next()
            .ok_or_else(|| Error::Remote("MySQL has closed the connection".to_owned()))??;
        let (header, mut committed_at) = (event.header(), None);
        let is_caught_up =
            HEARTBEAT_EVENTS.contains(&header.event_type_raw()) && asked_at.elapsed() >= FRESH_WAIT;
        reached = reached.max(reached >> 32 << 32 | u64::from(header.log_pos()));
        if COMPRESSED_EVENTS.contains(&header.event_type_raw()) {
            return Ok(());
        }
        let effect = match event.read_data().map_err(unreadable)? {
            Some(EventData::FormatDescriptionEvent(_)) => {
                has_format = true;
                let began_at = header.timestamp();
                if position.file_time.replace(began_at).is_some_and(|stored| stored != began_at) {
                    Effect::Unknown
                } else {
                    Effect::None
                }
            }
            // Before the format is known, its name cannot be told from its checksum.
            Some(EventData::RotateEvent(next)) if has_format => {
                reached = reached.max(
                    point(&next.name(), next.position())
                        .ok_or_else(|| unreadable("a file has no number"))?,
                );
                position.file_time = None;
                Effect::None
            }
            Some(EventData::QueryEvent(query)) => {
                effect(&query.query(), &query.schema(), tables, has_changes)
            }
            Some(EventData::ExecuteLoadQueryEvent(query)) => {
                effect(&query.query(), &query.schema(), tables, has_changes)
            }
            Some(EventData::XidEvent(_)) => Effect::Commit,
            Some(EventData::IncidentEvent(_) | EventData::XaPrepareLogEvent(_)) => Effect::Unknown,
            Some(EventData::RowsEvent(rows)) => {
                match changes(&binlog, &rows, tables, formats, sender)? {
                    Some(is_wanted) => {
                        (is_in_transaction, has_changes) = (true, has_changes || is_wanted);
                        Effect::None
                    }
                    None => Effect::Unknown,
                }
            }
            Some(EventData::TableMapEvent(_)) => Effect::Begin,
            // The events that are compressed inside it come next.
            Some(EventData::TransactionPayloadEvent(_)) => Effect::Begin,
            _ => Effect::None,
        };
        match effect {
            Effect::Unknown => return Ok(()),
            Effect::Begin => is_in_transaction = true,
            Effect::None => {}
            Effect::Commit | Effect::Truncate(_) => {
                if let Effect::Truncate(table) = effect {
                    sender.push(Event::Truncate(table))?;
                }
                (is_in_transaction, has_changes) = (false, false);
                committed_at = Some(u64::from(header.timestamp()) * 1_000_000);
            }
        }
        if !is_in_transaction && has_format && position.file_time.is_some() {
            position.point = reached;
            let (position, looked_at) = (position.clone(), is_caught_up.then_some(asked_at));
            sender.push(Event::Boundary { position, committed_at, looked_at })?;
        }
    }
}

/// Says whether the rows are of one of the tables. `None` if they lack some of its columns.
fn changes(
    binlog: &BinlogStream,
    rows: &RowsEventData,
    tables: &[Table],
    formats: &[Vec<ValueFormat>],
    sender: &mut EventSender,
) -> Result<Option<bool>, Error> {
    let map =
        binlog.get_tme(rows.table_id()).ok_or_else(|| unreadable("some rows have no table"))?;
    let Some(table) = tables
        .iter()
        .position(|table| table.schema == map.database_name() && table.name == map.table_name())
    else {
        return Ok(Some(false));
    };
    let cells = |row: BinlogRow| -> Option<Vec<Cell>> {
        // MariaDB has hidden columns after the others.
        let values = Some(row.unwrap()).filter(|values| values.len() >= formats[table].len())?;
        formats[table]
            .iter()
            .zip(values)
            .map(|(format, value)| Some(format.cell(Value::try_from(value).ok()?)))
            .collect()
    };
    // The decoder can overflow on a negative TIME.
    let Ok(decoded) = catch_unwind(AssertUnwindSafe(|| Vec::from_iter(rows.rows(map)))) else {
        return Ok(None);
    };
    for sides in decoded {
        let (old, new) = sides.map_err(unreadable)?;
        match [old, new].map(|side| side.map(cells)) {
            [Some(None), _] | [_, Some(None)] => return Ok(None),
            [old, new] => {
                sender.push(Event::Change { table, old: old.flatten(), new: new.flatten() })?
            }
        }
    }
    Ok(Some(true))
}

/// The words of a statement in lower case, with no comments and no quotes.
fn words(statement: &str) -> Vec<String> {
    static WORD: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"(?s)/\*[^!M].*?\*/|(?:--\s|#)[^\n]*|`((?:[^`]|``)*)`|([\w$]+)")
            .expect("the pattern is valid")
    });
    let word = |found: regex::Captures| {
        Some(found.get(1).or(found.get(2))?.as_str().replace("``", "`").to_lowercase())
    };
    WORD.captures_iter(statement).filter_map(word).collect()
}

fn effect(statement: &str, current: &str, tables: &[Table], has_changes: bool) -> Effect {
    let (words, current) = (words(statement), current.to_lowercase());
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let named = |schema: &str, name: &str| {
        tables.iter().position(|table| {
            table.schema.to_lowercase() == schema && table.name.to_lowercase() == name
        })
    };
    let truncated = |name: &[&str]| match name {
        [name] => named(&current, name),
        [schema, name] => named(schema, name),
        _ => None,
    };
    let is_mentioned = |table: &Table| {
        let (schema, name) = (table.schema.to_lowercase(), table.name.to_lowercase());
        let is_whole_schema = matches!(words[..], ["drop", "database" | "schema", ..]);
        (words.contains(&&*name) || is_whole_schema)
            && (words.contains(&&*schema) || schema == current && !is_whole_schema)
    };
    match &words[..] {
        ["begin"] => Effect::Begin,
        ["commit"] => Effect::Commit,
        ["rollback", ..] if has_changes => Effect::Unknown,
        ["rollback"] => Effect::Commit,
        // Its rows came when it was prepared, which may have been before the snapshot.
        ["xa", "commit", ..] => Effect::Unknown,
        ["xa", "start", ..] => Effect::Begin,
        ["truncate", "table", name @ ..] | ["truncate", name @ ..]
            if let Some(table) = truncated(name) =>
        {
            Effect::Truncate(table)
        }
        ["savepoint" | "rollback" | "grant" | "revoke" | "analyze" | "optimize" | "flush", ..]
        | ["create" | "drop", "index", ..]
        | ["create", "unique", "index", ..] => Effect::None,
        _ if tables.iter().any(is_mentioned) => Effect::Unknown,
        _ => Effect::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_statement_that_may_change_a_table_needs_a_snapshot() {
        let tables = [Table {
            schema: "shop".into(),
            name: "Order s".into(),
            columns: Vec::new(),
            key: Vec::new(),
        }];
        for (statement, current, expected) in [
            ("/* why */ TRUNCATE TABLE `order s`", "shop", Effect::Truncate(0)),
            ("truncate shop.`Order s`", "other", Effect::Truncate(0)),
            ("TRUNCATE `order s`", "other", Effect::None),
            ("TRUNCATE `order s` -- tidy", "shop", Effect::Truncate(0)),
            ("TRUNCATE `order s` NOWAIT", "shop", Effect::Unknown),
            ("ALTER TABLE `Order s` ADD n INT", "shop", Effect::Unknown),
            ("/*!40000 ALTER TABLE `shop`.`Order s` DROP PARTITION p */", "", Effect::Unknown),
            ("UPDATE `Order s` SET n = 1", "shop", Effect::Unknown),
            ("DROP DATABASE shop", "", Effect::Unknown),
            ("DROP DATABASE other", "shop", Effect::None),
            ("CREATE INDEX i ON `Order s` (n)", "shop", Effect::None),
            ("CREATE TABLE other (n INT)", "shop", Effect::None),
        ] {
            assert_eq!(effect(statement, current, &tables, false), expected, "{statement}");
        }
    }
}
