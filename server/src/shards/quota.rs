//! Limits how much of a server's disk the timeline may use, in total and for each user.
//!
//! Users' writes are refused while the disk still has space for submissions and history, so filling
//! the timeline never stops anybody's jobs.

use heddle_api::{ApplicationId, Code};
use heddle_storage::timeline::{AccessInfo, GetAccessInfo};

use crate::timeline::ShardReader;
use crate::{Error, Result, Server};

/// By default, this many users at their quotas fill the disk.
const QUOTAS_PER_DISK: u64 = 4;

impl Server {
    /// Refuses a write to `id` if its owner's quota is used up, or if this server's free space is
    /// below one and a half times `--min-free-disk-mb`. `access` may come from a stale read.
    pub(crate) async fn check_timeline_space(
        &self,
        id: ApplicationId,
        access: &AccessInfo,
    ) -> Result<()> {
        if let Some(quota) = self.quota_bytes().filter(|&quota| access.owners_bytes >= quota)
            && !self.has_freed_quota(id, quota).await
        {
            let (owner, shard, quota_kb) = (&access.owner, self.shards.shard_of(id)?, quota >> 10);
            let detail =
                format!("{owner} has used up the timeline quota of {quota_kb} KB in shard {shard}");
            return Err(Error::new(Code::QuotaExceeded, detail));
        }
        let free_bytes_min = self.settings.replica.disk_free_bytes_min / 2 * 3;
        if self
            .replica
            .local_shards()
            .space()
            .is_some_and(|space| space.free_bytes < free_bytes_min)
        {
            let detail =
                format!("server {} has too little disk left for the timeline", self.replica.id());
            return Err(Error::new(Code::DiskFull, detail));
        }
        Ok(())
    }

    /// Asks the shard's leader, so that a write right after a deletion is not refused.
    async fn has_freed_quota(&self, application: ApplicationId, quota_bytes: u64) -> bool {
        let query = GetAccessInfo { application, container: None };
        let current = ShardReader::new(self, false).query(application, query).await;
        matches!(current, Ok(Some(access)) if access.owners_bytes < quota_bytes)
    }

    /// What one user may store in one shard, if the size of the disk is known.
    fn quota_bytes(&self) -> Option<u64> {
        let reserved = self.settings.replica.disk_free_bytes_min;
        let usable = self
            .replica
            .local_shards()
            .space()
            .map(|space| space.total_bytes.saturating_sub(reserved));
        let whole =
            self.settings.timeline_quota_bytes.or(usable.map(|bytes| bytes / QUOTAS_PER_DISK))?;
        whole.checked_div(self.shards.shard_count().ok()?.into())
    }
}
