//! One version of a service, checked and with every default filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_api::{
    ComponentName, ConfigFile, InstanceName, LaunchSpec, Liveness, PortName, QueueName, Readiness,
    Resources, RestartPolicy, ServiceName, VolumeName,
};
use heddle_codec::stored;
use serde::Serialize;

use crate::{Affinity, ApplicationAcls, Selector};

#[stored]
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ServiceSpec {
    pub name: ServiceName,
    pub version: String,
    pub queue: Option<QueueName>,
    pub lifetime_ms: Option<u64>,
    /// Other services of the same user.
    pub dependencies: BTreeSet<ServiceName>,
    pub quicklinks: BTreeMap<String, String>,
    /// Sorted so that each component comes after its dependencies.
    pub components: Vec<ComponentSpec>,
    pub warnings: Vec<String>,
    /// The spec as YARN's JSON, without the components, kept for display. The core does not read
    /// it.
    pub document: String,
    /// Who may view and operate the service besides its owner.
    #[since(2)]
    pub acls: Option<Arc<ApplicationAcls>>,
}

#[stored]
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ComponentSpec {
    pub name: ComponentName,
    /// `None` for one instance on every eligible node.
    pub count: Option<u32>,
    /// The instance numbers that are skipped.
    pub decommissioned: BTreeSet<u32>,
    /// Includes indirect dependencies.
    pub dependencies: BTreeSet<ComponentName>,
    pub restart: RestartPolicy,
    /// True if the service ends when this component has finished.
    pub is_dominant: bool,
    pub recipe: InstanceTemplate,
    pub tolerance: FailurePolicy,
    pub pace: RollingUpdatePolicy,
    pub document: String,
}

/// The settings of a component that can change only by restarting its instances.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct InstanceTemplate {
    pub launch: Arc<LaunchSpec>,
    /// The environment as written in the spec, before it was prepared for the shell.
    pub env: BTreeMap<String, String>,
    pub configs: Vec<ConfigFile>,
    /// The ports whose numbers the spec gives. The node chooses the numbers of the ports in
    /// `launch`.
    pub fixed_ports: BTreeMap<PortName, u16>,
    /// The instances whose addresses the command, environment or files refer to.
    pub mentions: BTreeSet<AddressReference>,
    pub readiness: Readiness,
    pub resources: Resources,
    pub selector: Selector,
    pub affinities: Vec<Affinity>,
    pub exclusive: bool,
    /// `None` for the node timeout.
    pub lease_ms: Option<u64>,
    /// Each volume with its size, which is 0 if the spec gives none.
    #[since(2)]
    pub volumes: BTreeMap<VolumeName, u64>,
    #[since(2)]
    pub liveness: Option<Liveness>,
    /// True if the command goes straight to an image's entry point.
    #[since(2)]
    pub has_no_shell: bool,
}

#[stored]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AddressReference {
    pub instance: InstanceName,
    /// True if the reference is to one of the instance's ports, and not only to its host.
    pub port: bool,
}

/// How much failure a component tolerates. As in YARN, a *retry* is a restart on the same node, and
/// only an exit that is not retried counts as a *failure*.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FailurePolicy {
    pub retries: Option<u32>,
    /// Retries older than this are not counted.
    pub retry_window_ms: Option<u64>,
    /// A fixed pause before each retry, in place of exponential backoff.
    pub retry_interval_ms: Option<u64>,
    /// More failures than this end the service, unless `is_threshold_unset`.
    pub failures: Option<u32>,
    /// The spec has no threshold. `failures` then has the default of format 1, which applies until
    /// the switch, and which keeps a request's idempotency digest the same in both releases.
    #[since(2, ignorable)]
    #[serde(skip)]
    pub is_threshold_unset: bool,
    /// A node with more failures than this is avoided.
    pub node_failures: Option<u32>,
    pub failure_window_ms: u64,
    pub health: Option<HealthThreshold>,
}

/// The service fails if fewer than `percent` of the instances are ready for all of a window.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct HealthThreshold {
    pub percent: u32,
    pub window_ms: u64,
    pub delay_ms: u64,
}

/// How instances are replaced, one after another.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct RollingUpdatePolicy {
    /// How many instances may be out of service at once.
    pub parallel: u32,
    /// The time from leaving the registry until SIGTERM, for clients that have just looked the
    /// instance up.
    pub drain_ms: u64,
    /// How long a new instance must stay ready before it counts as available.
    pub settle_ms: u64,
    /// An upgrade that makes no progress for this long is rolled back.
    pub timeout_ms: u64,
    /// For how long after an upgrade repeated crashes roll it back. `None` for the default.
    #[since(2)]
    pub probation_ms: Option<u64>,
}

impl ServiceSpec {
    pub fn component(&self, name: &ComponentName) -> Option<&ComponentSpec> {
        self.components.iter().find(|component| component.name == *name)
    }

    /// About how much memory the spec takes.
    pub(crate) fn bytes(&self) -> u64 {
        let of = |it: &ComponentSpec| it.document.len() as u64 + it.recipe.launch.bytes();
        self.document.len() as u64 + self.components.iter().map(of).sum::<u64>()
    }
}

impl std::ops::Index<&ComponentName> for ServiceSpec {
    type Output = ComponentSpec;

    fn index(&self, name: &ComponentName) -> &ComponentSpec {
        self.component(name).expect("a service keeps its components while it runs")
    }
}

impl Default for FailurePolicy {
    fn default() -> Self {
        Self {
            retries: None,
            retry_window_ms: None,
            retry_interval_ms: None,
            failures: Some(10),
            is_threshold_unset: true,
            node_failures: Some(3),
            failure_window_ms: 6 * 3600 * 1000,
            health: None,
        }
    }
}

impl Default for RollingUpdatePolicy {
    fn default() -> Self {
        Self {
            parallel: 1,
            drain_ms: 1000,
            settle_ms: 2000,
            timeout_ms: 300_000,
            probation_ms: None,
        }
    }
}
