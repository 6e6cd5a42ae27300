//! Faults of the local disk. Any such fault stops the daemon, since continuing could lose data.

use std::io;
use std::path::PathBuf;

const REMEDY: &str = "Nothing was skipped. Keep the directory as it is, and see \
                      \"A damaged or lost data directory\" in docs/operators/operations.md";

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Disk { action: String, cause: String },
    #[error("{what} is damaged: {cause}. {REMEDY}")]
    Damaged { what: String, cause: String },
    /// Holds only [`heddle_codec::Error::Newer`]. A damaged record becomes `Damaged` instead, whose
    /// message includes a remedy.
    #[error(transparent)]
    Newer(heddle_codec::Error),
    #[error("the data directory {} is locked by process {holder}", path.display())]
    Locked { path: PathBuf, holder: String },
    #[error("the data directory {} belongs to {owner}, not to {claimant}", path.display())]
    WrongOwner { path: PathBuf, owner: String, claimant: String },
    #[error(
        "{} holds files that are not Heddle's, such as {example:?}. Choose an empty directory",
        path.display()
    )]
    ForeignFiles { path: PathBuf, example: String },
}

impl Error {
    pub(crate) fn disk(action: impl Into<String>, cause: impl ToString) -> Self {
        Self::Disk { action: action.into(), cause: cause.to_string() }
    }

    pub fn damaged(what: impl Into<String>, cause: impl ToString) -> Self {
        Self::Damaged { what: what.into(), cause: cause.to_string() }
    }
}

impl From<heddle_codec::Error> for Error {
    fn from(error: heddle_codec::Error) -> Self {
        match error {
            heddle_codec::Error::Damaged { what, cause } => Self::damaged(what, cause),
            heddle_codec::Error::Newer { .. } => Self::Newer(error),
        }
    }
}

/// openraft's storage traits return `io::Error`.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
