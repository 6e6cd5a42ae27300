//! Schedules, which submit a job at the times of a cron expression.

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{is_default, words};
use crate::{ApplicationId, FinalStatus, Invalid, JobRequest, ScheduleName, UserName, quoted};

/// Identifies a schedule. Names are unique only within one user's schedules.
#[stored]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleId {
    pub user: UserName,
    pub name: ScheduleName,
}

words! {
    /// What happens at a time when the last run is still going.
    OverlapPolicy, "a policy for overlaps" {
        /// The time gets no run.
        Skip = "skip",
        /// The new run starts once the last has ended.
        Wait = "wait",
        /// The last run is killed, and then the new one starts.
        Replace = "replace",
        /// Both run at once.
        Allow = "allow",
    }
}

words! {
    /// What happens to the times that pass during an outage.
    MissedPolicy, "a policy for missed times" {
        /// Only the latest of the times gets a run.
        Once = "once",
        /// None of the times gets a run.
        Skip = "skip",
        /// Each of the times gets a run, the oldest first.
        All = "all",
    }
}

/// The body of `POST /v1/schedules`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "name": "nightly", "cron": "30 2 * * *", "job": { "command": ["true"] } }))]
pub struct ScheduleRequest {
    pub name: ScheduleName,
    /// Minute, hour, day of the month, month and day of the week, with optional seconds before them.
    pub cron: String,
    /// A zone of the tz database, such as `Europe/Berlin`. Defaults to `UTC`.
    pub timezone: Option<String>,
    /// Defaults to `skip`.
    pub overlap: Option<OverlapPolicy>,
    /// Defaults to `once`.
    pub missed: Option<MissedPolicy>,
    /// If true, a schedule of this name is replaced, and keeps its list of runs and its pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overwrite: bool,
    pub job: JobRequest,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Schedule {
    pub user: UserName,
    pub name: ScheduleName,
    pub cron: String,
    pub timezone: String,
    pub overlap: OverlapPolicy,
    pub missed: MissedPolicy,
    pub is_paused: bool,
    /// The next time. It is in the past while it waits for the last run, and absent during a pause.
    pub next_at: Option<u64>,
    /// The runs that have not ended.
    pub running: Vec<ApplicationId>,
    /// The latest times, the newest first.
    pub recent: Vec<ScheduledTime>,
    /// Only in the reply about one schedule, and only for its owner and the admin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobRequest>,
}

/// What became of one of a schedule's times.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduledTime {
    pub time: u64,
    pub application: Option<ApplicationId>,
    /// `UNDEFINED` until the run has ended, and for a time that was skipped.
    pub final_status: FinalStatus,
    /// Why the time has no run.
    pub reason: Option<String>,
}

/// The parameters of the lists of schedules, secrets and notices.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    #[schemars(range(min = 1, max = crate::limits::PAGE_ITEMS_MAX))]
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

impl std::fmt::Display for ScheduleId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.user, self.name)
    }
}

impl std::str::FromStr for ScheduleId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = || Invalid(format!("{} is not like USER/SCHEDULE", quoted(text)));
        let (user, name) = text.split_once('/').ok_or_else(refuse)?;
        Ok(Self { user: user.parse()?, name: name.parse()? })
    }
}
