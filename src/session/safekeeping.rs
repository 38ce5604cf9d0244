//! Opens an engine whose key is kept outside, backs up one that runs, and checks a data directory that is not in use.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tidewell_dataflow::resources::Settings;
use tidewell_storage::{KeySource, Store, VerifyReport};
use tidewell_types::{Code, Error, Result};

use super::{Engine, Session};
use crate::catalog::{Object, instant};
use crate::ingest::copy_internal_stages;
use crate::writing::index_faults;

impl Session {
    /// The backup is a data directory itself.
    pub(super) fn back_up(&self, target: &str) -> Result<String> {
        let (store, target) = (&self.services.catalog.store, Path::new(target));
        self.rights(&self.services.catalog.objects()).require_admin("make a backup")?;
        let refuse =
            |fact| Err(Error::new(Code::InvalidOption, format!("{} {fact}", target.display())));
        let failed = |cause| Error::io(target, cause);
        if !target.is_absolute() {
            return refuse("is not an absolute path");
        } else if target.exists() {
            return refuse("exists already");
        } else if target
            .ancestors()
            .find_map(|own| own.canonicalize().ok())
            .is_some_and(|own| own.starts_with(store.private_path()))
        {
            return refuse("is inside the data directory");
        }
        target.parent().into_iter().try_for_each(fs::create_dir_all).map_err(failed)?;
        // It has every row, and perhaps the key for the secrets.
        DirBuilder::new().mode(0o700).create(target).map_err(failed)?;
        // A load may remove its file, so the stages are copied both before the rows and after.
        let still_wanted = &|| self.activity.check();
        let stages = || copy_internal_stages(store, target, still_wanted);
        let time = stages().and_then(|()| store.back_up(target, still_wanted, stages));
        let time = time.inspect_err(|_| drop(fs::remove_dir_all(target)))?;
        let key = match store.keeps_key_inside() {
            true => "it holds the key for its secrets",
            false => "it opens only with the server's key for secrets, which it does not hold",
        };
        Ok(format!("{} is a backup as of {}; {key}", target.display(), instant(time)))
    }
}

impl Engine {
    /// As [`Self::open_with_workers`], with the key for its secrets kept outside the directory and its
    /// backups. The file must exist, and hold 64 hexadecimal digits.
    pub fn open_with_key_file(
        directory: impl AsRef<Path>,
        workers: usize,
        key_file: impl AsRef<Path>,
    ) -> Result<Self> {
        let key = KeySource::File(key_file.as_ref().to_owned());
        Self::open_with(directory.as_ref(), &key, Settings { workers, ..Settings::default() })
    }

    /// Each fault names its table, if it is of one.
    pub(crate) fn verify(directory: &Path, key: &KeySource) -> Result<VerifyReport> {
        let store = Store::open_to_verify(directory, key, crate::bucket::connect)?;
        let mut verdict = store.verify()?;
        verdict.faults.extend(index_faults(directory).into_iter().map(|fault| (None, fault)));
        let objects = store.records_of_all::<Object>().unwrap_or_else(|error| {
            verdict.faults.push((None, error));
            Vec::new()
        });
        for (table, fault) in &mut verdict.faults {
            if let Some(object) = objects.iter().find(|object| Some(object.id) == *table) {
                *fault = fault.clone().within(object);
            }
        }
        for object in
            objects.iter().filter(|own| own.columns().is_some() && store.log(own.id).is_err())
        {
            let fault = Error::damaged("metadata.sqlite", format!("{object} has no log"));
            verdict.faults.push((Some(object.id), fault));
        }
        Ok(verdict)
    }
}
