//! The machine's processes, as `/proc` shows them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::LazyLock;

use heddle_api::ContainerId;
use rustix::process::{Signal, WaitId, WaitIdOptions};

pub type Pid = i32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub session: Pid,
    pub zombie: bool,
    /// Since the machine started.
    pub start_ticks: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The name comes before these, in parentheses, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            pid,
            zombie: *fields.first()? == "Z",
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            start_ticks: fields.get(19)?.parse().ok()?,
        })
    }

    /// Does nothing if the id has gone to another process since this one was read.
    pub fn signal(&self, signal: Signal) {
        if Self::read(self.pid).is_some_and(|now| now.start_ticks == self.start_ticks)
            && let Some(pid) = rustix::process::Pid::from_raw(self.pid)
        {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}

pub struct Table {
    by_pid: BTreeMap<Pid, Process>,
    /// Parent and child.
    links: BTreeSet<(Pid, Pid)>,
}

impl Table {
    pub fn read() -> Self {
        let by_pid: BTreeMap<_, _> =
            all_pids().filter_map(|pid| Some((pid, Process::read(pid)?))).collect();
        let links = by_pid.values().map(|process| (process.parent, process.pid)).collect();
        Self { by_pid, links }
    }

    /// Parents come before their children.
    pub fn descendants(&self, root: Pid) -> Vec<Process> {
        let mut found = vec![root];
        let mut next = 0;
        // The table is not read in one instant, so a reused id could make a loop.
        while next < found.len() && found.len() <= self.by_pid.len() {
            let children = self.links.range((found[next], 0)..=(found[next], Pid::MAX));
            found.extend(children.map(|&(_, child)| child));
            next += 1;
        }
        found[1..].iter().map(|pid| self.by_pid[pid]).collect()
    }

    pub fn signal_trees(&self, roots: &BTreeSet<Pid>, signals: &[Signal]) {
        for &root in roots {
            for process in self.by_pid.get(&root).into_iter().chain(&self.descendants(root)) {
                signals.iter().for_each(|&signal| process.signal(signal));
            }
        }
    }
}

/// This process's children, among the ids that `consider` lets through.
///
/// It runs at every exit, so it asks the kernel about each id rather than reading its file. Not
/// every kernel has `/proc/self/task/*/children`.
pub fn own_children(consider: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if rustix::process::waitid(WaitId::All, look).is_err() {
        return Vec::new();
    }
    let is_child = |pid| rustix::process::waitid(WaitId::Pid(pid), look).is_ok();
    let ours =
        |&pid: &Pid| consider(pid) && rustix::process::Pid::from_raw(pid).is_some_and(is_child);
    all_pids().filter(ours).collect()
}

/// The container that a process's environment says it is in.
pub fn container_of(pid: Pid) -> Option<ContainerId> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let id = variables.find_map(|variable| variable.strip_prefix(b"CONTAINER_ID="))?;
    str::from_utf8(id).ok()?.parse().ok()
}

pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    ID.trim()
}

fn all_pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        let stat = "7 (a) S 1 1 1 (b) R 5 6 8 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0 0";
        let expected = Process { pid: 7, parent: 5, session: 8, zombie: false, start_ticks: 4242 };
        assert_eq!(Process::parse(7, stat), Some(expected));
    }
}
