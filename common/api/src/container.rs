//! Containers and their logs as `/v1` shows them.

use std::collections::BTreeMap;
use std::fmt;

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{is_default, words};
use crate::{BaseUrl, ContainerId, NodeName, PortName, Resources, Usage, UserName, Wait};

words! {
    /// As in YARN, a container is `Running` from the moment that it is given a node.
    ContainerState, "a container state" {
        Running = "RUNNING",
        Complete = "COMPLETE",
    }
}

words! {
    LogStream, "a log" {
        Stdout = "stdout",
        Stderr = "stderr",
    }
}

/// A process's exit code (128 plus the signal if one ended it), or one of YARN's negative codes.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExitStatus(pub i32);

impl ExitStatus {
    pub const SUCCESS: Self = Self(0);
    /// YARN's placeholder for a container that is still running.
    pub const STILL_RUNNING: Self = Self(-1000);
    /// The node or the keeper went away, through no fault of the task.
    pub const LOST: Self = Self(-100);
    /// The node could not start the container, for a reason that would affect any container.
    pub const DISKS_FAILED: Self = Self(-101);
    /// The container was preempted to free capacity for another queue.
    pub const PREEMPTED: Self = Self(-102);
    /// The container exceeded its limit on memory or on processes.
    pub const OVER_LIMIT: Self = Self(-104);
    pub const KILLED_BY_MASTER: Self = Self(-105);
    /// The container's application was killed.
    pub const KILLED: Self = Self(-106);
    /// The container was stopped because its attempt ended.
    pub const ATTEMPT_ENDED: Self = Self(-107);
    /// The container ran for longer than its `time_limit_seconds`. YARN's own codes end at -109.
    pub const OVER_TIME_LIMIT: Self = Self(-110);
    /// The instance of a service was stopped because it failed its liveness check.
    pub const HUNG: Self = Self(-111);
    /// The process succeeded, but the file store did not take its outputs.
    pub const OUTPUTS_NOT_KEPT: Self = Self(-112);
    /// Something that the container needs, such as a file, was not available. `env` uses the same
    /// code when it fails before it runs its command.
    pub const NOT_PREPARED: Self = Self(125);

    /// True if the container ended for a reason that is not the task's fault.
    pub fn is_not_tasks_fault(self) -> bool {
        [
            Self::LOST,
            Self::DISKS_FAILED,
            Self::PREEMPTED,
            Self::KILLED_BY_MASTER,
            Self::KILLED,
            Self::ATTEMPT_ENDED,
        ]
        .contains(&self)
    }

    /// True if the container did not succeed, and its own task is at fault.
    pub fn is_failure(self) -> bool {
        self != Self::SUCCESS && !self.is_not_tasks_fault()
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Container {
    pub id: ContainerId,
    pub node: NodeName,
    /// The URL of the agent on the container's node.
    pub node_url: BaseUrl,
    pub state: ContainerState,
    /// The name of the master's ask that the container was allocated for.
    pub ask: Option<String>,
    /// True if the container has been given a command to run.
    pub launched: bool,
    pub task_index: u32,
    /// 1 for a task's first run, and one more for each further run.
    pub task_attempt: u32,
    pub resources: Resources,
    pub started_at: u64,
    pub finished_at: Option<u64>,
    pub exit_status: Option<ExitStatus>,
    pub diagnostics: String,
    /// The container's usage, as its node last measured it.
    pub usage: Option<Usage>,
    /// Like `gpus`, the ports are known from about a second after the container starts until it
    /// ends.
    pub ports: BTreeMap<PortName, u16>,
    pub gpus: Vec<u32>,
}

/// The parameters of `GET /v1/applications/{id}/containers`, which lists the oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContainerFilter {
    pub state: Option<ContainerState>,
    pub task_index: Option<u32>,
    /// If true, list only the containers that failed by their own fault, and so none that were
    /// killed, preempted or lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// List only containers after this one.
    pub cursor: Option<ContainerId>,
    #[schemars(range(min = 1, max = crate::limits::PAGE_ITEMS_MAX))]
    pub limit: Option<usize>,
}

words! {
    ContainerRole, "a container's role" {
        /// A task of a job.
        Task = "TASK",
        Master = "MASTER",
        /// A container that a master asked for.
        Worker = "WORKER",
        /// An instance of a service.
        Instance = "INSTANCE",
    }
}

/// An item of `GET /v1/nodes/{name}/containers`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeContainer {
    #[serde(flatten)]
    pub container: Container,
    pub role: ContainerRole,
    pub application_name: String,
    pub user: UserName,
}

/// The parameters of `GET /v1/nodes/{name}/containers`, which lists by id. The list has the
/// containers that run on the node or, while the node is lost, the jobs' tasks that were lost with it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeContainerFilter {
    pub cursor: Option<ContainerId>,
    #[schemars(range(min = 1, max = crate::limits::PAGE_ITEMS_MAX))]
    pub limit: Option<usize>,
}

/// The parameters of `GET /v1/containers/{id}/logs/{stream}`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    #[serde(default)]
    pub offset: u64,
    /// The most bytes to send. If left out, all available bytes are sent.
    pub limit: Option<u64>,
    /// Wait up to this long for bytes past `offset`, or for the container to end.
    pub wait: Option<Wait>,
    /// Start no earlier than this many bytes before the log's end. The bytes that are skipped do
    /// not count as dropped. An agent of release 0.1.0 skips nothing.
    pub tail: Option<u64>,
}

impl LogQuery {
    /// The offset at which to start reading a log that ends at the offset `end`.
    pub fn start(&self, end: u64) -> u64 {
        self.offset.max(self.tail.map_or(0, |tail| end.saturating_sub(tail)))
    }
}

/// A file in a container's log folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogFile {
    pub name: String,
    /// How many of the file's bytes are kept.
    pub bytes: u64,
}
