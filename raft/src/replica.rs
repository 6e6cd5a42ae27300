//! A replica's life, and the handle through which it is used.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use heddle_api::{BaseUrl, RaftStatus, ReplicaId, ServerRole};
use heddle_host::{SharedHost, Transport};
use heddle_statemachine::{Change, Command, Idempotency, Proposal, Reply, State, Time, Topology};
use heddle_storage::consensus::{Payload, Response, Runtime};
use heddle_storage::shard::SharedVolume;
use heddle_storage::{Image, Log, Record, SharedStore, Snapshots};
use openraft::impls::ProgressResponder;
use openraft::{BasicNode, ReadPolicy};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::Instant;

use crate::applied::{Applied, Subscription};
use crate::group::{Group, View, check_payload, metrics_of, until_dead};
use crate::leader::Reign;
use crate::leadership::Leadership;
use crate::machine::{Machine, check_format};
use crate::peers::{Network, Roster};
use crate::{Error, Fault, Meters, Raft, Settings, Timeline, leader};

/// Of clients' proposals that may be in Raft's hands at once. More wait for their turn, so that the
/// leader's own and the agents' never have much before them.
const PROPOSED_BYTES_MAX: u32 = 8 << 20;
const PROPOSAL_BYTES_MIN: u32 = PROPOSED_BYTES_MAX / 1024;

/// The control group has two stores, so that writing a snapshot does not hold up the log.
#[derive(Clone)]
pub struct Disks {
    pub log: SharedStore,
    pub snapshots: SharedStore,
    pub shards: SharedVolume,
}

#[derive(Clone)]
pub struct Replica(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub host: SharedHost,
    pub settings: Settings,
    pub raft: Raft,
    pub applied: Applied,
    pub roster: Arc<Roster>,
    pub network: Network,
    pub leadership: Leadership,
    pub timeline: Timeline,
    /// Present from when this replica has committed its first command as leader.
    pub reign: watch::Sender<Option<Arc<Reign>>>,
    pub volume: SharedVolume,
    meters: Meters,
    proposals: Semaphore,
}

impl Replica {
    /// Reads the disks. The future is the replica's life: it takes part in the cluster while that
    /// is polled, and the process should end when that does.
    pub async fn open(
        host: SharedHost,
        settings: Settings,
        disks: Disks,
    ) -> Result<(Self, impl Future<Output = Fault> + Send), Fault> {
        let roster = Arc::new(Roster::open(host.clone(), disks.log.clone(), &settings).await?);
        let log = Log::open(host.clone(), disks.log).await?;
        let snapshots = Snapshots::open(host.clone(), disks.snapshots).await?;
        let applied = Applied::default();
        let (machine, machine_gone) = Machine::new(applied.clone(), snapshots, settings.format);
        check_format(&applied.state(), settings.format)?;
        let network = Network {
            host: host.clone(),
            transport: Transport::new(host.clone()).showing(settings.credential.clone()),
            roster: roster.clone(),
            read_fault: watch::Sender::default(),
            failed_transfers: Arc::default(),
            inviter: Arc::default(),
        };
        let config = Arc::new(settings.raft_config());
        let build = Raft::build(
            settings.id,
            config,
            network.of_group::<Image>(Group::Control),
            log,
            machine,
        );
        let raft = Runtime::scope(host.random(), build).await.map_err(Fault::raft)?;

        let replica = Self(Arc::new(Shared {
            timeline: Timeline::new(network.clone(), settings.clone()),
            host,
            settings,
            raft,
            applied,
            roster,
            network,
            leadership: Leadership::default(),
            reign: watch::Sender::default(),
            volume: disks.shards,
            meters: Meters::default(),
            proposals: Semaphore::new(PROPOSED_BYTES_MAX as usize),
        }));
        let life = replica.clone().live(machine_gone);
        Ok((replica.clone(), replica.seeded(life)))
    }

    async fn live(self, mut machine_gone: oneshot::Receiver<()>) -> Fault {
        let Shared { raft, network, leadership, timeline, settings, volume, .. } = &*self.0;
        if let Err(fault) = self.join().await {
            return fault;
        }
        tokio::select! {
            biased;
            fault = until_dead(raft, &mut machine_gone) => fault,
            fault = network.confirm_membership(self.leader(), settings.joining.as_ref()) => fault,
            fault = self.remember_topology() => fault,
            never = self.compare_flags() => match never {},
            never = leadership.follow(raft) => match never {},
            never = leader::serve_when_elected(&self) => match never {},
            fault = Box::pin(timeline.live(volume.clone(), self.leader())) => fault,
        }
    }

    async fn join(&self) -> Result<(), Fault> {
        let Shared { raft, network, roster, settings, .. } = &*self.0;
        network.seek_admission(settings).await?;
        raft.run();
        if roster.may_found() && !raft.is_initialized().await.map_err(Fault::raft)? {
            let members = roster.introduction().founders.into_iter();
            let members = BTreeMap::from_iter(members.map(|id| (id, BasicNode::default())));
            // This is refused if a peer got in first, which does just as well.
            let _ = raft.initialize(members).await;
        }
        Ok(())
    }

    /// Ties the data directory to the cluster as soon as there is one, and keeps its topology.
    async fn remember_topology(&self) -> Fault {
        let roster = &self.0.roster;
        loop {
            let known = roster.topology().revision;
            let changes = self.subscribe(Change::Topology);
            let state = changes.until(Duration::MAX, |it| it.topology().revision > known).await;
            let Some(cluster) = state.cluster() else { continue };
            if let Err(error) = roster.on_topology(cluster, state.topology().clone()).await {
                return error.into();
            }
            if state.topology().removed.contains(&self.id()) {
                return Fault::Removed(self.id());
            }
        }
    }

    async fn compare_flags(&self) -> Infallible {
        let topology = self.0.roster.until_topology(|it| !it.shards.is_empty()).await;
        let (shards, retention) =
            (topology.shard_ids().end, Duration::from_secs(topology.retention_seconds));
        let flag = Duration::from_secs(self.0.settings.timeline_retention.as_secs());
        if ![retention, Settings::TIMELINE_RETENTION_DEFAULT].contains(&flag) {
            tracing::warn!(
                "--timeline-retention is ignored: the cluster's is {retention:?}, which `heddle \
                 admin retention` changes"
            );
        }
        if ![shards, Settings::SHARDS_DEFAULT].contains(&self.0.settings.shards) {
            tracing::warn!("--shards is ignored: the cluster was founded with {shards}");
        }
        self.compare_queues().await;
        std::future::pending().await
    }

    /// An operator who edits the file and restarts must learn that nothing has changed.
    async fn compare_queues(&self) {
        let Some(file) = &self.0.settings.queues else { return };
        let _ = self.0.raft.wait_for_recovery(None).await;
        let changes = self.read_stale().queues().config.changes_to(file);
        if let Some(first) = changes.first() {
            tracing::warn!(
                "the --queues file differs from the cluster's live configuration, which stands. \
                 `heddle queue apply` would make {} changes, the first being: {first}",
                changes.len()
            );
        }
    }

    /// openraft panics if it spawns a task or picks a timeout outside of a seeded future.
    pub(crate) fn seeded<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        Runtime::scope(self.0.host.random(), future)
    }

    pub fn id(&self) -> ReplicaId {
        self.0.settings.id
    }

    pub fn role(&self) -> ServerRole {
        self.0.settings.role()
    }

    pub fn url_of(&self, id: ReplicaId) -> Option<BaseUrl> {
        self.0.roster.url_of(id)
    }

    /// Where clients and agents should turn: the voters, and those that are about to be.
    pub fn urls(&self) -> Vec<BaseUrl> {
        let topology = self.0.roster.topology();
        match topology.members.is_empty() {
            true => self.0.settings.peers.values().cloned().collect(),
            false => {
                let voters = topology.staying(ServerRole::Control);
                voters.into_iter().filter_map(|id| self.url_of(id)).collect()
            }
        }
    }

    /// The latest that this server has on its disk. It is empty until the founding.
    pub fn topology(&self) -> Arc<Topology> {
        self.0.roster.topology()
    }

    /// Of every server that this one has heard of, itself included.
    pub fn all_urls(&self) -> Vec<BaseUrl> {
        let ids = self.0.roster.others().into_iter().chain([self.id()]);
        ids.filter_map(|id| self.url_of(id)).collect()
    }

    pub fn meters(&self) -> &Meters {
        &self.0.meters
    }

    /// On the leader, how many entries each other server has yet to store.
    pub fn follower_lags(&self) -> BTreeMap<ReplicaId, u64> {
        let metrics = metrics_of(&self.0.raft);
        let end = metrics.last_log_index.unwrap_or(0);
        let followers =
            metrics.replication.into_iter().flatten().filter(|(id, _)| *id != self.id());
        followers
            .map(|(id, last)| (id, end.saturating_sub(last.map_or(0, |it| it.index))))
            .collect()
    }

    pub fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    /// The leader, for as long as it is in touch.
    pub fn leader(&self) -> watch::Receiver<Option<ReplicaId>> {
        self.0.leadership.watch()
    }

    pub fn status(&self) -> RaftStatus {
        let metrics = metrics_of(&self.0.raft);
        let View { voters, learners, .. } = View::of(&metrics);
        RaftStatus {
            id: self.id(),
            // It follows the metrics a moment later, and must not be paired with its successor's term.
            leader: self.0.leadership.current().filter(|&id| metrics.current_leader == Some(id)),
            term: metrics.current_term,
            voters: voters.into_iter().collect(),
            learners: learners.into_iter().collect(),
            last_log_index: metrics.last_log_index,
            applied_index: metrics.last_applied.map(|id| id.index),
            snapshot_index: metrics.snapshot.map(|id| id.index),
            purged_index: metrics.purged.map(|id| id.index),
        }
    }

    /// The state with every write that was acknowledged before this call.
    pub async fn read(&self) -> Result<State, Error> {
        self.reign()?;
        let confirmed = self.0.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        confirmed.map(|_| self.read_stale()).map_err(|_| Error::NotLeader)
    }

    /// The same, with its place in the log.
    pub async fn image(&self) -> Result<Image, Error> {
        self.read().await.map(|_| self.0.applied.image())
    }

    /// The state as far as this replica has got.
    pub fn read_stale(&self) -> State {
        self.0.applied.state()
    }

    pub fn subscribe(&self, change: Change) -> Subscription {
        self.0.applied.subscribe(change)
    }

    /// Returns once a quorum has synced `command` and this replica has applied it.
    pub async fn propose(&self, command: Command) -> Result<Reply, Error> {
        self.propose_in_turn(command, None).await
    }

    /// Does nothing if a command with the same key has been carried out.
    pub async fn propose_once(&self, command: Command, once: Idempotency) -> Result<Reply, Error> {
        self.propose_in_turn(command, Some(once)).await
    }

    async fn propose_in_turn(
        &self,
        command: Command,
        once: Option<Idempotency>,
    ) -> Result<Reply, Error> {
        let reign = self.reign()?;
        let payload = self.stamp(&reign, command, once)?;
        let bytes = (payload.0.len() as u32).clamp(PROPOSAL_BYTES_MIN, PROPOSED_BYTES_MAX);
        let _turn = self.0.proposals.acquire_many(bytes).await.expect("it is never closed");
        self.commit(&reign, payload).await
    }

    /// The time that the leader goes by, or on any other replica its own.
    pub fn now(&self) -> Time {
        self.reign().map_or_else(|_| self.0.host.now_ms(), |reign| reign.now(self))
    }

    /// Proposes at once, and only if `reign` still lasts.
    pub(crate) async fn propose_under(
        &self,
        reign: &Reign,
        command: Command,
    ) -> Result<Reply, Error> {
        self.commit(reign, self.stamp(reign, command, None)?).await
    }

    fn stamp(
        &self,
        reign: &Reign,
        command: Command,
        once: Option<Idempotency>,
    ) -> Result<Payload, Error> {
        let payload = Payload(Proposal { at: reign.now(self), command, once }.encode().into());
        check_payload::<Proposal>(&payload.0).map(|()| payload)
    }

    async fn commit(&self, reign: &Reign, payload: Payload) -> Result<Reply, Error> {
        let began = Instant::now();
        let (responder, applied) = ProgressResponder::complete_only();
        let write =
            self.0.raft.write(payload).with_leader(reign.vote.leader_id).responder(responder);
        write.await.map_err(|_| Error::NotLeader)?;
        match applied.await.map(|written| written.map(|it| it.data)) {
            Ok(Ok(Response::Control(reply))) => {
                self.0.meters.commits.add(began.elapsed());
                reply.map_err(Error::Rejected)
            }
            _ => Err(Error::NotLeader),
        }
    }

    pub(crate) fn reign(&self) -> Result<Arc<Reign>, Error> {
        self.0.reign.borrow().clone().ok_or(Error::NotLeader)
    }
}
#[cfg(test)]
mod tests {
    use heddle_host::RealHost;
    use heddle_storage::MemoryStore;
    use heddle_storage::shard::MemoryVolume;

    use super::*;
    use crate::group::PAYLOAD_BYTES_MAX;

    async fn cluster_of_one() -> (Replica, impl Future<Output = Fault>) {
        let store = || Arc::new(MemoryStore::default());
        let settings = Settings::new(1, [(1, "127.0.0.1:1".parse().unwrap())].into());
        let disks =
            Disks { log: store(), snapshots: store(), shards: Arc::new(MemoryVolume::default()) };
        Replica::open(RealHost::shared(), settings, disks).await.unwrap()
    }

    /// Runs a cluster of one until `mishap` has ended it.
    async fn fault_after(mishap: impl AsyncFnOnce(Raft)) -> String {
        let (replica, life) = cluster_of_one().await;
        let cause = async {
            drop(replica.0.reign.subscribe().wait_for(Option::is_some).await);
            mishap(replica.0.raft.clone()).await;
        };
        let both = async { tokio::join!(life, cause).0.to_string() };
        tokio::time::timeout(Duration::from_secs(60), both).await.expect("the replica lives on")
    }

    #[tokio::test]
    async fn what_could_not_be_replicated_or_read_back_is_not_proposed() {
        let (replica, life) = cluster_of_one().await;
        let refusals = async {
            drop(replica.0.reign.subscribe().wait_for(Option::is_some).await);
            let huge = Command::Publish { cursors: vec![u64::MAX; PAYLOAD_BYTES_MAX / 8] };
            let garbled = replica.0.timeline.write_encoded(0, vec![0; 9]).await;
            [replica.propose(huge).await.unwrap_err(), garbled.unwrap_err()]
        };
        let [huge, garbled] = tokio::select! {
            fault = life => panic!("{fault}"),
            refusals = refusals => refusals.map(|it| it.to_string()),
        };
        assert!(huge.contains("could not be replicated"), "{huge}");
        assert!(garbled.contains("could not be read back"), "{garbled}");
    }

    #[tokio::test]
    async fn a_panic_in_the_raft_core_ends_the_replica() {
        let fault =
            fault_after(async |raft| drop(raft.external_request(|_| panic!("forced")).await));
        assert_eq!(fault.await, "Raft has stopped: panicked");
    }

    #[tokio::test]
    async fn a_panic_in_apply_ends_the_replica() {
        let fault = fault_after(async |raft| {
            drop(raft.external_state_machine_request(|_| panic!("forced")).await);
        });
        assert!(fault.await.starts_with("Raft has stopped"));
    }

    #[tokio::test]
    async fn a_command_that_cannot_be_read_ends_the_replica() {
        let fault = fault_after(async |raft| drop(raft.write(Payload(vec![0; 9].into())).await));
        let fault = fault.await;
        assert!(fault.contains("a command is damaged: wrong checksum"), "{fault}");
    }
}
