//! Tracks which server leads the control group, so that requests can be sent there.
//!
//! Raft reports the last leader until another is elected, however long that leader has been gone. A
//! leader that is cut off from its quorum also still believes that it leads. A request sent to
//! either would hang, so a leader counts here only while there has been recent contact.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use heddle_api::ReplicaId;
use heddle_host::SharedHost;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::Raft;
use crate::group::watch_role;

/// Slightly longer than an election, so that a failover shows no gap between the two leaders.
const SILENCE_MAX: Duration = Duration::from_millis(750);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A leader and its term, read together, since openraft's metrics channels do not change in step.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct LeaderInfo {
    pub leader: Option<ReplicaId>,
    pub term: u64,
}

#[derive(Default)]
pub(crate) struct LeaderTracker {
    info: watch::Sender<LeaderInfo>,
    /// When each replica last sent entries or a heartbeat.
    last_heard_at: Mutex<BTreeMap<ReplicaId, Instant>>,
    /// Ends the wait for the next check, so that a leader is known from its first message on.
    heard_without_leader: Notify,
    /// When this server lost contact with the last leader, or else when it started.
    leader_lost_at: Mutex<Option<Instant>>,
}

impl LeaderTracker {
    pub fn leader(&self) -> Option<ReplicaId> {
        self.info.borrow().leader
    }

    pub fn watch(&self) -> watch::Receiver<LeaderInfo> {
        self.info.subscribe()
    }

    /// Zero while there is a leader.
    pub fn time_without_leader(&self) -> Duration {
        let lost_at = self.leader_lost_at.lock().filter(|_| self.leader().is_none());
        lost_at.map(|at| at.elapsed()).unwrap_or_default()
    }

    pub fn on_heard_from(&self, leader: ReplicaId) {
        self.last_heard_at.lock().insert(leader, Instant::now());
        if self.leader().is_none() {
            self.heard_without_leader.notify_one();
        }
    }

    pub async fn track(&self, raft: &Raft, host: &SharedHost) -> Infallible {
        let mut changes = watch_role(raft);
        let mut vote = None;
        *self.leader_lost_at.lock() = Some(Instant::now());
        loop {
            // The role may change before the full metrics do.
            let (raft_leader, term) = {
                let metrics = changes.borrow();
                // Winning an election counts as contact with a quorum, and so does being the only
                // voter.
                let just_elected = vote.replace(metrics.vote) != Some(metrics.vote);
                let alone = metrics.membership_config.voter_ids().eq([metrics.id]);
                if metrics.state.is_leader() && (just_elected || alone) {
                    self.on_heard_from(metrics.id);
                }
                (metrics.current_leader, metrics.vote.leader_id.term)
            };
            let acknowledged = raft.metrics().borrow_watched().last_quorum_acked;
            let acknowledged = acknowledged.map(|at| at.into_inner().elapsed());
            let leader = raft_leader.filter(|leader| {
                let heard = self.last_heard_at.lock().get(leader).map(Instant::elapsed);
                heard.into_iter().chain(acknowledged).any(|silence| silence < SILENCE_MAX)
            });
            let before = *self.info.borrow();
            if leader != before.leader || (leader.is_some() && term != before.term) {
                match leader {
                    Some(leader) => tracing::info!("server {leader} leads"),
                    None => {
                        tracing::warn!("no leader is reachable");
                        *self.leader_lost_at.lock() = Some(Instant::now());
                    }
                }
                self.info.send_replace(LeaderInfo { leader, term });
            }
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = self.heard_without_leader.notified() => {}
                () = sleep(host.aligned(CHECK_INTERVAL)) => {}
            }
        }
    }
}
