//! The replicas and the shards as `/v1` shows them.

use serde::{Deserialize, Serialize};

use crate::text::words;
use crate::{BaseUrl, ReplicaId};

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

/// Timeline shards are numbered from 0.
pub type ShardId = u32;

words! {
    ServerRole, "a server's role" {
        /// Votes in the control group, and holds the shards that no timeline server does.
        Control = "control",
        /// Holds shards, and follows the control group without a vote.
        Timeline = "timeline",
    }
}

words! {
    MemberState, "a member's state" {
        /// A group that is to have it as a voter is still bringing it up to date.
        Joining = "JOINING",
        Serving = "SERVING",
        /// It goes as soon as no group needs it.
        Leaving = "LEAVING",
    }
}

/// An item of `GET /v1/replicas`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: ReplicaId,
    pub url: BaseUrl,
    pub role: ServerRole,
    pub state: MemberState,
    /// It answered the server that was asked.
    pub up: bool,
    /// Of the control group.
    pub voter: bool,
    pub leader: bool,
    /// Entries of the control log that it has yet to apply. Absent if it is down.
    pub lag: Option<u64>,
    /// Those in which it votes.
    pub shards: Vec<ShardId>,
}

/// An item of `GET /v1/shards`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub id: ShardId,
    /// Absent unless one is in touch with a quorum.
    pub leader: Option<ReplicaId>,
    pub term: u64,
    /// The servers that are to hold it. Its voters differ while it moves.
    pub placement: Vec<ReplicaId>,
    pub replicas: Vec<ShardReplica>,
    /// Events in the outbox, of any shard, that this one's cursor has yet to pass.
    pub outbox_lag: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ShardReplica {
    pub id: ReplicaId,
    pub voter: bool,
    /// Entries of the shard's log that it has yet to apply. Absent if it is down.
    pub lag: Option<u64>,
}

/// How long the timeline keeps what is written to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimelineRetention {
    pub seconds: u64,
}
