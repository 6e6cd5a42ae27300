//! What agents and the leader say to each other.
//!
//! The leader keeps a list of the containers that should exist on each node, and the agent
//! converges on it. The agent always has one [`Poll`] outstanding, which is also its heartbeat, and
//! sends a [`Report`] when containers end. The leader remembers nothing between calls: the agent's
//! [`Stamp`] says how much of the list it has seen.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::limits::*;
use crate::*;

pub const POLL_PATH: &str = "/internal/agents/poll";
pub const REPORT_PATH: &str = "/internal/agents/report";

/// A point in one cluster's history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub cluster: ClusterId,
    /// How often the cluster has been rebuilt, which may take its log back.
    pub epoch: u32,
    pub index: u64,
}

impl Stamp {
    pub fn is_older_than(&self, other: &Self) -> bool {
        (self.epoch, self.index) < (other.epoch, other.index)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub name: NodeName,
    pub incarnation: Incarnation,
    pub url: BaseUrl,
    pub offer: Offer,
    pub version: String,
    /// The last orders that the agent has acted on.
    pub stamp: Option<Stamp>,
    /// Asks for the whole list, at once.
    pub in_doubt: bool,
}

impl Poll {
    pub fn validate(&self) -> Result<(), Invalid> {
        within("the length of version", self.version.len(), 0..=NAME_BYTES_MAX)?;
        self.offer.validate()
    }
}

/// What a node has, and what jobs can choose it by.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub capacity: Resources,
    pub rack: RackName,
    pub labels: BTreeSet<LabelName>,
    pub attributes: BTreeMap<LabelName, String>,
}

impl Offer {
    pub const RACK_DEFAULT: &str = "default-rack";

    pub fn new(capacity: Resources) -> Self {
        let rack = Self::RACK_DEFAULT.parse().expect("it is a name");
        Self { capacity, rack, labels: BTreeSet::new(), attributes: BTreeMap::new() }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        within("a node's memory in MB", self.capacity.memory_mb, 1..=NODE_MEMORY_MB_MAX)?;
        within("a node's vcores", self.capacity.vcores, 1..=NODE_VCORES_MAX)?;
        validate_named(&self.capacity.named, 1)?;
        validate_marks(&self.labels, &self.attributes)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub stamp: Stamp,
    /// Whether `containers` is the whole list. If not, it is what changed after the poll's stamp.
    pub complete: bool,
    pub containers: Vec<Assignment>,
    /// What the containers that were placed after the poll's stamp are to run.
    pub programs: BTreeMap<ApplicationId, Program>,
    /// The longest that the leader will hold the next poll.
    pub hold_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: ContainerId,
    /// The log index of its placement. An agent whose stamp has reached it never starts it again.
    pub placed_index: u64,
    pub task_index: u32,
    pub task_attempt: u32,
    pub stop: bool,
    /// The time from SIGTERM to SIGKILL, if not the program's own.
    pub stop_grace_ms: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub user: UserName,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub tasks: u32,
    pub kill_grace_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub name: NodeName,
    pub incarnation: Incarnation,
    pub cluster: ClusterId,
    pub exits: Vec<Exit>,
    /// The agent has stopped all its containers, and is about to exit.
    pub leaving: bool,
}

impl Report {
    pub fn validate(&self) -> Result<(), Invalid> {
        within("the number of exits", self.exits.len(), 0..=REPORT_ITEMS_MAX)?;
        self.exits.iter().try_for_each(|exit| {
            let length = exit.diagnostics.len();
            within("the length of diagnostics", length, 0..=EXIT_DIAGNOSTICS_BYTES_MAX)
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub id: ContainerId,
    pub status: ExitStatus,
    pub diagnostics: String,
}

impl Exit {
    /// Cuts `diagnostics` to what a report may carry.
    pub fn new(id: ContainerId, status: ExitStatus, diagnostics: impl Into<String>) -> Self {
        let mut diagnostics = diagnostics.into();
        diagnostics.truncate(diagnostics.floor_char_boundary(EXIT_DIAGNOSTICS_BYTES_MAX));
        Self { id, status, diagnostics }
    }
}

/// The headers by which a replica tells an agent which placement a log request is about.
pub const INCARNATION_HEADER: &str = "heddle-incarnation";
pub const PLACED_INDEX_HEADER: &str = "heddle-placed-index";
