//! The history records of applications, attempts and containers.
//!
//! The API shows live work through the same records, so work looks the same before and after it
//! leaves the control state.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_api::{
    ApplicationId, ApplicationState, AttemptId, AttemptState, BaseUrl, ContainerId, ContainerState,
    ExitStatus, FinalStatus, ImageReference, LabelName, NodeName, Peak, QueueName, Resources,
    TaskCounts, Usage, UserName,
};
use heddle_codec::stored;
use heddle_statemachine::{
    Application, ApplicationAccess, ApplicationAcls, Attempt, Container, CumulativeUsage, Ending,
    MasterRegistration, MasterSpec, PreemptionTotals, State, Time,
};

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ApplicationRecord {
    pub id: ApplicationId,
    pub user: UserName,
    pub name: String,
    pub kind: String,
    pub queue: QueueName,
    pub priority: i32,
    pub tags: Vec<String>,
    pub acls: Option<Arc<ApplicationAcls>>,
    pub labels: BTreeSet<LabelName>,
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    pub diagnostics: String,
    pub progress: f64,
    pub submitted_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub expires_at: Option<Time>,
    #[since(2)]
    pub time_limit_seconds: Option<u64>,
    pub tasks: TaskCounts,
    pub task_resources: Resources,
    /// The master's spec, and the progress that the master last reported.
    pub master: Option<(MasterSpec, f32)>,
    /// The latest attempt.
    pub attempt: AttemptRecord,
    pub containers: u64,
    pub used: Resources,
    pub meter: CumulativeUsage,
    pub losses: PreemptionTotals,
    pub revision: u64,
    #[since(2)]
    pub peaks: Vec<Peak>,
    #[since(2)]
    pub is_on_hold: bool,
    /// The different images that the containers were started in, with their digests.
    #[since(2)]
    pub images: Vec<ImageReference>,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct AttemptRecord {
    pub id: AttemptId,
    pub state: AttemptState,
    /// The master's container. `node_url` and `contact` describe the master too.
    pub container: Option<ContainerId>,
    pub node_url: Option<BaseUrl>,
    pub contact: Option<MasterRegistration>,
    pub blacklist: Vec<NodeName>,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    pub diagnostics: String,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ContainerRecord {
    pub id: ContainerId,
    pub node: NodeName,
    pub node_url: BaseUrl,
    pub ask: Option<String>,
    pub launched: bool,
    pub task_index: u32,
    pub task_attempt: u32,
    pub resources: Resources,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    pub exit_status: Option<ExitStatus>,
    pub diagnostics: String,
    pub usage: Option<Usage>,
    /// The queue for which a shard's sums of usage count this container. Only the shard sets this.
    #[since(2)]
    pub counted_for: Option<QueueName>,
}

/// How many applications of a group have ended with each result.
#[stored]
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ResultCounts {
    pub succeeded: u64,
    /// Includes the applications that were killed at their timeout.
    pub failed: u64,
    pub killed: u64,
}

impl ResultCounts {
    pub(super) fn of(record: &ApplicationRecord) -> Self {
        let result = if record.has_timed_out() { FinalStatus::Failed } else { record.final_status };
        Self {
            succeeded: (result == FinalStatus::Succeeded).into(),
            failed: (result == FinalStatus::Failed).into(),
            killed: (result == FinalStatus::Killed).into(),
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.killed += other.killed;
    }

    pub(super) fn remove(&mut self, other: Self) {
        self.succeeded -= other.succeeded;
        self.failed -= other.failed;
        self.killed -= other.killed;
    }
}

/// Returns YARN's `applicationType` for the application.
pub fn application_type(application: &Application) -> &str {
    let plain =
        if application.service.is_some() { heddle_api::SERVICE_APPLICATION_TYPE } else { "JOB" };
    application.master.as_ref().map_or(plain, |master| &master.spec.kind)
}

impl ApplicationRecord {
    /// The caller supplies `diagnostics`, since explaining why an application waits is expensive.
    pub fn new(state: &State, application: &Application, now: Time, diagnostics: String) -> Self {
        let attempt = match &application.master {
            Some(master) => AttemptRecord::new(state, master.attempt()),
            None => AttemptRecord {
                finished_at: application.finished_at(),
                diagnostics: diagnostics.clone(),
                ..AttemptRecord::minimal(
                    application.attempt(),
                    application.attempt_state(),
                    application.submitted_at,
                )
            },
        };
        Self {
            id: application.id,
            user: application.user.clone(),
            name: application.name.clone(),
            kind: application_type(application).into(),
            queue: application.queue.clone(),
            priority: application.priority,
            tags: application.tags.clone(),
            acls: application.acls.clone(),
            labels: application.ask.spec.selector.labels.clone(),
            state: application.state(),
            final_status: application.final_status(),
            diagnostics,
            progress: application.progress(),
            submitted_at: application.submitted_at,
            started_at: application.started_at,
            finished_at: application.finished_at(),
            expires_at: application.expires_at,
            time_limit_seconds: application.time_limit_seconds,
            images: distinct_images(application),
            tasks: application.task_counts(),
            task_resources: application.ask.spec.resources.clone(),
            master: application.master.as_ref().map(|it| (it.spec.clone(), it.progress)),
            attempt,
            containers: application.containers_allocated,
            used: application.load.used.clone(),
            meter: application.usage_at(now),
            losses: application.preempted.clone(),
            revision: application.revision,
            peaks: application.peaks.clone(),
            is_on_hold: application.is_on_hold,
        }
    }

    pub fn has_timed_out(&self) -> bool {
        Ending::is_timeout(self.state, &self.diagnostics)
    }
}

impl<'a> From<&'a ApplicationRecord> for ApplicationAccess<'a> {
    fn from(record: &'a ApplicationRecord) -> Self {
        Self {
            id: record.id,
            owner: &record.user,
            queue: &record.queue,
            acls: record.acls.as_deref(),
        }
    }
}

impl AttemptRecord {
    pub fn new(state: &State, attempt: &Attempt) -> Self {
        let node_url = attempt.container.and_then(|id| state.node_url(&state.container(id)?.node));
        Self {
            container: attempt.container,
            node_url: node_url.cloned(),
            contact: attempt.registration.clone(),
            blacklist: attempt.blacklist.nodes.iter().cloned().collect(),
            finished_at: attempt.end.as_ref().map(|end| end.at),
            diagnostics: attempt.end.iter().map(|end| end.diagnostics.as_str()).collect(),
            ..Self::minimal(attempt.id, attempt.state(), attempt.started_at)
        }
    }

    pub(super) fn minimal(id: AttemptId, state: AttemptState, started_at: Time) -> Self {
        let (container, node_url, contact, blacklist, finished_at, diagnostics) =
            Default::default();
        Self {
            id,
            state,
            container,
            node_url,
            contact,
            blacklist,
            started_at,
            finished_at,
            diagnostics,
        }
    }
}

impl ContainerRecord {
    /// True if the container did not succeed, and its own task is at fault.
    pub fn has_failed(&self) -> bool {
        self.exit_status.is_some_and(ExitStatus::is_failure)
    }

    pub fn new(state: &State, container: &Container) -> Self {
        let end = container.end.as_ref();
        // A container outlives its node's record only in a master's unread events.
        let unknown = || "http://removed.invalid:8042".parse().expect("it is a URL");
        Self {
            id: container.id,
            node: container.node.clone(),
            node_url: state.node_url(&container.node).cloned().unwrap_or_else(unknown),
            ask: container.ask_name.as_deref().map(Into::into),
            launched: container.launched_index.is_some(),
            task_index: container.task.index,
            task_attempt: container.task.attempt,
            resources: container.resources.clone(),
            started_at: container.placed_at,
            finished_at: end.map(|end| end.at),
            exit_status: end.map(|end| end.status),
            diagnostics: end.map(|end| end.diagnostics.clone()).unwrap_or_default(),
            usage: end.and_then(|end| end.usage),
            counted_for: None,
        }
    }

    pub fn state(&self) -> ContainerState {
        self.finished_at.map_or(ContainerState::Running, |_| ContainerState::Complete)
    }
}

fn distinct_images(application: &Application) -> Vec<ImageReference> {
    let mut images = Vec::new();
    for (_, pin) in &application.images {
        if !images.contains(&pin.image) {
            images.push(pin.image.clone());
        }
    }
    images
}
