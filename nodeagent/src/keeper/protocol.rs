//! The messages between the agent and the keeper, each a line of JSON.
//!
//! After an upgrade the keeper is older than its agent. So each side skips a line that it does not
//! understand, and the keeper declares its abilities. A new field of [`SpawnSpec`] is left out
//! unless it is used, and then needs an ability. Every setting travels with the request that it
//! applies to, so an agent's new flags need no new keeper.

use std::collections::BTreeMap;
use std::path::PathBuf;

use heddle_api::agent::{ExitReport, StopOrder};
use heddle_api::{Abilities, Ability, ContainerId, Signal, Usage};
use heddle_files::Account;
use serde::{Deserialize, Serialize};

use super::LeaseDeadline;
use crate::cgroup::{Cgroup, Limits};

/// The keeper's first line. An agent that has read it knows that the keeper is not about to leave.
pub const GREETING: &str = "heddle keeper 2";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeeperRequest {
    Start(Box<SpawnSpec>),
    /// Asks for the exit of a container that may have been started earlier. A container that was
    /// never started is reported as lost.
    Adopt(ContainerId),
    Stop(ContainerId, StopOrder),
    Signal(ContainerId, Signal),
    Renew(ContainerId, LeaseDeadline),
    /// A `Start` of which only the id could be parsed, and which still needs an exit. Never sent.
    #[serde(skip)]
    UnreadableStart(ContainerId),
}

/// A request that concerns the agent's connection, and no container.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionRequest {
    /// Asks the keeper to stop every container when the sending agent disconnects.
    StopAllWithAgent,
}

impl KeeperRequest {
    pub fn parse(line: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(line).or_else(|error| {
            let order: serde_json::Value = serde_json::from_slice(line)?;
            ContainerId::deserialize(&order["start"]["id"])
                .map(Self::UnreadableStart)
                .or(Err(error))
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeeperEvent {
    /// Every `Start` and `Adopt` is eventually answered by one of these events.
    Exited(ExitReport),
    /// The usage of every container, sent once a second.
    Measured(BTreeMap<ContainerId, Usage>),
    /// Sent after the greeting. The keeper of release 0.1.0 has no abilities, and omits this event.
    Abilities(Abilities),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpawnSpec {
    pub id: ContainerId,
    pub command: Vec<String>,
    /// The whole environment. Nothing is inherited.
    pub env: BTreeMap<String, String>,
    pub kill_grace_ms: u64,
    /// The account to run as. With `None`, the container runs as the keeper's user.
    pub owner: Option<Account>,
    pub confinement: Confinement,
    pub limits: Limits,
    /// The container's soft limit on file descriptors, if it has one.
    pub open_files: Option<u64>,
    pub log_bytes_max: u64,
    pub lease: Option<LeaseDeadline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<MountSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskLimits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes: Option<VolumeUsage>,
    /// Where the process starts, if not in the work folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chdir: Option<String>,
    /// True if the process gets the streams of the client that has attached to the container.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interactive: bool,
    /// True if the command is the image runtime's helper. It starts as the keeper's user, and switches
    /// to `owner` itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_helper: bool,
}

/// The folder of an instance's volumes, and what it held before the container started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VolumeUsage {
    pub folder: PathBuf,
    pub bytes: u64,
    pub inodes: u64,
}

/// Why a container needs a mount namespace.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MountSpec {
    /// True if the container's folder has copies of `passwd` and `group` that name its uid.
    pub has_account_files: bool,
    /// The highest folder above the data directory that the container's account may not traverse.
    pub closed_folder: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct DiskLimits {
    /// The limit on the size of the container's work folder and volumes together.
    pub limit_mb: Option<u64>,
    /// When the disk has less free space than this, the container that filled it is stopped.
    pub free_mb_min: u64,
}

impl SpawnSpec {
    /// Returns the abilities without which a keeper cannot start this container.
    pub fn required_abilities(&self) -> Abilities {
        let time_limit = self.time_limit_seconds.map(|_| Ability::time_limit());
        time_limit
            .into_iter()
            .chain(self.disk.and_then(|it| it.limit_mb).map(|_| Ability::disk_limit()))
            .chain(self.volumes.as_ref().map(|_| Ability::volumes()))
            .chain(self.chdir.as_ref().map(|_| Ability::chdir()))
            .chain(self.interactive.then(Ability::exec))
            .chain(self.is_helper.then(Ability::images))
            .collect()
    }

    /// Drops the optional fields that a keeper with only `abilities` would not understand.
    pub fn without_unsupported_fields(mut self: Box<Self>, abilities: &Abilities) -> Box<Self> {
        self.mounts.take_if(|_| !abilities.contains(&Ability::mounts()));
        self.disk.take_if(|_| !abilities.contains(&Ability::disk_limit()));
        self
    }
}

/// How a container's limits are enforced.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    /// The container gets a cgroup of its own, below this cgroup.
    Subtree(Cgroup),
    Watch,
    None,
}

pub fn to_json_line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages are plain data");
    line.push(b'\n');
    line
}
