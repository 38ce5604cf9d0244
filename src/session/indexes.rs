//! CREATE INDEX, DROP INDEX and SHOW INDEXES. An index is a part of its table's definition.

use tidewell_sql::statement::{Index, ObjectKind, Privilege};
use tidewell_types::{Code, Error, Name, Result};

use super::listing::Listing;
use super::{Response, Session};
use crate::catalog::{Object, Path};
use crate::scheduling::IndexFacts;

/// A table, an index's name and key, and what is known of it if it is built.
type Listed<'a> = (&'a Object, Option<&'a str>, &'a [u32], Option<&'a IndexFacts>);
fn has_index(table: &Object, name: &str) -> bool {
    table.columns().is_some_and(|columns| columns.indexes().any(|(own, _)| own == name))
}

impl Session {
    pub(super) fn index(&self, statement: &Index) -> Result<Response> {
        match statement {
            Index::Create { name, table, columns, if_absent } => {
                self.create_index(name.as_deref(), table, columns, *if_absent)
            }
            Index::Drop { name, table, if_exists } => {
                self.drop_index(name, table.as_ref(), *if_exists)
            }
            Index::Show(table) => self.show_indexes(table.as_ref()),
        }
    }

    fn create_index(
        &self,
        name: Option<&str>,
        table: &Name,
        columns: &[Name],
        if_absent: bool,
    ) -> Result<Response> {
        let (table, refresher) = (
            self.require(ObjectKind::Table, table, ObjectKind::has_rows)?,
            &self.services.refresher,
        );
        let words: Vec<String> = columns.iter().map(Name::to_string).collect();
        let name = name.map_or_else(
            || format!("{}_{}_idx", table.path.name(), words.join("_")),
            str::to_owned,
        );
        let time = refresher.edit(|edit| {
            self.rights(&edit.objects).require(&table, Privilege::Ownership)?;
            edit.update(table.id, |table| match has_index(table, &name) {
                true if if_absent => Ok(()),
                true => Err(Error::new(
                    Code::DuplicateObject,
                    format!("{table} has an index {name} already"),
                )),
                false => table.columns_mut().expect("it has rows").add_index(&name, columns),
            })
        })?;
        refresher.tend_indexes(Some(table.id), &self.activity)?;
        Ok(Response::done(time))
    }

    fn drop_index(&self, name: &Name, table: Option<&Name>, if_exists: bool) -> Result<Response> {
        let (path, refresher) =
            (Path::resolve(ObjectKind::Table, name, self.current())?, &self.services.refresher);
        let named = table
            .map(|table| self.require(ObjectKind::Table, table, ObjectKind::has_rows))
            .transpose()?;
        let is_meant = |table: &Object| {
            named
                .as_ref()
                .map_or(table.path.parent() == path.parent(), |named| named.id == table.id)
        };
        let time = refresher.edit(|edit| {
            let tables = edit
                .objects
                .iter()
                .filter(|table| is_meant(table) && has_index(table, path.name()));
            match &tables.cloned().collect::<Vec<_>>()[..] {
                [] if if_exists => Ok(()),
                [] => {
                    Err(Error::new(Code::UndefinedObject, format!("index {name} does not exist"))
                        .at(name.location))
                }
                [table] => {
                    self.rights(&edit.objects).require(table, Privilege::Ownership)?;
                    edit.update(table.id, |table| {
                        table.columns_mut().expect("it has rows").drop_index(path.name());
                        Ok(())
                    })
                }
                [one, other, ..] => Err(Error::new(
                    Code::InvalidStatement,
                    format!("both {one} and {other} have an index {name}"),
                )
                .with_hint(format!("write DROP INDEX {name} ON the one that you mean"))),
            }
        })?;
        refresher.indexes.declared();
        Ok(Response::done(time))
    }

    /// Those that were declared, and those that joins have made for themselves, which have no name.
    fn show_indexes(&self, only: Option<&Name>) -> Result<Response> {
        let only = only
            .map(|name| self.require(ObjectKind::Table, name, ObjectKind::has_rows))
            .transpose()?;
        let state = self.state();
        let (rights, built) =
            (self.rights(&state.objects), self.services.refresher.indexes.facts());
        let mut listed: Vec<Listed> = Vec::new();
        for table in state
            .objects
            .iter()
            .filter(|table| only.as_ref().is_none_or(|only| only.id == table.id))
        {
            let Some(columns) = table.columns().filter(|_| rights.sees(table)) else { continue };
            let is_whole = |key: &[u32]| key.iter().all(|id| columns.ids.contains(id));
            let own =
                || built.iter().filter(|facts| facts.table == table.id && is_whole(&facts.key));
            let is_declared =
                |facts: &IndexFacts, key: &[u32]| facts.warehouse.is_none() && facts.key == key;
            for (name, key) in columns.indexes() {
                listed.push((table, Some(name), key, own().find(|facts| is_declared(facts, key))));
            }
            let unnamed =
                own().filter(|facts| columns.indexes().all(|(_, key)| !is_declared(facts, key)));
            listed.extend(unnamed.map(|facts| (&**table, None, &facts.key[..], Some(facts))));
        }
        let names = |table: &Object, ids: &[u32]| Some(table.columns()?.names_of(ids).join(", "));
        Listing::of(&listed)
            .text("name", |(_, name, ..)| name.map(str::to_owned))
            .text("table_name", |(table, ..)| table.path.to_string())
            .text("key", |(table, _, key, _)| names(table, key))
            .text("columns", |(table, .., facts)| names(table, &(*facts)?.columns))
            .count("joins", |(.., facts)| facts.map_or(0, |facts| facts.joins))
            .count("rows", |(.., facts)| facts.map(|facts| facts.size.rows))
            .count("bytes", |(.., facts)| facts.map(|facts| facts.size.bytes))
            .text("warehouse", |(.., facts)| {
                Some(state.objects.by_id((*facts)?.warehouse?)?.path.name().to_owned())
            })
            .finish(state.snapshot.time)
    }
}
