//! A statement or a refresh that is under way: how far it is, and whether it is still wanted.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::clock::micros;
use parking_lot::Mutex;
use tidewell_types::{Code, Error, Result, cancellation};
use tokio::sync::Notify;

/// How long a wait lasts before it looks whether it has been cancelled.
pub const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

thread_local! {
    static CURRENT: RefCell<Option<Arc<Activity>>> = const { RefCell::new(None) };
    /// How much of this thread's time has been counted for one activity or another.
    static COUNTED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Default)]
pub struct Activity {
    /// Why it is no longer wanted.
    stopped: OnceLock<Box<Error>>,
    stop_signal: Notify,
    /// The activity that this one is part of. Cancelling the parent cancels this one too.
    parent: Option<Arc<Activity>>,
    outlives_parent: AtomicBool,
    /// The most recently started child.
    child: Mutex<Weak<Activity>>,
    began: Option<Instant>,
    timeout: Option<Duration>,
    /// The stored rows that it must read, as far as that is known yet.
    pub rows_to_read: Counter,
    pub rows_read: Counter,
    /// The row groups and inline segments of the tables that it scans.
    pub partitions_total: Counter,
    pub partitions_scanned: Counter,
    pub cpu_micros: Counter,
    /// A long loop of its own has looked whether it is still wanted.
    is_looping: AtomicBool,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Activity {
    pub fn for_statement(parent: Option<&Arc<Self>>) -> Arc<Self> {
        Self { parent: parent.cloned(), ..Self::default() }.registered()
    }

    pub fn with_timeout(parent: &Arc<Self>, timeout: Duration) -> Arc<Self> {
        Self { parent: Some(parent.clone()), timeout: Some(timeout), ..Self::default() }
            .registered()
    }

    fn registered(self) -> Arc<Self> {
        let child = Arc::new(Self { began: Some(Instant::now()), ..self });
        child.parent.iter().for_each(|parent| *parent.child.lock() = Arc::downgrade(&child));
        child
    }

    /// The part of its work that is being done now.
    pub fn innermost(self: &Arc<Self>) -> Arc<Self> {
        let child = self.child.lock().upgrade();
        child.map_or_else(|| self.clone(), |child| child.innermost())
    }

    pub fn cancel(&self) {
        self.fail(Error::new(Code::Cancelled, "the work was cancelled"));
    }

    /// Ends it and its children with this reason.
    pub fn fail(&self, reason: Error) {
        self.stopped.get_or_init(|| reason.into());
        self.stop_signal.notify_waiters();
    }

    /// Waits until it, or one that it is part of, has been ended. It does not see a timeout.
    pub async fn failing(&self) {
        let all = std::iter::successors(Some(self), |activity| {
            activity.parent.as_deref().filter(|_| !activity.outlives_parent.load(Ordering::Relaxed))
        });
        let mut signals = Vec::from_iter(all.map(|each| Box::pin(each.stop_signal.notified())));
        std::future::poll_fn(|context| {
            let is_signalled =
                signals.iter_mut().any(|each| each.as_mut().poll(context).is_ready());
            if is_signalled || self.check().is_err() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    /// Whether it was ended directly, and not by its parent or a timeout.
    pub fn has_failed(&self) -> bool {
        self.stopped.get().is_some()
    }

    pub fn outlive_parent(&self) {
        self.outlives_parent.store(true, Ordering::Relaxed);
    }

    pub fn age(&self) -> Duration {
        self.began.map(|began| began.elapsed()).unwrap_or_default()
    }

    pub fn check(&self) -> Result<()> {
        if let Some(timeout) = self.timeout.filter(|timeout| self.age() > *timeout) {
            return Err(Error::new(
                Code::Cancelled,
                format!("the work reached its timeout of {} ms", timeout.as_millis()),
            ));
        }
        match self.stopped.get() {
            Some(reason) => Err(Error::clone(reason)),
            None if self.outlives_parent.load(Ordering::Relaxed) => Ok(()),
            None => self.parent.as_ref().map_or(Ok(()), |parent| parent.check()),
        }
    }

    /// The activity that this thread's time is being counted for.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// The share of its input that it has read, in percent.
    pub fn progress(&self) -> Option<f64> {
        let total = self.rows_to_read.get();
        (total > 0).then(|| (self.rows_read.get().min(total) * 1000 / total) as f64 / 10.0)
    }

    /// Runs `work`, and counts the processor time that this thread spends on it.
    pub fn metered<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        if CURRENT.with_borrow(Option::is_some) {
            self.watching(work)
        } else {
            self.metered_apart(work)
        }
    }

    /// Runs `work`, whose long loops end when this is cancelled.
    pub fn watching<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let watched = self.clone();
        let look = move || {
            watched.is_looping.store(true, Ordering::Relaxed);
            watched.check()
        };
        cancellation::answering_to(Arc::new(look), work)
    }

    /// Whether it has read or computed much, and so may hold much memory.
    pub fn is_busy(&self) -> bool {
        self.rows_read.get() + self.rows_to_read.get() > 0
            || self.is_looping.load(Ordering::Relaxed)
    }

    /// Like [`Self::metered`], but takes the time away from any enclosing activity on this thread.
    pub fn metered_apart<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let uncounted = || crate::clock::thread_cpu() - COUNTED.get();
        let (before, _current) = (uncounted(), Current::set(self));
        let outcome = self.watching(work);
        let spent = uncounted() - before;
        COUNTED.set(COUNTED.get() + spent);
        self.cpu_micros.add(micros(spent));
        outcome
    }
}

/// Makes an activity this thread's own until it is dropped.
struct Current(Option<Arc<Activity>>);

impl Current {
    fn set(activity: &Arc<Activity>) -> Self {
        Self(CURRENT.replace(Some(activity.clone())))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
