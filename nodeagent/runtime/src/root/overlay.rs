//! Mounting an image's layers, below a folder that takes the task's writes.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use heddle_files::Account;
use rustix::mount::MountFlags;

use super::IdMapping;
use super::tree::MountTree;
use crate::failure::{Blame, Result};
use crate::sys::MountChange;

/// Mounts the overlay, and returns its path. Changes the working directory.
pub fn mount(
    scratch: &Path,
    layers: &[PathBuf],
    mapping: Option<&IdMapping>,
    owner: Option<&Account>,
) -> Result<PathBuf> {
    let create_folders = || {
        std::env::set_current_dir(scratch)?;
        ["upper", "work", "mounts"].into_iter().try_for_each(fs::create_dir)?;
        // The overlay's top folder has the owner and the mode of this one.
        chown("upper", owner.map(|it| it.uid), owner.map(|it| it.gid))
    };
    create_folders().blame_node(format!("create folders in {}", scratch.display()))?;
    // Before Linux 5.19, and on some file systems, a layer's owners cannot be mapped.
    if mapping.is_none() || try_mount(layers, mapping).is_err() {
        try_mount(layers, None).blame_node(format!(
            "mount an overlay in {}, which must be on a local file system such as ext4 or XFS",
            scratch.display()
        ))?;
    }
    Ok(scratch.join("mounts/root"))
}

fn try_mount(layers: &[PathBuf], mapping: Option<&IdMapping>) -> io::Result<()> {
    rustix::mount::mount("tmpfs", "mounts", "tmpfs", MountFlags::empty(), c"mode=700")?;
    fs::create_dir("mounts/root")?;
    // All options must fit in one page, and have no way to quote every path. So each layer is
    // mounted under a short name first. An image without layers gets one that is empty.
    let names = Vec::from_iter((0..layers.len().max(1)).map(|index| format!("mounts/{index}")));
    names.iter().try_for_each(fs::create_dir)?;
    for (layer, name) in layers.iter().rev().zip(&names) {
        let tree = MountTree::of_path(layer)?;
        mapping.map_or(Ok(()), |it| tree.change(MountChange::MapIds(it.namespace())))?;
        tree.attach(name)?;
    }
    // With `userxattr`, root and other users read the same format of layer. Without `volatile`,
    // the end of every task would sync the whole disk, for files that are about to be removed.
    let options =
        format!("lowerdir={},upperdir=upper,workdir=work,userxattr,volatile", names.join(":"));
    let (options, flags) = (CString::new(options)?, MountFlags::NOSUID | MountFlags::NODEV);
    Ok(rustix::mount::mount("overlay", "mounts/root", "overlay", flags, options.as_c_str())?)
}
