//! Routes a shard's read or write to a server that can serve it.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use heddle_api::{ReplicaId, ShardId};
use heddle_host::Backoff;
use heddle_raft::{ShardRequest, ShardResponse};
use tokio::time::{sleep, timeout};

use crate::shards::ShardRouter;
use crate::{Error, Result};

/// Long enough for a few elections.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const DOUBLINGS_MAX: u32 = 10;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(200));
/// A busy server and a dead one look alike, so during a slow request the server is pinged this
/// often.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

impl ShardRouter {
    /// A request that timed out may still have been applied. So a caller that retries counts its
    /// `failures`, and each failure doubles the timeout. A write that is slow to apply would
    /// otherwise be proposed over and over.
    pub(super) async fn route(
        &self,
        shard: ShardId,
        errand: ShardRequest,
        failures: u32,
    ) -> Result<ShardResponse> {
        let patience = self.replica.local_shards().extend_for_slow_disk(REQUEST_TIMEOUT)
            * (1 << failures.min(DOUBLINGS_MAX));
        let rounds = async {
            let mut backoff = BACKOFF;
            loop {
                if let Some(outcome) = self.try_each_server(shard, &errand, patience).await {
                    return outcome;
                }
                backoff.wait().await;
            }
        };
        timeout(patience, rounds).await.map_err(|_| Error::shard_unavailable(shard))
    }

    async fn try_each_server(
        &self,
        shard: ShardId,
        request: &ShardRequest,
        time_limit: Duration,
    ) -> Option<ShardResponse> {
        let (own, topology) = (self.replica.id(), self.replica.topology());
        let is_stale = matches!(request, ShardRequest::Read { stale: true, .. });
        let likely = [
            is_stale.then_some(own),
            self.replica.local_shards().last_known_leader(shard),
            self.last_server(shard),
        ];
        // While the shard moves, its leader may be on any server.
        let others = topology.shards.get(shard as usize)?.iter().chain(topology.members.keys());
        let mut untried = VecDeque::from_iter(likely.into_iter().flatten().chain(others.copied()));
        let mut tried = BTreeSet::new();
        while let Some(id) = untried.pop_front() {
            if !tried.insert(id) {
                continue;
            }
            let outcome = tokio::select! {
                biased;
                outcome = self.replica.local_shards().send(shard, id, request.clone(), time_limit) => outcome,
                () = self.until_replaced_or_unreachable(shard, id) => ShardResponse::TryElsewhere(self.replica.local_shards().last_known_leader(shard)),
            };
            let mut last_servers = self.last_servers.lock();
            match outcome {
                ShardResponse::TryElsewhere(leader) => {
                    last_servers.retain(|&key, &mut last| (key, last) != (shard, id));
                    leader.into_iter().for_each(|leader| untried.push_front(leader));
                }
                outcome => {
                    last_servers.extend((id != own).then_some((shard, id)));
                    return Some(outcome);
                }
            }
        }
        None
    }

    fn last_server(&self, shard: ShardId) -> Option<ReplicaId> {
        self.last_servers.lock().get(&shard).copied()
    }

    /// Returns when another server has been elected, or `target` is unreachable.
    async fn until_replaced_or_unreachable(&self, shard: ShardId, target: ReplicaId) {
        let initial_leader = self.replica.local_shards().last_known_leader(shard);
        loop {
            sleep(PROBE_INTERVAL).await;
            let leader = self.replica.local_shards().last_known_leader(shard);
            if leader != initial_leader && leader.is_some_and(|leader| leader != target) {
                return;
            }
            if self.replica.local_shards().is_unreachable(target).await {
                return;
            }
        }
    }
}
