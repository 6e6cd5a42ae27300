//! A container: one run of one task, and the room that it holds on a node.

use heddle_api::{ContainerId, ContainerState, ExitStatus, Incarnation, NodeName, Resources};
use serde::{Deserialize, Serialize};

use crate::{Task, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub node: NodeName,
    /// Only this data directory may start it.
    pub incarnation: Incarnation,
    pub resources: Resources,
    pub task: Task,
    pub placed_at: Time,
    pub placed_index: u64,
    /// The log index at which it was told to stop. It holds its room until it has.
    pub stop_index: Option<u64>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Time,
    pub status: ExitStatus,
    pub diagnostics: String,
    /// The outbox event that tells of it. The container is kept at least until that is published.
    pub(crate) event: u64,
}

impl Container {
    pub fn state(&self) -> ContainerState {
        if self.end.is_some() { ContainerState::Complete } else { ContainerState::Running }
    }

    /// The log index of the last order that concerns it.
    pub(crate) fn order_index(&self) -> u64 {
        self.stop_index.unwrap_or(self.placed_index)
    }
}
