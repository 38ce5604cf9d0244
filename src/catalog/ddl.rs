//! The statement that would create an object as it is now.

use tidewell_sql::SchemaName;
use tidewell_sql::parse::{quoted_name, quoted_text};
use tidewell_sql::statement::{ObjectKind, Options, TargetLag};

use super::{Definition, DynamicTable, Object, Objects, Path, instant};

impl Object {
    /// With `is_qualified` its name has its database and schema.
    pub fn ddl(&self, is_qualified: bool) -> String {
        let parts = self.path.parts();
        let name = dotted(&parts[if is_qualified { 0 } else { parts.len() - 1 }..]);
        let transient = if self.properties.is_transient { "TRANSIENT " } else { "" };
        let mut head = format!("CREATE OR REPLACE {transient}{} {name}", self.kind().keywords());
        let (mut options, mut body) = (Vec::new(), None);
        let comment = |position| {
            self.columns()?.comment(position).map(|text| format!(" COMMENT {}", quoted_text(text)))
        };
        match &self.definition {
            Definition::Database | Definition::Schema => {}
            Definition::Table { columns, append_only } => {
                let key: Vec<String> = columns
                    .primary_key()
                    .into_iter()
                    .map(|position| quoted_name(&columns.list[position].name))
                    .collect();
                let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", ")));
                head += &column_list(
                    columns
                        .list
                        .iter()
                        .enumerate()
                        .map(|(position, column)| {
                            let default = columns
                                .default_of(position)
                                .map(|default| format!(" {default}"))
                                .unwrap_or_default();
                            let constraint = if column.nullable { "" } else { " NOT NULL" };
                            format!(
                                "{} {}{constraint}{default}{}",
                                quoted_name(&column.name),
                                column.column_type,
                                comment(position).unwrap_or_default()
                            )
                        })
                        .chain(key),
                );
                options.extend(append_only.then(|| "APPEND_ONLY = TRUE".to_owned()));
            }
            Definition::View { query, column_names } => {
                head += &column_list(column_names.iter().map(|name| quoted_name(name)));
                body = Some(query.text.clone());
            }
            Definition::DynamicTable(table) => {
                // A list would stop SELECT * from following its source, so none is made up.
                head += &column_list(table.declared.iter().enumerate().map(
                    |(position, (name, column_type))| {
                        let column_type =
                            column_type.map(|declared| format!(" {declared}")).unwrap_or_default();
                        format!(
                            "{}{column_type}{}",
                            quoted_name(name),
                            comment(position).unwrap_or_default()
                        )
                    },
                ));
                options.extend(refresh_options(table));
                body = Some(table.query.text.clone());
            }
            Definition::Stream { source, options: own } => {
                if own.is_table_stream {
                    head = head.replacen("STREAM", "TABLE STREAM", 1);
                }
                options.push(format!(
                    "ON TABLE {}",
                    dotted(&[&source.schema.database, &source.schema.schema, &source.name])
                ));
                options.extend(own.append_only.then(|| "APPEND_ONLY = TRUE".to_owned()));
                options
                    .extend(own.shows_initial_rows.then(|| "SHOW_INITIAL_ROWS = TRUE".to_owned()));
            }
            Definition::Stage { url, file_format } => {
                options.push(format!("URL = {}", quoted_text(url)));
                options.extend(
                    file_format
                        .as_ref()
                        .map(|format| format!("FILE_FORMAT = ({})", option_list(format))),
                );
            }
            Definition::Pipe { auto_ingest, copy } => {
                options.extend(auto_ingest.then(|| "AUTO_INGEST = TRUE".to_owned()));
                body = Some(copy.text.clone());
            }
            Definition::Function { function, .. } => {
                let parameters = function
                    .parameters
                    .iter()
                    .map(|(name, of)| format!("{} {of}", quoted_name(name)));
                head += &format!(
                    "({}) RETURNS {}",
                    parameters.collect::<Vec<_>>().join(", "),
                    function.returns
                );
                options.extend(function.is_strict.then(|| "STRICT".to_owned()));
                body = Some(quoted_text(&function.body));
            }
        }
        let options = options
            .into_iter()
            .chain(self.property_options())
            .map(|option| format!("\n  {option}"));
        format!(
            "{head}{}{};",
            options.collect::<String>(),
            body.map(|body| format!("\nAS {body}")).unwrap_or_default()
        )
    }

    fn property_options(&self) -> Vec<String> {
        let own = &self.properties;
        let given = [
            (!own.cluster_by.is_empty())
                .then(|| format!("CLUSTER BY ({})", own.cluster_by.join(", "))),
            own.retention_days.map(|days| format!("DATA_RETENTION_TIME_IN_DAYS = {days}")),
            own.extension_days.map(|days| format!("MAX_DATA_EXTENSION_TIME_IN_DAYS = {days}")),
            own.comment.as_ref().map(|comment| format!("COMMENT = {}", quoted_text(comment))),
        ];
        let recorded =
            own.recorded.iter().map(|(name, value)| format!("{name} = {}", quoted_text(value)));
        given.into_iter().flatten().chain(recorded).collect()
    }

    /// The schema in which the names in its definition are looked up.
    fn written_in(&self) -> Option<&SchemaName> {
        match &self.definition {
            Definition::View { query, .. } | Definition::Pipe { copy: query, .. } => {
                Some(&query.written_in)
            }
            Definition::DynamicTable(table) => Some(&table.query.written_in),
            Definition::Function { written_in, .. } => Some(written_in),
            _ => None,
        }
    }
}

impl Objects {
    /// A script that creates a database or schema and its objects, each after those that it `reads`.
    pub fn script(&self, container: &Object, reads: &dyn Fn(&Object) -> Vec<Path>) -> String {
        let is_inside =
            |object: &&Object| object.id == container.id || object.path.is_inside(&container.path);
        let mut objects: Vec<&Object> = self.iter().map(AsRef::as_ref).filter(is_inside).collect();
        let mut ordered: Vec<&Object> = objects
            .extract_if(.., |object| {
                object.written_in().is_none() && object.kind() != ObjectKind::Stream
            })
            .collect();
        let mut waiting: Vec<(&Object, Vec<Path>)> =
            objects.into_iter().map(|object| (object, reads(object))).collect();
        while !waiting.is_empty() {
            let is_ready = |(_, read): &(&Object, Vec<Path>)| {
                waiting.iter().all(|(other, _)| !read.contains(&other.path))
            };
            ordered.push(waiting.remove(waiting.iter().position(is_ready).unwrap_or(0)).0);
        }
        let (mut statements, mut current) = (Vec::new(), None);
        for object in ordered {
            if let Some(schema) = object.written_in()
                && current.replace(schema) != Some(schema)
            {
                statements
                    .push(format!("USE SCHEMA {};", dotted(&[&schema.database, &schema.schema])));
            }
            statements.push(object.ddl(object.kind() != ObjectKind::Database));
        }
        statements.join("\n\n")
    }
}

fn refresh_options(table: &DynamicTable) -> Vec<String> {
    let schedule = match &table.target_lag {
        TargetLag::Downstream => "TARGET_LAG = DOWNSTREAM".to_owned(),
        TargetLag::Within { text, .. } => format!("TARGET_LAG = {}", quoted_text(text)),
        TargetLag::Unscheduled => "SCHEDULER = DISABLE".to_owned(),
        TargetLag::Every { text, start, .. } => {
            let start =
                start.map(|time| format!("START WITH '{}' ", instant(time))).unwrap_or_default();
            format!("REFRESH {start}INTERVAL {}", quoted_text(text))
        }
    };
    let options = [
        (!table.is_materialized_view).then_some(schedule),
        Some(format!("REFRESH_MODE = {}", table.refresh_mode.keyword())),
        table.is_deferred.then(|| "INITIALIZE = ON_SCHEDULE".to_owned()),
        table.warehouse.as_ref().map(|name| format!("WAREHOUSE = {}", quoted_name(name))),
        table.frozen_where.as_ref().map(|condition| format!("FROZEN WHERE ({condition})")),
    ];
    options.into_iter().flatten().collect()
}

fn dotted(parts: &[&str]) -> String {
    parts.iter().map(|part| quoted_name(part)).collect::<Vec<_>>().join(".")
}

fn column_list(columns: impl Iterator<Item = String>) -> String {
    let columns: Vec<String> = columns.collect();
    if columns.is_empty() { String::new() } else { format!(" (\n  {}\n)", columns.join(",\n  ")) }
}

fn option_list(options: &Options) -> String {
    let option = |(name, values): (&String, &Vec<String>)| {
        let texts: Vec<String> = values.iter().map(|value| quoted_text(value)).collect();
        if texts.len() == 1 {
            format!("{name} = {}", texts[0])
        } else {
            format!("{name} = ({})", texts.join(", "))
        }
    };
    options.iter().map(option).collect::<Vec<_>>().join(" ")
}
