//! The keeper: a small process that is the parent of every container on its node.
//!
//! Only a parent learns how a process ended. If the agent were the parent, a restart of the agent
//! would lose exit statuses, so the role goes to a process that has no reason to restart. The
//! keeper writes each exit to the container's folder before it notifies the agent, and exits once
//! it has neither an agent nor a container.
//!
//! The keeper also does everything that must continue while there is no agent: it enforces
//! containers' limits and leases, and writes and trims their logs.

mod cgroups;
mod child;
mod client;
mod container;
mod containers;
mod disk;
pub(crate) mod exec;
mod executable;
mod launch_errors;
mod lease;
mod meter;
pub(crate) mod mounts;
mod orphans;
mod output;
mod processes;
pub(crate) mod protocol;
mod server;
mod spawn;
mod spawners;
mod status;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use client::{KeeperHandle, KeeperOptions, connect};
pub(crate) use lease::LeaseDeadline;
pub use server::run;
pub(crate) use status::record_failed_start;
use tokio::net::UnixStream;

const SOCKET_FILE: &str = "socket";
/// The keeper locks this file while it runs, and writes its process id into it.
const LOCK_FILE: &str = "lock";
const LOG_FILE: &str = "log";

fn keeper_folder(data_directory: &Path) -> PathBuf {
    data_directory.join("keeper")
}

async fn connect_socket(data_directory: &Path, name: &str) -> io::Result<UnixStream> {
    // A socket's path may have only 107 bytes, and a data directory's can be longer.
    let folder = File::open(keeper_folder(data_directory))?;
    UnixStream::connect(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())).await
}

/// A path at which any process of this user finds the executable that this process runs.
pub(crate) fn own_program() -> PathBuf {
    // After an upgrade has replaced the executable, only /proc still has the running version.
    let on_disk = std::env::current_exe().ok().filter(|path| path.exists());
    on_disk.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}

/// The process id of the keeper in an agent's data directory, if one is running.
pub fn running_pid(data_directory: &Path) -> Option<u32> {
    let lock = File::open(keeper_folder(data_directory).join(LOCK_FILE)).ok()?;
    lock.try_lock_shared().err()?;
    io::read_to_string(lock).ok()?.trim().parse().ok()
}

/// Waits at most `limit` for the keeper to exit, which it does only after its last container.
/// Returns true if the keeper has exited.
pub async fn wait_for_exit(data_directory: &Path, limit: Duration) -> bool {
    let gone = async {
        while running_pid(data_directory).is_some() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(limit, gone).await.is_ok()
}
