//! A COPY statement with its names looked up and its options checked.

use tidewell_connectors::{ColumnMatch, Decoder, Directory, FileFormat, KafkaConfig, Selection};
use tidewell_sql::statement::{Copy, CopySource, Matching, ObjectKind, OnError};
use tidewell_sql::{SchemaName, parse};

use super::target::Target;
use crate::catalog::{Definition, Object, State};
use crate::error::{Code, Error, Result};

pub struct BoundCopy {
    pub target: Target,
    pub decoder: Decoder,
    pub source: Source,
    pub on_error: OnError,
}

pub enum Source {
    Files(Directory, Selection),
    Kafka(KafkaConfig),
}

impl BoundCopy {
    pub fn new(state: &State, copy: &Copy, current: &SchemaName) -> Result<Self> {
        let table = state.objects.find(ObjectKind::Table, &copy.table, current)?;
        let target = Target::new(state, table, &copy.columns)?;
        let mut format = copy.file_format.clone();
        let source = match &copy.source {
            CopySource::Kafka(options) => Source::Kafka(KafkaConfig::from_options(options)?),
            CopySource::Stage(files) => {
                let stage = state.objects.find(ObjectKind::Stage, &files.stage, current)?;
                let Definition::Stage { url, file_format } = &stage.definition else {
                    unreachable!("it was found as a stage");
                };
                format = format.or(file_format.clone());
                let selection =
                    Selection::new(&files.prefix, files.pattern.as_deref(), files.files.clone());
                Source::Files(Directory::from_url(url)?, selection?)
            }
        };
        let matching = match copy.matching {
            Matching::Position => ColumnMatch::Position,
            Matching::CaseInsensitive => ColumnMatch::CaseInsensitive,
            Matching::CaseSensitive => ColumnMatch::CaseSensitive,
        };
        let decoder =
            target.decoder(FileFormat::from_options(&format.unwrap_or_default())?, matching)?;
        Ok(Self {
            target,
            decoder,
            source,
            on_error: copy.on_error.unwrap_or(OnError::AbortStatement),
        })
    }

    /// A pipe's statement, which has defaults and limits of its own since nobody is watching it.
    pub fn of_pipe(state: &State, pipe: &Object) -> Result<Self> {
        let Definition::Pipe { copy: stored, .. } = &pipe.definition else {
            unreachable!("the caller found it as a pipe");
        };
        let copy = parse::copy(&stored.text)?;
        let mut bound = Self::new(state, &copy, &stored.written_in)?;
        let refuse = |option| {
            Err(Error::new(Code::InvalidOption, format!("{option} is not allowed in this pipe")))
        };
        bound.on_error = match (&copy.source, copy.on_error) {
            (_, Some(OnError::AbortStatement)) => return refuse("ON_ERROR = ABORT_STATEMENT"),
            (CopySource::Stage(_), _) if copy.force => return refuse("FORCE"),
            (CopySource::Stage(files), _) if files.files.is_some() => return refuse("FILES"),
            (CopySource::Stage(_), on_error) => on_error.unwrap_or(OnError::SkipFile),
            (CopySource::Kafka(_), Some(OnError::SkipFile)) => {
                return refuse("ON_ERROR = SKIP_FILE");
            }
            (CopySource::Kafka(_), _) => {
                KafkaConfig::check_format(&bound.decoder)?;
                OnError::Continue
            }
        };
        Ok(bound)
    }
}
