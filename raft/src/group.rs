//! Helpers for any Raft group. The control group and each shard are one openraft instance each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use heddle_api::{ReplicaId, ShardId};
use heddle_codec::{Record, stored};
use heddle_storage::consensus::{LogId, Types};
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::storage::RaftStateMachine;
use openraft::{Raft, RaftMetrics};
use tokio::sync::{oneshot, watch};

use crate::{Error, MESSAGE_BYTES_MAX, ServerFault};

/// A replica that has not responded for this long counts as unreachable. This covers two heartbeats
/// of the slowest group.
const SILENCE_MAX: Duration = Duration::from_secs(1);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit is half of a message, since the same message may carry earlier entries too.
pub(crate) const PAYLOAD_BYTES_MAX: usize = MESSAGE_BYTES_MAX / 2;

pub(crate) type GroupMetrics = RaftMetrics<Types>;

#[stored]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupId {
    Control,
    Shard(ShardId),
}

/// The state of a group, as one of its replicas sees it.
#[stored]
#[derive(Debug, Clone, Default)]
pub struct GroupView {
    pub term: u64,
    /// The last leader that this replica has heard of.
    pub leader: Option<ReplicaId>,
    /// True if this replica leads, and can reach a quorum.
    pub is_leader: bool,
    /// The voters of the last committed membership that is not joint.
    pub voters: BTreeSet<ReplicaId>,
    pub learners: BTreeSet<ReplicaId>,
    pub applied: Option<u64>,
    pub purged: Option<u64>,
}

impl GroupView {
    pub(crate) fn from_metrics(metrics: &GroupMetrics) -> Self {
        let members = metrics.committed_membership_config.membership();
        // A joint membership's first set is the one that it changes from.
        let voters = members.get_joint_config().first().cloned().unwrap_or_default();
        let reachable = reachable_replicas(metrics);
        Self {
            term: metrics.current_term,
            leader: metrics.current_leader,
            is_leader: is_majority(&voters, |id| reachable.contains_key(id)),
            learners: members.non_write_voter_ids().collect(),
            applied: metrics.last_applied.map(|id| id.index),
            purged: metrics.purged.map(|id| id.index),
            voters,
        }
    }
}

/// Refuses a payload that is too large or cannot be decoded. An entry that no follower accepts
/// would block all later entries. An entry that cannot be decoded would stop every replica, and
/// again after each restart.
pub(crate) fn check_payload<R: Record>(encoded: &[u8]) -> Result<(), Error> {
    let reason = match encoded.len() {
        bytes if bytes > PAYLOAD_BYTES_MAX => {
            format!("replicated: it has {bytes} bytes, and the limit is {PAYLOAD_BYTES_MAX}")
        }
        _ if R::decode(encoded).is_err() => "read back".into(),
        _ => return Ok(()),
    };
    tracing::error!("{} could not be {reason}", R::NAME);
    Err(Error::InvalidWrite(reason))
}

pub(crate) fn current_metrics<M: RaftStateMachine<Types>>(raft: &Raft<Types, M>) -> GroupMetrics {
    raft.metrics().borrow_watched().clone()
}

/// Watches the replica's vote, role, leader and membership. The channel closes when Raft stops.
///
/// openraft's own channel also changes with every message from the leader. Each of those would wake
/// the thread that runs the server's loops, so a small task filters them out.
pub(crate) fn watch_role<M: RaftStateMachine<Types>>(
    raft: &Raft<Types, M>,
) -> watch::Receiver<RaftServerMetrics<Types>> {
    let mut metrics = raft.server_metrics();
    let without_contact = |metrics: &RaftServerMetrics<Types>| RaftServerMetrics {
        last_leader_contact: None,
        ..metrics.clone()
    };
    let (sender, receiver) = watch::channel(without_contact(&metrics.borrow_watched()));
    tokio::spawn(async move {
        loop {
            tokio::select! {
                biased;
                () = sender.closed() => return,
                changed = metrics.changed() => if changed.is_err() { return },
            }
            let latest = without_contact(&metrics.borrow_watched());
            if *sender.borrow() != latest {
                sender.send_replace(latest);
            }
        }
    });
    receiver
}

pub(crate) fn is_majority(
    voters: &BTreeSet<ReplicaId>,
    is_counted: impl Fn(&ReplicaId) -> bool,
) -> bool {
    voters.iter().filter(|id| is_counted(id)).count() > voters.len() / 2
}

/// On a leader, returns the leader itself and the replicas that respond to it, each with its last
/// log index. On any other replica, the result is empty.
pub(crate) fn reachable_replicas(metrics: &GroupMetrics) -> BTreeMap<ReplicaId, Option<u64>> {
    replicas_heard_within(metrics, SILENCE_MAX)
}

pub(crate) fn replicas_heard_within(
    metrics: &GroupMetrics,
    silence: Duration,
) -> BTreeMap<ReplicaId, Option<u64>> {
    let (Some(matched), Some(acknowledged)) = (&metrics.replication, &metrics.heartbeat) else {
        return BTreeMap::new();
    };
    let has_responded = |id| {
        let at = acknowledged.get(id).copied().flatten();
        at.is_some_and(|at| openraft::Instant::elapsed(&at.into_inner()) < silence)
    };
    let followers = matched.iter().filter(|(id, _)| has_responded(*id));
    let followers = followers.map(|(&id, last)| (id, last.map(|log_id| log_id.index)));
    followers.chain([(metrics.id, metrics.last_log_index)]).collect()
}

/// On a leader, returns the other voter that responded most recently.
pub(crate) fn best_successor(metrics: &GroupMetrics) -> Option<ReplicaId> {
    let (matched, acknowledged) = (metrics.replication.as_ref()?, metrics.heartbeat.as_ref()?);
    let followers = metrics.membership_config.voter_ids().filter(|&id| id != metrics.id);
    // Log length only breaks ties, since in an idle cluster a dead voter's log may be the longest.
    followers.max_by_key(|id| {
        let acknowledged = acknowledged.get(id).copied().flatten();
        (acknowledged.map(|at| at.into_inner()), matched.get(id).copied().flatten())
    })
}

/// Returns when openraft's core or its apply task stops. openraft itself would notice the end of
/// the apply task only when it next used that task.
pub(crate) async fn until_raft_stops<M: RaftStateMachine<Types>>(
    raft: &Raft<Types, M>,
    machine_gone: &mut oneshot::Receiver<()>,
) -> ServerFault {
    tokio::select! {
        // The core's error is more informative, so it is checked first.
        biased;
        fault = until_core_stops(raft) => fault,
        _ = machine_gone => {
            let explained = tokio::time::timeout(Duration::from_secs(1), until_core_stops(raft));
            explained.await.unwrap_or_else(|_| ServerFault::raft("the state machine is gone"))
        }
    }
}

async fn until_core_stops<M: RaftStateMachine<Types>>(raft: &Raft<Types, M>) -> ServerFault {
    let mut role = watch_role(raft);
    while role.changed().await.is_ok() {}
    // Any call to a stopped core fails with the reason why the core stopped.
    match raft.is_initialized().await {
        Err(fatal) => ServerFault::raft(fatal),
        Ok(_) => ServerFault::raft("its metrics are gone"),
    }
}

/// Takes a snapshot, and then purges the log up to and including `index`. Errors are ignored: Raft
/// purges nothing that is not in a snapshot, so a failure only leaves the log for the next call.
pub(crate) async fn purge_through<M: RaftStateMachine<Types>>(raft: &Raft<Types, M>, index: u64) {
    let has_passed = |id: Option<LogId>| id.is_some_and(|id| id.index >= index);
    let _ = raft.trigger().snapshot().await;
    let _ = raft
        .wait(Some(SNAPSHOT_TIMEOUT))
        .metrics(|metrics| has_passed(metrics.snapshot), "saved")
        .await;
    let _ = raft.trigger().purge_log(index).await;
    let _ =
        raft.wait(Some(SILENCE_MAX)).metrics(|metrics| has_passed(metrics.purged), "purged").await;
}
