//! `tidewell serve`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use super::client::SqlError;
use super::{Failure, read_script};
use crate::{Engine, STACK_BYTES, server};

/// How long requests in flight are given to finish after a signal.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The data directory, which is created if need be
    #[arg(long, env = "TIDEWELL_DATA", value_name = "DIR", default_value = "./tidewell-data")]
    data: PathBuf,
    /// Where to listen for HTTP; port 0 picks a free one
    #[arg(long, env = "TIDEWELL_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7480")]
    http: String,
    /// Dataflow workers [default: one a core]
    #[arg(long, env = "TIDEWELL_WORKERS", value_name = "N")]
    workers: Option<usize>,
    /// A script to run at each start, before any request
    #[arg(long, env = "TIDEWELL_INIT", value_name = "FILE.sql")]
    init: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let script = arguments.init.as_deref().map(read_script).transpose()?.unwrap_or_default();
    let listener = listen(&arguments.http)?;
    let engine = match arguments.workers {
        Some(workers) => Engine::open_with_workers(&arguments.data, workers)?,
        None => Engine::open(&arguments.data)?,
    };
    let outputs = engine
        .session()
        .execute(&script)
        .map_err(|error| SqlError::from(error).in_script(&script))?;
    outputs.iter().flat_map(|output| &output.notices).for_each(|notice| tracing::info!("{notice}"));
    tracing::info!("serving {} on http://{}", arguments.data.display(), listener.local_addr()?);
    serve(&engine, listener, std::future::pending())
}

pub fn listen(address: &str) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).map_err(|cause| {
        Failure::new(format!("cannot listen on {address}: {cause}; choose another with --http"))
    })
}

/// Answers requests until a signal comes or `finished` does.
pub fn serve(
    engine: &Engine,
    listener: TcpListener,
    finished: impl Future<Output = ()>,
) -> Result<(), Failure> {
    // These threads only move bytes, so a busy engine still answers /healthz.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("http")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    listener.set_nonblocking(true)?;
    let outcome = runtime.block_on(async {
        let listener = axum::serve::ListenerExt::tap_io(
            tokio::net::TcpListener::from_std(listener)?,
            |socket| {
                // Without it a small response can wait for the client's delayed acknowledgement.
                let _ = socket.set_nodelay(true);
            },
        );
        let (stop, mut stopped) = tokio::sync::watch::channel(());
        let serving = axum::serve(listener, server::router(engine.clone(), stopped.clone()));
        let serving = tokio::spawn(
            serving
                .with_graceful_shutdown(async move { drop(stopped.changed().await) })
                .into_future(),
        );
        tokio::select! {
            signalled = signal() => signalled?,
            () = finished => {}
        }
        drop(stop);
        // Whatever has not been acknowledged by then may be cut off safely.
        let _ = tokio::time::timeout(GRACE, serving).await;
        Ok(())
    });
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}

#[cfg(unix)]
async fn signal() -> std::io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
async fn signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}
