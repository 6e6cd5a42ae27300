//! How a replica is set up, and Raft's timing.

use std::collections::BTreeMap;
use std::time::Duration;

use heddle_api::{BaseUrl, ReplicaId};
use heddle_statemachine::Retention;
use openraft::{Config, SnapshotPolicy};

#[derive(Debug, Clone)]
pub struct Settings {
    pub id: ReplicaId,
    /// Every replica, this one included. The ids are fixed for life; the URLs may change.
    pub peers: BTreeMap<ReplicaId, BaseUrl>,
    pub node_timeout: Duration,
    pub retention: Retention,
    /// For a new cluster. One that exists keeps its own.
    pub queues: Option<heddle_statemachine::Config>,
    /// Log entries between snapshots. As many again are kept behind a snapshot, so that a follower
    /// that is only a little late needs none.
    pub snapshot_entries: u64,
}

impl Settings {
    pub const NODE_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
    pub const SNAPSHOT_ENTRIES_DEFAULT: u64 = 20_000;

    pub fn new(id: ReplicaId, peers: BTreeMap<ReplicaId, BaseUrl>) -> Self {
        Self {
            id,
            peers,
            node_timeout: Self::NODE_TIMEOUT_DEFAULT,
            retention: Retention::default(),
            queues: None,
            snapshot_entries: Self::SNAPSHOT_ENTRIES_DEFAULT,
        }
    }

    pub(crate) fn raft_config(&self) -> Config {
        let config = Config {
            cluster_name: "control".into(),
            heartbeat_interval: 75,
            // A follower first waits out the leader's lease, which is the larger of these, so it
            // stands for election after 450 to 600 ms of silence: six missed heartbeats or more.
            election_timeout_min: 150,
            election_timeout_max: 300,
            enable_pre_vote: Some(true),
            // A restarted leader would otherwise serve from a state that it has yet to replay.
            enable_leader_restore: Some(false),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(self.snapshot_entries),
            max_in_snapshot_log_to_keep: self.snapshot_entries,
            max_payload_entries: 4096,
            backoff: "10ms 20ms 40ms ...200ms".into(),
            ..Config::default()
        };
        config.validate().expect("the timings agree with each other")
    }
}
