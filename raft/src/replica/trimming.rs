//! Bounds the control log in bytes. openraft bounds it only by the number of its entries.

use std::convert::Infallible;
use std::time::Duration;

use heddle_storage::RaftLog;
use tokio::time::timeout;

use crate::Replica;
use crate::group::{current_metrics, purge_through};

/// The log is trimmed when it has grown by this much, or by the size of the last snapshot if that
/// is more. So snapshots never cost more writing than the log does.
const GROWTH_BYTES_MIN: u64 = 32 << 20;
/// While the server is short of disk, even this much growth justifies a snapshot.
const GROWTH_BYTES_MIN_ON_LOW_DISK: u64 = 1 << 20;
/// How much of the log is kept before a snapshot, so that a follower that lags slightly needs no
/// snapshot.
const KEPT_BYTES: u64 = 4 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The size of the entries that have been applied since the log was last trimmed.
#[derive(Default)]
pub(crate) struct LogGrowth {
    bytes: u64,
    /// The last two indexes at which `bytes` passed a multiple of [`KEPT_BYTES`], the older first.
    boundaries: [Option<u64>; 2],
    /// The size of the entries since the last snapshot. `u64::MAX` forces the next snapshot.
    bytes_since_snapshot: u64,
}

impl LogGrowth {
    /// Returns true if the total has passed a multiple of [`KEPT_BYTES`].
    pub fn add(&mut self, index: u64, bytes: u64) -> bool {
        let has_passed = (self.bytes + bytes) / KEPT_BYTES > self.bytes / KEPT_BYTES;
        self.bytes += bytes;
        self.bytes_since_snapshot = self.bytes_since_snapshot.saturating_add(bytes);
        if has_passed {
            self.boundaries = [self.boundaries[1], Some(index)];
        }
        has_passed
    }

    /// Returns true if the log has grown by the size of the last snapshot, and then counts afresh. An
    /// earlier snapshot would write a large state again for the sake of a few entries.
    pub fn begin_snapshot(&mut self, last_snapshot_bytes: u64) -> bool {
        let is_due = self.bytes_since_snapshot >= last_snapshot_bytes;
        if is_due {
            self.bytes_since_snapshot = 0;
        }
        is_due
    }
}

impl Replica {
    pub(super) async fn trim_log(&self, log: RaftLog) -> Infallible {
        let (raft, mut growth) = (&self.0.raft, self.0.log_growth.subscribe());
        // The entries that an earlier process kept before its snapshot have not been counted.
        let mut is_size_known = false;
        loop {
            let _ = timeout(self.0.host.aligned(CHECK_INTERVAL), growth.changed()).await;
            let LogGrowth { bytes, boundaries: [boundary, _], .. } = *growth.borrow();
            let through = if bytes >= GROWTH_BYTES_MIN.max(self.0.snapshots.bytes()) {
                boundary
            } else if (bytes >= GROWTH_BYTES_MIN_ON_LOW_DISK || !is_size_known)
                && self.disk_status().await.is_low
            {
                current_metrics(raft).last_applied.map(|id| id.index)
            } else {
                None
            };
            if let Some(through) = through {
                // The kept entries are counted again, so that they too are purged if the disk fills
                // up.
                let kept = if Some(through) == boundary { KEPT_BYTES } else { 0 };
                self.0.log_growth.send_replace(LogGrowth {
                    bytes: kept,
                    boundaries: [None; 2],
                    bytes_since_snapshot: u64::MAX,
                });
                purge_through(raft, through).await;
                // An error can be ignored here, since it stops Raft at its next write.
                let _ = log.reclaim().await;
                is_size_known = true;
            }
        }
    }
}
