//! A mount that is attached nowhere. It survives a change of the root folder, which a path does
//! not.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::sys::{self, MountChange};

pub struct MountTree(File);

impl MountTree {
    pub fn of_path(path: &Path) -> io::Result<Self> {
        Self::of_file(open_path(CWD, path, ResolveFlags::empty())?.as_fd())
    }

    /// Copies the mount of `file`, from there down, with all mounts below it.
    pub fn of_file(file: BorrowedFd) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::AT_RECURSIVE;
        Ok(Self(rustix::mount::open_tree(file, "", flags)?.into()))
    }

    /// Creates a `/proc` for this process's pid namespace.
    pub fn new_proc() -> io::Result<Self> {
        Self::new_file_system("proc", MountAttrFlags::MOUNT_ATTR_NOEXEC)
    }

    /// Creates an empty folder that all may write, and whose files count as the task's memory.
    pub fn new_tmpfs() -> io::Result<Self> {
        Self::new_file_system("tmpfs", MountAttrFlags::empty())
    }

    fn new_file_system(kind: &str, attributes: MountAttrFlags) -> io::Result<Self> {
        let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_set_string(&context, "source", kind)?;
        rustix::mount::fsconfig_create(&context)?;
        let attributes =
            attributes | MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        Ok(Self(
            rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?.into(),
        ))
    }

    /// A mount that the node made later would arrive writable, so none is let in.
    pub fn read_only(self) -> io::Result<Self> {
        self.change(MountChange::Restrict(MountAttrFlags::MOUNT_ATTR_RDONLY))?;
        self.change(MountChange::MakePrivate).map(|()| self)
    }

    pub fn change(&self, change: MountChange) -> io::Result<()> {
        sys::change_mount(self.0.as_fd(), change)
    }

    pub fn is_folder(&self) -> io::Result<bool> {
        Ok(self.0.metadata()?.is_dir())
    }

    pub fn attach(&self, target: impl AsRef<Path>) -> io::Result<()> {
        self.attach_to(open_path(CWD, target.as_ref(), ResolveFlags::empty())?.as_fd())
    }

    pub fn attach_to(&self, target: BorrowedFd) -> io::Result<()> {
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(rustix::mount::move_mount(&self.0, "", target, "", flags)?)
    }
}

/// Opens `path` without reading it. The links in `/proc` that lead into other processes are
/// refused, since root may follow those even while it has another user's file permissions.
pub fn open_path(start: BorrowedFd, path: &Path, resolve: ResolveFlags) -> io::Result<OwnedFd> {
    let open = |flags| {
        let (flags, resolve) =
            (flags | OFlags::PATH | OFlags::CLOEXEC, resolve | ResolveFlags::NO_MAGICLINKS);
        rustix::fs::openat2(start, path, flags, Mode::empty(), resolve)
    };
    // Only a request for a folder makes the automounter mount it.
    match open(OFlags::DIRECTORY) {
        Err(Errno::NOTDIR) => Ok(open(OFlags::empty())?),
        opened => Ok(opened?),
    }
}
