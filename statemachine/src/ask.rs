//! An ask is a request for containers of one size for one application. Asks are the only unit of
//! work that the scheduler handles.
//!
//! Every application begins with one ask, for a job's tasks or for its master. A master or a
//! service then makes more.
//!
//! Tasks that have not started are only a counter, so an ask for a million tasks is as small as an
//! ask for one. A task has a record only while it runs (its container) and while it waits to run
//! again.

use std::ops::Range;
use std::sync::Arc;

use heddle_api::{
    Ability, ApplicationId, AskRequest, ContainerId, ExitStatus, GangLayout, LaunchSpec,
    Neighbours, ResourceName, Resources, Scope, Strategy, TaskCounts, TaskIndexes,
};
use heddle_codec::stored;
use imbl::OrdSet;

use crate::{
    Affinity, AffinityTarget, ContainerExit, Gang, LocalityCounts, Preference, Reservation,
    Selector, Time,
};

/// The memory that one range of an array is counted as.
const ARRAY_RANGE_BYTES: usize = 24;

#[stored]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AskId {
    pub application: ApplicationId,
    pub number: u64,
}

/// What the containers of an ask are for.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContainerRole {
    /// A task of a job. Failed runs are repeated up to the job's retry limit.
    Task,
    Master,
    /// A container that a master asked for. The master decides what to do when it ends.
    Worker,
    /// An instance of a service. The service planner launches it.
    Instance,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct AskSpec {
    pub role: ContainerRole,
    /// The name that a master gave the ask or, for an instance, the name of its component.
    pub name: Option<Arc<str>>,
    /// What the containers run. If `None`, each container waits after placement until its master or
    /// the service planner launches it.
    pub launch: Option<Arc<LaunchSpec>>,
    pub tasks: u32,
    pub resources: Resources,
    pub retries: u32,
    pub selector: Selector,
    pub preference: Preference,
    pub affinities: Vec<Affinity>,
    /// The placement strategy. `None` means the cluster's default.
    pub strategy: Option<Strategy>,
    pub gang: bool,
    pub max_parallel: Option<u32>,
    /// If true, a task that is lost or preempted counts as failed and does not run again.
    #[since(2)]
    pub no_requeue: bool,
    /// Orders the asks of one application. The highest is served first.
    #[since(2)]
    pub priority: i32,
    #[since(2)]
    pub locality: LocalityCounts,
    /// Set if the ask holds room for the successor of a running instance.
    #[since(2)]
    pub replaces: Option<ReplacedContainer>,
    /// True for the instance that a system service has on every node. Such an ask is for one node,
    /// and gets room there before any other work.
    #[since(2)]
    pub is_first_on_node: bool,
    /// The indexes of a job's `tasks`, if they do not count from 0.
    #[since(2)]
    pub array: Option<Arc<TaskIndexes>>,
    /// The number of tasks that each task is told of, if that is not `tasks`.
    #[since(2)]
    pub total_tasks: Option<u32>,
}

/// A container that will have ended before its successor is launched. The successor's affinities
/// therefore ignore the container, and limits count only what the successor adds.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ReplacedContainer {
    pub id: ContainerId,
    /// The part of the successor's resources that limits do not count.
    pub resources: Resources,
}

impl AskSpec {
    /// The size of the parts of the spec that can be large: the launch spec, the array and the lists
    /// of nodes and racks.
    pub(crate) fn bytes(&self) -> u64 {
        let (Selector { nodes, not_nodes, racks, .. }, preferred) =
            (&self.selector, &self.preference);
        let nodes =
            nodes.iter().chain(not_nodes).chain(&preferred.nodes).map(|it| it.as_str().len());
        let racks = racks.iter().chain(&preferred.racks).map(|it| it.as_str().len());
        let array = self.array.iter().map(|array| array.range_count() * ARRAY_RANGE_BYTES);
        nodes.chain(racks).chain(array).sum::<usize>() as u64
            + self.launch.as_ref().map_or(0, |it| it.bytes())
    }
}

/// One run of one task.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub index: u32,
    /// The number of this run of the task, starting at 1.
    pub attempt: u32,
    /// How many of the task's earlier runs failed, as opposed to being lost.
    pub failures: u32,
    #[since(2)]
    pub losses: TaskLosses,
}

/// Counts the earlier runs of a task that were lost with their node or its keeper. The task may
/// have caused those crashes.
#[stored]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskLosses {
    pub all: u32,
    /// The losses in which the task had the node's newest container, which makes the task the
    /// likeliest cause.
    pub as_newest: u32,
}

/// Whether a task runs again after a run that ended through no fault of the task.
pub(crate) enum Requeue {
    /// The task runs again no earlier than `at`, or at once if `at` is `None`.
    Retry {
        losses: TaskLosses,
        at: Option<Time>,
    },
    Never,
}

/// The run of a task that follows one that has ended.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct NextRun {
    pub task: Task,
    /// The end of the task's backoff, if it has one.
    pub at: Option<Time>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Ask {
    pub id: AskId,
    pub spec: Arc<AskSpec>,
    /// When the ask became eligible for scheduling. `None` while its application waits for
    /// prerequisites, or is on hold.
    pub ready_at: Option<Time>,
    /// The start of the period in which the ask's tasks have waited without any of them starting.
    pub progress_at: Time,
    pub reservation: Option<Reservation>,
    /// How many of the ask's running containers have been ordered to stop.
    pub stopping: u32,
    /// The position of the first task that has never started. No later task has started either.
    next_index: u32,
    /// Tasks that are ready to be placed ahead of `next_index`, usually because they are to run
    /// again.
    requeued: OrdSet<Task>,
    running: u32,
    cancelled: bool,
    /// Lost tasks that are backing off, each with the time at which it moves to `requeued`.
    #[since(2)]
    backing_off: OrdSet<(Time, Task)>,
    /// How many times the ask has been restored from a backup. Any task may have run once after
    /// each backup, so attempt numbers start that much higher.
    #[since(2)]
    pub(crate) restores: u32,
    /// What is left of the spec's `locality` after the placements so far.
    #[since(2)]
    pub(crate) locality: LocalityCounts,
    /// Set for a job whose tasks also fail and start again together.
    #[since(2)]
    pub gang: Option<Box<Gang>>,
}

/// How an application's tasks have ended, not counting runs that are repeated.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TaskResults {
    pub succeeded: u64,
    pub failed: u64,
    first_failure: Option<String>,
}

impl Task {
    fn next_run(self) -> Self {
        Self { attempt: self.attempt.saturating_add(1), ..self }
    }
}

impl AskId {
    /// The ask that an application is submitted with.
    pub fn first_of(application: ApplicationId) -> Self {
        Self { application, number: 0 }
    }

    pub fn is_first(self) -> bool {
        self.number == 0
    }
}

impl AskSpec {
    pub fn new(role: ContainerRole, request: AskRequest) -> Self {
        let affinities = |together, all: Vec<Neighbours>| {
            all.into_iter().map(move |Neighbours { tag, scope }| Affinity {
                together,
                company: tag.map_or(AffinityTarget::Own, AffinityTarget::Tagged),
                scope: scope.unwrap_or(Scope::Node),
                count: 1,
            })
        };
        let AskRequest { nodes, racks, labels, attributes, affinity, anti_affinity, .. } = request;
        let mut abilities =
            request.launch.as_ref().map(LaunchSpec::required_abilities).unwrap_or_default();
        abilities.extend(
            request.resources.contains_key(&ResourceName::disk_mb()).then(Ability::disk_limit),
        );
        let locality = LocalityCounts {
            nodes: request.node_counts.into_iter().filter(|&(_, count)| count > 0).collect(),
            racks: request.rack_counts.into_iter().filter(|&(_, count)| count > 0).collect(),
        };
        Self {
            role,
            name: (role == ContainerRole::Worker).then(|| request.name.into()),
            launch: request.launch.map(Arc::new),
            tasks: request.count,
            resources: Resources::new(request.memory_mb, request.vcores)
                .with_named(request.resources),
            retries: 0,
            selector: Selector {
                nodes,
                racks,
                labels,
                attributes: attributes
                    .into_iter()
                    .map(|(name, value)| (name, [value].into()))
                    .collect(),
                abilities,
                ..Selector::default()
            },
            preference: Preference {
                nodes: request
                    .prefer_nodes
                    .into_iter()
                    .chain(locality.nodes.keys().cloned())
                    .collect(),
                racks: request
                    .prefer_racks
                    .into_iter()
                    .chain(locality.racks.keys().cloned())
                    .collect(),
            },
            affinities: affinities(true, affinity)
                .chain(affinities(false, anti_affinity))
                .collect(),
            strategy: request.strategy,
            gang: request.gang,
            max_parallel: None,
            no_requeue: false,
            priority: request.priority,
            locality,
            replaces: None,
            is_first_on_node: false,
            array: None,
            total_tasks: None,
        }
    }

    /// A spec for one job task that may run on any node.
    pub fn task(command: Vec<String>, resources: Resources) -> Self {
        let launch = Some(LaunchSpec::new(command));
        Self {
            resources,
            ..Self::new(ContainerRole::Task, AskRequest { launch, ..AskRequest::default() })
        }
    }
}

impl Ask {
    /// Creates an ask that is not yet eligible for scheduling, and so adds to no load.
    pub(crate) fn new(id: AskId, spec: AskSpec, now: Time) -> Self {
        Self {
            id,
            locality: spec.locality.clone(),
            spec: Arc::new(spec),
            ready_at: None,
            progress_at: now,
            reservation: None,
            stopping: 0,
            next_index: 0,
            requeued: OrdSet::new(),
            running: 0,
            cancelled: false,
            backing_off: OrdSet::new(),
            restores: 0,
            gang: None,
        }
    }

    /// Creates an ask for a single run of `task`. The caller chooses the task's index and attempt.
    pub(crate) fn for_task(id: AskId, spec: AskSpec, task: Task, now: Time) -> Self {
        Self { next_index: spec.tasks, requeued: OrdSet::unit(task), ..Self::new(id, spec, now) }
    }

    pub fn waiting(&self) -> u32 {
        if self.cancelled {
            0
        } else {
            self.spec.tasks - self.next_index
                + (self.requeued.len() + self.backing_off.len()) as u32
        }
    }

    /// How many waiting tasks could start now, given the ask's prerequisites, backoffs and
    /// `max_parallel`. A gang's next run waits for all of its last run to end.
    pub fn ready(&self) -> u32 {
        let slots =
            self.spec.max_parallel.map_or(u32::MAX, |limit| limit.saturating_sub(self.running));
        if self.ready_at.is_some() && (self.gang.is_none() || self.running == 0) {
            (self.waiting() - self.backing_off.len() as u32).min(slots)
        } else {
            0
        }
    }

    /// How many tasks must start together: the whole gang, or else one.
    pub fn batch_size(&self) -> u32 {
        let starts_whole = self.gang.is_some() || (self.spec.gang && self.next_index == 0);
        if starts_whole { self.spec.tasks } else { 1 }
    }

    pub(crate) fn gang_layout(&self) -> Option<&Arc<GangLayout>> {
        self.gang.as_ref()?.layout.as_ref()
    }

    /// How many of the ask's tasks have a smaller index than `task`.
    pub(crate) fn position_of(&self, task: Task) -> u32 {
        self.spec
            .array
            .as_ref()
            .and_then(|array| array.position_of(task.index))
            .unwrap_or(task.index)
    }

    /// The positions of the waiting tasks.
    pub(crate) fn waiting_positions(&self) -> impl Iterator<Item = Range<u32>> {
        let again = self.requeued.iter().chain(self.backing_off.iter().map(|(_, task)| task));
        let again =
            again.map(|&task| self.position_of(task)).map(|position| position..position + 1);
        again.chain((!self.cancelled).then_some(self.next_index..self.spec.tasks))
    }

    pub fn running(&self) -> u32 {
        self.running
    }

    /// The total resources that are reserved for this ask.
    pub fn reserved(&self) -> Resources {
        self.spec.resources.times(self.reservation.as_ref().map_or(0, Reservation::tasks).into())
    }

    /// Marks the next task as running and returns it. Requeued tasks go before tasks that never
    /// started.
    pub(crate) fn start_task(&mut self, now: Time) -> Task {
        assert!(self.waiting() > 0, "no task waits");
        self.running += 1;
        self.progress_at = now;
        self.requeued.remove_min().unwrap_or_else(|| {
            let position = self.next_index;
            self.next_index += 1;
            Task {
                index: self
                    .spec
                    .array
                    .as_ref()
                    .and_then(|it| it.index_at(position))
                    .unwrap_or(position),
                attempt: 1 + self.restores,
                failures: 0,
                losses: TaskLosses::default(),
            }
        })
    }

    /// How `task` runs again after a run that ended with `status`. `None` if it does not.
    pub(crate) fn next_run(
        &self,
        task: Task,
        status: ExitStatus,
        requeue: Requeue,
    ) -> Option<NextRun> {
        let task = task.next_run();
        match requeue {
            _ if status == ExitStatus::SUCCESS || self.spec.role != ContainerRole::Task => None,
            _ if !status.is_not_tasks_fault() => (task.failures < self.spec.retries)
                .then(|| NextRun { task: Task { failures: task.failures + 1, ..task }, at: None }),
            Requeue::Never => None,
            Requeue::Retry { losses, at } => Some(NextRun { task: Task { losses, ..task }, at }),
        }
    }

    /// Records the end of a run, and requeues the task if it has a `next_run`. Returns true if the
    /// run counts as the task's final result, whether success or failure.
    pub(crate) fn on_task_ended(
        &mut self,
        task: Task,
        status: ExitStatus,
        next_run: Option<NextRun>,
        now: Time,
    ) -> bool {
        if self.ready() == 0 {
            self.progress_at = now;
        }
        self.running -= 1;
        match next_run {
            _ if status == ExitStatus::SUCCESS => return true,
            // The task counts as waiting until its gang's run has ended.
            _ if self.gang.is_some() => self.requeue(task),
            Some(next_run) => self.enqueue(next_run),
            None if !status.is_not_tasks_fault() => return true,
            None => return self.spec.role == ContainerRole::Task && !self.cancelled,
        }
        false
    }

    fn enqueue(&mut self, NextRun { task, at }: NextRun) {
        match at {
            _ if self.cancelled => {}
            Some(at) => drop(self.backing_off.insert((at, task))),
            None => drop(self.requeued.insert(task)),
        }
    }

    /// Makes every task of a gang wait for a run like `next_run`, even a task that has succeeded.
    pub(crate) fn requeue_all(&mut self, NextRun { task, at }: NextRun) {
        self.requeued.clear();
        for index in 0..self.spec.tasks {
            self.enqueue(NextRun { task: Task { index, ..task }, at });
        }
    }

    /// Undoes [`Self::requeue`].
    pub(crate) fn unqueue(&mut self, task: Task) {
        self.requeued.remove(&task.next_run());
    }

    /// When the next of the tasks that are backing off may run again.
    pub(crate) fn next_requeue(&self) -> Option<Time> {
        self.backing_off.get_min().map(|&(at, _)| at)
    }

    /// True if the ask has waiting tasks and all of them are backing off.
    pub(crate) fn is_backing_off(&self) -> bool {
        !self.backing_off.is_empty() && self.backing_off.len() == self.waiting() as usize
    }

    pub(crate) fn end_backoffs(&mut self, now: Time) {
        if self.ready() == 0 {
            self.progress_at = now;
        }
        while self.next_requeue().is_some_and(|at| at <= now) {
            self.requeued.extend(self.backing_off.remove_min().map(|(_, task)| task));
        }
    }

    /// Counts the lost run `task` as running again, if the run that would replace it has not been
    /// placed yet. Returns true if the run was reinstated.
    pub(crate) fn reinstate(&mut self, task: Task) -> bool {
        let is_next = |it: &Task| (it.index, it.attempt) == (task.index, task.next_run().attempt);
        let waiting = self.requeued.range(task..).next().copied().filter(is_next);
        let backing_off = self.backing_off.iter().copied().find(|(_, it)| is_next(it));
        let is_reinstated = waiting.and_then(|it| self.requeued.remove(&it)).is_some()
            || backing_off.and_then(|it| self.backing_off.remove(&it)).is_some();
        self.running += u32::from(is_reinstated);
        is_reinstated
    }

    pub(crate) fn requeue(&mut self, task: Task) {
        self.enqueue(NextRun { task: task.next_run(), at: None });
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    /// True if `wanted` differs from this ask only in its counts and preferences.
    pub(crate) fn can_become(&self, wanted: &AskSpec) -> bool {
        let AskSpec { tasks, preference, locality, .. } = AskSpec::clone(&self.spec);
        !wanted.gang && *self.spec == AskSpec { tasks, preference, locality, ..wanted.clone() }
    }

    /// Returns this ask with `wanted.tasks` waiting tasks. The ask keeps its age if any task was waiting.
    pub(crate) fn resized(&self, wanted: AskSpec, now: Time) -> Self {
        let (ready_at, progress_at) = match self.waiting() {
            0 => (Some(now), now),
            _ => (self.ready_at, self.progress_at),
        };
        let tasks = self.next_index.saturating_add(wanted.tasks);
        // The reservation may be for more tasks than are wanted now.
        let reservation =
            self.reservation.clone().filter(|reservation| reservation.tasks() <= wanted.tasks);
        Self {
            locality: wanted.locality.clone(),
            spec: Arc::new(AskSpec { tasks, ..wanted }),
            ready_at,
            progress_at,
            reservation,
            ..self.clone()
        }
    }

    /// Drops the waiting tasks, and prevents any task from being requeued.
    pub(crate) fn cancel(&mut self) {
        self.cancelled = true;
        self.requeued.clear();
        self.backing_off.clear();
    }
}

impl TaskResults {
    pub(crate) fn record(&mut self, task: Task, exit: &ContainerExit) {
        if exit.status == ExitStatus::SUCCESS {
            self.succeeded += 1;
            return;
        }
        self.failed += 1;
        self.first_failure.get_or_insert_with(|| format!("task {} {exit}", task.index));
    }

    pub(crate) fn task_counts(&self, total: u64, waiting: u64, running: u64) -> TaskCounts {
        let &Self { succeeded, failed, .. } = self;
        let cancelled = total - waiting - running - succeeded - failed;
        TaskCounts { total, waiting, running, succeeded, failed, cancelled }
    }

    /// A message about the tasks that have failed for good, or `None` if no task has.
    pub(crate) fn failure_message(&self, tasks: u32) -> Option<String> {
        Some(format!(
            "{} of {tasks} tasks failed. First, {}.",
            self.failed,
            self.first_failure.as_ref()?
        ))
    }
}
