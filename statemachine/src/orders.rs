//! What a node's agent should be running.

use std::collections::BTreeMap;

use heddle_api::Secret;
use heddle_api::agent::{Assignment, Orders, Poll, Program, StopOrder};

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
        let (mut programs, mut places) = (Vec::new(), BTreeMap::new());
        let mut containers = Vec::new();
        for container in news.take_while(|each| complete || each.order_index() > seen) {
            let application = &self.applications[&container.id.application()];
            let place = (container.placed_index > seen).then(|| {
                *places.entry(application.id).or_insert_with(|| {
                    programs.push(program(application));
                    programs.len() - 1
                })
            });
            containers.push(Assignment {
                id: container.id,
                placed_index: container.placed_index,
                program: place,
                task_index: container.task.index,
                task_attempt: container.task.attempt,
                signals: Vec::new(),
                stop: container.stop.as_ref().map(|_| StopOrder {
                    grace_ms: container.preempted().map(|it| it.grace_ms),
                    quiet: false,
                }),
            });
        }
        containers.reverse();
        let has_ended = |&id: &_| self.application(id).is_none_or(|it| it.outcome.is_some());
        let ended = poll.lingering.iter().copied().filter(has_ended).collect();
        Some(Orders { stamp: self.stamp()?, complete, containers, programs, ended, hold_ms })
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
        secret: Secret::default().of_application(application.id),
        launch: spec.launch.clone(),
        facts: [("HEDDLE_TASK_COUNT".into(), spec.tasks.to_string())].into(),
        resources: spec.resources.clone(),
    }
}
