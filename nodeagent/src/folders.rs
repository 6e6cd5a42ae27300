//! Where a container's files are, under the agent's data directory.
//!
//! A container may own its `work` and `logs` folders, and nothing above them. So the paths to those
//! two folders can be trusted, and no path within them can.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use heddle_api::ContainerId;
use heddle_files::Account;

/// Other users may traverse a folder with this mode, but not list it.
pub(crate) const TRAVERSE_ONLY_MODE: u32 = 0o711;
pub(crate) const PRIVATE_MODE: u32 = 0o700;

#[derive(Debug, Clone)]
pub struct ContainerFolder(PathBuf);

impl ContainerFolder {
    /// The folder that holds all containers' folders.
    pub fn root(data_directory: &Path) -> PathBuf {
        data_directory.join("containers")
    }

    pub fn new(data_directory: &Path, id: ContainerId) -> Self {
        Self(Self::root(data_directory).join(id.to_string()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The working directory of the container's process.
    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// The file in which the keeper records the container's start and exit.
    pub fn status_file(&self) -> PathBuf {
        self.0.join("status")
    }

    /// The file that lists the container's ports, GPUs and localized files, if it has any.
    pub fn allocation_file(&self) -> PathBuf {
        self.0.join("holdings")
    }

    /// The node's `passwd` and `group` files, each with the copy that may be mounted over it.
    pub fn account_files(&self) -> [(&'static Path, PathBuf); 2] {
        [("/etc/passwd", "passwd"), ("/etc/group", "group")]
            .map(|(path, name)| (Path::new(path), self.0.join(name)))
    }

    /// The file with the container's Hadoop credentials, if it has any.
    pub fn token_file(&self) -> PathBuf {
        self.0.join("tokens")
    }

    /// The folder with the secrets that the container gets as files.
    pub fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    /// The value of one of the program's `secret_files`, which are numbered in order from 0.
    pub fn secret(&self, number: usize) -> PathBuf {
        self.secrets().join(number.to_string())
    }

    /// The folder that takes what the container writes to its image. It exists only if there is one.
    pub fn image_scratch(&self) -> PathBuf {
        self.0.join("image")
    }

    /// The file with the host of each rank, if the container runs a task of a gang.
    pub fn host_file(&self) -> PathBuf {
        self.0.join("hostfile")
    }

    /// The file that names the service instance which this container runs.
    pub fn instance_file(&self) -> PathBuf {
        self.0.join("instance")
    }

    /// The file that lists the container's outputs, until the file store has them.
    pub fn outputs_file(&self) -> PathBuf {
        self.0.join("outputs")
    }

    pub fn data_directory(&self) -> &Path {
        self.0.ancestors().nth(2).expect("it is two levels below")
    }

    /// An empty file that marks the container's logs as aggregated.
    pub fn aggregated_marker(&self) -> PathBuf {
        self.0.join("aggregated")
    }

    /// Creates the folder with its `logs` and `work`. Existing contents are kept.
    pub fn create(&self) -> io::Result<()> {
        let create = |path: &Path, mode| {
            DirBuilder::new().recursive(true).mode(mode).create(path).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
            })
        };
        create(&self.0, TRAVERSE_ONLY_MODE)?;
        create(&self.logs(), PRIVATE_MODE)?;
        create(&self.work(), PRIVATE_MODE)
    }

    /// True if only the work folder is left, which means that the container has ended. The order of
    /// the checks matters: `logs` is created before `work`, and `status` before the container has a
    /// process that could remove `logs`.
    pub fn has_only_work(&self) -> bool {
        let is_gone = |path: PathBuf| path.try_exists().is_ok_and(|exists| !exists);
        self.work().exists() && is_gone(self.logs()) && is_gone(self.status_file())
    }

    pub fn chown_to(&self, owner: &Account) -> io::Result<()> {
        // The umask may have removed other users' permission to traverse these folders.
        for folder in self.0.ancestors().take(2) {
            fs::set_permissions(folder, Permissions::from_mode(TRAVERSE_ONLY_MODE))?;
        }
        let own = [self.work(), self.logs()];
        own.iter().try_for_each(|path| chown(path, Some(owner.uid), Some(owner.gid)))
    }
}

pub fn work_folder(data_directory: &Path, id: ContainerId) -> PathBuf {
    ContainerFolder::new(data_directory, id).work()
}

/// Lists the containers that have a folder, in no particular order.
pub fn list_container_folders(data_directory: &Path) -> Vec<ContainerId> {
    let entries = fs::read_dir(ContainerFolder::root(data_directory)).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}
