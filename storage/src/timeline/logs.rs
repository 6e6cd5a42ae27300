//! Ended containers' logs, or where they are in the bucket.
//!
//! A shard cannot reach the bucket. So a container is noted here before anything of it is put
//! there, and when it expires it goes on a list, until a server says that its objects are removed.

use heddle_api::ContainerId;
use heddle_api::upload::Bundle;
use heddle_statemachine::Time;
use serde::{Deserialize, Serialize};

use super::keys::{Key, Table, key};
use super::rows::records;
use crate::Record;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum LogChange {
    /// Objects of this container are about to be put in the bucket.
    Intent(ContainerId),
    /// The first for a container stands.
    Bundle(Bundle),
    ObjectsRemoved(ContainerId),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Logs {
    pub written_at: Time,
    pub has_objects: bool,
    pub bundle: Option<Bundle>,
}

records! { Logs = "a container's logs", 1; }

impl LogChange {
    pub fn container(&self) -> ContainerId {
        match self {
            Self::Intent(id) | Self::ObjectsRemoved(id) => *id,
            Self::Bundle(bundle) => bundle.container,
        }
    }
}

impl Logs {
    pub fn key(id: ContainerId) -> Key {
        key((Table::Logs, id))
    }
}
