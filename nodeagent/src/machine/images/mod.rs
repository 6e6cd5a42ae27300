//! Runs containers in images: `pull.rs` gets the image, and this file turns the container's command into
//! a start of the runtime's helper. The keeper supervises that helper like any other first process.

mod pull;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use heddle_api::ExitStatus;
use heddle_api::agent::ExitReport;
use heddle_images::Image;
use heddle_runtime::{AllowedSource, DeviceEdits, Failure, Mount, Process, Root, Spec};
use heddle_specs::yarnfile::ignored_runtime_variables;

pub(super) use self::pull::NodeImages;
use super::preparation::ContainerPreparer;
use crate::ContainerLaunch;
use crate::folders::{ContainerFolder, PRIVATE_MODE};
use crate::keeper::own_program;
use crate::keeper::protocol::SpawnSpec;

/// The variables by which the keeper recognises a container's processes and its application's folder.
const KEEPERS_VARIABLES: [&str; 3] = ["CONTAINER_ID", "LOG_DIRS", crate::environment::LOCAL_DIRS];

#[derive(Debug, Clone)]
pub struct ImageSettings {
    pub cache: heddle_images::Settings,
    /// The paths that users may mount. With `None`, any that the container's owner can open.
    pub allowed_mounts: Option<Vec<AllowedSource>>,
    pub cdi_folders: Vec<PathBuf>,
    /// The CDI kind of the node's GPUs, such as `nvidia.com/gpu`.
    pub cdi_gpu_kind: String,
}

/// Fails with the reason if this node cannot run images. This call blocks.
pub fn probe(data_directory: &Path) -> Result<(), Failure> {
    heddle_runtime::probe(&own_program(), &data_directory.join("image-probe"))
}

/// Replaces the helper's exit with the reason why the container's command never started, if there is
/// one. This call blocks.
pub fn explain_exit(folder: &ContainerFolder, exit: ExitReport) -> ExitReport {
    match heddle_runtime::recorded_failure(&folder.image_scratch()) {
        Some(failure) => ExitReport::new(exit.id, failure.exit_status(), failure.to_string()),
        None => exit,
    }
}

impl ContainerPreparer {
    /// Returns the order to run `plain` in `image`. `gpus` are the names of the container's GPUs.
    pub(super) async fn start_in_image(
        &self,
        launch: &ContainerLaunch,
        image: &Image,
        mounts: Vec<heddle_api::Mount>,
        gpus: Vec<String>,
        mut plain: SpawnSpec,
    ) -> Result<SpawnSpec, ExitReport> {
        let (id, spec, folder) = (launch.id, &launch.program.launch, self.folder(launch.id));
        let failed = |it: Failure| ExitReport::new(id, it.exit_status(), it.to_string());
        let command = image.config.command_line(spec.entrypoint.as_deref(), &plain.command);
        let command =
            command.map_err(|why| ExitReport::new(id, ExitStatus::NOT_PREPARED, why.0))?;
        if let Some(visible) = plain.env.get_mut("CUDA_VISIBLE_DEVICES") {
            // CUDA counts only the devices that it can see.
            *visible = Vec::from_iter((0..gpus.len()).map(|index| index.to_string())).join(",");
        }
        let devices = self.find_devices(gpus).await.map_err(failed)?;
        let (agent_mounts, user_mounts) = sort_mounts(launch, &folder, mounts);
        let scratch = folder.image_scratch();
        let prepare = move || {
            DirBuilder::new().mode(PRIVATE_MODE).create(scratch)?;
            io::Result::Ok(agent_mounts.into_iter().filter(|it| it.source.exists()).collect())
        };
        let agent_mounts = self.host.unblock(prepare).await.map_err(|error| {
            ExitReport::new(id, ExitStatus::DISKS_FAILED, format!("cannot use its folder: {error}"))
        })?;

        let for_keeper = KEEPERS_VARIABLES.map(|name| (name.to_owned(), plain.env[name].clone()));
        let helper = Spec {
            scratch: folder.image_scratch(),
            notes: ignored_runtime_variables(&plain.env),

            root: Root {
                layers: image.layers(),
                image_user: image.config.user.clone(),
                user_name: launch.program.user.to_string(),
                task_folder: folder.work(),
                agent_mounts,
                user_mounts,
                allowed_sources: self.settings.images.allowed_mounts.clone(),
                devices,
            },
            process: Process {
                owner: plain.owner.clone(),
                working_directory: plain.env["PWD"].clone().into(),
                command,
                env: plain.env,
            },
        };
        // The helper may be root, so it gets the user's variables only under other names.
        let env =
            helper.helper_environment().map_err(failed)?.into_iter().chain(for_keeper).collect();
        let command = vec![own_program().display().to_string()];
        Ok(SpawnSpec { command, env, is_helper: true, mounts: None, chdir: None, ..plain })
    }

    async fn find_devices(&self, gpus: Vec<String>) -> Result<DeviceEdits, Failure> {
        if gpus.is_empty() {
            return Ok(DeviceEdits::default());
        }
        let ImageSettings { cdi_folders: folders, cdi_gpu_kind: kind, .. } = &self.settings.images;
        let names = Vec::from_iter(gpus.iter().map(|gpu| format!("{kind}={gpu}")));
        let folders = folders.clone();
        let devices = self.host.unblock(move || DeviceEdits::load(&folders, &names)).await?;
        devices.skipped_hooks().for_each(|hook| tracing::info!("the CDI hook {hook} is not run"));
        Ok(devices)
    }
}

/// Returns the mounts that are opened with the agent's rights, of which some may not exist, and those
/// that are opened with the owner's.
fn sort_mounts(
    launch: &ContainerLaunch,
    folder: &ContainerFolder,
    asked: Vec<heddle_api::Mount>,
) -> (Vec<Mount>, Vec<Mount>) {
    let volumes = Vec::from_iter(launch.volume_folders());
    let writable = volumes.iter().map(|(_, path)| path.clone());
    let writable =
        writable.chain([folder.logs()]).chain(launch.application_folder().map(|it| it.path));
    let readable = [folder.secrets(), folder.token_file(), folder.host_file()].into_iter();
    let readable = readable.chain(launch.node_environment.ca_file.clone());
    let mut own = Vec::from_iter(writable.map(|path| Mount::in_place(path, false)));
    own.extend(readable.map(|path| Mount::in_place(path, true)));

    let mut users = Vec::new();
    for mount in asked {
        let volume =
            volumes.iter().find(|(name, _)| heddle_api::Mount::volume_source(name) == mount.source);
        // The work folder has only a link to a secret, and a user's mount follows no link out of there.
        let secret = launch.program.secret_files.keys().position(|name| *name == mount.source);
        match (volume, secret) {
            (Some((_, path)), _) => own.push(Mount { source: path.clone(), ..mount.into() }),
            (None, Some(number)) => {
                own.push(Mount { source: folder.secret(number), ..mount.into() })
            }
            (None, None) => users.push(mount.into()),
        }
    }
    (own, users)
}
