//! What every program expects to find: `/proc`, `/sys`, `/dev`, `/tmp` and the network's files.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::mount::MountFlags;

use super::mount_point;
use super::tree::MountTree;
use crate::failure::{Blame, Result};

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
const NETWORK_FILES: [&str; 3] = ["/etc/resolv.conf", "/etc/hosts", "/etc/hostname"];
/// The parts of `/proc` through which uid 0 could change the node without any capability.
const KERNEL_CONTROLS: [&str; 8] =
    ["acpi", "asound", "bus", "fs", "irq", "scsi", "sys", "sysrq-trigger"];

pub struct SystemFiles {
    proc: MountTree,
    sys: MountTree,
    devices: Vec<(&'static str, MountTree)>,
    network_files: Vec<(&'static str, Vec<u8>)>,
}

impl SystemFiles {
    /// Must be called before the root changes. In a user namespace, the kernel allows a new `/proc`
    /// only while the node's own is in sight.
    pub fn open() -> Result<Self> {
        let device = |path| {
            let tree = MountTree::of_path(Path::new(path));
            Ok((path, tree.blame_node(format!("mount {path}"))?))
        };
        // Runtimes such as Java's read their cgroup's limits from `/sys`, and CUDA its devices.
        let sys = MountTree::of_path(Path::new("/sys")).and_then(MountTree::read_only);
        Ok(Self {
            proc: MountTree::new_proc().blame_node("mount /proc")?,
            sys: sys.blame_node("mount /sys read-only, which needs Linux 5.12")?,
            devices: DEVICES.into_iter().map(device).collect::<Result<_>>()?,
            network_files: Vec::from_iter(
                NETWORK_FILES.into_iter().filter_map(|path| Some((path, fs::read(path).ok()?))),
            ),
        })
    }

    /// Creates all that is private to the task.
    pub fn create(&self) -> Result<()> {
        for path in ["/proc", "/sys", "/dev"].map(Path::new) {
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let created = mount_point::clear(path).and_then(|()| fs::create_dir(path));
                created.blame_task(format!("create {} in the image", path.display()))?;
            }
        }
        // The task's `/tmp` is on the disk, so that it does not count as the task's memory.
        mount_point::create(Path::new("/tmp"), true)
            .and_then(|()| fs::set_permissions("/tmp", Permissions::from_mode(0o1777)))
            .blame_task("create /tmp in the image")?;
        for (path, content) in &self.network_files {
            let written =
                mount_point::clear(Path::new(path)).and_then(|()| fs::write(path, content));
            written.blame_task(format!("write {path} in the image"))?;
        }
        self.create_dev().blame_node("create /dev")
    }

    pub fn attach_kernel_folders(&self, is_root: bool) -> Result<()> {
        self.sys.attach("/sys").blame_node("mount /sys")?;
        self.proc.attach("/proc").blame_node("mount /proc")?;
        let controls = KERNEL_CONTROLS.iter().map(|name| Path::new("/proc").join(name));
        for path in controls.filter(|path| is_root && path.exists()) {
            let tree = MountTree::of_path(&path).and_then(MountTree::read_only);
            tree.and_then(|it| it.attach(&path))
                .blame_node(format!("protect {}", path.display()))?;
        }
        Ok(())
    }

    fn create_dev(&self) -> io::Result<()> {
        let mount = |kind, path, options: &std::ffi::CStr| {
            rustix::mount::mount(kind, path, kind, MountFlags::NOSUID, options)
        };
        mount("tmpfs", "/dev", c"mode=755,size=64m")?;
        ["/dev/pts", "/dev/shm"].into_iter().try_for_each(fs::create_dir)?;
        mount("devpts", "/dev/pts", c"newinstance,ptmxmode=666,mode=620")?;
        // Shared memory counts against the task's memory limit, and so needs no limit of its own.
        mount("tmpfs", "/dev/shm", c"mode=1777")?;
        DEVICE_LINKS.into_iter().try_for_each(|(path, target)| symlink(target, path))?;
        // A user namespace cannot create devices, so the node's are mounted on empty files.
        self.devices.iter().try_for_each(|(path, tree)| {
            fs::File::create_new(path)?;
            tree.attach(path)
        })
    }
}
