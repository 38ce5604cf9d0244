//! The columns being loaded, and how source fields find them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::column::ColumnBuffer;
use crate::Error;

#[derive(Clone, Debug)]
pub struct TargetColumn {
    /// In lower case.
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    pub max_chars: Option<u32>,
    /// The byte that JSON must start with, for a column of objects or of arrays.
    pub opening: Option<u8>,
}

impl TargetColumn {
    /// The reason for rejecting a record over this column.
    pub(super) fn blame(&self, fault: &str) -> String {
        format!("column {}: {fault}", self.name)
    }

    pub(super) fn blame_null(&self) -> String {
        self.blame("the value is NULL or missing, and the column is NOT NULL")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnMatch {
    Position,
    CaseInsensitive,
    CaseSensitive,
}

#[derive(Debug)]
pub(super) struct Target {
    pub columns: Vec<TargetColumn>,
    pub schema: SchemaRef,
    pub matching: ColumnMatch,
    by_name: HashMap<String, usize>,
}

impl Target {
    pub fn new(columns: Vec<TargetColumn>, matching: ColumnMatch) -> Result<Self, Error> {
        if columns.is_empty() {
            return Err(Error::InvalidOption(
                "there are no columns to load; name at least one".to_owned(),
            ));
        }
        let mut by_name = HashMap::new();
        let mut fields = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            // Refuses an unsupported type before any input is opened.
            ColumnBuffer::new(&column.data_type, column.max_chars, column.opening)?;
            if by_name.insert(column.name.clone(), index).is_some() {
                return Err(Error::InvalidOption(format!(
                    "column {} is listed twice; remove one",
                    column.name
                )));
            }
            fields.push(Field::new(&column.name, column.data_type.clone(), true));
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self { columns, schema, matching, by_name })
    }

    /// The column that a source field of this name feeds.
    pub fn find(&self, name: &str) -> Option<usize> {
        let may_fold = |byte: u8| byte.is_ascii_uppercase() || !byte.is_ascii();
        if self.matching == ColumnMatch::CaseInsensitive && name.bytes().any(may_fold) {
            self.by_name.get(&name.to_lowercase()).copied()
        } else {
            self.by_name.get(name).copied()
        }
    }

    /// For each field of a header or schema, the column that it feeds.
    pub fn match_names(&self, names: &[impl AsRef<str>]) -> Result<Vec<Option<usize>>, Error> {
        let feeds: Vec<_> = names.iter().map(|name| self.find(name.as_ref())).collect();
        let mut fed = vec![false; self.columns.len()];
        for &column in feeds.iter().flatten() {
            if std::mem::replace(&mut fed[column], true) {
                return Err(Error::Malformed(format!(
                    "two fields match column {}; rename one",
                    self.columns[column].name
                )));
            }
        }
        if !fed.contains(&true) {
            let found = list_names(names.iter().map(AsRef::as_ref));
            return Err(Error::Malformed(format!("{}; the input has {found}", self.no_match())));
        }
        Ok(feeds)
    }

    pub fn no_match(&self) -> String {
        let names = list_names(self.columns.iter().map(|column| column.name.as_str()));
        format!("no field matches any of the columns {names}")
    }
}

fn list_names<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let mut shown: Vec<_> = names.by_ref().take(12).map(|name| format!("{name:.60}")).collect();
    shown.extend(names.next().map(|_| "...".to_owned()));
    format!("({})", shown.join(", "))
}
