//! The WebSocket protocol by which a client uses the streams of a command in a container.
//!
//! A text message is JSON: a [`ClientMessage`] one way, and a [`NodeMessage`] the other. A client's
//! binary message is input. A node's is output, after one byte that is [`STDOUT`] or [`STDERR`].

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, LaunchSpec};

/// The route of an agent to which a server relays a session. A container's id follows.
pub const EXEC_PATH: &str = "/internal/exec";
pub const STDOUT: u8 = 1;
pub const STDERR: u8 = 2;

pub const MESSAGE_BYTES_MAX: usize = 1 << 20;
/// Both ends ping this often, which also keeps a proxy from closing an idle session.
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
/// An end that has sent nothing for this long counts as gone.
pub const SILENCE_MAX: Duration = Duration::from_secs(60);
/// A caller's rights are checked only when a session begins, so a session cannot last forever.
pub const SESSION_TIME_MAX: Duration = Duration::from_secs(24 * 3600);

/// The parameters of `GET /v1/containers/{id}/exec`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecQuery {
    /// The program and its arguments, as a JSON list. If left out, the client attaches to the
    /// container's own command, which must be `interactive`.
    pub command: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ClientMessage {
    /// The first message. Nothing runs before it, so a request that a proxy repeats does no harm.
    Start {
        terminal: Option<Terminal>,
    },
    Resize(WindowSize),
    EndOfInput,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    /// The value of `TERM`.
    pub name: String,
    pub size: WindowSize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// Every message but `Started` is the node's last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeMessage {
    /// The command has the client's streams. A container that pulls its image can take long to start.
    Started,
    /// The command's exit code, or 128 plus the signal that ended it.
    Exited(u8),
    /// Why the command has not run to its own end, with the code that a shell would give.
    Failed { code: u8, reason: String },
}

impl ExecQuery {
    pub fn new(command: Option<&[String]>) -> Self {
        Self { command: command.map(|words| serde_json::json!(words).to_string()) }
    }

    pub fn command(&self) -> Result<Option<Vec<String>>, Invalid> {
        let Some(json) = &self.command else { return Ok(None) };
        let words: Vec<String> = serde_json::from_str(json)
            .map_err(|error| Invalid(format!("command must be a JSON list of strings: {error}")))?;
        LaunchSpec::new(&words).validate().map(|()| Some(words))
    }
}

impl NodeMessage {
    /// A failure that is not the command's own.
    pub fn failed(reason: impl ToString) -> Self {
        Self::Failed { code: 125, reason: reason.to_string() }
    }
}
