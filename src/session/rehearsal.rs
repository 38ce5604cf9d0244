//! What a script would create, rebuild or break.
//!
//! Its definitions are run for real, but in a scratch engine that has the catalog and no rows, and in which
//! no pipe or task starts. Its other statements are only checked.

use std::sync::Arc;

use tidewell_dataflow::resources::Settings;
use tidewell_sql::parse::{Parameter, Parsed, Script};
use tidewell_sql::statement::{Access, ObjectKind, Statement};
use tidewell_storage::KeySource;
use tidewell_storage::background::with_deep_stack;
use tidewell_storage::clock::Clock;
use tidewell_types::{Error, Result};

use super::listing::Listing;
use super::services::Services;
use super::{Engine, Response, Session, query_type};
use crate::catalog::{CatalogSnapshot, Object};
use crate::scheduling::Graph;
use crate::streams::Offset;

/// An action, the object that it is on, and what else there is to say.
type Effect = (&'static str, Option<String>, Option<String>);

impl Session {
    pub(crate) fn rehearse(&self, script: &str, parameters: &[Parameter]) -> Result<Response> {
        let directory =
            tempfile::tempdir().map_err(|cause| Error::io(&std::env::temp_dir(), cause))?;
        let (real, mut effects) = (self.state(), Vec::new());
        with_deep_stack(|| {
            let mut double = self.double(directory.path(), &real)?;
            for (number, statement) in (1..).zip(Script::new(script, parameters)) {
                let outcome = statement.and_then(|own| double.parsed(own)).and_then(|parsed| {
                    let start = parsed.start;
                    double.effects_of(parsed, &real).map_err(|error| error.at(start))
                });
                let own = outcome.map_err(|error| Error { statement: Some(number), ..error })?;
                effects.extend(own.into_iter().map(|effect| (number as u64, effect)));
            }
            Ok::<_, Error>(())
        })?;
        let listing = Listing::of(&effects)
            .count("statement", |(number, _)| *number)
            .word("action", |(_, effect)| effect.0)
            .text("object", |(_, effect)| effect.1.clone())
            .text("detail", |(_, effect)| effect.2.clone());
        Ok(listing
            .finish(real.snapshot.time)?
            .noting(["this was a dry run; nothing has changed".to_owned()]))
    }

    fn double(&self, directory: &std::path::Path, real: &CatalogSnapshot) -> Result<Self> {
        let settings = Settings { workers: 1, ..Settings::default() };
        // It is given every secret, and a crash would leave its directory behind.
        let services =
            Services::open(directory, &KeySource::Ephemeral, settings, Clock::Real)?.idle();
        services.catalog.store.stand_in_for(&self.services.catalog.store);
        let streams = Offset::all(real, &self.services.catalog.store)?;
        services.catalog.adopt(&real.objects, self.services.catalog.store.new_id())?;
        let state = services.catalog.state();
        services.catalog.edit(|edit| {
            for (stream, offset) in &streams {
                let start = state
                    .objects
                    .by_id(offset.table)
                    .and_then(|source| Offset::at(source, state.snapshot.time, &state).ok());
                edit.commit.put(stream.id, "", start.as_ref().unwrap_or(offset));
            }
            Ok(())
        })?;
        let mut double = Engine { dispatcher: None, services: Arc::new(services) }.session();
        (double.identity, double.memory, double.activity) =
            (self.identity, self.memory.clone(), self.activity.clone());
        double.memory.transaction = None;
        Ok(double)
    }

    fn effects_of(&mut self, parsed: Parsed, real: &CatalogSnapshot) -> Result<Vec<Effect>> {
        let statement = &parsed.statement;
        let steers = matches!(
            statement,
            Statement::UseDatabase(_)
                | Statement::UseSchema(_)
                | Statement::UseWarehouse(_)
                | Statement::Set(_)
                | Statement::Access(Access::UseRole(_))
        );
        if !steers && !statement.defines() {
            let kind = query_type(statement, &parsed.text);
            match statement {
                Statement::Truncate { table, if_exists } => {
                    drop(self.find(ObjectKind::Table, table, *if_exists)?)
                }
                Statement::Copy(copy) => drop(self.find(ObjectKind::Table, &copy.table, false)?),
                _ => {}
            }
            // What it reads is the result of a statement that was not run.
            let reads_result = ["RESULT_SCAN", "FROM $"]
                .iter()
                .any(|sign| parsed.text.to_uppercase().contains(sign));
            let columns = if reads_result { None } else { self.outline(statement, &[])? };
            let detail = match columns {
                Some(_) if !matches!(statement, Statement::Call(_)) => {
                    format!("{kind} is valid, and was not run")
                }
                _ => format!("{kind} was not run"),
            };
            return Ok(vec![("skip", None, Some(detail))]);
        }
        let before = self.services.refresher.graph();
        self.journaled(parsed)?.drain()?;
        let after = self.services.refresher.graph();
        let rights = self.rights(&after.0.objects);
        let rows_in = |old: &Object| {
            let log = real
                .snapshot
                .log(old.id)
                .ok()
                .filter(|_| old.kind().has_rows() && rights.sees(old));
            log.map(|log| format!("it has {} rows", log.rows()))
        };
        let mut effects: Vec<Effect> = Vec::new();
        let mut note = |action, object: &Object, detail| {
            effects.push((action, Some(object.to_string()), detail))
        };
        for old in before.0.objects.iter().filter(|old| after.0.objects.by_id(old.id).is_none()) {
            note(
                if after.0.objects.get(&old.path).is_some() { "replace" } else { "drop" },
                old,
                rows_in(old),
            );
        }
        for new in after.0.objects.iter() {
            match before.0.objects.by_id(new.id) {
                None if before.0.objects.get(&new.path).is_some() => {}
                None => note(
                    "create",
                    new,
                    new.as_dynamic_table().map(|own| format!("its refreshes are {}", own.mode())),
                ),
                Some(old) if old.path != new.path => {
                    note("rename", old, Some(format!("to {}", new.path)))
                }
                Some(old) if must_rebuild(old, new, (&before.0, &before.1), &after.0) => {
                    note("rebuild", new, rows_in(old))
                }
                Some(old) if !Arc::ptr_eq(old, new) => note("alter", new, None),
                Some(_) => {}
            }
        }
        for (object, error) in self.broken_since(&before.0) {
            note("break", &object, Some(error.to_string()));
        }
        Ok(effects)
    }
}

fn must_rebuild(
    old: &Object,
    new: &Object,
    before: (&CatalogSnapshot, &Graph),
    after: &CatalogSnapshot,
) -> bool {
    let Some((old_table, new_table)) = old.as_dynamic_table().zip(new.as_dynamic_table()) else {
        return false;
    };
    let is_untouched =
        before.1.nodes[&old.id].binding.as_ref().is_ok_and(|own| own.means_same_in(&after.objects));
    let means_other = || match (before.0.resolve(old), after.resolve(new)) {
        (Ok(then), Ok(now)) => then.columns != now.columns || !then.is_same_as(&now),
        (then, now) => then.is_err() && now.is_ok(),
    };
    old_table.revision != new_table.revision || !is_untouched && means_other()
}
