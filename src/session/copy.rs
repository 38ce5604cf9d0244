//! COPY INTO and ALTER PIPE ... REFRESH.

use tidewell_connectors::StagedFile;
use tidewell_sql::Name;
use tidewell_sql::statement::{Copy, ObjectKind};

use super::listing::Listing;
use super::{Response, Session};
use crate::catalog::Object;
use crate::error::{Code, Error, Result};
use crate::ingest::{BoundCopy, FileLoader, LoadedFile, Source, Tally, file_key};
use crate::storage::Commit;

impl Session {
    /// Loads, all or none, the files that this table has not had with these contents.
    pub(super) fn copy(&self, statement: &Copy) -> Result<Response> {
        let copy = &BoundCopy::new(&self.state(), statement, self.current())?;
        let Source::Files(directory, selection) = &copy.source else {
            return Err(Error::new(
                Code::Unsupported,
                "a topic has no end, so only a pipe can read it",
            )
            .with_hint("write CREATE PIPE name AS COPY INTO ...".to_owned()));
        };
        let (store, table) = (&self.services.catalog.store, copy.target.table.id);
        self.lock(table)?;
        let loader =
            FileLoader { store, copy, directory, pipe: None, threads: self.services.threads };
        let (listed, mut files) = (loader.list(selection)?, Vec::new());
        for file in &listed {
            let known: Option<LoadedFile> = self.transaction().record(table, &file_key(file))?;
            let is_loaded = match known
                .filter(|known| known.failed_at.is_none() && !statement.force)
            {
                Some(known) if known.looks_like(file) => true,
                Some(known) => known.size == file.size && known.checksum == Some(file.checksum()?),
                None => false,
            };
            files.extend((!is_loaded).then(|| file.clone()));
        }

        let (mut commit, mut results) = (Commit::default(), Vec::new());
        for (file, read) in files.iter().zip(loader.read_all(&files)) {
            let read = read.map_err(|error| match error.code() {
                Code::BadData => error.with_hint(
                    "nothing was loaded; ON_ERROR = CONTINUE loads the good records and keeps the rest".to_owned(),
                ),
                _ => error,
            })?;
            commit.extend(read.commit);
            let status = match (read.record.failed_at, read.tally.rejected) {
                (Some(_), _) => "LOAD_FAILED",
                (None, 0) => "LOADED",
                (None, _) => "PARTIALLY_LOADED",
            };
            results.push((file, status, read.tally));
        }
        let rows = results.iter().map(|(.., tally)| tally.loaded).sum();
        commit
            .take_appends(table)
            .into_iter()
            .try_for_each(|written| self.write(table, written).map(drop))?;
        self.transaction().effects().extend(commit);
        let notice = match (listed.len(), listed.len() - files.len()) {
            (0, _) => Some(format!("no file in {} matches", directory.path().display())),
            (_, 0) => None,
            (_, skipped) => {
                Some(format!("{skipped} files were loaded before; FORCE = TRUE loads them again"))
            }
        };
        Ok(file_listing(&results).finish(store.now())?.affecting(rows).noting(notice))
    }

    pub(super) fn refresh_pipe(&self, name: &Name, if_exists: bool) -> Result<Response> {
        let Some(pipe) = self.find(ObjectKind::Pipe, name, if_exists)? else {
            return Ok(self.done());
        };
        if let Source::Kafka(_) =
            BoundCopy::of_pipe(&self.state(), &pipe).map_err(|e| e.within(&pipe))?.source
        {
            let message =
                format!("{pipe} reads its topic all the time, and has no files to refresh");
            return Err(Error::new(Code::WrongObjectKind, message));
        }
        let notices = self.load_on_request(&pipe)?;
        Ok(self.done().noting(notices))
    }

    /// Has a pipe load its waiting files, and gives a notice if it rejected any records.
    pub(super) fn load_on_request(&self, pipe: &Object) -> Result<Vec<String>> {
        let pipes = &self.services.pipes;
        let before = pipes.status(pipe.id).records_rejected;
        pipes.refresh(pipe.id)?;
        let after = pipes.status(pipe.id);
        let rejection = after.last_rejection.filter(|_| after.records_rejected > before);
        Ok(rejection
            .map(|last| format!("{last}; SHOW REJECTED RECORDS lists all that were rejected"))
            .into_iter()
            .collect())
    }
}

type FileResult<'a> = (&'a StagedFile, &'static str, Tally);

fn file_listing<'a>(results: &'a [FileResult<'a>]) -> Listing<'a, FileResult<'a>> {
    Listing::of(results)
        .text("file", |(file, ..)| file.name.clone())
        .text("status", |(_, status, _)| (*status).to_owned())
        .count("rows_parsed", |(.., tally)| tally.parsed)
        .count("rows_loaded", |(.., tally)| tally.loaded)
        .count("errors_seen", |(.., tally)| tally.rejected)
        .text("first_error", |(.., tally)| tally.first_error.clone())
}
