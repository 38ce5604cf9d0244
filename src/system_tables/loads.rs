//! What has been loaded and rejected, and what is in files that have not been.

use std::sync::Arc;

use serde_json::json;
use tidewell_sql::binder::{Origin, Table};
use tidewell_sql::parse::{self, quoted_name};
use tidewell_sql::statement::{ObjectKind, Privilege};
use tidewell_types::{ColumnType, Error, ObjectName, Result, SchemaName, arrow_schema};

use super::{Given, QueryEnvironment};
use crate::catalog::{Object, instant};
use crate::ingest::{
    BoundCopy, LoadEvent, LoadStatus, LoadedFile, NameScope, PipeSource, SHOWN_COLUMNS,
    rejected_columns, rejected_for,
};
use crate::query::renamed;
use crate::response::{Listed, Listing};

pub const COPY_PARAMETERS: &[&str] = &["table_name", "start_time", "end_time", "pipe_name"];
pub const INFER_PARAMETERS: &[&str] =
    &["location", "file_format", "files", "ignore_case", "max_file_count", "max_records_per_file"];

type Entry = (Arc<Object>, LoadEvent);

fn events(environment: &QueryEnvironment, given: &Given) -> Result<Vec<Entry>> {
    environment.gather(|| {
        let (context, span) = (environment.context, given.range("start_time", "end_time")?);
        let named = |kind, parameter| {
            given.text(parameter)?.map(|name| context.named(kind, &name)).transpose()
        };
        let (table, pipe) =
            (named(ObjectKind::Table, "table_name")?, named(ObjectKind::Pipe, "pipe_name")?);
        let is_in_database = |object: &Object| {
            given.database.as_ref().is_none_or(|own| object.path.parts()[0] == own)
        };
        let is_wanted = |object: &&Arc<Object>| {
            table
                .as_ref()
                .map_or(object.kind() == ObjectKind::Table && is_in_database(object), |own| {
                    own.id == object.id
                })
        };
        let mut all = Vec::new();
        for table in environment.state.objects.iter().filter(is_wanted) {
            let own = context.services.catalog.store.records::<LoadEvent>(table.id)?.into_values();
            all.extend(own.map(|event| (table.clone(), event)));
        }
        let is_monitored = |table: &Object, event: &LoadEvent| {
            let is_its_pipe =
                |pipe: &Object| event.pipe.as_ref().is_some_and(|own| *own == pipe.path.parts());
            environment.monitors(table)
                || pipe.as_ref().is_some_and(|pipe| is_its_pipe(pipe) && environment.monitors(pipe))
        };
        all.retain(|(table, event)| {
            span.contains(&event.at)
                && is_monitored(table, event)
                && pipe.as_ref().is_none_or(|pipe| {
                    event.pipe.as_ref().is_some_and(|own| *own == pipe.path.parts())
                })
        });
        all.sort_by_key(|(_, event)| event.at);
        Ok(all)
    })
}

fn outcome(listing: Listing<Entry>) -> Listing<Entry> {
    listing
        .time("last_load_time", |(_, event)| event.at)
        .count("row_count", |(_, event)| event.loaded)
        .count("row_parsed", |(_, event)| event.parsed)
        .count("file_size", |(_, event)| event.size)
        .text("first_error_message", |(_, event)| event.first_error.clone())
        .count("first_error_line_number", |(_, event)| event.first_error_line)
        .text("first_error_column_name", |(_, event)| event.first_error_column.clone())
        .count("error_count", |(_, event)| event.errors)
        .count("error_limit", |(_, event)| event.error_limit)
}

pub fn copy_history(environment: &QueryEnvironment, given: &Given) -> Result<Listed> {
    let events = events(environment, given)?;
    let files = Listing::of(&events)
        .text("file_name", |(_, event)| event.file.clone())
        .text("stage_location", |(_, event)| event.location.clone());
    let mut listing = outcome(files).word("status", |(_, event)| match event.status {
        LoadStatus::Loaded => "Loaded",
        LoadStatus::PartiallyLoaded => "Partially loaded",
        LoadStatus::Failed => "Load failed",
    });
    for (index, part) in ["catalog_name", "schema_name", "name"].into_iter().enumerate() {
        listing = listing
            .text(&format!("table_{part}"), |(table, _)| table.path.parts()[index].to_uppercase())
            .text(&format!("pipe_{part}"), |(_, event)| {
                Some(event.pipe.as_ref()?.get(index)?.to_uppercase())
            });
    }
    listing.listed()
}

/// Of one table it is ClickZetta's function, and of all Snowflake's view.
pub fn load_history(environment: &QueryEnvironment, given: &Given) -> Result<Listed> {
    let events = events(environment, given)?;
    let path =
        |(_, event): &Entry| format!("{}/{}", event.location.trim_end_matches('/'), event.file);
    let listing = match given.text("table_name")? {
        Some(_) => Listing::of(&events)
            .text("file_path", path)
            .time("last_copy_time", |(_, event)| event.at)
            .count("file_size", |(_, event)| event.size)
            .word("status", |(_, event)| event.status.keyword())
            .text("first_error_message", |(_, event)| event.first_error.clone()),
        None => {
            let part =
                |index: usize| move |(table, _): &Entry| table.path.parts()[index].to_uppercase();
            let names = Listing::of(&events)
                .text("schema_name", part(1))
                .text("file_name", path)
                .text("table_name", part(2));
            outcome(names).word("status", |(_, event)| event.status.keyword())
        }
    };
    listing.listed()
}

pub fn infer_schema(environment: &QueryEnvironment, given: &Given) -> Result<Listed> {
    let infer = || {
        let mut written = parse::stage(&given.required("location")?)?;
        written.names =
            given.text("files")?.map(|names| names.lines().map(str::to_owned).collect());
        let format = given.text("file_format")?.map(|text| parse::file_format(&text)).transpose();
        written.format = format.map_err(|error| error.within("FILE_FORMAT"))?;
        let files = environment.context.names(environment.state).files(&written)?;
        let limit = |parameter| {
            Ok::<_, Error>(
                given.integer(parameter)?.map_or(usize::MAX, |count| count.max(1) as usize),
            )
        };
        let format = NameScope::format(files.format.as_ref(), true)?;
        let columns =
            files.infer(&format, limit("max_file_count")?, limit("max_records_per_file")?)?;
        let is_positional = format.file_type == tidewell_connectors::FileType::Csv;
        Ok((0..).zip(columns).map(|(position, column)| (position, column, is_positional)).collect())
    };
    let columns: Vec<(u64, tidewell_connectors::InferredColumn, bool)> =
        environment.gather(infer)?;
    let type_name = |column: &tidewell_connectors::InferredColumn| {
        ColumnType::holding(&column.data_type()).unwrap_or(ColumnType::TEXT).to_string()
    };
    Listing::of(&columns)
        .text("column_name", |(_, column, _)| column.name.clone())
        .text("type", |(_, column, _)| type_name(column))
        .flag("nullable", |_| true)
        .text("expression", |(position, column, is_positional)| match is_positional {
            true => format!("${}::{}", position + 1, type_name(column)),
            false => format!("$1:{}::{}", quoted_name(&column.name), type_name(column)),
        })
        .text("filenames", |(_, column, _)| column.files.join(", "))
        .count("order_id", |(position, ..)| *position)
        .listed()
}

impl QueryEnvironment<'_> {
    /// They can be many, so they are read as they are wanted.
    pub(super) fn rejected_records(&self) -> Table {
        let (state, columns) =
            (self.state.clone(), rejected_columns().list[..SHOWN_COLUMNS].to_vec());
        let (schema, actor) = (arrow_schema(&columns), self.context.actor(&state.objects));
        let generate = move |_: &[usize]| {
            let schema = schema.clone();
            let rows = rejected_for(actor, &state)
                .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            Box::new(rows.map(move |rows| rows.and_then(|rows| renamed(&rows, &schema)))) as _
        };
        let name =
            ObjectName { schema: SchemaName::default(), name: "rejected_records".to_owned() };
        Table::generated(name, columns, 1000, Origin::Generated(Arc::new(generate)))
    }

    /// The files that wait for a pipe which is not looking for any.
    fn unwatched_files(&self, pipe: &Object) -> Option<u64> {
        pipe.pipe_options().ok().filter(|own| own.is_paused || !own.is_automatic)?;
        let PipeSource::Files(files) =
            BoundCopy::of_pipe(self.state, &self.context.services.catalog.store, pipe)
                .ok()?
                .feed
                .pipe_source
        else {
            return None;
        };
        let loaded = self.context.services.catalog.store.records::<LoadedFile>(pipe.id).ok()?;
        Some(
            files.list().ok()?.iter().filter(|file| !loaded.contains_key(&files.key(file))).count()
                as u64,
        )
    }
    pub(super) fn pipe_status(&self, name: &str) -> Result<String> {
        let pipe = self.context.named_with(ObjectKind::Pipe, name, Privilege::Monitor)?;
        let status = self.context.services.pipes.status(pipe.id);
        let report = json!({
            "executionState": status.state(&pipe),
            "pendingFileCount": self.unwatched_files(&pipe).or(status.known_backlog(&pipe)),
            "oldestFileTimestamp": status.waiting_since.map(instant),
            "lastIngestedTimestamp": status.last_loaded_at.map(instant),
            "rowsLoaded": status.rows_loaded,
            "recordsRejected": status.records_rejected,
            "lastRejection": status.last_rejection,
            "droppedFields": status.dropped.listed(),
            "error": status.error.as_ref().map(Error::message),
        });
        Ok(report.to_string())
    }
}
