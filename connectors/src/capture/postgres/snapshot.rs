//! The tables as they are at the point where a new slot starts.

use pgwire_replication::Lsn;
use postgres::IsolationLevel;
use postgres::fallible_iterator::FallibleIterator;

use super::catalog::{self, Definitions};
use super::{Capture, full_name, slot_name, strip_hex_prefixes};
use crate::Error;
use crate::capture::{Cell, Event, EventSender, Table};
use crate::databases::listed;
use crate::databases::postgres::quoted;

impl Capture<'_> {
    /// Gives the tables' definitions at that point, and the point.
    pub fn snapshot(
        &mut self,
        tables: &[Table],
        sender: &mut EventSender,
    ) -> Result<(Definitions, u64), Error> {
        // The snapshot can be taken up for as long as this connection does nothing else.
        let mut exporter = self.runtime.block_on(self.replication(0))?;
        let create = format!(
            "CREATE_REPLICATION_SLOT {} LOGICAL pgoutput EXPORT_SNAPSHOT",
            slot_name(&self.selection.pipe)
        );
        sender.check_wanted()?;
        let created = self.runtime.block_on(exporter.simple_query(&create))?;
        let field = |place: usize| str::from_utf8(created.first()?.get(place)?.as_ref()?).ok();
        let is_plain =
            |name: &&str| name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let (Some(point), Some(name)) =
            (field(1).and_then(|text| Lsn::parse(text).ok()), field(2).filter(is_plain))
        else {
            return Err(Error::Remote("PostgreSQL made a slot with no snapshot".to_owned()));
        };

        let mut format = self
            .client
            .build_transaction()
            .isolation_level(IsolationLevel::RepeatableRead)
            .read_only(true)
            .start()?;
        // With row security a query would quietly lack rows that the log has.
        format.batch_execute(&format!(
            "SET TRANSACTION SNAPSHOT '{name}';
             SET LOCAL row_security = off; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
             LOCK TABLE {} IN ACCESS SHARE MODE",
            listed(tables.iter().map(full_name), ", "),
        ))?;
        drop(exporter);
        let (tables, relations) = catalog::tables(&mut format, self.selection)?;
        sender.push(Event::Snapshot(tables.clone()))?;
        for (number, (table, relation)) in tables.iter().zip(&relations).enumerate() {
            // Unlike a cast, `format` spells a value as the log does.
            let texts = table.columns.iter().map(|column| {
                format!(
                    "CASE WHEN num_nonnulls({0}) = 1 THEN format('%s', {0}) END",
                    quoted(&column.name)
                )
            });
            let is_parted: bool = format
                .query_one("SELECT relkind = 'p' FROM pg_class WHERE oid = $1", &[&relation.oid])?
                .get(0);
            let query = format!(
                "SELECT {} FROM {} {}",
                listed(texts, ", "),
                if is_parted { "" } else { "ONLY" },
                full_name(table)
            );
            let mut rows = format.query_raw(&query, [0_i32; 0])?;
            while let Some(row) = rows.next()? {
                let cell = |column| {
                    row.try_get::<_, Option<String>>(column)
                        .map(|text| text.map_or(Cell::Null, Cell::Text))
                };
                let mut cells: Vec<Cell> = (0..row.len()).map(cell).collect::<Result<_, _>>()?;
                strip_hex_prefixes(table, &mut cells);
                sender.push(Event::Change { table: number, old: None, new: Some(cells) })?;
            }
        }
        format.commit()?;
        Ok(((tables, relations), point.0))
    }
}
