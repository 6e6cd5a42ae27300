//! Deletes expired logs from the bucket. Each shard's leader does this for the shard's containers.
//!
//! Every shard has a loop of its own, and a container whose objects cannot be deleted is skipped until
//! the next pass, so that no failure delays other logs.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use heddle_api::{ContainerId, ShardId};
use heddle_files::bucket::Bucket;
use heddle_storage::timeline::{ListExpiredObjects, LogChange, TimelineWrite, TypedQuery};
use tokio::time::sleep;

use crate::{Result, Server};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const CONTAINERS_PER_BATCH: usize = 256;
const REMOVALS_AT_ONCE_MAX: usize = 16;

pub(crate) async fn remove_expired_objects(server: Server) -> Infallible {
    let Some(bucket) = server.files.bucket() else { return std::future::pending().await };
    loop {
        // The number of shards is known once the cluster is founded, and never changes.
        let shards = 0..server.shards.shard_count().unwrap_or(0);
        join_all(shards.map(|shard| remove_while_leader(&server, bucket, shard))).await;
        sleep(CHECK_INTERVAL).await;
    }
}

async fn remove_while_leader(server: &Server, bucket: &Bucket, shard: ShardId) -> Infallible {
    let mut after = None;
    loop {
        let views = server.replica.local_shards().views();
        if !views.into_iter().any(|(id, view)| id == shard && view.is_leader) {
            after = None;
        } else if let Err(error) = remove_batch(server, bucket, shard, &mut after).await {
            tracing::warn!("cannot remove expired logs, and will try again: {error}");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        if after.is_none() {
            sleep(CHECK_INTERVAL).await;
        }
    }
}

/// Deletes the logs of the next containers past `after`, and moves `after` on, or back to `None` at
/// the end of the list. Fails if no container's logs could be deleted.
async fn remove_batch(
    server: &Server,
    bucket: &Bucket,
    shard: ShardId,
    after: &mut Option<ContainerId>,
) -> Result<()> {
    let query = ListExpiredObjects { limit: CONTAINERS_PER_BATCH, after: after.take() };
    let reply = server.shards.read(shard, query.into(), false).await?;
    let expired = ListExpiredObjects::extract_reply(reply).unwrap_or_default();
    *after = expired.get(CONTAINERS_PER_BATCH - 1).copied();
    let remove = |id| async move { (id, bucket.remove(id).await) };
    let mut removals = stream::iter(expired).map(remove).buffer_unordered(REMOVALS_AT_ONCE_MAX);
    let (mut removed, mut failure) = (Vec::new(), None);
    while let Some((id, outcome)) = removals.next().await {
        match outcome {
            Ok(()) => removed.push(LogChange::ObjectsRemoved(id)),
            Err(error) => failure = Some(server.files.on_bucket_error(&id.to_string(), &error)),
        }
    }
    if removed.is_empty() {
        return failure.map_or(Ok(()), Err);
    }
    server.shards.write(shard, &TimelineWrite::Logs(removed)).await.map(drop)
}
