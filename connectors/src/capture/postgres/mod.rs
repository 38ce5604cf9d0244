//! Logical replication from PostgreSQL, through a slot and a publication that are named for the pipe.

mod catalog;
mod layout;
mod pgoutput;
mod snapshot;
mod stream;

use std::time::Duration;

use pgwire_replication::{Lsn, PgWireError, ReplicationConfig, SslMode, TlsConfig};
use postgres::Client;
use postgres::error::SqlState;
use postgres::types::PgLsn;
use tokio::runtime::Runtime;

use super::{Cell, Driver, Event, EventSender, Kind, Position, Selection, Source, Table, history};
use crate::Error;
use crate::databases::postgres::{SETTINGS, address, connect, quoted};
use crate::databases::{Address, Security, listed};
use crate::options::OptionReader;

const SLOT: &str = "
    SELECT confirmed_flush_lsn FROM pg_replication_slots
    WHERE slot_name = $1 AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL";
const IS_PUBLISHED: &str = "
    SELECT FROM pg_publication JOIN pg_publication_tables AS t USING (pubname)
    WHERE pubname = $1 AND schemaname = $2 AND tablename = $3
      AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND to_jsonb(t) ->> 'rowfilter' IS NULL
      AND COALESCE(to_jsonb(t) -> 'attnames' ?& $4, TRUE)";
/// The result changes whenever the publication changes for these tables, even if the change is undone.
const PUBLICATION_VERSION: &str = "
    SELECT concat(p.oid, ' ', pubinsert, pubupdate, pubdelete, pubtruncate, pubviaroot,
                  ARRAY(SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY ($2) ORDER BY 1))
    FROM pg_publication AS p WHERE pubname = $1";
const END_OF_LOG: &str = "
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
const RELEASE_TRIES: u32 = 30;

/// A pipe's connection for queries, and what it needs to make one for replication.
struct Capture<'a> {
    source: &'a Source,
    selection: &'a Selection,
    client: Client,
    runtime: Runtime,
}

impl From<PgWireError> for Error {
    fn from(error: PgWireError) -> Self {
        Self::Remote(format!("PostgreSQL: {error}"))
    }
}

fn slot_name(pipe: &str) -> String {
    format!("tidewell_{pipe}")
}

fn full_name(table: &Table) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.name))
}

/// Bytes come as `\x` and hex.
fn strip_hex_prefixes(table: &Table, cells: &mut [Cell]) {
    for (column, cell) in table.columns.iter().zip(cells) {
        if let (Kind::Binary, Cell::Text(text)) = (column.kind, cell) {
            text.drain(..if text.starts_with("\\x") { 2 } else { 0 });
        }
    }
}

pub(super) struct Postgres;

impl Driver for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn source(&self, given: &mut OptionReader) -> Result<Source, Error> {
        Ok(Source {
            address: address(given)?,
            driver: &Self,
            publication: given.text("PUBLICATION")?,
        })
    }

    fn describe(&self, source: &Source, selection: &Selection) -> Result<Vec<Table>, Error> {
        let client = &mut connect(&source.address)?;
        catalog::check_server(client)?;
        Ok(catalog::tables(client, selection)?.0)
    }

    fn end(&self, address: &Address) -> Result<u64, Error> {
        end_of_log(&mut connect(address)?)
    }

    fn follow(
        &self,
        source: &Source,
        selection: &Selection,
        stored: Option<Position>,
        sender: &mut EventSender,
    ) -> Result<(), Error> {
        // The replication client answers the server from this runtime's thread, even while nothing is read.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime =
            runtime.map_err(|cause| Error::Remote(format!("cannot start a thread: {cause}")))?;
        let mut capture = Capture { source, selection, client: connect(&source.address)?, runtime };
        catalog::check_server(&mut capture.client)?;
        let (server, (tables, relations)) =
            (capture.server()?, catalog::tables(&mut capture.client, selection)?);
        // A slot that has gone further was acknowledged by a later copy of the data directory.
        let version = capture.publication_version(&relations)?;
        let slot = capture
            .client
            .query_opt(SLOT, &[&slot_name(&selection.pipe)])?
            .map(|row| u64::from(row.get::<_, PgLsn>(0)));
        let mut stored = stored.filter(|position| {
            position.history == history(&format!("{server} {version}"), &tables)
                && slot.is_some_and(|slot| slot <= position.point)
        });
        if let Some(position) = &mut stored
            && !capture.follow_layouts(&relations, position)?
        {
            stored = None;
        }
        match stored {
            Some(position) => {
                sender.push(Event::Resumed(tables.clone()))?;
                capture.stream(tables, relations, &version, position, sender)
            }
            None => {
                drop_slot(&mut capture.client, &selection.pipe)?;
                capture.publish(&tables)?;
                let version = capture.publication_version(&relations)?;
                let layouts = layout::read(&mut capture.client, &relations)?.into();
                let ((tables, relations), point) = capture.snapshot(&tables, sender)?;
                let position = Position {
                    point,
                    history: history(&format!("{server} {version}"), &tables),
                    file_time: None,
                    layouts,
                };
                capture.stream(tables, relations, &version, position, sender)
            }
        }
    }

    fn release(&self, source: &Source, pipe: &str) -> Result<(), Error> {
        let client = &mut connect(&source.address)?;
        drop_slot(client, pipe)?;
        Ok(client
            .batch_execute(&format!("DROP PUBLICATION IF EXISTS {}", quoted(&slot_name(pipe))))?)
    }
}

fn end_of_log(client: &mut Client) -> Result<u64, Error> {
    Ok(client.query_one(END_OF_LOG, &[])?.get::<_, PgLsn>(0).into())
}

/// The connection that was reading it may take a moment to end.
fn drop_slot(client: &mut Client, pipe: &str) -> Result<(), Error> {
    let statement =
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";
    let mut tries = 0..RELEASE_TRIES;
    loop {
        match client.execute(statement, &[&slot_name(pipe)]) {
            Err(error)
                if error.code() == Some(&SqlState::OBJECT_IN_USE) && tries.next().is_some() =>
            {
                std::thread::sleep(Duration::from_millis(100))
            }
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

impl Capture<'_> {
    fn publication(&self) -> String {
        self.source.publication.clone().unwrap_or_else(|| slot_name(&self.selection.pipe))
    }

    /// After a failover or a recovery the timeline is another, and the log may lack what has been read of it.
    fn server(&self) -> Result<String, Error> {
        let found =
            self.runtime.block_on(async { self.replication(0).await?.identify_system().await })?;
        Ok(format!("{} {}", found.system_id, found.timeline))
    }

    async fn replication(
        &self,
        from: u64,
    ) -> Result<pgwire_replication::ReplicationClient, PgWireError> {
        let Address { host, port, user, password, database, security, root_certificate } =
            &self.source.address;
        let mode = match security {
            Security::Disable => SslMode::Disable,
            Security::Prefer => SslMode::Prefer,
            Security::Require => SslMode::Require,
            Security::VerifyFull => SslMode::VerifyFull,
        };
        let config = ReplicationConfig::new(
            host,
            user,
            password,
            database,
            slot_name(&self.selection.pipe),
            self.publication(),
        )
        .with_port(*port)
        .with_tls(TlsConfig {
            mode,
            ca_pem_path: root_certificate.clone(),
            ..TlsConfig::disabled()
        })
        .with_start_lsn(Lsn(from))
        .with_options(SETTINGS)
        .with_application_name("tidewell")
        .with_buffer_size(1024)
        .with_status_interval(Duration::from_secs(1))
        .with_wakeup_interval(Duration::from_secs(1));
        pgwire_replication::ReplicationClient::connect_gated(config).await
    }

    fn publication_version(&mut self, relations: &[catalog::Relation]) -> Result<String, Error> {
        let (name, oids) =
            (self.publication(), Vec::from_iter(relations.iter().map(|relation| relation.oid)));
        Ok(self
            .client
            .query_opt(PUBLICATION_VERSION, &[&name, &oids])?
            .map(|row| row.get(0))
            .unwrap_or_default())
    }

    /// Brings a position's layouts up to date. False if rows have changed that the log does not show.
    fn follow_layouts(
        &mut self,
        relations: &[catalog::Relation],
        position: &mut Position,
    ) -> Result<bool, Error> {
        let now = layout::read(&mut self.client, relations)?;
        let has_gap = layout::hides_changes(&mut self.client, &position.layouts, &now)?;
        position.layouts = now.into();
        Ok(!has_gap)
    }

    fn publish(&mut self, tables: &[Table]) -> Result<(), Error> {
        let name = self.publication();
        if self.source.publication.is_none() {
            let (name, tables) = (
                quoted(&name),
                listed(tables.iter().map(|table| format!("ONLY {}", full_name(table))), ", "),
            );
            self.client.batch_execute(&format!( "DROP PUBLICATION IF EXISTS {name};
                 CREATE PUBLICATION {name} FOR TABLE {tables} WITH (publish_via_partition_root = true)" ))?;
        }
        for table in tables {
            if self
                .client
                .query_opt(
                    IS_PUBLISHED,
                    &[
                        &name,
                        &table.schema,
                        &table.name,
                        &Vec::from_iter(table.columns.iter().map(|column| &column.name)),
                    ],
                )?
                .is_none()
            {
                return Err(table.unfit(&format!(
                    "publication {name} does not have all its rows, columns and changes"
                )));
            }
        }
        Ok(())
    }
}
