//! The transactions that a slot gives.

use std::time::{Duration, Instant};

use pgwire_replication::{Lsn, ReplicationEvent};

use super::catalog::{self, Relation};
use super::pgoutput::{self, Message};
use super::{Capture, end_of_log, strip_hex_prefixes};
use crate::Error;
use crate::capture::{Event, EventSender, Position, Table};

const IDLE_WAIT: Duration = Duration::from_millis(100);
/// The log says nothing of a definition until a row changes, and nothing of a table that was made anew.
const CATALOG_INTERVAL: Duration = Duration::from_secs(2);
/// How often to ask where the log ends, which tells the caller that it has caught up.
const END_INTERVAL: Duration = Duration::from_millis(250);
/// From 1970 to 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

impl Capture<'_> {
    /// Returns when a table's definition or the publication has changed, or rows have that the log leaves out.
    pub fn stream(
        &mut self,
        tables: Vec<Table>,
        relations: Vec<Relation>,
        publication_version: &str,
        mut position: Position,
        sender: &mut EventSender,
    ) -> Result<(), Error> {
        let boundary = |position: &Position, committed_at, looked_at| Event::Boundary {
            position: position.clone(),
            committed_at,
            looked_at,
        };
        sender.push(boundary(&position, None, None))?;
        let (mut looked_at, mut end) = (Instant::now(), Some(end_of_log(&mut self.client)?));
        let mut slot = self.runtime.block_on(self.replication(position.point))?;
        self.runtime.block_on(slot.start())?;
        let (mut checked_at, mut is_in_transaction) = (Instant::now(), false);
        let number_of = |oid: u32| relations.iter().position(|relation| relation.oid == oid);
        loop {
            sender.check_wanted()?;
            slot.update_applied_lsn(Lsn(sender.stored()));
            if checked_at.elapsed() > CATALOG_INTERVAL {
                if catalog::tables(&mut self.client, self.selection)?.0 != tables
                    || self.publication_version(&relations)? != publication_version
                    || !self.follow_layouts(&relations, &mut position)?
                {
                    return Ok(());
                }
                checked_at = Instant::now();
            }
            if end.is_none() && looked_at.elapsed() > END_INTERVAL {
                (looked_at, end) = (Instant::now(), Some(end_of_log(&mut self.client)?));
            }
            if end.take_if(|end| *end <= position.point && !is_in_transaction).is_some() {
                sender.push(boundary(&position, None, Some(looked_at)))?;
            }
            let Ok(event) =
                self.runtime.block_on(async { tokio::time::timeout(IDLE_WAIT, slot.recv()).await })
            else {
                continue;
            };
            match event?
                .ok_or_else(|| Error::Remote("PostgreSQL has closed the connection".to_owned()))?
            {
                ReplicationEvent::Begin { .. } => is_in_transaction = true,
                ReplicationEvent::Commit { end_lsn, commit_time_micros, .. } => {
                    (is_in_transaction, position.point) = (false, end_lsn.0);
                    let committed_at =
                        commit_time_micros.saturating_add(EPOCH_MICROS).try_into().ok();
                    sender.push(boundary(&position, committed_at, None))?;
                }
                ReplicationEvent::KeepAlive { wal_end, .. } if !is_in_transaction => {
                    position.point = position.point.max(wal_end.0);
                    sender.push(boundary(&position, None, None))?;
                }
                ReplicationEvent::XLogData { data, .. } => {
                    match pgoutput::parse(&data).ok_or_else(|| {
                        Error::Remote("PostgreSQL sent a malformed change".to_owned())
                    })? {
                        Message::Relation(new)
                            if number_of(new.oid).is_some_and(|table| relations[table] != new) =>
                        {
                            return Ok(());
                        }
                        Message::Change { oid, mut old, mut new } => {
                            let Some(table) = number_of(oid) else { continue };
                            if old
                                .iter()
                                .chain(&new)
                                .any(|cells| cells.len() != tables[table].columns.len())
                            {
                                return Ok(());
                            }
                            old.iter_mut()
                                .chain(&mut new)
                                .for_each(|cells| strip_hex_prefixes(&tables[table], cells));
                            sender.push(Event::Change { table, old, new })?;
                        }
                        Message::Truncate(oids) => oids
                            .into_iter()
                            .filter_map(number_of)
                            .try_for_each(|table| sender.push(Event::Truncate(table)))?,
                        Message::Relation(_) | Message::Other => {}
                    }
                }
                _ => {}
            }
        }
    }
}
