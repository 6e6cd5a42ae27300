//! The replicas as `/v1` shows them.

use serde::{Deserialize, Serialize};

use crate::ReplicaId;

/// One replica's own view, from `GET /v1/raft`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RaftStatus {
    pub id: ReplicaId,
    /// Absent unless this replica has lately heard from a leader, or as the leader from a quorum.
    pub leader: Option<ReplicaId>,
    pub term: u64,
    /// The last committed membership that is not joint.
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
    pub last_log_index: Option<u64>,
    pub applied_index: Option<u64>,
    pub snapshot_index: Option<u64>,
    pub purged_index: Option<u64>,
}
