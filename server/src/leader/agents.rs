//! Handles agents' polls and reports on the leader. [`heddle_api::agent`] describes the protocol.

use std::sync::Arc;
use std::time::Duration;

use heddle_api::agent::{AgentReport, Assignment, NodeAssignments, Poll, UsageReport};
use heddle_api::{ClusterId, Code, ExitStatus, NodeName};
use heddle_statemachine::{Change, Command, ContainerExit, NodeRegistration, Rejection, State};
use tokio::time::sleep;

use super::LeaderState;
use super::liveness::HeartbeatSource;
use crate::user_secrets::complete_program;
use crate::{Error, Result, Server, images};

/// An agent can tell that the leader has frozen only when a poll is overdue, so polls are short.
/// They grow with the cluster, which keeps idle nodes below a thousand polls a second in all.
const POLL_WAIT_MIN: Duration = Duration::from_secs(1);
const POLL_WAIT_PER_NODE: Duration = Duration::from_millis(1);
/// A longer queueing delay means that the leader is overloaded. The limit is low because one poll
/// queues several times.
const AGENT_DELAY_MAX: Duration = Duration::from_millis(500);
/// These give the interval of [`pause_before_report`]: 10 ms for 1,000 nodes, and none below 100.
const NODES_PER_MS_OF_REPORT_INTERVAL: u64 = 100;
const REPORT_INTERVAL_MS_MAX: u64 = 20;

impl Server {
    /// Responds as soon as there are orders for the node, or else when the long poll's wait has
    /// passed.
    pub async fn on_poll(&self, mut poll: Poll) -> Result<NodeAssignments> {
        let leader = self.leader_state()?;
        self.check_cluster(poll.stamp.map(|stamp| stamp.cluster))?;
        let (theirs, ours) =
            (poll.stamp.map_or(0, |stamp| stamp.epoch), self.replica.applied().peek(State::epoch));
        if theirs > ours {
            let detail = format!(
                "the cluster has been rebuilt: the agent follows epoch {theirs}, and this server \
                 is still in epoch {ours}"
            );
            return Err(Error::new(Code::Superseded, detail));
        }
        let registered = self.replica.applied().peek(|state| {
            state.check_registration(&NodeRegistration::new(&poll, state.format()))?;
            let node = state
                .node(&poll.name)
                .filter(|node| node.is_present() && node.agent.incarnation == poll.incarnation);
            Ok::<_, Error>(node.map(|node| node.agent.url.clone()))
        })?;
        let mut open = leader.sessions.open(&poll, registered)?;
        // An agent on a copy of the data directory must not start containers that the original has
        // run since the copy was made.
        poll.stamp.iter_mut().for_each(|stamp| stamp.index = open.acted_until);
        self.register(&poll, &leader).await?;
        leader.node_last_heard_at.lock().insert(poll.name.clone(), self.replica.now());
        if !poll.deleted_volumes.is_empty() {
            let (node, volumes) =
                (poll.name.clone(), poll.deleted_volumes.iter().map(|it| it.id).collect());
            self.replica
                .propose_in_term(&leader.term, Command::ReportVolumesDeleted { node, volumes })
                .await?;
        }
        if let Some(measured) = poll.measured.take() {
            leader.node_usage.lock().insert(poll.name.clone(), Arc::new(measured));
        }
        match poll.unsent_logs.take() {
            Some(unsent) => leader.unsent_logs.lock().insert(poll.name.clone(), unsent),
            None => leader.unsent_logs.lock().remove(&poll.name),
        };

        leader.image_pulls.replace(&poll.name, std::mem::take(&mut poll.image_pulls));

        let nodes = self.replica.applied().peek(|state| state.node_totals().present);
        let wait = POLL_WAIT_MIN
            .max(POLL_WAIT_PER_NODE * nodes as u32)
            .min(self.settings.node_timeout / 3);
        let subscription = self.replica.subscribe(Change::Orders(poll.name.clone()));
        let state = subscription.wait_until(wait, |state| state.has_orders(&poll)).await;
        open.is_answered = true;
        // There are no orders if another agent has taken the node's name meanwhile. This agent gets
        // the reason at its next poll.
        let mut orders =
            state.orders(&poll, wait.as_millis() as u64).ok_or_else(Error::no_leader)?;
        let exits = self.complete_programs(&state, &mut orders);
        if !exits.is_empty() {
            let (node, incarnation) = (poll.name, poll.incarnation);
            self.replica
                .propose_in_term(&leader.term, Command::ReportExits { node, incarnation, exits })
                .await?;
        }
        Ok(orders)
    }

    /// Puts secrets and digests into the programs. A container whose program cannot be completed is taken
    /// out of the orders, and its exit is returned.
    fn complete_programs(&self, state: &State, orders: &mut NodeAssignments) -> Vec<ContainerExit> {
        let (mut outcomes, mut exits) = (vec![None; orders.programs.len()], Vec::new());
        orders.containers.retain(|&Assignment { id, program, .. }| {
            let Some(index) = program else { return true };
            let complete = || {
                let Some(application) = state.application(id.application()) else { return Ok(()) };
                let program = &mut orders.programs[index];
                program.image = images::order_for(self, state, application, program)?;
                complete_program(self, state, program, &application.owner_groups)
            };
            let Err(error) = outcomes[index].get_or_insert_with(complete) else { return true };
            exits.push(ContainerExit::new(id, ExitStatus::NOT_PREPARED, &error.detail));
            false
        });
        exits
    }

    /// Extends timeouts while agents queue for the leader, since those agents may disconnect before
    /// their polls are handled. If their nodes were declared lost, replacing the containers would
    /// overload the leader further.
    pub fn on_agents_delayed(&self, delay: Duration) {
        if let Some(leader) = self.leader_state().ok().filter(|_| delay > AGENT_DELAY_MAX) {
            leader.liveness.on_overloaded();
        }
    }

    /// Returns once the whole report is committed, after which the agent may forget it.
    pub async fn on_report(&self, report: AgentReport) -> Result<()> {
        let leader = self.leader_state()?;
        let propose = |command| self.replica.propose_in_term(&leader.term, command);
        self.check_cluster(Some(report.cluster))?;
        let exits = report.exits.into_iter().map(|exit| ContainerExit {
            container: exit.id,
            status: exit.status,
            diagnostics: exit.diagnostics,
            usage: exit.usage,
        });
        let (node, incarnation) = (report.name, report.incarnation);
        let (exits, conditions) = (Vec::from_iter(exits), report.conditions);
        if !exits.is_empty() {
            let nodes = self.replica.applied().peek(|state| state.node_totals().present);
            if let Some(pause) = pause_before_report(nodes, self.host.now_ms()) {
                sleep(pause).await;
            }
            let command = Command::ReportExits { node: node.clone(), incarnation, exits };
            self.propose_with_plan(command, propose).await?;
        }
        if !conditions.is_empty() {
            propose(Command::ReportConditions { node: node.clone(), incarnation, conditions })
                .await?;
        }
        if report.leaving {
            propose(Command::MarkNodeShutDown { node, incarnation }).await?;
        }
        Ok(())
    }

    /// The usage that `node` last reported. Only the leader has this.
    pub fn node_usage(&self, node: &NodeName) -> Option<Arc<UsageReport>> {
        self.leader_state().ok()?.node_usage.lock().get(node).cloned()
    }

    pub fn node_last_heard_at(&self, node: &NodeName) -> Option<u64> {
        self.leader_state().ok()?.node_last_heard_at.lock().get(node).copied()
    }

    pub(super) fn check_cluster(&self, theirs: Option<ClusterId>) -> Result<()> {
        match (theirs, self.replica.applied().peek(State::cluster)) {
            (Some(theirs), Some(ours)) if theirs != ours => {
                let detail = format!(
                    "the agent's data directory belongs to cluster {theirs}, and this is cluster {ours}"
                );
                Err(Error::new(Code::ForeignCluster, detail))
            }
            _ => Ok(()),
        }
    }

    /// Commits the agent's registration, unless the state is already up to date.
    async fn register(&self, poll: &Poll, leader: &LeaderState) -> Result<()> {
        let (agent, now) = (
            NodeRegistration::new(poll, self.replica.applied().peek(State::format)),
            self.replica.now(),
        );
        let is_refused = self.replica.applied().peek(|state| state.is_agent_refused(&agent));
        // A restarted agent, which may join again, sets `in_doubt` in its first poll.
        if is_refused && !poll.in_doubt {
            return Err(Rejection::NodeRemoved { node: agent.name }.into());
        }
        let known = self.replica.applied().peek(|state| {
            state.node(&agent.name).is_some_and(|node| node.is_up_to_date(&agent, now))
        });
        let note_heartbeat = || {
            leader
                .liveness
                .on_heard_from(HeartbeatSource::Node(poll.name.clone()), self.settings.node_timeout)
        };
        note_heartbeat();
        if !known {
            let command = if is_refused { Command::RejoinNode } else { Command::RegisterNode };
            self.replica.propose_in_term(&leader.term, command(agent)).await?;
            note_heartbeat();
            tracing::info!(node = %poll.name, url = %poll.url, trouble = poll.trouble, "node registered");
        }
        Ok(())
    }
}

/// A large cluster commits its nodes' reports of exits together, at intervals. They then share one sync
/// and one message to each follower, which cost more than the reports do.
fn pause_before_report(nodes: u64, now_ms: u64) -> Option<Duration> {
    let interval_ms = (nodes / NODES_PER_MS_OF_REPORT_INTERVAL).min(REPORT_INTERVAL_MS_MAX);
    now_ms.checked_rem(interval_ms).map(|passed_ms| Duration::from_millis(interval_ms - passed_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_wait_only_in_a_large_cluster_and_then_until_the_same_moment() {
        let ends_at = |nodes, now_ms| {
            pause_before_report(nodes, now_ms).map(|pause| now_ms + pause.as_millis() as u64)
        };
        assert_eq!(ends_at(99, 1003), None);
        assert_eq!([1000, 1009, 1010].map(|now| ends_at(1000, now)), [1010, 1010, 1020].map(Some));
        assert_eq!(ends_at(50_000, 1003), Some(1020));
    }
}
