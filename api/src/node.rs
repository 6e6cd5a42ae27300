//! Nodes as `/v1` shows them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::text::words;
use crate::{BaseUrl, LabelName, NodeName, RackName, Resources};

words! {
    /// YARN's states. All but `Running`, `Unhealthy`, `Lost` and `Shutdown` appear only in filters.
    NodeState, "a node state" {
        New = "NEW",
        Running = "RUNNING",
        Unhealthy = "UNHEALTHY",
        Decommissioning = "DECOMMISSIONING",
        Decommissioned = "DECOMMISSIONED",
        Lost = "LOST",
        Rebooted = "REBOOTED",
        Shutdown = "SHUTDOWN",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    /// Why it is unhealthy, while it is.
    pub trouble: Option<String>,
    pub url: BaseUrl,
    pub capacity: Resources,
    pub rack: RackName,
    pub labels: BTreeSet<LabelName>,
    pub attributes: BTreeMap<LabelName, String>,
    pub used: Resources,
    pub containers: usize,
    /// When it entered its state.
    pub since: u64,
    pub version: String,
}

/// The parameters of `GET /v1/nodes`, which lists by name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeFilter {
    pub state: Option<NodeState>,
    pub cursor: Option<NodeName>,
    pub limit: Option<usize>,
}
