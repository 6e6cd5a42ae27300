//! Keeps the file store from filling this server's disk.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_api::Code;
use heddle_storage::timeline::ReclaimableSubject;
use tokio::time::sleep;

use super::reclaim::Reclaimer;
use crate::{Error, Result, Server};

/// These give this server time to remove the copies of files that have just been deleted.
const REMOVAL_CHECK_PAUSE: Duration = Duration::from_millis(10);
const REMOVAL_CHECKS_MAX: usize = 50;

/// Fails if `bytes` more would leave this server's disk with less than the store's reserve.
pub(super) async fn require(server: &Server, bytes: u64) -> Result<()> {
    // A log's tail may take a little of the reserve, so that the log can shrink.
    let allowance = if may_be_tail(server, bytes) { reserve_bytes(server) / 8 } else { 0 };
    match shortage(server, bytes).await > allowance {
        true => Err(Error::new(
            Code::FileStoreFull,
            format!("server {} has too little disk left for files", server.replica.id()),
        )),
        false => Ok(()),
    }
}

/// Gives up old inputs and logs, if that is necessary and enough for `bytes` more to fit on the disk.
pub(super) fn make(server: &Server, bytes: u64) -> BoxFuture<'_, ()> {
    let making = async move {
        if shortage(server, bytes).await == 0 {
            return;
        }
        let _turn = match server.files.freeing_disk.try_lock() {
            Ok(turn) => turn,
            // The holder of the lock may be waiting for this very file.
            Err(_) if may_be_tail(server, bytes) => return,
            Err(_) => server.files.freeing_disk.lock().await,
        };
        let (mut reclaimer, mut before) = (reclaimer(server), u64::MAX);
        while let missing @ 1.. = shortage(server, bytes).await
            && missing < std::mem::replace(&mut before, missing)
            && let Ok(Some(items)) = reclaimer.find(None, missing).await
        {
            reclaimer.give_up(items).await;
            for _ in 0..REMOVAL_CHECKS_MAX {
                server.files.needs_repair.notify_waiters();
                sleep(REMOVAL_CHECK_PAUSE).await;
                if shortage(server, bytes).await == 0 {
                    break;
                }
            }
        }
    };
    // The future is boxed because it is recursive: making room uploads the tails of logs.
    making.boxed()
}

/// Gives up old inputs while the cluster is paused for lack of space on this server's disk, which other
/// data may have filled. Logs cannot shrink then, since that takes a write.
pub(super) async fn relieve_full_disk(server: &Server) -> Result<()> {
    let (topology, mut reclaimer) = (server.replica.topology(), reclaimer(server));
    if topology.full_disks().is_some_and(|full| full.contains(&server.replica.id()))
        && server.files.bucket().is_none()
        && let Some(mut items) = reclaimer.find(None, shortage(server, 0).await).await?
    {
        items.retain(|(_, item)| matches!(item.subject, ReclaimableSubject::Input(_)));
        reclaimer.give_up(items).await;
    }
    Ok(())
}

/// Takes only from the shards whose files are all on this server, since other files would free nothing.
fn reclaimer(server: &Server) -> Reclaimer<'_> {
    let missing_files = server.replica.log_health().missing_files.clone();
    let complete = missing_files.into_iter().filter(|&(_, missing)| missing == 0);
    Reclaimer::new(server, complete.map(|(shard, _)| shard))
}

fn may_be_tail(server: &Server, bytes: u64) -> bool {
    bytes <= server.files.settings.tail_bytes
}

async fn shortage(server: &Server, bytes: u64) -> u64 {
    let free = server.replica.disk_status().await.free_bytes;
    free.map_or(0, |free| bytes.saturating_add(reserve_bytes(server)).saturating_sub(free))
}

/// The store leaves twice the space below which the cluster stops work, so that files never stop a job
/// that needs none.
fn reserve_bytes(server: &Server) -> u64 {
    2 * server.settings.replica.disk_free_bytes_min
}
