//! Uploads and downloads of the files of a stage.

use std::fs::File;
use std::io::Read;

use tidewell_sql::parse;
use tidewell_sql::statement::Privilege;
use tidewell_types::{Code, Error, Result};

use crate::context::Context;

/// `stage` is written as after an `@`. Gives the file's size.
pub fn upload(context: &Context, stage: &str, name: &str, contents: &mut dyn Read) -> Result<u64> {
    context
        .names(&context.state())
        .files_for(&parse::stage(&format!("@{stage}"))?, Privilege::Write)?
        .put(name, contents)
}

pub fn download(context: &Context, stage: &str, name: &str) -> Result<File> {
    let files = context
        .names(&context.state())
        .files_for(&parse::stage(&format!("@{stage}/{name}"))?, Privilege::Usage)?;
    let file = files.list()?.into_iter().find(|file| file.name == name);
    let file = file.ok_or_else(|| {
        Error::new(Code::UndefinedObject, format!("stage {stage} has no file {name}"))
    })?;
    Ok(files.stage.open(&file)?)
}
