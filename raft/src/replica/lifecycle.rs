//! Starts a replica: opens its disks, waits for admission, and runs its loops until a fault.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use heddle_host::{SharedHost, Transport};
use heddle_statemachine::Change;
use heddle_storage::consensus::Runtime;
use heddle_storage::{ControlSnapshot, RaftLog, SnapshotStore};
use tokio::sync::{Semaphore, oneshot, watch};

use super::proposals::{PROPOSALS_PER_ACCOUNT_MAX, PROPOSED_BYTES_MAX};
use super::{Replica, ReplicaInner};
use crate::applied::AppliedState;
use crate::clock::ClusterClock;
use crate::group::{GroupId, until_raft_stops};
use crate::leadership::LeaderTracker;
use crate::peers::{LeaderConnections, PeerNetwork, PeerRegistry};
use crate::state_machine::{ControlStateMachine, check_format};
use crate::{Disks, LatencyMetrics, LocalShards, Raft, RaftSettings, ServerFault, elections};

impl Replica {
    /// Opens the disks. The replica takes part in the cluster while the returned future is polled,
    /// and the process should end when that future does.
    pub async fn open(
        host: SharedHost,
        settings: RaftSettings,
        disks: Disks,
    ) -> Result<(Self, impl Future<Output = ServerFault> + Send), ServerFault> {
        let registry =
            Arc::new(PeerRegistry::open(host.clone(), disks.log.clone(), &settings).await?);
        let log = RaftLog::open(host.clone(), disks.log).await?;
        let snapshots = SnapshotStore::open(host.clone(), disks.snapshots).await?;
        let applied = AppliedState::default();
        let (machine, machine_gone) =
            ControlStateMachine::new(applied.clone(), snapshots.clone(), settings.format);
        let log_growth = machine.log_growth.clone();
        check_format(&applied.state(), settings.format)?;
        let clock = ClusterClock::new(host.clone());
        let network = PeerNetwork {
            host: host.clone(),
            transport: Transport::new(host.clone())
                .with_credential(clock.attach_to(settings.credential.clone())),
            registry: registry.clone(),
            storage_error: watch::Sender::default(),
            failed_transfers: Arc::default(),
            inviter_url: Arc::default(),
            leader_connections: LeaderConnections::new(),
            clock,
            syncs: log.watch_sync_status(),
            process_id: host.random(),
            admission_wait_reason: Arc::default(),
        };
        let config = Arc::new(settings.raft_config());
        let build = Raft::build(
            settings.id,
            config,
            network.for_group::<ControlSnapshot>(GroupId::Control),
            log.clone(),
            machine,
        );
        let raft = Runtime::scope(host.random(), build).await.map_err(ServerFault::raft)?;

        let replica = Self(Arc::new(ReplicaInner {
            shards: LocalShards::new(network.clone(), settings.clone()),
            host,
            settings,
            raft,
            applied,
            registry,
            network,
            leader_tracker: LeaderTracker::default(),
            has_joined: false.into(),
            leader_term: watch::Sender::default(),
            volume: disks.shards,
            log_health: Default::default(),
            latency_metrics: LatencyMetrics::default(),
            proposal_permits: Semaphore::new(PROPOSED_BYTES_MAX as usize),
            account_proposal_permits: heddle_host::KeyedSemaphores::new(PROPOSALS_PER_ACCOUNT_MAX),
            proposals_in_flight: Arc::default(),
            snapshots,
            log_growth,
        }));
        let running = replica.clone().run(log, machine_gone);
        Ok((replica.clone(), replica.with_random_seed(running)))
    }

    async fn run(self, log: RaftLog, mut machine_gone: oneshot::Receiver<()>) -> ServerFault {
        let ReplicaInner { raft, network, leader_tracker, shards, settings, volume, .. } = &*self.0;
        if let Err(fault) = self.join().await {
            return fault;
        }
        let always = watch::channel(true).1;
        tokio::select! {
            biased;
            fault = until_raft_stops(raft, &mut machine_gone) => fault,
            fault = network.monitor_membership(self.watch_leader(), settings.joining.as_ref()) => fault,
            fault = self.persist_topology() => fault,
            never = self.synchronize_clock() => match never {},
            never = Box::pin(self.trim_log(log)) => match never {},
            never = elections::run(raft, network, network.syncs.clone(), always) => match never {},

            never = leader_tracker.track(raft, &network.host) => match never {},

            fault = Box::pin(shards.run(volume.clone(), self.watch_leader())) => fault,
        }
    }

    async fn join(&self) -> Result<(), ServerFault> {
        let ReplicaInner { raft, network, registry, settings, has_joined, .. } = &*self.0;
        network.wait_for_admission(settings).await?;
        network.check_no_duplicate_at_own_addresses().await?;
        raft.run();
        if registry.may_found() && !raft.is_initialized().await.map_err(ServerFault::raft)? {
            raft.initialize(registry.founders()).await.map_err(ServerFault::raft)?;
        }
        has_joined.store(true, Ordering::Release);
        Ok(())
    }

    /// Saves the cluster's id and each new topology to the identity on disk. Returns if a save
    /// fails, or if this server has been removed.
    async fn persist_topology(&self) -> ServerFault {
        let registry = &self.0.registry;
        loop {
            let known = registry.topology().revision;
            let changes = self.subscribe(Change::Topology);
            let state =
                changes.wait_until(Duration::MAX, |state| state.topology().revision > known).await;
            let Some(cluster) = state.cluster() else { continue };
            if let Err(error) = registry.on_topology(cluster, state.topology().clone()).await {
                return error.into();
            }
            if state.topology().removed.contains(&self.id()) {
                return ServerFault::Removed(self.id());
            }
        }
    }
}
