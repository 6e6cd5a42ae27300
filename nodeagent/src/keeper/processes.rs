//! The machine's processes, as `/proc` shows them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::LazyLock;

use heddle_api::ContainerId;
use rustix::process::{Signal, WaitId, WaitIdOptions};

use super::spawners;
use crate::counters;

pub type Pid = i32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub session: Pid,
    /// True if all of the process's threads have ended.
    pub is_zombie: bool,
    /// True if the main thread has ended while other threads still run.
    has_only_secondary_threads: bool,
    pub threads: u64,
    /// CPU time, including that of the children that the process has waited for.
    cpu_ticks: u64,
    /// The process's start time, in clock ticks since boot.
    pub start_ticks: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &read_proc_file(pid, "stat"))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The process's name comes before these fields, in parentheses, and may contain anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (main_has_ended, threads) = (*fields.first()? == "Z", fields.get(17)?.parse().ok()?);
        Some(Self {
            pid,
            is_zombie: main_has_ended && threads <= 1,
            has_only_secondary_threads: main_has_ended && threads > 1,
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            threads,
            cpu_ticks: fields.get(11..15)?.iter().filter_map(|it| it.parse::<u64>().ok()).sum(),
            start_ticks: fields.get(19)?.parse().ok()?,
        })
    }

    pub fn cpu_ms(&self) -> u64 {
        self.cpu_ticks * 1000 / rustix::param::clock_ticks_per_second()
    }

    /// Returns the resident memory that no file backs, shared or not.
    pub fn anonymous_bytes(&self) -> u64 {
        counters::sum(&read_proc_file(self.live_thread(), "status"), &["RssAnon", "RssShmem"])
            .unwrap_or(0)
            << 10
    }

    /// Like [`Self::anonymous_bytes`], but divides each shared page among the processes that share
    /// it, if the kernel reports that.
    pub fn proportional_anonymous_bytes(&self) -> u64 {
        let kilobytes = counters::sum(
            &read_proc_file(self.live_thread(), "smaps_rollup"),
            &["Pss_Anon", "Pss_Shmem"],
        );
        kilobytes.map_or_else(|| self.anonymous_bytes(), |kilobytes| kilobytes << 10)
    }

    /// Reads a variable from the environment that the process started with.
    pub fn environment_variable(&self, name: &str) -> Option<Vec<u8>> {
        let environment = fs::read(format!("/proc/{}/environ", self.live_thread())).ok()?;
        let mut variables = environment.split(|&byte| byte == 0);
        variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(Vec::from)
    }

    /// Returns the container ids that appear in the process's cgroup paths.
    pub fn cgroup_container_ids(&self) -> Vec<ContainerId> {
        let paths = read_proc_file(self.live_thread(), "cgroup");
        paths.split(['/', '\n']).filter_map(|name| name.parse().ok()).collect()
    }

    /// Returns the id under which to read `/proc`. An ended main thread shows no memory, so another
    /// thread's is used then. Every thread has an unlisted folder in `/proc`.
    fn live_thread(&self) -> Pid {
        let other =
            || list_numeric_entries(&format!("/proc/{}/task", self.pid)).find(|&id| id != self.pid);
        self.has_only_secondary_threads.then(other).flatten().unwrap_or(self.pid)
    }

    /// Sends `signal`, unless the pid has been reused since this process was read.
    pub fn signal(&self, signal: Signal) {
        if Self::read(self.pid).is_some_and(|now| now.start_ticks == self.start_ticks) {
            send_signal(self.pid, signal);
        }
    }
}

/// A snapshot of all processes, which is read on first use.
#[derive(Default)]
pub struct HostProcessTable(OnceCell<ProcessSnapshot>);

struct ProcessSnapshot {
    by_pid: BTreeMap<Pid, Process>,
    /// Pairs of a parent's pid and a child's.
    parent_child_pairs: BTreeSet<(Pid, Pid)>,
}

impl HostProcessTable {
    fn snapshot(&self) -> &ProcessSnapshot {
        self.0.get_or_init(|| {
            let by_pid: BTreeMap<_, _> =
                all_pids().filter_map(|pid| Some((pid, Process::read(pid)?))).collect();
            let links = by_pid.values().map(|process| (process.parent, process.pid)).collect();
            ProcessSnapshot { by_pid, parent_child_pairs: links }
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Process> {
        self.snapshot().by_pid.values().copied()
    }

    /// Returns the descendants of `root`, parents before their children.
    pub fn descendants(&self, root: Pid) -> Vec<Process> {
        let ProcessSnapshot { by_pid, parent_child_pairs: links } = self.snapshot();
        let mut found = vec![root];
        let mut next = 0;
        // The table is not read in one instant, so a reused id could make a loop.
        while next < found.len() && found.len() <= by_pid.len() {
            let children = links.range((found[next], 0)..=(found[next], Pid::MAX));
            found.extend(children.map(|&(_, child)| child));
            next += 1;
        }
        found[1..].iter().map(|pid| by_pid[pid]).collect()
    }

    /// Returns `roots` and their descendants.
    pub fn with_descendants(&self, roots: &BTreeSet<Pid>) -> Vec<Process> {
        let roots = roots.iter().filter_map(|root| self.snapshot().by_pid.get(root));
        roots.flat_map(|&root| [root].into_iter().chain(self.descendants(root.pid))).collect()
    }

    pub fn signal_trees(&self, roots: &BTreeSet<Pid>, signals: &[Signal]) {
        for process in self.with_descendants(roots) {
            signals.iter().for_each(|&signal| process.signal(signal));
        }
    }
}

/// A child that has ended. The usage includes that of the children that it waited for.
pub struct ReapedChild {
    pub pid: Pid,
    pub status: ExitStatus,
    pub cpu_ms: u64,
    pub resident_bytes_peak: u64,
}

#[expect(unsafe_code, reason = "rustix has no getrusage")]
pub fn keeper_resident_bytes_peak() -> u64 {
    // SAFETY: `rusage` is plain numbers, and the pointer is to a live one.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    (usage.ru_maxrss as u64) << 10
}

#[expect(unsafe_code, reason = "only wait4 tells a child's usage, and rustix does not have it")]
pub fn reap() -> Option<ReapedChild> {
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and both pointers are to live values of the right types.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let ms = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    (pid > 0).then(|| ReapedChild {
        pid,
        status: ExitStatus::from_raw(status),
        cpu_ms: ms(usage.ru_utime) + ms(usage.ru_stime),
        resident_bytes_peak: (usage.ru_maxrss as u64) << 10,
    })
}

/// Sends `signal` to `pid`. The caller must know that the pid has not been reused, as is true of a
/// child that it has not reaped.
pub fn send_signal(pid: Pid, signal: Signal) {
    if let Some(pid) = rustix::process::Pid::from_raw(pid) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// Signals a process group. As with [`send_signal`], the caller must know that the id is not reused.
pub fn signal_group(pid: Pid, signal: Signal) {
    if let Some(pid) = rustix::process::Pid::from_raw(pid) {
        let _ = rustix::process::kill_process_group(pid, signal);
    }
}

/// Returns this process's children whose pids pass `consider`.
///
/// This runs at every exit. On a kernel that does not list children, each process is tested.
pub fn own_children(consider: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if rustix::process::waitid(WaitId::All, options).is_err() {
        return Vec::new();
    }
    // Orphans go to the main thread, and what a child creates with `CLONE_PARENT` to that child's
    // spawner. Only reaping takes a child off its list, so the read cannot skip one.
    let read = |thread| fs::read_to_string(format!("/proc/self/task/{thread}/children"));
    if let Ok(mut list) = read(std::process::id() as Pid) {
        list.extend(spawners::thread_ids().into_iter().filter_map(|thread| read(thread).ok()));
        let listed = list.split_whitespace().filter_map(|pid| pid.parse().ok());
        return listed.filter(|&pid| consider(pid)).collect();
    }
    let is_child = |pid| rustix::process::waitid(WaitId::Pid(pid), options).is_ok();
    let ours =
        |&pid: &Pid| consider(pid) && rustix::process::Pid::from_raw(pid).is_some_and(is_child);
    all_pids().filter(ours).collect()
}

/// Returns the current time in the unit of [`Process::start_ticks`].
pub fn ticks_now() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let per_second = rustix::param::clock_ticks_per_second();
    now.tv_sec as u64 * per_second + now.tv_nsec as u64 * per_second / 1_000_000_000
}

pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    ID.trim()
}

/// Returns an empty string if the process has gone.
fn read_proc_file(pid: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

fn all_pids() -> impl Iterator<Item = Pid> {
    list_numeric_entries("/proc")
}

fn list_numeric_entries(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        let stat = "7 (a) S 1 1 1 (b) R 5 6 8 0 -1 0 0 0 0 0 1 2 3 4 20 0 9 0 4242 0 0";
        let expected = Process {
            pid: 7,
            parent: 5,
            session: 8,
            is_zombie: false,
            has_only_secondary_threads: false,
            threads: 9,
            cpu_ticks: 10,
            start_ticks: 4242,
        };
        assert_eq!(Process::parse(7, stat), Some(expected));
    }
}
