//! The application record: the lifecycle, owner and accounting that every kind of work has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use heddle_api::image::PinnedImage;
use heddle_api::{
    ApplicationId, ApplicationState, AttemptId, AttemptState, ContainerId, FinalStatus, NodeName,
    Peak, QueueName, Resources, ServiceId, TaskCounts, UserName, Wait,
};
use heddle_codec::stored;

use crate::{
    ApplicationAcls, Ask, KeptSpec, Load, Master, Protected, ScheduledRun, TaskResults, Time,
};

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Application {
    pub id: ApplicationId,
    pub user: UserName,
    pub name: String,
    pub queue: QueueName,
    pub priority: i32,
    pub tags: Vec<String>,
    pub acls: Option<Arc<ApplicationAcls>>,
    /// The application's first ask, for a job's tasks or for the master. Later asks are separate
    /// records in `State::asks`.
    pub ask: Ask,
    pub master: Option<Box<Master>>,
    /// The service that runs as this application, if one does.
    pub service: Option<ServiceId>,
    /// The applications that have yet to succeed before this one may start.
    pub prerequisites: BTreeSet<ApplicationId>,
    pub submitted_at: Time,
    pub started_at: Option<Time>,
    pub expires_at: Option<Time>,
    /// The time limit from the first ask's launch spec. It is copied here because the launch spec
    /// is dropped when the application ends.
    #[since(2)]
    pub time_limit_seconds: Option<u64>,
    /// Set when something other than its tasks' results decides how the application ends, such as a
    /// kill. The application gets its `outcome` once its last container has stopped.
    pub ending: Option<Ending>,
    pub outcome: Option<ApplicationOutcome>,
    /// The sum over all of the application's asks.
    pub load: Load,
    /// How many containers the application has been given, over all attempts.
    pub containers_allocated: u64,
    pub results: TaskResults,
    pub preempted: PreemptionTotals,
    /// The log index of the application's last change.
    pub revision: u64,
    /// The application's resource usage up to `usage_updated_at`.
    pub(crate) usage: CumulativeUsage,
    pub(crate) usage_updated_at: Time,
    /// True if the application was restored from a backup, and starts nothing until the admin
    /// resumes it.
    #[since(2)]
    pub is_held: bool,
    /// The earliest time at which a lost task of this job ends its backoff and may run again.
    #[since(2)]
    pub(crate) requeue_at: Option<Time>,
    /// True if the tokens of the application's containers have all of the owner's rights to applications.
    #[since(2)]
    pub delegate: bool,
    /// The owner's groups at submission. A token may name groups that no server's machine knows of.
    #[since(2)]
    pub owner_groups: Vec<String>,
    /// The most that the ended containers have used, for each size of container.
    #[since(2)]
    pub peaks: Vec<Peak>,
    /// True if a user has put the application on hold, so that its waiting tasks do not start.
    #[since(2)]
    pub is_on_hold: bool,
    /// Present until the application's end is published. A service has none.
    #[since(2)]
    pub(crate) kept_spec: Option<Arc<KeptSpec>>,
    /// The URL that is told of the application's end. Present until then.
    #[since(2)]
    pub(crate) notify: Option<Box<Protected>>,
    #[since(2)]
    pub scheduled: Option<Box<ScheduledRun>>,
    /// The digests that the containers' images stand for, the earliest first. In a service, each has
    /// the name of its component.
    #[since(2)]
    pub images: Vec<(Option<Arc<str>>, PinnedImage)>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ApplicationOutcome {
    pub at: Time,
    pub status: FinalStatus,
    /// The sequence number of the outbox event for this end. The application's record is kept at
    /// least until that event is published.
    pub(crate) event_sequence: u64,
}

/// The final state, status and reason that an application gets once its containers have stopped.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Ending {
    pub state: ApplicationState,
    pub status: FinalStatus,
    pub reason: String,
}

/// How the reason begins for an application that was killed at its timeout. No field records a
/// timeout, and release 0.1.0 stored the same words, so they must not change.
const TIMEOUT_REASON: &str = "Killed at its timeout";

impl Ending {
    pub(crate) fn timed_out(timeout: Duration) -> Self {
        Self::killed(format!("{TIMEOUT_REASON}, {} after submission.", Wait(timeout)))
    }

    /// True if an application in `state`, whose diagnostics begin with `reason`, was killed at its
    /// timeout.
    pub fn is_timeout(state: ApplicationState, reason: &str) -> bool {
        state == ApplicationState::Killed && reason.starts_with(TIMEOUT_REASON)
    }

    pub(crate) fn killed(reason: String) -> Self {
        Self { state: ApplicationState::Killed, status: FinalStatus::Killed, reason }
    }

    pub(crate) fn failed(reason: String) -> Self {
        Self { state: ApplicationState::Failed, status: FinalStatus::Failed, reason }
    }
}

/// Totals over an application's containers that were preempted for other queues.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PreemptionTotals {
    pub containers: u64,
    pub masters: u64,
    pub resources: Resources,
    /// The resource usage of the preempted containers, from their placement to their end.
    pub usage: CumulativeUsage,
}

/// Capacity that is set aside for an ask's waiting tasks as it becomes free, so that other asks
/// cannot take it.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Reservation {
    /// The number of tasks that capacity is reserved for on each node.
    pub nodes: BTreeMap<NodeName, u32>,
    /// True if containers are being preempted to fill the reservation. If false, the reservation
    /// waits for containers to end by themselves.
    pub preempts: bool,
    pub until: Time,
}

impl Reservation {
    pub fn tasks(&self) -> u32 {
        self.nodes.values().sum()
    }
}

/// Allocated resources multiplied by the time for which they were allocated.
#[stored]
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CumulativeUsage {
    memory_mb_ms: u128,
    vcore_ms: u128,
}

impl CumulativeUsage {
    pub(crate) fn plus(self, allocated: &Resources, ms: u64) -> Self {
        Self {
            memory_mb_ms: self.memory_mb_ms + u128::from(allocated.memory_mb) * u128::from(ms),
            vcore_ms: self.vcore_ms + u128::from(allocated.vcores) * u128::from(ms),
        }
    }

    /// Returns megabyte-seconds and vcore-seconds, in that order.
    pub fn resource_seconds(self) -> [u128; 2] {
        [self.memory_mb_ms / 1000, self.vcore_ms / 1000]
    }
}

impl Application {
    pub fn state(&self) -> ApplicationState {
        match (&self.outcome, self.started_at) {
            (Some(_), _) => self.ending.as_ref().map_or(ApplicationState::Finished, |it| it.state),
            (None, Some(_)) => ApplicationState::Running,
            (None, None) => ApplicationState::Accepted,
        }
    }

    pub fn final_status(&self) -> FinalStatus {
        self.outcome.as_ref().map_or(FinalStatus::Undefined, |outcome| outcome.status)
    }

    pub fn has_timed_out(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| Ending::is_timeout(self.state(), &ending.reason))
    }

    pub fn finished_at(&self) -> Option<Time> {
        self.outcome.as_ref().map(|outcome| outcome.at)
    }

    /// The current attempt. A job or a service has no master that could fail, so it has a single
    /// attempt for its whole life.
    pub fn attempt(&self) -> AttemptId {
        self.master.as_ref().map_or(self.id.attempt(1), |master| master.attempt().id)
    }

    /// The state of the single attempt of an application that has no master.
    pub fn attempt_state(&self) -> AttemptState {
        attempt_state(self.state())
    }

    pub fn task_counts(&self) -> TaskCounts {
        let Load { containers_running: running, containers_waiting: ready, .. } = self.load;
        let waiting = ready + u64::from(self.ask.waiting() - self.ask.ready());
        let total = if self.is_job() {
            self.ask.spec.tasks.into()
        } else {
            self.containers_allocated + waiting
        };
        self.results.task_counts(total, waiting, running)
    }

    /// The fraction of the work that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        let done = self.results.succeeded + self.results.failed;
        match &self.master {
            _ if self.outcome.is_some() => 1.0,
            Some(master) => master.progress.into(),
            None if self.service.is_some() => 0.0,
            None => done as f64 / f64::from(self.ask.spec.tasks),
        }
    }

    pub fn usage_at(&self, now: Time) -> CumulativeUsage {
        self.usage.plus(&self.load.used, now.saturating_sub(self.usage_updated_at))
    }

    /// Allocates the next container id. As in YARN, each attempt numbers its containers from 1, so
    /// the master's container is the first.
    pub(crate) fn next_container_id(&mut self) -> ContainerId {
        self.containers_allocated += 1;
        let Some(master) = &mut self.master else {
            return self.attempt().container(self.containers_allocated);
        };
        let attempt = master.attempt_mut();
        attempt.containers_allocated += 1;
        attempt.id.container(attempt.containers_allocated)
    }

    /// The time at which the application times out. `None` if it has no timeout, has ended or is
    /// already ending.
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.expires_at.filter(|_| self.is_active())
    }

    pub fn is_job(&self) -> bool {
        self.master.is_none() && self.service.is_none()
    }

    pub fn is_active(&self) -> bool {
        self.outcome.is_none() && self.ending.is_none()
    }
}

/// The state of the last attempt of an application that is in `state`.
pub(crate) fn attempt_state(state: ApplicationState) -> AttemptState {
    match state {
        ApplicationState::Running => AttemptState::Running,
        ApplicationState::Finished => AttemptState::Finished,
        ApplicationState::Failed => AttemptState::Failed,
        ApplicationState::Killed => AttemptState::Killed,
        _ => AttemptState::Scheduled,
    }
}
