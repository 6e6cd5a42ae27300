//! The operator's settings for the machine.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use heddle_api::Isolation;

use super::ImageSettings;
use crate::owner::AccountPolicy;

#[derive(Debug, Clone)]
pub struct MachineSettings {
    /// The agent's data directory, as an absolute path.
    pub data_directory: PathBuf,
    /// If true, the keeper stops its containers when this agent exits, instead of keeping them for
    /// the next agent.
    pub stop_containers: bool,
    /// With `None`, the best isolation that the machine supports is used.
    pub isolation: Option<Isolation>,
    /// The cgroup to put containers under, instead of the agent's own.
    pub cgroup_parent: Option<PathBuf>,
    pub cpu_cap: bool,
    pub processes_max: u64,
    /// Containers' soft limit on file descriptors, if they have one.
    pub open_files: Option<u64>,
    /// If set, containers run as their owners rather than as the agent's user.
    pub account_policy: Option<AccountPolicy>,
    pub ports: RangeInclusive<u16>,
    /// The GPUs, as `CUDA_VISIBLE_DEVICES` names them. Elsewhere a GPU is its index in this list.
    pub gpus: Vec<String>,
    pub log_bytes_max: u64,
    pub aggregates_logs: bool,
    pub retention: LogRetention,
    pub health_checks: HealthCheckSettings,
    pub cache: heddle_files::Settings,
    pub images: ImageSettings,
}

/// Bounds on ended containers' logs. The oldest logs are removed when any bound is exceeded.
#[derive(Debug, Clone, Copy)]
pub struct LogRetention {
    pub time: Duration,
    pub bytes: u64,
    pub containers: usize,
}

#[derive(Debug, Clone)]
pub struct HealthCheckSettings {
    pub interval: Duration,
    pub timeout: Duration,
    pub disk_free_mb_min: u64,
    pub script: Option<PathBuf>,
}
