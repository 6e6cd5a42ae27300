//! Enforces the limit on the whole file store and each user's quota, and makes room within them.
//!
//! Each shard counts its own files. A new file's shard is told how much it may hold, given what the other
//! shards held a moment ago, and checks that as it records the file.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use heddle_api::{
    Code, FileStoreStatus, FileUsage, ShardId, UserFileUsage, UserName, readable_size,
};
use heddle_statemachine::Viewer;
use heddle_storage::timeline::{
    FILE_PAGE_MAX, FileChange, GetFileUsage, ListFileUsage, ListReclaimable, Reclaimable,
    ReclaimableSubject, ShardLimits, TypedQuery,
};
use tokio::time::{sleep, timeout};

use super::cleanup::release_ended_holds;
use crate::timeline::ShardReader;
use crate::{Error, Result, Server, logs};

/// A shard that does not answer in this time counts as empty, so that it delays only its own files.
const OTHER_SHARD_TIMEOUT: Duration = Duration::from_secs(1);
const ROUNDS_MAX: usize = 64;
const SHRINKS_AT_ONCE_MAX: usize = 8;
/// The time for this server to remove the copies of files that have just been deleted.
const REMOVAL_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
struct Limits {
    total: Option<u64>,
    quota: Option<u64>,
}

/// What one owner and all users take, by shard.
struct Usage(Vec<[u64; 2]>);

/// Frees room for `space` more bytes of `owner` if that is necessary, and returns the limits that `shard`
/// must then apply. Nothing is given up unless that makes enough room.
pub(super) fn make<'a>(
    server: &'a Server,
    shard: ShardId,
    owner: &'a UserName,
    space: u64,
) -> BoxFuture<'a, Result<ShardLimits>> {
    // The future is boxed because it is recursive: making room uploads the tails of logs.
    make_in_rounds(server, shard, owner, space).boxed()
}

async fn make_in_rounds(
    server: &Server,
    shard: ShardId,
    owner: &UserName,
    space: u64,
) -> Result<ShardLimits> {
    let limits = Limits::of(server);
    let holds_shard =
        server.replica.topology().shards[shard as usize].contains(&server.replica.id());
    let mut disk_shortage = match holds_shard && server.files.bucket().is_none() {
        true => disk_shortage(server, space).await,
        false => 0,
    };
    for round in 0..ROUNDS_MAX {
        let usage = Usage::read(server, owner, round == 0).await?;
        let [own, all] = usage.sums();
        let excess = |used: u64, limit: Option<u64>| {
            limit.map_or(0, |it| used.saturating_add(space).saturating_sub(it))
        };
        let (over_quota, over_total) = (excess(own, limits.quota), excess(all, limits.total));
        if (over_quota, over_total, disk_shortage) == (0, 0, 0) {
            return Ok(usage.limits_of(shard, limits));
        }
        // The first round has read replicas that may be behind, so it gives nothing up.
        if round == 0 {
            server.replica.catch_up_with_leader().await;
            let release = |shard| timeout(OTHER_SHARD_TIMEOUT, release_ended_holds(server, shard));
            join_all((0..server.shards.shard_count()?).map(release)).await;
            continue;
        }
        let Some(own_items) = find(server, Some(owner), over_quota).await? else {
            return Err(full(format!("{owner} uses"), own, "quota", limits.quota, space));
        };
        let Some(any_items) = find(server, None, over_total).await? else {
            return Err(full("the file store holds".into(), all, "limit", limits.total, space));
        };
        if over_quota + over_total > 0 {
            reclaim(server, if over_quota > 0 { own_items } else { any_items }).await?;
        } else if let Some(items) = find(server, None, std::mem::take(&mut disk_shortage)).await? {
            // If this disk stays short, the other servers may still make a majority.
            reclaim(server, items).await?;
            server.files.needs_repair.notify_waiters();
            sleep(REMOVAL_PAUSE).await;
        }
    }
    Err(Error::new(Code::Overloaded, "the file store is still making room"))
}

/// Returns what to give up in order to free `bytes`, or `None` if not enough can be. If more is needed
/// than the shards list at once, this returns a part.
async fn find(
    server: &Server,
    owner: Option<&UserName>,
    bytes: u64,
) -> Result<Option<Vec<(ShardId, Reclaimable)>>> {
    if bytes == 0 {
        return Ok(Some(Vec::new()));
    }
    let query =
        ListReclaimable { owner: owner.cloned(), bytes, now: server.replica.cluster_time() };
    let lists = query_available_shards(server, query, false).await?;
    let has_more = lists.iter().any(|list| list.len() == FILE_PAGE_MAX);
    let with_shard =
        |(shard, list): (ShardId, Vec<_>)| list.into_iter().map(move |item| (shard, item));
    let mut items = Vec::from_iter((0..).zip(lists).flat_map(with_shard));
    items.sort_by_key(|(_, item): &(_, Reclaimable)| (item.class, item.used_at));
    let is_enough = items.iter().map(|(_, item)| item.bytes).sum::<u64>() >= bytes;
    let count = Reclaimable::take_until(items.iter().map(|(_, item)| item.clone()), bytes).len();
    items.truncate(count.min(FILE_PAGE_MAX));
    Ok((is_enough || has_more).then_some(items))
}

async fn reclaim(server: &Server, items: Vec<(ShardId, Reclaimable)>) -> Result<()> {
    let (mut evictions, mut logs) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (shard, Reclaimable { owner, subject, .. }) in items {
        match subject {
            ReclaimableSubject::Input(digest) => {
                evictions.entry(shard).or_default().push(FileChange::EvictInput { owner, digest })
            }
            ReclaimableSubject::LogHead(container, name) => logs.push((container, name)),
        }
    }
    for (shard, changes) in evictions {
        server.change_files(shard, changes).await?;
    }
    let shrinks =
        stream::iter(logs).map(|(container, name)| logs::shrink_to_tail(server, container, name));
    shrinks.buffer_unordered(SHRINKS_AT_ONCE_MAX).try_collect().await
}

/// Gives up old inputs while the cluster is paused for lack of space on this server's disk, which other
/// data may have filled. Logs cannot shrink then, since that takes a write.
pub(super) async fn relieve_full_disk(server: &Server) -> Result<()> {
    if server
        .replica
        .topology()
        .full_disks()
        .is_some_and(|full| full.contains(&server.replica.id()))
        && server.files.bucket().is_none()
        && let Some(mut items) = find(server, None, disk_shortage(server, 0).await).await?
    {
        items.retain(|(_, item)| matches!(item.subject, ReclaimableSubject::Input(_)));
        reclaim(server, items).await?;
    }
    Ok(())
}

/// Fails if `bytes` more would leave this server's disk with less than the store's reserve.
pub(super) async fn require_disk_space(server: &Server, bytes: u64) -> Result<()> {
    // A small file may take a little of the reserve, since it may be the tail of a log that is shrinking.
    let allowance =
        if bytes <= server.files.settings.tail_bytes { reserve_bytes(server) / 8 } else { 0 };
    match disk_shortage(server, bytes).await > allowance {
        true => Err(Error::new(
            Code::FileStoreFull,
            format!("server {} has too little disk left for files", server.replica.id()),
        )),
        false => Ok(()),
    }
}

async fn disk_shortage(server: &Server, bytes: u64) -> u64 {
    let free = server.replica.disk_status().await.free_bytes;
    free.map_or(0, |free| bytes.saturating_add(reserve_bytes(server)).saturating_sub(free))
}

/// The store leaves twice the space below which the cluster stops work, so that files never stop a job
/// that needs none.
fn reserve_bytes(server: &Server) -> u64 {
    2 * server.settings.replica.disk_free_bytes_min
}

fn full(who_uses: String, used: u64, kind: &str, limit: Option<u64>, space: u64) -> Error {
    let [used, limit, space] = [used, limit.unwrap_or(u64::MAX), space].map(readable_size);
    let detail = format!(
        "there is no room for {space} of files: {who_uses} {used} of a {kind} of {limit}, and too little \
         of that is old inputs and logs"
    );
    Error::new(Code::FileStoreFull, detail)
}

impl Limits {
    /// A bucket has only the limits that the admin has set.
    fn of(server: &Server) -> Self {
        let settings = &server.files.settings;
        let disk = server.replica.local_shards().space().filter(|_| settings.bucket.is_none());
        let total = settings.limit_bytes.or(disk.map(|space| space.total_bytes / 2));
        Self { total, quota: settings.quota_bytes.or(total.map(|total| total / 2)) }
    }
}

impl Usage {
    async fn read(server: &Server, owner: &UserName, allow_stale: bool) -> Result<Self> {
        let query = GetFileUsage(vec![Some(owner.clone()), None]);
        let shards = query_available_shards(server, query, allow_stale).await?;
        let totals =
            |usage: Vec<FileUsage>| [0, 1].map(|it| usage.get(it).map_or(0, FileUsage::total));
        Ok(Self(shards.into_iter().map(totals).collect()))
    }

    fn sums(&self) -> [u64; 2] {
        [0, 1].map(|index| self.0.iter().map(|shard| shard[index]).sum())
    }

    fn limits_of(&self, shard: ShardId, Limits { total, quota }: Limits) -> ShardLimits {
        let ([own, all], [own_here, all_here]) = (self.sums(), self.0[shard as usize]);
        let rest = |limit: Option<u64>, elsewhere| {
            limit.map_or(u64::MAX, |it| it.saturating_sub(elsewhere))
        };
        ShardLimits {
            owner_bytes: rest(quota, own - own_here),
            total_bytes: rest(total, all - all_here),
        }
    }
}

/// Queries every shard. One that has no leader is read as it is here, and failing that counts as empty.
async fn query_available_shards<Q: TypedQuery<Reply: Default> + Clone>(
    server: &Server,
    query: Q,
    allow_stale: bool,
) -> Result<Vec<Q::Reply>> {
    let query_shard = |shard| {
        let query = query.clone();
        async move {
            for allow_stale in [allow_stale].into_iter().chain((!allow_stale).then_some(true)) {
                let reading =
                    ShardReader::new(server, allow_stale).query_shard(shard, query.clone());
                if let Ok(Ok(reply)) = timeout(OTHER_SHARD_TIMEOUT, reading).await {
                    return reply;
                }
            }
            Q::Reply::default()
        }
    };
    Ok(join_all((0..server.shards.shard_count()?).map(query_shard)).await)
}

/// Returns the store's limits and what all users take, from replicas that may be a little behind.
pub async fn total_usage(server: &Server) -> Result<FileStoreStatus> {
    let (Limits { total, quota }, mut used) = (Limits::of(server), FileUsage::default());
    if server.has_file_store() {
        let shards = query_available_shards(server, GetFileUsage(vec![None]), true).await?;
        shards.into_iter().flatten().for_each(|part| used += part);
    }
    let is_external = server.files.bucket().is_some();
    Ok(FileStoreStatus {
        is_external,
        limit_bytes: total,
        quota_bytes: quota,
        used,
        users: Vec::new(),
    })
}

/// Returns the store's limits, and what it holds in all and for each user whom `viewer` may see.
pub async fn status(server: &Server, viewer: &Viewer) -> Result<FileStoreStatus> {
    server.require_file_store().await?;
    let (mut by_user, mut used) = (BTreeMap::<UserName, FileUsage>::new(), FileUsage::default());
    for shard in 0..server.shards.shard_count()? {
        let mut query = ListFileUsage { after: None };
        loop {
            let page = ShardReader::new(server, false).query_shard(shard, query.clone()).await?;
            query.after = page.get(FILE_PAGE_MAX - 1).map(|(user, _)| user.clone());
            for (user, usage) in page {
                used += usage;
                *by_user.entry(user).or_default() += usage;
            }
            if query.after.is_none() {
                break;
            }
        }
    }
    by_user.retain(|user, _| viewer.can_view_totals_of(user));
    let users = by_user.into_iter().map(|(user, used)| UserFileUsage { user, used }).collect();
    Ok(FileStoreStatus { used, users, ..total_usage(server).await? })
}
