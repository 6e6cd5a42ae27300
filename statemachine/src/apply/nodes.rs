//! Nodes come, fail, go and come back.

use std::sync::Arc;

use heddle_api::{ExitStatus, Incarnation, NodeName, NodeState};

use super::Step;
use crate::indexes::Sign;
use crate::*;

const NODES_MAX: usize = 100_000;

impl State {
    /// Whether a [`Command::Register`] would be accepted. Asking first keeps an agent that is
    /// refused again and again out of the log.
    pub fn check_registration(&self, agent: &Registration) -> Result<(), Rejection> {
        match self.node(&agent.name) {
            // Two agents cannot listen at one address, so there the old one must be gone. If it
            // comes back after all, the two must not take turns.
            Some(node @ Node { agent: holder, .. })
                if node.is_present()
                    && holder.incarnation != agent.incarnation
                    && (holder.url != agent.url || node.displaced == Some(agent.incarnation)) =>
            {
                Err(Rejection::NodeNameTaken { node: agent.name.clone(), url: holder.url.clone() })
            }
            None if self.nodes.len() >= NODES_MAX => {
                Err(Rejection::TooManyNodes { limit: NODES_MAX })
            }
            _ => Ok(()),
        }
    }
}

impl Step<'_> {
    pub(super) fn on_register(&mut self, agent: Registration) -> Result<(), Rejection> {
        self.state.check_registration(&agent)?;
        let (state, trouble) = (NodeState::Running, None);
        let node = match self.present_node(&agent.name, agent.incarnation).cloned() {
            Some(node) if node.is_running() => Node { agent, ..node },
            Some(node) => Node { agent, state, trouble, since: self.now, ..node },
            None => {
                self.give_up_containers(&agent.name, "came back with an empty data directory");
                let old = self.state.node(&agent.name);
                Node {
                    assigned_labels: old.and_then(|old| old.assigned_labels.clone()),
                    displaced: old.map(|old| old.agent.incarnation),
                    agent,
                    state,
                    trouble,
                    since: self.now,
                    reset_index: self.index,
                }
            }
        };
        self.put_node(node);
        Ok(())
    }

    pub(super) fn on_gone(&mut self, name: &NodeName, incarnation: Incarnation, state: NodeState) {
        let Some(node) = self.present_node(name, incarnation).cloned() else { return };
        let lost = state == NodeState::Lost;
        self.give_up_containers(name, if lost { "was silent for too long" } else { "shut down" });
        self.put_node(Node {
            state,
            since: self.now,
            trouble: None,
            reset_index: self.index,
            ..node
        });
    }

    /// A node that cannot start containers would otherwise attract them, being always empty.
    pub(super) fn on_launch_failed(&mut self, name: &NodeName, trouble: String) {
        if let Some(node) = self.state.node(name).filter(|node| node.is_running()).cloned() {
            let (state, trouble) = (NodeState::Unhealthy, Some(trouble));
            self.put_node(Node { state, trouble, since: self.now, ..node });
        }
    }

    fn present_node(&self, name: &NodeName, incarnation: Incarnation) -> Option<&Node> {
        let node = self.state.node(name)?;
        (node.is_present() && node.agent.incarnation == incarnation).then_some(node)
    }

    fn give_up_containers(&mut self, node: &NodeName, what_happened: &str) {
        let tenants = self.state.indexes.tenants.get(node).cloned().unwrap_or_default();
        for (_, container) in tenants.containers {
            let diagnostics = format!("node {node} {what_happened}");
            self.end_container(Ended { container, status: ExitStatus::LOST, diagnostics });
        }
    }

    pub(super) fn put_node(&mut self, node: Node) {
        let name = node.agent.name.clone();
        self.state.indexes.node(Sign::Enter, &node);
        if let Some(old) = self.state.nodes.insert(name.clone(), Arc::new(node)) {
            self.state.indexes.node(Sign::Withdraw, &old);
        }
        self.changes.extend([Change::Node(name.clone()), Change::Orders(name)]);
    }
}
