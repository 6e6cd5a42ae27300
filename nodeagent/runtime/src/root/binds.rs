//! The files and folders of the node that a task sees.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use heddle_api::image::is_usable_mount_target;
use heddle_files::{Account, with_rights_of};
use rustix::fs::{CWD, ResolveFlags};
use rustix::io::Errno;

use super::mount_point;
use super::tree::{MountTree, open_path};
use crate::failure::{Blame, FailureKind, Result};

use crate::{AllowedSource, Mount, Root};

pub struct Bind<'a> {
    source: &'a Path,
    target: &'a Path,
    tree: MountTree,
}

/// Opens every source, and returns the mounts in an order in which none hides another.
pub fn open_all<'a>(root: &'a Root, owner: Option<&Account>) -> Result<Vec<Bind<'a>>> {
    let path = &root.task_folder;
    let action = format!("mount {}", path.display());
    let task_folder = open_path(CWD, path, ResolveFlags::empty()).blame_node(&action)?;
    let tree = MountTree::of_file(task_folder.as_fd()).blame_node(&action)?;
    let mut binds = vec![Bind { source: path, target: path, tree }];

    for mount in root.agent_mounts.iter().chain(root.devices.mounts()) {
        let source = open_path(CWD, &mount.source, ResolveFlags::empty());
        binds.push(Bind::new(mount, source, FailureKind::Node)?);
    }
    for mount in &root.user_mounts {
        if mount.source.as_os_str() == heddle_api::Mount::TMPFS {
            let tree = MountTree::new_tmpfs().blame_node(format!("mount {mount}"))?;
            binds.push(Bind { source: &mount.source, target: &mount.target, tree });
            continue;
        }
        let source = with_rights_of(owner, || open_for_user(&mount.source, &task_folder));
        let source = source.blame_node(format!("mount {mount}"))?.and_then(|source| {
            let allowed = root.allowed_sources.as_deref().filter(|_| mount.source.is_absolute());
            allowed
                .map_or(Ok(()), |it| check_allowed(&source, mount.read_only, it))
                .map(|()| source)
        });
        binds.push(Bind::new(mount, source, FailureKind::Task)?);
    }
    binds.sort_by_key(|bind| bind.target.components().count());
    Ok(binds)
}

fn open_for_user(source: &Path, task_folder: &OwnedFd) -> io::Result<OwnedFd> {
    if source.is_absolute() {
        return open_path(CWD, source, ResolveFlags::empty());
    }
    open_path(task_folder.as_fd(), source, ResolveFlags::BENEATH).map_err(|error| {
        match Errno::from_io_error(&error) {
            Some(Errno::XDEV) => io::Error::other("it leads out of the task's folder"),
            _ => error,
        }
    })
}

/// Checks the file that was opened rather than its name, in which a link could change at any time.
fn check_allowed(source: &OwnedFd, read_only: bool, allowed: &[AllowedSource]) -> io::Result<()> {
    let real = fs::read_link(format!("/proc/self/fd/{}", source.as_raw_fd()))?;
    let covering = allowed.iter().filter_map(|it| Some((it.path.canonicalize().ok()?, it)));
    let covering = covering.filter(|(path, _)| real.starts_with(path));
    // The rule for the deepest folder decides.
    let why = match covering.max_by_key(|(path, _): &(PathBuf, _)| path.components().count()) {
        Some((_, rule)) if read_only || !rule.read_only => return Ok(()),
        Some(_) => "may be mounted only with :ro on this node",
        None => "is not among the paths that may be mounted on this node",
    };
    Err(io::Error::other(format!("{} {why}", real.display())))
}

impl<'a> Bind<'a> {
    fn new(mount: &'a Mount, source: io::Result<OwnedFd>, fault: FailureKind) -> Result<Self> {
        let tree = source.and_then(|source| MountTree::of_file(source.as_fd()));
        let tree = if mount.read_only { tree.and_then(MountTree::read_only) } else { tree };
        let tree = tree.blame(fault, format!("mount {mount}"))?;
        Ok(Self { source: &mount.source, target: &mount.target, tree })
    }

    pub fn create_mount_point(&self) -> Result<()> {
        let create = || {
            check_target(self.target)?;
            mount_point::create_reachable(self.target, self.tree.is_folder()?)
        };
        create().blame_task(self.action())
    }

    /// An earlier mount may have hidden the mount point, and a new one is then a file of the node.
    pub fn attach(self, owner: Option<&Account>) -> Result<()> {
        let open_target = || {
            mount_point::create(self.target, self.tree.is_folder()?)?;
            check_target(&self.target.canonicalize()?)?;
            open_path(CWD, self.target, ResolveFlags::empty())
        };
        let target = with_rights_of(owner, open_target).blame_node(self.action())?;
        target.and_then(|it| self.tree.attach_to(it.as_fd())).blame_task(self.action())
    }

    fn action(&self) -> String {
        format!("mount {} on {}", self.source.display(), self.target.display())
    }
}

fn check_target(target: &Path) -> io::Result<()> {
    match is_usable_mount_target(target) {
        true => Ok(()),
        false => Err(io::Error::other(format!("nothing can be mounted on {}", target.display()))),
    }
}
