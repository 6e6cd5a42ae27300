//! Reads and writes any shard of the timeline, from any server.
//!
//! `routing` finds the server that leads a shard, and retries through elections. `fallback` reads a
//! shard that has no leader. `expiry` and `quota` bound what the shards hold. `migration`
//! upgrades what an older release stored. `fairness` keeps one caller's queries from delaying
//! those of others.

mod expiry;
mod fairness;
mod fallback;
mod migration;
mod quota;
mod routing;

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_api::{ApplicationId, ClusterId, ReplicaId, ShardId};
use heddle_codec::{FIRST_FORMAT, LATEST_FORMAT, Record};
use heddle_raft::{Replica, ShardRequest, ShardResponse};
use heddle_statemachine::Topology;
use heddle_storage::timeline::{Put, Query, QueryResult, TimelineWrite, WriteOutcome};
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::expiry::expire_old_data;
use self::fairness::{QueryLimits, QueryTurn};
pub(crate) use self::migration::migrate_shards;
use crate::{Error, Result};

pub struct ShardRouter {
    replica: Replica,
    /// The other server that last served each shard.
    last_servers: Mutex<BTreeMap<ShardId, ReplicaId>>,
    /// When each shard was last found to have no leader.
    leaderless_at: Mutex<BTreeMap<ShardId, Instant>>,
    query_limits: QueryLimits,
}

impl ShardRouter {
    pub(crate) fn new(replica: Replica) -> Self {
        Self {
            replica,
            last_servers: Mutex::default(),
            leaderless_at: Mutex::default(),
            query_limits: QueryLimits::default(),
        }
    }

    /// Fails only until this server has first heard of the cluster's founding, as do
    /// [`Self::shard_count`] and [`Self::shard_of`].
    pub fn cluster(&self) -> Result<ClusterId> {
        self.replica.local_shards().cluster().ok_or_else(Error::no_leader)
    }

    pub fn shard_count(&self) -> Result<ShardId> {
        Ok(self.topology()?.shard_ids().end)
    }

    pub fn shard_of(&self, application: ApplicationId) -> Result<ShardId> {
        Ok(self.topology()?.shard_of(application))
    }

    fn topology(&self) -> Result<Arc<Topology>> {
        self.cluster().map(|_| self.replica.topology())
    }

    /// Returns `put` in the format that is in force, or fails if it needs a later one. A put that
    /// will share a write with others is checked first, or it would hold them all up until the
    /// upgrade is over.
    pub(crate) fn in_current_format(&self, put: Put) -> Result<Put> {
        match self.topology()?.format {
            LATEST_FORMAT => Ok(put),
            format => Ok(put.up_to(format)?),
        }
    }

    /// Returns once a quorum has synced `write` and the shard's leader has applied it. The write is
    /// resent after an election, so it may be applied more than once. A large write takes several
    /// log entries.
    pub(crate) async fn write(
        &self,
        shard: ShardId,
        write: &TimelineWrite,
    ) -> Result<WriteOutcome> {
        self.write_after_failures(shard, write, 0).await
    }

    /// Like [`Self::write`], but doubles the timeout for each of the write's earlier `failures`.
    pub(crate) async fn write_after_failures(
        &self,
        shard: ShardId,
        write: &TimelineWrite,
        failures: u32,
    ) -> Result<WriteOutcome> {
        let format = self.topology()?.format;
        let mut outcome = self.write_encoded(shard, write.encode_up_to(format)?, failures).await?;
        let mut rest = write.remainder(&outcome);
        while let Some(write) = rest {
            let next = self.write_encoded(shard, write.encode_up_to(format)?, failures).await?;
            rest = write.remainder(&next);
            outcome.refusals.extend(next.refusals);
        }
        Ok(WriteOutcome { refusals: outcome.refusals, ..WriteOutcome::default() })
    }

    pub(crate) async fn write_encoded(
        &self,
        shard: ShardId,
        write: Vec<u8>,
        failures: u32,
    ) -> Result<WriteOutcome> {
        let request = ShardRequest::write(write, self.topology()?.format)?;
        match self.route(shard, request, failures).await? {
            ShardResponse::Written(outcome) => Ok(outcome),
            _ => Err(Error::shard_unavailable(shard)),
        }
    }

    /// The result has every write that was acknowledged before this call. With `stale`, any voter
    /// may serve the read, and no quorum is needed.
    pub(crate) async fn read(
        &self,
        shard: ShardId,
        query: Query,
        stale: bool,
    ) -> Result<QueryResult> {
        let turn = self.wait_for_turn(shard, &query, stale).await?;
        // Servers of the first format would not understand the flag.
        let is_background = turn.as_ref().is_some_and(|turn| turn.is_background)
            && self.topology()?.format > FIRST_FORMAT;
        match self.route(shard, ShardRequest::Read { query, stale, is_background }, 0).await {
            Ok(ShardResponse::Read(answer)) => Ok(answer),
            _ => {
                turn.inspect(QueryTurn::fail_waiting_queries);
                Err(Error::shard_unavailable(shard))
            }
        }
    }
}
