//! Turns a statement into a [`Plan`], against one version of the catalog. Nothing is changed, locked or run.

mod access;
mod action;
mod creation;
mod definitions;
mod governance;
mod indexes;
mod row_source;
mod rows;

use std::sync::Arc;

use tidewell_sql::binder::{Binder, system_procedure};
use tidewell_sql::statement::Privilege::{Delete, Insert, Monitor, Operate, Ownership, Usage};
use tidewell_sql::statement::{Call, Explained, ObjectKind, ParametersOf, Privilege, Statement};
use tidewell_storage::Id;
use tidewell_types::{ColumnType, Location, Name, Result, SchemaName};

use crate::catalog::{Object, Objects, Path};
use crate::context::{CheckedNames, Context};
use crate::system_tables::{QueryEnvironment, is_relation};

pub use access::privileges;
pub use action::{
    Action, Control, ExplainSubject, GrantTarget, Procedure, ShowTarget, TOKEN_COLUMNS,
};
pub use creation::Creation;
pub use definitions::last_dropped;
pub use indexes::has_index;
pub use row_source::{RowSource, target, targets};
pub use rows::{WriteKind, destinations};

pub struct Plan<'s> {
    /// An error if the statement makes no sense. The requirements are then those found before that.
    pub(super) action: Result<Action<'s>>,
    /// Each with the place of the name that it is for.
    pub(super) requirements: Vec<(Requirement, Option<Location>)>,
    pub(super) names: CheckedNames,
}

pub enum Requirement {
    Privilege(Arc<Object>, Privilege),
    /// Any privilege on it.
    Sight(Arc<Object>),
    OnAccount(Privilege),
    /// To be able to grant this privilege on it.
    Grantor(Arc<Object>, Privilege),
    /// To be able to change a user, a role or a warehouse.
    Management(Arc<Object>),
    /// To be an administrator if this user or role is one.
    NotBelow(Arc<Object>),
    /// To be an administrator. The text names the action, for the error message.
    Admin(String),
    /// USAGE on the warehouse of this name, if there is one.
    Warehouse(String),
    /// To act for the role that is to own an object, since a view or a task gains its owner's rights.
    NewOwner(Id),
    /// That the user has been granted it, whatever role they have taken.
    Role(Arc<Object>),
}

struct Planner<'a> {
    context: &'a Context<'a>,
    objects: &'a Objects,
    requirements: Vec<(Requirement, Option<Location>)>,
    names: Vec<Path>,
}

/// For a name whose object must be of just the kind that the statement gives.
const EXACT_KIND: fn(ObjectKind) -> bool = |_| false;

pub fn plan<'s>(context: &Context, statement: &'s Statement) -> Plan<'s> {
    plan_with(context, |planner| planner.statement(statement))
}

/// For COPY FROM STDIN, which a protocol parses by itself.
pub fn plan_copy_in(context: &Context, table: &Name) -> Plan<'static> {
    plan_with(context, |planner| planner.table(table, Insert).map(Action::CopyIn))
}

fn plan_with<'s>(
    context: &Context,
    work: impl FnOnce(&mut Planner) -> Result<Action<'s>>,
) -> Plan<'s> {
    let objects = context.services.catalog.objects();
    let mut planner =
        Planner { context, objects: &objects, requirements: Vec::new(), names: Vec::new() };
    let action = work(&mut planner);
    let Planner { requirements, names, .. } = planner;
    Plan { action, requirements, names: CheckedNames::new(objects, names) }
}

/// The schema that a session enters by using a schema or a database.
pub fn schema_of(path: &Path) -> Option<SchemaName> {
    match path {
        Path::Database(database) => Some(SchemaName::new(database, SchemaName::PUBLIC)),
        Path::Schema(schema) => Some(schema.clone()),
        _ => None,
    }
}

impl<'a> Planner<'a> {
    fn statement<'s>(&mut self, statement: &'s Statement) -> Result<Action<'s>> {
        Ok(match statement {
            Statement::Begin => Action::Control(Control::Begin),
            Statement::Commit => Action::Control(Control::Commit),
            Statement::Rollback => Action::Control(Control::Rollback),
            Statement::DiscardTemporary => Action::Control(Control::DiscardTemporary),
            // Each of their statements is planned as it comes to run.
            Statement::Block(block) => Action::Control(Control::Block(block)),
            Statement::Immediate(operands) => Action::Control(Control::Immediate(operands)),
            Statement::Call(call) => self.call(call)?,

            Statement::Query(query) => Action::Query(query),
            Statement::Explain(explain) => {
                let subject = match &explain.subject {
                    Explained::Query(query) => ExplainSubject::Query(query),
                    Explained::Batch(query) => ExplainSubject::Batch(query),
                    Explained::DynamicTable(name) => {
                        self.need_on(ObjectKind::Table, name, Monitor)?;
                        ExplainSubject::DynamicTable(self.find(
                            ObjectKind::DynamicTable,
                            name,
                            ObjectKind::is_dynamic,
                        )?)
                    }
                };
                Action::Explain { subject, analyzes: explain.analyzes }
            }
            // These list only what the session may see.
            Statement::Show(show) => Action::Show(ShowTarget::Objects(show)),
            Statement::ShowVariables => Action::Show(ShowTarget::Variables),
            Statement::ShowParameters { like, of } => {
                let object = match of {
                    ParametersOf::Object(kind, name) => Some(self.seen(*kind, name, EXACT_KIND)?),
                    ParametersOf::Session | ParametersOf::Account => None,
                };
                Action::Show(ShowTarget::Parameters { like: like.as_deref(), of, object })
            }
            Statement::ShowRejectedRecords => Action::Show(ShowTarget::RejectedRecords),
            Statement::ShowParts(show) => {
                let table =
                    show.table.as_ref().map(|name| self.seen(ObjectKind::Table, name, is_relation));
                Action::Show(ShowTarget::Parts(show, table.transpose()?))
            }
            Statement::ShowDefinition(kind, name) => {
                let also_accepts = if is_relation(*kind) { is_relation } else { EXACT_KIND };
                Action::Show(ShowTarget::Definition(self.seen(*kind, name, also_accepts)?))
            }
            Statement::DescribeResult(query) => Action::Show(ShowTarget::Result(query)),
            Statement::Describe { kind, name } => {
                let also_accepts = if kind.is_none() { is_relation } else { EXACT_KIND };
                let object = self.seen(kind.unwrap_or(ObjectKind::Table), name, also_accepts)?;
                Action::Show(ShowTarget::Description(*kind, object))
            }

            Statement::UseDatabase(name) => self.use_schema(ObjectKind::Database, name)?,
            Statement::UseSchema(name) => self.use_schema(ObjectKind::Schema, name)?,
            Statement::UseWarehouse(name) => {
                self.need(Requirement::Warehouse(name.clone()), None);
                Action::UseWarehouse(name)
            }
            Statement::Set(assignments) => Action::Set(assignments),
            Statement::AlterAccount(parameters) => {
                self.need_admin("change the account's parameters");
                Action::AlterAccount(parameters)
            }

            Statement::Insert(insert) => self.insert(insert)?,
            Statement::InsertMany(insert) => self.insert_many(insert)?,
            Statement::Change(change) => self.change(change)?,
            Statement::Truncate { table, if_exists } => self.truncate(table, *if_exists)?,
            Statement::Copy(copy) => self.copy(copy)?,
            Statement::Unload(unload) => self.unload(unload)?,
            Statement::Staged(files, action) => self.staged(files, action)?,
            Statement::DropRejected(table) => Action::DropRejected(self.table(table, Delete)?),

            Statement::Analyze(name) => {
                self.need_on(ObjectKind::Table, name, Ownership)?;
                Action::Analyze(self.find(ObjectKind::Table, name, ObjectKind::has_rows)?)
            }
            Statement::RefreshDynamicTables { tables, if_exists } => {
                self.refresh_tables(tables, *if_exists)?
            }
            Statement::RefreshPipe { pipe, if_exists, retry } => {
                match self.need_on(ObjectKind::Pipe, pipe, Operate)? {
                    None if *if_exists => Action::Nothing { notice: None },
                    _ => Action::RefreshPipe {
                        pipe: self.find(ObjectKind::Pipe, pipe, EXACT_KIND)?,
                        retry: *retry,
                    },
                }
            }
            Statement::Execute(execute) => Action::ExecuteTask {
                root: self.object(execute.kind, &execute.name, Operate)?,
                execute,
            },

            Statement::Create(create) => self.create(create)?,
            Statement::Alter(alter) => self.alter(alter)?,
            Statement::Drop(drop) => self.drop(drop)?,
            Statement::Undrop { kind, name } => self.undrop(*kind, name)?,
            Statement::Index(index) => self.index(index)?,
            Statement::Access(access) => self.access(access)?,
        })
    }

    fn call<'s>(&mut self, call: &'s Call) -> Result<Action<'s>> {
        // A system procedure is told its objects in text, so it checks those as it runs.
        let procedure = match system_procedure(&call.procedure.to_string()) {
            Some(name) => Procedure::System(name),
            None => {
                let parameter_types = self.overload_of(call)?;
                let name = Name { parameter_types, ..call.procedure.clone() };
                Procedure::Stored(self.object(ObjectKind::Procedure, &name, Usage)?)
            }
        };
        if matches!(procedure, Procedure::System("system$backup")) {
            self.need_admin("make a backup");
        }
        Ok(Action::Control(Control::Call { procedure, call }))
    }

    /// The parameters' types of the procedure that a call means, if several have its name.
    fn overload_of(&self, call: &Call) -> Result<Option<Vec<ColumnType>>> {
        let (context, path) = (self.context, self.path(ObjectKind::Procedure, &call.procedure)?);
        if self.objects.overloads_seen(&path, context.temporaries)?.len() < 2 {
            return Ok(None);
        }
        let state = context.state();
        let (reader, environment) =
            (context.reader(&state), QueryEnvironment::new(context, &state));
        let binder = Binder::new(&reader, context.current(), &context.parameters)
            .with_environment(&environment);
        let bound = call
            .arguments
            .as_ref()
            .map(|query| binder.with_bare_locals().query(query))
            .transpose()?;
        let types = bound
            .iter()
            .flat_map(|bound| &bound.columns)
            .map(|column| column.column_type.arrow_type());
        let given = Vec::from_iter(call.names.iter().cloned().zip(types));
        Ok(Some(self.objects.procedure_for(&path, &given, context.temporaries)?.parameter_types()))
    }

    fn use_schema(&mut self, kind: ObjectKind, name: &Name) -> Result<Action<'static>> {
        let object = self.object(kind, name, Usage)?;
        Ok(Action::UseSchema(schema_of(&object.path).expect("it was found as one of those")))
    }

    fn refresh_tables(&mut self, names: &[Name], if_exists: bool) -> Result<Action<'static>> {
        let mut present = Vec::new();
        for name in names {
            let exists = self.need_on(ObjectKind::Table, name, Operate)?.is_some();
            present.extend((exists || !if_exists).then_some(name));
        }
        let table = |name| self.find(ObjectKind::DynamicTable, name, ObjectKind::is_dynamic);
        present.into_iter().map(table).collect::<Result<_>>().map(Action::RefreshTables)
    }

    fn need(&mut self, need: Requirement, location: Option<Location>) {
        self.requirements.push((need, location));
    }

    fn need_admin(&mut self, what: &str) {
        self.need(Requirement::Admin(what.to_owned()), None);
    }

    /// Requires a privilege on whatever has the name, if anything has.
    fn need_on(
        &mut self,
        kind: ObjectKind,
        name: &Name,
        privilege: Privilege,
    ) -> Result<Option<&'a Arc<Object>>> {
        let found = self.look_up(kind, name)?;
        self.requirements.extend(
            found.map(|object| (Requirement::Privilege(object.clone(), privilege), name.location)),
        );
        Ok(found)
    }

    /// Whatever has the name. The statement will act only if the name still stands for the same.
    fn look_up(&mut self, kind: ObjectKind, name: &Name) -> Result<Option<&'a Arc<Object>>> {
        let path = self.path(kind, name)?;
        let one_form = self.objects.check_one_form(&path, self.context.temporaries);
        one_form.map_err(|error| error.at(name.location))?;
        let objects = self.objects.holding(&path, self.context.temporaries)?;
        objects.check_unambiguous(&path).map_err(|error| error.at(name.location))?;
        let object = objects.get(&path);
        self.names.push(path);
        Ok(object)
    }

    fn path(&self, kind: ObjectKind, name: &Name) -> Result<Path> {
        Path::resolve(kind, name, self.context.current())
    }

    fn find(
        &self,
        kind: ObjectKind,
        name: &Name,
        also_accepts: fn(ObjectKind) -> bool,
    ) -> Result<Arc<Object>> {
        self.context.find_in(self.objects, kind, name, also_accepts).cloned()
    }

    /// An object of just this kind, on which the statement needs a privilege.
    fn object(
        &mut self,
        kind: ObjectKind,
        name: &Name,
        privilege: Privilege,
    ) -> Result<Arc<Object>> {
        self.need_on(kind, name, privilege)?;
        self.find(kind, name, EXACT_KIND)
    }

    fn table(&mut self, name: &Name, privilege: Privilege) -> Result<Arc<Object>> {
        self.object(ObjectKind::Table, name, privilege)
    }

    /// An object on which any privilege will do.
    fn seen(
        &mut self,
        kind: ObjectKind,
        name: &Name,
        also_accepts: fn(ObjectKind) -> bool,
    ) -> Result<Arc<Object>> {
        let found = self.look_up(kind, name)?;
        self.requirements
            .extend(found.map(|object| (Requirement::Sight(object.clone()), name.location)));
        self.find(kind, name, also_accepts)
    }
}
