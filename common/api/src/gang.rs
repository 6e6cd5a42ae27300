//! How the tasks of a gang find each other.

use heddle_codec::stored;
use serde::{Deserialize, Serialize};

/// Where one run of a gang has been placed. A task's *rank* is its index.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GangLayout {
    /// The gang's nodes in the order of their ranks. The ranks on one node are consecutive.
    pub nodes: Vec<GangNode>,
    /// The port on the first node that is set aside for rank 0.
    pub master_port: u16,
}

#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GangNode {
    /// The name or address at which the node's agent is reached.
    pub host: String,
    pub ranks: u32,
}

impl GangLayout {
    /// The host of each rank, from rank 0 on.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().flat_map(|node| std::iter::repeat_n(&*node.host, node.ranks as usize))
    }

    /// The variables for `rank`, by the names that `torch.distributed` reads.
    pub fn variables(&self, rank: u32) -> Vec<(&'static str, String)> {
        let mut variables = vec![("RANK", rank.to_string())];
        let mut world_size = 0;
        for node in &self.nodes {
            if (world_size..world_size + node.ranks).contains(&rank) {
                variables.push(("LOCAL_RANK", (rank - world_size).to_string()));
                variables.push(("LOCAL_WORLD_SIZE", node.ranks.to_string()));
            }
            world_size += node.ranks;
        }
        variables.push(("WORLD_SIZE", world_size.to_string()));
        variables.extend(self.nodes.first().map(|node| ("MASTER_ADDR", node.host.clone())));
        variables.push(("MASTER_PORT", self.master_port.to_string()));
        variables
    }
}
