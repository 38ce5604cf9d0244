//! A transaction as PostgreSQL's clients expect one: after a failure it can only be rolled back, and it
//! stays open across a definition, though that is never a part of it.

use pgwire::messages::response::TransactionStatus;
use tidewell_types::{Code, Error, Result};

use super::connection::Connection;
use crate::response::Response;
use crate::session::Session;

#[derive(Default)]
pub struct Transaction(Option<OpenTransaction>);

#[derive(Default)]
struct OpenTransaction {
    has_failed: bool,
    is_read_only: bool,
    has_uncommitted_rows: bool,
    has_committed_definitions: bool,
    /// How many statements have changed something.
    changes: u64,
    savepoints: Vec<Savepoint>,
}

/// A savepoint records how many statements had written, and how many settings had changed.
struct Savepoint {
    name: String,
    changes: u64,
    settings: usize,
}

impl Transaction {
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub fn status(&self) -> TransactionStatus {
        match &self.0 {
            None => TransactionStatus::Idle,
            Some(OpenTransaction { has_failed: true, .. }) => TransactionStatus::Error,
            Some(_) => TransactionStatus::Transaction,
        }
    }

    pub fn fail(&mut self) {
        self.0.iter_mut().for_each(|open| open.has_failed = true);
    }

    pub fn check_usable(&self) -> Result<()> {
        match self.status() {
            TransactionStatus::Error => Err(Error::new(
                Code::FailedTransaction,
                "a statement of this transaction has failed",
            )
            .with_hint("run ROLLBACK".to_owned())),
            _ => Ok(()),
        }
    }

    pub fn is_read_only(&self) -> Option<bool> {
        self.0.as_ref().map(|open| open.is_read_only)
    }

    pub fn set_read_only(&mut self, is_read_only: Option<bool>) {
        self.0
            .iter_mut()
            .for_each(|open| open.is_read_only = is_read_only.unwrap_or(open.is_read_only));
    }

    /// Runs a statement that changes something. A definition or a refresh `is_outside` any transaction.
    pub fn run_write(
        &mut self,
        session: &mut Session,
        is_outside: bool,
        is_read_only_by_default: bool,
        work: impl FnOnce(&mut Session) -> Result<Response>,
    ) -> Result<Response> {
        if self.is_read_only().unwrap_or(is_read_only_by_default) {
            return Err(Error::new(Code::ReadOnly, "the transaction is READ ONLY"));
        }
        let Some(open) = &mut self.0 else { return work(session) };
        if is_outside && !open.has_uncommitted_rows {
            session.abandon();
        }
        let outcome = work(session);
        open.changes += u64::from(outcome.is_ok());
        if session.client.state.transaction.is_none() {
            (open.has_uncommitted_rows, open.has_committed_definitions) = (false, true);
            session.begin()?;
        } else {
            // A block that fails may have run some of its statements.
            open.has_uncommitted_rows = true;
        }
        outcome
    }
    /// A block that fails keeps what its earlier statements did.
    pub fn note_partial_change(&mut self) {
        self.0.iter_mut().for_each(|open| open.changes += 1);
    }

    fn open(&mut self) -> Result<&mut OpenTransaction> {
        self.0
            .as_mut()
            .ok_or_else(|| Error::new(Code::InTransaction, "a savepoint needs a transaction"))
    }

    fn find(&mut self, name: &str) -> Result<(&mut OpenTransaction, usize)> {
        let open = self.open()?;
        let index = open.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        Ok((
            open,
            index.ok_or_else(|| {
                Error::new(Code::UndefinedObject, format!("savepoint {name} does not exist"))
            })?,
        ))
    }

    pub fn save(&mut self, name: &str, settings: usize) -> Result<()> {
        let open = self.open()?;
        open.savepoints.push(Savepoint { name: name.to_owned(), changes: open.changes, settings });
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.find(name).map(|(open, index)| open.savepoints.truncate(index))
    }

    /// A failed statement undoes itself, so only settings are left to undo. Returns how many changes to settings stay.
    pub fn roll_back_to(&mut self, name: &str) -> Result<usize> {
        let (open, index) = self.find(name)?;
        if open.savepoints[index].changes != open.changes {
            return Err(Error::new(
                Code::Unsupported,
                "ROLLBACK TO cannot undo a statement that has succeeded, or a part of a block",
            )
            .with_hint("roll back the whole transaction".to_owned()));
        }
        open.savepoints.truncate(index + 1);
        open.has_failed = false;
        Ok(open.savepoints[index].settings)
    }
}

impl Connection {
    pub(super) fn begin(&mut self, is_read_only: Option<bool>) -> Result<()> {
        if self.transaction.is_open() {
            return self.tell(&["a transaction is open already".to_owned()]);
        }
        self.session.begin()?;
        self.transaction.0 = Some(OpenTransaction {
            is_read_only: is_read_only.unwrap_or(self.settings.is_read_only()),
            ..OpenTransaction::default()
        });
        Ok(())
    }

    /// Returns the command tag for what it did.
    pub(super) fn end_transaction(&mut self, commits: bool) -> Result<&'static str> {
        let open = self.transaction.0.take();
        let commits = commits && open.as_ref().is_none_or(|open| !open.has_failed);
        match open {
            None => self.tell(&["no transaction is open".to_owned()])?,
            Some(OpenTransaction { has_uncommitted_rows: true, .. }) if commits => {
                if let Err(error) = self.session.execute("COMMIT") {
                    self.session.abandon();
                    return self.roll_back_settings(0).and(Err(error));
                }
            }
            Some(OpenTransaction { has_committed_definitions: true, .. }) if !commits => self
                .tell(&[
                    "its definitions, and all before them, had been committed and stay".to_owned()
                ])?,
            Some(_) => {}
        }
        self.session.abandon();
        match commits {
            true => self.commit_settings().map(|()| "COMMIT"),
            false => self.roll_back_settings(0).map(|()| "ROLLBACK"),
        }
    }
}
