//! What a node's agent should be running.

use std::collections::BTreeMap;

use heddle_api::agent::{Assignment, Orders, Poll, Program};

use crate::{Application, Node, State};

impl State {
    /// Whether `poll` should be answered now, rather than held.
    pub fn has_orders(&self, poll: &Poll) -> bool {
        self.polling_node(poll).is_none_or(|node| {
            let newest = self.containers_on(&poll.name).next_back();
            self.needs_whole_list(poll, node)
                || newest.is_some_and(|container| container.order_index() > self.seen_by(poll))
        })
    }

    /// The answer to `poll`, unless the node's name is not this agent's.
    pub fn orders(&self, poll: &Poll, hold_ms: u64) -> Option<Orders> {
        let complete = self.needs_whole_list(poll, self.polling_node(poll)?);
        let seen = self.seen_by(poll);
        let news = self.containers_on(&poll.name).rev();
        let mut programs = BTreeMap::new();
        let mut containers = Vec::new();
        for container in news.take_while(|each| complete || each.order_index() > seen) {
            if container.placed_index > seen {
                let application = &self.applications[&container.id.application()];
                programs.entry(application.id).or_insert_with(|| program(application));
            }
            containers.push(Assignment {
                id: container.id,
                placed_index: container.placed_index,
                task_index: container.task.index,
                task_attempt: container.task.attempt,
                stop: container.stop.is_some(),
                stop_grace_ms: container.preempted().map(|preempted| preempted.grace_ms),
            });
        }
        containers.reverse();
        Some(Orders { stamp: self.stamp()?, complete, containers, programs, hold_ms })
    }

    fn polling_node(&self, poll: &Poll) -> Option<&Node> {
        self.node(&poll.name).filter(|node| node.agent.incarnation == poll.incarnation)
    }

    /// The log index up to which the agent has acted. One from another epoch means nothing here.
    fn seen_by(&self, poll: &Poll) -> u64 {
        poll.stamp.filter(|stamp| stamp.epoch == self.ledger.epoch).map_or(0, |stamp| stamp.index)
    }

    fn needs_whole_list(&self, poll: &Poll, node: &Node) -> bool {
        poll.in_doubt || self.seen_by(poll) < node.reset_index
    }
}

fn program(application: &Application) -> Program {
    let spec = &application.job.spec;
    Program {
        user: application.user.clone(),
        command: spec.command.clone(),
        env: spec.env.clone(),
        tasks: spec.tasks,
        kill_grace_ms: spec.kill_grace_ms,
    }
}
