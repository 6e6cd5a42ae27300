//! A replica's settings, and Raft's timeouts.

use std::collections::BTreeMap;
use std::time::Duration;

use heddle_api::{BaseUrl, ClusterName, ReplicaId, ServerRole, ShardId};
use heddle_codec::LATEST_FORMAT;
use heddle_host::Credential;
use openraft::{Config, SnapshotPolicy};

#[derive(Debug, Clone)]
pub struct RaftSettings {
    pub id: ReplicaId,
    /// The founders, including this server. A server that joins later lists only itself. The URLs
    /// may change between starts.
    pub peers: BTreeMap<ReplicaId, BaseUrl>,
    pub joining: Option<JoinSettings>,
    /// How long a single founder waits, before it founds a cluster, for an existing cluster to
    /// contact it.
    pub listen_before_founding: Duration,
    /// The number of log entries between snapshots. The same number is kept before a snapshot, so
    /// that a follower that lags slightly needs no snapshot.
    pub snapshot_entries: u64,
    /// With less free space than this, the server is short of disk.
    pub disk_free_bytes_min: u64,
    /// What this server authenticates with to its peers.
    pub credential: Credential,
    /// The latest format that this server knows.
    pub format: u16,
    /// The name that this server wants the cluster to have.
    pub cluster_name: Option<ClusterName>,
}

/// How a server with an empty data directory joins an existing cluster.
#[derive(Debug, Clone)]
pub struct JoinSettings {
    /// The URL of any member. With `None`, the server is a standby and waits to be invited.
    pub through: Option<BaseUrl>,
    pub role: ServerRole,
    /// The member that this server replaces.
    pub replaces: Option<ReplicaId>,
}

impl RaftSettings {
    /// Long enough for a cluster to make contact: a leader retries an unreachable member every 200
    /// ms, and a voter without a leader campaigns at least every 600 ms.
    pub const LISTEN_BEFORE_FOUNDING: Duration = Duration::from_millis(700);
    pub const SNAPSHOT_ENTRIES_DEFAULT: u64 = 20_000;

    pub fn new(id: ReplicaId, peers: BTreeMap<ReplicaId, BaseUrl>) -> Self {
        Self {
            id,
            peers,
            joining: None,
            listen_before_founding: Duration::ZERO,
            snapshot_entries: Self::SNAPSHOT_ENTRIES_DEFAULT,
            disk_free_bytes_min: 0,
            credential: Credential::default(),
            format: LATEST_FORMAT,
            cluster_name: None,
        }
    }

    pub(crate) fn role(&self) -> ServerRole {
        self.joining.as_ref().map_or(ServerRole::Control, |joining| joining.role)
    }

    /// A shard has longer timeouts than the control group, since there are several shards and no
    /// job waits for them.
    pub(crate) fn shard_config(&self, shard: ShardId) -> Config {
        let config = Config {
            cluster_name: format!("shard {shard}"),
            heartbeat_interval: 400,
            election_timeout_min: 500,
            election_timeout_max: 1000,
            // Entries vary too much in size for a count to bound the log, so `Shards::trim` bounds
            // it.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..self.raft_config()
        };
        config.validate().expect("the timings agree with each other")
    }

    pub(crate) fn raft_config(&self) -> Config {
        let config = Config {
            cluster_name: "control".into(),
            heartbeat_interval: 100,
            // A follower first waits for the leader's lease to expire, which takes
            // `election_timeout_max`. So it campaigns after 450 to 600 ms of silence: four missed
            // heartbeats or more.
            election_timeout_min: 150,
            election_timeout_max: 300,
            enable_pre_vote: Some(true),
            // A restarted leader would otherwise serve from a state that it has yet to replay.
            enable_leader_restore: Some(false),
            // Lets a follower that has dropped a damaged last record receive those entries again. A
            // follower that has lost its whole disk is refused by the peer registry.
            allow_log_reversion: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_entries),
            max_in_snapshot_log_to_keep: self.snapshot_entries,
            max_payload_entries: 4096,
            backoff: Some("10ms 20ms 40ms ...200ms".into()),
            ..Config::default()
        };
        config.validate().expect("the timings agree with each other")
    }
}
