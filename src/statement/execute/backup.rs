//! SYSTEM$BACKUP.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tidewell_types::{Code, Error, Result};

use crate::catalog::instant;
use crate::context::Context;
use crate::ingest::copy_internal_stages;

/// The backup is a data directory itself.
pub fn back_up(context: &Context, target: &str) -> Result<String> {
    let (store, target) = (&context.services.catalog.store, Path::new(target));
    let refuse =
        |fact| Err(Error::new(Code::InvalidOption, format!("{} {fact}", target.display())));
    let failed = |cause| Error::io(target, cause);
    if !target.is_absolute() {
        return refuse("is not an absolute path");
    } else if target.exists() {
        return refuse("exists already");
    } else if target
        .ancestors()
        .find_map(|ancestor| ancestor.canonicalize().ok())
        .is_some_and(|ancestor| ancestor.starts_with(store.private_path()))
    {
        return refuse("is inside the data directory");
    }
    target.parent().into_iter().try_for_each(fs::create_dir_all).map_err(failed)?;
    // It has every row, and perhaps the key for the secrets.
    DirBuilder::new().mode(0o700).create(target).map_err(failed)?;
    // A load may remove its file, so the stages are copied both before the rows and after.
    let still_wanted = &|| context.activity.check();
    let stages = || copy_internal_stages(store, target, still_wanted);
    let time = stages().and_then(|()| store.back_up(target, still_wanted, stages));
    let time = time.inspect_err(|_| drop(fs::remove_dir_all(target)))?;
    let key = match store.keeps_key_inside() {
        true => "it holds the key for its secrets",
        false => "it opens only with the server's key for secrets, which it does not hold",
    };
    Ok(format!("{} is a backup as of {}; {key}", target.display(), instant(time)))
}
