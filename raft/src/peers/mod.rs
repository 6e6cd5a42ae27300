//! Traffic between replicas: HTTP on the same port as everything else, with [`Record`]s as bodies.
//!
//! [`Record`]: heddle_storage::Record

mod admission;
mod inbound;
mod outbound;
mod roster;
mod wire;

pub(crate) use outbound::Network;
pub(crate) use roster::Roster;

pub const MESSAGE_PATH: &str = "/internal/raft/message";
pub const SNAPSHOT_PATH: &str = "/internal/raft/snapshot";
pub const MESSAGE_BYTES_MAX: usize = 64 << 20;

/// A snapshot may take any time, but either side gives it up after this long without progress.
const SNAPSHOT_STALL_MAX: std::time::Duration = std::time::Duration::from_secs(20);
