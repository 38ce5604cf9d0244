//! Loads files, several at a time, and remembers each in the commit that holds its rows.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};
use tidewell_connectors::{Directory, Error as ConnectorError, Selection, StagedFile};
use tidewell_sql::statement::OnError;

use super::copy::BoundCopy;
use super::load::{Load, Tally};
use crate::catalog::Object;
use crate::error::{Code, Error, Result, contain_panic};
use crate::storage::{Commit, Id, Record, Store, Timestamp};

/// Kept under the file's real path, for a pipe or for the table of a COPY.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoadedFile {
    pub size: u64,
    pub modified_micros: i64,
    /// Only COPY loads a changed file again, so only it needs to know whether one has.
    pub checksum: Option<u32>,
    /// When the file was skipped, with none of its rows loaded.
    pub failed_at: Option<Timestamp>,
}

impl Record for LoadedFile {
    const KIND: &str = "file";
}

impl LoadedFile {
    pub fn looks_like(&self, file: &StagedFile) -> bool {
        (self.size, self.modified_micros) == (file.size, file.modified_micros)
    }
}

/// Bytes that are not UTF-8 are escaped, since replacing them could give two files one key.
pub fn file_key(file: &StagedFile) -> String {
    let escaped = || file.path.as_os_str().as_encoded_bytes().escape_ascii().to_string();
    file.path.to_str().map_or_else(escaped, str::to_owned)
}

/// A file that has been read and written to segments, but not committed.
pub struct ReadFile {
    pub commit: Commit,
    pub record: LoadedFile,
    pub tally: Tally,
}

pub struct FileLoader<'a> {
    pub store: &'a Store,
    pub copy: &'a BoundCopy,
    pub directory: &'a Directory,
    pub pipe: Option<&'a Object>,
    pub threads: usize,
}

impl FileLoader<'_> {
    /// The selected files, but never the engine's own, which would feed on themselves.
    pub fn list(&self, selection: &Selection) -> Result<Vec<StagedFile>> {
        let mut files = self.directory.list(selection)?;
        files.retain(|file| !file.path.starts_with(self.store.path()));
        Ok(files)
    }

    /// The outcome for each file, in order. Under ABORT_STATEMENT the list may end at a failure.
    pub fn read_all(&self, files: &[StagedFile]) -> Vec<Result<ReadFile>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut outcomes = Vec::new();
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(file) = files.get(index) else { return outcomes };
                let outcome = contain_panic(|| self.read(file));
                if outcome.is_err() && self.copy.on_error == OnError::AbortStatement {
                    next.fetch_max(files.len(), Ordering::Relaxed);
                }
                outcomes.push((index, outcome));
            }
        };
        let mut outcomes = std::thread::scope(|scope| {
            let helpers: Vec<_> =
                (1..self.threads.min(files.len())).map(|_| scope.spawn(work)).collect();
            let mut outcomes = work();
            outcomes
                .extend(helpers.into_iter().flat_map(|h| h.join().expect("panics are contained")));
            outcomes
        });
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    pub fn owner(&self) -> Id {
        self.pipe.map_or(self.copy.target.table.id, |pipe| pipe.id)
    }

    fn read(&self, file: &StagedFile) -> Result<ReadFile> {
        let key = file_key(file);
        let checksum = self.pipe.is_none().then(|| file.checksum()).transpose()?;
        let mut load =
            Load::new(self.store, &self.copy.target, self.copy.on_error, &key, self.pipe);
        let records = self.copy.decoder.read_file(&file.path);
        for decoded in records.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))) {
            match decoded {
                Ok(decoded) => load.push(decoded)?,
                Err(error @ ConnectorError::Io { .. }) => return Err(error.into()),
                Err(unusable) => load.reject_input(unusable.to_string())?,
            }
        }
        if !file.is_unchanged() {
            return Err(Error::new(
                Code::Conflict,
                format!("{key} changed while it was being read"),
            ));
        }
        let mut commit = Commit::default();
        let tally = load.finish(&mut commit)?;
        let failed_at = (tally.loaded == 0 && tally.rejected > 0).then(|| self.store.now());
        let record = LoadedFile {
            size: file.size,
            modified_micros: file.modified_micros,
            checksum,
            failed_at,
        };
        commit.put(self.owner(), &key, &record);
        Ok(ReadFile { commit, record, tally })
    }
}
