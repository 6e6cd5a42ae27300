//! Services as `/v1` shows them. Their specs are YARN's Yarnfiles, which `heddle-specs` parses.

use std::collections::BTreeMap;

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::words;
use crate::*;

/// The type of the applications that services run as.
pub const SERVICE_APPLICATION_TYPE: &str = "yarn-service";

words! {
    /// YARN's states.
    ServiceState, "a service state" {
        /// The service is waiting for its turn to start, for other services, or for its earlier
        /// instances to end.
        Accepted = "ACCEPTED",
        Started = "STARTED",
        /// The service has all of its instances, and all are ready.
        Stable = "STABLE",
        Flex = "FLEX",
        Stopped = "STOPPED",
        Failed = "FAILED",
        Succeeded = "SUCCEEDED",
        Upgrading = "UPGRADING",
        UpgradingAutoFinalize = "UPGRADING_AUTO_FINALIZE",
        ExpressUpgrading = "EXPRESS_UPGRADING",
        CancelUpgrading = "CANCEL_UPGRADING",
    }
}

words! {
    ComponentState, "a component state" {
        Flexing = "FLEXING",
        Stable = "STABLE",
        NeedsUpgrade = "NEEDS_UPGRADE",
        Upgrading = "UPGRADING",
        Failed = "FAILED",
        Succeeded = "SUCCEEDED",
    }
}

words! {
    InstanceState, "an instance state" {
        /// The instance has no process. Its diagnostics say why.
        Waiting = "WAITING",
        Unready = "UNREADY",
        Ready = "READY",
        Stopping = "STOPPING",
        Succeeded = "SUCCEEDED",
        Failed = "FAILED",
    }
}

words! {
    RestartPolicy, "a restart policy" {
        Always = "ALWAYS",
        OnFailure = "ON_FAILURE",
        Never = "NEVER",
    }
}

impl ServiceState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Stopped | Self::Failed | Self::Succeeded)
    }
}

/// Identifies a service. Service names are unique only within one user's services.
#[stored]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ServiceId {
    pub user: UserName,
    pub name: ServiceName,
}

impl std::fmt::Display for ServiceId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.user, self.name)
    }
}

impl std::str::FromStr for ServiceId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = || Invalid(format!("{} is not like USER/SERVICE", quoted(text)));
        let (user, name) = text.split_once('/').ok_or_else(refuse)?;
        Ok(Self { user: user.parse()?, name: name.parse()? })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Service {
    pub user: UserName,
    pub name: ServiceName,
    pub system: bool,
    pub version: String,
    /// The version that the service is being upgraded to, or rolled back from.
    pub upgrade: Option<String>,
    /// True if the upgrade's canaries are ready, and the rest waits to be promoted.
    #[serde(default)]
    pub awaits_promotion: bool,
    /// The versions that the service can be rolled back to, latest first.
    #[serde(default)]
    pub earlier_versions: Vec<String>,
    pub state: ServiceState,
    /// Why the service is not stable, or why its last upgrade was rolled back.
    pub diagnostics: String,
    /// The settings in the service's spec that have no effect.
    pub warnings: Vec<String>,
    /// The application of the service's latest run.
    pub application: Option<ApplicationId>,
    pub quicklinks: BTreeMap<String, String>,
    /// Each component is listed after the components that it depends on.
    pub components: Vec<Component>,
    /// The instances are left out when services are listed.
    pub instances: Vec<Instance>,
    /// Increases with every change. Pass it as `revision` to wait for the next change.
    pub revision: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Component {
    pub name: ComponentName,
    pub state: ComponentState,
    pub wanted: usize,
    pub ready: usize,
    /// For a component on every node, the nodes without a ready instance, each with the reason.
    #[serde(default)]
    pub missed_nodes: BTreeMap<NodeName, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub name: InstanceName,
    pub state: InstanceState,
    /// The version that the instance runs, while it is running.
    pub version: Option<String>,
    /// The instance's current container, or else its last container.
    pub container: Option<ContainerId>,
    /// The last container in which the instance ran and ended, whose log says why.
    #[serde(default)]
    pub previous_container: Option<ContainerId>,
    pub node: Option<NodeName>,
    pub ports: BTreeMap<PortName, u16>,
    pub started_at: Option<u64>,
    /// How many times the instance has restarted for any reason, including upgrades.
    pub restarts: u32,
    /// How many times in a row the instance has exited soon after its start.
    pub early_exits: u32,
    pub diagnostics: String,
    /// The node that has the instance's volumes, and so the only node that it runs on.
    #[serde(default)]
    pub volumes_on: Option<NodeName>,
}

/// The parameters of `GET /v1/services`, which lists by user and name.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceFilter {
    pub user: Option<UserName>,
    pub cursor: Option<String>,
    #[schemars(range(min = 1, max = crate::limits::PAGE_ITEMS_MAX))]
    pub limit: Option<usize>,
}

/// The parameters of `GET /v1/services/{user}/{name}`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceQuery {
    /// Wait up to this long for the service's revision to be greater than `revision`.
    pub wait: Option<Wait>,
    pub revision: Option<u64>,
}

/// The body of `POST /v1/services/{user}/{name}/flex`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FlexRequest {
    pub components: BTreeMap<ComponentName, u32>,
}

/// The body of `POST /v1/services/{user}/{name}/restart`, which may be left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RestartRequest {
    /// If left out, all components are restarted.
    pub component: Option<ComponentName>,
}

/// The parameters of a service's `start`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Force {
    /// If true, a system service does not wait for an earlier version that a lost node may still be
    /// running.
    pub force: bool,
}

/// The parameters of a service's `upgrade`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpgradeQuery {
    /// If true, a system service is upgraded even though a lost node may still run it.
    pub force: bool,
    /// Upgrade only this many instances of each changed component, until the upgrade is promoted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = crate::limits::INSTANCES_MAX))]
    pub canary: Option<u32>,
}

/// The response of a service's `upgrade-plan`: what an upgrade to the given spec would do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradePlan {
    /// One line for each field in which the new spec differs.
    pub changes: Vec<String>,
    /// How many running instances of each component would be replaced.
    pub replaced: BTreeMap<ComponentName, usize>,
    pub warnings: Vec<String>,
}

/// The parameters of a service's `rollback`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RollbackQuery {
    /// One of the service's earlier versions. If left out, the latest of them.
    pub to: Option<String>,
    /// If true, a system service is rolled back even though a lost node may still run it.
    pub force: bool,
}

/// The parameters of `POST /v1/system-services`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SystemOwner {
    pub owner: Option<UserName>,
}

/// The response of `GET /v1/system-services`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SystemServices {
    pub services: Vec<Service>,
    /// The files that the last scan could not use, each with the reason.
    pub bad_files: BTreeMap<String, String>,
}

/// The body of `POST /v1/system-services/from-folder`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FolderFile {
    /// A file's name, or the end of its path, in the leader's `--system-services` folder.
    pub file: String,
}

/// The service that an application runs, with the sums over its components.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSummary {
    pub name: ServiceName,
    pub wanted: usize,
    pub ready: usize,
}
