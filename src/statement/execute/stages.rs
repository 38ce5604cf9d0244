//! The files of a stage: LIST, REMOVE, PUT and COPY INTO a stage.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use tidewell_connectors::encode::{FileWriter, gzip};
use tidewell_connectors::{Selection, Stage, StagedFile};
use tidewell_sql::statement::{FileAction, Files, Unload};
use tidewell_types::{Code, Error, Result, arrow_schema};

use super::query;
use crate::context::Context;
use crate::ingest::{NameScope, StageFiles};
use crate::response::{Listing, Response};
use crate::statement::plan::RowSource;

/// A file's name inside the folder that a prefix names.
fn within(prefix: &str, name: &str) -> String {
    let folder = prefix.trim_matches('/');
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

pub fn act_on_files(
    context: &Context,
    files: &StageFiles,
    written: &Files,
    action: &FileAction,
) -> Result<Response> {
    let now = context.services.catalog.store.now();
    let listed = files.list()?;
    match action {
        FileAction::List => Listing::of(&listed)
            .text("name", |file| file.name.clone())
            .count("size", |file| file.size)
            .text("md5", |file| Some(file.tag.as_ref()?.replace('"', "")))
            .time("last_modified", |file| file.modified_micros.max(0) as u64)
            .finish(now),
        FileAction::Remove => {
            let outcomes = listed
                .iter()
                .map(|file| Ok((file, files.stage.remove(file)?)))
                .collect::<Result<Vec<_>>>()?;
            Listing::of(&outcomes)
                .text("name", |(file, _)| file.name.clone())
                .word(
                    "result",
                    |(_, is_removed)| if *is_removed { "removed" } else { "changed meanwhile" },
                )
                .finish(now)
        }
        FileAction::Put { url, compresses, overwrites } => {
            let mut outcomes = Vec::new();
            for source in local_files(url, context.services.catalog.store.path())? {
                context.activity.check()?;
                let unreadable = |cause| Error::io(&source.path, cause);
                let mut plain = BufReader::new(File::open(&source.path).map_err(unreadable)?);
                let head = plain.fill_buf().map_err(unreadable)?;
                let is_packed = [
                    &b"\x1F\x8B"[..],
                    b"\x28\xB5\x2F\xFD",
                    b"PAR1",
                    b"Obj\x01",
                    b"ARROW1",
                    b"\xFF\xFF\xFF\xFF",
                ]
                .iter()
                .any(|magic| head.starts_with(magic));
                let (name, mut contents): (_, Box<dyn Read>) = match *compresses && !is_packed {
                    true => (
                        within(&written.prefix, &format!("{}.gz", source.name)),
                        Box::new(gzip(plain)),
                    ),
                    false => (within(&written.prefix, &source.name), Box::new(plain)),
                };
                let is_skipped = !overwrites && listed.iter().any(|file| file.name == name);
                let size = (!is_skipped).then(|| files.put(&name, &mut contents)).transpose()?;
                outcomes.push((source, name, size));
            }
            Listing::of(&outcomes)
                .text("source", |(source, ..)| source.name.clone())
                .text("target", |(_, name, _)| name.clone())
                .count("source_size", |(source, ..)| source.size)
                .count("target_size", |(.., size)| *size)
                .word("status", |(.., size)| if size.is_some() { "UPLOADED" } else { "SKIPPED" })
                .finish(now)
        }
    }
}

/// No file appears before the query has ended well.
pub fn unload_rows(context: &Context, files: &StageFiles, unload: &Unload) -> Result<Response> {
    let store = &context.services.catalog.store;
    let format = NameScope::format(files.format.as_ref(), false)?;
    let prefix = unload.to.prefix.trim_start_matches('/');
    let is_folder = prefix.is_empty() || prefix.ends_with('/');
    let stem = if is_folder { format!("{prefix}data") } else { prefix.to_owned() };
    let name = |number: usize| match (unload.is_single, is_folder) {
        (true, false) => stem.clone(),
        (true, true) => format!("{stem}{}", format.extension()),
        (false, _) => format!("{stem}_0_0_{number}{}", format.extension()),
    };
    if let Stage::Local(directory) = &files.stage {
        std::fs::create_dir_all(directory.path())
            .map_err(|cause| Error::io(directory.path(), cause))?;
    }
    // Binding waits for a stream's other consumers, whose files must then be seen.
    let (query, state) = query::bind_fresh(context, |binder, state| {
        RowSource::Query(&unload.query).bind(binder, state)
    })?;
    let is_consuming = context.transaction().is_consuming();
    let series = format!("{stem}_0_0_");
    let mut earlier = files.list()?;
    earlier.retain(|file| {
        if unload.is_single { file.name == name(0) } else { file.name.starts_with(&series) }
    });
    // A stream's earlier files may be the only copy of its rows, so unless told otherwise it adds to them.
    let mut first_number = 0;
    if is_consuming && !unload.is_single && !unload.overwrites {
        let number =
            |file: StagedFile| file.name[series.len()..].split('.').next()?.parse::<usize>().ok();
        first_number =
            earlier.drain(..).filter_map(number).max().map_or(0, |last| last.saturating_add(1));
    }
    if let Some(file) = earlier.first() {
        let hint = match (unload.overwrites, is_consuming) {
            (false, false) => Some("add OVERWRITE = TRUE"),
            (false, true) => Some("give it another name, or leave out SINGLE"),
            (true, true) if context.client.state.transaction.is_some() => Some(
                "ROLLBACK could not bring it back, so leave out OVERWRITE, or unload outside the transaction",
            ),
            (true, _) => None,
        };
        if let Some(hint) = hint {
            let message = format!("the stage has a file {} already", file.name);
            return Err(Error::new(Code::DuplicateObject, message).with_hint(hint.to_owned()));
        }
    }

    let (schema, has_header) =
        (arrow_schema(&query.columns), unload.has_header || format.has_names());
    let new_file = || FileWriter::new(&format, &schema, has_header, store.path());
    let (mut written, mut open, mut rows) = (Vec::new(), new_file()?, 0);
    for batch in context.services.refresher.query(&query, &state, &context.activity)? {
        let batch = batch?;
        if !unload.is_single
            && open.bytes >= unload.max_file_bytes
            && rows > 0
            && batch.num_rows() > 0
        {
            written.push(std::mem::replace(&mut open, new_file()?));
        }
        open.write(&batch)?;
        rows += batch.num_rows() as u64;
    }
    written.extend((rows > 0).then_some(open));
    if is_consuming && rows == 0 {
        earlier.clear();
    }
    let (names, mut totals) =
        (Vec::from_iter((first_number..).take(written.len()).map(name)), [rows, 0, 0]);
    let put = names.iter().zip(written).try_for_each(|(name, file)| {
        totals[1] += file.bytes;
        totals[2] += files.put(name, &mut file.finish()?)?;
        Ok::<_, Error>(())
    });
    // What is left of a longer unload would be read as a part of this one.
    let put = put.and_then(|()| {
        let mut left = earlier.iter().filter(|file| !names.contains(&file.name));
        Ok(left.try_for_each(|file| files.stage.remove(file).map(drop))?)
    });
    // Unless the stream moves, it gives the same rows again, so the files must not stay.
    if is_consuming {
        let (stage, mut own) = (files.stage.clone(), files.list()?);
        own.retain(|file| names.contains(&file.name));
        let remove = move || {
            let failures = own.iter().filter_map(|file| stage.remove(file).err());
            failures.for_each(|error| tracing::warn!("cannot take back an unloaded file: {error}"))
        };
        if put.is_ok() { context.transaction().undoing.push(Box::new(remove)) } else { remove() }
    }
    put?;
    Listing::of(&[totals])
        .count("rows_unloaded", |own| own[0])
        .count("input_bytes", |own| own[1])
        .count("output_bytes", |own| own[2])
        .finish(store.now())
}

/// The files of the server's machine that a URL names, with `*` and `?` in its last part.
fn local_files(url: &str, data_directory: &Path) -> Result<Vec<StagedFile>> {
    let (folder, name) =
        url.rsplit_once('/').filter(|_| url.starts_with("file://")).unwrap_or(("", url));
    let part = |each: char| match each {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        _ => format!(r"\x{{{:x}}}", u32::from(each)),
    };
    let selection =
        Selection::new("", Some(&name.chars().map(part).collect::<String>()), None)?.shallow(true);
    let files = Stage::new(&format!("{folder}/"), &Default::default(), Path::new(""))?
        .list(&selection)
        .ok()
        .map(|files| {
            Vec::from_iter(files.into_iter().filter(|file| !file.path.starts_with(data_directory)))
        })
        .filter(|files| !files.is_empty());
    files.ok_or_else(|| {
        Error::new(Code::UndefinedObject, format!("the server's machine has no file {url}"))
            .with_hint("`tidewell load` sends one from another machine".to_owned())
    })
}
