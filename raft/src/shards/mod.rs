//! This server's replicas of the timeline's shards. Each shard is a Raft group of its own.
//!
//! Shards need nothing of the control group but the topology, which every server keeps on disk.
//! `local` starts and stops the replicas, `requests` serves reads and writes, and `trimming` bounds
//! the logs. Finding the server that leads a shard is the job of the `heddle-server` crate.

mod local;
mod requests;
mod state_machine;
mod trimming;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use heddle_api::{ClusterId, ShardId};
use heddle_storage::shard::{Checkpoint, ShardDisk, SharedVolume, VolumeSpace};
pub(crate) use local::LocalShard;
use openraft::ReadPolicy;
use parking_lot::Mutex;
pub use requests::{QUOTA_FORMAT, ShardRequest, ShardResponse};
use tokio::sync::{Semaphore, watch};

use crate::group::{GroupMetrics, GroupView, best_successor, current_metrics};
use crate::peers::PeerNetwork;
use crate::{LeaderInfo, RaftSettings, ServerFault};

/// The most queries that run at once on one server, each on its own thread. Further queries wait.
const READS_MAX: usize = 32;
/// The same limit for background queries, which are counted apart.
const BACKGROUND_READS_MAX: usize = 8;

#[derive(Clone)]
pub struct LocalShards(Arc<LocalShardsInner>);

struct LocalShardsInner {
    network: PeerNetwork,
    settings: RaftSettings,
    by_id: Mutex<BTreeMap<ShardId, Arc<LocalShard>>>,
    read_permits: Arc<Semaphore>,
    background_read_permits: Arc<Semaphore>,
    /// The guard that every pending write holds a clone of, and whether this server has stopped
    /// accepting asynchronous writes.
    pending_writes: Mutex<(PendingWriteGuard, bool)>,
    /// The shards of whose files this server may have copies that others have yet to get.
    shards_with_files: Mutex<BTreeSet<ShardId>>,
    /// The size and the free space of this server's disk, as last measured.
    space: Mutex<Option<VolumeSpace>>,
}

/// Held by each write that has been acknowledged but not yet committed. A leaving server is not
/// removed while it has such writes, since its peers would then refuse them.
#[derive(Clone, Default)]
pub struct PendingWriteGuard(Arc<()>);

impl LocalShards {
    pub(crate) fn new(network: PeerNetwork, settings: RaftSettings) -> Self {
        Self(Arc::new(LocalShardsInner {
            network,
            settings,
            by_id: Mutex::default(),
            read_permits: Arc::new(Semaphore::new(READS_MAX)),
            background_read_permits: Arc::new(Semaphore::new(BACKGROUND_READS_MAX)),
            pending_writes: Mutex::default(),
            space: Mutex::default(),
            shards_with_files: Mutex::default(),
        }))
    }

    /// `None` until this server has first heard of the cluster's founding.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.0.network.registry.cluster()
    }

    /// True if this server believes that it leads `shard`.
    pub fn leads(&self, shard: ShardId) -> bool {
        self.get(shard).is_some_and(|local| local.raft.is_leader())
    }

    /// The size and the free space of this server's disk, as of a moment ago.
    pub fn space(&self) -> Option<VolumeSpace> {
        *self.0.space.lock()
    }

    /// Returns a guard for an asynchronous write, or `None` once this server is leaving the
    /// cluster.
    pub fn pending_write_guard(&self) -> Option<PendingWriteGuard> {
        let (guard, is_draining) = &*self.0.pending_writes.lock();
        (!is_draining).then(|| guard.clone())
    }

    /// A leaving server is not removed until it has handed over the files of every shard.
    pub fn set_has_files(&self, shard: ShardId, has_files: bool) {
        let shards = &mut self.0.shards_with_files.lock();
        let _ = if has_files { shards.insert(shard) } else { shards.remove(&shard) };
    }

    /// Stops accepting asynchronous writes. Returns true if any are still pending, or if this server has
    /// files to hand over.
    pub(crate) fn drain_writes(&self) -> bool {
        let (guard, is_draining) = &mut *self.0.pending_writes.lock();
        *is_draining = true;
        Arc::strong_count(&guard.0) > 1 || !self.0.shards_with_files.lock().is_empty()
    }

    pub(crate) fn get(&self, shard: ShardId) -> Option<Arc<LocalShard>> {
        self.0.by_id.lock().get(&shard).cloned()
    }

    fn all(&self) -> Vec<Arc<LocalShard>> {
        self.0.by_id.lock().values().cloned().collect()
    }

    /// The state of each shard that this server has a replica of.
    pub fn views(&self) -> BTreeMap<ShardId, GroupView> {
        self.all()
            .iter()
            .map(|local| (local.shard, GroupView::from_metrics(&current_metrics(&local.raft))))
            .collect()
    }

    /// A checkpoint of this server's replica of `shard`, which may be stale. This may block.
    pub fn checkpoint(&self, shard: ShardId) -> Option<Checkpoint> {
        self.get(shard)?.disk.checkpoint().ok()?
    }

    /// A checkpoint with every write that was acknowledged before this call. Returns `None` unless
    /// this server leads `shard`.
    pub async fn current_checkpoint(&self, shard: ShardId) -> Option<Checkpoint> {
        self.get(shard)?.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
        let shards = self.clone();
        self.0.network.host.unblock(move || shards.checkpoint(shard)).await
    }

    /// Transfers every shard that this server leads to another server.
    pub(crate) async fn hand_over(&self, timeout: Duration) {
        let hand_over = async |local: Arc<LocalShard>| {
            let raft = &local.raft;
            raft.trigger().transfer_leader(best_successor(&current_metrics(raft))?).await.ok()?;
            let has_new_leader =
                |metrics: &GroupMetrics| metrics.current_leader.is_some_and(|id| id != metrics.id);
            raft.wait(Some(timeout)).metrics(has_new_leader, "handed over").await.ok()
        };
        join_all(self.all().into_iter().map(hand_over)).await;
    }

    pub(crate) async fn run(
        &self,
        volume: SharedVolume,
        control_leader: watch::Receiver<LeaderInfo>,
    ) -> ServerFault {
        let shards = async {
            let disks = (0..).zip(self.open_disks(volume.clone()).await?);
            let shards = disks.map(|(id, disk)| self.manage_shard(id, disk, &control_leader));
            // This task wakes for every command of the control group. `FuturesUnordered` polls only
            // the shards that were themselves woken.
            FuturesUnordered::from_iter(shards).try_collect::<()>().await
        };
        let mut read_fault = self.0.network.storage_error.subscribe();
        let read_fault = async { read_fault.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            Err(fault) = shards => fault,
            never = self.watch_space(volume.clone()) => match never {},
            Some(error) = read_fault => error.into(),
        }
    }

    /// Opens the disk of every shard, since even a shard that has moved away has left its vote
    /// there.
    async fn open_disks(&self, volume: SharedVolume) -> Result<Vec<Arc<ShardDisk>>, ServerFault> {
        let PeerNetwork { host, registry, .. } = &self.0.network;
        let topology = registry.until_topology(|topology| !topology.shards.is_empty()).await;
        volume.set_shard_count(topology.shards.len());
        let must_exist = registry.has_shard_logs();
        let opened = topology.shard_ids().map(|shard| {
            let volume = volume.clone();
            host.unblock(move || ShardDisk::open(volume, shard, must_exist).map(Arc::new))
        });
        let disks = try_join_all(opened).await?;
        registry.on_shard_logs_created().await?;
        Ok(disks)
    }
}
