//! Control groups, in both of the kernel's versions.
//!
//! An agent has one subtree, which holds a cgroup for each container. The agent chooses where the
//! subtree goes ([`choose_subtree`]), and the keeper creates and removes the cgroups.

mod hierarchy;
mod v1;
mod v2;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use heddle_api::Isolation;
pub use hierarchy::{choose_subtree, own_memory_limit_mb};
use serde::{Deserialize, Serialize};

use crate::eventfd::EventFd;

/// The period of a hard CPU cap. Each vcore may use this much CPU time in each period.
const CPU_PERIOD_MICROS: u64 = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cgroup {
    V1(v1::ControllerFolders),
    V2(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_mb: u64,
    pub vcores: u64,
    /// True if `vcores` is a hard cap, which applies even while CPUs are idle.
    pub cpu_cap: bool,
    /// The limit on processes and threads together.
    pub processes: u64,
}

#[derive(Debug, Default)]
pub struct UsageSample {
    /// Memory in use, without the page cache, which the kernel reclaims when it has to.
    pub memory_bytes: u64,
    pub cpu_ms: u64,
    pub processes: u64,
}

/// A resource that ran out for a container.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exhaustion {
    Memory {
        used_bytes: u64,
    },
    Processes {
        count: u64,
    },
    /// The machine ran out of memory, and the kernel killed a process of a container that was
    /// within its own limit.
    MachineMemory,
}

impl Cgroup {
    pub fn isolation(&self) -> Isolation {
        match self {
            Self::V1(_) => Isolation::CgroupV1,
            Self::V2(_) => Isolation::CgroupV2,
        }
    }

    pub fn child(&self, name: impl ToString) -> Self {
        let join = |folder: &Path| folder.join(name.to_string());
        match self {
            Self::V1(folders) => Self::V1(folders.map(join)),
            Self::V2(folder) => Self::V2(join(folder)),
        }
    }

    pub fn parent(&self) -> Self {
        let up = |folder: &Path| folder.parent().unwrap_or(folder).to_owned();
        match self {
            Self::V1(folders) => Self::V1(folders.map(up)),
            Self::V2(folder) => Self::V2(up(folder)),
        }
    }

    /// Creates this cgroup as a parent, which holds other cgroups and no processes.
    pub fn create_subtree(&self) -> io::Result<()> {
        self.create_folders()?;
        match self {
            Self::V1(folders) => folders.allow_oom_kills(),
            Self::V2(folder) => v2::enable_subtree_controllers(folder),
        }
    }

    /// Creates this cgroup, and opens it for joining.
    pub fn create(&self, limits: &Limits) -> io::Result<Vec<File>> {
        self.create_folders()?;
        match self {
            Self::V1(folders) => folders.set_limits(limits)?,
            Self::V2(folder) => v2::set_limits(folder, limits)?,
        }
        write(self.pids_folder(), "pids.max", limits.processes)?;
        self.open_for_joining()
    }

    /// Gives an ended container's cgroup the name of `successor`, with the same limits and fresh counters,
    /// and opens it for joining. That costs far less than removing four cgroups and creating four.
    /// Fails unless the container has left next to nothing, and always for version 2, which cannot rename.
    pub fn pass_to(&self, successor: &Self, limits: &Limits) -> io::Result<Vec<File>> {
        let Self::V1(folders) = self else { return Err(io::ErrorKind::Unsupported.into()) };
        folders.reset_if_empty(limits)?;
        let renames = BTreeSet::from_iter(self.each_folder().zip(successor.each_folder()));
        renames.into_iter().try_for_each(|(old, new)| fs::rename(old, new))?;
        successor.open_for_joining()
    }

    /// Opens the files to which a process writes "0" to join this cgroup.
    pub fn open_for_joining(&self) -> io::Result<Vec<File>> {
        let join_file = match self {
            // Moving a whole process takes a lock that stops every fork on the machine, and can
            // take many milliseconds to get. A thread that moves itself through `tasks` does not
            // take that lock.
            Self::V1(_) => "tasks",
            Self::V2(_) => "cgroup.procs",
        };
        self.folders().into_iter().map(|folder| open_for_writing(&folder.join(join_file))).collect()
    }

    pub fn sample_usage(&self) -> UsageSample {
        let (memory_bytes, cpu_ms) = match self {
            Self::V1(folders) => (folders.memory_bytes(), folders.cpu_ms()),
            Self::V2(folder) => (v2::memory_bytes(folder), v2::cpu_ms(folder)),
        };
        let processes = read_number(self.pids_folder(), "pids.current").unwrap_or(0);
        UsageSample { memory_bytes, cpu_ms, processes }
    }

    /// Returns the peak including the page cache. Older kernels do not record it for version 2.
    pub fn memory_bytes_peak(&self) -> Option<u64> {
        match self {
            Self::V1(folders) => read_number(&folders.memory, "memory.max_usage_in_bytes"),
            Self::V2(folder) => read_number(folder, "memory.peak"),
        }
    }

    /// Returns the memory in use, including the page cache.
    pub fn memory_bytes_charged(&self) -> Option<u64> {
        match self {
            Self::V1(folders) => folders.memory_bytes_charged(),
            Self::V2(folder) => read_number(folder, "memory.current"),
        }
    }

    /// Starts counting this cgroup's out-of-memory events. Returns `None` for version 2, where the
    /// kernel keeps the count itself.
    pub fn register_oom_counter(&self) -> Option<EventFd> {
        match self {
            Self::V1(folders) => folders.register_oom_counter().ok(),
            Self::V2(_) => None,
        }
    }

    pub fn exhaustion(&self, limits: &Limits, ooms: Option<&EventFd>) -> Option<Exhaustion> {
        let memory = match self {
            Self::V1(folders) => folders.memory_exhaustion(limits, ooms),
            Self::V2(folder) => v2::memory_exhaustion(folder, limits),
        };
        memory.or_else(|| {
            let refused = sum_counters(self.pids_folder(), "pids.events", &["max"]) > 0;
            // Without the peak, a fork that a limit further up refused looks the same.
            let count = refused.then(|| read_number(self.pids_folder(), "pids.peak"))?;
            let count = count.unwrap_or(limits.processes);
            (count >= limits.processes).then_some(Exhaustion::Processes { count })
        })
    }

    /// Prevents further forks in this cgroup, so that killing its processes can catch up.
    pub fn forbid_forks(&self) {
        let _ = write(self.pids_folder(), "pids.max", 0);
    }

    pub fn members(&self) -> Vec<i32> {
        read_text(self.pids_folder(), "cgroup.procs")
            .lines()
            .filter_map(|pid| pid.parse().ok())
            .collect()
    }

    /// Removes this cgroup and those below it, and returns true if it is gone. A cgroup that still
    /// has a process cannot be removed.
    pub fn remove(&self) -> bool {
        self.folders().into_iter().filter(|folder| !remove_folder(folder)).count() == 0
    }

    fn create_folders(&self) -> io::Result<()> {
        self.folders().into_iter().try_for_each(|folder| match fs::create_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => created.map_err(|error| path_error("create", folder, error)),
        })
    }

    /// Controllers that are mounted together share a folder.
    fn folders(&self) -> BTreeSet<&Path> {
        self.each_folder().collect()
    }

    fn each_folder(&self) -> impl Iterator<Item = &Path> {
        match self {
            Self::V1(folders) => folders.all().to_vec().into_iter(),
            Self::V2(folder) => vec![folder.as_path()].into_iter(),
        }
    }

    fn pids_folder(&self) -> &Path {
        match self {
            Self::V1(folders) => &folders.pids,
            Self::V2(folder) => folder,
        }
    }
}

fn remove_folder(folder: &Path) -> bool {
    let remove =
        || fs::remove_dir(folder).err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound);
    remove() || {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut inner = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        inner.all(|entry| remove_folder(&entry.path())) && remove()
    }
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path).map_err(|error| path_error("open", path, error))
}

fn write(folder: &Path, name: &str, value: impl ToString) -> io::Result<()> {
    let (path, value) = (folder.join(name), value.to_string());
    let written = open_for_writing(&path)?.write_all(value.as_bytes());
    written.map_err(|error| path_error(&format!("write {value:?} to"), &path, error))
}

/// Writes a setting that not every kernel has. Returns false if this kernel lacks it.
fn write_if_supported(folder: &Path, name: &str, value: impl ToString) -> io::Result<bool> {
    match write(folder, name, value) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        written => written.map(|()| true),
    }
}

fn read_text(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}

fn read_number(folder: &Path, name: &str) -> Option<u64> {
    read_text(folder, name).trim().parse().ok()
}

fn sum_counters(folder: &Path, name: &str, keys: &[&str]) -> u64 {
    crate::counters::sum(&read_text(folder, name), keys).unwrap_or(0)
}

fn path_error(action: &str, path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}
