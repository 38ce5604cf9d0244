//! Checks a data directory that is not in use.

use std::path::Path;

use tidewell_storage::{KeySource, Store, VerifyReport};
use tidewell_types::{Error, Result};

use super::Engine;
use crate::catalog::Object;
use crate::writing::index_faults;

impl Engine {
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
