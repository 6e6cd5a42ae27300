//! Chooses the old inputs and logs to give up when room is short, and gives them up.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use heddle_api::{Code, ShardId, UserName};
use heddle_storage::timeline::{
    FILE_PAGE_MAX, FileChange, ListReclaimable, Reclaimable, ReclaimableSubject,
};
use tokio::time::timeout;

use super::room::OTHER_SHARD_TIMEOUT;
use crate::timeline::ShardReader;
use crate::{Error, Result, Server, logs};

const SHRINKS_AT_ONCE_MAX: usize = 8;

type Items = Vec<(ShardId, Reclaimable)>;

pub(super) struct Reclaimer<'a> {
    server: &'a Server,
    shards: Vec<ShardId>,
    /// What could not be given up, and is not chosen again.
    failed: Vec<Reclaimable>,
}

impl<'a> Reclaimer<'a> {
    pub fn new(server: &'a Server, shards: impl IntoIterator<Item = ShardId>) -> Self {
        Self { server, shards: shards.into_iter().collect(), failed: Vec::new() }
    }

    /// Returns what to give up in order to free `bytes`, or `None` if not enough can be. If more is needed
    /// than the shards list at once, this returns a part. Fails if there may be enough at a later time.
    pub async fn find(&self, owner: Option<&UserName>, bytes: u64) -> Result<Option<Items>> {
        if bytes == 0 {
            return Ok(Some(Vec::new()));
        }
        let failed = self.failed.iter().filter(|it| owner.is_none_or(|owner| *owner == it.owner));
        let wanted = failed.map(|it| it.bytes).fold(bytes, u64::saturating_add);
        let query = ListReclaimable {
            owner: owner.cloned(),
            bytes: wanted,
            now: self.server.replica.cluster_time(),
        };
        let reader = ShardReader::new(self.server, false);
        let list = |&shard| timeout(OTHER_SHARD_TIMEOUT, reader.query_shard(shard, query.clone()));
        let (mut items, mut available, mut has_heard_all) = (Items::new(), 0, true);
        for (&shard, reply) in self.shards.iter().zip(join_all(self.shards.iter().map(list)).await)
        {
            let Ok(Ok((listed, total))) = reply else {
                has_heard_all = false;
                continue;
            };
            items.extend(
                listed.into_iter().filter(|it| !self.failed.contains(it)).map(|it| (shard, it)),
            );
            available += total;
        }
        if available < wanted {
            return match has_heard_all && available < bytes {
                true => Ok(None),
                false => Err(Error::new(
                    Code::FileStoreUnavailable,
                    "the old files that would make room are out of reach",
                )),
            };
        }
        items.sort_by_key(|(_, item)| (item.class, item.used_at));
        let count =
            Reclaimable::take_until(items.iter().map(|(_, item)| item.clone()), bytes).len();
        items.truncate(count.min(FILE_PAGE_MAX));
        Ok(Some(items))
    }

    pub async fn give_up(&mut self, items: Items) {
        let (server, mut inputs, mut logs) =
            (self.server, BTreeMap::<_, (Vec<_>, Vec<_>)>::new(), Vec::new());
        for (shard, item) in items {
            match item.subject.clone() {
                ReclaimableSubject::Input(digest) => {
                    let eviction = FileChange::EvictInput { owner: item.owner.clone(), digest };
                    inputs.entry(shard).or_default().extend([(eviction, item)]);
                }
                ReclaimableSubject::LogHead(container, name) => logs.push((container, name, item)),
            }
        }
        for (shard, (evictions, items)) in inputs {
            if server.change_files(shard, evictions).await.is_err() {
                self.failed.extend(items);
            }
        }
        let shrink = |(container, name, item)| async move {
            logs::shrink_to_tail(server, container, name).await.is_err().then_some(item)
        };
        let shrinks = stream::iter(logs).map(shrink).buffer_unordered(SHRINKS_AT_ONCE_MAX);
        self.failed.extend(shrinks.collect::<Vec<_>>().await.into_iter().flatten());
    }
}
