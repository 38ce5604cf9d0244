//! LIST, REMOVE and PUT, which act on the files of a stage.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use tidewell_connectors::encode::gzip;
use tidewell_connectors::{Selection, Stage, StagedFile};
use tidewell_sql::statement::{FileAction, Files};
use tidewell_types::{Code, Error, Result};

use crate::context::Context;
use crate::ingest::StageFiles;
use crate::response::{Listing, Response};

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
