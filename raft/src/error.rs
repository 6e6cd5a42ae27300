//! Two kinds of failure: of one request, and of the replica.

use heddle_api::ClusterId;
use heddle_statemachine::Rejection;

/// Why a request was not served. The replica is fine.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A proposal that ends this way may still be committed.
    #[error("this replica is not the leader")]
    NotLeader,
    #[error(transparent)]
    Rejected(Rejection),
    #[error("the agent's data directory belongs to cluster {theirs}, and this is cluster {ours}")]
    ForeignAgent { theirs: ClusterId, ours: ClusterId },
}

/// Why the replica cannot go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Storage(#[from] heddle_storage::Error),
    #[error("Raft has stopped: {0}")]
    Raft(String),
    #[error("{0}")]
    NotAMember(String),
}

impl Fault {
    pub(crate) fn raft(cause: impl ToString) -> Self {
        Self::Raft(cause.to_string())
    }
}
