//! A node: one agent's data directory, under a name.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::agent::Poll;
use heddle_api::{BaseUrl, Incarnation, LabelName, NodeName, NodeState, RackName, Resources};
use serde::{Deserialize, Serialize};

use crate::Time;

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
    pub version: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub agent: Registration,
    pub state: NodeState,
    /// When it entered its state.
    pub since: Time,
    /// Why it is unhealthy, while it is.
    pub trouble: Option<String>,
    /// Labels that the admin has put in place of the agent's.
    pub(crate) assigned_labels: Option<BTreeSet<LabelName>>,
    /// The data directory that this one took the name from.
    pub(crate) displaced: Option<Incarnation>,
    /// The last log index at which containers left its list without the agent's doing. An agent
    /// that has not seen this index needs the whole list.
    pub(crate) reset_index: u64,
}

impl From<&Poll> for Registration {
    fn from(poll: &Poll) -> Self {
        let Poll { name, incarnation, url, offer, version, .. } = poll.clone();
        let heddle_api::agent::Offer { capacity, rack, labels, attributes, .. } = offer;
        Self { name, incarnation, url, capacity, rack, labels, attributes, version }
    }
}

impl Node {
    /// Whether it takes new containers.
    pub fn is_running(&self) -> bool {
        self.state == NodeState::Running
    }

    /// Whether its agent is taken to be there, and its containers to be running.
    pub fn is_present(&self) -> bool {
        matches!(self.state, NodeState::Running | NodeState::Unhealthy)
    }

    pub fn labels(&self) -> &BTreeSet<LabelName> {
        self.assigned_labels.as_ref().unwrap_or(&self.agent.labels)
    }
}
