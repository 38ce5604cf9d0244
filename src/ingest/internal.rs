//! Cleans up and copies the files of all internal stages.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tidewell_connectors::Directory;
use tidewell_storage::{Store, sync_directory};
use tidewell_types::{Error, Result};

/// In the data directory. It has a folder for each internal stage, named by its owner's id.
pub(super) const INTERNAL_STAGES: &str = "stages";

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Removes the uploads that a crash cut short.
pub fn remove_unfinished_uploads(store: &Store) {
    let mut pending = vec![store.path().join(INTERNAL_STAGES)];
    while let Some(path) = pending.pop() {
        pending.extend(entries(&path));
        if Directory::is_unfinished_upload(&path) {
            drop(fs::remove_file(path));
        }
    }
}

/// Copies the staged files that `target`, another data directory, lacks.
pub fn copy_internal_stages(
    store: &Store,
    target: &Path,
    still_wanted: &dyn Fn() -> Result<()>,
) -> Result<()> {
    copy_folder(&store.path().join(INTERNAL_STAGES), &target.join(INTERNAL_STAGES), still_wanted)
}

fn copy_folder(from: &Path, to: &Path, still_wanted: &dyn Fn() -> Result<()>) -> Result<()> {
    fs::create_dir_all(to).map_err(|cause| Error::io(to, cause))?;
    for source in entries(from).filter(|path| !Directory::is_unfinished_upload(path)) {
        still_wanted()?;
        let target = to.join(source.file_name().unwrap_or_default());
        if source.is_dir() {
            copy_folder(&source, &target, still_wanted)?;
        } else if let Err(cause) = copy_file(&source, &target)
            && cause.kind() != io::ErrorKind::NotFound
        {
            return Err(Error::io(&target, cause));
        }
    }
    sync_directory(to)
}

/// Keeps the modification time, since load history identifies a file by that too.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = File::open(from)?;
    let modified = source.metadata()?.modified()?;
    if to.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|time| time == modified) {
        return Ok(());
    }
    let mut copy = File::create(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.set_modified(modified)?;
    copy.sync_all()
}
