//! Between statements an open transaction is parked with the engine under a token that only its
//! session knows. So it can go on in a later HTTP request, and be rolled back if none comes.
//!
//! A client that may vanish, such as a browser's tab, also holds its transaction by a request that stays
//! open. The end of that request says at once that the client has gone, and needs no timer of the client's.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewell_storage::Id;
use tidewell_storage::clock::micros;
use tidewell_types::{Code, Error, Result};
use tokio::sync::oneshot;

use super::{Engine, Pass};
use crate::writing::Transaction;

/// How long a client that said it would hold its transaction has to do so.
const HOLD_PATIENCE: Duration = Duration::from_secs(10);
/// For one user at one address. A browser has six connections for all its tabs, and needs some for COMMIT.
const MAX_HOLDS: usize = 4;

/// A transaction's user and token.
pub type TransactionKey = (Id, String);

#[derive(Default)]
pub struct ParkedTransactions(Mutex<ParkedState>);

#[derive(Default)]
struct ParkedState {
    waiting: BTreeMap<TransactionKey, IdleTransaction>,
    /// These stay while a statement runs. Dropping the sender ends the hold.
    holders: BTreeMap<TransactionKey, (IpAddr, oneshot::Sender<()>)>,
}

/// Its times are on the steady clock.
struct IdleTransaction {
    transaction: Transaction,
    deadline: u64,
    /// It is rolled back at this time too, unless its client has come to hold it.
    hold_by: Option<u64>,
    /// The pass of the client that used it last.
    pass: Option<Arc<Pass>>,
}

/// Dropping it rolls back the transaction, if that is still open.
pub struct Hold {
    parked: Arc<ParkedTransactions>,
    key: TransactionKey,
    released: oneshot::Receiver<()>,
}

impl IdleTransaction {
    fn is_revoked(&self) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.has_ended())
    }
}

impl ParkedTransactions {
    pub fn roll_back_abandoned(&self, now: u64) {
        let is_abandoned = |idle: &IdleTransaction| {
            idle.deadline <= now
                || idle.hold_by.is_some_and(|time| time <= now)
                || idle.is_revoked()
        };
        let mut state = self.0.lock();
        let abandoned: Vec<_> =
            state.waiting.extract_if(.., |_, idle| is_abandoned(idle)).collect();
        abandoned.iter().for_each(|(key, _)| drop(state.holders.remove(key)));
        drop(state);
        if !abandoned.is_empty() {
            tracing::warn!("rolled back {} abandoned transactions", abandoned.len());
        }
    }

    /// It is rolled back at `deadline`, on the steady clock, or when `pass` ends.
    pub fn park(
        &self,
        key: TransactionKey,
        transaction: Transaction,
        deadline: u64,
        pass: Option<Arc<Pass>>,
    ) {
        self.0
            .lock()
            .waiting
            .insert(key, IdleTransaction { transaction, deadline, hold_by: None, pass });
    }

    /// Has a transaction rolled back soon, unless its client holds it or comes to.
    pub fn expect_hold(&self, key: &TransactionKey, now: u64) {
        let mut state = self.0.lock();
        let is_held = state.holders.contains_key(key);
        if let Some(waiting) = state.waiting.get_mut(key).filter(|_| !is_held) {
            waiting.hold_by = Some(now + micros(HOLD_PATIENCE));
        }
    }

    pub fn take(&self, key: &TransactionKey) -> Option<Transaction> {
        let waiting = self.0.lock().waiting.remove(key);
        waiting.filter(|idle| !idle.is_revoked()).map(|idle| idle.transaction)
    }
}

impl Engine {
    /// A transaction that cannot be held is left to its timeout.
    pub(crate) fn hold_transaction(&self, key: TransactionKey, address: IpAddr) -> Result<Hold> {
        let mut state = self.services.parked.0.lock();
        if let Some(waiting) = state.waiting.get_mut(&key) {
            waiting.hold_by = None;
        }
        let holders = state.holders.iter();
        let count = holders.filter(|(held, (from, _))| (held.0, *from) == (key.0, address)).count();
        if state.holders.contains_key(&key) {
            return Err(Error::new(Code::InUse, "the transaction is held already"));
        } else if count >= MAX_HOLDS {
            let fact =
                format!("this user holds {MAX_HOLDS} transactions from this address already");
            return Err(Error::new(Code::TooManyConnections, fact));
        }
        let (holder, released) = oneshot::channel();
        state.holders.insert(key.clone(), (address, holder));
        Ok(Hold { parked: self.services.parked.clone(), key, released })
    }
}

impl Hold {
    /// Waits until the server has rolled the transaction back by itself.
    pub async fn released(&mut self) {
        let _ = (&mut self.released).await;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.parked.0.lock().holders.remove(&self.key);
        drop(self.parked.take(&self.key));
    }
}

pub fn rolled_back() -> Error {
    Error::new(
        Code::InTransaction,
        "the transaction was rolled back, after a conflict, a restart, its TRANSACTION_TIMEOUT \
         or the loss of its client",
    )
    .with_hint("run ROLLBACK, and start again".to_owned())
}
