//! A client cancels over a second connection, with the key that its first was given.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidewell_storage::activity::Activity;

/// What a client sends to cancel a connection's statement.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// The protocol's process id, which is random here.
    pub process: i32,
    pub secret: i32,
}

#[derive(Default)]
pub struct Cancellers(Mutex<HashMap<Key, Weak<Canceller>>>);

pub struct Canceller {
    running: Mutex<Option<Arc<Activity>>>,
    /// Cancelled when the client disconnects, which also cancels every statement started later.
    connection: Arc<Activity>,
}

impl Cancellers {
    pub fn add(&self, connection: Arc<Activity>) -> (Key, Arc<Canceller>) {
        let (key, canceller) = (
            Key { process: rand::random_range(1..i32::MAX), secret: rand::random() },
            Arc::new(Canceller { running: Mutex::default(), connection }),
        );
        let mut all = self.0.lock();
        all.retain(|_, canceller| canceller.strong_count() > 0);
        all.insert(key, Arc::downgrade(&canceller));
        (key, canceller)
    }

    pub fn cancel(&self, key: Key) {
        let canceller = self.0.lock().get(&key).and_then(Weak::upgrade);
        canceller
            .and_then(|canceller| canceller.running.lock().clone())
            .iter()
            .for_each(|activity| activity.cancel());
    }
}

impl Canceller {
    pub fn new_activity(&self, timeout: Option<std::time::Duration>) -> Arc<Activity> {
        let activity = match timeout {
            Some(timeout) => Activity::with_timeout(&self.connection, timeout),
            None => Activity::for_statement(Some(&self.connection)),
        };
        self.watch(Some(&activity));
        activity
    }

    pub fn watch(&self, activity: Option<&Arc<Activity>>) {
        *self.running.lock() = activity.cloned();
    }

    pub fn cancel_all(&self) {
        self.connection.cancel();
    }
}
