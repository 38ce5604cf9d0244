//! Threads with room for the deepest statement, and threads that run until their handles are dropped.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use tidewell_types::{Code, Error, Result, contain_panic};

use crate::activity::Activity;

/// Planning and evaluation recurse on a statement's depth, which the parser bounds to fit in this.
/// Only the pages that are touched take memory.
pub const STACK_BYTES: usize = 256 << 20;

/// Runs `work` with room for the deepest statement, on a thread whose stack we did not choose.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}

/// Dropping it tells the thread to stop, and waits until it has.
pub struct Background {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

/// Disconnects when it is time to stop.
pub struct Stop(pub Receiver<()>);

/// A thread with room for the deepest statement.
pub fn builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES)
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    builder(name).spawn(work).map_err(no_thread)
}

pub fn no_thread(cause: std::io::Error) -> Error {
    Error::new(Code::Io, format!("cannot start a thread: {cause}"))
}

impl Background {
    pub fn spawn(name: &str, work: impl FnOnce(Stop) + Send + 'static) -> Result<Self> {
        let (stop, stopped) = bounded(0);
        let thread = spawn(name, || work(Stop(stopped)))?;
        Ok(Self { stop: Some(stop), thread: Some(thread) })
    }

    /// Tells the thread to stop, without waiting.
    pub fn signal(&mut self) {
        self.stop = None;
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.signal();
        // A panic of the thread has been printed already.
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Stop {
    /// Sleeps, and says whether to go on.
    pub fn sleep(&self, duration: Duration) -> bool {
        self.0.recv_timeout(duration) == Err(RecvTimeoutError::Timeout)
    }

    pub fn is_requested(&self) -> bool {
        !self.sleep(Duration::ZERO)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_requested() { Err(Error::shutting_down()) } else { Ok(()) }
    }
}

/// Logs a failure that will recur until someone sees to it, at most once a minute.
pub fn warn_seldom(message: String) {
    const REMEMBERED: usize = 100;
    static LOGGED: Mutex<Vec<(String, Instant)>> = Mutex::new(Vec::new());
    let mut logged = LOGGED.lock();
    logged.retain(|(_, at)| at.elapsed() < Duration::from_mins(1));
    if logged.len() < REMEMBERED && logged.iter().all(|(earlier, _)| *earlier != message) {
        tracing::warn!("{message}");
        logged.push((message, Instant::now()));
    }
}

/// Does `work` for each item, each on a thread of its own but for the first. Their time counts for the caller's activity.
pub fn side_by_side<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (mut items, activity) =
        (items.into_iter().peekable(), Activity::current().unwrap_or_default());
    let first = items.next();
    if items.peek().is_none() {
        return first.into_iter().map(work).collect();
    }
    thread::scope(|scope| {
        let start = |item| {
            let helper = || activity.metered(|| contain_panic(|| work(item)));
            builder("helper").spawn_scoped(scope, helper).map_err(no_thread)
        };
        let helpers = items.map(start).collect::<Result<Vec<_>>>()?;
        let joined = helpers.into_iter().map(|it| it.join().expect("its panic was contained"));
        first.into_iter().map(&work).chain(joined).collect()
    })
}
