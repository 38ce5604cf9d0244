//! SHOW and DESCRIBE.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::compute::kernels::comparison::ilike;
use tidewell_sql::statement::ObjectKind;
use tidewell_sql::{ColumnType, Name, arrow_schema};

use super::response::Listing;
use super::{Response, Session};
use crate::catalog::{Definition, Object, Path, REJECTED_RECORDS, State};
use crate::error::Result;
use crate::ingest::rejected_columns;
use crate::storage::{Log, Rows};

type Objects<'a> = Listing<'a, Arc<Object>>;

impl Session {
    /// Lists the databases, or the objects of one kind in the current database.
    pub(super) fn show(&self, kind: ObjectKind, like: Option<&str>) -> Result<Response> {
        let (state, database) = (self.state(), Path::Database(self.current.database.clone()));
        let name = |object: &Arc<Object>| object.path.parts().last().map(|last| (*last).to_owned());
        let is_wanted = |object: &&Arc<Object>| {
            object.kind() == kind
                && (kind == ObjectKind::Database || object.path.is_inside(&database))
        };
        let mut objects: Vec<Arc<Object>> =
            state.objects.iter().filter(is_wanted).cloned().collect();
        if let Some(pattern) = like {
            let names: StringArray = objects.iter().map(name).collect();
            let matches = ilike(&names, &StringArray::new_scalar(pattern))?;
            let mut matches = matches.values().iter();
            objects.retain(|_| matches.next() == Some(true));
        }
        let part = |index: usize| move |object: &Arc<Object>| object.path.parts()[index].to_owned();
        let listing = Listing::of(&objects).time("created_on", |o| o.created_at).text("name", name);
        let listing = match kind {
            ObjectKind::Database => listing,
            ObjectKind::Schema => listing.text("database_name", part(0)),
            _ => self.details(
                listing.text("database_name", part(0)).text("schema_name", part(1)),
                kind,
                &state,
            ),
        };
        listing.text("comment", |object| object.comment.clone()).finish(state.snapshot.time)
    }

    fn details<'a>(&self, listing: Objects<'a>, kind: ObjectKind, state: &State) -> Objects<'a> {
        let of_log = |read: fn(&Log) -> u64| {
            move |o: &Arc<Object>| state.snapshot.log(o.id).ok().map(|log| read(log))
        };
        let sized = |listing: Objects<'a>| {
            listing
                .count("rows", of_log(|log| log.rows() as u64))
                .count("bytes", of_log(Log::bytes))
        };
        let text = |object: &Arc<Object>| match &object.definition {
            Definition::View { query, .. } | Definition::Pipe { copy: query, .. } => {
                Some(query.text.clone())
            }
            Definition::DynamicTable(table) => Some(table.query.text.clone()),
            Definition::Function { function, .. } => Some(function.body.clone()),
            Definition::Stage { url, .. } => Some(url.clone()),
            _ => None,
        };
        let full_because = |object: &Arc<Object>| object.as_dynamic_table()?.full_because.clone();
        let (refresher, pipes) = (&self.services.refresher, &self.services.pipes);
        match kind {
            ObjectKind::Table => sized(listing),
            ObjectKind::DynamicTable => sized(listing)
                .text("target_lag", |o| {
                    o.as_dynamic_table().map(|table| table.target_lag.to_string())
                })
                .text("refresh_mode", |o| {
                    full_because(o).map_or("INCREMENTAL", |_| "FULL").to_owned()
                })
                .text("refresh_mode_reason", full_because)
                .text("warehouse", |o| o.as_dynamic_table()?.warehouse.clone())
                .text("text", text)
                .time("data_timestamp", of_log(Log::frontier))
                .text("last_error", |o| {
                    refresher.with_status(o.id, |s| s.error.as_ref().map(ToString::to_string))
                }),
            ObjectKind::Stage => listing.text("url", text),
            ObjectKind::Pipe => listing
                .text("definition", text)
                .count("rows_loaded", |o| pipes.status(o.id).rows_loaded)
                .count("records_rejected", |o| pipes.status(o.id).records_rejected)
                .text("last_rejection", |o| pipes.status(o.id).last_rejection)
                .text("last_error", |o| pipes.status(o.id).error.map(|error| error.to_string())),
            _ => listing.text("text", text),
        }
    }

    pub(super) fn describe(&self, name: &Name) -> Result<Response> {
        let state = self.state();
        let path = Path::Relation(name.as_object(&self.current)?);
        let object = state.objects.require(&path).map_err(|error| error.at(name.location))?;
        let columns = match object.columns() {
            Some(columns) => columns.list.clone(),
            None => state.resolve_view(object)?.columns,
        };
        Listing::of(&columns)
            .text("name", |column| column.name.clone())
            .text("type", |column| column.column_type.to_string())
            .text("kind", |_| "COLUMN".to_owned())
            .text("null?", |column| if column.nullable { "Y" } else { "N" }.to_owned())
            .finish(state.snapshot.time)
    }

    pub(super) fn show_rejected_records(&self) -> Result<Response> {
        let (snapshot, stored) = (self.state().snapshot, rejected_columns());
        let contents = snapshot.log(REJECTED_RECORDS)?.contents(&stored.layout(), true)?;
        let mut columns = stored.list;
        let record = columns.len() - 1;
        columns[record].column_type = ColumnType::TEXT;
        let schema = arrow_schema(&columns);
        let with_text = move |rows: Result<Rows>| {
            let mut values = rows?.batch.columns().to_vec();
            let texts = values[record]
                .as_binary::<i32>()
                .iter()
                .map(|bytes| bytes.map(String::from_utf8_lossy));
            values[record] = Arc::new(texts.collect::<StringArray>());
            Ok(RecordBatch::try_new(schema.clone(), values)?)
        };
        let rows = contents.read(&(0..=record).collect::<Vec<_>>(), false, (0, 1));
        Ok(Response::rows(columns, Box::new(rows.map(with_text)), snapshot.time))
    }
}
