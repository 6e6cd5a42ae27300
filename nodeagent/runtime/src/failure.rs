//! Why a task could not be started, and whether the task or the node is at fault.

use std::fmt::Display;
use std::io::{self, Write};

use heddle_api::ExitStatus;
use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    message: String,
}

/// The step decides the kind, and not the error, because an image can cause almost any error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The node cannot run images, or its devices are broken, so another node may succeed.
    Node,
    /// A mount, the working directory or something in the image is wrong.
    Task,
    CommandNotFound,
    CommandNotExecutable,
}

impl Failure {
    /// Returns the status to report for the task, in place of the helper's exit code.
    pub fn exit_status(&self) -> ExitStatus {
        match self.kind {
            FailureKind::Node => ExitStatus::DISKS_FAILED,
            FailureKind::Task => ExitStatus::NOT_PREPARED,
            _ => ExitStatus(self.exit_code()),
        }
    }

    pub(crate) fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// These are the codes of `docker run`.
    pub(crate) fn exit_code(&self) -> i32 {
        match self.kind {
            FailureKind::Node | FailureKind::Task => 125,
            FailureKind::CommandNotExecutable => 126,
            FailureKind::CommandNotFound => 127,
        }
    }
}

/// Writes a line to stderr, which is the task's log.
pub fn print_note(text: impl Display) {
    let _ = io::stderr().write_all(format!("heddle: {text}\n").as_bytes());
}

/// Turns an error into the failure "cannot `action`: error".
pub trait Blame<T>: Sized {
    fn blame(self, kind: FailureKind, action: impl Display) -> Result<T>;

    fn blame_node(self, action: impl Display) -> Result<T> {
        self.blame(FailureKind::Node, action)
    }

    fn blame_task(self, action: impl Display) -> Result<T> {
        self.blame(FailureKind::Task, action)
    }
}

impl<T, E: Display> Blame<T> for std::result::Result<T, E> {
    fn blame(self, kind: FailureKind, action: impl Display) -> Result<T> {
        self.map_err(|error| Failure::new(kind, format!("cannot {action}: {error}")))
    }
}
