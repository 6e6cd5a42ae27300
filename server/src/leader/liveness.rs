//! The failure detector: declares nodes and masters lost when their heartbeats stop.
//!
//! Heartbeats are kept in the leader's memory, and only a loss goes into the log. Silence counts
//! only while the leader could have received a heartbeat: not before its term, not while it is cut
//! off from its quorum, and not while it is frozen or overloaded.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use heddle_api::{AttemptId, NodeName};
use heddle_statemachine::{Command, State};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::LeaderState;
use crate::Server;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// If the leader stalls for longer than a timer's timeout divided by this, the timer restarts.
/// Shorter stalls are ignored.
const STALL_TOLERANCE_DIVISOR: u32 = 4;
/// How many extra timeouts an overloaded leader waits. There is a limit because a dead node's work
/// must be replaced eventually.
const OVERLOAD_EXTENSIONS_MAX: u32 = 3;
/// In a cluster of at least this many nodes, if over half fall silent together, the network is the
/// likelier cause. Running all their work again would then do more harm than waiting.
const LARGE_CLUSTER_NODES: usize = 10;
/// How many extra timeouts the leader waits while the network is suspected.
const NETWORK_EXTENSIONS_MAX: u32 = 10;
const LOSSES_PER_COMMAND_MAX: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HeartbeatSource {
    Node(NodeName),
    Master(AttemptId),
}

#[derive(Default)]
pub(super) struct Liveness(Mutex<HeartbeatTimers>);

#[derive(Default)]
struct HeartbeatTimers {
    by_subject: BTreeMap<HeartbeatSource, HeartbeatTimer>,
    by_due_time: BTreeSet<(Instant, HeartbeatSource)>,
    overloaded_at: Option<Instant>,
    /// Set if most nodes were silent at the last count: when this finding expires, the number of
    /// silent nodes, and the number of all nodes.
    mass_silence: Option<(Instant, usize, usize)>,
}

#[derive(Clone, Copy)]
struct HeartbeatTimer {
    due: Instant,
    timeout: Duration,
    extensions: u32,
}

impl Liveness {
    /// Restarts the timer of `subject`. Call this before proposing the command that registers the
    /// subject, since the caller may be cancelled afterwards. A timer for a subject that was never
    /// registered does no harm.
    pub fn on_heard_from(&self, subject: HeartbeatSource, timeout: Duration) {
        self.0.lock().start(subject, timeout, 0);
    }

    pub fn on_overloaded(&self) {
        let before = self.0.lock().overloaded_at.replace(Instant::now());
        if before.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
            tracing::warn!("the leader is overloaded, so silent nodes and masters get more time");
        }
    }

    /// Removes and returns the subjects whose timers have expired, each with its timeout.
    fn take_silent(&self) -> Vec<(HeartbeatSource, Duration)> {
        let (timers, now) = (&mut *self.0.lock(), Instant::now());
        let mut silent = Vec::new();
        let is_network_suspect = timers.by_due_time.first().is_some_and(|&(due, _)| due <= now)
            && timers.are_most_nodes_silent(now);
        while silent.len() < LOSSES_PER_COMMAND_MAX
            && timers.by_due_time.first().is_some_and(|&(due, _)| due <= now)
            && let Some((_, subject)) = timers.by_due_time.pop_first()
            && let Some(HeartbeatTimer { timeout, extensions, .. }) =
                timers.by_subject.remove(&subject)
        {
            let was_overloaded = timers.overloaded_at.is_some_and(|at| now - at < timeout);
            match (was_overloaded && extensions < OVERLOAD_EXTENSIONS_MAX)
                || (is_network_suspect && extensions < NETWORK_EXTENSIONS_MAX)
            {
                true => timers.start(subject, timeout, extensions + 1),
                false => silent.push((subject, timeout)),
            }
        }
        silent
    }

    /// Restarts the affected timers, after the leader could receive no heartbeats for `gap`.
    fn restart_timers_after_gap(&self, gap: Duration) {
        let timers = &mut *self.0.lock();
        let affected = timers
            .by_subject
            .iter()
            .filter(|(_, timer)| gap > timer.timeout / STALL_TOLERANCE_DIVISOR);
        for (subject, timer) in
            Vec::from_iter(affected.map(|(subject, &timer)| (subject.clone(), timer)))
        {
            timers.start(subject, timer.timeout, timer.extensions);
        }
    }

    fn watch_all(&self, state: &State, node_timeout: Duration) {
        for node in state.nodes(..).filter(|node| node.is_present()) {
            self.on_heard_from(HeartbeatSource::Node(node.agent.name.clone()), node_timeout);
        }
        for attempt in state
            .applications(..)
            .filter_map(|application| Some(application.master.as_ref()?.attempt()))
        {
            if let Some(ms) = attempt.timeout_ms() {
                self.on_heard_from(HeartbeatSource::Master(attempt.id), Duration::from_millis(ms));
            }
        }
    }
}

impl LeaderState {
    pub fn network_warning(&self) -> Option<String> {
        let (_, silent, all) =
            self.liveness.0.lock().mass_silence.filter(|(until, ..)| *until > Instant::now())?;
        Some(format!(
            "{silent} of {all} nodes fell silent together, so the network is suspected, and they \
             are not declared lost yet"
        ))
    }
}

impl HeartbeatTimers {
    /// A node counts as silent after half of its timeout, which is longer than any poll waits.
    fn are_most_nodes_silent(&mut self, now: Instant) -> bool {
        let nodes = self
            .by_subject
            .iter()
            .filter(|(subject, _)| matches!(subject, HeartbeatSource::Node(_)));
        let nodes = Vec::from_iter(nodes.map(|(_, timer)| timer));
        let silent = nodes
            .iter()
            .filter(|timer| timer.extensions > 0 || timer.due <= now + timer.timeout / 2)
            .count();
        let is_most = nodes.len() >= LARGE_CLUSTER_NODES && 2 * silent > nodes.len();
        if is_most && self.mass_silence.is_none_or(|(until, ..)| until < now) {
            tracing::warn!("{silent} of {} nodes are silent, so they get more time", nodes.len());
        }
        self.mass_silence =
            is_most.then(|| (now + nodes[0].timeout + 2 * CHECK_INTERVAL, silent, nodes.len()));
        is_most
    }

    fn start(&mut self, subject: HeartbeatSource, timeout: Duration, extensions: u32) {
        let due = Instant::now() + timeout;
        let timer = HeartbeatTimer { due, timeout, extensions };
        if let Some(before) = self.by_subject.insert(subject.clone(), timer) {
            self.by_due_time.remove(&(before.due, subject.clone()));
        }
        self.by_due_time.insert((due, subject));
    }
}

pub(super) async fn detect_failures(server: &Server, leader: &LeaderState) -> Infallible {
    let liveness = &leader.liveness;
    liveness.watch_all(&server.replica.read_stale(), server.settings.node_timeout);
    let (mut checked, mut was_cut_off, mut pause) = (Instant::now(), false, CHECK_INTERVAL);
    loop {
        sleep(server.host.aligned(pause)).await;
        pause = CHECK_INTERVAL;
        if server.replica.leader() != Some(server.replica.id()) {
            was_cut_off = true;
            continue;
        }
        // The gap includes the last round's commit, during which the quorum may have been lost and
        // regained.
        let gap = std::mem::replace(&mut checked, Instant::now())
            .elapsed()
            .saturating_sub(CHECK_INTERVAL);
        if std::mem::take(&mut was_cut_off) {
            liveness.restart_timers_after_gap(Duration::MAX);
        } else if gap > CHECK_INTERVAL {
            liveness.restart_timers_after_gap(gap);
        }
        let silent = liveness.take_silent();
        if silent.len() == LOSSES_PER_COMMAND_MAX {
            pause = Duration::ZERO;
        }
        if commit_losses(server, leader, &silent).await.is_none() {
            silent
                .into_iter()
                .for_each(|(subject, timeout)| liveness.on_heard_from(subject, timeout));
        }
    }
}

async fn commit_losses(
    server: &Server,
    leader: &LeaderState,
    silent: &[(HeartbeatSource, Duration)],
) -> Option<()> {
    let (mut nodes, mut masters) = (Vec::new(), Vec::new());
    server.replica.applied().peek(|state| {
        for (subject, _) in silent {
            match subject {
                HeartbeatSource::Node(name) => {
                    let present = state.node(name).filter(|node| node.is_present());
                    nodes.extend(present.map(|node| (name.clone(), node.agent.incarnation)));
                }
                HeartbeatSource::Master(id) => {
                    masters.extend(state.registered_master_of(*id).ok().map(|_| *id))
                }
            }
        }
    });
    for (subject, _) in silent {
        if let HeartbeatSource::Node(name) = subject {
            leader.node_usage.lock().remove(name);
            leader.unsent_logs.lock().remove(name);
            leader.image_pulls.replace(name, Default::default());
            leader.node_last_heard_at.lock().remove(name);
        }
    }
    // Nodes go first, so that a master that was lost with its node does not count as failed.
    if !nodes.is_empty() {
        leader.term.commit(&server.replica, Command::MarkNodesLost(nodes.clone())).await?;
        nodes.iter().for_each(|(node, _)| tracing::warn!(%node, "node lost"));
    }
    if !masters.is_empty() {
        leader.term.commit(&server.replica, Command::ExpireMasters(masters)).await?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn timeouts_until_lost(overloaded_timeouts: u32) -> u32 {
        let (liveness, timeout) = (Liveness::default(), Duration::from_secs(30));
        liveness.on_heard_from(HeartbeatSource::Node("n1".parse().unwrap()), timeout);
        let mut timeouts = 0;
        while liveness.take_silent().is_empty() {
            sleep(timeout / 2).await;
            (timeouts < overloaded_timeouts).then(|| liveness.on_overloaded());
            sleep(timeout / 2).await;
            timeouts += 1;
        }
        timeouts
    }

    #[tokio::test(start_paused = true)]
    async fn an_overloaded_leader_gives_a_silent_node_more_time_but_not_for_ever() {
        for (overloaded_timeouts, lost_after) in [(0, 1), (1, 2), (100, 4)] {
            assert_eq!(timeouts_until_lost(overloaded_timeouts).await, lost_after);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn most_nodes_of_a_large_cluster_get_ten_more_timeouts_if_they_fall_silent_together() {
        for (nodes, silent, lost_after) in [(20, 11, 11), (20, 10, 1), (9, 9, 1)] {
            let (liveness, timeout) = (Liveness::default(), Duration::from_secs(30));
            let heartbeat = |number| {
                liveness.on_heard_from(
                    HeartbeatSource::Node(format!("n{number}").parse().unwrap()),
                    timeout,
                )
            };
            (0..nodes).for_each(heartbeat);
            let (mut timeouts, mut lost) = (0, 0);
            while lost == 0 {
                sleep(timeout).await;
                (silent..nodes).for_each(heartbeat);
                (timeouts, lost) = (timeouts + 1, liveness.take_silent().len());
            }
            assert_eq!((timeouts, lost), (lost_after, silent));
        }
    }
}
