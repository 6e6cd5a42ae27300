//! The agent's flags for running containers, keeping their logs and checking the node's health.

use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use heddle_api::agent::NodeOffer;
use heddle_api::{Isolation, parse_duration, quoted};
use heddle_files::limits::{CACHE_BYTES_DEFAULT, FILE_BYTES_MAX};
use heddle_nodeagent::machine::{
    AccountPolicy, GPU, HealthCheckSettings, LogRetention, MachineSettings,
};
use rustix::process::{Resource, geteuid, getrlimit};

use super::images::ImageFlags;
use crate::cli::exit::UsageError;

/// The number of process ids that Linux supports.
const PROCESSES_MAX: i64 = 1 << 22;
const HEALTH_DURATIONS: RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(24 * 3600);

const RESERVE_MARGIN_MB: u64 = 128;

#[derive(clap::Args)]
#[command(next_help_heading = "Containers")]
pub struct MachineFlags {
    /// Stop the containers when the agent stops, rather than leave them for its next start
    #[arg(long)]
    pub stop_containers: bool,

    /// How to enforce containers' limits: cgroup-v2, cgroup-v1, watch or none [default: the first
    /// that works]
    #[arg(long, value_name = "KIND")]
    isolation: Option<Isolation>,

    /// The parent of the containers' cgroups, such as /batch [default: the agent's own cgroup]
    #[arg(long, value_name = "PATH", value_parser = cgroup)]
    cgroup_parent: Option<PathBuf>,

    /// Limit each container to its vcores even while CPUs are idle
    #[arg(long)]
    cpu_cap: bool,

    /// The most processes and threads that one container may have
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = value_parser!(u32).range(1..=PROCESSES_MAX))]
    container_processes: u32,

    /// Run each container under its owner's account, which --secrets implies. The agent must be
    /// root
    #[arg(long)]
    run_as_owner: bool,

    /// With --secrets, run all containers as the agent's own user. Each container can then read the
    /// agent's secrets and the other containers' files
    #[arg(long, conflicts_with = "run_as_owner")]
    run_as_agent: bool,

    /// The lowest uid of an account that containers may run under. This protects system accounts
    #[arg(long, value_name = "UID", default_value_t = 1000)]
    min_uid: u32,

    /// The range from which containers' named ports are assigned
    #[arg(long, value_name = "FIRST-LAST", default_value = "20000-29999", value_parser = ports)]
    container_ports: RangeInclusive<u16>,

    /// The maximum size of one log. All logs of a container together may be four times as large
    #[arg(long, help_heading = "Disk", value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    log_mb: u32,

    /// How long an ended container's logs are kept
    #[arg(long, help_heading = "Disk", value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    keep_logs: Duration,

    /// The maximum size of all ended containers' logs together
    #[arg(long, help_heading = "Disk", value_name = "N", default_value_t = 4096)]
    keep_logs_mb: u32,

    /// The maximum number of ended containers whose logs are kept
    #[arg(long, help_heading = "Disk", value_name = "N", default_value_t = 20_000)]
    keep_logs_containers: usize,

    /// Keep ended containers' logs only on this node, and do not send them to the servers
    #[arg(long, help_heading = "Disk")]
    no_log_aggregation: bool,

    /// The size of the cache of containers' files
    #[arg(long, help_heading = "Disk", value_name = "N", default_value_t = (CACHE_BYTES_DEFAULT >> 20) as u32)]
    cache_mb: u32,

    /// The maximum size of a file or an image that is fetched for a container, or of its unpacked content
    #[arg(long, help_heading = "Disk", value_name = "N", default_value_t = (FILE_BYTES_MAX >> 20) as u32)]
    file_mb: u32,

    /// The node is unhealthy while its data directory has less free space than this
    #[arg(long, help_heading = "Health", value_name = "N", default_value_t = 128)]
    pub min_free_disk_mb: u64,

    /// The agent's environment variables that tasks inherit, unless their job sets them. Give ""
    /// for none [default: YARN's list, with JAVA_HOME, PATH, LANG and TZ]
    #[arg(long, help_heading = "Containers", value_name = "NAME", value_delimiter = ',')]
    inherit_env: Option<Vec<String>>,

    /// The node is unhealthy while this program prints a line that starts with ERROR
    #[arg(long, help_heading = "Health", value_name = "FILE", value_parser = executable_path)]
    health_script: Option<PathBuf>,

    /// The pause between health checks, each of which checks the disk and runs --health-script
    #[arg(long, help_heading = "Health", value_name = "DURATION", default_value = "10s", value_parser = health_duration)]
    health_interval: Duration,

    /// The node is unhealthy if a health check takes longer than this
    #[arg(long, help_heading = "Health", value_name = "DURATION", default_value = "60s", value_parser = health_duration)]
    health_timeout: Duration,

    #[command(flatten)]
    images: ImageFlags,
}

/// The default of `yarn.nodemanager.env-whitelist`, and the agent's own limit on GPUs.
const INHERITED_BY_DEFAULT: [&str; 11] = [
    "JAVA_HOME",
    "HADOOP_COMMON_HOME",
    "HADOOP_HDFS_HOME",
    "HADOOP_CONF_DIR",
    "CLASSPATH_PREPEND_DISTCACHE",
    "HADOOP_YARN_HOME",
    "HADOOP_HOME",
    "PATH",
    "LANG",
    "TZ",
    "CUDA_VISIBLE_DEVICES",
];

impl MachineFlags {
    pub fn inherited_variables(&self) -> Vec<(String, String)> {
        let names =
            self.inherit_env.clone().unwrap_or(INHERITED_BY_DEFAULT.map(String::from).into());
        names.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect()
    }

    /// The settings for running containers as their owners, or `None` if they run as the agent's
    /// user.
    pub fn owners(&self, is_secure: bool) -> Result<Option<AccountPolicy>> {
        let is_implied = is_secure && !self.run_as_agent;
        ensure!(
            !is_implied || geteuid().is_root(),
            UsageError::new(
                "only root can keep users' containers from each other and from the agent's secrets. Run the agent as root, or if all users trust each other, accept that risk with --run-as-agent"
            )
        );
        Ok((is_implied || self.run_as_owner)
            .then_some(AccountPolicy { uid_min: self.min_uid, derives_uids: is_secure }))
    }

    pub fn settings(
        &self,
        data_directory: &Path,
        offer: &NodeOffer,
        owners: Option<AccountPolicy>,
        is_secure: bool,
    ) -> MachineSettings {
        let bytes = |megabytes| u64::from(megabytes) << 20;
        let cache = heddle_files::Settings {
            cache_bytes_max: bytes(self.cache_mb),
            file_bytes_max: bytes(self.file_mb),
            // The margin keeps downloads from making the node unhealthy.
            reserve_bytes: self
                .min_free_disk_mb
                .saturating_add(RESERVE_MARGIN_MB)
                .saturating_mul(1 << 20),
            ..heddle_files::Settings::new(data_directory.join("cache"))
        };
        MachineSettings {
            data_directory: data_directory.to_owned(),
            stop_containers: self.stop_containers,
            isolation: self.isolation,
            cgroup_parent: self.cgroup_parent.clone(),
            cpu_cap: self.cpu_cap,
            processes_max: self.container_processes.into(),
            open_files: getrlimit(Resource::Nofile).current,
            account_policy: owners,
            ports: self.container_ports.clone(),
            gpus: super::offer::visible_gpus().take(offer.capacity.amount(GPU) as usize).collect(),
            log_bytes_max: bytes(self.log_mb),
            aggregates_logs: !self.no_log_aggregation,
            retention: LogRetention {
                time: self.keep_logs,
                bytes: bytes(self.keep_logs_mb),
                containers: self.keep_logs_containers,
            },
            health_checks: HealthCheckSettings {
                interval: self.health_interval,
                timeout: self.health_timeout,
                disk_free_mb_min: self.min_free_disk_mb,
                script: self.health_script.clone(),
            },
            images: self.images.settings(data_directory, &cache, is_secure),
            cache,
        }
    }
}

fn cgroup(text: &str) -> Result<PathBuf> {
    let is_plain = text.starts_with('/') && !text.split('/').any(|part| part == "..");
    ensure!(is_plain, "it must be a path as in /proc/self/cgroup, such as /batch");
    Ok(text.into())
}

fn ports(text: &str) -> Result<RangeInclusive<u16>> {
    let port = |text: &str| text.trim().parse().ok().filter(|&port| port > 0);
    let range = text.split_once('-').and_then(|(first, last)| Some(port(first)?..=port(last)?));
    let message = || format!("{} is not a range of ports, such as 20000-29999", quoted(text));
    range.filter(|range| !range.is_empty()).with_context(message)
}

fn executable_path(text: &str) -> Result<PathBuf> {
    let metadata = std::fs::metadata(text)?;
    ensure!(
        metadata.is_file() && metadata.permissions().mode() & 0o111 != 0,
        "it is not executable"
    );
    Ok(path::absolute(text)?)
}

fn health_duration(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(HEALTH_DURATIONS.contains(&time), "it must be from 10ms to 24h");
    Ok(time)
}
