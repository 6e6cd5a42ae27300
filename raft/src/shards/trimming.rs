//! Trims each shard's log, and makes RocksDB return the freed disk space.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use heddle_storage::Error;
use heddle_storage::shard::{ShardDisk, SharedVolume};
use tokio::time::{Instant, sleep};

use super::{LocalShard, LocalShards};
use crate::group::{
    GroupMetrics, current_metrics, purge_through, reachable_replicas, replicas_heard_within,
};

const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// Freeing a trimmed log's disk space rewrites the rest of the log, so a shard that is never idle does
/// that at most this often.
const BUSY_RECLAIM_INTERVAL: Duration = Duration::from_secs(60);

/// A follower that is receiving a checkpoint may miss heartbeats, so the log is kept for it this
/// long. If the log were trimmed meanwhile, the follower would need another checkpoint.
const CHECKPOINT_SILENCE_MAX: Duration = Duration::from_secs(60);

impl LocalShards {
    pub(super) async fn watch_space(&self, volume: SharedVolume) -> Infallible {
        loop {
            let volume = volume.clone();
            let space = self.0.network.host.unblock(move || volume.space()).await;
            *self.0.space.lock() = space;
            sleep(self.0.network.host.aligned(SPACE_CHECK_INTERVAL)).await;
        }
    }

    /// True if the shards should free all the disk space that they can, whatever the cost.
    pub(super) fn is_disk_low(&self) -> bool {
        self.space().is_some_and(|space| space.free_bytes < 2 * self.0.settings.disk_free_bytes_min)
    }

    pub(super) async fn maintain_disk(&self, local: &LocalShard) -> Error {
        let LocalShard { raft, disk, .. } = local;
        let (mut previous_applied, mut reclaimed, mut waste_bytes) = (None, None, 0);
        let mut next_busy_reclaim = Instant::now() + BUSY_RECLAIM_INTERVAL;
        loop {
            let metrics = current_metrics(raft);
            // Below the floor, this replica could elect itself with a log that lacks entries that
            // it once helped to commit.
            if metrics.last_applied >= disk.election_floor() {
                local.may_campaign.send_replace(true);
            }
            let is_idle = std::mem::replace(&mut previous_applied, metrics.last_applied)
                == metrics.last_applied;
            if !is_idle && let Err(error) = self.trim(local, &metrics).await {
                return error;
            }
            // Normal trimming keeps a segment or two, and RocksDB by itself frees their space only after
            // many later writes.
            let is_disk_low = self.is_disk_low();
            if let Some(applied) =
                metrics.last_applied.filter(|_| is_disk_low && disk.take_log_growth())
            {
                purge_through(raft, applied.index).await;
            }
            let purged = current_metrics(raft).purged;
            let may_reclaim = is_idle || is_disk_low || Instant::now() >= next_busy_reclaim;
            if may_reclaim && std::mem::replace(&mut reclaimed, purged) != purged {
                next_busy_reclaim = Instant::now() + BUSY_RECLAIM_INTERVAL;
                if let Err(error) = local.log.reclaim().await {
                    return error;
                }
            }
            // Compact only once the waste has stopped growing, or the compaction would have to be
            // repeated.
            if std::mem::replace(&mut waste_bytes, disk.reclaimable_bytes()) == waste_bytes
                && waste_bytes > 0
            {
                let disk = disk.clone();
                self.0.network.host.unblock(move || disk.reclaim(is_disk_low)).await;
            }
            if let Err(error) = self.remove_unused_generations(disk).await {
                return error;
            }
            sleep(self.0.network.host.aligned(TRIM_INTERVAL)).await;
        }
    }

    async fn trim(
        &self,
        LocalShard { raft, disk, .. }: &LocalShard,
        metrics: &GroupMetrics,
    ) -> Result<(), Error> {
        let disk = disk.clone();
        let progress = move || {
            disk.checkpoint().map(|checkpoint| checkpoint.map(|checkpoint| checkpoint.progress))
        };
        let progress = self.0.network.host.unblock(progress).await?;
        let receiving = replicas_heard_within(metrics, CHECKPOINT_SILENCE_MAX).into_values();
        let receiving = receiving.filter(|&last| last < metrics.purged.map(|id| id.index));
        let slowest = reachable_replicas(metrics)
            .into_values()
            .chain(receiving)
            .min()
            .unwrap_or(Some(u64::MAX));
        let through = progress.and_then(|progress| progress.purgeable_index(slowest));
        if let Some(through) =
            through.filter(|&index| Some(index) > metrics.purged.map(|id| id.index))
        {
            purge_through(raft, through).await;
        }
        Ok(())
    }

    pub(super) async fn remove_unused_generations(
        &self,
        disk: &Arc<ShardDisk>,
    ) -> Result<(), Error> {
        if !disk.has_extra_generations() {
            return Ok(());
        }
        let disk = disk.clone();
        self.0.network.host.unblock(move || disk.remove_unused_generations()).await
    }
}
