//! An application: the lifecycle, owner and accounts that every kind of work has.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::{
    ApplicationId, ApplicationState, AttemptId, AttemptState, FinalStatus, NodeName, QueueName,
    Resources, UserName,
};
use serde::{Deserialize, Serialize};

use crate::{Job, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub id: ApplicationId,
    pub user: UserName,
    pub name: String,
    pub queue: QueueName,
    pub priority: i32,
    pub tags: Vec<String>,
    pub job: Job,
    /// The applications that have yet to succeed before this one may start.
    pub after: BTreeSet<ApplicationId>,
    pub submitted_at: Time,
    /// Since when it has been free to start.
    pub ready_at: Time,
    /// Since when its tasks have waited without one of them starting.
    pub progress_at: Time,
    pub started_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub hold: Option<Hold>,
    /// It is being ended early, which is done when the last of its containers has stopped.
    pub abort: Option<Abort>,
    pub outcome: Option<Outcome>,
    /// How many containers it has been given, which is also the number of the last.
    pub containers: u64,
    /// Containers that have been warned, and those that have ended by preemption.
    pub preempting: u32,
    pub preempted: u64,
    /// How long those had run, in all.
    pub preempted_ms: u64,
    /// The log index of its last change.
    pub revision: u64,
    pub(crate) meter: Meter,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub at: Time,
    pub status: FinalStatus,
    /// The outbox event that tells of it. The application is kept at least until that is published.
    pub(crate) event: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Abort {
    pub status: FinalStatus,
    pub reason: String,
}

/// Room that is kept from others, as it comes free, for tasks that wait.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// How many tasks' worth on each node.
    pub nodes: BTreeMap<NodeName, u32>,
    /// Containers are being preempted to fill it. Otherwise it waits for them to end.
    pub preempts: bool,
    pub until: Time,
}

impl Hold {
    pub fn tasks(&self) -> u32 {
        self.nodes.values().sum()
    }
}

/// Resources held, added up over time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meter {
    read_at: Time,
    memory_mb_ms: u128,
    vcore_ms: u128,
}

impl Application {
    pub fn state(&self) -> ApplicationState {
        match (&self.outcome, self.started_at) {
            (Some(Outcome { status: FinalStatus::Killed, .. }), _) => ApplicationState::Killed,
            (Some(_), _) if self.abort.is_some() => ApplicationState::Failed,
            (Some(_), _) => ApplicationState::Finished,
            (None, Some(_)) => ApplicationState::Running,
            (None, None) => ApplicationState::Accepted,
        }
    }

    pub fn final_status(&self) -> FinalStatus {
        self.outcome.as_ref().map_or(FinalStatus::Undefined, |outcome| outcome.status)
    }

    pub fn finished_at(&self) -> Option<Time> {
        self.outcome.as_ref().map(|outcome| outcome.at)
    }

    /// A job has no master that could fail, so it has one attempt, which lives as long as it does.
    pub fn attempt(&self) -> AttemptId {
        self.id.attempt(1)
    }

    pub fn attempt_state(&self) -> AttemptState {
        match self.state() {
            ApplicationState::Running => AttemptState::Running,
            ApplicationState::Finished => AttemptState::Finished,
            ApplicationState::Failed => AttemptState::Failed,
            ApplicationState::Killed => AttemptState::Killed,
            _ => AttemptState::Scheduled,
        }
    }

    /// The waiting tasks that nothing of its own holds back.
    pub fn ready_tasks(&self) -> u32 {
        let slots = self
            .job
            .spec
            .max_parallel
            .map_or(u32::MAX, |most| most.saturating_sub(self.job.running()));
        if self.after.is_empty() { self.job.waiting().min(slots) } else { 0 }
    }

    pub fn used(&self) -> Resources {
        self.job.spec.resources.times(self.job.running().into())
    }

    /// Megabyte-seconds and vcore-seconds, up to `now`.
    pub fn resource_seconds(&self, now: Time) -> (u64, u64) {
        let meter = self.meter_at(now);
        let seconds = |ms: u128| u64::try_from(ms / 1000).unwrap_or(u64::MAX);
        (seconds(meter.memory_mb_ms), seconds(meter.vcore_ms))
    }

    pub(crate) fn meter_at(&self, now: Time) -> Meter {
        let (used, elapsed) = (self.used(), u128::from(now.saturating_sub(self.meter.read_at)));
        Meter {
            read_at: now,
            memory_mb_ms: self.meter.memory_mb_ms + u128::from(used.memory_mb) * elapsed,
            vcore_ms: self.meter.vcore_ms + u128::from(used.vcores) * elapsed,
        }
    }

    /// When it is due to be killed, unless it has ended or is ending already.
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.expires_at.filter(|_| self.is_active())
    }

    pub(crate) fn is_active(&self) -> bool {
        self.outcome.is_none() && self.abort.is_none()
    }
}
