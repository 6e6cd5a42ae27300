//! The transport between servers, for every group. It uses HTTP on the server's only port, with
//! [`Record`]s as bodies.
//!
//! [`Record`]: heddle_codec::Record

mod admission;
mod departures;
mod duplicates;
mod identity;
mod inbound;
mod outbound;
mod piggyback;
mod registry;
mod snapshot_stream;
pub mod wire;

pub use departures::InboundConnection;
pub(crate) use departures::LeaderConnections;
pub(crate) use outbound::PeerNetwork;
pub(crate) use registry::PeerRegistry;
pub(crate) use snapshot_stream::StreamableSnapshot;
pub(crate) use wire::{PeerInfo, PeerRefusal, PeerRequest, PeerResponse};

pub const MESSAGE_PATH: &str = "/internal/raft/message";
pub const SNAPSHOT_PATH: &str = "/internal/raft/snapshot";
pub const MESSAGE_BYTES_MAX: usize = 64 << 20;

/// A snapshot transfer has no deadline, but either side aborts it after this long without progress.
const SNAPSHOT_STALL_MAX: std::time::Duration = std::time::Duration::from_secs(20);

/// Describes a failed request or an unexpected response, for an error message.
pub(crate) fn describe_failure(outcome: Result<PeerResponse, String>) -> String {
    match outcome {
        Ok(PeerResponse::Refused(refusal)) => refusal.to_string(),
        Ok(PeerResponse::Unavailable(cause)) | Err(cause) => cause,
        Ok(PeerResponse::Redirect(_)) => "the leader is changing".into(),
        Ok(_) => "its response does not match the request".into(),
    }
}
