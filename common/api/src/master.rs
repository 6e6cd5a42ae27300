//! The protocol between an application's master and the cluster, under `/v1/master`.

use std::collections::BTreeSet;

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::*;
use crate::text::is_default;
use crate::*;

/// Makes a job's command the master of an application.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MasterOptions {
    /// YARN's `applicationType`.
    #[serde(rename = "type")]
    pub kind: String,
    /// How many failed attempts end the application. An attempt that is lost or preempted does not
    /// count.
    #[schemars(range(min = 1, max = ATTEMPTS_MAX))]
    pub max_attempts: u32,
    /// Failures that are older than this do not count towards `max_attempts`.
    #[schemars(range(min = 1, max = TIMEOUT_SECONDS_MAX))]
    pub failure_window_seconds: Option<u64>,
    /// If true, the containers keep running when the master fails, and the next attempt takes them
    /// over.
    pub keep_containers: bool,
    /// If true, the master runs outside the cluster, so the request needs no command.
    pub unmanaged: bool,
}

impl Default for MasterOptions {
    fn default() -> Self {
        Self {
            kind: "YARN".into(),
            max_attempts: 2,
            failure_window_seconds: None,
            keep_containers: false,
            unmanaged: false,
        }
    }
}

impl MasterOptions {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        within("the length of the application's type", self.kind.len(), 1..=NAME_BYTES_MAX)?;
        within("max_attempts", self.max_attempts, 1..=ATTEMPTS_MAX)?;
        let window = self.failure_window_seconds.unwrap_or(1);
        within("failure_window_seconds", window, 1..=TIMEOUT_SECONDS_MAX)
    }
}

/// What a client needs to know to size its requests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    /// How many nodes are running.
    pub nodes: u64,
    /// For each resource, the most that the queue allows one container and that some running node has.
    pub largest_container: Resources,
}

/// The body of `POST /v1/master/register`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RegisterRequest {
    /// The host at which the master's own clients can reach it.
    pub host: Option<String>,
    pub port: Option<u16>,
    pub tracking_url: Option<String>,
    /// The attempt fails if it goes this long without a call to `allocate`.
    #[schemars(range(min = 1, max = MASTER_TIMEOUT_SECONDS_MAX))]
    pub timeout_seconds: u64,
}

impl Default for RegisterRequest {
    fn default() -> Self {
        Self { host: None, port: None, tracking_url: None, timeout_seconds: 600 }
    }
}

impl RegisterRequest {
    pub fn validate(&self) -> Result<(), Invalid> {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        within("the length of host", length(&self.host), 0..=NAME_BYTES_MAX)?;
        within("the length of tracking_url", length(&self.tracking_url), 0..=URL_BYTES_MAX)?;
        within("timeout_seconds", self.timeout_seconds, 1..=MASTER_TIMEOUT_SECONDS_MAX)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Registered {
    pub attempt: AttemptId,
    pub queue: QueueName,
    /// The last sequence number that this attempt has used, or 0.
    pub sequence: u64,
    /// The cursor for the first call to `allocate`.
    pub cursor: u64,
    /// The containers that the application already has, such as from an earlier attempt.
    pub containers: Vec<Container>,
    #[serde(default)]
    pub capacity: Capacity,
    /// The `nodes_cursor` for the first call to `allocate`.
    #[serde(default)]
    pub nodes_cursor: u64,
}

/// The body of `POST /v1/master/allocate`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AllocateRequest {
    /// Must be larger than in the last call that changed anything. A call that repeats a number
    /// changes nothing.
    pub sequence: u64,
    /// The cursor from the last response. Events up to the cursor are not sent again.
    pub cursor: u64,
    /// Names of earlier asks, which get no more containers.
    pub cancel: BTreeSet<String>,
    pub asks: Vec<AskRequest>,
    /// Each says how many containers are still wanted under its `name`, as of `cursor`. An earlier ask of that
    /// name keeps its place in line if it differs only in its counts and preferences, and is cancelled otherwise.
    #[serde(skip_serializing_if = "is_default")]
    pub set: Vec<AskRequest>,
    /// Containers to give back. Running containers are stopped.
    pub releases: BTreeSet<ContainerId>,
    /// Nodes on which to get no more containers. The list replaces the previous blacklist.
    pub blacklist: Option<BTreeSet<NodeName>>,
    /// The application's progress, from 0 to 1.
    #[schemars(range(min = 0.0, max = 1.0))]
    pub progress: Option<f32>,
    /// The `nodes_cursor` from the last response, to hear of nodes whose state has changed since.
    #[serde(skip_serializing_if = "is_default")]
    pub nodes_cursor: Option<u64>,
}

/// The parameters of `POST /v1/master/allocate`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AllocateQuery {
    /// Wait up to this long for an allocation, a completion or a preemption warning.
    pub wait: Option<Wait>,
}

impl AllocateRequest {
    /// True if the request makes a change that a retry must not make twice.
    pub fn needs_sequence(&self) -> bool {
        let Self { cancel, asks, set, releases, blacklist, .. } = self;
        !(cancel.is_empty()
            && set.is_empty()
            && asks.is_empty()
            && releases.is_empty()
            && blacklist.is_none())
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        Invalid::unless(self.sequence > 0 || !self.needs_sequence(), || {
            "a call with asks, set, cancel, releases or blacklist needs a sequence, from 1 up"
                .into()
        })?;
        within("progress", self.progress.unwrap_or(0.0), 0.0..=1.0)?;
        let blacklisted = self.blacklist.as_ref().map_or(0, BTreeSet::len);
        within("the length of blacklist", blacklisted, 0..=BLACKLIST_MAX)?;
        within("the number of asks", self.asks.len() + self.set.len(), 0..=ASKS_MAX)?;
        let mut names = BTreeSet::new();
        for (index, ask) in self.set.iter().enumerate() {
            ask.validate_with_count_from(0)
                .map_err(|why| Invalid(format!("set[{index}]: {why}")))?;
            Invalid::unless(names.insert(&ask.name), || {
                format!("set names {} twice", quoted(&ask.name))
            })?;
        }
        self.asks.iter().enumerate().try_for_each(|(index, ask)| {
            ask.validate().map_err(|why| Invalid(format!("asks[{index}]: {why}")))
        })
    }
}

/// What has happened after the request's cursor.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    pub cursor: u64,
    pub allocated: Vec<Container>,
    pub completed: Vec<Container>,
    pub preemptions: Vec<PreemptionWarning>,
    /// The most that the application could be given now, considering its queue's limit, its user's
    /// limit and the free capacity.
    pub headroom: Resources,
    #[serde(default)]
    pub capacity: Capacity,
    /// The nodes whose state has changed after the request's `nodes_cursor`.
    #[serde(default)]
    pub nodes: Vec<Node>,
    #[serde(default)]
    pub nodes_cursor: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreemptionWarning {
    pub container: ContainerId,
    /// When the container will be killed, if it has not ended by then.
    pub deadline: u64,
}

/// The body of `POST /v1/master/finish`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FinishRequest {
    pub status: FinalStatus,
    #[serde(default)]
    pub diagnostics: String,
    /// Where the application's page is from now on, such as on a history server.
    #[serde(skip_serializing_if = "is_default")]
    pub tracking_url: Option<String>,
}

impl FinishRequest {
    pub fn new(status: FinalStatus, diagnostics: impl Into<String>) -> Self {
        Self { status, diagnostics: diagnostics.into(), tracking_url: None }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        Invalid::unless(
            matches!(
                self.status,
                FinalStatus::Succeeded | FinalStatus::Failed | FinalStatus::Killed
            ),
            || format!("status must be SUCCEEDED, FAILED or KILLED, not {}", self.status),
        )?;
        let url_bytes = self.tracking_url.as_ref().map_or(0, String::len);
        within("the length of tracking_url", url_bytes, 0..=URL_BYTES_MAX)?;
        within("the length of diagnostics", self.diagnostics.len(), 0..=DIAGNOSTICS_BYTES_MAX)
    }
}

/// The body of `POST /v1/containers/{id}/signal`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalRequest {
    pub signal: Signal,
}

/// The response of `POST /v1/applications/{id}/master-token`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct MasterToken {
    pub token: Token,
}

/// An application's master, as the application shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Master {
    pub options: MasterOptions,
    pub progress: f32,
    /// The most recent attempts, oldest first.
    pub attempts: Vec<Attempt>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub id: AttemptId,
    pub state: AttemptState,
    pub container: Option<ContainerId>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub tracking_url: Option<String>,
    /// The tracking URL that the master gave when it finished.
    pub final_tracking_url: Option<String>,
    pub started_at: u64,
    pub finished_at: Option<u64>,
    pub diagnostics: String,
    /// Where the proxy serves the master's page. Null if the master has named no page, or the
    /// server has no proxy.
    pub page_url: Option<String>,
}

/// The parameters of `POST /v1/applications/{id}/page-link`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageLinkQuery {
    /// What to open within the page, such as `jobs/job/?id=3`.
    #[serde(default)]
    pub path: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PageLink {
    /// Opens the master's page in a browser, within a minute. Null if there is no page.
    pub url: Option<String>,
}
