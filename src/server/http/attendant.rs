//! Lets one thread serve a busy connection, so that a small statement wakes no other.
//!
//! A connection is a future that any thread may poll, under a lock. The thread that has done a request's work, its
//! *attendant*, sends the answer itself, and stays a moment for the next request. At all other times the connection's task
//! polls it. During long work the task does so now and then, and thereby notices when the client goes.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::socket::Socket;

/// How long an attendant waits for the next request.
const LINGER: Duration = Duration::from_millis(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// Blocking work. It gives what hands its outcome to the connection.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

thread_local! {
    /// The work that the connection being polled has asked for.
    static ASKED: RefCell<Option<Job>> = const { RefCell::new(None) };
}

struct Connection {
    /// `None` once it has ended.
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    socket: Socket,
    alarm: Arc<Alarm>,
    /// The number of the present attendant. An earlier one leaves.
    attendant: AtomicU64,
    is_working: AtomicBool,
}

/// The connection's waker.
#[derive(Default)]
struct Alarm {
    task: AtomicWaker,
    has_rung: AtomicBool,
    /// How many attendants will see that it has rung, so that the task need not be woken.
    listeners: AtomicU64,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        if self.listeners.load(SeqCst) == 0 {
            self.task.wake();
        }
    }
}

/// Runs `work` on the attendant of the connection that awaits this. It gives `None` if the server is closing.
pub async fn attend<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, outcome) = oneshot::channel();
    ASKED.set(Some(Box::new(move || {
        let outcome = work();
        Box::new(move || drop(sender.send(outcome)))
    })));
    outcome.await.ok()
}

/// Polls `future`, whose traffic is on `socket`, to its end.
pub async fn drive(socket: Socket, future: impl Future<Output = ()> + Send + 'static) {
    let (alarm, attendant, is_working) = Default::default();
    let future = Mutex::new(Some(future.boxed()));
    let connection = Arc::new(Connection { future, socket, alarm, attendant, is_working });
    let (mut attendant, mut look) = (None, std::pin::pin!(tokio::time::sleep(LOOK_INTERVAL)));
    std::future::poll_fn(|context| {
        connection.alarm.task.register(context.waker());
        loop {
            let has_left = attendant.as_mut().is_none_or(|it| is_ready(it, context));
            attendant.take_if(|_| has_left);
            let mut is_due = has_left;
            while !has_left && is_ready(&mut look, context) {
                look.as_mut().reset(tokio::time::Instant::now() + LOOK_INTERVAL);
                is_due |= connection.is_working.load(SeqCst);
            }
            // An attendant that holds the lock may wait for the disk. It rings when it is done, if this has.
            let Some(mut future) = connection.future.try_lock() else {
                if is_due {
                    connection.alarm.clone().wake();
                }
                return Poll::Pending;
            };
            let job = (is_due || connection.alarm.has_rung.load(SeqCst))
                .then(|| connection.poll(&mut future));
            let Some(job) = job.flatten() else {
                return if future.is_some() { Poll::Pending } else { Poll::Ready(()) };
            };
            let (number, attended) =
                (connection.attendant.fetch_add(1, SeqCst) + 1, connection.clone());
            attendant = Some(tokio::task::spawn_blocking(move || attended.serve(number, job)));
            look.as_mut().reset(tokio::time::Instant::now() + LOOK_INTERVAL);
        }
    })
    .await
}

fn is_ready(future: &mut (impl Future + Unpin), context: &mut Context) -> bool {
    future.poll_unpin(context).is_ready()
}

impl Connection {
    fn poll(&self, slot: &mut Option<BoxFuture<()>>) -> Option<Job> {
        self.alarm.has_rung.store(false, SeqCst);
        let waker = Waker::from(self.alarm.clone());
        // After a panic it is not polled again.
        let mut future = slot.take()?;
        if !is_ready(&mut future, &mut Context::from_waker(&waker)) {
            *slot = Some(future);
        }
        ASKED.take()
    }

    fn serve(&self, number: u64, first: Job) {
        let (mut job, mut input) = (Some(first), self.socket.input_wait().ok());
        loop {
            self.is_working.store(job.is_some(), SeqCst);
            let deliver = job.take().map(|job| job());
            self.is_working.store(false, SeqCst);
            let lacks_input;
            (job, lacks_input) = self.poll_after(deliver);
            let mut has_input = || input.as_mut().is_some_and(|input| input.wait(LINGER));
            let is_present = || self.attendant.load(SeqCst) == number;
            if job.is_none() && !(lacks_input && is_present() && has_input() && is_present()) {
                // Its reads have arranged no wake-up.
                return self.alarm.clone().wake();
            }
        }
    }

    /// Gives the work that is asked for, and whether the connection waits for input.
    fn poll_after(&self, deliver: Option<Box<dyn FnOnce()>>) -> (Option<Job>, bool) {
        let _listening = Listening::to(&self.alarm);
        deliver.into_iter().for_each(|deliver| deliver());
        let mut future = self.future.lock();
        loop {
            let (job, lacks_input) = self.socket.unwatched(|| self.poll(&mut future));
            if future.is_none() || !self.alarm.has_rung.load(SeqCst) {
                return (job, lacks_input && future.is_some());
            } else if job.is_some() {
                // It rang for its own sake, as a rule, and a poll now is cheaper than the task's.
                let (other, _) = self.socket.unwatched(|| self.poll(&mut future));
                return (job.or(other), false);
            }
        }
    }
}

/// Passes on to the task what the attendant has not seen to.
struct Listening<'a>(&'a Alarm);

impl<'a> Listening<'a> {
    fn to(alarm: &'a Alarm) -> Self {
        alarm.listeners.fetch_add(1, SeqCst);
        Self(alarm)
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.listeners.fetch_sub(1, SeqCst);
        if self.0.has_rung.load(SeqCst) {
            self.0.task.wake();
        }
    }
}
