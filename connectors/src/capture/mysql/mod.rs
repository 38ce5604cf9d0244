//! The binlog of MySQL or MariaDB. A point is the number of a file, and then 32 bits of the offset in it.

mod binlog;
mod catalog;
mod values;

use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{Conn, Row};

use self::catalog::{Definitions, Server};
use super::{Driver, Event, EventSender, Position, Selection, Source, Table, history};
use crate::Error;
use crate::databases::mysql::{address, connect, quoted};
use crate::databases::{Address, listed};
use crate::options::OptionReader;

const TIMEOUT: Duration = Duration::from_secs(60);

fn full_name(table: &Table) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.name))
}

fn point(file: &str, offset: u64) -> Option<u64> {
    Some(file.rsplit_once('.')?.1.parse::<u64>().ok()? << 32 | offset.min(u32::MAX.into()))
}

/// Each file of the binlog, with the point at its end.
fn files(connection: &mut Conn) -> Result<Vec<(String, u64)>, Error> {
    let file = |row: Row| {
        let name: String = row.get_opt(0)?.ok()?;
        point(&name, row.get_opt(1)?.ok()?).map(|end| (name, end))
    };
    Ok(connection.query("SHOW BINARY LOGS")?.into_iter().filter_map(file).collect())
}

fn status(connection: &mut Conn) -> Result<Row, Error> {
    // MySQL 8.4 has renamed it.
    let found = connection.query_first("SHOW MASTER STATUS");
    found
        .or_else(|error| connection.query_first("SHOW BINARY LOG STATUS").or(Err(error)))?
        .ok_or_else(no_binlog)
}

fn last_point(connection: &mut Conn) -> Result<u64, Error> {
    let status = status(connection)?;
    let (file, offset) = (
        status.get_opt::<String, _>(0).and_then(Result::ok),
        status.get_opt(1).and_then(Result::ok),
    );
    file.zip(offset).and_then(|(file, offset)| point(&file, offset)).ok_or_else(no_binlog)
}

/// Fails if the binlog leaves out the database of one of the tables.
fn check_logged(connection: &mut Conn, tables: &[Table]) -> Result<(), Error> {
    let status = status(connection)?;
    let [logged, ignored] = [2, 3]
        .map(|place| status.get_opt::<String, _>(place).and_then(Result::ok).unwrap_or_default());
    let is_among = |list: &str, table: &Table| list.split(',').any(|schema| schema == table.schema);
    tables.iter().try_for_each(|table| match logged.is_empty() {
        true if is_among(&ignored, table) => Err(table.unfit("binlog_ignore_db has its database")),
        false if !is_among(&logged, table) => Err(table.unfit("binlog_do_db lacks its database")),
        _ => Ok(()),
    })
}

fn no_binlog() -> Error {
    Error::Remote("MySQL does not say where its binlog ends".to_owned())
}

pub(super) struct Mysql;

impl Driver for Mysql {
    fn name(&self) -> &'static str {
        "MySQL"
    }

    fn source(&self, given: &mut OptionReader) -> Result<Source, Error> {
        Ok(Source { address: address(given)?, driver: &Self, publication: None })
    }

    fn describe(&self, source: &Source, selection: &Selection) -> Result<Vec<Table>, Error> {
        let connection = &mut connect(&source.address, TIMEOUT)?;
        catalog::server(connection)?;
        let (tables, _) = catalog::tables(connection, selection)?;
        check_logged(connection, &tables).map(|()| tables)
    }

    fn end(&self, address: &Address) -> Result<u64, Error> {
        last_point(&mut connect(address, TIMEOUT)?)
    }

    fn follow(
        &self,
        source: &Source,
        selection: &Selection,
        stored: Option<Position>,
        sender: &mut EventSender,
    ) -> Result<(), Error> {
        let mut connection = connect(&source.address, TIMEOUT)?;
        let (server, described) =
            (catalog::server(&mut connection)?, catalog::tables(&mut connection, selection)?);
        check_logged(&mut connection, &described.0)?;
        let file_at = |connection: &mut Conn, point: u64| {
            Ok::<_, Error>(
                files(connection)?
                    .into_iter()
                    .find(|(_, end)| end >> 32 == point >> 32 && *end >= point)
                    .map(|(name, _)| name),
            )
        };
        let stored =
            stored.filter(|position| position.history == history(&server.identity, &described.0));
        let ((tables, formats), position) = match stored {
            Some(position) if file_at(&mut connection, position.point)?.is_some() => {
                sender.push(Event::Resumed(described.0.clone()))?;
                (described, position)
            }
            _ => snapshot(&mut connection, source, selection, &server, &described.0, sender)?,
        };

        match file_at(&mut connection, position.point)? {
            Some(file) => binlog::stream(
                connection,
                &selection.pipe,
                &file,
                &tables,
                &formats,
                position,
                sender,
            ),
            None => Err(Error::Remote(
                "the binlog was removed during the snapshot; keep it for longer".to_owned(),
            )),
        }
    }
}

fn snapshot(
    connection: &mut Conn,
    source: &Source,
    selection: &Selection,
    server: &Server,
    tables: &[Table],
    sender: &mut EventSender,
) -> Result<(Definitions, Position), Error> {
    const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
    // The server waits while the rows are being stored.
    connection.query_drop("SET SESSION net_write_timeout = 3600")?;
    connection.query_drop("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
    let point = if server.is_mariadb {
        connection.query_drop(BEGIN)?;
        let status: Vec<(String, String)> =
            connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'")?;
        let [(_, file), (_, offset)] = &status[..] else { return Err(no_binlog()) };
        offset.parse().ok().and_then(|offset| point(file, offset)).ok_or_else(no_binlog)?
    } else {
        // MySQL does not say where a snapshot is in its binlog, so writers wait while one is begun.
        let mut locker = connect(&source.address, TIMEOUT)?;
        locker.query_drop("SET SESSION lock_wait_timeout = 10")?;
        locker.query_drop(format!(
            "LOCK TABLES {}",
            listed(tables.iter().map(|table| full_name(table) + " READ"), ", ")
        ))?;
        connection.query_drop(BEGIN)?;
        last_point(&mut locker)?
    };
    // A table that has been read keeps its definition until the transaction ends.
    tables.iter().try_for_each(|table| {
        connection.query_drop(format!("SELECT 1 FROM {} LIMIT 1", full_name(table)))
    })?;
    let (tables, formats) = catalog::tables(connection, selection)?;
    sender.push(Event::Snapshot(tables.clone()))?;
    for (number, (table, formats)) in tables.iter().zip(&formats).enumerate() {
        let (names, formats) = (
            table.columns.iter().map(|column| quoted(&column.name)),
            Vec::from_iter(formats.iter().map(values::ValueFormat::in_a_query)),
        );
        for row in connection
            .exec_iter(format!("SELECT {} FROM {}", listed(names, ", "), full_name(table)), ())?
        {
            let cells = formats.iter().zip(row?.unwrap()).map(|(format, value)| format.cell(value));
            sender.push(Event::Change { table: number, old: None, new: Some(cells.collect()) })?;
        }
    }
    connection.query_drop("COMMIT")?;
    let position = Position {
        point,
        history: history(&server.identity, &tables),
        file_time: None,
        layouts: Default::default(),
    };
    Ok(((tables, formats), position))
}
