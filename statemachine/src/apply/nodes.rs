//! Nodes come, go and come back.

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
            // Two agents cannot listen at one address, so there the old one must be gone.
            Some(node @ Node { agent: holder, .. })
                if node.is_running()
                    && holder.incarnation != agent.incarnation
                    && holder.url != agent.url =>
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
        let node = match self.running_node(&agent.name, agent.incarnation) {
            Some(node) => Node { agent, ..node.clone() },
            None => {
                self.give_up_containers(&agent.name, "came back with an empty data directory");
                Node { agent, state: NodeState::Running, since: self.now, reset_index: self.index }
            }
        };
        self.put_node(node);
        Ok(())
    }

    pub(super) fn on_lose(&mut self, nodes: Vec<(NodeName, Incarnation)>) {
        for (name, incarnation) in nodes {
            let Some(node) = self.running_node(&name, incarnation) else { continue };
            let agent = node.agent.clone();
            self.give_up_containers(&name, "was silent for too long");
            let (since, reset_index) = (self.now, self.index);
            self.put_node(Node { agent, state: NodeState::Lost, since, reset_index });
        }
    }

    fn running_node(&self, name: &NodeName, incarnation: Incarnation) -> Option<&Node> {
        let node = self.state.node(name)?;
        (node.is_running() && node.agent.incarnation == incarnation).then_some(node)
    }

    fn give_up_containers(&mut self, node: &NodeName, what_happened: &str) {
        let tenants = self.state.indexes.tenants.get(node).cloned().unwrap_or_default();
        for (_, container) in tenants.containers {
            let diagnostics = format!("node {node} {what_happened}");
            self.end_container(Ended { container, status: ExitStatus::LOST, diagnostics });
        }
    }

    fn put_node(&mut self, node: Node) {
        let name = node.agent.name.clone();
        self.state.indexes.node(Sign::Enter, &node);
        if let Some(old) = self.state.nodes.insert(name.clone(), Arc::new(node)) {
            self.state.indexes.node(Sign::Withdraw, &old);
        }
        self.changes.extend([Change::Node(name.clone()), Change::Orders(name)]);
    }
}
