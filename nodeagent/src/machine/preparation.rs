//! Prepares a container for the keeper: its account, its files, its image, its ports and GPUs, and
//! the addresses of auxiliary services.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use heddle_api::agent::{ExitReport, Program};
use heddle_api::limits::ATTACH_WAIT_MAX;
use heddle_api::{ContainerId, ExitStatus, LocalFile, Mount, ResourceName, Wait};
use heddle_auxiliary::{Services, StartingContainer};
use heddle_files::{Account, CacheLease, Fault, Localizer};
use heddle_host::SharedHost;
use tokio::sync::watch;
use tokio::time::timeout;

use super::allocation::LocalAllocation;
use super::claims::{PortAndGpuAllocator, PortAndGpuClaim};
use super::credentials::{self, TOKEN_FILE_VARIABLE};
use super::file_store::{ContainerInputs, FileStoreLink};
use super::images::NodeImages;
use super::templates::TemplateRenderer;
use super::{MachineSettings, outputs, volumes};
use crate::ContainerLaunch;
use crate::cgroup::Limits;
use crate::folders::ContainerFolder;
use crate::keeper::protocol::{Confinement, DiskLimits, MountSpec, SpawnSpec, VolumeUsage};

/// The named resource whose units are allocated by index.
pub const GPU: &str = heddle_api::Resources::GPU;
pub const GPUS_MAX: u64 = 1024;

/// The state that the preparations of all containers share.
pub struct ContainerPreparer {
    pub host: SharedHost,
    pub settings: MachineSettings,
    pub confinement: Confinement,
    pub localizer: Localizer,
    pub allocator: PortAndGpuAllocator,
    pub services: Services,
    pub(super) file_store: FileStoreLink,
    pub(super) images: Arc<NodeImages>,
    /// The interactive containers whose clients have given the keeper their streams.
    pub(super) attached: watch::Sender<BTreeSet<ContainerId>>,
}

pub type PreparedContainer = (Box<SpawnSpec>, LocalAllocation);

pub(super) fn exit_status_of(fault: Fault) -> ExitStatus {
    match fault {
        Fault::Task => ExitStatus::NOT_PREPARED,
        Fault::Node => ExitStatus::DISKS_FAILED,
    }
}

impl ContainerPreparer {
    pub fn folder(&self, id: ContainerId) -> ContainerFolder {
        ContainerFolder::new(&self.settings.data_directory, id)
    }

    /// Prepares one container. Dropping the future cancels the preparation.
    pub async fn prepare(&self, launch: ContainerLaunch) -> Result<PreparedContainer, ExitReport> {
        let ContainerLaunch { id, ref program, .. } = launch;
        let Program { user, secret, launch: spec, resources, .. } = program;
        let unavailable = |why: String| ExitReport::new(id, ExitStatus::NOT_PREPARED, why);

        self.create_folder(&launch).await?;
        let (owner, mounts) = self.look_up_account(id, program).await.map_err(unavailable)?.unzip();
        self.create_application_folder(&launch, owner.clone()).await?;
        let volumes = self.set_up_volumes(&launch, owner.clone()).await?;
        self.write_secret_files(&launch, owner.clone()).await?;
        let (lease, image) = tokio::try_join!(
            self.localize(&launch, &spec.files, owner.as_ref()),
            self.images.pull(&launch, owner.as_ref()),
        )?;
        self.wait_for_client(&launch).await?;
        let token_file = self.write_token_file(&launch, owner.as_ref()).await?;
        let starting = StartingContainer {
            container: id,
            user,
            secret: *secret,
            service_data: &spec.service_data,
        };
        let addresses = self.services.on_container_start(starting).await;
        // Ports are claimed last, to leave little time for another process to bind one.
        let previous = |name| launch.watch.as_ref()?.ports.get(name).copied();
        let ports = Vec::from_iter(spec.ports.iter().map(|name| (name, previous(name))));
        let mut claim =
            self.allocator.allocate(&ports, resources.amount(GPU)).await.map_err(unavailable)?;
        self.prepare_gang_task(&launch, &mut claim).await?;
        let allocation = LocalAllocation { claim, lease, image };
        let declare_outputs = |()| match spec.outputs.is_empty() {
            true => Ok(()),
            false => outputs::declare(&self.folder(id), &spec.outputs),
        };
        allocation.save(&self.folder(id), &spec.files).and_then(declare_outputs).map_err(
            |error| {
                ExitReport::new(
                    id,
                    ExitStatus::DISKS_FAILED,
                    format!("cannot note what it holds: {error}"),
                )
            },
        )?;

        let MachineSettings {
            cpu_cap, processes_max: processes, open_files, log_bytes_max, ..
        } = self.settings;
        let added = addresses.into_iter().chain(self.port_and_gpu_variables(&allocation.claim));
        let env = launch.environment_in(allocation.image.as_ref().map(|image| &image.config));
        let mut env = env.into_iter().chain(added).chain(token_file).collect();
        let (command, image_mounts) =
            self.render_templates(&launch, &mut env, owner.as_ref()).await?;
        let mut spawn = SpawnSpec {
            id,
            command,
            env,
            kill_grace_ms: spec.kill_grace_seconds * 1000,
            owner,
            confinement: self.confinement.clone(),
            limits: Limits {
                memory_mb: resources.memory_mb,
                vcores: resources.vcores,
                cpu_cap,
                processes,
            },
            open_files,
            log_bytes_max,
            lease: None,
            time_limit_seconds: spec.time_limit_seconds,
            mounts: mounts.flatten(),
            chdir: spec.chdir.clone(),
            interactive: spec.interactive,
            is_helper: false,
            volumes,
            disk: Some(DiskLimits {
                limit_mb: Some(
                    resources.amount(ResourceName::disk_mb().as_str())
                        + launch.volumes().map_or(0, |it| it.reserved_mb),
                )
                .filter(|&mb| mb > 0),
                free_mb_min: self.settings.health_checks.disk_free_mb_min,
            }),
        };
        if let Some(image) = &allocation.image {
            let gpus = self.gpu_names(&allocation.claim);
            spawn = self.start_in_image(&launch, image, image_mounts, gpus, spawn).await?;
        }
        Ok((Box::new(spawn), allocation))
    }

    async fn wait_for_client(&self, launch: &ContainerLaunch) -> Result<(), ExitReport> {
        if !launch.program.launch.interactive {
            return Ok(());
        }
        let mut attached = self.attached.subscribe();
        let waited =
            timeout(ATTACH_WAIT_MAX, attached.wait_for(|ids| ids.contains(&launch.id))).await;
        waited.map(drop).map_err(|_| {
            let why = format!("no client attached to it within {}", Wait(ATTACH_WAIT_MAX));
            ExitReport::new(launch.id, ExitStatus::NOT_PREPARED, why)
        })
    }

    async fn look_up_account(
        &self,
        id: ContainerId,
        program: &Program,
    ) -> Result<Option<(Account, Option<MountSpec>)>, String> {
        let Some(owners) = self.settings.account_policy else { return Ok(None) };
        let (user, folder) = (program.user.clone(), self.folder(id));
        self.host.unblock(move || owners.look_up(&user, &folder)).await.map(Some)
    }

    /// Creates the folder in the agent, to spare the one thread on which the keeper starts every
    /// process.
    async fn create_folder(&self, launch: &ContainerLaunch) -> Result<(), ExitReport> {
        let (id, folder) = (launch.id, self.folder(launch.id));
        let instance = launch
            .program
            .templating
            .as_ref()
            .map(|it| it.component.instance(launch.task_index).to_string());
        let create = move || {
            folder.create()?;
            instance.map_or(Ok(()), |name| fs::write(folder.instance_file(), name))
        };
        let created = self.host.unblock(create).await;
        created.map_err(|error| ExitReport::new(id, ExitStatus::DISKS_FAILED, error.to_string()))
    }

    async fn create_application_folder(
        &self,
        launch: &ContainerLaunch,
        owner: Option<Account>,
    ) -> Result<(), ExitReport> {
        let Some(folder) = launch.application_folder() else { return Ok(()) };
        let create = move || {
            let created = folder.create(owner.as_ref());
            created.map_err(|error| format!("cannot create {}: {error}", folder.path.display()))
        };
        let created = self.host.unblock(create).await;
        created.map_err(|why| ExitReport::new(launch.id, ExitStatus::DISKS_FAILED, why))
    }

    async fn set_up_volumes(
        &self,
        launch: &ContainerLaunch,
        owner: Option<Account>,
    ) -> Result<Option<VolumeUsage>, ExitReport> {
        let Some(order) = launch.volumes().cloned() else { return Ok(None) };
        let data_directory = self.settings.data_directory.clone();
        let set_up = self
            .host
            .unblock(move || volumes::set_up(&data_directory, &order, owner.as_ref()))
            .await;
        set_up.map(Some).map_err(|(status, why)| ExitReport::new(launch.id, status, why))
    }

    /// Fills in an instance's variables: writes its configuration files, and returns its command and its
    /// mounts.
    async fn render_templates(
        &self,
        launch: &ContainerLaunch,
        env: &mut BTreeMap<String, String>,
        owner: Option<&Account>,
    ) -> Result<(Vec<String>, Vec<Mount>), ExitReport> {
        let (id, spec) = (launch.id, &launch.program.launch);
        let Some(templating) = launch.program.templating.clone() else {
            return Ok((spec.command.clone(), spec.mounts.clone()));
        };
        let templates = TemplateRenderer::new(templating, env, self.folder(id));
        let command =
            spec.command.iter().map(|argument| templates.render_argument(argument)).collect();
        let mounts = spec.mounts.iter().map(|mount| templates.render_mount(mount)).collect();
        templates.render_environment(env);
        let files = self.host.unblock(move || templates.render_files()).await;
        let files = files.map_err(|why| ExitReport::new(id, ExitStatus::NOT_PREPARED, why))?;
        self.localize(launch, &files, owner).await.map(|_| (command, mounts))
    }

    async fn localize(
        &self,
        launch: &ContainerLaunch,
        files: &[LocalFile],
        owner: Option<&Account>,
    ) -> Result<CacheLease, ExitReport> {
        let (id, work) = (launch.id, self.folder(launch.id).work());
        let owner = heddle_files::Owner {
            user: launch.program.user.clone(),
            application: id.application(),
            account: owner.cloned(),
            credentials: credentials::of_job(&launch.program),
            uploads: Some(Arc::new(ContainerInputs {
                link: self.file_store.clone(),
                container: id,
            })),
        };
        let localized = self.localizer.localize(&owner, files, &work).await;
        localized
            .map_err(|error| ExitReport::new(id, exit_status_of(error.fault), error.to_string()))
    }

    /// Writes the container's credentials if it has any, and returns the variable that names their
    /// file.
    async fn write_token_file(
        &self,
        launch: &ContainerLaunch,
        owner: Option<&Account>,
    ) -> Result<Option<(String, String)>, ExitReport> {
        let Some(tokens) = launch.program.launch.credentials.clone() else { return Ok(None) };
        let (path, owner) = (self.folder(launch.id).token_file(), owner.cloned());
        let variable = (TOKEN_FILE_VARIABLE.to_owned(), path.display().to_string());
        let write = move || credentials::write_private_file(&path, &tokens.0, owner.as_ref());
        self.host.unblock(write).await.map(|()| Some(variable)).map_err(|error| {
            let why = format!("cannot write its credentials: {error}");
            ExitReport::new(launch.id, ExitStatus::DISKS_FAILED, why)
        })
    }

    async fn write_secret_files(
        &self,
        launch: &ContainerLaunch,
        owner: Option<Account>,
    ) -> Result<(), ExitReport> {
        let (folder, files) = (self.folder(launch.id), launch.program.secret_files.clone());
        if files.is_empty() {
            return Ok(());
        }
        let write = move || credentials::write_secret_files(&folder, &files, owner.as_ref());
        self.host.unblock(write).await.map_err(|error| {
            ExitReport::new(
                launch.id,
                ExitStatus::DISKS_FAILED,
                format!("cannot write its secrets: {error}"),
            )
        })
    }

    fn gpu_names(&self, claim: &PortAndGpuClaim) -> Vec<String> {
        claim
            .gpus
            .iter()
            .filter_map(|&index| self.settings.gpus.get(index as usize).cloned())
            .collect()
    }

    fn port_and_gpu_variables(&self, claim: &PortAndGpuClaim) -> BTreeMap<String, String> {
        let ports = claim.ports.iter().map(|(name, port)| (name.variable(), port.to_string()));
        let gpus = self.gpu_names(claim).join(",");
        // CUDA takes a missing variable to mean all GPUs, and an empty one to mean none.
        let names =
            ["HEDDLE_GPUS", "CUDA_VISIBLE_DEVICES"].into_iter().filter(|_| self.allocator.gpus > 0);
        ports.chain(names.map(|name| (name.to_owned(), gpus.clone()))).collect()
    }
}
