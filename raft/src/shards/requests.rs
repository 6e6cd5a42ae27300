//! Sends and serves a single request to one server's replica of a shard.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use heddle_api::{ReplicaId, ShardId};
use heddle_codec::{FIRST_FORMAT, Format, Record, stored};
use heddle_storage::consensus::{ApplyResponse, Payload};
use heddle_storage::shard::TimestampedWrite;
use heddle_storage::timeline::{self, Query, TimelineWrite, WriteOutcome};
use openraft::ReadPolicy;

use super::local::PROPOSED_BYTES_MAX;
use super::{LocalShard, LocalShards};
use crate::Error;
use crate::group::{check_payload, current_metrics};
use crate::peers::{PeerRequest, PeerResponse};

/// From this format on, shards count each user's bytes, and can delete an application's data.
pub const QUOTA_FORMAT: Format = 2;
const MEMBERS_TIMEOUT: Duration = Duration::from_secs(2);

#[stored]
#[derive(Clone)]
pub enum ShardRequest {
    /// An encoded `TimelineWrite`.
    Write(Bytes),
    Read {
        query: Query,
        stale: bool,
        /// True if the caller has other scans running. The query then gets only the time that
        /// other callers leave.
        #[since(2)]
        is_background: bool,
    },
    /// Requests the shard's voters and learners, as its leader knows them.
    Members,
}

#[stored]
pub enum ShardResponse {
    Written(WriteOutcome),
    Read(timeline::QueryResult),
    Members(BTreeSet<ReplicaId>),
    /// This server cannot serve the request. Carries the shard's leader, if that is known.
    TryElsewhere(Option<ReplicaId>),
}

impl ShardRequest {
    /// Refuses an encoded [`TimelineWrite`] that could not be replicated or read back. `format` is
    /// the one that the cluster has agreed on.
    pub fn write(encoded: Vec<u8>, format: Format) -> Result<Self, Error> {
        check_payload::<TimelineWrite>(&encoded)?;
        Ok(Self::Write(TimelineWrite::compress(encoded, format).into()))
    }
}

impl LocalShards {
    /// The voters and learners of `shard`, or `None` while the shard has no leader. Every server is
    /// asked, since the leader of a shard that is moving may be on any of them.
    pub(crate) async fn members(&self, shard: ShardId) -> Option<BTreeSet<ReplicaId>> {
        let (topology, timeout) =
            (self.0.network.registry.topology(), self.extend_for_slow_disk(MEMBERS_TIMEOUT));
        let send = |&id| {
            tokio::time::timeout(timeout, self.send(shard, id, ShardRequest::Members, timeout))
        };
        let mut responses = FuturesUnordered::from_iter(topology.members.keys().map(send));
        while let Some(response) = responses.next().await {
            if let Ok(ShardResponse::Members(members)) = response {
                return Some(members);
            }
        }
        None
    }

    /// Lengthens the `usual` timeout of a step that waits for a few syncs, while the disk is slow.
    pub fn extend_for_slow_disk(&self, usual: Duration) -> Duration {
        self.0.network.extend_for_slow_disk(usual)
    }

    /// True if another server does not answer at all, as opposed to being busy.
    pub async fn is_unreachable(&self, id: ReplicaId) -> bool {
        let network = &self.0.network;
        match network.registry.url_of(id).filter(|_| id != network.registry.id()) {
            Some(url) => network.ping(id, &url).await.is_err(),
            None => false,
        }
    }

    /// The leader that this server's replica of `shard` last heard of, which may be long gone.
    pub fn last_known_leader(&self, shard: ShardId) -> Option<ReplicaId> {
        self.get(shard)?.leader()
    }

    /// Sends `request` to one server, which may be this one, and does not retry.
    pub async fn send(
        &self,
        shard: ShardId,
        to: ReplicaId,
        request: ShardRequest,
        timeout: Duration,
    ) -> ShardResponse {
        if to == self.0.network.registry.id() {
            return self.serve(shard, request).await;
        }
        match self.0.network.request(to, PeerRequest::ShardRequest(shard, request), timeout).await {
            Ok(PeerResponse::ShardResponse(outcome)) => outcome,
            _ => ShardResponse::TryElsewhere(None),
        }
    }

    pub async fn serve(&self, shard: ShardId, request: ShardRequest) -> ShardResponse {
        let Some(local) = self.get(shard) else { return ShardResponse::TryElsewhere(None) };
        let confirm_leadership =
            async || local.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok();
        let response = match request {
            ShardRequest::Write(write) => self.propose(&local, write).await,
            // Only a voter serves stale reads, since a learner may have almost no data yet.
            ShardRequest::Read { query, stale: true, is_background } if local.is_voter() => {
                self.run_query(&local, query, is_background).await
            }
            ShardRequest::Read { query, stale: false, is_background }
                if confirm_leadership().await =>
            {
                self.run_query(&local, query, is_background).await
            }
            ShardRequest::Members if confirm_leadership().await => {
                let metrics = current_metrics(&local.raft);
                let nodes = metrics.membership_config.nodes();
                let nodes = nodes.chain(metrics.committed_membership_config.nodes());
                Some(ShardResponse::Members(nodes.map(|(&id, _)| id).collect()))
            }
            _ => None,
        };
        response.unwrap_or_else(|| ShardResponse::TryElsewhere(local.leader()))
    }

    async fn propose(&self, local: &LocalShard, write: Bytes) -> Option<ShardResponse> {
        local.raft.is_leader().then_some(())?;
        let _permit = local
            .proposal_permits
            .acquire_many(write.len().min(PROPOSED_BYTES_MAX) as u32)
            .await
            .ok()?;
        let format =
            Some(self.0.network.registry.topology().format).filter(|&it| it > FIRST_FORMAT);
        let stamped = TimestampedWrite { at: self.0.network.clock.agreed_time()?, write, format };
        match local.raft.client_write(Payload(stamped.encode().into())).await.ok()?.data {
            ApplyResponse::Shard(outcome) => Some(ShardResponse::Written(outcome)),
            ApplyResponse::Control(_) => unreachable!("a shard applied it"),
        }
    }

    async fn run_query(
        &self,
        local: &LocalShard,
        query: Query,
        is_background: bool,
    ) -> Option<ShardResponse> {
        // The closure holds the permit, since the query keeps running even if this call is
        // cancelled.
        let permits =
            if is_background { &self.0.background_read_permits } else { &self.0.read_permits };
        let permit = permits.clone().acquire_owned().await.ok()?;
        let disk = local.disk.clone();
        let read = move || {
            let _permit = permit;
            disk.checkpoint()?
                .map(|checkpoint| timeline::run_query(checkpoint.store(), query))
                .transpose()
        };
        let result = match is_background {
            true => self.0.network.host.unblock_low_priority(read).await,
            false => self.0.network.host.unblock(read).await,
        };
        match result {
            Ok(answer) => answer.map(ShardResponse::Read),
            Err(error) => {
                self.0.network.storage_error.send_replace(Some(error));
                None
            }
        }
    }
}
