//! Servers and shards as `/v1` shows them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::words;
use crate::{BaseUrl, ClusterId, ClusterName, ClusterUnsentLogs, NodeState, ReplicaId};

/// The response of `GET /v1/raft`: one server's view of the control group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RaftStatus {
    pub id: ReplicaId,
    /// Absent unless this server has recently been in contact with a leader or, as the leader, with
    /// a quorum.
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
        /// The server is still catching up with a Raft group in which it will vote.
        Joining = "JOINING",
        Serving = "SERVING",
        /// The server is removed as soon as no Raft group needs it.
        Leaving = "LEAVING",
    }
}

/// An item of `GET /v1/replicas`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub id: ReplicaId,
    pub url: BaseUrl,
    pub role: ServerRole,
    pub state: MemberState,
    /// True if this server responded to the server that handled the request.
    pub up: bool,
    /// True if the server votes in the control group.
    pub voter: bool,
    pub leader: bool,
    /// How many entries of the control log the server has yet to apply. Absent if the server is
    /// down.
    pub lag: Option<u64>,
    /// The shards in which the server votes.
    pub shards: Vec<ShardId>,
    /// The server's release. Like `format` and `disk_free_mb`, it is absent if the server is down.
    pub version: Option<String>,
    /// The latest format that the server supports.
    pub format: Option<u16>,
    pub disk_free_mb: Option<u64>,
    /// How far the server's wall clock is ahead of cluster time. Absent if the server is down.
    pub clock_skew_ms: Option<i64>,
    /// True if the server has less free space than its `--min-free-disk-mb`.
    pub short_of_disk: bool,
}

/// Names the servers that keep a cluster from switching to `format`, if any do.
pub fn upgrade_pending(members: &[Member], format: u16) -> Option<String> {
    let lagging = members.iter().filter(|member| member.format.is_none_or(|known| known < format));
    let lagging = Vec::from_iter(lagging.map(|Member { id, url, version, .. }| match version {
        Some(version) => format!("server {id} ({url}) runs {version}"),
        None => format!("server {id} ({url}) is down"),
    }));
    (!lagging.is_empty()).then(|| {
        format!(
            "this needs format {format}, which every server must know first: {}",
            lagging.join(", ")
        )
    })
}

/// The body of `POST /v1/replicas`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddReplica {
    /// The URL of a server that was started with `--standby`.
    pub url: BaseUrl,
    pub replaces: Option<ReplicaId>,
}

/// The parameters of `DELETE /v1/replicas/{id}`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RemoveReplicaQuery {
    /// If true, a server that is down is removed even if it has the only copies of some files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lose_files: bool,
}

/// The response to a change of members or of the leader.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaRef {
    pub id: ReplicaId,
}

/// The response of `GET /v1/status`: one server's view of the whole cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Absent until the cluster has been founded.
    pub cluster: Option<ClusterId>,
    /// The name that the servers' `--cluster-name` gave. Absent if the cluster has no name.
    pub cluster_name: Option<ClusterName>,
    /// 0 unless the cluster has been restored or recovered.
    pub epoch: u32,
    /// The format in force, which every server must know.
    pub format: u16,
    pub leader: Option<ReplicaId>,
    pub replicas: Vec<Member>,
    pub shards: Vec<Shard>,
    /// The number of nodes in each state. States without nodes are left out.
    pub nodes: BTreeMap<NodeState, u64>,
    /// The number of applications from a backup that start nothing until an admin resumes them.
    #[serde(default)]
    pub held_applications: u64,
    /// The logs of ended containers that agents have failed to send, or are slow to send. Absent if
    /// there are none, or if there is no leader to ask.
    pub unsent_logs: Option<ClusterUnsentLogs>,
    /// The servers' current problems and unfinished changes. Nodes' problems are not included.
    pub problems: Vec<String>,
}

/// An item of `GET /v1/shards`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    pub id: ShardId,
    /// Absent unless the shard has a leader that is in contact with a quorum.
    pub leader: Option<ReplicaId>,
    pub term: u64,
    /// The servers that should hold the shard. The actual voters differ while the shard moves.
    pub placement: Vec<ReplicaId>,
    pub replicas: Vec<ShardReplica>,
    /// How many events in the outbox, for any shard, this shard's cursor has yet to pass.
    pub outbox_lag: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShardReplica {
    pub id: ReplicaId,
    pub voter: bool,
    /// How many entries of the shard's log the replica has yet to apply. Absent if its server is
    /// down.
    pub lag: Option<u64>,
}

/// How long the timeline keeps what is written to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimelineRetention {
    #[schemars(range(min = 1))]
    pub seconds: u64,
}
