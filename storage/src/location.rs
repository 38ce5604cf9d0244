//! Where an immutable file is, and reading parts of it there: on this machine, or on another.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidewell_types::{Error, Result};

/// Reads files on another machine: a bucket's, or the server's on behalf of a worker process.
pub trait RemoteReader: Send + Sync {
    fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileLocation {
    /// In a bucket, its URL.
    pub path: PathBuf,
    pub is_in_bucket: bool,
    /// The reader of a remote file. It is not serialized: the receiving process supplies its own.
    #[serde(skip)]
    pub through: Option<Arc<dyn RemoteReader>>,
}

pub struct OpenFile {
    pub path: PathBuf,
    backing: Backing,
}

enum Backing {
    Local(File),
    Remote(Arc<dyn RemoteReader>),
}

impl FileLocation {
    pub fn local(path: PathBuf) -> Self {
        Self { path, is_in_bucket: false, through: None }
    }

    pub fn open(&self) -> Result<OpenFile> {
        let backing = match &self.through {
            Some(remote) => Backing::Remote(remote.clone()),
            None => Backing::Local(
                File::open(&self.path).map_err(|cause| Error::io(&self.path, cause))?,
            ),
        };
        Ok(OpenFile { path: self.path.clone(), backing })
    }
}

impl OpenFile {
    pub fn local(file: File, path: PathBuf) -> Self {
        Self { path, backing: Backing::Local(file) }
    }

    /// Whether each read is a round trip, so that they had best be few.
    pub fn is_remote(&self) -> bool {
        matches!(self.backing, Backing::Remote(_))
    }

    /// `None` if it would take a round trip to tell.
    pub fn length(&self) -> Result<Option<u64>> {
        let Backing::Local(file) = &self.backing else { return Ok(None) };
        file.metadata()
            .map(|metadata| Some(metadata.len()))
            .map_err(|cause| Error::io(&self.path, cause))
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let length = (range.end - range.start) as usize;
        match &self.backing {
            Backing::Local(file) => {
                let mut bytes = vec![0; length];
                let outcome = file.read_exact_at(&mut bytes, range.start);
                outcome.map(|()| bytes.into()).map_err(|cause| Error::io(&self.path, cause))
            }
            Backing::Remote(remote) => Some(remote.read(&self.path, range)?)
                .filter(|bytes| bytes.len() == length)
                .ok_or_else(|| Error::damaged(self.path.display(), "it has been cut short")),
        }
    }
}
