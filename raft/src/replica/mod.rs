//! [`Replica`], the handle to this server's replica of the control group.

mod format;
mod lifecycle;
mod proposals;
#[cfg(test)]
mod tests;
mod trimming;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use heddle_api::{BaseUrl, RaftStatus, ReplicaId, ServerRole, ShardId};
use heddle_host::{Credential, SharedHost};
use heddle_statemachine::{Change, State, Time, Topology};
use heddle_storage::consensus::Runtime;
use heddle_storage::shard::SharedVolume;
use heddle_storage::{ControlSnapshot, SnapshotStore};
use openraft::ReadPolicy;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::trimming::LogGrowth;
use crate::applied::{AppliedState, Subscription};
use crate::group::{GroupView, current_metrics};
use crate::leadership::{LeaderInfo, LeaderTracker};
use crate::peers::{PeerNetwork, PeerRegistry};
use crate::{Error, LatencyMetrics, LeaderTerm, LocalShards, LogHealth, Raft, RaftSettings};

#[derive(Clone)]
pub struct Replica(pub(crate) Arc<ReplicaInner>);

pub(crate) struct ReplicaInner {
    pub host: SharedHost,
    pub settings: RaftSettings,
    pub raft: Raft,
    pub applied: AppliedState,
    pub registry: Arc<PeerRegistry>,
    pub network: PeerNetwork,
    pub leader_tracker: LeaderTracker,
    /// Until this is true, the server refuses Raft's requests, since openraft accepts the initial
    /// membership only on a founder that has not voted.
    pub has_joined: AtomicBool,
    pub shards: LocalShards,
    /// Set while this replica leads, from when it has committed the term's first command.
    pub leader_term: watch::Sender<Option<Arc<LeaderTerm>>>,
    pub volume: SharedVolume,
    pub log_health: parking_lot::Mutex<LogHealth>,
    latency_metrics: LatencyMetrics,
    proposal_permits: Semaphore,
    account_proposal_permits: heddle_host::KeyedSemaphores<Arc<str>>,
    /// Each proposal in flight holds a clone.
    proposals_in_flight: Arc<()>,
    snapshots: SnapshotStore,
    log_growth: watch::Sender<LogGrowth>,
}

impl Replica {
    /// Runs `future` with a random seed for openraft, which panics if it spawns a task or picks a
    /// timeout without one.
    pub(crate) fn with_random_seed<F: Future>(
        &self,
        future: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        Runtime::scope(self.0.host.random(), future)
    }

    pub fn id(&self) -> ReplicaId {
        self.0.settings.id
    }

    pub fn role(&self) -> ServerRole {
        self.0.settings.role()
    }

    pub fn url_of(&self, id: ReplicaId) -> Option<BaseUrl> {
        self.0.registry.url_of(id)
    }

    /// The URLs for clients and agents: those of the control servers that are not leaving.
    pub fn control_server_urls(&self) -> Vec<BaseUrl> {
        let topology = self.0.registry.topology();
        match topology.members.is_empty() {
            true => self.0.settings.peers.values().cloned().collect(),
            false => {
                let voters = topology.servers_not_leaving(ServerRole::Control);
                voters.into_iter().filter_map(|id| self.url_of(id)).collect()
            }
        }
    }

    /// The latest topology on this server's disk. It is empty until the cluster is founded.
    pub fn topology(&self) -> Arc<Topology> {
        self.0.registry.topology()
    }

    /// The URLs of all known members, including this server.
    pub fn all_urls(&self) -> Vec<BaseUrl> {
        let ids = self.0.registry.other_members().into_iter().chain([self.id()]);
        ids.filter_map(|id| self.url_of(id)).collect()
    }

    pub fn latency_metrics(&self) -> &LatencyMetrics {
        &self.0.latency_metrics
    }

    /// On the leader, how many entries each other server has yet to store.
    pub fn follower_lags(&self) -> BTreeMap<ReplicaId, u64> {
        let metrics = current_metrics(&self.0.raft);
        let end = metrics.last_log_index.unwrap_or(0);
        let followers =
            metrics.replication.into_iter().flatten().filter(|(id, _)| *id != self.id());
        followers
            .map(|(id, last)| (id, end.saturating_sub(last.map_or(0, |log_id| log_id.index))))
            .collect()
    }

    pub fn local_shards(&self) -> &LocalShards {
        &self.0.shards
    }

    /// The control group's leader, or `None` if there has been no recent contact with it.
    pub fn leader(&self) -> Option<ReplicaId> {
        self.0.leader_tracker.leader()
    }

    /// For how long [`Self::leader`] has been `None`.
    pub fn time_without_leader(&self) -> std::time::Duration {
        self.0.leader_tracker.time_without_leader()
    }

    /// Watches [`Self::leader`] and its term. This may report a change before [`Self::status`]
    /// does.
    pub fn watch_leader(&self) -> watch::Receiver<LeaderInfo> {
        self.0.leader_tracker.watch()
    }

    pub fn status(&self) -> RaftStatus {
        let metrics = current_metrics(&self.0.raft);
        let GroupView { voters, learners, .. } = GroupView::from_metrics(&metrics);
        RaftStatus {
            id: self.id(),
            // The tracked leader does not change in step with the metrics, and must not be paired
            // with another leader's term.
            leader: self.leader().filter(|&id| metrics.current_leader == Some(id)),
            term: metrics.current_term,
            voters: voters.into_iter().collect(),
            learners: learners.into_iter().collect(),
            last_log_index: metrics.last_log_index,
            applied_index: metrics.last_applied.map(|id| id.index),
            snapshot_index: metrics.snapshot.map(|id| id.index),
            purged_index: metrics.purged.map(|id| id.index),
        }
    }

    /// A linearizable read: the state has every write that was acknowledged before this call. Fails
    /// unless this replica leads.
    pub async fn read(&self) -> Result<State, Error> {
        self.leader_term()?;
        let confirmed = self.0.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        confirmed.map(|_| self.read_stale()).map_err(|_| Error::NotLeader)
    }

    /// Like [`Self::read`], but also returns the state's position in the log.
    pub async fn read_snapshot(&self) -> Result<ControlSnapshot, Error> {
        self.read().await.map(|_| self.0.applied.snapshot())
    }

    /// The state as far as this replica has applied it, which may be behind the leader.
    pub fn read_stale(&self) -> State {
        self.0.applied.state()
    }

    pub fn applied(&self) -> &AppliedState {
        &self.0.applied
    }

    /// The topology with which this server founds a cluster.
    pub fn founding_topology(&self, shards: ShardId) -> Topology {
        let founders = self.0.registry.founders().into_iter();
        let founders = founders.filter_map(|id| Some((id, self.url_of(id)?))).collect();
        Topology { format: self.0.settings.format, ..Topology::for_new_cluster(&founders, shards) }
    }

    /// Waits until the topology on this server's disk satisfies `condition`.
    pub async fn until_topology(&self, condition: impl Fn(&Topology) -> bool) -> Arc<Topology> {
        self.0.registry.until_topology(condition).await
    }

    /// Waits until a restarted replica has applied all that it had applied before.
    pub async fn until_recovered(&self) {
        let _ = self.with_random_seed(self.0.raft.wait_for_recovery(None)).await;
    }

    pub fn subscribe(&self, change: Change) -> Subscription {
        self.0.applied.subscribe(change)
    }

    /// Cluster time. On the leader, this is also no earlier than the time of the last command.
    pub fn now(&self) -> Time {
        self.leader_term().map_or_else(|_| self.0.network.clock.now(), |term| term.now(self))
    }

    /// Cluster time, as the shards stamp it on their entries.
    pub fn cluster_time(&self) -> Time {
        self.0.network.clock.now()
    }

    /// Cluster time, for checking whether a token has expired. Until the servers' clocks have
    /// agreed, this is at least the state's time, since the state forgets the revocations of
    /// expired tokens.
    pub fn token_time(&self) -> Time {
        let clock = &self.0.network.clock;
        if clock.is_confirmed() {
            clock.now()
        } else {
            clock.now().max(self.0.applied.peek(State::now))
        }
    }

    /// How far this server's wall clock is ahead of cluster time.
    pub fn clock_skew_ms(&self) -> i64 {
        self.0.network.clock.skew_ms()
    }

    /// What this server authenticates with to other servers.
    pub fn credential(&self) -> Credential {
        self.0.network.clock.attach_to(self.0.settings.credential.clone())
    }

    pub(crate) fn leader_term(&self) -> Result<Arc<LeaderTerm>, Error> {
        self.0.leader_term.borrow().clone().ok_or(Error::NotLeader)
    }
}
