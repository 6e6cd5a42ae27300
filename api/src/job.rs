//! Submitting a job.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::limits::*;
use crate::{ApplicationId, Invalid, NodeName, QueueName, quoted};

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
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub tags: Vec<String>,
    /// How often a task that fails is run again. A lost task is always run again.
    #[serde(default)]
    pub retries: u32,
    /// Run only on these nodes, and wait for them.
    #[serde(default)]
    pub nodes: BTreeSet<NodeName>,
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

fn kill_grace_seconds_default() -> u64 {
    JobRequest::KILL_GRACE_SECONDS_DEFAULT
}

impl JobRequest {
    pub const MEMORY_MB_DEFAULT: u64 = 128;
    pub const KILL_GRACE_SECONDS_DEFAULT: u64 = 5;

    /// One task, with every default.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            tasks: 1,
            memory_mb: Self::MEMORY_MB_DEFAULT,
            vcores: 1,
            name: None,
            queue: None,
            priority: 0,
            env: BTreeMap::new(),
            tags: Vec::new(),
            retries: 0,
            nodes: BTreeSet::new(),
            timeout_seconds: None,
            kill_grace_seconds: Self::KILL_GRACE_SECONDS_DEFAULT,
        }
    }

    /// Checks all that can be checked without the cluster's state.
    pub fn validate(&self) -> Result<(), Invalid> {
        within("tasks", self.tasks, 1..=TASKS_MAX)?;
        within("memory_mb", self.memory_mb, 1..=CONTAINER_MEMORY_MB_MAX)?;
        within("vcores", self.vcores, 1..=CONTAINER_VCORES_MAX)?;
        within("retries", self.retries, 0..=RETRIES_MAX)?;
        within("kill_grace_seconds", self.kill_grace_seconds, 0..=KILL_GRACE_SECONDS_MAX)?;
        within("the number of nodes", self.nodes.len(), 0..=JOB_NODES_MAX)?;
        if let Some(timeout) = self.timeout_seconds {
            within("timeout_seconds", timeout, 1..=TIMEOUT_SECONDS_MAX)?;
        }
        if let Some(name) = &self.name {
            within("the length of name", name.len(), 1..=JOB_NAME_BYTES_MAX)?;
        }
        self.validate_tags()?;
        self.validate_command()?;
        self.validate_env()
    }

    fn validate_tags(&self) -> Result<(), Invalid> {
        within("the number of tags", self.tags.len(), 0..=TAGS_MAX)?;
        self.tags.iter().try_for_each(|tag| {
            within("the length of a tag", tag.len(), 1..=NAME_BYTES_MAX)?;
            // YARN's clients get all tags as one string, joined by commas.
            Invalid::unless(!tag.contains(','), || format!("tag {} has a comma", quoted(tag)))
        })
    }

    fn validate_command(&self) -> Result<(), Invalid> {
        let named = self.command.first().is_some_and(|program| !program.is_empty());
        Invalid::unless(named, || "command must start with the program to run".into())?;
        let mut arguments = self.command.iter().enumerate();
        arguments.try_for_each(|(index, text)| passable(text, || format!("command[{index}]")))
    }

    fn validate_env(&self) -> Result<(), Invalid> {
        self.env.iter().try_for_each(|(name, value)| {
            Invalid::unless(!name.is_empty() && !name.contains('='), || {
                format!("env: {} is not a variable's name", quoted(name))
            })?;
            passable(&format!("{name}={value}"), || format!("env: {}", quoted(name)))
        })
    }
}

/// Checks that the kernel can hand `text` to a program.
fn passable(text: &str, what: impl Fn() -> String) -> Result<(), Invalid> {
    Invalid::unless(!text.contains('\0'), || format!("{} has a NUL character", what()))?;
    Invalid::unless(text.len() <= ARGUMENT_BYTES_MAX, || {
        format!("{} is {} bytes long, and the limit is {ARGUMENT_BYTES_MAX}", what(), text.len())
    })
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
