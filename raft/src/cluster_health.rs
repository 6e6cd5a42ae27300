//! Collects the health of every Raft group from every server. Each server is queried directly, so
//! this works without a leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::{
    ClusterName, ClusterUnsentLogs, Member, MemberState, ReplicaId, ServerRole, Shard, ShardId,
    ShardReplica,
};
use heddle_codec::stored;
use heddle_statemachine::{State, Topology};
use parking_lot::MutexGuard;

use crate::Replica;
use crate::clock::SKEW_MS_MAX;
use crate::group::{GroupId, GroupView, current_metrics, is_majority};
use crate::peers::{PeerRequest, PeerResponse};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A replica that lags by more entries is reported as catching up. Under load, no lag is ever 0.
const LAG_MAX: u64 = 1000;

pub struct ClusterHealth {
    topology: Arc<Topology>,
    /// Has an entry only for the servers that responded.
    servers: BTreeMap<ReplicaId, ServerHealth>,
    /// For each shard, how many of the outbox's events come after the shard's cursor.
    outbox_lags: Vec<u64>,
    /// Problems that only the server that collected this report knows about.
    local_problems: Vec<String>,
}

/// One server's report on itself.
#[stored]
pub struct ServerHealth {
    version: String,
    pub format: u16,
    pub disk: DiskStatus,
    views: BTreeMap<GroupId, GroupView>,
    #[since(2, ignorable)]
    clock_skew_ms: Option<i64>,
    #[since(2, ignorable)]
    cluster_name: Option<ClusterName>,
    #[since(2, ignorable)]
    logs: Box<LogHealth>,
}

/// What one server knows about the file store and the aggregation of containers' logs.
#[stored]
#[derive(Clone, Default, PartialEq)]
pub struct LogHealth {
    /// Why the server's last check of its log store failed.
    pub store_problem: Option<String>,
    /// Only the leader has this, from the agents' polls.
    pub unsent: Option<ClusterUnsentLogs>,
    /// For each shard that the server holds, the number of files of which it has yet to get a copy.
    pub missing_files: BTreeMap<ShardId, u64>,
}

/// The free space on a server's disk.
#[stored]
#[derive(Clone, Copy)]
pub struct DiskStatus {
    pub free_bytes: Option<u64>,
    pub is_low: bool,
}

impl Replica {
    pub async fn cluster_health(&self) -> ClusterHealth {
        // The topology on disk may be slightly behind the applied one, or ahead of it after a
        // restart.
        let (persisted, applied) =
            (self.0.registry.topology(), self.read_stale().topology().clone());
        let topology = if applied.revision > persisted.revision { applied } else { persisted };
        let others = topology.members.keys().filter(|&&id| id != self.id());
        let others =
            join_all(others.map(async |&id| Some((id, self.fetch_server_health(id).await?)))).await;
        let servers =
            others.into_iter().flatten().chain([(self.id(), self.server_health().await)]).collect();
        let lags = |state: &State| {
            state
                .shard_cursors()
                .iter()
                .map(|cursor| state.unpublished_range().end - cursor)
                .collect()
        };
        let admission_wait = self.0.network.admission_wait_reason.lock().clone();
        let local_problems = Vec::from_iter(admission_wait);
        ClusterHealth { topology, servers, outbox_lags: self.0.applied.peek(lags), local_problems }
    }

    /// Waits briefly until this replica has applied as much as the leader. Returns false on a
    /// timeout, if there is no leader, or if this replica is the leader.
    pub async fn catch_up_with_leader(&self) -> bool {
        let leader = self.0.leader_tracker.leader().filter(|&id| id != self.id());
        let Some(leader) = leader else { return false };
        let health = self.fetch_server_health(leader).await;
        let view = health.as_ref().and_then(|health| health.views.get(&GroupId::Control));
        let Some(view) = view.filter(|view| view.is_leader) else { return false };
        let wait = self.0.raft.wait(Some(RESPONSE_TIMEOUT));
        self.with_random_seed(wait.applied_index_at_least(view.applied, "caught up")).await.is_ok()
    }

    async fn fetch_server_health(&self, id: ReplicaId) -> Option<ServerHealth> {
        match self.0.network.request(id, PeerRequest::Health, RESPONSE_TIMEOUT).await {
            Ok(PeerResponse::Health(health)) => Some(health),
            _ => None,
        }
    }

    pub async fn disk_status(&self) -> DiskStatus {
        let volume = self.0.volume.clone();
        let free_bytes =
            self.0.host.unblock(move || volume.space()).await.map(|space| space.free_bytes);
        let is_short = free_bytes.is_some_and(|free| free < self.0.settings.disk_free_bytes_min);
        DiskStatus { free_bytes, is_low: is_short }
    }

    pub(crate) async fn server_health(&self) -> ServerHealth {
        let (disk, format) = (self.disk_status().await, self.0.settings.format);
        let control = (GroupId::Control, GroupView::from_metrics(&current_metrics(&self.0.raft)));
        let shards = self.0.shards.views().into_iter().map(|(id, view)| (GroupId::Shard(id), view));
        let views = shards.chain([control]).collect();
        ServerHealth {
            version: env!("CARGO_PKG_VERSION").into(),
            format,
            disk,
            views,
            clock_skew_ms: Some(self.clock_skew_ms()),
            cluster_name: self.0.settings.cluster_name.clone(),
            logs: Box::new(self.log_health().clone()),
        }
    }

    /// The part of this server's health report that the caller keeps up to date.
    pub fn log_health(&self) -> MutexGuard<'_, LogHealth> {
        self.0.log_health.lock()
    }
}

impl ClusterHealth {
    pub(crate) fn is_up(&self, id: &ReplicaId) -> bool {
        self.servers.contains_key(id)
    }

    pub(crate) fn server(&self, id: ReplicaId) -> Option<&ServerHealth> {
        self.servers.get(&id)
    }

    /// Returns the name that the cluster should take, if all servers that want a name want the same
    /// one. A renaming also needs every server to be up, since one that is down may disagree.
    pub(crate) fn agreed_name(&self) -> Option<ClusterName> {
        let may_change =
            self.topology.name.is_none() || self.topology.members.keys().all(|id| self.is_up(id));
        let mut wanted = self.wanted_names();
        wanted.pop_first().filter(|_| wanted.is_empty() && may_change).cloned()
    }

    fn wanted_names(&self) -> BTreeSet<&ClusterName> {
        self.servers.values().filter_map(|server| server.cluster_name.as_ref()).collect()
    }

    /// Describes each problem of the servers and the shards. Empty if the cluster is healthy.
    pub fn problems(&self) -> Vec<String> {
        let (members, mut problems) = (self.members(), self.local_problems.clone());
        if !members.iter().any(|member| member.leader) {
            problems.push("the control group has no leader".into());
        }
        // A cluster that has a name keeps it while its servers disagree, as they do halfway through a
        // rolling restart. That is not a problem, or `--wait-for` would stop the restart.
        let names = Vec::from_iter(self.wanted_names().into_iter().map(ClusterName::as_str));
        if self.topology.name.is_none() && names.len() > 1 {
            problems.push(format!("the servers disagree on --cluster-name: {}", names.join(", ")));
        }
        let is_behind = |lag: Option<u64>| lag.is_none_or(|lag| lag > LAG_MAX);
        for Member { id, up, state, lag, short_of_disk, clock_skew_ms, .. } in members {
            if let Some(skew_ms) =
                clock_skew_ms.filter(|skew_ms| skew_ms.unsigned_abs() > SKEW_MS_MAX)
            {
                let (seconds, direction) = (
                    skew_ms.unsigned_abs() / 1000,
                    if skew_ms > 0 { "ahead of" } else { "behind" },
                );
                problems.push(format!(
                    "the clock of server {id} is {seconds} s {direction} cluster time"
                ));
            }
            let checks = [
                (!up, "is down"),
                (state == MemberState::Joining, "is joining"),
                (state == MemberState::Leaving, "is leaving"),
                (up && is_behind(lag), "is catching up"),
                (short_of_disk, "is short of disk"),
            ];
            problems.extend(
                checks
                    .iter()
                    .filter(|(applies, _)| *applies)
                    .map(|(_, text)| format!("server {id} {text}")),
            );
        }
        for (id, server) in &self.servers {
            let problem = server.logs.store_problem.as_ref();
            problems
                .extend(problem.map(|why| format!("server {id} cannot use its log store: {why}")));
            let missing = server.logs.missing_files.values().sum::<u64>();
            problems.extend(
                (missing > 0)
                    .then(|| format!("server {id} lacks {missing} files of the file store")),
            );
        }
        for Shard { id, leader, placement, replicas, .. } in self.shards() {
            let checks = [
                (leader.is_none(), "has no leader"),
                (replicas.iter().any(|replica| !placement.contains(&replica.id)), "is moving"),
                (
                    replicas
                        .iter()
                        .any(|replica| self.is_up(&replica.id) && is_behind(replica.lag)),
                    "is catching up",
                ),
            ];
            problems.extend(
                checks
                    .iter()
                    .filter(|(applies, _)| *applies)
                    .map(|(_, text)| format!("shard {id} {text}")),
            );
        }
        problems
    }

    pub fn unsent_logs(&self) -> Option<ClusterUnsentLogs> {
        let (leader, _) = self.best_view(GroupId::Control);
        self.server(leader?)?.logs.unsent.clone()
    }

    /// Finds a shard that has no majority of its voters up, and returns it with those voters. If no
    /// server reports the shard's voters, its placement is used instead.
    pub(crate) fn shard_without_quorum(&self) -> Option<(ShardId, BTreeSet<ReplicaId>)> {
        let mut all = (0..).zip(&self.topology.shards).map(|(id, placement)| {
            let voters = self.best_view(GroupId::Shard(id)).1.voters;
            (id, if voters.is_empty() { placement.clone() } else { voters })
        });
        all.find(|(_, voters)| !is_majority(voters, |id| self.is_up(id)))
    }

    pub fn members(&self) -> Vec<Member> {
        let (leader, control) = self.best_view(GroupId::Control);
        let shards = self.topology.shard_ids().map(|id| (id, self.best_view(GroupId::Shard(id)).1));
        let shards = Vec::from_iter(shards.zip(&self.topology.shards));
        let members = self.topology.members.iter().map(|(&id, member)| {
            let voter = control.voters.contains(&id);
            let is_joining = (member.role == ServerRole::Control && !voter)
                || shards.iter().any(|((_, view), placement)| {
                    placement.contains(&id) && !view.voters.contains(&id)
                });
            let held = shards.iter().filter(|((_, view), _)| view.voters.contains(&id));
            let health = self.server(id);
            Member {
                id,
                url: member.url.clone(),
                role: member.role,
                state: match (member.leaving, is_joining) {
                    (true, _) => MemberState::Leaving,
                    (false, true) => MemberState::Joining,
                    (false, false) => MemberState::Serving,
                },
                up: self.is_up(&id),
                voter,
                leader: leader == Some(id),
                lag: self.lag(GroupId::Control, id),
                shards: held.map(|((shard, _), _)| *shard).collect(),
                version: health.map(|health| health.version.clone()),
                format: health.map(|health| health.format),
                disk_free_mb: health.and_then(|health| Some(health.disk.free_bytes? >> 20)),
                clock_skew_ms: health.and_then(|health| health.clock_skew_ms),
                short_of_disk: health.map_or(member.is_short_of_disk, |health| health.disk.is_low),
            }
        });
        members.collect()
    }

    pub fn shards(&self) -> Vec<Shard> {
        let shards = (0..).zip(&self.topology.shards).map(|(id, placement)| {
            let group = GroupId::Shard(id);
            let (leader, GroupView { term, voters, learners, .. }) = self.best_view(group);
            let all: BTreeSet<_> = &(&voters | &learners) | placement;
            let replica =
                |id| ShardReplica { id, voter: voters.contains(&id), lag: self.lag(group, id) };
            Shard {
                id,
                leader,
                term,
                placement: placement.iter().copied().collect(),
                replicas: all.into_iter().map(replica).collect(),
                outbox_lag: self.outbox_lags.get(id as usize).copied().unwrap_or(0),
            }
        });
        shards.collect()
    }

    fn group_views(&self, group: GroupId) -> impl Iterator<Item = (ReplicaId, &GroupView)> {
        self.servers.iter().filter_map(move |(&id, health)| Some((id, health.views.get(&group)?)))
    }

    /// Returns the group's leader and the leader's view. Without a leader, returns the view of the
    /// most advanced replica.
    fn best_view(&self, group: GroupId) -> (Option<ReplicaId>, GroupView) {
        let best = self
            .group_views(group)
            .max_by_key(|(_, view)| (view.term, view.is_leader, view.applied));
        best.map(|(id, view)| (view.is_leader.then_some(id), view.clone())).unwrap_or_default()
    }

    /// How many fewer entries server `id` has applied than the group's most advanced replica.
    fn lag(&self, group: GroupId, id: ReplicaId) -> Option<u64> {
        let count = |view: &GroupView| view.applied.map_or(0, |index| index + 1);
        let most = self.group_views(group).map(|(_, view)| count(view)).max()?;
        Some(most - count(self.server(id)?.views.get(&group)?))
    }
}
