//! The machine's processes, as `/proc` shows them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::LazyLock;

use heddle_api::ContainerId;
use rustix::process::{Signal, WaitId, WaitIdOptions};

use crate::counters;

pub type Pid = i32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub session: Pid,
    /// All of its threads have ended.
    pub zombie: bool,
    /// Its main thread has ended, and others go on.
    headless: bool,
    pub threads: u64,
    /// With that of the children that it has waited for.
    cpu_ticks: u64,
    /// Since the machine started.
    pub start_ticks: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &text(pid, "stat"))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The name comes before these, in parentheses, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (main_has_ended, threads) = (*fields.first()? == "Z", fields.get(17)?.parse().ok()?);
        Some(Self {
            pid,
            zombie: main_has_ended && threads <= 1,
            headless: main_has_ended && threads > 1,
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

    /// The memory that it has touched and that no file backs, shared or not.
    pub fn anonymous_bytes(&self) -> u64 {
        counters::sum(&text(self.live_thread(), "status"), &["RssAnon", "RssShmem"]).unwrap_or(0)
            << 10
    }

    /// The same, with each shared page divided among its sharers, if the kernel will tell.
    pub fn share_of_anonymous_bytes(&self) -> u64 {
        let kilobytes =
            counters::sum(&text(self.live_thread(), "smaps_rollup"), &["Pss_Anon", "Pss_Shmem"]);
        kilobytes.map_or_else(|| self.anonymous_bytes(), |kilobytes| kilobytes << 10)
    }

    /// From the environment that it started with.
    pub fn variable(&self, name: &str) -> Option<Vec<u8>> {
        let environment = fs::read(format!("/proc/{}/environ", self.live_thread())).ok()?;
        let mut variables = environment.split(|&byte| byte == 0);
        variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(Vec::from)
    }

    /// The containers that its cgroups are named after.
    pub fn cgroups(&self) -> Vec<ContainerId> {
        let paths = text(self.live_thread(), "cgroup");
        paths.split(['/', '\n']).filter_map(|name| name.parse().ok()).collect()
    }

    /// A thread that has ended shows no memory. Every thread has an unlisted folder in `/proc`.
    fn live_thread(&self) -> Pid {
        let other = || ids_in(&format!("/proc/{}/task", self.pid)).find(|&id| id != self.pid);
        self.headless.then(other).flatten().unwrap_or(self.pid)
    }

    /// Does nothing if the id has gone to another process since this one was read.
    pub fn signal(&self, signal: Signal) {
        if Self::read(self.pid).is_some_and(|now| now.start_ticks == self.start_ticks) {
            send(self.pid, signal);
        }
    }
}

/// Every process, read when it is first asked for.
#[derive(Default)]
pub struct Table(OnceCell<Rows>);

struct Rows {
    by_pid: BTreeMap<Pid, Process>,
    /// Parent and child.
    links: BTreeSet<(Pid, Pid)>,
}

impl Table {
    fn rows(&self) -> &Rows {
        self.0.get_or_init(|| {
            let by_pid: BTreeMap<_, _> =
                all_pids().filter_map(|pid| Some((pid, Process::read(pid)?))).collect();
            let links = by_pid.values().map(|process| (process.parent, process.pid)).collect();
            Rows { by_pid, links }
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Process> {
        self.rows().by_pid.values().copied()
    }

    /// Parents come before their children.
    pub fn descendants(&self, root: Pid) -> Vec<Process> {
        let Rows { by_pid, links } = self.rows();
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

    /// `roots` and their descendants.
    pub fn trees(&self, roots: &BTreeSet<Pid>) -> Vec<Process> {
        let roots = roots.iter().filter_map(|root| self.rows().by_pid.get(root));
        roots.flat_map(|&root| [root].into_iter().chain(self.descendants(root.pid))).collect()
    }

    pub fn signal_trees(&self, roots: &BTreeSet<Pid>, signals: &[Signal]) {
        for process in self.trees(roots) {
            signals.iter().for_each(|&signal| process.signal(signal));
        }
    }
}

/// A child that has ended. Its usage includes that of the children that it waited for.
pub struct Reaped {
    pub pid: Pid,
    pub status: ExitStatus,
    pub cpu_ms: u64,
    pub resident_bytes_peak: u64,
}

#[expect(unsafe_code, reason = "only wait4 tells a child's usage, and rustix does not have it")]
pub fn reap() -> Option<Reaped> {
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and both pointers are to live values of the right types.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let ms = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    (pid > 0).then(|| Reaped {
        pid,
        status: ExitStatus::from_raw(status),
        cpu_ms: ms(usage.ru_utime) + ms(usage.ru_stime),
        resident_bytes_peak: (usage.ru_maxrss as u64) << 10,
    })
}

/// The caller must know that the id is still that of the process it means, as with a child that it
/// has not reaped.
pub fn send(pid: Pid, signal: Signal) {
    if let Some(pid) = rustix::process::Pid::from_raw(pid) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// As with [`send`], the caller must know whose id it is.
pub fn kill_group(pid: Pid) {
    if let Some(pid) = rustix::process::Pid::from_raw(pid) {
        let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    }
}

/// This process's children, among the ids that `consider` lets through.
///
/// It runs at every exit. Not every kernel lists them, and then it is asked about each process.
pub fn own_children(consider: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if rustix::process::waitid(WaitId::All, look).is_err() {
        return Vec::new();
    }
    // Orphans go to the main thread. Only reaping takes one off the list, so none can be skipped.
    if let Ok(list) = fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()))
    {
        let listed = list.split_whitespace().filter_map(|pid| pid.parse().ok());
        return listed.filter(|&pid| consider(pid)).collect();
    }
    let is_child = |pid| rustix::process::waitid(WaitId::Pid(pid), look).is_ok();
    let ours =
        |&pid: &Pid| consider(pid) && rustix::process::Pid::from_raw(pid).is_some_and(is_child);
    all_pids().filter(ours).collect()
}

/// The time, as [`Process::start_ticks`] has it.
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

/// Empty if the process has gone.
fn text(pid: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

fn all_pids() -> impl Iterator<Item = Pid> {
    ids_in("/proc")
}

fn ids_in(folder: &str) -> impl Iterator<Item = Pid> + use<> {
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
            zombie: false,
            headless: false,
            threads: 9,
            cpu_ticks: 10,
            start_ticks: 4242,
        };
        assert_eq!(Process::parse(7, stat), Some(expected));
    }
}
