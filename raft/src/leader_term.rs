//! One term in which this replica leads the control group.
//!
//! The caller waits for [`Replica::until_elected`], commits a first command, and then polls
//! [`Replica::serve_as_leader`] beside its own loops until [`Replica::until_deposed`] returns. A
//! proposal names the vote of its term, so no proposal can be committed in a later term.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use heddle_statemachine::{Command, CommandReply, State, Time};
use heddle_storage::consensus::Vote;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::group::watch_role;
use crate::{Replica, membership};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct LeaderTerm {
    pub(crate) vote: Vote,
    /// The latest cluster time that is known, and the instant at which it was read.
    clock: Mutex<(Time, Instant)>,
}

impl Replica {
    /// Waits until this replica leads, and a majority of the servers have agreed on the time.
    pub async fn until_elected(&self) -> Arc<LeaderTerm> {
        loop {
            let vote = until_vote(self, |leading| leading).await;
            if self.0.network.clock.agreed_time().is_some() {
                return Arc::new(LeaderTerm { vote, clock: Mutex::new((0, Instant::now())) });
            }
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Starts to accept reads and proposals, and keeps the group's members in line with the
    /// topology. Call this after a first command of `term` has been committed, which proves that
    /// the replica has applied every earlier command.
    pub async fn serve_as_leader(&self, term: &Arc<LeaderTerm>) -> Infallible {
        self.0.leader_term.send_replace(Some(term.clone()));
        let loops = async {
            tokio::select! {
                never = membership::reconcile_control_group(self) => never,
                never = membership::maintain_topology(self, term) => never,
            }
        };
        self.with_random_seed(loops).await
    }

    /// Waits until `term` has ended, and then stops accepting reads and proposals.
    pub async fn until_deposed(&self, term: &LeaderTerm) {
        until_vote(self, |leading| (leading != Some(term.vote)).then_some(())).await;
        self.0.leader_term.send_replace(None);
        self.0.applied.stop_collecting_changes();
    }
}

/// Waits until `pick` returns `Some`. `pick` gets this replica's vote while the replica leads, and
/// `None` otherwise.
async fn until_vote<T>(replica: &Replica, pick: impl Fn(Option<Vote>) -> Option<T>) -> T {
    let mut metrics = watch_role(&replica.0.raft);
    loop {
        let leading = {
            let metrics = metrics.borrow();
            metrics.state.is_leader().then_some(metrics.vote)
        };
        if let Some(picked) = pick(leading) {
            return picked;
        }
        if metrics.changed().await.is_err() {
            // Raft has stopped, so the server is about to stop too.
            return std::future::pending().await;
        }
    }
}

impl LeaderTerm {
    /// Cluster time, but never earlier than the state's time, and always advancing. The state's
    /// time never goes back. So after a majority of fast clocks is corrected, time would otherwise
    /// stand still, and no timeout would expire.
    pub fn now(&self, replica: &Replica) -> Time {
        let latest = replica.0.network.clock.now().max(replica.0.applied.peek(State::now));
        let clock = &mut *self.clock.lock();
        let running = clock.0 + clock.1.elapsed().as_millis() as u64;
        if latest >= running {
            *clock = (latest, Instant::now());
        }
        latest.max(running)
    }

    /// Returns `None`, after a pause, while there is no quorum. The caller should then read the
    /// state again, since its command may be out of date by the time that there is a quorum.
    pub async fn commit(&self, replica: &Replica, command: Command) -> Option<CommandReply> {
        let reply = replica.propose_in_term(self, command).await.ok();
        if reply.is_none() {
            sleep(RETRY_PAUSE).await;
        }
        reply
    }
}
