//! Keeps segments' files in a bucket, where workers on other machines can read them.
//!
//! A data directory has its own folder there, and deletes from it every file that it does not list.
//! A copy of the directory would delete the original's files, so the directory records its
//! identity.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidewell_types::{Code, Error, Result};

use super::location::RemoteReader;
use super::metadata::to_json;
use super::opening::open_and_upgrade;
use super::privacy::write_private_file;
use super::secrets::{Key, KeySource, key_refusal};
use crate::activity::Activity;

const FILE: &str = "storage.json";
/// A marker object, which proves that new credentials or a new URL reach the same folder.
const MARKER: &str = "tidewell";
/// How long a bucket that does not answer may hold up a close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A directory's inode and creation time in nanoseconds, if known. A move keeps both, and a copy
/// does not.
type Identity = (u64, Option<u64>);

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BucketAccess {
    pub url: String,
    /// The endpoint, region and keys, under the names that a stage has for them.
    pub options: BTreeMap<String, Vec<String>>,
}

/// A folder in an object store. Calls block.
pub trait Bucket: Send + Sync {
    fn url(&self) -> &str;
    fn names(&self) -> Result<Vec<String>>;
    fn put(&self, name: &str, contents: &mut dyn Read) -> Result<()>;
    fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes>;
    fn delete(&self, name: &str) -> Result<()>;
}

/// Makes a bucket's client.
pub type Connect = fn(&BucketAccess, IsWanted) -> Result<Box<dyn Bucket>>;

/// Once this gives false, a call that is waiting for the bucket must fail with [`Code::Cancelled`].
pub type IsWanted = Box<dyn Fn() -> bool + Send + Sync>;

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Attachment<Access = BucketAccess> {
    access: Access,
    folder: String,
    owner: Identity,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredAccess {
    /// The options are in hexadecimal, and open only with the URL that they were sealed with.
    Sealed { url: String, sealed_options: String },
    /// Unencrypted, as format 1 stored it.
    Clear(BucketAccess),
}

pub struct SharedFiles {
    /// The access to the directory's folder, and not to the whole bucket.
    pub access: BucketAccess,
    bucket: Box<dyn Bucket>,
    pub(super) owner: Identity,
    closed_at: Arc<OnceLock<Instant>>,
    /// Deletes are queued, since a file's last handle may be dropped under a lock that cannot wait
    /// for a bucket.
    pending_deletes: Mutex<Vec<String>>,
    removing: Mutex<()>,
}

/// Makes a data directory put its new files in a bucket, or updates the access to the bucket that
/// it has.
pub fn attach_bucket(
    path: &Path,
    key: &KeySource,
    access: Option<BucketAccess>,
    takes_over: bool,
    connect: Connect,
) -> Result<()> {
    if access.is_none() && !takes_over {
        return Ok(());
    }
    let (directory, _metadata, key) = open_and_upgrade(path, key, connect)?;
    let (old, root) = (Attachment::read(&directory.root, Some(&key))?, &directory.root);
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
    let files = new.open(connect)?;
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
    new.write(root, &key)
}

/// Seals the bucket's keys, if format 1 has left them in clear.
pub(super) fn seal_attachment(root: &Path, key: &Key) -> Result<()> {
    match Attachment::stored_in(root)? {
        Some(Attachment { access: StoredAccess::Clear(access), folder, owner }) => {
            Attachment { access, folder, owner }.write(root, key)
        }
        _ => Ok(()),
    }
}

pub(super) fn identity(directory: &Path) -> Result<Identity> {
    let facts = directory.metadata().map_err(|cause| Error::io(directory, cause))?;
    let birth = facts.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok((facts.ino(), birth.map(|time| time.as_nanos() as u64)))
}

impl Attachment<StoredAccess> {
    fn stored_in(root: &Path) -> Result<Option<Self>> {
        let path = root.join(FILE);
        match fs::read(&path) {
            Ok(text) => {
                serde_json::from_slice(&text).map_err(|cause| Error::damaged(path.display(), cause))
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::io(&path, cause)),
        }
    }
}

impl Attachment {
    fn read(root: &Path, key: Option<&Key>) -> Result<Option<Self>> {
        let Some(Attachment { access, folder, owner }) = Attachment::stored_in(root)? else {
            return Ok(None);
        };
        let access = match access {
            StoredAccess::Clear(access) => access,
            StoredAccess::Sealed { url, sealed_options } => {
                let sealed =
                    hex::decode(sealed_options).map_err(|cause| Error::damaged(FILE, cause))?;
                let text = key.and_then(|key| key.open(&url, &sealed));
                let options = serde_json::from_str(&text.ok_or_else(|| key_refusal(key, root))?);
                BucketAccess { url, options: options.map_err(|cause| Error::damaged(FILE, cause))? }
            }
        };
        Ok(Some(Self { access, folder, owner }))
    }

    fn write(self, root: &Path, key: &Key) -> Result<()> {
        let Self { access: BucketAccess { url, options }, folder, owner } = self;
        let sealed_options = hex::encode(key.seal(&url, &to_json(&options)));
        let access = StoredAccess::Sealed { url, sealed_options };
        write_private_file(root, FILE, &to_json(&Attachment { access, folder, owner }))
    }

    fn open(&self, connect: Connect) -> Result<SharedFiles> {
        let url = format!("{}/{}/", self.access.url.trim_end_matches('/'), self.folder);
        let mut files =
            SharedFiles::new(BucketAccess { url, options: self.access.options.clone() }, connect)?;
        files.owner = self.owner;
        Ok(files)
    }
}

impl SharedFiles {
    pub fn new(access: BucketAccess, connect: Connect) -> Result<Self> {
        let closed_at = Arc::<OnceLock<Instant>>::default();
        let closing = closed_at.clone();
        let is_wanted = move || {
            cancellation().is_none() && closing.get().is_none_or(|at| at.elapsed() < CLOSE_TIMEOUT)
        };
        let bucket = connect(&access, Box::new(is_wanted))?;
        let (owner, pending_deletes, removing) = Default::default();
        Ok(Self { access, bucket, owner, closed_at, pending_deletes, removing })
    }

    pub(super) fn close(&self) {
        self.closed_at.get_or_init(Instant::now);
    }

    pub(super) fn of_directory(
        root: &Path,
        key: Option<&Key>,
        connect: Connect,
    ) -> Result<Option<Self>> {
        Attachment::read(root, key)?.map(|attachment| attachment.open(connect)).transpose()
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.bucket.url().into()
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        self.bucket.names().map_err(failure)
    }

    pub(super) fn put(&self, path: &Path, contents: &mut dyn Read) -> Result<()> {
        self.bucket.put(&name(path), contents).map_err(failure)
    }

    pub(super) fn queue_delete(&self, path: &Path) {
        self.pending_deletes.lock().push(name(path));
    }

    pub(super) fn delete_pending(&self) -> Result<()> {
        let _removing = self.removing.lock();
        loop {
            let Some(name) = self.pending_deletes.lock().pop() else { return Ok(()) };
            self.bucket
                .delete(&name)
                .map_err(failure)
                .inspect_err(|_| self.pending_deletes.lock().push(name))?;
        }
    }
}

impl RemoteReader for SharedFiles {
    fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.bucket.read(&name(path), range).map_err(failure)
    }
}

impl Drop for SharedFiles {
    fn drop(&mut self) {
        self.close();
        // If this fails, the next start removes them.
        drop(self.delete_pending());
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Reports a bucket's failure as an I/O error, which the engine treats as possibly temporary.
fn failure(cause: Error) -> Error {
    match cause.code {
        Code::Cancelled => cancellation().unwrap_or_else(Error::shutting_down),
        _ => Error::new(Code::Io, cause.message),
    }
}

/// Why the work that this thread is doing is no longer wanted, if it is not.
fn cancellation() -> Option<Error> {
    Activity::current()?.check().err()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A bucket that has only its address.
    struct Unused(String);

    impl Bucket for Unused {
        fn url(&self) -> &str {
            &self.0
        }

        fn names(&self) -> Result<Vec<String>> {
            unreachable!()
        }

        fn put(&self, _: &str, _: &mut dyn Read) -> Result<()> {
            unreachable!()
        }

        fn read(&self, _: &str, _: Range<u64>) -> Result<Bytes> {
            unreachable!()
        }

        fn delete(&self, _: &str) -> Result<()> {
            unreachable!()
        }
    }

    const CONNECT: Connect = |access, _| Ok(Box::new(Unused(access.url.clone())));

    #[test]
    fn an_attachment_of_format_1_is_sealed_and_names_its_folder() {
        let directory = tempfile::tempdir().unwrap();
        let stored = r#"{
            "access": {"url": "s3://b/tables", "options": {
                "ENDPOINT": ["http://127.0.0.1:1"], "AWS_KEY_ID": ["id"], "AWS_SECRET_KEY": ["key"]
            }},
            "folder": "00ff",
            "owner": [7, 8]
        }"#;
        let (root, file) = (directory.path(), directory.path().join(FILE));
        fs::write(&file, stored).unwrap();
        let clear = SharedFiles::of_directory(root, None, CONNECT).unwrap().unwrap();
        let key = Key::generate_in(root).unwrap();
        seal_attachment(root, &key).unwrap();
        assert!(!fs::read_to_string(&file).unwrap().contains("AWS_SECRET_KEY"));
        let files = SharedFiles::of_directory(root, Some(&key), CONNECT).unwrap().unwrap();
        assert!(files.access == clear.access);
        assert_eq!((files.folder(), files.owner), ("s3://b/tables/00ff/".into(), (7, Some(8))));
        for other in [None, KeySource::Ephemeral.read(root).unwrap()] {
            let refusal = SharedFiles::of_directory(root, other.as_ref(), CONNECT).err().unwrap();
            assert!(refusal.message().contains("key for the secrets"), "{refusal}");
        }
    }
}
