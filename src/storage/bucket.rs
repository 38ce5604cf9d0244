//! Keeps segments' files in a bucket, where workers on other machines can read them.
//!
//! A data directory has a folder of its own there, and removes from it whatever it does not list. A copy of the
//! directory would do the same to the original's files, so the directory notes which one it is.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidewell_connectors::{Bucket, Options, Selection};

use super::directory::{DataDirectory, sync_directory};
use super::place::Distant;
use crate::activity::Activity;
use crate::error::{Code, Error, Result};

const FILE: &str = "storage.json";
/// An object that shows a folder to be the one that was meant.
const MARKER: &str = "tidewell";
/// How long a bucket that does not answer may hold up a close.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

/// A directory's inode and the nanosecond of its birth, if that is kept. A move keeps both, and a copy does not.
type Identity = (u64, Option<u64>);

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BucketAccess {
    pub url: String,
    /// The endpoint, region and keys, under the names that a stage has for them.
    pub options: Options,
}

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Attachment {
    access: BucketAccess,
    folder: String,
    owner: Identity,
}

pub struct SharedFiles {
    /// Of the folder.
    pub access: BucketAccess,
    bucket: Bucket,
    pub(super) owner: Identity,
    closed_at: Arc<OnceLock<Instant>>,
    /// Files go with their last handles, under locks that cannot wait for a bucket.
    doomed: Mutex<Vec<String>>,
    removing: Mutex<()>,
}

/// Has a data directory put its new files in a bucket from now on, or gives it a new way to the one that it has.
pub fn attach_bucket(path: &Path, access: Option<BucketAccess>, takes_over: bool) -> Result<()> {
    let directory = DataDirectory::lock(path)?;
    let (old, root) = (Attachment::read(&directory.root)?, &directory.root);
    let new = match (old.clone(), access) {
        (None, None) => return Ok(()),
        (None, Some(access)) => {
            let folder = hex::encode(rand::random::<[u8; 8]>());
            Attachment { access, folder, owner: identity(root)? }
        }
        (Some(old), access) => Attachment {
            access: access.unwrap_or(old.access),
            owner: if takes_over { identity(root)? } else { old.owner },
            folder: old.folder,
        },
    };
    let files = new.open()?;
    match old {
        Some(old) if old == new => return Ok(()),
        Some(old) => drop(files.read(Path::new(MARKER), 0..1).map_err(|error| {
            let hint =
                format!("the tables' files are in folder {} of {}", old.folder, old.access.url);
            error.with_hint(hint)
        })?),
        None => {
            files.put(Path::new(MARKER), &mut &b"The files of a Tidewell data directory.\n"[..])?
        }
    }
    let (unfinished, text) = (root.join("storage.unfinished"), super::metadata::to_json(&new));
    let write = || {
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&unfinished)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
        fs::rename(&unfinished, root.join(FILE))
    };
    write().map_err(|cause| Error::io(&unfinished, cause))?;
    sync_directory(root)
}

pub(super) fn identity(directory: &Path) -> Result<Identity> {
    let facts = directory.metadata().map_err(|cause| Error::io(directory, cause))?;
    let birth = facts.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok((facts.ino(), birth.map(|time| time.as_nanos() as u64)))
}

impl Attachment {
    fn read(root: &Path) -> Result<Option<Self>> {
        let path = root.join(FILE);
        match fs::read(&path) {
            Ok(text) => {
                serde_json::from_slice(&text).map_err(|cause| Error::damaged(path.display(), cause))
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::io(&path, cause)),
        }
    }

    fn open(&self) -> Result<SharedFiles> {
        let url = format!("{}/{}/", self.access.url.trim_end_matches('/'), self.folder);
        let mut files =
            SharedFiles::new(BucketAccess { url, options: self.access.options.clone() })?;
        files.owner = self.owner;
        Ok(files)
    }
}

impl SharedFiles {
    pub fn new(access: BucketAccess) -> Result<Self> {
        tidewell_connectors::choose_tls_provider();
        let bucket = Bucket::new(&access.url, &access.options, &std::env::temp_dir())?;
        let closed_at = Arc::<OnceLock<Instant>>::default();
        let own = closed_at.clone();
        let bucket = bucket.only_while(move || {
            cancellation().is_none() && own.get().is_none_or(|at| at.elapsed() < CLOSING_PATIENCE)
        });
        let (owner, doomed, removing) = Default::default();
        Ok(Self { access, bucket, owner, closed_at, doomed, removing })
    }

    pub(super) fn close(&self) {
        self.closed_at.get_or_init(Instant::now);
    }

    pub(super) fn of_directory(root: &Path) -> Result<Option<Self>> {
        Attachment::read(root)?.map(|own| own.open()).transpose()
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.bucket.url().into()
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let files = self.bucket.list(&Selection::default()).map_err(failure)?;
        Ok(files.into_iter().map(|file| file.name).collect())
    }

    pub(super) fn put(&self, path: &Path, contents: &mut dyn Read) -> Result<()> {
        self.bucket.put(&name(path), contents).map(drop).map_err(failure)
    }

    pub(super) fn doom(&self, path: &Path) {
        self.doomed.lock().push(name(path));
    }

    pub(super) fn remove_doomed(&self) -> Result<()> {
        let _removing = self.removing.lock();
        loop {
            let Some(name) = self.doomed.lock().pop() else { return Ok(()) };
            self.bucket
                .delete(&name)
                .map_err(failure)
                .inspect_err(|_| self.doomed.lock().push(name))?;
        }
    }
}

impl Distant for SharedFiles {
    fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.bucket.read(&name(path), range).map_err(failure)
    }
}

impl Drop for SharedFiles {
    fn drop(&mut self) {
        self.close();
        // If this fails, the next start removes them.
        drop(self.remove_doomed());
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// To the engine a bucket is a disk, whose failures may pass.
fn failure(cause: tidewell_connectors::Error) -> Error {
    match cause {
        tidewell_connectors::Error::Cancelled => {
            cancellation().unwrap_or_else(Error::shutting_down)
        }
        cause => Error::new(Code::Io, cause.to_string()),
    }
}

/// Why the work that this thread is doing is no longer wanted, if it is not.
fn cancellation() -> Option<Error> {
    Activity::current()?.check().err()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attachment_of_format_1_names_its_folder() {
        let directory = tempfile::tempdir().unwrap();
        let stored = r#"{
            "access": {"url": "s3://b/tables", "options": {
                "ENDPOINT": ["http://127.0.0.1:1"], "AWS_KEY_ID": ["id"], "AWS_SECRET_KEY": ["key"]
            }},
            "folder": "00ff",
            "owner": [7, 8]
        }"#;
        fs::write(directory.path().join("storage.json"), stored).unwrap();
        let files = SharedFiles::of_directory(directory.path()).unwrap().unwrap();
        assert_eq!((files.folder(), files.owner), ("s3://b/tables/00ff/".into(), (7, Some(8))));
    }
}
