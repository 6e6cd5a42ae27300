//! Starts this server's replica of a shard, runs it, and discards it when the shard has moved away.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::{ReplicaId, ShardId};
use heddle_statemachine::Topology;
use heddle_storage::RaftLog;
use heddle_storage::consensus::Types;
use heddle_storage::shard::{Checkpoint, ShardDisk};
use openraft::Raft;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::LocalShards;
use super::state_machine::ShardStateMachine;
use crate::group::{GroupId, current_metrics, until_raft_stops};
use crate::peers::{PeerRequest, PeerResponse};
use crate::reconciler::{MembershipReconciler, TargetMembership};
use crate::{LeaderInfo, ServerFault, elections};

/// The most bytes of writes that are in flight at once in one shard. Further writes wait.
pub(super) const PROPOSED_BYTES_MAX: usize = 8 << 20;
const MOVE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REVISION_TIMEOUT: Duration = Duration::from_secs(1);
/// In a new cluster, only the preferred leader campaigns, for this many attempts.
const HEAD_START_TRIES: u32 = 10;
const HEAD_START_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct LocalShard {
    pub shard: ShardId,
    pub raft: Raft<Types, ShardStateMachine>,
    pub disk: Arc<ShardDisk>,
    pub(super) proposal_permits: Semaphore,
    pub(super) log: RaftLog,
    /// True once this replica may start an election.
    pub(super) may_campaign: watch::Sender<bool>,
}

impl LocalShard {
    /// The last leader that this replica has heard of, which may be long gone.
    pub(super) fn leader(&self) -> Option<ReplicaId> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    pub(super) fn is_voter(&self) -> bool {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        metrics.committed_membership_config.voter_ids().any(|id| id == metrics.id)
    }
}

impl LocalShards {
    /// Runs a replica of `shard` whenever the shard is placed on this server. Returns only with a
    /// fault.
    pub(super) async fn manage_shard(
        &self,
        shard: ShardId,
        disk: Arc<ShardDisk>,
        control_leader: &watch::Receiver<LeaderInfo>,
    ) -> Result<(), ServerFault> {
        let (host, registry) = (&self.0.network.host, &self.0.network.registry);
        loop {
            // A founder starts as a voter of every shard, even if the topology already places the
            // shard elsewhere.
            if !disk.has_replica() && (disk.ever_had_replica() || !registry.is_among_founders()) {
                registry
                    .until_topology(|topology| {
                        topology.shards[shard as usize].contains(&registry.id())
                    })
                    .await;
            }
            self.run_replica(shard, disk.clone(), control_leader).await?;
            // Check again, since the leader may have added this replica back meanwhile, and counted
            // its entries towards a quorum. The replica has now stopped, so if it is still not a
            // member, its data is not needed.
            if self.is_removed_from_group(shard).await {
                tracing::info!("shard {shard} has moved away");
                let disk = disk.clone();
                host.unblock(move || disk.discard_replica()).await?;
            }
            while disk.has_extra_generations() {
                self.remove_unused_generations(&disk).await?;
                sleep(MOVE_CHECK_INTERVAL).await;
            }
        }
    }

    /// Runs the replica until this server has been removed from the shard's group.
    async fn run_replica(
        &self,
        shard: ShardId,
        disk: Arc<ShardDisk>,
        control_leader: &watch::Receiver<LeaderInfo>,
    ) -> Result<(), ServerFault> {
        let super::LocalShardsInner { network, settings, by_id, .. } = &*self.0;
        let is_new = !disk.ever_had_replica() && network.registry.is_among_founders();
        let (new_replica, founders) = (disk.clone(), network.registry.founders());
        network
            .host
            .unblock(move || {
                if is_new {
                    new_replica.create_founding_replica(founders)
                } else {
                    new_replica.ensure_replica()
                }
            })
            .await?;
        let log = RaftLog::open(network.host.clone(), disk.log_store()).await?;
        let (machine, mut machine_gone) =
            ShardStateMachine::new(network.host.clone(), disk.clone(), settings.snapshot_entries);
        let config = Arc::new(settings.shard_config(shard));
        let peers = network.for_group::<Checkpoint>(GroupId::Shard(shard));
        let raft = Raft::build(settings.id, config, peers, log.clone(), machine).await;
        let raft = raft.map_err(ServerFault::raft)?;
        let may_campaign = watch::Sender::new(disk.election_floor().is_none() && !is_new);
        raft.runtime_config().elect(*may_campaign.borrow());
        raft.run();
        let proposal_permits = Semaphore::new(PROPOSED_BYTES_MAX);
        let local = Arc::new(LocalShard {
            shard,
            raft,
            disk,
            proposal_permits,
            log: log.clone(),
            may_campaign,
        });
        by_id.lock().insert(shard, local.clone());

        let maintenance = async {
            if is_new {
                self.give_head_start(&local).await;
            }
            tokio::select! {
                never = self.reconcile_membership(&local, control_leader) => match never {},

                error = self.maintain_disk(&local) => Err(error.into()),
                () = self.until_removed_from_group(shard) => Ok(()),
            }
        };
        tokio::select! {
            biased;
            fault = until_raft_stops(&local.raft, &mut machine_gone) => Err(fault),
            never = elections::run(&local.raft, network, log.watch_sync_status(), local.may_campaign.subscribe()) => {
                match never {}
            }
            outcome = maintenance => outcome,
        }?;
        by_id.lock().remove(&shard);
        local.raft.shutdown().await.map_err(ServerFault::raft)?;
        let _ = machine_gone.await;
        Ok(log.close().await?)
    }

    /// Lets each shard's preferred leader win the first election. That spreads the leaders over the
    /// servers sooner than the reconciler would.
    async fn give_head_start(&self, LocalShard { shard, raft, .. }: &LocalShard) {
        let registry = &self.0.network.registry;
        let is_preferred = registry.topology().preferred_leader(*shard) == Some(registry.id());
        // The other servers may still be opening their databases, so retry.
        for _ in 0..HEAD_START_TRIES {
            if current_metrics(raft).current_leader.is_some() {
                return;
            }
            if is_preferred {
                let _ = raft.trigger().elect(true).await;
            }
            sleep(HEAD_START_PAUSE).await;
        }
    }

    async fn reconcile_membership(
        &self,
        LocalShard { shard, raft, .. }: &LocalShard,
        control_leader: &watch::Receiver<LeaderInfo>,
    ) -> Infallible {
        let (registry, mut control_leader) = (&self.0.network.registry, control_leader.clone());
        let mut reconciler = MembershipReconciler::default();
        loop {
            // Without a control leader, this server's topology may be long out of date.
            let _ = control_leader.wait_for(|info| info.leader.is_some()).await.map(drop);
            let topology = registry.topology();
            let target = TargetMembership {
                voters: topology.shards[*shard as usize].clone(),
                learners: Default::default(),
                preferred_leader: topology.preferred_leader(*shard),
            };
            let nodes = BTreeSet::from_iter(
                current_metrics(raft).membership_config.nodes().map(|node| *node.0),
            );
            let would_move = raft.is_leader() && nodes != target.voters;
            let pause =
                match would_move && !self.is_topology_current(&topology, &control_leader).await {
                    true => MOVE_CHECK_INTERVAL,
                    false => reconciler.step(raft, &target).await,
                };
            let _ = timeout(
                self.0.network.host.aligned(pause),
                registry.until_topology(|latest| latest.revision != topology.revision),
            )
            .await;
        }
    }

    /// True if the control leader confirms that `topology` is the latest. A server that was down
    /// can lead a shard long before it has caught up with the control log, and must not move
    /// replicas or remove data on the basis of an old topology.
    pub async fn is_topology_current(
        &self,
        topology: &Topology,
        control_leader: &watch::Receiver<LeaderInfo>,
    ) -> bool {
        let leader = control_leader.borrow().leader;
        match leader {
            Some(id) if id != self.0.settings.id => matches!(
                self.0.network.request(id, PeerRequest::TopologyRevision, REVISION_TIMEOUT).await,
                Ok(PeerResponse::TopologyRevision(latest)) if latest <= topology.revision
            ),
            own => own.is_some(),
        }
    }

    async fn until_removed_from_group(&self, shard: ShardId) {
        let registry = &self.0.network.registry;
        loop {
            registry
                .until_topology(|topology| {
                    !topology.shards[shard as usize].contains(&registry.id())
                })
                .await;
            if self.is_removed_from_group(shard).await {
                return;
            }
            sleep(MOVE_CHECK_INTERVAL).await;
        }
    }

    async fn is_removed_from_group(&self, shard: ShardId) -> bool {
        self.members(shard).await.is_some_and(|members| !members.contains(&self.0.settings.id))
    }
}
