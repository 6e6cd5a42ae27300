//! Building a task's root folder, and moving into it.
//!
//! The image may have a link at any path, and this code may run as root. The order of the steps
//! keeps such links harmless:
//!
//! 1. All that the task gets from the node is opened, as mounts that are attached nowhere yet.
//! 2. The root changes to the overlay. From then on, no path leads to the node.
//! 3. Files and mount points are created, while only the task's private overlay can be written.
//! 4. The node's folders are attached. Whatever is still missing is created as the task's owner.

mod accounts;
mod binds;
mod id_mapping;
pub mod mount_point;
mod overlay;
mod system;
mod tree;

use std::os::unix::fs::chown;

use heddle_files::with_rights_of;
use rustix::fs::Mode;
use rustix::mount::UnmountFlags;

use self::binds::Bind;
pub use self::id_mapping::IdMapping;
use self::system::SystemFiles;
use crate::Spec;
use crate::failure::{Blame, Result};
use crate::privileges::task_ids;

/// Must be called in the task's mount and pid namespaces.
pub fn enter(spec: &Spec, mapping: Option<&IdMapping>) -> Result<()> {
    let owner = spec.process.owner.as_ref();
    let (uid, gid) = task_ids(owner);
    let umask = rustix::process::umask(Mode::WGRP | Mode::WOTH);

    let system = SystemFiles::open()?;
    let binds = binds::open_all(&spec.root, owner)?;

    let root = overlay::mount(&spec.scratch, &spec.root.layers, mapping, owner)?;
    // This stacks the old root on the new one, from where it is taken off at once.
    rustix::process::chdir(&root)
        .and_then(|()| rustix::process::pivot_root(".", "."))
        .and_then(|()| rustix::mount::unmount(".", UnmountFlags::DETACH))
        .and_then(|()| rustix::process::chdir("/"))
        .blame_node("change the root folder")?;

    system.create()?;
    accounts::add_user(&spec.root, uid, gid).blame_task("add its user to /etc/passwd")?;
    spec.root.devices.create_files()?;
    binds.iter().try_for_each(Bind::create_mount_point)?;
    let folder = &spec.process.working_directory;
    let action = format!("create the working directory {}", folder.display());
    if !folder.exists() {
        mount_point::create_reachable(folder, true)
            .and_then(|()| chown(folder, owner.map(|_| uid), owner.map(|_| gid)))
            .blame_task(&action)?;
    }

    system.attach_kernel_folders(uid == 0)?;
    binds.into_iter().try_for_each(|bind| bind.attach(owner))?;
    // A mount may have hidden the folder that was created above.
    if !folder.exists() {
        let created = with_rights_of(owner, || mount_point::create(folder, true));
        created.blame_node(&action)?.blame_task(&action)?;
    }
    rustix::process::umask(umask);
    Ok(())
}
