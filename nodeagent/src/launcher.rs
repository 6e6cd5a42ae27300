//! The seam between the agent and whatever runs its processes.

use std::collections::BTreeMap;

use heddle_api::ContainerId;
use heddle_api::agent::Exit;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Every `Start` or `Adopt` is answered, in the end, by an [`Exit`]. So the channels never hold
/// more than a few messages for each container on the node.
pub struct Launcher {
    pub(crate) instructions: UnboundedSender<Instruction>,
    pub(crate) exits: UnboundedReceiver<Exit>,
}

/// A keeper may be older than its agent, so these are sent as JSON, and may only gain fields that
/// an old keeper can do without.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instruction {
    Start(Launch),
    /// Asks after a container that may have been started earlier. If it never was, it is lost.
    Adopt(ContainerId),
    /// Ends the container's whole process tree. `grace_ms` replaces the one of its launch.
    Stop {
        id: ContainerId,
        grace_ms: Option<u64>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub id: ContainerId,
    pub command: Vec<String>,
    /// The whole environment. Nothing is inherited.
    pub env: BTreeMap<String, String>,
    pub kill_grace_ms: u64,
}

impl Launcher {
    /// A launcher, and the two ends by which something serves it.
    pub fn channel() -> (Self, UnboundedReceiver<Instruction>, UnboundedSender<Exit>) {
        let (instructions, instruction_queue) = unbounded_channel();
        let (exit_queue, exits) = unbounded_channel();
        (Self { instructions, exits }, instruction_queue, exit_queue)
    }
}
