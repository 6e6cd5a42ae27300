//! The node record. A node is a name together with the data directory of the agent that uses it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use heddle_api::agent::Poll;
use heddle_api::{
    Abilities, Ability, BaseUrl, ContainerId, Incarnation, Isolation, LabelName, NodeName,
    NodeState, RackName, Resources,
};
use heddle_codec::{Format, stored};

use crate::{NodeTotals, State, Time};

/// The first format in which the state records nodes' abilities.
const ABILITIES_FORMAT: Format = 2;
/// The first format in which nodes can be removed.
pub(crate) const REMOVAL_FORMAT: Format = 2;

/// What an agent reports about itself and its node.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct NodeRegistration {
    pub name: NodeName,
    pub incarnation: Incarnation,
    pub url: BaseUrl,
    pub capacity: Resources,
    pub rack: RackName,
    pub labels: BTreeSet<LabelName>,
    pub attributes: BTreeMap<LabelName, String>,
    pub isolation: Isolation,
    pub version: String,
    /// The health problem that the agent's own checks have found, if any.
    pub health_problem: Option<String>,
    #[since(2)]
    pub abilities: Abilities,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub agent: NodeRegistration,
    /// Derived from `absence`, `drain`, `launch_backoff`, the agent's health problem and whether
    /// containers are left. See `Node::derived_state`.
    pub state: NodeState,
    /// When the node entered its current state.
    pub state_since: Time,
    /// `Lost` or `Shutdown` while the node's agent is absent, and otherwise `None`.
    pub(crate) absence: Option<NodeState>,
    /// When the agent's absence began. This differs from `since` for a node that was already
    /// decommissioned.
    #[since(2)]
    pub(crate) absent_since: Option<Time>,
    pub drain: Option<Drain>,
    pub(crate) launch_backoff: LaunchBackoff,
    /// Labels that the admin has put in place of the agent's.
    pub(crate) assigned_labels: Option<BTreeSet<LabelName>>,
    /// The incarnation of the data directory that used this node name before the current one.
    pub(crate) previous_incarnation: Option<Incarnation>,
    /// The last log index at which containers were removed from the node's assignments without a
    /// report from the agent. An agent that has not seen this index needs the whole list.
    pub(crate) full_sync_index: u64,
    /// While the node is lost, the job containers that were marked lost with it. They may be
    /// reinstated if the node returns.
    #[since(2)]
    pub lost_tasks: Vec<ContainerId>,
    /// The log index of the last change to `state`, or 0 if that was before format 2.
    #[since(2)]
    pub(crate) state_index: u64,
    #[since(2)]
    pub(crate) last_crash: Option<Crash>,
}

/// The last time that a node's agent reported lost containers, as after the death of its keeper.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Crash {
    /// The log index of the first report.
    pub index: u64,
    /// The node's newest container at that time.
    pub newest: ContainerId,
}

/// What is left of a node after its removal, for as long as it is needed.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct RemovedNode {
    pub(crate) name: NodeName,
    /// The agent's URL, for the records of containers that ran on the node. It is needed until the
    /// last of those records has left the state.
    url: BaseUrl,
    /// Set if the node was decommissioned and its agent may still be polling. Such a poll must not
    /// bring the node back.
    pub(crate) refused: Option<RefusedAgent>,
}

#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct RefusedAgent {
    incarnation: Incarnation,
    pub until: Time,
}

impl RemovedNode {
    /// How long a removed node's agent is refused. An agent stops polling at its first refusal, so
    /// this only has to outlast a network fault.
    const REFUSAL_MS: u64 = 30 * 24 * 3600 * 1000;

    pub(crate) fn new(node: &Node, now: Time) -> Self {
        let NodeRegistration { name, url, incarnation, .. } = node.agent.clone();
        let refused = RefusedAgent { incarnation, until: now + Self::REFUSAL_MS };
        let may_still_poll =
            node.state == NodeState::Decommissioned && node.absence != Some(NodeState::Shutdown);
        Self { name, url, refused: may_still_poll.then_some(refused) }
    }
}

/// The admin has taken a node out of service.
#[stored]
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Drain {
    /// When to stop the containers that still run. Cleared once they have been ordered to stop.
    pub deadline: Option<Time>,
    pub decommission: bool,
    /// If true, the node keeps what it runs, and only gets no new containers.
    #[since(2)]
    pub is_cordon: bool,
    /// True once the deadline has passed.
    #[since(2)]
    pub(crate) has_expired: bool,
    /// The node's data directory when the drain began. A later machine may have taken the name.
    #[since(2)]
    pub(crate) incarnation: Option<Incarnation>,
}

/// Keeps new containers off a node after a launch has failed there. A node that cannot start
/// containers is always empty, and would otherwise attract every placement. The backoff doubles
/// each time the node fails again.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LaunchBackoff {
    /// Why the launch failed. Cleared when the node may be tried again.
    pub reason: Option<String>,
    until: Time,
    length_ms: u64,
}

impl LaunchBackoff {
    const MS_MIN: u64 = 30_000;
    const MS_MAX: u64 = 600_000;

    pub fn after_failure(&self, reason: String, now: Time) -> Self {
        let last = if now < self.until + Self::MS_MAX { self.length_ms } else { 0 };
        let length_ms = (2 * last).clamp(Self::MS_MIN, Self::MS_MAX);
        Self { reason: Some(reason), until: now + length_ms, length_ms }
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.reason.is_some() && now >= self.until
    }
}

impl NodeRegistration {
    /// Builds a registration from `poll`, leaving out what `format` cannot store.
    pub fn new(poll: &Poll, format: Format) -> Self {
        let Poll { name, incarnation, url, offer, version, trouble, .. } = poll;
        let heddle_api::agent::NodeOffer { capacity, rack, labels, attributes, isolation } =
            offer.clone();
        let (name, url, version, trouble) =
            (name.clone(), url.clone(), version.clone(), trouble.clone());
        Self {
            name,
            incarnation: *incarnation,
            url,
            capacity,
            rack,
            labels,
            attributes,
            isolation,
            version,
            health_problem: trouble,
            abilities: match format >= ABILITIES_FORMAT {
                true => poll.abilities.clone(),
                false => Abilities::new(),
            },
        }
    }
}

impl Node {
    pub(crate) fn derived_state(&self, is_empty: bool) -> NodeState {
        match (self.drain.map(|drain| drain.decommission), self.absence) {
            (Some(true), _) if is_empty => NodeState::Decommissioned,
            (Some(true), _) => NodeState::Decommissioning,
            (_, Some(absence)) => absence,
            (Some(false), _) if !self.is_being_emptied() => NodeState::Cordoned,
            (Some(false), _) => NodeState::Draining,
            _ if self.health_problem().is_some() => NodeState::Unhealthy,
            _ => NodeState::Running,
        }
    }

    /// True if the node is drained or decommissioned, rather than only cordoned.
    pub(crate) fn is_being_emptied(&self) -> bool {
        self.drain.is_some_and(|drain| !drain.is_cordon)
    }

    /// Why the node gets no new containers, if it has been taken out of service.
    pub fn out_of_service_notice(&self) -> Option<String> {
        let (drain, name) = (self.drain?, &self.agent.name);
        let what = match drain {
            Drain { is_cordon: true, .. } => "cordoned",
            Drain { decommission: true, .. } => "decommissioned",
            _ => "drained",
        };
        let is_inherited = drain
            .incarnation
            .or(self.previous_incarnation)
            .is_some_and(|it| it != self.agent.incarnation);
        let which = if is_inherited { "an earlier machine with its name" } else { "it" };
        Some(format!(
            "{name} gets no new work, because {which} was {what}. `heddle node undrain {name}` puts it in service."
        ))
    }

    /// Why the node is unhealthy. `None` if it is healthy or its agent is absent.
    pub fn health_problem(&self) -> Option<&str> {
        self.agent
            .health_problem
            .as_deref()
            .or(self.launch_backoff.reason.as_deref())
            .filter(|_| self.is_present())
    }

    /// True if registering `agent` again would change nothing.
    pub fn is_up_to_date(&self, agent: &NodeRegistration, now: Time) -> bool {
        self.is_present() && self.agent == *agent && !self.launch_backoff.is_over(now)
    }

    /// True if the node accepts new containers.
    pub fn is_running(&self) -> bool {
        self.state == NodeState::Running
    }

    /// True unless the node is lost or shut down. A present node's containers are assumed to be
    /// running.
    pub fn is_present(&self) -> bool {
        self.absence.is_none()
    }

    /// For a node whose agent is absent, the later of the start of the absence and the node's last
    /// change of state.
    pub(crate) fn departed_at(&self) -> Option<Time> {
        self.absence.map(|_| self.absent_since.unwrap_or_default().max(self.state_since))
    }

    /// The first ability in `needs` that the node does not have.
    pub(crate) fn missing_ability(&self, needs: &Abilities) -> Option<Ability> {
        needs.difference(&self.agent.abilities).next().cloned()
    }

    pub fn labels(&self) -> &BTreeSet<LabelName> {
        self.assigned_labels.as_ref().unwrap_or(&self.agent.labels)
    }
}

impl State {
    pub fn nodes(&self, names: impl RangeBounds<NodeName>) -> impl Iterator<Item = &Node> {
        self.nodes.range(names).map(|(_, node)| &**node)
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name).map(|node| &**node)
    }

    /// The URL of the node's agent. This also works for a removed node, as long as the state has a
    /// container that ran there.
    pub fn node_url(&self, name: &NodeName) -> Option<&BaseUrl> {
        let removed = || self.removed_nodes.get(name).map(|removed| &removed.url);
        self.node(name).map(|node| &node.agent.url).or_else(removed)
    }

    /// True if `agent` belongs to a decommissioned node that was removed, and may have kept running
    /// ever since.
    pub fn is_agent_refused(&self, agent: &NodeRegistration) -> bool {
        let refused = self.removed_nodes.get(&agent.name).and_then(|removed| removed.refused);
        refused.is_some_and(|refused| refused.incarnation == agent.incarnation)
    }

    pub fn node_totals(&self) -> &NodeTotals {
        &self.indexes.nodes
    }

    /// The resources of the node's containers, and the disk that its volumes have reserved.
    pub fn used_on(&self, node: &NodeName) -> Resources {
        let on_node = self.indexes.containers_by_node.get(node);
        let mut used = on_node.map(|on_node| on_node.used.clone()).unwrap_or_default();
        if let Some(&reserved_mb) = self.indexes.services.volume_mb_by_node.get(node) {
            used += &Resources::of_disk(reserved_mb);
        }
        used
    }

    pub fn container_count_on(&self, node: &NodeName) -> usize {
        self.indexes.containers_by_node.get(node).map_or(0, |on_node| on_node.containers.len())
    }

    /// The resources that new containers may take on `node`, which is nothing unless the node is
    /// running. The scheduler and `apply` both use this function.
    pub fn free_on(&self, node: &Node) -> Resources {
        if node.is_running() {
            node.agent.capacity.saturating_sub(&self.used_on(&node.agent.name))
        } else {
            Resources::default()
        }
    }

    pub fn declared_labels(&self) -> impl Iterator<Item = &LabelName> {
        self.labels.keys()
    }

    pub fn is_label_exclusive(&self, label: &LabelName) -> bool {
        self.labels.get(label) == Some(&true)
    }
}
