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

/// A user, and a token of theirs.
pub type Ticket = (Id, String);

#[derive(Default)]
pub struct Parked(Mutex<Lot>);

#[derive(Default)]
struct Lot {
    waiting: BTreeMap<Ticket, Waiting>,
    /// These stay while a statement runs. Dropping the sender ends the hold.
    holders: BTreeMap<Ticket, (IpAddr, oneshot::Sender<()>)>,
}

/// Its times are on the steady clock.
struct Waiting {
    transaction: Transaction,
    deadline: u64,
    /// It is rolled back at this time too, unless its client has come to hold it.
    hold_by: Option<u64>,
    /// That of the client which used it last.
    pass: Option<Arc<Pass>>,
}

/// Dropping it rolls back the transaction, if that is still open.
pub struct Hold {
    parked: Arc<Parked>,
    ticket: Ticket,
    released: oneshot::Receiver<()>,
}

impl Waiting {
    fn is_revoked(&self) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.has_ended())
    }
}

impl Parked {
    pub fn roll_back_abandoned(&self, now: u64) {
        let is_abandoned = |own: &Waiting| {
            own.deadline <= now || own.hold_by.is_some_and(|time| time <= now) || own.is_revoked()
        };
        let mut lot = self.0.lock();
        let abandoned: Vec<_> = lot.waiting.extract_if(.., |_, own| is_abandoned(own)).collect();
        abandoned.iter().for_each(|(ticket, _)| drop(lot.holders.remove(ticket)));
        drop(lot);
        if !abandoned.is_empty() {
            tracing::warn!("rolled back {} abandoned transactions", abandoned.len());
        }
    }

    /// It is rolled back at `deadline`, on the steady clock, or when `pass` ends.
    pub fn park(
        &self,
        ticket: Ticket,
        transaction: Transaction,
        deadline: u64,
        pass: Option<Arc<Pass>>,
    ) {
        self.0
            .lock()
            .waiting
            .insert(ticket, Waiting { transaction, deadline, hold_by: None, pass });
    }

    /// Has a transaction rolled back soon, unless its client holds it or comes to.
    pub fn expect_hold(&self, ticket: &Ticket, now: u64) {
        let mut lot = self.0.lock();
        let is_held = lot.holders.contains_key(ticket);
        if let Some(waiting) = lot.waiting.get_mut(ticket).filter(|_| !is_held) {
            waiting.hold_by = Some(now + micros(HOLD_PATIENCE));
        }
    }

    pub fn take(&self, ticket: &Ticket) -> Option<Transaction> {
        let waiting = self.0.lock().waiting.remove(ticket);
        waiting.filter(|own| !own.is_revoked()).map(|own| own.transaction)
    }
}

impl Engine {
    /// A transaction that cannot be held is left to its timeout.
    pub(crate) fn hold_transaction(&self, ticket: Ticket, address: IpAddr) -> Result<Hold> {
        let mut lot = self.services.parked.0.lock();
        if let Some(waiting) = lot.waiting.get_mut(&ticket) {
            waiting.hold_by = None;
        }
        let holders = lot.holders.iter();
        let count =
            holders.filter(|(own, (from, _))| (own.0, *from) == (ticket.0, address)).count();
        if lot.holders.contains_key(&ticket) {
            return Err(Error::new(Code::InUse, "the transaction is held already"));
        } else if count >= MAX_HOLDS {
            let fact =
                format!("this user holds {MAX_HOLDS} transactions from this address already");
            return Err(Error::new(Code::TooManyConnections, fact));
        }
        let (holder, released) = oneshot::channel();
        lot.holders.insert(ticket.clone(), (address, holder));
        Ok(Hold { parked: self.services.parked.clone(), ticket, released })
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
        self.parked.0.lock().holders.remove(&self.ticket);
        drop(self.parked.take(&self.ticket));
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
