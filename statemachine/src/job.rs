//! A job: many runs of one command.
//!
//! Tasks that have not started are only a counter, so a job of a million tasks is as small as a job
//! of one. A task has a record while it runs (its container) and while it waits to run again.

use std::sync::Arc;

use heddle_api::{ExitStatus, LaunchSpec, Resources, Strategy, TaskCounts};
use imbl::OrdSet;
use serde::{Deserialize, Serialize};

use crate::{Affinity, Ended, Preference, Selector};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub launch: Arc<LaunchSpec>,
    pub tasks: u32,
    pub resources: Resources,
    pub retries: u32,
    pub selector: Selector,
    pub preference: Preference,
    pub affinities: Vec<Affinity>,
    /// `None` for the cluster's.
    pub strategy: Option<Strategy>,
    pub gang: bool,
    pub max_parallel: Option<u32>,
}

/// One run of one task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Task {
    pub index: u32,
    /// Counts from 1.
    pub attempt: u32,
    /// How many of its earlier runs failed, as opposed to being lost.
    pub failures: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub spec: Arc<JobSpec>,
    /// The tasks from here on have never started.
    next_index: u32,
    again: OrdSet<Task>,
    running: u32,
    succeeded: u32,
    failed: u32,
    cancelled: bool,
    first_failure: Option<String>,
}

impl JobSpec {
    /// One task that may run anywhere.
    pub fn new(command: Vec<String>, resources: Resources) -> Self {
        Self {
            launch: Arc::new(LaunchSpec::new(command)),
            tasks: 1,
            resources,
            retries: 0,
            selector: Selector::default(),
            preference: Preference::default(),
            affinities: Vec::new(),
            strategy: None,
            gang: false,
            max_parallel: None,
        }
    }
}

impl Job {
    pub(crate) fn new(spec: JobSpec) -> Self {
        Self {
            spec: Arc::new(spec),
            next_index: 0,
            again: OrdSet::new(),
            running: 0,
            succeeded: 0,
            failed: 0,
            cancelled: false,
            first_failure: None,
        }
    }

    pub fn waiting(&self) -> u32 {
        if self.cancelled { 0 } else { self.spec.tasks - self.next_index + self.again.len() as u32 }
    }

    /// How many tasks have to start at once. A gang's task that must run again does so alone.
    pub fn batch(&self) -> u32 {
        if self.spec.gang && self.next_index == 0 { self.spec.tasks } else { 1 }
    }

    pub fn running(&self) -> u32 {
        self.running
    }

    pub fn counts(&self) -> TaskCounts {
        let &Self { running, succeeded, failed, .. } = self;
        let (total, waiting) = (self.spec.tasks, self.waiting());
        let cancelled = total - waiting - running - succeeded - failed;
        TaskCounts { total, waiting, running, succeeded, failed, cancelled }
    }

    /// Tells of the tasks that have failed for good, if any have.
    pub fn failure(&self) -> Option<String> {
        let (failed, tasks, first) = (self.failed, self.spec.tasks, self.first_failure.as_ref()?);
        Some(format!("{failed} of {tasks} tasks failed. First, {first}."))
    }

    /// Takes the task that is next in line: one that has run before, if there is any.
    pub(crate) fn start_task(&mut self) -> Task {
        assert!(self.waiting() > 0, "no task waits");
        self.running += 1;
        self.again.remove_min().unwrap_or_else(|| {
            self.next_index += 1;
            Task { index: self.next_index - 1, attempt: 1, failures: 0 }
        })
    }

    pub(crate) fn on_task_ended(&mut self, task: Task, ended: &Ended) {
        self.running -= 1;
        let next = Task { attempt: task.attempt.saturating_add(1), ..task };
        match ended.status {
            ExitStatus::SUCCESS => self.succeeded += 1,
            // None of these is the task's doing.
            ExitStatus::LOST
            | ExitStatus::DISKS_FAILED
            | ExitStatus::PREEMPTED
            | ExitStatus::KILLED => self.run_again(next),
            _ if task.failures < self.spec.retries => {
                self.run_again(Task { failures: task.failures + 1, ..next });
            }
            _ => {
                self.failed += 1;
                self.first_failure.get_or_insert_with(|| describe_failure(task, ended));
            }
        }
    }

    /// Drops the tasks that wait, and runs none again.
    pub(crate) fn cancel(&mut self) {
        self.cancelled = true;
        self.again.clear();
    }

    fn run_again(&mut self, task: Task) {
        if !self.cancelled {
            self.again.insert(task);
        }
    }
}

fn describe_failure(task: Task, Ended { container, status, diagnostics }: &Ended) -> String {
    let colon = if diagnostics.is_empty() { "" } else { ": " };
    format!("task {} exited with status {status} in {container}{colon}{diagnostics}", task.index)
}
