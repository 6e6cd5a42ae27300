//! The backend of a [`Launcher`] on a real machine.
//!
//! This module prepares each container and hands it to the keeper, checks the node's health, and
//! sends containers' outputs and logs to the file store before it removes their files.

mod aggregation;
mod allocation;
mod capacity;
mod claims;
mod containers;
mod credentials;
pub(crate) mod disk_space;
mod file_store;
mod formats;
mod gangs;
mod health;
mod images;
mod janitor;
mod load;
pub(crate) mod outputs;
mod preparation;
pub(crate) mod removal;
mod settings;
mod templates;
mod volumes;

use std::io;
use std::sync::Arc;

pub use aggregation::LogAggregator;
use anyhow::{Context, Result, bail};
pub use capacity::{capacity, disk_capacity_mb};
pub use disk_space::free_reserve_if_full;
pub use formats::render as render_config_file;
use heddle_api::{Abilities, Ability, Isolation};
use heddle_auxiliary::Services;
use heddle_files::Localizer;
use heddle_host::SharedHost;
pub use images::ImageSettings;
pub use preparation::{GPU, GPUS_MAX};
pub use settings::{HealthCheckSettings, LogRetention, MachineSettings};

use self::aggregation::SharedUploadQueue;
use self::claims::PortAndGpuAllocator;
use self::containers::ContainerManager;
use self::file_store::FileStoreLink;
use self::images::NodeImages;
use self::janitor::Janitor;
use self::preparation::ContainerPreparer;
use crate::cgroup::{self, Limits};
use crate::keeper::protocol::Confinement;
use crate::keeper::{self};
pub use crate::owner::AccountPolicy;
use crate::{Launcher, LauncherBackend};

pub struct Machine {
    settings: MachineSettings,
    confinement: Confinement,
}

impl Machine {
    /// Checks that the machine supports `settings`, and chooses how to enforce limits. Call this
    /// before starting any process, since it may move this process to another cgroup.
    pub fn detect(settings: MachineSettings) -> Result<Self> {
        // The agent may have inherited descriptors, which would otherwise reach every container.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        if let Some(owners) = &settings.account_policy {
            owners
                .prepare_data_directory(&settings.data_directory)
                .context("cannot run containers as their owners")?;
        }
        let confinement = choose_confinement(&settings)?;
        if settings.cpu_cap && !matches!(confinement, Confinement::Subtree(_)) {
            bail!("--cpu-cap needs cgroups");
        }
        Ok(Self { settings, confinement })
    }

    pub fn isolation(&self) -> Isolation {
        match &self.confinement {
            Confinement::Subtree(subtree) => subtree.isolation(),
            Confinement::Watch => Isolation::Watch,
            Confinement::None => Isolation::None,
        }
    }

    /// Starts the backend. The returned future serves the launcher, and ends only if no keeper can
    /// be started.
    pub async fn start(
        self,
        host: SharedHost,
        services: Services,
    ) -> Result<(Launcher, LogAggregator, impl Future<Output = io::Error>)> {
        let Self { settings, confinement } = self;
        let data_directory = settings.data_directory.clone();
        let (queue, log_bytes_max) = (SharedUploadQueue::default(), settings.log_bytes_max);
        let janitor = Janitor::spawn(&settings, settings.aggregates_logs.then(|| queue.clone()))?;
        let file_store = FileStoreLink::default();
        let aggregator = LogAggregator {
            host: host.clone(),
            janitor: janitor.clone(),
            queue,
            log_bytes_max,
            file_store: file_store.clone(),
            sends_running_logs: settings.aggregates_logs,
            sent_parts: Default::default(),
        };
        let (mut unsupported, probed) = (Abilities::new(), data_directory.clone());
        if let Err(why) = host.unblock(move || images::probe(&probed)).await {
            tracing::warn!("this node cannot run images: {why}");
            unsupported.insert(Ability::images());
        }
        let options = keeper::KeeperOptions {
            data_directory,
            stops_with_agent: settings.stop_containers,
            unsupported,
        };
        let (launcher, LauncherBackend { instructions, events, health, abilities }) =
            Launcher::channel();
        let (keeper, keeper_client) =
            keeper::connect(options, abilities).await.context("cannot start the keeper")?;
        let checking = health::start(host.clone(), &settings, health).await;

        let images =
            Arc::new(NodeImages::new(host.clone(), settings.images.cache.clone(), events.clone()));
        let shrinking = images.clone().shrink_when_disk_is_low(host.clone(), settings.clone());
        let site = Arc::new(ContainerPreparer {
            images,
            attached: Default::default(),
            localizer: Localizer::new(host.clone(), settings.cache.clone()),
            allocator: PortAndGpuAllocator::new(
                settings.ports.clone(),
                settings.gpus.len() as u32,
                host.random(),
            ),
            host,
            services,
            confinement,
            settings,
            file_store,
        });
        let containers = ContainerManager::new(site, keeper, janitor, events);
        let serve = async move {
            tokio::select! {
                error = keeper_client => error,
                never = checking => match never {},
                never = shrinking => match never {},
                never = containers.serve(instructions) => match never {},
            }
        };
        Ok((launcher, aggregator, serve))
    }
}

fn choose_confinement(settings: &MachineSettings) -> Result<Confinement> {
    let MachineSettings { cgroup_parent, data_directory, cpu_cap, processes_max, .. } = settings;
    let limits = Limits { memory_mb: 128, vcores: 1, cpu_cap: *cpu_cap, processes: *processes_max };
    let subtree = |version| {
        let subtree =
            cgroup::choose_subtree(version, cgroup_parent.as_deref(), data_directory, &limits);
        subtree.map(Confinement::Subtree).with_context(|| format!("cannot use {version}"))
    };
    match settings.isolation {
        Some(Isolation::Watch) => Ok(Confinement::Watch),
        Some(Isolation::None) => Ok(Confinement::None),
        Some(version) => subtree(version),
        None => subtree(Isolation::CgroupV2).or_else(|newer| {
            subtree(Isolation::CgroupV1).or_else(|older| {
                if cgroup_parent.is_some() {
                    bail!("--cgroup-parent: {newer:#}; {older:#}");
                }
                tracing::info!("will watch containers' processes: {newer:#}; {older:#}");
                Ok(Confinement::Watch)
            })
        }),
    }
}
