//! Changes to the queue tree and to node labels. Each change is atomic.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_api::limits::CONSTRAINTS_MAX;
use heddle_api::{Invalid, LabelName, NodeName, QueueName, within};
use heddle_codec::FIRST_FORMAT;

use super::ApplyContext;
use crate::*;

const LABELS_MAX: usize = 10_000;

impl State {
    /// Returns the queue tree for `config`, if that tree can replace the current one.
    pub fn check_configuration(&self, config: QueueConfig) -> Result<QueueTree, Rejection> {
        // Release 0.1.0 rejects this setting as unknown, so every replica must reject it too.
        if self.format() == FIRST_FORMAT && config.policy.contains_key("count_vcores") {
            let why = "count_vcores, which DefaultResourceCalculator sets, needs every server to be upgraded";
            return Err(Rejection::InvalidConfiguration(Invalid(why.into())));
        }
        if self.format() == FIRST_FORMAT && config.has_partition_settings() {
            let why = "a queue's capacities for a label need every server to be upgraded";
            return Err(Rejection::InvalidConfiguration(Invalid(why.into())));
        }
        // A queue that was created on demand is dropped if it is idle at a configuration change.
        let in_use = |name: &&QueueName| {
            self.queue_load(name).applications() > 0 && !config.queues.contains_key(name.as_str())
        };
        // An on-demand queue gets its ACLs and limits from its parent, so it goes with the parent.
        let has_parent = |name: &&QueueName| {
            let parent =
                name.self_and_ancestors().find(|&it| self.queues.config.queues.contains_key(it));
            parent.is_none_or(|parent| config.queues.contains_key(parent))
        };
        let created =
            self.queues.created.iter().filter(in_use).filter(has_parent).cloned().collect();
        let tree = QueueTree::new(config, created).map_err(Rejection::InvalidConfiguration)?;
        for (_, queue) in self.queues.depth_first().filter(|(_, queue)| queue.is_leaf()) {
            let applications = self.queue_load(&queue.name).applications();
            if applications > 0
                && tree.get(queue.name.as_str()).is_none_or(|id| !tree[id].is_leaf())
            {
                return Err(Rejection::QueueInUse { queue: queue.name.clone(), applications });
            }
        }
        Ok(tree)
    }
}

impl Caller {
    pub fn require_admin(&self) -> Result<(), Rejection> {
        if self.admin { Ok(()) } else { Err(Rejection::AdminOnly { user: self.user.clone() }) }
    }
}

impl ApplyContext<'_> {
    pub(super) fn on_configure(
        &mut self,
        caller: &Caller,
        config: QueueConfig,
        based_on: Option<u64>,
    ) -> Result<(), Rejection> {
        caller.require_admin()?;
        let is_same = config == *self.state.queues.config;
        if !is_same && based_on.is_some_and(|revision| revision != self.state.config_revision()) {
            return Err(Rejection::ConfigurationChanged);
        }
        let tree = self.state.check_configuration(config)?;
        if !is_same || tree.created != self.state.queues.created {
            self.replace_config(tree);
        }
        Ok(())
    }

    pub(super) fn on_set_stopped(
        &mut self,
        caller: &Caller,
        queue: QueueName,
        stopped: bool,
    ) -> Result<(), Rejection> {
        let tree = &self.state.queues;
        let id = tree.find(queue.as_str()).ok_or_else(|| tree.leaf_lookup_rejection(queue))?;
        let (name, mut config) = (tree[id].name.clone(), QueueConfig::clone(&tree.config));
        if !tree.may_administer(id, caller) {
            return Err(Rejection::AdministerForbidden { user: caller.user.clone(), queue: name });
        }
        if let Some(parent) =
            tree[id].parent.filter(|&parent| tree[parent].settings.stopped && !stopped)
        {
            let why = format!("queue {} is stopped, so start that first", tree[parent].name);
            return Err(Rejection::Invalid(Invalid(why)));
        }
        if !config.queue_names().contains(name.as_str()) {
            let why = format!("queue {name} was created on demand, so stop the queue that made it");
            return Err(Rejection::Invalid(Invalid(why)));
        }
        if stopped {
            config.set(name.as_str(), "state", "stopped");
        } else if let Some(settings) = config.queues.get_mut(name.as_str()) {
            let was_only_stopped = settings.remove("state").is_some() && settings.is_empty();
            // A parent queue that was only implied by its children's names loses its entry again.
            if was_only_stopped && config.has_children(name.as_str()) {
                config.queues.remove(name.as_str());
            }
        }
        let tree = QueueTree::new(config, tree.created.iter().cloned().collect());
        self.replace_config(tree.map_err(Rejection::InvalidConfiguration)?);
        Ok(())
    }

    fn replace_config(&mut self, tree: QueueTree) {
        self.state.metadata.config_revision = self.index;
        self.set_queues(tree);
    }

    pub(super) fn set_queues(&mut self, tree: QueueTree) {
        self.state.queues = Arc::new(tree);
        self.changes.insert(Change::Policy);
    }

    pub(super) fn on_label(
        &mut self,
        caller: &Caller,
        change: LabelChange,
    ) -> Result<(), Rejection> {
        caller.require_admin()?;
        match change {
            LabelChange::Declare(labels) => {
                let count = self.state.labels.len() + labels.len();
                within("the number of labels", count, 0..=LABELS_MAX)
                    .map_err(Rejection::Invalid)?;
                self.state.labels.extend(labels);
                self.state.rebuild_partitions();
                self.changes.insert(Change::Policy);
            }
            LabelChange::Remove(labels) => {
                labels.iter().for_each(|label| _ = self.state.labels.remove(label));
                self.state.rebuild_partitions();
                let marked =
                    self.state.nodes(..).filter(|node| !node.labels().is_disjoint(&labels));
                let left = marked.map(|node| (node.agent.name.clone(), node.labels() - &labels));
                self.assign_labels(left.collect());
                self.changes.insert(Change::Policy);
            }
            LabelChange::Assign(nodes) => {
                for (node, labels) in &nodes {
                    self.state
                        .node(node)
                        .ok_or_else(|| Rejection::UnknownNode { node: node.clone() })?;
                    within("a node's labels", labels.len(), 0..=CONSTRAINTS_MAX)
                        .map_err(Rejection::Invalid)?;
                }
                self.assign_labels(nodes);
            }
        }
        Ok(())
    }

    fn assign_labels(&mut self, nodes: Vec<(NodeName, BTreeSet<LabelName>)>) {
        for (name, labels) in nodes {
            let node = Node::clone(&self.state.nodes[&name]);
            self.store_node(Node { assigned_labels: Some(labels), ..node });
        }
    }
}
