//! Opens a data directory's metadata with its key, and brings it to the present format.
//!
//! Whatever can be refused is refused before anything is changed. From format 1, the steps are: save a key, seal
//! the records and raise the version in one transaction, seal the bucket's keys, and rewrite the metadata so that
//! no clear text is left in its free pages or journal. The next start finishes whatever a crash has cut short.

use std::path::Path;
use std::sync::Arc;

use tidewell_types::Result;

use super::bucket::{Connect, seal_attachment};
use super::directory::DataDirectory;
use super::metadata::{FORMAT_VERSION, Metadata};
use super::privacy::make_private;
use super::secrets::{KEY_FILE, Key, KeySource, key_refusal};

/// Leaves the directory in the format that it has. One of format 1 may have no key yet.
pub(super) fn open_without_upgrade(
    path: &Path,
    source: &KeySource,
    connect: Connect,
) -> Result<(DataDirectory, Metadata, Option<Arc<Key>>)> {
    let key = source.read(path)?.map(Arc::new);
    let directory = DataDirectory::lock(path, key.as_deref(), connect)?;
    let mut metadata = Metadata::open(&directory)?;
    if metadata.format < FORMAT_VERSION {
        return Ok((directory, metadata, key));
    }
    let fingerprint = metadata.key_fingerprint()?;
    if key.as_ref().is_none_or(|key| key.fingerprint() != fingerprint) {
        return Err(key_refusal(key.as_deref(), &directory.root));
    }
    metadata.key.clone_from(&key);
    Ok((directory, metadata, key))
}

/// Creates the directory if need be.
pub(super) fn open_and_upgrade(
    path: &Path,
    source: &KeySource,
    connect: Connect,
) -> Result<(DataDirectory, Metadata, Arc<Key>)> {
    let (directory, mut metadata, key) = open_without_upgrade(path, source, connect)?;
    let root = &directory.root;
    metadata.check_record_sum()?;
    make_private(root)?;
    let key = key.map_or_else(|| Key::generate_in(root).map(Arc::new), Ok)?;
    if metadata.format < FORMAT_VERSION {
        metadata.seal_with(key.clone())?;
    }
    seal_attachment(root, &key)?;
    // This needs disk space, and a full disk must not keep the tables from being read.
    if let Err(error) = metadata.finish_sealing() {
        tracing::warn!("old secrets stay in free pages until a start can remove them: {error}");
    }
    let copy = root.join(KEY_FILE);
    if copy.is_file() && !copy.is_symlink() && !key.is_kept_in(root) {
        tracing::warn!("the key for secrets is kept outside, so remove {}", copy.display());
    }
    Ok((directory, metadata, key))
}
