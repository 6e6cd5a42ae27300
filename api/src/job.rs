//! Submitting a job.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::limits::*;
use crate::*;

/// The body of `POST /v1/jobs`: `tasks` runs of one command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobRequest {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    #[serde(default = "one")]
    pub tasks: u32,
    /// For each task.
    #[serde(default = "memory_mb_default")]
    pub memory_mb: u64,
    /// For each task.
    #[serde(default = "one")]
    pub vcores: u64,
    pub name: Option<String>,
    pub queue: Option<QueueName>,
    /// Higher goes first within a queue.
    pub priority: Option<i32>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// These three are as in a [`LaunchSpec`].
    #[serde(default)]
    pub files: Vec<LocalFile>,
    #[serde(default)]
    pub ports: BTreeSet<PortName>,
    #[serde(default)]
    pub service_data: BTreeMap<ServiceName, Base64>,
    #[serde(default)]
    pub tags: Vec<String>,
    /// How often a task that fails is run again. A lost task is always run again.
    #[serde(default)]
    pub retries: u32,
    /// Run only on these nodes, and wait for them.
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
    /// Named resources for each task, such as `gpu`.
    #[serde(default)]
    pub resources: BTreeMap<ResourceName, u64>,
    /// Run only on nodes that have all of these.
    #[serde(default)]
    pub labels: BTreeSet<LabelName>,
    #[serde(default)]
    pub attributes: BTreeMap<LabelName, String>,
    /// Run only in these racks.
    #[serde(default)]
    pub racks: BTreeSet<RackName>,
    /// Wait a little for these nodes, or any in these racks, before taking others.
    #[serde(default)]
    pub prefer_nodes: BTreeSet<NodeName>,
    #[serde(default)]
    pub prefer_racks: BTreeSet<RackName>,
    #[serde(default)]
    pub affinity: Vec<Neighbours>,
    #[serde(default)]
    pub anti_affinity: Vec<Neighbours>,
    pub strategy: Option<Strategy>,
    /// All tasks start together, or none does.
    #[serde(default)]
    pub gang: bool,
    /// The most tasks to run at once.
    pub max_parallel: Option<u32>,
    /// Start only when all of these have succeeded.
    #[serde(default)]
    pub after: BTreeSet<ApplicationId>,
    /// The job is killed this long after its submission.
    pub timeout_seconds: Option<u64>,
    /// The time between SIGTERM and SIGKILL.
    #[serde(default = "kill_grace_seconds_default")]
    pub kill_grace_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submitted {
    pub id: ApplicationId,
}

fn one<T: From<u8>>() -> T {
    T::from(1)
}

fn memory_mb_default() -> u64 {
    JobRequest::MEMORY_MB_DEFAULT
}

impl JobRequest {
    pub const MEMORY_MB_DEFAULT: u64 = 128;

    /// One task, with every default.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            tasks: 1,
            memory_mb: Self::MEMORY_MB_DEFAULT,
            vcores: 1,
            name: None,
            queue: None,
            priority: None,
            env: BTreeMap::new(),
            files: Vec::new(),
            ports: BTreeSet::new(),
            service_data: BTreeMap::new(),
            tags: Vec::new(),
            retries: 0,
            nodes: BTreeSet::new(),
            resources: BTreeMap::new(),
            labels: BTreeSet::new(),
            attributes: BTreeMap::new(),
            racks: BTreeSet::new(),
            prefer_nodes: BTreeSet::new(),
            prefer_racks: BTreeSet::new(),
            affinity: Vec::new(),
            anti_affinity: Vec::new(),
            strategy: None,
            gang: false,
            max_parallel: None,
            after: BTreeSet::new(),
            timeout_seconds: None,
            kill_grace_seconds: LaunchSpec::KILL_GRACE_SECONDS_DEFAULT,
        }
    }

    /// Checks all that can be checked without the cluster's state.
    pub fn validate(&self) -> Result<(), Invalid> {
        within("tasks", self.tasks, 1..=TASKS_MAX)?;
        within("memory_mb", self.memory_mb, 1..=CONTAINER_MEMORY_MB_MAX)?;
        within("vcores", self.vcores, 1..=CONTAINER_VCORES_MAX)?;
        within("retries", self.retries, 0..=RETRIES_MAX)?;

        validate_named(&self.resources, 0)?;
        if let Some(timeout) = self.timeout_seconds {
            within("timeout_seconds", timeout, 1..=TIMEOUT_SECONDS_MAX)?;
        }
        if let Some(name) = &self.name {
            within("the length of name", name.len(), 1..=JOB_NAME_BYTES_MAX)?;
        }
        self.validate_placement()?;
        self.validate_pace()?;
        self.validate_tags()?;
        self.launch().validate()
    }

    /// What each task runs.
    pub fn launch(&self) -> LaunchSpec {
        let Self { command, env, files, ports, service_data, kill_grace_seconds, .. } =
            self.clone();
        LaunchSpec { command, env, files, ports, service_data, kill_grace_seconds }
    }

    fn validate_placement(&self) -> Result<(), Invalid> {
        validate_marks(&self.labels, &self.attributes)?;
        let places =
            [self.nodes.len(), self.racks.len(), self.prefer_nodes.len(), self.prefer_racks.len()];
        within("the number of nodes and racks", places.iter().sum(), 0..=JOB_NODES_MAX)?;
        let affinities = self.affinity.len() + self.anti_affinity.len();
        within("the number of affinities", affinities, 0..=CONSTRAINTS_MAX)?;
        let mut tags = self.affinity.iter().chain(&self.anti_affinity).flat_map(|it| &it.tag);
        tags.try_for_each(|tag| {
            within("the length of an affinity's tag", tag.len(), 1..=NAME_BYTES_MAX)
        })
    }

    fn validate_pace(&self) -> Result<(), Invalid> {
        within("the length of after", self.after.len(), 0..=AFTER_MAX)?;
        within("max_parallel", self.max_parallel.unwrap_or(1), 1..=TASKS_MAX)?;
        if self.gang {
            within("the tasks of a gang", self.tasks, 1..=GANG_TASKS_MAX)?;
            Invalid::unless(self.max_parallel.is_none_or(|most| most >= self.tasks), || {
                "a gang starts all its tasks at once, so max_parallel cannot be fewer".into()
            })?;
        }
        Ok(())
    }

    fn validate_tags(&self) -> Result<(), Invalid> {
        within("the number of tags", self.tags.len(), 0..=TAGS_MAX)?;
        self.tags.iter().try_for_each(|tag| {
            within("the length of a tag", tag.len(), 1..=NAME_BYTES_MAX)?;
            // YARN's clients get all tags as one string, joined by commas.
            Invalid::unless(!tag.contains(','), || format!("tag {} has a comma", quoted(tag)))
        })
    }
}

/// Checks a number against its bounds, naming it as `what` if it is outside them.
pub fn within<T>(what: &str, value: T, bounds: RangeInclusive<T>) -> Result<(), Invalid>
where
    T: PartialOrd + Display,
{
    Invalid::unless(bounds.contains(&value), || {
        format!("{what} must be from {} to {}, not {value}", bounds.start(), bounds.end())
    })
}
