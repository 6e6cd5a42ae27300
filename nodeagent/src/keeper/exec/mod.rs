//! Commands on a client's streams: a further command in a container, or an interactive container's own.
//!
//! The keeper starts these as it starts a container's first process. So they have the container's
//! account, mounts and limits, are measured with it, and are stopped when it is.
//!
//! Each command has its own connection to the keeper. The agent sends the three streams and an
//! [`ExecRequest`], and gets lines of [`ExecReply`]. Closing the connection hangs up on the command.

mod socket;
mod table;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use heddle_api::ContainerId;
use heddle_api::exec::NodeMessage;
use serde::{Deserialize, Serialize};
pub(crate) use socket::ExecConnection;
pub(super) use socket::{ExecEvent, listen};
pub(super) use table::Execs;

/// A command's stdin, stdout and stderr.
pub type Streams = [OwnedFd; 3];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExecRequest {
    pub container: ContainerId,
    /// With `None`, the streams are kept for the container's first process.
    pub command: Option<Vec<String>>,
    /// Variables that the command gets besides those of the container's first process.
    pub env: BTreeMap<String, String>,
    /// True if the command is the image runtime's helper, which gets only `env`.
    pub is_helper: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecReply {
    /// The command has started, or the streams wait for their container. `Message`s follow.
    Accepted,
    /// The container has not started yet, or is ending.
    NotRunning,
    /// A message to pass on to the client.
    Message(NodeMessage),
}
