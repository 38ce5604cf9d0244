//! BEGIN, COMMIT and ROLLBACK, and the transaction that every other statement runs in.

use parking_lot::{MappedMutexGuard, MutexGuard};
use tidewell_sql::statement::Statement;

use super::parking::rolled_back;
use super::{Response, Session};
use crate::error::{Code, Error, Result, contain_panic};
use crate::storage::Timestamp;
use crate::writing::Transaction;

impl Session {
    /// The transaction of the statement that is running.
    pub(super) fn transaction(&self) -> MappedMutexGuard<'_, Transaction> {
        MutexGuard::map(self.transaction.lock(), |slot| {
            slot.get_or_insert_with(|| self.services.writing.begin())
        })
    }

    pub(super) fn transacted(&mut self, statement: Statement) -> Result<Response> {
        let is_open = self.memory.transaction.is_some();
        if let Some(nested) = self.borrowed
            && let Some(outcome) = self.as_borrower(&statement, nested)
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
            Statement::Block(block) => self.anonymous_block(&block),
            Statement::Call(call) => self.call(&call),
            Statement::Immediate(operands) => self.execute_immediate(&operands),
            // As in Snowflake, a definition is never part of a transaction.
            statement if is_open && statement.defines() => {
                self.unpark().and_then(|open| {
                    self.memory.transaction = None;
                    open.commit()
                })?;
                Ok(self
                    .transacted(statement)?
                    .noting(["the open transaction was committed first".to_owned()]))
            }
            Statement::RefreshDynamicTables { .. } | Statement::RefreshPipe { .. } if is_open => {
                Err(Error::new(Code::InTransaction, "REFRESH cannot be part of a transaction"))
            }
            statement => self.in_transaction(|session| session.statement(statement)),
        }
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
        open?.commit()
    }

    /// Runs `work` in the open transaction, or else in one of its own.
    pub(super) fn in_transaction(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Response>,
    ) -> Result<Response> {
        if self.memory.transaction.is_some() {
            self.within(self.unpark()?, work)
        } else {
            self.alone(work)
        }
    }

    /// The same for what only reads, which must still work in the handler of a conflict.
    pub(super) fn reading(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Response>,
    ) -> Result<Response> {
        match self.unpark() {
            Ok(open) => self.within(open, work),
            Err(_) => self.alone(work),
        }
    }

    fn alone(&mut self, work: impl FnOnce(&mut Self) -> Result<Response>) -> Result<Response> {
        let outcome = contain_panic(|| work(self));
        let (transaction, response) = (self.transaction.get_mut().take(), outcome?);
        match transaction.filter(|_| response.rows_affected.is_some()) {
            Some(transaction) => Ok(Response { timestamp: transaction.commit()?, ..response }),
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
