//! Cgroups version 1, in which each controller has a tree of its own.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    CPU_PERIOD_MICROS, Exhaustion, Limits, read_number, sum_counters, write, write_if_supported,
};
use crate::eventfd::EventFd;

/// The kernel's default `cpu.shares` for a new cgroup.
const SHARES_PER_VCORE: u64 = 1024;
const SHARES_MAX: u64 = 1 << 18;
/// The charge that is refused may be of several pages, so the peak can stay short of the limit.
const PEAK_SLACK_BYTES: u64 = 2 << 20;
/// A cgroup is used again only if at most 2 MiB, and at most 1/128 of its limit, are still charged to
/// it. That is mostly page cache, but files in `/dev/shm` would count against the next container.
const LEFTOVER_BYTES_MAX: u64 = 2 << 20;
const LEFTOVER_PARTS_OF_LIMIT: u64 = 128;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ControllerFolders {
    pub memory: PathBuf,
    pub cpu: PathBuf,
    pub cpuacct: PathBuf,
    pub pids: PathBuf,
}

impl ControllerFolders {
    pub fn all(&self) -> [&Path; 4] {
        [&self.memory, &self.cpu, &self.cpuacct, &self.pids]
    }

    pub fn map(&self, change: impl Fn(&Path) -> PathBuf) -> Self {
        let [memory, cpu, cpuacct, pids] = self.all().map(change);
        Self { memory, cpu, cpuacct, pids }
    }

    /// Enables the OOM killer. A new cgroup inherits this setting, and with the killer disabled a
    /// container that is out of memory would hang.
    pub fn allow_oom_kills(&self) -> io::Result<()> {
        write(&self.memory, "memory.oom_control", 0)
    }

    pub fn set_limits(&self, limits: &Limits) -> io::Result<()> {
        let (bytes, vcores) = (limits.memory_mb << 20, limits.vcores.max(1));
        write(&self.memory, "memory.limit_in_bytes", bytes)?;
        if !write_if_supported(&self.memory, "memory.memsw.limit_in_bytes", bytes)? {
            write(&self.memory, "memory.swappiness", 0)?;
        }
        if vcores > 1 {
            write(&self.cpu, "cpu.shares", SHARES_MAX.min(vcores * SHARES_PER_VCORE))?;
        }
        if !limits.cpu_cap {
            return Ok(());
        }
        match write(&self.cpu, "cpu.cfs_quota_us", vcores * CPU_PERIOD_MICROS) {
            // A cgroup further up has a tighter cap.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            written => written,
        }
    }

    /// Sets the peaks and the CPU time back to zero, unless processes or much memory are left.
    pub fn reset_if_empty(&self, limits: &Limits) -> io::Result<()> {
        let most = LEFTOVER_BYTES_MAX.min((limits.memory_mb << 20) / LEFTOVER_PARTS_OF_LIMIT);
        if read_number(&self.pids, "pids.current") != Some(0)
            || self.memory_bytes_charged().is_none_or(|left| left > most)
        {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        write(&self.memory, "memory.max_usage_in_bytes", 0)?;
        write_if_supported(&self.memory, "memory.memsw.max_usage_in_bytes", 0)?;
        write(&self.cpuacct, "cpuacct.usage", 0)
    }

    pub fn memory_bytes_charged(&self) -> Option<u64> {
        read_number(&self.memory, "memory.usage_in_bytes")
    }

    pub fn memory_bytes(&self) -> u64 {
        sum_counters(&self.memory, "memory.stat", &["total_rss", "total_shmem"])
    }

    pub fn cpu_ms(&self) -> u64 {
        read_number(&self.cpuacct, "cpuacct.usage").unwrap_or(0) / 1_000_000
    }

    pub fn register_oom_counter(&self) -> io::Result<EventFd> {
        let (ooms, control) =
            (EventFd::new()?, File::open(self.memory.join("memory.oom_control"))?);
        let request = format!("{} {}", ooms.as_raw_fd(), control.as_raw_fd());
        write(&self.memory, "cgroup.event_control", request).map(|()| ooms)
    }

    /// Classifies an OOM kill, if there was one. The page cache alone can bring the peak to the
    /// limit, so `ooms` must show an event too. The peak still matters, because `ooms` also counts
    /// the events of ancestor cgroups.
    pub fn memory_exhaustion(&self, limits: &Limits, ooms: Option<&EventFd>) -> Option<Exhaustion> {
        if sum_counters(&self.memory, "memory.oom_control", &["oom_kill"]) == 0 {
            return None;
        }
        let peaks = ["memory.max_usage_in_bytes", "memory.memsw.max_usage_in_bytes"];
        let used_bytes =
            peaks.into_iter().filter_map(|name| read_number(&self.memory, name)).max()?;
        let was_full = used_bytes + PEAK_SLACK_BYTES >= limits.memory_mb << 20;
        Some(match was_full && ooms.is_none_or(|ooms| ooms.value() > 0) {
            true => Exhaustion::Memory { used_bytes },
            false => Exhaustion::MachineMemory,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_with_a_full_page_cache_is_an_overrun_only_if_the_cgroup_itself_ran_out() {
        let directory = tempfile::tempdir().unwrap();
        let [memory, cpu, cpuacct, pids] = [(); 4].map(|()| directory.path().to_owned());
        let used_bytes: u64 = 64 << 20;
        std::fs::write(memory.join("memory.oom_control"), "oom_kill 1\n").unwrap();
        std::fs::write(memory.join("memory.max_usage_in_bytes"), used_bytes.to_string()).unwrap();
        let (folders, ooms) =
            (ControllerFolders { memory, cpu, cpuacct, pids }, EventFd::new().unwrap());
        let limits = Limits { memory_mb: 64, vcores: 1, cpu_cap: false, processes: 1 };
        let verdict = || folders.memory_exhaustion(&limits, Some(&ooms));

        assert_eq!(verdict(), Some(Exhaustion::MachineMemory));
        ooms.add(1);
        assert_eq!([verdict(), verdict()], [Some(Exhaustion::Memory { used_bytes }); 2]);
    }
}
