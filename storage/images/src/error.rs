//! Why an image cannot be had, and whether the task or the node is at fault.

use std::fmt::Display;

use heddle_api::Invalid;
use heddle_files::Fault;

pub type Result<T> = std::result::Result<T, Error>;

/// An error whose message is shown to the user. The message never has a password or a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The name is not valid, or the image is damaged, too large or for another platform.
    Unusable,
    /// The node's settings forbid the registry.
    NotAllowed,
    NotFound,
    /// The registry refused the login, or wants one, or the user may not read the layout.
    Denied,
    /// The registry gave no usable answer, even after retries.
    Unreachable,
    /// The node's disk has failed, so another node may succeed.
    Disk,
}

impl Error {
    /// An unreachable registry is the task's fault, or else one mistyped host would make every node
    /// look broken.
    pub fn fault(&self) -> Fault {
        if self.kind == ErrorKind::Disk { Fault::Node } else { Fault::Task }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn unusable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unusable, message)
    }

    /// Prefixes the message with what the error is about.
    pub(crate) fn with_context(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl From<heddle_files::Error> for Error {
    fn from(error: heddle_files::Error) -> Self {
        match error.fault {
            Fault::Task => Self::unusable(error),
            Fault::Node => Self::new(ErrorKind::Disk, error),
        }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::unusable(invalid)
    }
}
