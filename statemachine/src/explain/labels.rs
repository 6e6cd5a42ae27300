//! Tells a task that waits beside labelled nodes which label would let it use them.

use std::collections::BTreeMap;

use super::Explainer;
use crate::{Ask, Node, Partition, Selector};

/// For each set of exclusive labels that keeps an ask off nodes that are large enough for it, one
/// such node, and whether it has room now.
pub(super) type LabelledNodes<'a> = BTreeMap<Partition, (bool, &'a Node)>;

impl<'a> Explainer<'a> {
    pub(super) fn labelled_nodes(&self, ask: &Ask) -> LabelledNodes<'a> {
        let (state, spec, mut found) = (self.state, &ask.spec, LabelledNodes::new());
        if state.declared_labels().next().is_none() {
            return found;
        }
        let lenient = Selector { ignores_exclusive_labels: true, ..spec.selector.clone() };
        for node in state.nodes(..).filter(|node| {
            spec.selector.is_excluded_by_label(node, state)
                && lenient.admits(node, state)
                && spec.resources.fits_in(&node.agent.capacity)
        }) {
            let has_room = spec.resources.fits_in(&state.free_on(node));
            let best =
                found.entry(state.exclusive_among(node.labels())).or_insert((has_room, node));
            if has_room && !best.0 {
                *best = (has_room, node);
            }
        }
        found
    }

    /// The advice for an ask that no node could ever hold, unless it asks for a label.
    pub(super) fn label_to_fit(&self, ask: &Ask, nodes: &LabelledNodes<'_>) -> Option<String> {
        let (labels, &(has_room, node)) = nodes
            .iter()
            .min_by_key(|(labels, (has_room, _))| (!self.may_ask_for(ask, labels), !has_room))?;
        let advice = describe_node(node, has_room, labels);
        if self.may_ask_for(ask, labels) {
            return Some(format!("{advice}: ask for that label."));
        }
        let (tree, queue) = (self.state.queues(), &self.state.application_of(ask).queue);
        let mut others = tree.depth_first().map(|(_, queue)| queue).filter(|it| {
            it.is_leaf()
                && it.name != heddle_api::QueueName::system()
                && it.settings.allows_labels(labels.labels())
        });
        let other = others.next().map_or_else(String::new, |it| format!(" Queue {} may.", it.name));
        Some(format!("{advice}, which queue {queue} may not use.{other}"))
    }

    /// The advice for an ask whose own nodes are full, while a labelled node is not.
    pub(super) fn label_with_room(&self, ask: &Ask, nodes: &LabelledNodes<'_>) -> Option<String> {
        let mut usable = nodes.iter().filter(|(labels, it)| it.0 && self.may_ask_for(ask, labels));
        usable.next().map(|(labels, &(_, node))| format!("{}.", describe_node(node, true, labels)))
    }

    fn may_ask_for(&self, ask: &Ask, partition: &Partition) -> bool {
        let leaf = self.state.leaf_of(self.state.application_of(ask));
        self.state.queues()[leaf].settings.allows_labels(partition.labels())
    }
}

fn describe_node(node: &Node, has_room: bool, labels: &Partition) -> String {
    let fit = if has_room { "has room" } else { "is large enough" };
    format!("Node {} {fit}, but runs only work with the label {labels}", node.agent.name)
}
