//! A server's settings, and warnings about flags that an existing cluster ignores.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use heddle_api::ShardId;
use heddle_raft::Replica;
use heddle_statemachine::{QueueConfig, Retention};

use crate::pages::PageSettings;

#[derive(Debug, Clone)]
pub struct ServerSettings {
    pub replica: heddle_raft::RaftSettings,
    /// The number of shards of a new cluster. An existing cluster keeps its own.
    pub shards: ShardId,
    /// How long the timeline of a new cluster keeps what is written to it.
    pub timeline_retention: Duration,
    /// The queues of a new cluster. An existing cluster keeps its own.
    pub queues: Option<QueueConfig>,
    pub node_timeout: Duration,
    /// How long a node is kept after its agent has gone.
    pub node_retention: Duration,
    pub retention: Retention,
    /// What each user may store in the timeline. By default the quota follows from the disk's size.
    pub timeline_quota_bytes: Option<u64>,
    /// The folder of system services, which the leader reads regularly. It may be a URL.
    pub system_services: Option<PathBuf>,
    /// `None` if the server has no proxy for masters' pages.
    pub pages: Option<PageSettings>,
    /// The folder of Hadoop's configuration.
    pub hadoop_conf: Option<PathBuf>,
    /// Hadoop's `fs.defaultFS`, unless that is `file:`.
    pub default_file_system: Option<String>,
    /// The hosts that notices may go to. An empty list means all, or in a secure cluster none.
    pub notify_hosts: Vec<crate::notices::HostPattern>,
}

impl ServerSettings {
    pub const SHARDS_DEFAULT: ShardId = 4;
    pub const TIMELINE_RETENTION_DEFAULT: Duration = Duration::from_secs(30 * 24 * 3600);
    pub const NODE_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
    pub const NODE_RETENTION_DEFAULT: Duration = Duration::from_secs(7 * 24 * 3600);

    pub fn new(replica: heddle_raft::RaftSettings) -> Self {
        Self {
            replica,
            shards: Self::SHARDS_DEFAULT,
            timeline_retention: Self::TIMELINE_RETENTION_DEFAULT,
            queues: None,
            node_timeout: Self::NODE_TIMEOUT_DEFAULT,
            node_retention: Self::NODE_RETENTION_DEFAULT,
            retention: Retention::default(),
            timeline_quota_bytes: None,
            system_services: None,
            pages: None,
            hadoop_conf: None,
            default_file_system: None,
            notify_hosts: Vec::new(),
        }
    }

    pub(crate) async fn warn_of_ignored_flags(&self, replica: &Replica) -> Infallible {
        let topology = replica.until_topology(|topology| !topology.shards.is_empty()).await;
        let (shards, retention) =
            (topology.shard_ids().end, Duration::from_secs(topology.retention_seconds));
        let flag = Duration::from_secs(self.timeline_retention.as_secs());
        if ![retention, Self::TIMELINE_RETENTION_DEFAULT].contains(&flag) {
            tracing::warn!(
                "--timeline-retention is ignored: the cluster's is {retention:?}, which `heddle \
                 admin retention` changes"
            );
        }
        if ![shards, Self::SHARDS_DEFAULT].contains(&self.shards) {
            tracing::warn!("--shards is ignored: the cluster was founded with {shards}");
        }
        if let Some((wanted, name)) = self.replica.cluster_name.as_ref().zip(topology.name.as_ref())
            && wanted != name
        {
            tracing::warn!(
                "the cluster is named {name}, and becomes {wanted} only when every server is up and \
                 none has another --cluster-name"
            );
        }
        self.warn_if_queues_differ(replica).await;
        std::future::pending().await
    }

    /// An operator who edits the queue file and restarts must be told that this has no effect.
    async fn warn_if_queues_differ(&self, replica: &Replica) {
        let Some(file) = &self.queues else { return };
        replica.until_recovered().await;
        let changes = replica.read_stale().queues().config.changes_to(file);
        if let Some(first) = changes.first() {
            tracing::warn!(
                "the --queues file differs from the cluster's live configuration, and is ignored. \
                 `heddle queue apply` would make {} changes, the first being: {first}",
                changes.len()
            );
        }
    }
}
