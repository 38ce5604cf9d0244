//! A file on a stage for each batch. It is named for its frontier and appears whole, so none is written twice.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tidewell_connectors::encode::FileWriter;
use tidewell_connectors::sink::{Chunk, Destination, Shape, Span, Target};
use tidewell_connectors::{Error, FileFormat, Selection, Stage};

use crate::ingest::{NameScope, StageFiles};

const INTERVAL: Duration = Duration::from_secs(10);

struct Files {
    stage: StageFiles,
    prefix: String,
    format: FileFormat,
    schema: SchemaRef,
    scratch: PathBuf,
    open: Option<FileWriter>,
}

pub fn destination(
    stage: StageFiles,
    prefix: &str,
    scratch: &Path,
) -> tidewell_types::Result<Destination> {
    let (format, scratch) = (NameScope::format(stage.format.as_ref(), false)?, scratch.to_owned());
    let prefix = prefix.trim_start_matches('/').to_owned();
    let place = stage.stage.place(&prefix, &format.extension());
    let is_internal = stage.is_internal();
    let mut destination = Destination::of(move |shape: Shape| {
        let diff = Field::new("metadata$diff", DataType::Int64, false);
        let fields =
            shape.schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields.chain([diff]))));
        let (stage, prefix, format, scratch) =
            (stage.clone(), prefix.clone(), format.clone(), scratch.clone());
        Ok(Files { stage, prefix, format, schema, scratch, open: None })
    });
    (destination.place, destination.needs_key, destination.interval) =
        (Some(place), false, INTERVAL);
    destination.is_internal = is_internal;
    Ok(destination)
}

impl Target for Files {
    fn write(&mut self, _: Span, chunk: &Chunk) -> Result<(), Error> {
        let file = match &mut self.open {
            Some(file) => file,
            none => none.insert(FileWriter::new(&self.format, &self.schema, true, &self.scratch)?),
        };
        for (rows, diff) in
            [(&chunk.replaced, -1), (&chunk.rows, if chunk.is_deletion { -1 } else { 1 })]
        {
            let diffs: ArrayRef = Arc::new(Int64Array::from_value(diff, rows.num_rows()));
            file.write(&RecordBatch::try_new(
                self.schema.clone(),
                [rows.columns(), &[diffs]].concat(),
            )?)?;
        }
        Ok(())
    }

    fn commit(&mut self, span: Span) -> Result<(), Error> {
        let Some(file) = self.open.take() else { return Ok(()) };
        let name = format!("{}{:020}{}", self.prefix, span.frontier, self.format.extension());
        let may_have_it = !matches!(&self.stage.stage, Stage::Local(directory) if !directory.path().join(&name).exists());
        if !may_have_it || self.stage.stage.list(&Selection::new(&name, None, None)?)?.is_empty() {
            self.stage
                .put(&name, &mut file.finish()?)
                .map_err(|error| Error::Remote(error.to_string()))?;
        }
        Ok(())
    }
}
