//! A table's columns, and the ways in which they can change without rewriting a row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use tidewell_sql::statement::{ColumnChange, ColumnDefinition};
use tidewell_sql::{Column, Name, suggest};

use crate::error::{Code, Error, Result};

/// Stored as JSON, so its fields keep their names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Columns {
    pub list: Vec<Column>,
    /// Segments know a column by this id, not by its name or position. None is used twice.
    pub ids: Vec<u32>,
    next_id: u32,
    comments: BTreeMap<u32, String>,
    /// How many values each column had when the table was last analyzed.
    pub distinct: BTreeMap<u32, u64>,
}

impl Columns {
    pub fn new(list: Vec<Column>) -> Self {
        Self::default().succeeded_by(list)
    }

    /// Other columns for the same log. One keeps its id, and so its stored values, if it keeps its
    /// name and at most widens its type.
    pub fn succeeded_by(&self, list: Vec<Column>) -> Self {
        let mut next = self.clone();
        next.ids = list
            .iter()
            .map(|new| {
                let is_kept = |old: &Column| {
                    old.name == new.name && old.column_type.widens_to(new.column_type)
                };
                self.list
                    .iter()
                    .position(is_kept)
                    .map_or_else(|| next.new_id(), |position| self.ids[position])
            })
            .collect();
        Self { list, ..next }
    }

    pub fn commented(mut self, declared: &[ColumnDefinition]) -> Self {
        let comments = self
            .ids
            .iter()
            .zip(declared)
            .filter_map(|(id, column)| Some((*id, column.comment.clone()?)));
        self.comments = comments.collect();
        self
    }

    /// Has the comments that columns of the same names have in `other`, and no others.
    pub fn take_comments(&mut self, other: &Self) {
        let comment = |(column, id): (&Column, &u32)| {
            Some((*id, other.comment(other.find(&column.name)?)?.clone()))
        };
        self.comments = self.list.iter().zip(&self.ids).filter_map(comment).collect();
    }

    pub fn comment(&self, position: usize) -> Option<&String> {
        self.comments.get(&self.ids[position])
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.list == other.list && self.ids == other.ids
    }

    /// The schema of the table's segments.
    pub fn layout(&self) -> SchemaRef {
        self.layout_of(&self.ids)
    }

    /// The same, of only the columns with these ids.
    pub fn layout_of(&self, ids: &[u32]) -> SchemaRef {
        let field = |id: &u32| {
            let column = &self.list[self.ids.iter().position(|own| own == id)?];
            Some(Field::new(format!("c{id}"), column.column_type.arrow_type(), true))
        };
        Arc::new(Schema::new(ids.iter().filter_map(field).collect::<Vec<_>>()))
    }

    pub fn change(&mut self, change: &ColumnChange) -> Result<()> {
        match change {
            ColumnChange::Add { column, if_absent: true } if self.find(&column.name).is_some() => {}
            ColumnChange::Add { column, .. } => {
                self.add(column).map_err(|error| error.at(column.location))?
            }
            ColumnChange::Drop { column, if_exists: true } if self.position(column).is_err() => {}
            ColumnChange::Drop { column, .. } => {
                let position = self.position(column)?;
                self.list.remove(position);
                self.ids.remove(position);
                if self.list.is_empty() {
                    return Err(Error::new(
                        Code::InvalidStatement,
                        "a table needs at least one column",
                    ));
                }
            }
            ColumnChange::Rename { column, to } => {
                let position = self.position(column)?;
                self.check_unused(to)?;
                self.list[position].name.clone_from(to);
            }
            ColumnChange::Widen { column, to } => {
                let position = self.position(column)?;
                let from = std::mem::replace(&mut self.list[position].column_type, *to);
                if !from.widens_to(*to) {
                    let message = format!(
                        "column {column} cannot change from {from} to {to}, which does not hold all its values"
                    );
                    let hint =
                        "add a column of the new type, fill it with UPDATE, and drop the old one"
                            .to_owned();
                    return Err(Error::new(Code::TypeMismatch, message)
                        .with_hint(hint)
                        .at(column.location));
                }
            }
            ColumnChange::AllowNull { column } => {
                let position = self.position(column)?;
                self.list[position].nullable = true;
            }
            ColumnChange::Comment { column, comment } => {
                let id = self.ids[self.position(column)?];
                self.comments.remove(&id);
                self.comments.extend(comment.clone().map(|comment| (id, comment)));
            }
        }
        Ok(())
    }

    /// Drops, widens and adds columns, and puts them in the order of `wanted`.
    pub fn become_like(&mut self, wanted: &Self) -> Result<()> {
        for column in &wanted.list {
            let is_nullable = match self.find(&column.name) {
                Some(position) => {
                    let name = Name { parts: vec![column.name.clone()], location: None };
                    self.change(&ColumnChange::Widen { column: name, to: column.column_type })?;
                    self.list[position].nullable
                }
                None => true,
            };
            if is_nullable && !column.nullable {
                return Err(not_null(&column.name));
            }
        }
        *self = self.succeeded_by(wanted.list.clone());
        self.take_comments(wanted);
        Ok(())
    }

    fn add(&mut self, column: &ColumnDefinition) -> Result<()> {
        self.check_unused(&column.name)?;
        if !column.nullable {
            return Err(not_null(&column.name));
        }
        let id = self.new_id();
        self.list.extend(tidewell_sql::binder::declared_columns(std::slice::from_ref(column))?);
        self.ids.push(id);
        self.comments.extend(column.comment.clone().map(|comment| (id, comment)));
        Ok(())
    }

    fn new_id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id - 1
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.list.iter().position(|column| column.name == name)
    }

    fn position(&self, name: &Name) -> Result<usize> {
        self.find(&name.to_string()).ok_or_else(|| {
            let hint = suggest(&name.to_string(), self.list.iter().map(|column| &column.name));
            Error::new(Code::UndefinedColumn, format!("column {name} does not exist"))
                .with_hint(hint)
                .at(name.location)
        })
    }

    fn check_unused(&self, name: &str) -> Result<()> {
        match self.find(name) {
            Some(_) => {
                Err(Error::new(Code::DuplicateColumn, format!("column {name} already exists")))
            }
            None => Ok(()),
        }
    }
}

fn not_null(column: &str) -> Error {
    Error::new(
        Code::NullViolation,
        format!(
            "column {column} cannot be made NOT NULL, since stored rows may have no value for it"
        ),
    )
}
