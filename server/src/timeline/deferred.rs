//! Fetches the entities that a shard left out of a large page, as the client reads the page.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::try_join_all;
use heddle_api::ShardId;
use heddle_storage::timeline::{EntityProjection, GetEntities, ProjectedEntity, REPLY_BYTES};

use crate::timeline::{ShardReader, freshness};
use crate::{Result, Server};

/// Outlives the handler that listed the page.
pub struct DeferredFetcher {
    server: Server,
    allow_stale: bool,
    may_fall_back: bool,
    projection: EntityProjection,
}

impl DeferredFetcher {
    /// Call this after the page has been listed with `reader`. The response's headers tell whether
    /// a shard had no leader then, so only in that case may a later query do without one.
    pub fn new(reader: ShardReader<'_>, projection: EntityProjection) -> Self {
        let ShardReader { server, allow_stale, .. } = reader;
        Self {
            server: server.clone(),
            allow_stale,
            may_fall_back: freshness::has_fallen_back(),
            projection,
        }
    }

    /// Fetches the first deferred entities of `page`, at least one and about [`REPLY_BYTES`] in all.
    /// Those that have been deleted since they were listed are removed.
    pub async fn fetch_next<P>(&self, page: &mut VecDeque<(P, ProjectedEntity)>) -> Result<()> {
        let (mut by_shard, mut bytes) = (BTreeMap::<ShardId, (Vec<usize>, Vec<_>)>::new(), 0);
        for (index, (_, entity)) in page.iter().enumerate() {
            let Some(deferred_bytes) = entity.deferred_bytes else { continue };
            let application = entity.context.application;
            let (indexes, entities) =
                by_shard.entry(self.server.shards.shard_of(application)?).or_default();
            indexes.push(index);
            entities.push((application, entity.subject.clone()));
            bytes += deferred_bytes;
            if bytes >= REPLY_BYTES {
                break;
            }
        }
        let Self { ref server, allow_stale, may_fall_back, .. } = *self;
        let reader = ShardReader { server, allow_stale, may_fall_back };
        let queries = by_shard.into_iter().map(|(shard, (indexes, entities))| async move {
            let query = GetEntities { entities, projection: self.projection.clone() };
            reader.query_shard(shard, query).await.map(|found| indexes.into_iter().zip(found))
        });
        let found = BTreeMap::from_iter(try_join_all(queries).await?.into_iter().flatten());
        // From the back, since removing an entity moves the later ones.
        for (index, entity) in found.into_iter().rev() {
            match entity {
                Some(entity) => page[index].1 = entity,
                None => drop(page.remove(index)),
            }
        }
        Ok(())
    }
}
