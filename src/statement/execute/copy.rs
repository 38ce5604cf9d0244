//! COPY INTO a table, and what a pipe does on request.

use tidewell_connectors::{DroppedFields, Rejected, StagedFile, open_for_writing};
use tidewell_sql::statement::Validation;
use tidewell_storage::{Commit, Id};
use tidewell_types::{Code, Column, Error, Result, arrow_schema};

use super::{dml, freezing};
use crate::catalog::{CatalogSnapshot, Object};
use crate::context::Context;
use crate::ingest::{
    BoundCopy, FileLoader, LoadCounts, LoadEvent, LoadStatus, LoadedFile, PipeSource, Target,
    drop_rejected, dropped_notice, retry,
};
use crate::response::{Listing, Response};

/// VALIDATION_MODE lists no more than this.
const MAX_LISTED_ERRORS: usize = 100_000;

pub fn bound_pipe(context: &Context, pipe: &Object, state: &CatalogSnapshot) -> Result<BoundCopy> {
    BoundCopy::of_pipe(state, &context.services.catalog.store, pipe)
}

/// Loads, all or none, the files that this table has not had with these contents.
pub fn copy_into(context: &Context, copy: &BoundCopy) -> Result<Response> {
    let PipeSource::Files(files) = &copy.feed.pipe_source else {
        return Err(Error::new(
            Code::Unsupported,
            "a topic has no end, so only a pipe can read it",
        )
        .with_hint("write CREATE PIPE name AS COPY INTO ...".to_owned()));
    };
    let (store, table, activity) =
        (&context.services.catalog.store, copy.target.table.id, &context.activity);
    if copy.has_changes && copy.options.validation.is_none() {
        freezing::prepare_deletion(context, &[table])?;
    }
    match (copy.options.retries_rejected, copy.options.validation) {
        (false, _) => {}
        (true, Some(_)) => {
            return Err(Error::new(
                Code::InvalidOption,
                "RETRY_REJECTED and VALIDATION_MODE cannot be combined",
            ));
        }
        (true, None) if copy.has_changes && !copy.options.force => {
            return Err(may_overwrite("add FORCE = TRUE"));
        }
        (true, None) => return retry_rejected(context, copy, table),
    }
    let loader = FileLoader {
        store,
        copy,
        files,
        pipe: None,
        threads: context.services.threads,
        still_wanted: &|| activity.check(),
        rows_read: &activity.rows_read,
    };
    context.transaction().lock_for_load(table, &|| activity.check())?;
    let listed = files.list()?;
    let (mut new, mut bytes) = (not_loaded(context, &loader, &listed)?, 0);
    let mut notices: Vec<String> = match (listed.len(), listed.len() - new.len()) {
        (0, _) => vec![format!("no file in {} matches", files.stage.url())],
        (_, 0) => Vec::new(),
        (_, skipped) => {
            vec![format!("{skipped} files were loaded before; FORCE = TRUE loads them again")]
        }
    };
    let open = if new.is_empty() { Default::default() } else { open_for_writing() };
    let unfinished = new.extract_if(.., |file| open.contains(&file.path));
    notices.extend(
        unfinished.map(|file| format!("{} is still being written, and was not loaded", file.name)),
    );
    new.retain(|file| {
        bytes += file.size;
        copy.options.size_limit.is_none_or(|limit| bytes - file.size <= limit)
    });
    if let Some(validation) = copy.options.validation {
        return Ok(validate(context, &loader, &new, validation)?.noting(notices));
    }

    let (mut commit, mut events) = (Commit::default(), Vec::new());
    let mut dropped = DroppedFields::default();
    for (file, read) in new.iter().zip(loader.read_all(&new)) {
        let read = read.map_err(|error| record_failure(context, &loader, file, error))?;
        notices.extend(read.tally.notes.iter().map(|note| format!("{}: {note}", file.name)));
        commit.extend(read.commit);
        events.push(read.event);
        dropped.merge(&read.tally.dropped);
    }
    notices.extend(dropped_notice(&dropped));
    write_loaded(context, &copy.target, commit, copy.has_changes)?;
    if copy.options.purges {
        let is_loaded = |(_, event): &(StagedFile, &LoadEvent)| event.status != LoadStatus::Failed;
        let (stage, spent): (_, Vec<_>) = (
            files.stage.clone(),
            new.into_iter().zip(&events).filter(is_loaded).map(|(file, _)| file).collect(),
        );
        let purge = move || {
            spent
                .iter()
                .filter_map(|file| stage.remove(file).err())
                .for_each(|error| tracing::warn!("cannot purge: {error}"))
        };
        context.transaction().afterwards.push(Box::new(purge));
    }
    let rows = events.iter().map(|event| event.loaded).sum();
    events.retain(|event| !copy.options.returns_failed_only || event.errors > 0);
    Ok(file_listing(&events).finish(store.now())?.affecting(rows).noting(notices))
}

/// As in ClickZetta, a volume's files are loaded whether they have been or not.
fn not_loaded(
    context: &Context,
    loader: &FileLoader,
    listed: &[StagedFile],
) -> Result<Vec<StagedFile>> {
    let (is_forced, mut new) =
        (loader.copy.options.force || loader.copy.is_of_volume(), Vec::new());
    for file in listed {
        let known: Option<LoadedFile> =
            context.transaction().record(loader.owner(), &loader.files.key(file))?;
        let is_loaded = match known.filter(|known| known.failed_at.is_none() && !is_forced) {
            Some(known) if known.looks_like(file) && file.tag.is_none() => true,
            Some(known) if known.size < file.size => {
                check_not_extended(context, loader, file, &known).map(|()| false)?
            }
            Some(known) => {
                known.size == file.size
                    && known.checksum == Some(loader.files.stage.checksum(file)?)
            }
            None => false,
        };
        new.extend((!is_loaded).then(|| file.clone()));
    }
    Ok(new)
}

/// A file that has only been added to still has the rows that were loaded from it.
fn check_not_extended(
    context: &Context,
    loader: &FileLoader,
    file: &StagedFile,
    known: &LoadedFile,
) -> Result<()> {
    let earlier: Option<LoadEvent> =
        context.transaction().record(loader.owner(), &known.attempt.to_string())?;
    let gave_rows = earlier.map_or(known.size > 0, |event| event.loaded > 0);
    // Change events replace their rows, and a validation loads none.
    let would_repeat =
        gave_rows && !loader.copy.has_changes && loader.copy.options.validation.is_none();
    if !would_repeat
        || known.checksum != Some(loader.files.stage.checksum_of_start(file, known.size)?)
    {
        return Ok(());
    }
    let message = format!(
        "{} has been added to since it was loaded, so its earlier rows would be loaded twice",
        loader.files.label(file)
    );
    Err(Error::new(Code::WrongState, message).with_hint(
        "put the new rows in a new file, or delete the earlier ones and use FORCE = TRUE"
            .to_owned(),
    ))
}

/// Records a file's failure in the history, though nothing else of the statement is kept.
fn record_failure(
    _context: &Context,
    loader: &FileLoader,
    file: &StagedFile,
    error: Error,
) -> Error {
    if error.code() != Code::BadData {
        return error;
    }
    let (tally, mut commit) = (
        LoadCounts { rejected: 1, first_error: Some(error.to_string()), ..LoadCounts::default() },
        Commit::default(),
    );
    commit.put(loader.owner(), &loader.store.new_id().to_string(), &loader.event(file, &tally));
    drop(loader.store.commit(commit));
    error.with_hint(
        "nothing was loaded; ON_ERROR = CONTINUE loads the good records and keeps the rest"
            .to_owned(),
    )
}

fn write_loaded(
    context: &Context,
    target: &Target,
    mut commit: Commit,
    replaces: bool,
) -> Result<()> {
    let table = target.table.id;
    context.transaction().name_target(&target.table);
    for written in commit.take_appends(table) {
        match replaces {
            true => context.transaction().upsert(table, written, &|| context.activity.check())?,
            false => _ = dml::write_rows(context, target, written)?,
        }
    }
    context.transaction().effects().extend(commit);
    Ok(())
}

/// Reads the files, and loads nothing.
fn validate(
    _context: &Context,
    loader: &FileLoader,
    files: &[StagedFile],
    validation: Validation,
) -> Result<Response> {
    let (mut faults, mut batches, mut count) =
        (Vec::<(&StagedFile, Result<Rejected, String>)>::new(), Vec::new(), 0);
    let (wanted_rows, wanted_faults) = if let Validation::Rows(rows) = validation {
        (rows, 1)
    } else {
        (usize::MAX, MAX_LISTED_ERRORS)
    };
    for file in files {
        if count >= wanted_rows || faults.len() >= wanted_faults {
            break;
        }
        let before = count;
        let unusable = loader.decode(file, &loader.attempt(file), |decoded| {
            let is_among_wanted =
                |bad: &Rejected| before + bad.record.number as usize <= wanted_rows;
            faults.extend(
                decoded.rejected.into_iter().filter(is_among_wanted).map(|bad| (file, Ok(bad))),
            );
            let rows = decoded.batch.num_rows().min(wanted_rows - count);
            batches.extend((wanted_faults == 1).then(|| decoded.batch.slice(0, rows)));
            count += rows;
            Ok(count < wanted_rows && faults.len() < wanted_faults)
        })?;
        faults.extend(unusable.map(|reason| (file, Err(reason))));
    }
    let reason = |fault: &Result<Rejected, String>| {
        fault.as_ref().map_or_else(String::clone, |bad| bad.reason.clone())
    };
    match (validation, faults.first()) {
        (Validation::Rows(_), Some((file, fault))) => {
            let place =
                fault.as_ref().map_or(String::new(), |bad| format!(", {}", bad.record.place));
            Err(Error::new(
                Code::BadData,
                format!("{}{place}: {}", loader.files.label(file), reason(fault)),
            ))
        }
        (Validation::Rows(_), None) => {
            let columns: Vec<_> = loader
                .copy
                .target
                .columns()
                .map(|own| Column { nullable: true, ..own.clone() })
                .collect();
            let schema = arrow_schema(&columns);
            Ok(Response::rows(
                columns,
                Box::new(
                    batches.into_iter().map(move |batch| crate::query::renamed(&batch, &schema)),
                ),
                loader.store.now(),
            ))
        }
        (Validation::Errors, _) => Listing::of(&faults)
            .text("error", |(_, fault)| reason(fault))
            .text("file", |(file, _)| file.name.clone())
            .count("line", |(_, fault)| fault.as_ref().ok()?.record.place.line())
            .text("column_name", |(_, fault)| fault.as_ref().ok()?.column.clone())
            .count("row_number", |(_, fault)| Some(fault.as_ref().ok()?.record.number))
            .text("rejected_record", |(_, fault)| {
                Some(String::from_utf8_lossy(&fault.as_ref().ok()?.record.bytes).into_owned())
            })
            .finish(loader.store.now()),
    }
}

/// `retry` says to try its rejected records again too, and whether they may replace rows.
pub fn refresh_pipe(context: &Context, pipe: &Object, retry: Option<bool>) -> Result<Response> {
    if pipe.as_capture().is_some() {
        return match retry {
            Some(_) => Err(Error::new(
                Code::WrongObjectKind,
                format!("{pipe} has no records to try again; update the rows at its source"),
            )),
            None if pipe.pipe_options()?.is_paused => {
                Err(Error::new(Code::WrongState, format!("{pipe} is paused")))
            }
            None if context.services.is_dry_run => Ok(context.done()),
            None => context
                .services
                .pipes
                .await_source(pipe, &context.activity)
                .map(|()| context.done()),
        };
    }
    let copy = bound_pipe(context, pipe, &context.state()).map_err(|error| error.within(pipe))?;
    if retry == Some(false) && !copy.target.table.key.is_empty() {
        return Err(may_overwrite("write RETRY OVERWRITE"));
    }
    let notices = match (&copy.feed.pipe_source, retry) {
        (PipeSource::Kafka(_), None) => {
            return Err(Error::new(
                Code::WrongObjectKind,
                format!("{pipe} reads its topic all the time, and has no files to refresh"),
            ));
        }
        (PipeSource::Files(_), _) if !pipe.pipe_options()?.is_paused => {
            load_on_request(context, pipe)?
        }
        (_, None) => return Err(Error::new(Code::WrongState, format!("{pipe} is paused"))),
        _ => Vec::new(),
    };
    if retry.is_some() && copy.has_changes {
        freezing::prepare_deletion(context, &[copy.target.table.id])?;
    }
    Ok(if retry.is_some() { retry_rejected(context, &copy, pipe.id)? } else { context.done() }
        .noting(notices))
}

/// The rejected records are not part of a transaction's own view, so a second statement would take them again.
fn lock_rejected(context: &Context, table: Id) -> Result<CatalogSnapshot> {
    if context.client.state.transaction.is_some() {
        return Err(Error::new(
            Code::InTransaction,
            "rejected records cannot be retried or dropped in a transaction",
        ));
    }
    context.lock(table).map(|()| context.state())
}

fn retry_rejected(context: &Context, copy: &BoundCopy, owner: Id) -> Result<Response> {
    let (table, store) = (copy.target.table.id, &context.services.catalog.store);
    let (commit, tally) = retry(copy, owner, &lock_rejected(context, table)?, store)?;
    write_loaded(context, &copy.target, commit, copy.has_changes || owner != table)?;
    let notice = (tally.loaded + tally.rejected == 0).then(|| {
        "there is no record to try by itself; those of a skipped file are loaded with the file"
            .to_owned()
    });
    let notice = notice.or(dropped_notice(&tally.dropped));
    let tallies = [tally];
    let listing = Listing::of(&tallies)
        .count("rows_loaded", |own| own.loaded)
        .count("errors_seen", |own| own.rejected)
        .text("first_error", |own| own.first_error.clone());
    Ok(listing.finish(store.now())?.affecting(tallies[0].loaded).noting(notice))
}

/// The messages in the load history go with them, since those quote values.
pub fn drop_rejected_records(context: &Context, table: &Object) -> Result<Response> {
    let store = &context.services.catalog.store;
    let (mut commit, count) = drop_rejected(table, &lock_rejected(context, table.id)?, store)?;
    for (key, event) in store
        .records::<LoadEvent>(table.id)?
        .into_iter()
        .filter(|(_, event)| event.first_error.is_some())
    {
        commit.put(table.id, &key, &LoadEvent { first_error: None, ..event });
    }
    context.transaction().effects().extend(commit);
    Ok(context.done().affecting(count))
}

/// Has a pipe load its waiting files, and gives a notice if it left anything out.
pub fn load_on_request(context: &Context, pipe: &Object) -> Result<Vec<String>> {
    let (pipes, activity) = (&context.services.pipes, &context.activity);
    let before = pipes.status(pipe.id);
    pipes.refresh(pipe.id, &|| activity.check())?;
    let after = pipes.status(pipe.id);
    let rejection =
        after.last_rejection.filter(|_| after.records_rejected > before.records_rejected);
    let rejection =
        rejection.map(|last| format!("{last}; SHOW REJECTED RECORDS lists all that were rejected"));
    let waiting = after
        .backlog
        .filter(|count| *count > 0)
        .map(|count| format!("{count} files are still being written, and were not loaded"));
    let dropped = dropped_notice(&after.dropped).filter(|_| after.dropped != before.dropped);
    Ok(rejection.into_iter().chain(dropped).chain(waiting).collect())
}

fn may_overwrite(remedy: &str) -> Error {
    let message =
        "a record that is tried again takes the place of the row with its key, even a newer one";
    Error::new(Code::WrongState, message).with_hint(format!("{remedy} to accept that"))
}
fn file_listing(events: &[LoadEvent]) -> Listing<'_, LoadEvent> {
    Listing::of(events)
        .text("file", |event| event.file.clone())
        .word("status", |event| event.status.keyword())
        .count("rows_parsed", |event| event.parsed)
        .count("rows_loaded", |event| event.loaded)
        .count("error_limit", |event| event.error_limit)
        .count("errors_seen", |event| event.errors)
        .text("first_error", |event| event.first_error.clone())
        .count("first_error_line", |event| event.first_error_line)
        .text("first_error_column_name", |event| event.first_error_column.clone())
}
