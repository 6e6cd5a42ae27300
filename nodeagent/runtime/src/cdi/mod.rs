//! Giving a task its GPUs, as the node's CDI specs describe them.
//!
//! A spec's hooks are programs that would run as root on an image that any user may supply, so none
//! is run. What NVIDIA's two essential hooks do is done here instead: `create-symlinks` literally,
//! and `update-ldcache` by a folder of links at the end of `LD_LIBRARY_PATH`. A spec's additional
//! groups are ignored, since a task has no rights beyond its owner's.

mod library;
mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use serde::{Deserialize, Serialize};

use self::spec::{CdiMount, DeviceNode, Edits, Hook};
use crate::Mount;
use crate::failure::{Blame, Failure, FailureKind, Result};
use crate::root::mount_point;

/// The folders in which CDI keeps its specs. The second overrides the first.
pub const CDI_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
const LIBRARY_FOLDER: &str = "/run/heddle/lib";

/// What some devices add to a task.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceEdits {
    env: BTreeMap<String, String>,
    mounts: Vec<Mount>,
    /// Each link, and the path that it leads to.
    links: BTreeMap<PathBuf, PathBuf>,
    /// Devices that the spec gives by number, and that have no file on the node.
    numbered: BTreeMap<PathBuf, NumberedDevice>,
    #[serde(skip)]
    skipped_hooks: BTreeSet<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct NumberedDevice {
    is_block: bool,
    major: u32,
    minor: u32,
    mode: u32,
}

impl DeviceEdits {
    /// Reads the specs in `folders`, and collects the edits for `devices`, which have names such as
    /// `nvidia.com/gpu=0`. This call blocks.
    pub fn load(folders: &[impl AsRef<Path>], devices: &[String]) -> Result<Self> {
        let mut edits = Self::default();
        if devices.is_empty() {
            return Ok(edits);
        }
        let ((specs, problems), mut used) = (spec::read_all(folders), BTreeSet::new());
        for name in devices {
            let found =
                specs.iter().enumerate().rev().find_map(|it| Some((it.0, it.1.device(name)?)));
            let (index, own) = found.ok_or_else(|| {
                let problems = String::from_iter(problems.iter().map(|it| format!("; {it}")));
                Failure::new(
                    FailureKind::Node,
                    format!("no CDI spec has the device {name}{problems}"),
                )
            })?;
            if used.insert(index) {
                edits.add(&specs[index].container_edits)?;
            }
            edits.add(own)?;
        }
        Ok(edits)
    }

    /// Returns the hooks that the specs ask for and that have no replacement, for the agent's log.
    pub fn skipped_hooks(&self) -> impl Iterator<Item = &str> {
        self.skipped_hooks.iter().map(String::as_str)
    }

    pub(crate) fn mounts(&self) -> &[Mount] {
        &self.mounts
    }

    pub(crate) fn add_to_environment(
        &self,
        mut env: BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        env.extend(self.env.clone());
        if self.links.keys().any(|link| link.starts_with(LIBRARY_FOLDER)) {
            let path = env.entry("LD_LIBRARY_PATH".into()).or_default();
            // An empty part of the list would mean the working directory.
            *path += if path.is_empty() { "" } else { ":" };
            *path += LIBRARY_FOLDER;
        }
        env
    }

    /// Creates the links and the numbered devices. Must be called inside the task's root.
    pub(crate) fn create_files(&self) -> Result<()> {
        for (link, target) in &self.links {
            let created = mount_point::clear(link).and_then(|()| symlink(target, link));
            created.blame_task(format!("create {} in the image", link.display()))?;
        }
        self.numbered.iter().try_for_each(|(path, device)| {
            device.create(path).blame_node(format!("create the device {}", path.display()))
        })
    }

    fn add(&mut self, edits: &Edits) -> Result<()> {
        let variables = edits.env.iter().filter_map(|it| it.split_once('='));
        self.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        edits.device_nodes.iter().for_each(|node| self.add_device(node));
        edits.mounts.iter().try_for_each(|mount| self.add_bind(mount))?;
        edits.hooks.iter().for_each(|hook| self.add_hook(hook));
        Ok(())
    }

    /// Mounting the node's own file keeps its permissions, and works in a user namespace.
    fn add_device(&mut self, node: &DeviceNode) {
        let (source, target) = (node.host_path.as_ref().unwrap_or(&node.path), node.path.clone());
        match node.major.filter(|_| !source.exists()) {
            Some(major) => {
                let is_block = node.kind.as_deref() == Some("b");
                let (minor, mode) = (node.minor.unwrap_or(0), node.file_mode.unwrap_or(0o666));
                self.numbered.insert(target, NumberedDevice { is_block, major, minor, mode });
            }
            None => self.add_mount(Mount { source: source.clone(), target, read_only: false }),
        }
    }

    fn add_bind(&mut self, mount: &CdiMount) -> Result<()> {
        let (source, target) = (mount.host_path.clone(), mount.container_path.clone());
        if let Some(kind) =
            mount.kind.as_ref().filter(|it| !matches!(it.as_str(), "" | "bind" | "none"))
        {
            let why =
                format!("a CDI spec mounts a {kind} on {target:?}, and only bind mounts work");
            return Err(Failure::new(FailureKind::Node, why));
        }
        if let Some(soname) = library::soname(&source) {
            // Some programs load a driver's library by its name without any version.
            let plain = soname.split_once(".so.").map(|(stem, _)| format!("{stem}.so"));
            for name in plain.into_iter().chain([soname]) {
                self.links.insert(Path::new(LIBRARY_FOLDER).join(name), target.clone());
            }
        }
        let read_only = mount.options.iter().any(|option| option == "ro");
        self.add_mount(Mount { source, target, read_only });
        Ok(())
    }

    fn add_mount(&mut self, mount: Mount) {
        self.mounts.retain(|earlier| earlier.target != mount.target);
        self.mounts.push(mount);
    }

    fn add_hook(&mut self, Hook { path, args }: &Hook) {
        let has = |word| args.iter().any(|argument| argument == word);
        if has("create-symlinks") {
            let pairs =
                args.iter().filter_map(|it| it.trim_start_matches("--link=").split_once("::"));
            self.links.extend(pairs.map(|(target, link)| (link.into(), target.into())));
        } else if !has("update-ldcache") {
            let arguments = args.get(1..).unwrap_or_default().join(" ");
            self.skipped_hooks.insert(format!("{} {arguments}", path.display()));
        }
    }
}

impl NumberedDevice {
    fn create(&self, path: &Path) -> io::Result<()> {
        let kind = if self.is_block { FileType::BlockDevice } else { FileType::CharacterDevice };
        mount_point::clear(path)?;
        let number = rustix::fs::makedev(self.major, self.minor);
        rustix::fs::mknodat(CWD, path, kind, Mode::empty(), number)?;
        fs::set_permissions(path, Permissions::from_mode(self.mode & 0o777))
    }
}
