//! Checks a data directory that is not in use.

use std::path::Path;

use tidewell_storage::{KeySource, Store, VerifyReport};
use tidewell_types::{Error, Result};

use super::Engine;
use crate::bucket::connect;
use crate::catalog::Object;
use crate::writing::index_faults;

impl Engine {
    /// Each fault names its table, if it is of one.
    pub(crate) fn verify(directory: &Path, key: &KeySource) -> Result<VerifyReport> {
        let store = Store::open_to_verify(directory, key, connect)?;
        let mut report = store.verify()?;
        report.faults.extend(index_faults(directory).into_iter().map(|fault| (None, fault)));
        let objects = store.records_of_all::<Object>().unwrap_or_else(|error| {
            report.faults.push((None, error));
            Vec::new()
        });
        for (table, fault) in &mut report.faults {
            if let Some(object) = objects.iter().find(|object| Some(object.id) == *table) {
                *fault = fault.clone().within(object);
            }
        }
        for object in objects
            .iter()
            .filter(|object| object.columns().is_some() && store.log(object.id).is_err())
        {
            let fault = Error::damaged("metadata.sqlite", format!("{object} has no log"));
            report.faults.push((Some(object.id), fault));
        }
        Ok(report)
    }
}
