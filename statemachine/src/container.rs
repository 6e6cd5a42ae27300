//! A container: one run of one task, and the room that it holds on a node.

use heddle_api::{
    ContainerId, ContainerState, ExitStatus, Incarnation, NodeName, QueueName, Resources,
};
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
    /// It holds its room until it has stopped.
    pub stop: Option<Stop>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    /// The log index of the order.
    pub index: u64,
    /// Absent if its application is ending.
    pub preempted: Option<Preempted>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preempted {
    /// The queue that gets its room.
    pub queue: QueueName,
    pub grace_ms: u64,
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
        self.stop.as_ref().map_or(self.placed_index, |stop| stop.index)
    }

    pub fn preempted(&self) -> Option<&Preempted> {
        self.stop.as_ref()?.preempted.as_ref()
    }
}
