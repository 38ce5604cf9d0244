//! The data directory: its lock, and the lives of the files in it.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use super::Id;
use crate::error::{Code, Error, Result};

pub(super) struct DataDirectory {
    pub root: PathBuf,
    files: PathBuf,
    /// The system releases the lock however the process ends.
    _lock: File,
}

/// A Parquet file, which is deleted with its last handle unless the metadata lists it.
pub(super) struct DataFile {
    pub path: PathBuf,
    /// Clones and summaries share files, so this counts the places that list it.
    listings: AtomicU32,
}

impl DataDirectory {
    pub fn lock(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io(path, cause);
        fs::create_dir_all(path.join("segments")).map_err(failed)?;
        let root = path.canonicalize().map_err(failed)?;
        let lock = File::create(root.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            Err(TryLockError::WouldBlock) => {
                let message = format!("data directory {} is in use", path.display());
                let hint = "stop the process that has it open, or talk to that one with --url";
                return Err(Error::new(Code::InUse, message).with_hint(hint.to_owned()));
            }
        }
        let directory = Self { files: root.join("segments"), root, _lock: lock };
        if !directory.metadata_path().exists() {
            directory.root.ancestors().take(2).try_for_each(sync_directory)?;
        }
        Ok(directory)
    }

    pub fn metadata_path(&self) -> PathBuf {
        self.root.join("metadata.sqlite")
    }

    pub fn file(&self, id: Id) -> DataFile {
        DataFile { path: self.files.join(format!("{id}.parquet")), listings: AtomicU32::new(0) }
    }

    /// Makes the names of new files durable.
    pub fn sync_names(&self) -> Result<()> {
        sync_directory(&self.files)
    }

    /// Removes the files that a crash left unlisted.
    pub fn remove_files_except(&self, listed: HashSet<Id>) -> Result<()> {
        let orphans = self.stored_files()?.into_iter().filter(|id| !listed.contains(id));
        orphans.for_each(|id| drop(self.file(id)));
        Ok(())
    }

    pub fn stored_files(&self) -> Result<Vec<Id>> {
        let failed = |cause| Error::io(&self.files, cause);
        let mut ids = Vec::new();
        for entry in fs::read_dir(&self.files).map_err(failed)? {
            let name = entry.map_err(failed)?.file_name();
            let stem = name.to_str().and_then(|name| name.strip_suffix(".parquet"));
            ids.extend(stem.and_then(|stem| stem.parse::<Id>().ok()));
        }
        Ok(ids)
    }
}

pub fn sync_directory(directory: &Path) -> Result<()> {
    File::open(directory).and_then(|file| file.sync_all()).map_err(|e| Error::io(directory, e))
}

impl DataFile {
    pub fn list(&self) {
        self.listings.fetch_add(1, Ordering::AcqRel);
    }

    pub fn is_listed(&self) -> bool {
        self.listings.load(Ordering::Acquire) > 0
    }
    pub fn unlist(&self) {
        self.listings.fetch_sub(1, Ordering::AcqRel);
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        if !self.is_listed() {
            // If this fails, the next start removes the file.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The size of all the files under a directory.
pub fn bytes_in(directory: &Path) -> std::io::Result<u64> {
    let size = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry?;
        // A file can be deleted between the two calls.
        if entry.file_type()?.is_dir() {
            bytes_in(&entry.path())
        } else {
            Ok(entry.metadata().map_or(0, |file| file.len()))
        }
    };
    fs::read_dir(directory)?.map(size).sum()
}
