//! Takes the place of `kafka.rs` in a build without the feature `kafka`.

use std::path::PathBuf;

use crate::cli::Failure;

pub struct Topic {
    pub name: String,
    pub messages: u64,
}

impl Topic {
    pub fn filled(_brokers: &str, _files: &[PathBuf]) -> Result<Self, Failure> {
        Err(Failure::new("this mode needs a build with the cargo feature \"kafka\""))
    }
}
