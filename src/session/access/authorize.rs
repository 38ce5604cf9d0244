//! What each kind of statement needs on the objects that it acts on. A name that stands for nothing is
//! left for the statement itself to report.

use std::cell::RefCell;
use std::sync::Arc;

use tidewell_sql::statement::Privilege::{
    Delete, Insert, Monitor, Operate, Ownership, Select, Update, Usage,
};
use tidewell_sql::statement::{
    Alter, Alteration, Create, Definition, Explained, FileAction, IfExists, ObjectKind, Privilege,
    RowAction, Setting, Statement,
};
use tidewell_types::{Code, Error, Name, Result};

use crate::catalog::{ADMIN_ROLE, FIRST_USER, Object, Objects, PUBLIC_ROLE, Path, Rights};
use crate::session::Session;

struct Check<'a> {
    session: &'a Session,
    objects: &'a Objects,
    rights: Rights<'a>,
    names: RefCell<Vec<Path>>,
}

/// The names that a statement's privileges were checked on, and the definitions at that time. It acts on
/// what they meant then, or not at all.
pub struct Authorized {
    objects: Arc<Objects>,
    names: Vec<Path>,
}

impl Session {
    pub(in crate::session) fn authorize(&self, statement: &Statement) -> Result<Authorized> {
        let all = self.services.catalog.objects();
        let objects = &*all;
        let user = objects.principal(self.identity.user);
        if self.identity.definer.is_none() && user.is_none_or(|user| user.is_disabled) {
            return Err(Error::new(
                Code::Unauthenticated,
                "the session's user has been dropped or disabled",
            ));
        }
        let check = Check {
            session: self,
            objects,
            rights: self.rights(objects),
            names: RefCell::default(),
        };
        check.statement(statement)?;
        Ok(Authorized { names: check.names.take(), objects: all.clone() })
    }

    /// The definitions in which to look a name up.
    pub(in crate::session) fn objects_for(&self, name: &Path) -> Arc<Objects> {
        match self.authorized.lock().as_ref().filter(|own| own.names.contains(name)) {
            Some(authorized) => authorized.objects.clone(),
            None => self.services.catalog.objects(),
        }
    }

    /// `None` once the statement has changed a definition.
    pub(in crate::session) fn authorized_in(&self) -> Option<Arc<Objects>> {
        self.authorized.lock().as_ref().map(|own| own.objects.clone())
    }

    /// Fails if a name that was checked means another object in `now`, or one of another owner.
    pub(in crate::session) fn check_still_authorized(&self, now: &Objects) -> Result<()> {
        let meaning = |objects: &Objects, name: &Path| {
            objects.get(name).map(|own| (own.id, own.grants.owner))
        };
        let Some(Authorized { objects: then, names }) = &*self.authorized.lock() else {
            return Ok(());
        };
        match names.iter().find(|name| meaning(then, name) != meaning(now, name)) {
            Some(name) => {
                Err(Error::new(Code::Conflict, format!("{name} was defined anew meanwhile")))
            }
            None => Ok(()),
        }
    }
}

impl Check<'_> {
    fn statement(&self, statement: &Statement) -> Result<()> {
        let on_table = |name, privilege| self.on(ObjectKind::Table, name, privilege);
        let adding = |name, overwrites| {
            on_table(name, Insert).and(if overwrites { on_table(name, Delete) } else { Ok(()) })
        };
        match statement {
            Statement::Insert(insert) => adding(&insert.table, insert.overwrites),
            Statement::InsertMany(insert) => {
                let mut destinations =
                    insert.branches.iter().flat_map(|branch| &branch.destinations);
                destinations.try_for_each(|(name, _)| adding(name, insert.overwrites))
            }
            Statement::Change(change) => {
                change.clauses.iter().try_for_each(|clause| match clause.action {
                    RowAction::Insert(_) => on_table(&change.table, Insert),
                    RowAction::Update(_) => on_table(&change.table, Update),
                    RowAction::Delete => on_table(&change.table, Delete),
                })
            }
            Statement::Truncate { table, .. } | Statement::DropRejected(table) => {
                on_table(table, Delete)
            }
            Statement::Analyze(table) => on_table(table, Ownership),
            Statement::Explain(explain) => match &explain.subject {
                Explained::DynamicTable(table) => on_table(table, Monitor),
                Explained::Query(_) => Ok(()),
            },
            Statement::Call(call) => self.on(ObjectKind::Procedure, &call.procedure, Usage),
            Statement::Execute(execute) => self.on(execute.kind, &execute.name, Operate),
            Statement::RefreshDynamicTables { tables, .. } => {
                tables.iter().try_for_each(|table| on_table(table, Operate))
            }
            Statement::RefreshPipe { pipe, .. } => self.on(ObjectKind::Pipe, pipe, Operate),
            Statement::Create(create) => self.create(create),
            Statement::Alter(alter) => self.alter(alter),
            Statement::Drop(drop) => self.with(drop.kind, &drop.name, |object| self.ending(object)),
            Statement::Undrop { kind, name } => self.making(*kind, &self.path(*kind, name)?),
            Statement::UseDatabase(name) => self.on(ObjectKind::Database, name, Usage),
            Statement::UseSchema(name) => self.on(ObjectKind::Schema, name, Usage),
            Statement::UseWarehouse(name) => self.rights.require_use(self.objects.warehouse(name)),
            Statement::ShowColumns(name) | Statement::Describe { kind: None, name } => {
                self.with(ObjectKind::Table, name, |object| self.rights.require_sight(object))
            }
            Statement::ShowDefinition(kind, name)
            | Statement::Describe { kind: Some(kind), name } => {
                self.with(*kind, name, |object| self.rights.require_sight(object))
            }
            Statement::Staged(_, FileAction::Put { .. }) => {
                self.rights.require_admin("name a file of the server's")
            }
            // Their tables and stages are checked as they are bound.
            Statement::Query(_)
            | Statement::Set(_)
            | Statement::Copy(_)
            | Statement::Unload(_)
            | Statement::Staged(..) => Ok(()),
            // Each of their statements is checked as it runs.
            Statement::Block(_) | Statement::Immediate(_) => Ok(()),
            // What they list or change depends on the rights.
            Statement::Show(_)
            | Statement::ShowRejectedRecords
            | Statement::Access(_)
            | Statement::Index(_) => Ok(()),
            Statement::Begin
            | Statement::Commit
            | Statement::Rollback
            | Statement::ShowVariables => Ok(()),
        }
    }

    fn create(&self, create: &Create) -> Result<()> {
        let path = self.path(create.kind, &create.name)?;
        self.making(create.kind, &path).map_err(|error| error.at(create.name.location))?;
        self.with(create.kind, &create.name, |old| match create.if_exists {
            IfExists::Replace => self.ending(old),
            IfExists::Alter if old.kind().is_principal() => {
                Err(Error::unsupported(format!("CREATE OR ALTER {}", old.kind().keywords())))
            }
            IfExists::Alter => self.rights.require(old, Ownership),
            IfExists::Fail | IfExists::Keep => Ok(()),
        })?;
        match &create.definition {
            Definition::Clone(source) if create.kind.is_runnable() => {
                self.on(create.kind, &source.table, Ownership)
            }
            Definition::Clone(source) => self.on(create.kind, &source.table, Select),
            Definition::Stream(stream) => self.on(ObjectKind::Table, &stream.source.table, Select),
            Definition::Sink(sink) => self.on(ObjectKind::Table, &sink.source, Select),
            Definition::Capture(_) => self.rights.require_admin("name an outside address"),
            Definition::Function(function) if function.external.is_some() => {
                self.rights.require_admin("name an outside address")
            }
            _ => Ok(()),
        }?;
        self.settings(create.kind, &path, &create.settings)
    }

    fn alter(&self, alter: &Alter) -> Result<()> {
        self.with(alter.kind.unwrap_or(ObjectKind::Table), &alter.name, |object| {
            let kind = object.kind();
            let is_operation = |setting: &Setting| match setting {
                Setting::Option(name, _) => name == "PIPE_EXECUTION_PAUSED",
                other => matches!(other, Setting::TargetLag(_) | Setting::Warehouse(_)),
            };
            let is_own_password = |setting: &Setting| {
                matches!(setting, Setting::Password(Some(_)))
                    && self.session.is_signed_in_as(object.id)
            };
            match &alter.action {
                Alteration::Set(settings) if settings.iter().all(is_own_password) => return Ok(()),
                Alteration::Suspend | Alteration::Resume if kind == ObjectKind::Warehouse => {
                    self.rights.require(object, Operate)
                }
                _ if kind.container().is_none() && kind != ObjectKind::Database => {
                    self.administering(kind)
                }
                Alteration::Suspend | Alteration::Resume | Alteration::Refresh => {
                    self.rights.require(object, Operate)
                }
                Alteration::Set(settings) if settings.iter().all(is_operation) => {
                    self.rights.require(object, Operate)
                }
                _ => self.rights.require(object, Ownership),
            }?;
            match &alter.action {
                Alteration::Set(settings) => self.settings(kind, &object.path, settings),
                Alteration::Swap(other) => self.on(kind, other, Ownership),
                Alteration::Rename(_) if is_built_in(object) => Err(built_in(object)),
                Alteration::Rename(name) if name.parts.len() > 1 => {
                    self.making(kind, &self.path(kind, name)?)
                }
                _ => Ok(()),
            }
        })
    }

    /// Those that reach beyond the object itself.
    fn settings(&self, kind: ObjectKind, path: &Path, settings: &[Setting]) -> Result<()> {
        let joining = |task: &Name| {
            let schema = &path.in_schema().expect("a task is in a schema").schema;
            let task = self.objects.get(&Path::resolve(ObjectKind::Task, task, schema)?);
            task.map_or(Ok(()), |task| self.rights.require(task, Ownership))
        };
        settings.iter().try_for_each(|setting| match setting {
            Setting::Option(name, _) if kind == ObjectKind::Stage => {
                let is_harmless = name == "RECURSIVE" || name.starts_with("DIRECTORY_");
                if is_harmless {
                    Ok(())
                } else {
                    self.rights.require_admin("name a server path or an outside address")
                }
            }
            Setting::Option(name, Some(values))
                if kind.is_runnable() && name.ends_with("_INTEGRATION") =>
            {
                let integration =
                    self.objects.get(&Path::Integration(values.concat().to_lowercase()));
                integration.map_or(Ok(()), |integration| self.rights.require(integration, Usage))
            }
            Setting::Option(name, _) if kind == ObjectKind::Sink && name != "BATCH_INTERVAL" => {
                self.rights.require_admin("name an outside address")
            }
            Setting::Warehouse(Some(name)) => self.rights.require_use(self.objects.warehouse(name)),
            Setting::Option(name, Some(values)) if name == "WAREHOUSE" => {
                self.rights.require_use(self.objects.warehouse(&values.concat().to_lowercase()))
            }
            Setting::After { tasks, is_added: true } => tasks.iter().try_for_each(joining),
            Setting::Finalize(Some(root)) => joining(root),
            _ => Ok(()),
        })
    }

    fn making(&self, kind: ObjectKind, path: &Path) -> Result<()> {
        let privilege = Privilege::Create(Some(kind));
        match path.parent() {
            Some(parent) => self.objects.require(&parent).and_then(|container| {
                let entry = if container.kind() == ObjectKind::Schema { Usage } else { privilege };
                self.rights.require(container, privilege).and(self.rights.require(container, entry))
            }),
            None if kind == ObjectKind::Database => self.rights.require_on_account(privilege),
            None => self.administering(kind),
        }
    }

    fn administering(&self, kind: ObjectKind) -> Result<()> {
        self.rights.require_admin(&format!("create, change or drop {}", kind.with_article()))
    }

    /// What a user or role owns runs with its rights, so nobody can take that over unasked.
    fn ending(&self, object: &Object) -> Result<()> {
        if !object.kind().is_principal() {
            return self.rights.require(object, Ownership);
        }
        self.administering(object.kind())?;
        match self
            .objects
            .iter()
            .find(|owned| owned.grants.owner == object.id && !owned.kind().is_principal())
        {
            _ if is_built_in(object) => Err(built_in(object)),
            Some(owned) => {
                Err(Error::new(Code::DependentObjects, format!("{object} owns {owned}"))
                    .with_hint("drop that, or GRANT OWNERSHIP of it to another".to_owned()))
            }
            None => Ok(()),
        }
    }

    fn on(&self, kind: ObjectKind, name: &Name, privilege: Privilege) -> Result<()> {
        self.with(kind, name, |object| self.rights.require(object, privilege))
    }

    fn with(
        &self,
        kind: ObjectKind,
        name: &Name,
        check: impl FnOnce(&Object) -> Result<()>,
    ) -> Result<()> {
        let path = self.path(kind, name)?;
        let object = self.objects.get(&path);
        self.names.borrow_mut().push(path);
        object.map_or(Ok(()), |object| check(object).map_err(|error| error.at(name.location)))
    }

    fn path(&self, kind: ObjectKind, name: &Name) -> Result<Path> {
        Path::resolve(kind, name, self.session.current())
    }
}

fn is_built_in(object: &Object) -> bool {
    [FIRST_USER, ADMIN_ROLE, PUBLIC_ROLE].contains(&object.id)
}

fn built_in(object: &Object) -> Error {
    Error::new(
        Code::InvalidStatement,
        format!("{object} is built in, and cannot be dropped, replaced or renamed"),
    )
}
