//! Everything that the helper is told about a task.

use std::collections::BTreeMap;
use std::path::PathBuf;

use heddle_files::Account;
use serde::{Deserialize, Serialize};

use crate::{AllowedSource, DeviceEdits, Mount};

/// A task in an image. All paths on the node must be absolute.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// A new folder for the helper, which the task must not be able to reach. What the task writes
    /// outside its mounts lands below here. The caller removes the folder after the task's end.
    pub scratch: PathBuf,
    pub root: Root,
    pub process: Process,
    /// Lines for the task's stderr, about settings that have no effect.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// The files that a task sees.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    /// The image's layers, the lowest first. Each is locked with a shared `flock` while the task
    /// runs, which keeps it from being evicted.
    pub layers: Vec<PathBuf>,
    /// The image's `USER`, or `None` for root. That user's files appear to be the task owner's.
    pub image_user: Option<String>,
    /// The name that the task's uid gets in the image's `/etc/passwd`.
    pub user_name: String,
    /// The task's own folder, which is mounted at the path that it has on the node.
    pub task_folder: PathBuf,
    /// Mounts that the agent has chosen, such as logs and volumes. They are opened with the agent's
    /// rights, so no part of their sources' paths may be under a user's control.
    pub agent_mounts: Vec<Mount>,
    /// Mounts that the user has asked for. They are opened with the rights of the task's owner.
    pub user_mounts: Vec<Mount>,
    /// Where the absolute sources of `user_mounts` may be. With `None`, they may be anywhere.
    pub allowed_sources: Option<Vec<AllowedSource>>,
    pub devices: DeviceEdits,
}

/// A helper of a later release reads this type from one of an earlier release, to join its task. So
/// a new field needs a default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Process {
    /// The account to run as. With `None`, the task runs as the helper's user.
    pub owner: Option<Account>,
    /// An absolute path inside the image, which is created if it is missing.
    pub working_directory: PathBuf,
    #[serde(skip)]
    pub command: Vec<String>,
    /// The whole environment, apart from what devices add.
    #[serde(skip)]
    pub env: BTreeMap<String, String>,
}
