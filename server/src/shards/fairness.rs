//! Gives each caller a fair share of the shards' time for queries.
//!
//! A caller may have a few queries running in each shard. Further queries wait on the server that
//! received the request, behind the caller's own and nobody else's. Only the first two of the
//! running scans have a normal CPU priority.

use std::sync::Arc;

use heddle_api::ShardId;
use heddle_host::KeyedSemaphores;
use heddle_storage::timeline::Query;
use tokio::sync::OwnedSemaphorePermit;

use super::ShardRouter;
use crate::{Error, Result};
use heddle_host::request_scope;

const RUNNING_QUERIES_MAX: usize = 4;
const FOREGROUND_SCANS_MAX: usize = 2;

/// The queries that share one limit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueryClass {
    account: Arc<str>,
    shard: ShardId,
    /// Without secrets, many people share the anonymous account. Their lookups should not wait for
    /// each other's scans.
    is_scan: bool,
    /// A stale read succeeds while other reads wait for an election.
    is_stale: bool,
}

pub(super) struct QueryLimits(KeyedSemaphores<QueryClass>);

impl Default for QueryLimits {
    fn default() -> Self {
        Self(KeyedSemaphores::new(RUNNING_QUERIES_MAX))
    }
}

/// The right to run one query.
pub(super) struct QueryTurn {
    permit: OwnedSemaphorePermit,
    pub is_background: bool,
}

impl QueryTurn {
    /// Call this if the shard is unavailable. Each waiting query would otherwise take its turn only
    /// to time out too.
    pub fn fail_waiting_queries(&self) {
        self.permit.semaphore().close();
    }
}

impl ShardRouter {
    /// Returns `None` at once for the server's own queries, and for the check that precedes every
    /// write.
    pub(super) async fn wait_for_turn(
        &self,
        shard: ShardId,
        query: &Query,
        is_stale: bool,
    ) -> Result<Option<QueryTurn>> {
        let account =
            request_scope::account().filter(|_| !matches!(query, Query::GetAccessInfo(_)));
        let Some(account) = account else { return Ok(None) };
        let class = QueryClass { account, shard, is_scan: query.is_scan(), is_stale };
        let semaphore = self.query_limits.0.of(class);
        let is_background = query.is_scan()
            && RUNNING_QUERIES_MAX - semaphore.available_permits() >= FOREGROUND_SCANS_MAX;
        let permit =
            semaphore.acquire_owned().await.map_err(|_| Error::shard_unavailable(shard))?;
        Ok(Some(QueryTurn { permit, is_background }))
    }
}
