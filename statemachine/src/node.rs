//! A node: one agent's data directory, under a name.

use heddle_api::{BaseUrl, Incarnation, NodeName, NodeState, Resources};
use serde::{Deserialize, Serialize};

use crate::Time;

/// What an agent says about itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub name: NodeName,
    pub incarnation: Incarnation,
    pub url: BaseUrl,
    pub capacity: Resources,
    pub version: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub agent: Registration,
    pub state: NodeState,
    /// When it entered its state.
    pub since: Time,
    /// The last log index at which containers left its list without the agent's doing. An agent
    /// that has not seen this index needs the whole list.
    pub(crate) reset_index: u64,
}

impl Node {
    pub fn is_running(&self) -> bool {
        self.state == NodeState::Running
    }
}
