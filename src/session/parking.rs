//! Between statements an open transaction is parked with the engine under a token that only its
//! session knows. So it can go on in a later HTTP request, and be rolled back if none comes.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tidewell_sql::statement::Limit;

use super::Session;
use crate::clock::micros;
use crate::error::{Code, Error, Result};
use crate::storage::Id;
use crate::writing::Transaction;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// A user, and a token of theirs.
type Ticket = (Id, String);

/// Each with its deadline on the steady clock.
#[derive(Default)]
pub struct Parked(Mutex<BTreeMap<Ticket, (Transaction, u64)>>);

impl Parked {
    pub fn roll_back_abandoned(&self, now: u64) {
        let abandoned: Vec<_> =
            self.0.lock().extract_if(.., |_, (_, deadline)| *deadline <= now).collect();
        if !abandoned.is_empty() {
            tracing::warn!("rolled back {} abandoned transactions", abandoned.len());
        }
    }

    fn take(&self, ticket: &Ticket) -> Option<Transaction> {
        self.0.lock().remove(ticket).map(|(transaction, _)| transaction)
    }
}

pub(super) fn rolled_back() -> Error {
    Error::new(
        Code::InTransaction,
        "the transaction was rolled back, after a conflict, a restart or its TRANSACTION_TIMEOUT",
    )
    .with_hint("run ROLLBACK, and start again".to_owned())
}

impl Session {
    fn ticket(&self) -> Option<Ticket> {
        Some((self.identity.user, self.memory.transaction.clone()?))
    }

    pub(super) fn unpark(&self) -> Result<Transaction> {
        self.ticket().and_then(|ticket| self.services.parked.take(&ticket)).ok_or_else(rolled_back)
    }

    pub(super) fn park(&self, transaction: Transaction) {
        let timeout = self.memory.limit(Limit::TransactionTimeout).unwrap_or(DEFAULT_TIMEOUT);
        // A driver opens one for any query, and its connection's end is noticed.
        let deadline = match self.connection.is_some() && transaction.is_untouched() {
            true => u64::MAX,
            false => self.services.catalog.store.clock.steady().saturating_add(micros(timeout)),
        };
        self.services
            .parked
            .0
            .lock()
            .extend(self.ticket().map(|ticket| (ticket, (transaction, deadline))));
    }

    /// Rolls back the open transaction, if there is one.
    pub(crate) fn abandon(&mut self) {
        drop(self.unpark());
        self.memory.transaction = None;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon();
    }
}
