//! BEGIN, COMMIT and ROLLBACK, and the transaction that every other statement runs in.
//!
//! Between statements an open transaction is parked with the engine under a token that only its
//! session knows. So it can go on in a later HTTP request, and be rolled back if none comes.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tidewell_sql::statement::{Limit, Statement};

use super::{Response, Session};
use crate::clock::micros;
use crate::error::{Code, Error, Result, contain_panic};
use crate::writing::Transaction;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// Each with its deadline on the steady clock.
#[derive(Default)]
pub struct Parked(Mutex<BTreeMap<String, (Transaction, u64)>>);

impl Parked {
    pub fn roll_back_abandoned(&self, now: u64) {
        let abandoned: Vec<_> =
            self.0.lock().extract_if(.., |_, (_, deadline)| *deadline <= now).collect();
        if !abandoned.is_empty() {
            tracing::warn!("rolled back {} abandoned transactions", abandoned.len());
        }
    }

    fn take(&self, token: &str) -> Option<Transaction> {
        self.0.lock().remove(token).map(|(transaction, _)| transaction)
    }
}

fn rolled_back() -> Error {
    Error::new(
        Code::InTransaction,
        "the transaction was rolled back, after a conflict, a restart or its TRANSACTION_TIMEOUT",
    )
    .with_hint("run ROLLBACK, and start again".to_owned())
}

impl Session {
    /// The transaction of the statement that is running.
    pub(super) fn transaction(&self) -> MappedMutexGuard<'_, Transaction> {
        MutexGuard::map(self.transaction.lock(), |slot| {
            slot.get_or_insert_with(|| self.services.writing.begin())
        })
    }

    pub(super) fn transacted(&mut self, statement: Statement) -> Result<Response> {
        let open = self.memory.transaction.as_ref().map(|token| self.services.parked.take(token));
        match (statement, open) {
            (Statement::Rollback | Statement::Commit, None) => {
                Ok(self.done().noting(["no transaction is open".to_owned()]))
            }
            (Statement::Rollback, Some(_)) => {
                self.memory.transaction = None;
                Ok(self.done())
            }
            (Statement::Commit, Some(open)) => {
                self.memory.transaction = None;
                Ok(Response::done(open.ok_or_else(rolled_back)?.commit()?))
            }
            (_, Some(None)) => Err(rolled_back()),
            (Statement::Begin, open) => {
                let notice = open.is_some().then(|| "a transaction is open already".to_owned());
                self.memory
                    .transaction
                    .get_or_insert_with(|| format!("{:032x}", rand::random::<u128>()));
                self.park(open.flatten().unwrap_or_else(|| self.services.writing.begin()));
                Ok(self.done().noting(notice))
            }
            (statement, None) => self.alone(statement),
            // As in Snowflake, a definition is never part of a transaction.
            (
                statement @ (Statement::Create(_)
                | Statement::Alter(_)
                | Statement::Drop(_)
                | Statement::Undrop { .. }),
                Some(Some(open)),
            ) => {
                self.memory.transaction = None;
                open.commit()?;
                Ok(self
                    .alone(statement)?
                    .noting(["the open transaction was committed first".to_owned()]))
            }
            (statement, Some(Some(open))) => self.within(open, statement),
        }
    }

    fn alone(&mut self, statement: Statement) -> Result<Response> {
        let outcome = contain_panic(|| self.statement(statement));
        let (transaction, response) = (self.transaction.get_mut().take(), outcome?);
        match transaction.filter(|_| response.rows_affected.is_some()) {
            Some(transaction) => Ok(Response { timestamp: transaction.commit()?, ..response }),
            None => Ok(response),
        }
    }

    /// A statement that fails is undone by itself, but a conflict ends the whole transaction.
    fn within(&mut self, open: Transaction, statement: Statement) -> Result<Response> {
        *self.transaction.get_mut() = Some(open);
        let outcome = match statement {
            Statement::RefreshDynamicTables { .. } | Statement::RefreshPipe { .. } => {
                Err(Error::new(Code::InTransaction, "REFRESH cannot be part of a transaction"))
            }
            statement => contain_panic(|| self.statement(statement)),
        };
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

    fn park(&self, transaction: Transaction) {
        let timeout = self.memory.limit(Limit::TransactionTimeout).unwrap_or(DEFAULT_TIMEOUT);
        let deadline = self.services.catalog.store.clock.steady().saturating_add(micros(timeout));
        self.services
            .parked
            .0
            .lock()
            .extend(self.memory.transaction.clone().map(|token| (token, (transaction, deadline))));
    }

    /// Rolls back the open transaction, if there is one.
    pub(crate) fn abandon(&mut self) {
        drop(self.memory.transaction.take().map(|token| self.services.parked.take(&token)));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon();
    }
}
