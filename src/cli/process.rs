//! This process: its user, its log, and the signals that end it.

use std::io::{self, IsTerminal};

use heddle_api::UserName;
use rustix::process::{Resource, Rlimit, Signal};
use tokio::signal::unix::{self, SignalKind};
use tracing_subscriber::EnvFilter;

/// openraft warns at every message to a peer that is down. The replica says so once.
const LOG_FILTER: &str = "info,openraft=off";

/// A user with no usable name, as in many containers, goes by number.
pub fn own_user() -> UserName {
    let name = uzers::get_effective_username().and_then(|name| name.to_str()?.parse().ok());
    name.unwrap_or_else(|| uzers::get_effective_uid().to_string().parse().expect("it is digits"))
}

pub fn start_logging() {
    let filter = EnvFilter::try_from_env("HEDDLE_LOG").unwrap_or_else(|_| LOG_FILTER.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        // Its complaint about a closed stderr would itself panic.
        .log_internal_errors(false)
        .with_writer(io::stderr)
        .init();
}

/// Every agent and every waiting client holds a connection, and the usual limit is 1,024.
pub fn allow_many_connections() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

#[derive(clap::Args)]
pub struct Lifetime {
    /// Stop when the parent process does, however it ends
    #[arg(long, hide = true)]
    stop_with_parent: bool,
}

impl Lifetime {
    pub fn stop_requests(&self) -> io::Result<StopRequests> {
        if self.stop_with_parent {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        }
        StopRequests::catch()
    }
}

/// Ctrl-C and SIGTERM, from the moment that this is made.
pub struct StopRequests([unix::Signal; 2]);

impl StopRequests {
    pub fn catch() -> io::Result<Self> {
        Ok(Self([unix::signal(SignalKind::interrupt())?, unix::signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
