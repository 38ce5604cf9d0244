//! `tidewell worker`.

use std::net::TcpListener;
use std::path::PathBuf;

use bytesize::ByteSize;
use tidewell_dataflow::resources::{Resources, Settings};
use tidewell_dataflow::{Credentials, serve_as_worker};

use super::Failure;
use super::serve::{LogFormat, prepare_process};

#[derive(clap::Args)]
#[command(after_help = "\
The server and every worker need the same TIDEWELL_CLUSTER_SECRET, and the same build. Then, on the server:
  CREATE WAREHOUSE big ADDRESSES = ('host-a:7481', 'host-b:7481');")]
pub struct Arguments {
    /// Where the server and the other workers reach it; port 0 picks a free one
    #[arg(long, env = "TIDEWELL_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7481")]
    listen: String,
    /// Its workers in a warehouse that has no size [default: one a core]
    #[arg(long, env = "TIDEWELL_WORKERS", value_name = "N")]
    workers: Option<usize>,
    /// The memory to keep within, such as 8GB [default: 70% of the machine's or the container's]
    #[arg(long, env = "TIDEWELL_MEMORY_LIMIT", value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// Where state goes when memory is short. Nothing there outlasts the process [default: the temporary directory]
    #[arg(long, env = "TIDEWELL_SCRATCH", value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// How to write the log, which goes to standard error
    #[arg(long, env = "TIDEWELL_LOG_FORMAT", value_enum, default_value = "text")]
    pub log_format: LogFormat,
    /// The least that is logged: error, warn or info
    #[arg(long, env = "TIDEWELL_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let defaults = Settings::default();
    let settings = Settings {
        workers: arguments.workers.unwrap_or(defaults.workers),
        memory_limit: arguments.memory_limit.map_or(defaults.memory_limit, |size| size.0),
        ..defaults
    };
    prepare_process(&settings)?;
    let secret = Credentials::from_environment(crate::build::identity())?;
    let resources =
        Resources::new(settings, arguments.scratch.clone().unwrap_or_else(std::env::temp_dir));
    resources.scratch_file()?;
    let listener = TcpListener::bind(&arguments.listen).map_err(|cause| {
        Failure::new(format!(
            "cannot listen on {}: {cause}; choose another with --listen",
            arguments.listen
        ))
    })?;
    tracing::info!("waiting for a server on {}", listener.local_addr()?);
    let (runtime, (failed, failure)) = (
        tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        tokio::sync::oneshot::channel(),
    );
    tidewell_storage::background::spawn("listener", move || {
        drop(failed.send(serve_as_worker(&listener, secret, resources, crate::bucket::connect)))
    })?;
    // A worker has nothing to save, but as a container's first process it ignores signals unless it handles them.
    runtime.block_on(async {
        tokio::select! {
            signalled = super::serve::signal() => Ok(signalled?),
            outcome = failure => Ok(outcome.map_err(Failure::new)??),
        }
    })
}
