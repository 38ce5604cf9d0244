//! For a protocol that learns of a statement before it runs it.

use arrow::array::RecordBatch;
use tidewell_sql::ParameterType;
use tidewell_sql::binder::Binder;
use tidewell_sql::parse::{Parameter, Parsed, Script};
use tidewell_sql::statement::{ObjectKind, Privilege, Returns, Statement};
use tidewell_storage::HiddenColumns;
use tidewell_types::{Column, ColumnType, Error, Name, Result, contain_panic};

use super::dml::{checked, target};
use super::{Response, Session};
use crate::catalog::{CatalogSnapshot, Definition, Path};

/// Takes the columns that are wanted, and gives the next rows for them, if there are any.
pub type Supplier<'a> = &'a mut dyn FnMut(&[Column]) -> Result<Option<RecordBatch>>;

impl Session {
    /// One statement, which is several if it has `->>`.
    pub(crate) fn parse(&self, text: &str, parameters: &[Parameter]) -> Result<Vec<Parsed>> {
        Script::new(text, parameters).map(|tokens| self.parsed(tokens?)).collect()
    }

    /// Gives the response of the last.
    pub(crate) fn run_parsed(&mut self, statements: Vec<Parsed>) -> Result<Response> {
        statements.into_iter().try_fold(self.done(), |earlier, parsed| {
            let start = parsed.start;
            earlier
                .drain()
                .and_then(|_| contain_panic(|| self.journaled(parsed)))
                .map_err(|error| error.at(start))
        })
    }

    /// Binds a statement and runs nothing. That settles the types of its parameters, and gives its columns
    /// if those can be known so.
    pub(crate) fn outline(
        &self,
        statement: &Statement,
        parameters: &[ParameterType],
    ) -> Result<Option<Vec<Column>>> {
        self.authorize(statement)?;
        let state = &self.state();
        let (reader, environment) = (self.reader(state), self.environment(state).dry());
        let binder = Binder::new(&reader, self.current())
            .with_environment(&environment)
            .with_parameters(parameters);
        let table = |name, columns| {
            target(&*self.require(ObjectKind::Table, name, |_| false)?, columns, state)
        };
        let _ = match statement {
            Statement::Query(query) => return Ok(Some(binder.query(query)?.columns)),
            Statement::Call(call) => {
                call.arguments.as_ref().map(|arguments| binder.query(arguments)).transpose()?;
                return self.returned_by(&call.procedure, &call.column, state);
            }
            Statement::Insert(insert) => {
                let target = table(&insert.table, &insert.columns)?;
                binder.insert(&target.table, &target.positions, &insert.source)
            }
            Statement::Change(change) => binder.change(&table(&change.table, &[])?.table, change),
            _ => return Ok(None),
        }?;
        Ok(Some(Vec::new()))
    }

    fn returned_by(
        &self,
        procedure: &Name,
        column: &str,
        state: &CatalogSnapshot,
    ) -> Result<Option<Vec<Column>>> {
        let one =
            |column_type| vec![Column { name: column.to_owned(), column_type, nullable: true }];
        let object =
            state.objects.get(&Path::resolve(ObjectKind::Procedure, procedure, self.current())?);
        Ok(match object.map(|object| &object.definition) {
            Some(Definition::Procedure(procedure)) => match &procedure.returns {
                Returns::Value(column_type) => Some(one(*column_type)),
                Returns::Table(columns) => Some(columns.clone()).filter(|own| !own.is_empty()),
            },
            _ => Some(one(ColumnType::TEXT)),
        })
    }

    /// Adds all the rows that a client sends, or none.
    pub(crate) fn copy_in(
        &mut self,
        table: &Name,
        columns: &[Name],
        next: Supplier,
    ) -> Result<Response> {
        let load = |session: &mut Self| {
            let (state, store) = (session.state(), &session.services.catalog.store);
            let table = session.require(ObjectKind::Table, table, |_| false)?;
            session.rights(&state.objects).require(&table, Privilege::Insert)?;
            let target = target(&table, columns, &state)?;
            let (wanted, mut writer) = (
                Vec::from_iter(target.columns().cloned()),
                store.writer(&target.layout, HiddenColumns::NONE),
            );
            while let Some(batch) = session.activity.check().and_then(|()| next(&wanted))? {
                writer.push(checked(target.widen(&batch, store)?, &target.table.columns)?)?;
            }
            Ok::<_, Error>(session.done().affecting(session.write(&target, writer.finish()?)?))
        };
        self.recorded((&format!("COPY {table} FROM STDIN"), "COPY".to_owned()), |session| {
            session.in_transaction(load)
        })
    }

    /// Another session of the same user, role and schema.
    pub(crate) fn fork(&self) -> Self {
        let mut other = self.engine().session();
        (other.identity, other.memory, other.activity) =
            (self.identity, self.memory.clone(), self.activity.clone());
        other.memory.transaction = None;
        other
    }
}
