//! The protocol between agents and the leader.
//!
//! The leader keeps a list of the containers that should exist on each node, and the agent
//! converges on it. The agent always has one [`Poll`] outstanding, which is also its heartbeat, and
//! sends a [`AgentReport`] when containers end. The leader remembers nothing between calls: the agent's
//! [`LogPosition`] (the `stamp` field) says how much of the list the agent has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_codec::stored;
use serde::{Deserialize, Serialize};

use crate::limits::*;
use crate::*;

pub const POLL_PATH: &str = "/internal/agents/poll";
pub const REPORT_PATH: &str = "/internal/agents/report";
pub const RENEW_PATH: &str = "/internal/agents/renew";
pub const PIN_IMAGE_PATH: &str = "/internal/agents/pin-image";
pub const TOKEN_REVIEW_PATH: &str = "/internal/agents/vouch";

/// A position in one cluster's control log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub cluster: ClusterId,
    /// The recovery epoch, which grows when the cluster is rebuilt. A rebuild also moves `index`
    /// past every value that the old cluster can have reached.
    pub epoch: u32,
    pub index: u64,
}

impl LogPosition {
    pub fn is_older_than(&self, other: &Self) -> bool {
        (self.epoch, self.index) < (other.epoch, other.index)
    }
}

/// An agent's long poll for its node's assignments, which is also the node's heartbeat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub name: NodeName,
    pub incarnation: Incarnation,
    /// A random number, chosen at each start of the agent. It distinguishes two agents that run
    /// from copies of one data directory.
    #[serde(default)]
    pub session: u64,
    pub url: BaseUrl,
    pub offer: NodeOffer,
    pub version: String,
    /// The abilities that both the agent and its keeper have. An agent of release 0.1.0 reports
    /// none.
    #[serde(default)]
    pub abilities: Abilities,
    /// The log position of the last assignments that the agent has acted on.
    pub stamp: Option<LogPosition>,
    /// If true, the leader responds immediately with the complete list of containers.
    pub in_doubt: bool,
    /// If true, the leader responds immediately. The agent sets it when its last poll got no
    /// response.
    pub hurried: bool,
    /// The node's health problem, if it has one. Such a node is given no new containers.
    pub trouble: Option<String>,
    /// The applications that still have data on the node, but no running containers there.
    pub lingering: Vec<ApplicationId>,
    /// The latest usage measurements, sent about once every [`NodeAssignments::usage_ms`].
    pub measured: Option<UsageReport>,
    /// The folders in the last [`NodeAssignments::volumes_to_delete`] that are gone now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted_volumes: Vec<VolumeFolder>,
    /// Present while the upload of some logs fails or is slow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsent_logs: Option<UnsentLogs>,
    /// The containers that wait for their images, each with how far its pull has come.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub image_pulls: BTreeMap<ContainerId, String>,
}

impl Poll {
    pub fn validate(&self) -> Result<(), Invalid> {
        within("the length of version", self.version.len(), 0..=NAME_BYTES_MAX)?;
        within("the number of abilities", self.abilities.len(), 0..=ABILITIES_MAX)?;
        let problem_bytes = self.trouble.as_ref().map_or(0, String::len);
        within("the length of trouble", problem_bytes, 0..=TROUBLE_BYTES_MAX)?;
        let upload_error = self.unsent_logs.as_ref().and_then(|logs| logs.error.as_ref());
        let error_bytes = upload_error.map_or(0, String::len);
        within("the length of the logs' error", error_bytes, 0..=TROUBLE_BYTES_MAX)?;
        within("the length of lingering", self.lingering.len(), 0..=POLL_APPLICATIONS_MAX)?;
        let measured = self.measured.as_ref().map_or(0, |it| it.containers.len());
        within("the number of measured containers", measured, 0..=POLL_CONTAINERS_MAX)?;
        within(
            "the number of deleted volumes",
            self.deleted_volumes.len(),
            0..=VOLUME_DELETIONS_MAX,
        )?;
        within("the number of image pulls", self.image_pulls.len(), 0..=REPORT_ITEMS_MAX)?;
        let longest_pull = self.image_pulls.values().map(String::len).max().unwrap_or(0);
        within("the length of an image pull", longest_pull, 0..=TROUBLE_BYTES_MAX)?;
        self.offer.validate()
    }
}

/// The resource usage of a node and its containers. The leader keeps the latest report in memory,
/// and never writes it to the log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    pub node: NodeUsage,
    pub containers: BTreeMap<ContainerId, ContainerMeasurement>,
}

/// A node's capacity, and the properties by which jobs can select the node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeOffer {
    pub capacity: Resources,
    pub rack: RackName,
    pub labels: BTreeSet<LabelName>,
    pub attributes: BTreeMap<LabelName, String>,
    pub isolation: Isolation,
}

impl NodeOffer {
    pub const RACK_DEFAULT: &str = "default-rack";

    pub fn new(capacity: Resources) -> Self {
        let rack = Self::RACK_DEFAULT.parse().expect("it is a name");
        let (labels, attributes) = Default::default();
        Self { capacity, rack, labels, attributes, isolation: Isolation::None }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        within("a node's memory in MB", self.capacity.memory_mb, 1..=NODE_MEMORY_MB_MAX)?;
        within("a node's vcores", self.capacity.vcores, 1..=NODE_VCORES_MAX)?;
        validate_named(&self.capacity.named, 1)?;
        validate_labels_and_attributes(&self.labels, &self.attributes)
    }
}

/// The leader's response to a [`Poll`]: the containers that should exist on the node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeAssignments {
    pub stamp: LogPosition,
    /// True if `containers` is the complete list. Otherwise `containers` has only the changes after
    /// the poll's `stamp`.
    pub complete: bool,
    pub containers: Vec<Assignment>,
    /// The programs of the containers that were placed after the poll's `stamp`.
    pub programs: Vec<Program>,
    /// The applications in the poll's `lingering` that have ended.
    pub ended: Vec<ApplicationId>,
    /// The longest time that the leader will wait before it responds to the next poll.
    pub hold_ms: u64,
    /// How often the agent should send a [`UsageReport`].
    pub usage_ms: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes_to_delete: Vec<VolumeFolder>,
    /// Why the node gets no new containers, if the admin has taken it out of service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// The number of the timeline's shards, by which the agent groups its uploads. A leader of
    /// release 0.1.0 does not send it.
    pub shard_count: Option<ShardId>,
}

/// One container that should exist on a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: ContainerId,
    /// The log index of the command that starts the container. An agent whose log position has
    /// reached this index never starts the container again.
    pub placed_index: u64,
    /// An index into [`NodeAssignments::programs`]. It is present if the container was placed after
    /// the poll's `stamp` and is not being stopped.
    pub program: Option<usize>,
    pub task_index: u32,
    pub task_attempt: u32,
    /// The signals for the container, each with the log index of its command. The agent sends only
    /// the signals whose index is past its own log position.
    pub signals: Vec<(u64, Signal)>,
    /// Present if the container must stop. A later stop order may make the SIGKILL earlier, or add
    /// the SIGTERM.
    pub stop: Option<StopOrder>,
    /// Present if the container runs an instance of a service.
    pub watch: Option<InstanceMonitoring>,
}

/// How an agent monitors a running instance of a service.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceMonitoring {
    pub readiness: Readiness,
    /// If present, the instance may run for only this long after the agent sent the last
    /// [`LeaseRenewal`] that was granted.
    pub lease_ms: Option<u64>,
    /// The instance's previous ports, which its peers may still have in their configuration.
    pub ports: BTreeMap<PortName, u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub liveness: Option<Liveness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volumes: Option<VolumeOrder>,
}

/// The volumes that an agent gives to an instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VolumeOrder {
    pub folder: VolumeFolder,
    pub names: BTreeSet<VolumeName>,
    /// The volumes that may hold data already. The instance must not start if one is missing.
    pub existing: BTreeSet<VolumeName>,
    /// The volumes' total size, or 0 if they have none.
    pub size_mb: u64,
    /// The disk that is set aside for the volumes in addition to the container's own `disk_mb`.
    pub reserved_mb: u64,
}

/// Names the folder that has one instance's volumes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VolumeFolder {
    pub service: ServiceName,
    pub instance: InstanceName,
    /// The first container that had the volumes. No other folder in the cluster has this id.
    pub id: ContainerId,
}

impl VolumeFolder {
    /// The parent of all such folders, in an agent's data directory.
    pub const ROOT: &str = "volumes";

    /// The folder's path, relative to the agent's data directory.
    pub fn path(&self) -> String {
        format!("{}/{}.{}.{}", Self::ROOT, self.service, self.instance, self.id)
    }
}

/// The inputs for filling in an instance's templates. The agent does that, because only the agent
/// knows the ports and can fetch template files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Templating {
    pub component: ComponentName,
    /// The values of `${NAME}` in the command, the environment and the files.
    pub variables: BTreeMap<String, String>,
    /// The environment before substitution. The files may refer to these variables too.
    pub env: BTreeMap<String, String>,
    pub files: Vec<ConfigFile>,
    /// True if no shell reads the command and the environment, so that the agent fills in all their
    /// variables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_shell: bool,
}

/// An instance's readiness and ports, as its agent last found them.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceCondition {
    pub container: ContainerId,
    /// The agent's log index when it began to monitor the instance, and the number of results since
    /// then. The pair orders reports, because a report that timed out may still arrive after a
    /// later one.
    pub sequence: (u64, u64),
    pub ports: BTreeMap<PortName, u16>,
    /// The reason why the instance is not ready, or `None` if it is ready.
    pub trouble: Option<String>,
    /// True if the instance has failed its liveness check, for the reason in `trouble`.
    #[since(2)]
    pub is_hung: bool,
}

/// A request to renew exclusive instances' leases. The response lists the containers that may keep
/// running.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseRenewal {
    pub name: NodeName,
    pub incarnation: Incarnation,
    pub cluster: ClusterId,
    pub containers: Vec<ContainerId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StopOrder {
    /// The time until SIGKILL. If absent, the program's own grace period applies.
    pub grace_ms: Option<u64>,
    /// If true, no SIGTERM is sent first, because the container's master has been warned instead.
    pub quiet: bool,
}

impl StopOrder {
    /// Stops an orphaned container: the leader has given up on it, and its replacement may already
    /// be running.
    pub const ORPHANED: Self = Self { grace_ms: Some(1000), quiet: false };
}

/// Everything that an agent needs to start a container. Several containers may share one program.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub user: UserName,
    /// The application's secret, from which its containers' tokens are derived.
    pub secret: Secret,
    /// The seal that goes into the token, if the container is a master.
    pub seal: Option<Seal>,
    pub launch: Arc<LaunchSpec>,
    /// Environment variables that `launch` cannot override.
    pub facts: BTreeMap<String, String>,
    pub resources: Resources,
    /// Present if the container runs an instance of a service.
    pub templating: Option<Templating>,
    /// Present if the container runs a task of a gang.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<Arc<GangLayout>>,
    /// The values of the secrets that the container gets as files, by their paths in its folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_files: BTreeMap<String, crate::Base64>,
    /// Present if `launch` has an image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<image::ImageOrder>,
}

impl Program {
    pub fn token(&self, container: ContainerId) -> Token {
        self.secret.token(container).with_seal(self.seal)
    }
}

/// An agent's report of ended containers, and of changes to instances' conditions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentReport {
    pub name: NodeName,
    pub incarnation: Incarnation,
    pub cluster: ClusterId,
    pub exits: Vec<ExitReport>,
    pub conditions: Vec<InstanceCondition>,
    /// The agent has stopped all its containers, and is about to exit.
    pub leaving: bool,
}

impl AgentReport {
    pub fn validate(&self) -> Result<(), Invalid> {
        within("the number of exits", self.exits.len(), 0..=REPORT_ITEMS_MAX)?;
        within("the number of conditions", self.conditions.len(), 0..=REPORT_ITEMS_MAX)?;
        for InstanceCondition { ports, trouble, .. } in &self.conditions {
            within("the number of ports", ports.len(), 0..=PORTS_MAX)?;
            let length = trouble.as_ref().map_or(0, String::len);
            within("the length of trouble", length, 0..=TROUBLE_BYTES_MAX)?;
        }
        self.exits.iter().try_for_each(|exit| {
            let length = exit.diagnostics.len();
            within("the length of diagnostics", length, 0..=EXIT_DIAGNOSTICS_BYTES_MAX)
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExitReport {
    pub id: ContainerId,
    pub status: ExitStatus,
    pub diagnostics: String,
    /// The container's last measured usage, if it was ever measured.
    #[serde(default)]
    pub usage: Option<Usage>,
}

impl ExitReport {
    /// Truncates `diagnostics` to the length that a report may carry.
    pub fn new(id: ContainerId, status: ExitStatus, diagnostics: impl Into<String>) -> Self {
        let mut diagnostics = diagnostics.into();
        diagnostics.truncate(diagnostics.floor_char_boundary(EXIT_DIAGNOSTICS_BYTES_MAX));
        Self { id, status, diagnostics, usage: None }
    }
}

/// This header and the next tell an agent which placement a server's request for a log is about.
pub const INCARNATION_HEADER: &str = "heddle-incarnation";
pub const PLACED_INDEX_HEADER: &str = "heddle-placed-index";

/// An agent's request that a server review a caller's token. Agents have no keys, so they cannot
/// check tokens themselves.
#[derive(Serialize, Deserialize)]
pub struct TokenReview {
    pub authorization: String,
    /// The applications that the caller's request is about.
    pub applications: Vec<ApplicationId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TokenReviewResult {
    /// The token is valid. The set has the requested applications that the caller may view.
    Known(Identity, BTreeSet<ApplicationId>),
    Refused(Code, String),
}
