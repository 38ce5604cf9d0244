//! ALTER TABLE ... PURGE: removes all trace of the rows that a table, and those that come from it, have
//! lost. It takes nothing that another object still needs, and names that object instead.

use std::sync::Arc;
use std::time::Duration;

use tidewell_sql::binder::Binder;
use tidewell_sql::statement::ObjectKind;
use tidewell_storage::{Files, Id, Store, Timestamp};
use tidewell_types::{Result, SessionParameters, identifier};

use crate::catalog::{CatalogSnapshot, Definition, FIRST_USER, Object, REJECTED_RECORDS, instant};
use crate::context::Context;
use crate::history::{ErasureFilter, RefreshRecord, Trigger};
use crate::ingest::has_rejected;
use crate::response::{Listing, Response};
use crate::scheduling::{Ancestors, Node};
use crate::streams::Offset;
use crate::system_tables::QueryEnvironment;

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

pub fn purge(context: &Context, table: &Arc<Object>) -> Result<Response> {
    let (store, (_, graph)) = (&context.services.catalog.store, context.services.refresher.graph());
    let ancestors = Ancestors::of_all(&graph, store)?;
    let is_derived = |node: &&Node| ancestors[&node.object.id].0.contains(&table.id);
    let derived: Vec<&Node> = graph.nodes.values().map(Arc::as_ref).filter(is_derived).collect();
    // All is erased as of this one time. What others delete meanwhile is left for another purge.
    let (time, mut holders) = propagate_deletions(context, &derived)?;
    let tables: Vec<&Arc<Object>> =
        [table].into_iter().chain(derived.iter().map(|node| &node.object)).collect();
    context.services.open_batches.forget_abandoned(Timestamp::MAX);
    context.services.query_log.forget_results();
    tables.iter().try_for_each(|table| {
        context.services.refresher.tend_indexes(Some(table.id), &context.activity)
    })?;
    context
        .services
        .refresher
        .checkpoints
        .erase(&Vec::from_iter(tables.iter().map(|table| table.id)));

    let (state, mut files) = (context.state(), Files::default());
    let offsets = Offset::all(&state, store)?;
    for table in &tables {
        holders.extend(copies(table, &state, store));
        let log = store.log(table.id)?;
        let Some(last) = log.last_retraction().map(|last| last.min(time)) else { continue };
        let mut horizon = last;
        for (reader, offset) in offsets.iter().filter(|(_, offset)| last > offset.time) {
            if offset.tables().contains(&table.id) && log.since() <= offset.time
                || offset.may_move_to(table, reader, &state)
            {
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
        drop(log);
        context.services.upkeep.erase(table.id, horizon, &mut files)?;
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
    context.services.upkeep.erase(REJECTED_RECORDS, time, &mut files)?;
    if table.kind() == ObjectKind::Table {
        context.services.writing.begin().scrub_index(table.id, &|| context.activity.check())?;
    }
    let is_purged = |id: &Id| tables.iter().any(|table| table.id == *id);
    let environment = QueryEnvironment::new(context, &state).dry();
    let views = state.objects.iter().filter(|object| {
        let read = match &object.definition {
            Definition::View { .. } => {
                state.resolve_view(object, &environment).map(|view| view.dependencies)
            }
            Definition::Function { function, written_in } if function.external.is_none() => {
                let reader = state.read_by(object.grants.owner);
                Binder::new(&reader, written_in, SessionParameters::DEFAULTS)
                    .with_environment(&environment)
                    .function(function)
            }
            _ => return false,
        };
        // One that is broken now may have read the table when it worked.
        read.map_or(true, |read| read.values().any(is_purged))
    });
    let streams = offsets.iter().filter(|(_, offset)| offset.tables().iter().any(is_purged));
    let showing: Vec<_> =
        tables.iter().copied().chain(views).chain(streams.map(|(stream, _)| stream)).collect();
    let names =
        Vec::from_iter(showing.iter().map(|object| identifier::unquoted(object.path.name())));
    let names = names.iter().map(String::as_str).collect();
    let renamed_at = showing.iter().filter_map(|object| object.renamed_at).max();
    let suspects = ErasureFilter { names, renamed_at };
    context.services.query_log.statements.erase(&suspects, store)?;
    let all = || state.objects.iter().chain(state.objects.dropped());
    for task in all().filter(|object| object.kind().is_runnable()) {
        context.services.tasks.history.erase(task.id, &suspects, store)?;
    }
    for other in all().filter(|object| object.kind().is_dynamic()) {
        // A definition that failed to build may have read any table.
        let is_derived =
            is_purged(&other.id) || Ancestors::stored(other.id, store)?.0.contains(&table.id);
        let is_suspect = |record: &RefreshRecord| is_derived || record.trigger == Trigger::Creation;
        context.services.refresher.history.erase(other.id, is_suspect, store)?;
    }
    drop(state);
    store.scrub()?;
    if !store.await_removal(&files, READER_PATIENCE) {
        let reason = "it is reading a file that has them, which is removed when it ends".to_owned();
        holders.push(Holder { kind: "QUERY", name: String::new(), reason });
    }
    holders.dedup_by(|one, other| one.name == other.name);
    let notice = (!holders.is_empty()).then(|| {
        "the objects listed may still hold deleted rows; see to them, and purge again".to_owned()
    });
    let listing = Listing::of(&holders)
        .word("kind", |each| each.kind)
        .text("name", |each| each.name.clone())
        .text("reason", |each| each.reason.clone());
    Ok(listing.finish(store.now())?.noting(notice))
}

/// Refreshes these tables to one time. Gives that, and those of them that it leaves with deleted rows.
fn propagate_deletions(context: &Context, nodes: &[&Node]) -> Result<(Timestamp, Vec<Holder>)> {
    let running = nodes.iter().filter(|node| node.suspension.is_none());
    let running: Vec<_> = running.map(|node| node.object.clone()).collect();
    let round = context.services.refresher.refresh_each(&running, &context.activity)?;
    let reason = |node: &Node| match node.suspension {
        Some(_) => Some("it is suspended".to_owned()),
        // The error is not quoted, since it may have the values.
        None if round.wait_for(&node.object).is_err() => Some("it fails to refresh".to_owned()),
        None => node
            .table()
            .frozen_where
            .as_ref()
            .map(|_| "its frozen rows do not follow deletions".to_owned()),
    };
    let holders = nodes.iter().filter_map(|node| Some(holder(&node.object, reason(node)?)));
    Ok((round.time(), holders.collect()))
}

/// The objects that have rows of a table in logs of their own.
fn copies(table: &Object, state: &CatalogSnapshot, store: &Store) -> Vec<Holder> {
    let family = |object: &Object| object.original.unwrap_or(object.id);
    let reads_it = |stream: &Object| {
        let log = state.snapshot.log(stream.id).is_ok_and(|log| log.rows() > 0);
        log && tidewell_sql::binder::Catalog::stream_log(&state.read_by(FIRST_USER), stream.id)
            .is_ok_and(|(_, sources)| sources.values().any(|id| *id == table.id))
    };
    let was_derived = |old: &Object| {
        Ancestors::stored(old.id, store).is_ok_and(|ancestors| ancestors.0.contains(&table.id))
    };
    let reason = |other: &Object| {
        match other.dropped {
        _ if other.id == table.id => None,
        Some(dropped) if family(other) == family(table) || other.path.matches(&table.path) || was_derived(other) => {
            Some(match dropped.until > state.snapshot.time {
                true => format!("it was dropped, and is kept until {}; UNDROP it, set its retention to 0 and drop it again", instant(dropped.until)),
                false => "it was replaced, and is kept until its streams and sinks have read the difference".to_owned(),
            })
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
        .with_all_temporaries()
        .chain(state.objects.dropped())
        .filter(|other| other.columns().is_some());
    others.filter_map(|other| Some(holder(other, reason(other)?))).collect()
}
