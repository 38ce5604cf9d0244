//! What a terminal shows while a script runs, and Ctrl-C.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar};

use super::SqlResult;
use crate::cli::Failure;
use crate::server::http::Progress;

const TICK: Duration = Duration::from_millis(150);
/// A script that is done sooner shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);
const EXIT_BY_INTERRUPT: i32 = 130;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Job<'a> {
    pub progress: &'a dyn Fn() -> Option<Progress>,
    pub cancel: &'a dyn Fn(),
}

/// Makes Ctrl-C set a flag, which `take_interruption` clears. A second Ctrl-C while the flag is set ends
/// the process, so that a stuck script cannot hold the terminal.
fn catch_interruptions() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_io().build() else {
            return;
        };
        std::thread::spawn(move || {
            while runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
                if IS_INTERRUPTED.swap(true, Ordering::Relaxed) {
                    std::process::exit(EXIT_BY_INTERRUPT);
                }
            }
        });
    });
}

pub fn take_interruption() -> bool {
    IS_INTERRUPTED.swap(false, Ordering::Relaxed)
}

/// Does `work` on another thread, and takes its results on this one.
pub fn await_job<T: Send>(
    job: &Job,
    mut take: impl FnMut(SqlResult) -> Result<(), Failure>,
    work: impl FnOnce(&dyn Fn(SqlResult)) -> Result<T, Failure> + Send,
) -> Result<T, Failure> {
    catch_interruptions();
    let ((sender, results), spinner, started) =
        (crossbeam_channel::bounded(1), ProgressBar::new_spinner(), Instant::now());
    std::thread::scope(|scope| {
        let (worker, mut taken) =
            (scope.spawn(move || work(&|result| drop(sender.send(result)))), Ok(()));
        loop {
            match results.recv_timeout(TICK) {
                Ok(result) => taken = taken.and_then(|()| spinner.suspend(|| take(result))),
                Err(cause) if cause.is_disconnected() => break,
                Err(_) if started.elapsed() < PROGRESS_DELAY || spinner.is_hidden() => {}
                Err(_) => (job.progress)()
                    .into_iter()
                    .for_each(|progress| spinner.set_message(described(&progress))),
            }
            // The cancellation is repeated, since the server may not have received the script yet.
            if IS_INTERRUPTED.load(Ordering::Relaxed) {
                (job.cancel)();
            }
        }
        spinner.finish_and_clear();
        let outcome = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        outcome.and_then(|outcome| taken.map(|()| outcome))
    })
}

fn described(progress: &Progress) -> String {
    let rows =
        (progress.rows_read > 0).then(|| format!(", {} rows read", HumanCount(progress.rows_read)));
    let share = progress.progress.map(|percent| format!(" ({percent:.0}%)"));
    let seconds = progress.elapsed_ms as f64 / 1000.0;
    format!(
        "{seconds:.1} s{}{}; Ctrl-C cancels",
        rows.unwrap_or_default(),
        share.unwrap_or_default()
    )
}
