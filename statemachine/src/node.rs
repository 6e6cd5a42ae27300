//! A node: one agent's data directory, under a name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use heddle_api::agent::Poll;
use heddle_api::{
    BaseUrl, Incarnation, Isolation, LabelName, NodeName, NodeState, RackName, Resources,
};
use serde::{Deserialize, Serialize};

use crate::{NodeTotals, State, Time};

/// What an agent says about itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub name: NodeName,
    pub incarnation: Incarnation,
    pub url: BaseUrl,
    pub capacity: Resources,
    pub rack: RackName,
    pub labels: BTreeSet<LabelName>,
    pub attributes: BTreeMap<LabelName, String>,
    pub isolation: Isolation,
    pub version: String,
    /// What its own checks have found wrong.
    pub trouble: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub agent: Registration,
    /// It follows from `absence`, `drain`, `rest` and the agent's trouble, and from whether
    /// containers are left.
    pub state: NodeState,
    /// When it entered its state.
    pub since: Time,
    /// `Lost` or `Shutdown`, while its agent is away.
    pub(crate) absence: Option<NodeState>,
    pub drain: Option<Drain>,
    pub(crate) rest: Rest,
    /// Labels that the admin has put in place of the agent's.
    pub(crate) assigned_labels: Option<BTreeSet<LabelName>>,
    /// The data directory that this one took the name from.
    pub(crate) displaced: Option<Incarnation>,
    /// The last log index at which containers left its list without the agent's doing. An agent
    /// that has not seen this index needs the whole list.
    pub(crate) reset_index: u64,
}

/// The admin has taken a node out of service.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    /// When to stop what still runs, until that has been done.
    pub deadline: Option<Time>,
    pub decommission: bool,
}

/// A node that cannot start containers is always empty, and would attract them. So it is left
/// alone for a while, and for twice as long each time that it fails again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rest {
    /// Present until the node is tried again.
    pub reason: Option<String>,
    until: Time,
    length_ms: u64,
}

impl Rest {
    const MS_MIN: u64 = 30_000;
    const MS_MAX: u64 = 600_000;

    pub fn renewed(&self, reason: String, now: Time) -> Self {
        let last = if now < self.until + Self::MS_MAX { self.length_ms } else { 0 };
        let length_ms = (2 * last).clamp(Self::MS_MIN, Self::MS_MAX);
        Self { reason: Some(reason), until: now + length_ms, length_ms }
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.reason.is_some() && now >= self.until
    }
}

impl From<&Poll> for Registration {
    fn from(poll: &Poll) -> Self {
        let Poll { name, incarnation, url, offer, version, trouble, .. } = poll;
        let heddle_api::agent::Offer { capacity, rack, labels, attributes, isolation } =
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
            trouble,
        }
    }
}

impl Node {
    pub(crate) fn due_state(&self, is_empty: bool) -> NodeState {
        match (self.drain.map(|drain| drain.decommission), self.absence) {
            (Some(true), _) if is_empty => NodeState::Decommissioned,
            (Some(true), _) => NodeState::Decommissioning,
            (_, Some(absence)) => absence,
            (Some(false), _) => NodeState::Draining,
            _ if self.trouble().is_some() => NodeState::Unhealthy,
            _ => NodeState::Running,
        }
    }

    /// Why it is unhealthy, while it is.
    pub fn trouble(&self) -> Option<&str> {
        self.agent.trouble.as_deref().or(self.rest.reason.as_deref()).filter(|_| self.is_present())
    }

    /// Whether a poll that says `agent` of itself would change nothing.
    pub fn is_up_to_date(&self, agent: &Registration, now: Time) -> bool {
        self.is_present() && self.agent == *agent && !self.rest.is_over(now)
    }

    /// Whether it takes new containers.
    pub fn is_running(&self) -> bool {
        self.state == NodeState::Running
    }

    /// Whether its agent is taken to be there, and its containers to be running.
    pub fn is_present(&self) -> bool {
        self.absence.is_none()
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

    pub fn node_totals(&self) -> &NodeTotals {
        &self.indexes.nodes
    }

    pub fn used_on(&self, node: &NodeName) -> Resources {
        self.indexes.tenants.get(node).map(|tenants| tenants.used.clone()).unwrap_or_default()
    }

    pub fn container_count_on(&self, node: &NodeName) -> usize {
        self.indexes.tenants.get(node).map_or(0, |tenants| tenants.containers.len())
    }

    /// What new containers may take on `node`. The scheduler and `apply` both go by this.
    pub fn room_on(&self, node: &Node) -> Resources {
        if node.is_running() {
            node.agent.capacity.saturating_sub(&self.used_on(&node.agent.name))
        } else {
            Resources::default()
        }
    }

    pub fn declared_labels(&self) -> impl Iterator<Item = &LabelName> {
        self.labels.keys()
    }

    pub fn is_exclusive(&self, label: &LabelName) -> bool {
        self.labels.get(label) == Some(&true)
    }
}
