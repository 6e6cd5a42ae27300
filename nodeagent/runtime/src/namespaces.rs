//! Creating a task's namespaces, and entering those of a running task.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::mount::MountPropagationFlags;
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags};

use crate::failure::{Blame, Result};
use crate::sys;

/// The namespaces of a task, in the order in which they must be entered.
pub struct Namespaces(Vec<File>);

/// Moves this process into new namespaces. Only its later children get new process ids.
pub fn create() -> Result<()> {
    let capabilities = rustix::thread::capabilities(None).blame_node("read its capabilities")?;
    if !geteuid().is_root() || !capabilities.effective.contains(CapabilitySet::SYS_ADMIN) {
        create_user_namespace()
            .blame_node("create a user namespace, which images need if the agent is not root")?;
    }
    sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC)
        .blame_node("create the task's namespaces")?;
    // The node's later mounts still arrive below a mounted folder, and none goes the other way.
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", one_way).blame_node("separate its mounts from the node's")
}

/// The user keeps its own ids, and so loses the namespace's capabilities when it runs a program.
fn create_user_namespace() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    sys::unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

impl Namespaces {
    pub fn of_helper(helper: Pid) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{}/ns/{name}", helper.as_raw_nonzero()));
        // The kernel refuses to enter the user namespace that a process is in already.
        let is_shared =
            open("user")?.metadata()?.ino() == fs::metadata("/proc/self/ns/user")?.ino();
        let names = ["user", "ipc", "pid_for_children", "mnt"].into_iter().skip(is_shared.into());
        names.map(open).collect::<io::Result<_>>().map(Self)
    }

    pub fn enter(self) -> io::Result<()> {
        let enter = |it: &File| rustix::thread::move_into_link_name_space(it.as_fd(), None);
        Ok(self.0.iter().try_for_each(enter)?)
    }
}
