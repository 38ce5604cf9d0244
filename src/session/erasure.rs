//! ALTER TABLE ... PURGE: removes all trace of the rows that a table, and those that come from it, have
//! lost. It takes nothing that another object still needs, and names that object instead.

use std::sync::Arc;
use std::time::Duration;

use tidewell_sql::statement::ObjectKind;

use super::lineage::Ancestors;
use super::listing::Listing;
use super::{Response, Session};
use crate::catalog::{Object, REJECTED_RECORDS, State, instant};
use crate::error::Result;
use crate::ingest::has_rejected;
use crate::scheduling::Node;
use crate::storage::{Files, Id, Store, Timestamp};
use crate::streams::Offset;

const READER_PATIENCE: Duration = Duration::from_secs(2);

/// What may still have the rows, and what to do about it.
struct Holder {
    kind: &'static str,
    name: String,
    reason: String,
}

fn holder(object: &Object, reason: impl Into<String>) -> Holder {
    Holder { kind: object.kind().keywords(), name: object.path.to_string(), reason: reason.into() }
}

impl Session {
    pub(super) fn purge(&self, table: &Arc<Object>) -> Result<Response> {
        let (store, (_, graph)) = (&self.services.catalog.store, self.services.refresher.graph());
        let (ancestors, mut holders) = (Ancestors::of_all(&graph, store)?, Vec::new());
        let is_derived = |node: &&Node| ancestors[&node.object.id].0.contains(&table.id);
        let derived: Vec<&Node> = graph.nodes.values().filter(is_derived).collect();
        for node in &derived {
            holders.extend(self.pass_deletions_on(node)?);
        }
        let tables: Vec<&Arc<Object>> =
            [table].into_iter().chain(derived.iter().map(|node| &node.object)).collect();
        self.services.unread.forget_abandoned(Timestamp::MAX);
        self.services.journal.forget_results();
        tables.iter().try_for_each(|own| {
            self.services.refresher.tend_indexes(Some(own.id), &self.activity)
        })?;
        self.services.refresher.checkpoints.erase(&Vec::from_iter(tables.iter().map(|own| own.id)));

        let (state, mut files) = (self.state(), Files::default());
        let offsets = Offset::all(&state, store)?;
        for table in &tables {
            let (log, mut horizon) = (store.log(table.id)?, Timestamp::MAX);
            for (reader, offset) in
                offsets.iter().filter(|(_, offset)| offset.tables().contains(&table.id))
            {
                if log.last_retraction() > Some(offset.time) && log.since() <= offset.time {
                    horizon = horizon.min(offset.time);
                    holders.push(holder(
                        reader,
                        format!(
                            "it has yet to take the changes to {table} after {}",
                            instant(offset.time)
                        ),
                    ));
                }
            }
            holders.extend(copies(table, &state, store));
            files.add(&log);
            drop(log);
            // One step sums the log, and the next drops what comes before.
            (0..2).try_for_each(|_| {
                self.services.upkeep.rewrite(table.id, |log, _| log.erasure(horizon))
            })?;
        }
        if has_rejected(table, &state)? {
            holders.push(holder(
                table,
                format!(
                    "it has rejected records; ALTER TABLE {} DROP REJECTED RECORDS removes them",
                    table.path
                ),
            ));
        }
        files.add(&*store.log(REJECTED_RECORDS)?);
        (0..2).try_for_each(|_| {
            self.services.upkeep.rewrite_rejected(|log| log.erasure(Timestamp::MAX))
        })?;
        if table.kind() == ObjectKind::Table {
            self.services.writing.begin().scrub_index(table.id, &|| self.activity.check())?;
        }
        let is_purged = |id: &Id| tables.iter().any(|table| table.id == *id);
        let environment = self.environment(&state).dry();
        let views = state.objects.iter().filter(|object| {
            object.kind() == ObjectKind::View
                && state
                    .resolve_view(object, &environment)
                    .is_ok_and(|view| view.dependencies.values().any(is_purged))
        });
        let streams = offsets.iter().filter(|(_, offset)| offset.tables().iter().any(is_purged));
        let showing: Vec<_> =
            tables.iter().copied().chain(views).chain(streams.map(|(stream, _)| stream)).collect();
        let names: Vec<&str> = showing.iter().map(|object| object.path.name()).collect();
        let renamed_at = showing.iter().filter_map(|object| object.renamed_at).max();
        self.services.journal.statements.erase(&names, renamed_at, store)?;
        drop(state);
        store.scrub()?;
        if !store.await_removal(&files, READER_PATIENCE) {
            let reason =
                "it is reading a file that has them, which is removed when it ends".to_owned();
            holders.push(Holder { kind: "QUERY", name: String::new(), reason });
        }
        holders.dedup_by(|one, other| one.name == other.name);
        let notice = (!holders.is_empty()).then(|| {
            "the objects listed may still hold deleted rows; see to them, and purge again"
                .to_owned()
        });
        let listing = Listing::of(&holders)
            .word("kind", |each| each.kind)
            .text("name", |each| each.name.clone())
            .text("reason", |each| each.reason.clone());
        Ok(listing.finish(store.now())?.noting(notice))
    }

    fn pass_deletions_on(&self, node: &Node) -> Result<Option<Holder>> {
        let reason = if node.suspension.is_some() {
            "it is suspended".to_owned()
        } else if let Err(error) =
            self.services.refresher.refresh(std::slice::from_ref(&node.object), &self.activity)
        {
            self.activity.check().map(|()| error.to_string())?
        } else if node.table().frozen_where.is_some() {
            "its frozen rows do not follow deletions".to_owned()
        } else {
            return Ok(None);
        };
        Ok(Some(holder(&node.object, reason)))
    }
}

/// The objects that have rows of a table in logs of their own.
fn copies(table: &Object, state: &State, store: &Store) -> Vec<Holder> {
    let family = |object: &Object| object.original.unwrap_or(object.id);
    let reads_it = |stream: &Object| {
        let log = state.snapshot.log(stream.id).is_ok_and(|log| log.rows() > 0);
        log && tidewell_sql::binder::Catalog::stream_log(
            &state.read_by(crate::catalog::FIRST_USER),
            stream.id,
        )
        .is_ok_and(|(_, sources)| sources.values().any(|id| *id == table.id))
    };
    let was_derived =
        |old: &Object| Ancestors::stored(old.id, store).is_ok_and(|own| own.0.contains(&table.id));
    let reason = |other: &Object| {
        match other.dropped {
        _ if other.id == table.id => None,
        Some(dropped) if family(other) == family(table) || other.path == table.path || was_derived(other) => {
            Some(format!("it was dropped, and is kept until {}; UNDROP it, set its retention to 0 and drop it again", instant(dropped.until)))
        }
        None if family(other) == family(table) => Some(format!("it shares its past with {table}, through CLONE; delete and purge there too")),
        None if other.kind() == ObjectKind::Stream && reads_it(other) => {
            Some("it keeps every change for the dynamic tables that read it, until it is dropped or replaced".to_owned())
        }
        _ => None,
    }
    };
    let others = state
        .objects
        .iter()
        .chain(state.objects.dropped())
        .filter(|other| other.columns().is_some());
    others.filter_map(|other| Some(holder(other, reason(other)?))).collect()
}
