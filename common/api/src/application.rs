//! Applications as `/v1` shows them. Times are milliseconds since the Unix epoch.

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{is_default, words};
use crate::{
    ApplicationId, AttemptId, ImageReference, Master, Peak, Queue, QueueName, Resources,
    ServiceSummary, UserName, Wait,
};

words! {
    /// YARN's states. A submission goes straight to `ACCEPTED`, so the three states before that
    /// appear only in filters.
    ApplicationState, "an application state" {
        New = "NEW",
        NewSaving = "NEW_SAVING",
        Submitted = "SUBMITTED",
        Accepted = "ACCEPTED",
        Running = "RUNNING",
        /// The application ran to its end. Its final status says whether it succeeded.
        Finished = "FINISHED",
        Failed = "FAILED",
        Killed = "KILLED",
    }
}

words! {
    FinalStatus, "a final status" {
        Undefined = "UNDEFINED",
        Succeeded = "SUCCEEDED",
        Failed = "FAILED",
        Killed = "KILLED",
    }
}

words! {
    AttemptState, "an attempt state" {
        Scheduled = "SCHEDULED",
        /// The master has started, but has not registered yet.
        Launched = "LAUNCHED",
        Running = "RUNNING",
        Finished = "FINISHED",
        Failed = "FAILED",
        Killed = "KILLED",
    }
}

impl ApplicationState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Application {
    pub id: ApplicationId,
    pub name: String,
    pub user: UserName,
    pub queue: QueueName,
    pub priority: i32,
    pub tags: Vec<String>,
    pub view_acl: Vec<String>,
    pub modify_acl: Vec<String>,
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    /// True while the application is on hold, and so starts no task.
    #[serde(default)]
    pub on_hold: bool,
    /// Why the application is waiting, or why it did not succeed.
    pub diagnostics: String,
    pub attempt: AttemptId,
    pub submitted_at: u64,
    pub started_at: Option<u64>,
    pub finished_at: Option<u64>,
    /// When the application will be killed for running too long.
    pub expires_at: Option<u64>,
    /// The time limit for each run of a job's task, or of the master.
    pub time_limit_seconds: Option<u64>,
    /// In an application with a master, every container counts as a task, including the master's.
    pub tasks: TaskCounts,
    /// The resources of each of a job's tasks, or of the master.
    pub task_resources: Resources,
    /// The most that the ended containers have used, for each size of container. The largest size
    /// comes first.
    #[serde(default)]
    pub peaks: Vec<Peak>,
    /// The images that the containers have been started in, with their digests, the earliest first.
    #[serde(default)]
    pub images: Vec<ImageReference>,
    /// Present while a container waits for its image: how far the pull has come.
    pub image_pull: Option<String>,
    pub master: Option<Master>,
    /// Present for the application of a service. Its counts are 0 once the application is ending.
    #[serde(default)]
    pub service: Option<ServiceSummary>,
    /// How many of the application's containers were preempted for other queues.
    pub containers_preempted: u64,
    /// How many containers the application has been given so far.
    pub containers: u64,
    /// Increases with every change. Pass it as `revision` to wait for the next change.
    pub revision: u64,
}

#[stored]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskCounts {
    pub total: u64,
    pub waiting: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// Tasks that were stopped or never started, because the job was ended early.
    pub cancelled: u64,
}

/// The parameters of `GET /v1/applications/{id}`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplicationQuery {
    /// Wait up to this long for the application to end.
    pub wait: Option<Wait>,
    /// Stop waiting as soon as the application's revision is greater than this.
    pub revision: Option<u64>,
}

/// The parameters of `GET /v1/applications`, which lists the newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplicationFilter {
    /// A comma-separated list of states.
    pub state: Option<String>,
    pub final_status: Option<FinalStatus>,
    /// Like `final_status`, but `FAILED` also matches an application that was killed at its timeout.
    pub result: Option<FinalStatus>,
    pub user: Option<UserName>,
    /// Matches this queue and the queues below it.
    pub queue: Option<QueueName>,
    pub tag: Option<String>,
    /// A substring of the name, in any case, or the end of an id. Of the ids with that end, the
    /// search finds the first and the latest 20.
    pub search: Option<String>,
    /// The earliest time of submission.
    pub since: Option<u64>,
    /// The latest time of submission.
    pub until: Option<u64>,
    /// The earliest time of the end. Only applications that have ended match.
    pub finished_since: Option<u64>,
    /// The latest time of the end. Only applications that have ended match.
    pub finished_until: Option<u64>,
    /// The `next` of the previous page.
    pub cursor: Option<String>,
    #[schemars(range(min = 1, max = crate::limits::PAGE_ITEMS_MAX))]
    pub limit: Option<usize>,
}

/// The body of `POST /v1/applications/{id}/kill`, which may be left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KillRequest {
    pub reason: Option<String>,
}

/// The body of `PATCH /v1/applications/{id}`. Either all changes are made, or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateRequest {
    pub queue: Option<QueueName>,
    pub priority: Option<i32>,
    /// The timeout, counted from the submission. 0 removes the timeout.
    #[schemars(range(max = crate::limits::TIMEOUT_SECONDS_MAX))]
    pub timeout_seconds: Option<u64>,
    /// True keeps the waiting tasks from starting, and false releases them. Running tasks go on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_hold: Option<bool>,
}

words! {
    /// Why tasks wait.
    Reason, "a reason to wait" {
        After = "after",
        Held = "held",
        GangStopping = "gang_stopping",
        BackingOff = "backing_off",
        MaxParallel = "max_parallel",
        HistoryBehind = "history_behind",
        DiskFull = "disk_full",
        NoNodes = "no_nodes",
        NoMatchingNode = "no_matching_node",
        TooLarge = "too_large",
        RunningApplications = "running_applications",
        MasterShare = "master_share",
        QueueMaximum = "queue_maximum",
        UserLimit = "user_limit",
        Preempting = "preempting",
        Affinity = "affinity",
        NoRoom = "no_room",
        Reserved = "reserved",
        PreferredNodes = "preferred_nodes",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    pub reason: Reason,
    pub detail: String,
    /// What would let the tasks start.
    pub remedy: String,
}

/// The response of `GET /v1/applications/{id}/explain`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub id: ApplicationId,
    pub state: ApplicationState,
    pub tasks: TaskCounts,
    /// Absent if no task is waiting, or if the next task is about to start.
    pub obstacle: Option<Obstacle>,
    pub queue: Option<Queue>,
}
