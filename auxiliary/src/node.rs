//! What a built-in can ask of the agent that it runs beside.

use std::collections::BTreeMap;

use heddle_api::client::Servers;
use heddle_api::{ContainerId, Usage};

pub trait Node: Send + Sync {
    /// All that the agent knows of, for calls that need no leader.
    fn servers(&self) -> Servers;

    /// Of the containers that run, as they were last measured.
    fn usage_of_containers(&self) -> BTreeMap<ContainerId, Usage>;
}
