//! A mount namespace for a container whose account needs one. The node's mounts stay visible in it.

#![expect(
    unsafe_code,
    reason = "unsharing is unsafe in general, as it can split a table of descriptors"
)]

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Mode;
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::thread::UnshareFlags;

use super::protocol::MountSpec;
use crate::folders::ContainerFolder;

/// The mounts to make. All paths are built before the child is created, since it may not allocate.
pub struct MountNamespace {
    /// Bind mounts, as pairs of the container's copy and the node's file that it covers.
    bind_mounts: Vec<[CString; 2]>,
    /// Each folder from the one that the account may not traverse down to the data directory.
    path_to_data_directory: Vec<CString>,
}

/// True if this process may create a mount namespace. Even root may not, as inside a container.
pub fn can_create_namespace() -> bool {
    std::thread::spawn(unshare).join().is_ok_and(|outcome| outcome.is_ok())
}

fn unshare() -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(rustix::mount::mount_change(
        c"/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?)
}

impl MountNamespace {
    pub fn new(mounts: &MountSpec, folder: &ContainerFolder) -> io::Result<Self> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let (mut files, mut passage) = (Vec::new(), Vec::new());
        for (original, copy) in
            folder.account_files().into_iter().filter(|_| mounts.has_account_files)
        {
            files.push([text(&copy)?, text(original)?]);
        }
        if let Some(closed) = &mounts.closed_folder {
            let parts = folder.data_directory().ancestors().take_while(|it| it.starts_with(closed));
            passage = parts.map(text).collect::<Result<_, _>>()?;
            passage.reverse();
        }
        Ok(Self { bind_mounts: files, path_to_data_directory: passage })
    }

    pub fn enter(&self) -> io::Result<()> {
        unshare()?;
        for [copy, original] in &self.bind_mounts {
            rustix::mount::mount_bind(copy.as_c_str(), original.as_c_str())?;
        }
        // Cover the closed folder with an empty one, and mount only the data directory back into
        // it. The account could reach nothing else in there anyway.
        if let [closed, inner @ ..] = &self.path_to_data_directory[..]
            && let Some(data_directory) = inner.last()
        {
            rustix::process::chdir(data_directory.as_c_str())?;
            let options: &CStr = c"mode=711";
            rustix::mount::mount(
                c"tmpfs",
                closed.as_c_str(),
                c"tmpfs",
                MountFlags::empty(),
                options,
            )?;
            for folder in inner {
                rustix::fs::mkdir(folder.as_c_str(), Mode::RWXU)?;
                rustix::fs::chmod(folder.as_c_str(), Mode::from_raw_mode(0o711))?;
            }
            rustix::mount::mount_bind_recursive(c".", data_directory.as_c_str())?;
        }
        Ok(())
    }
}
