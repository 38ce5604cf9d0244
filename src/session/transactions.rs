//! BEGIN, COMMIT and ROLLBACK, and the transaction that every other statement runs in.

use std::sync::Arc;

use parking_lot::{MappedMutexGuard, MutexGuard};
use tidewell_sql::statement::Statement;
use tidewell_storage::Timestamp;
use tidewell_types::{Code, Error, Result, contain_panic};

use super::parking::rolled_back;
use super::{Response, Session};
use crate::catalog::Objects;
use crate::writing::Transaction;

const DEADLOCK_RETRIES: u32 = 10;

impl Session {
    /// The transaction of the statement that is running.
    pub(super) fn transaction(&self) -> MappedMutexGuard<'_, Transaction> {
        MutexGuard::map(self.transaction.lock(), |slot| {
            slot.get_or_insert_with(|| self.services.writing.begin())
        })
    }

    pub(super) fn transacted(&mut self, statement: &Statement) -> Result<Response> {
        let is_open = self.memory.transaction.is_some();
        if let Some(nested) = self.borrowed
            && let Some(outcome) = self.as_borrower(statement, nested)
        {
            return outcome.map(|()| self.done());
        }
        match statement {
            Statement::Rollback | Statement::Commit if !is_open => {
                Ok(self.done().noting(["no transaction is open".to_owned()]))
            }
            Statement::Rollback => {
                self.abandon();
                Ok(self.done())
            }
            Statement::Commit => self.commit().map(Response::done),
            Statement::Begin => self.begin().map(|()| {
                self.done().noting(is_open.then(|| "a transaction is open already".to_owned()))
            }),
            Statement::Block(block) => self.anonymous_block(block),
            Statement::Call(call) => self.call(call),
            Statement::Immediate(operands) => self.execute_immediate(operands),
            // As in Snowflake, a definition is never part of a transaction.
            statement if is_open && statement.defines() => {
                self.unpark().and_then(|open| {
                    self.memory.transaction = None;
                    open.commit(&|| self.activity.check())
                })?;
                Ok(self
                    .transacted(statement)?
                    .noting(["the open transaction was committed first".to_owned()]))
            }
            Statement::RefreshDynamicTables { .. } | Statement::RefreshPipe { .. } if is_open => {
                Err(Error::new(Code::InTransaction, "REFRESH cannot be part of a transaction"))
            }
            statement if is_open => {
                self.within(self.unpark()?, |session| session.statement(statement))
            }
            statement => self.autocommitted(statement),
        }
    }

    /// A statement that is its own transaction has done nothing when it loses a race, so it runs again, on
    /// what its names have come to mean.
    fn autocommitted(&mut self, statement: &Statement) -> Result<Response> {
        let changes_rows = matches!(
            statement,
            Statement::Insert(_)
                | Statement::InsertMany(_)
                | Statement::Change(_)
                | Statement::Truncate { .. }
        );
        let may_repeat =
            changes_rows || statement.defines() || matches!(statement, Statement::Copy(_));
        let mut deadlocks = 0;
        loop {
            let error = match self.alone(statement.writes(), |session| session.statement(statement))
            {
                Err(error) if may_repeat && error.code() == Code::Conflict => error,
                outcome => return outcome,
            };
            match self.authorized_in() {
                Some(objects) if self.was_overtaken(&error, &objects) => {}
                Some(_) if changes_rows && deadlocks < DEADLOCK_RETRIES => deadlocks += 1,
                _ => return Err(error),
            }
            self.activity.check()?;
            self.notices.get_mut().clear();
            *self.authorized.get_mut() = Some(self.authorize(statement)?);
        }
    }

    /// Whether an error can come from a change of definitions since they were `then`.
    pub(super) fn was_overtaken(&self, error: &Error, then: &Arc<Objects>) -> bool {
        error.code() == Code::Conflict && !Arc::ptr_eq(then, &self.services.catalog.objects())
    }

    /// Only the owner of a transaction ends it. A borrower's BEGIN and COMMIT are a part of it, and its
    /// ROLLBACK makes the owner's next statement fail.
    fn as_borrower(&mut self, statement: &Statement, nested: usize) -> Option<Result<()>> {
        let refusal = |what: &str| {
            let message = format!("{what} would end a transaction that the caller began");
            Some(Err(Error::new(Code::InTransaction, message)))
        };
        self.borrowed = Some(match statement {
            Statement::Begin => nested + 1,
            Statement::Commit if nested == 0 => return refusal("COMMIT"),
            Statement::Commit => nested - 1,
            Statement::Rollback => {
                drop(self.unpark());
                0
            }
            _ if statement.defines() => return refusal("CREATE, ALTER, DROP or GRANT"),
            _ => return None,
        });
        Some(Ok(()))
    }
    pub(crate) fn begin(&mut self) -> Result<()> {
        let open = if self.memory.transaction.is_some() {
            self.unpark()?
        } else {
            self.services.writing.begin()
        };
        self.memory.transaction.get_or_insert_with(|| format!("{:032x}", rand::random::<u128>()));
        self.park(open);
        Ok(())
    }

    pub(super) fn commit(&mut self) -> Result<Timestamp> {
        let open = self.unpark();
        self.memory.transaction = None;
        open?.commit(&|| self.activity.check())
    }

    /// Runs `work`, which writes, in the open transaction, or else in one of its own.
    pub(super) fn in_transaction(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Response>,
    ) -> Result<Response> {
        if self.memory.transaction.is_some() {
            self.within(self.unpark()?, work)
        } else {
            self.alone(true, work)
        }
    }

    /// The same for what only reads, which must still work in the handler of a conflict.
    pub(super) fn reading(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Response>,
    ) -> Result<Response> {
        match self.unpark() {
            Ok(open) => self.within(open, work),
            Err(_) => self.alone(false, work),
        }
    }

    fn alone(
        &mut self,
        writes: bool,
        work: impl FnOnce(&mut Self) -> Result<Response>,
    ) -> Result<Response> {
        let outcome = contain_panic(|| work(self));
        let (transaction, response) = (self.transaction.get_mut().take(), outcome?);
        match transaction.filter(|_| writes) {
            Some(transaction) => Ok(Response {
                timestamp: transaction.commit(&|| self.activity.check())?,
                ..response
            }),
            None => Ok(response),
        }
    }

    /// A statement that fails is undone by itself, but a conflict ends the whole transaction.
    fn within(
        &mut self,
        open: Transaction,
        work: impl FnOnce(&mut Self) -> Result<Response>,
    ) -> Result<Response> {
        *self.transaction.get_mut() = Some(open);
        let outcome = contain_panic(|| work(self));
        let mut open = self.transaction.get_mut().take().ok_or_else(rolled_back)?;
        match outcome {
            Err(error) if error.code() == Code::Conflict => Err(error.with_hint(
                "the transaction was rolled back; run ROLLBACK, and try it again".to_owned(),
            )),
            outcome => {
                open.end_statement(outcome.is_ok())?;
                self.park(open);
                outcome
            }
        }
    }

    /// Runs statements that must end any transaction which they begin.
    pub(super) fn balanced<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.memory.transaction.clone();
        let outer = std::mem::replace(&mut self.borrowed, before.as_ref().map(|_| 0));
        let outcome = contain_panic(|| work(self));
        self.borrowed = outer;
        if self.memory.transaction.is_none() || self.memory.transaction == before {
            return outcome;
        }
        self.abandon();
        outcome.and(Err(Error::new(
            Code::InTransaction,
            "a transaction was begun and left open, and has been rolled back",
        )
        .with_hint("end it with COMMIT".to_owned())))
    }
}
