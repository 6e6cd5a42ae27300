//! The containers that the keeper has started, each until the last of its processes is gone.
//!
//! A container's first process is a subreaper, so whatever it starts stays below it, daemonized or
//! not. When it ends, what is left becomes the keeper's children, and is stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use heddle_api::agent::Exit;
use heddle_api::{ContainerId, ExitStatus};
use rustix::process::{Signal, WaitOptions, WaitStatus};
use tokio::time::Instant;

use super::output::Output;
use super::processes::{self, Pid, Process, Table};
use super::spawn::spawn;
use super::status;
use crate::folders::Folder;
use crate::{Instruction, Launch};

/// A process may fork between being listed and being killed, so killing is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
const ABANDON_GRACE: Duration = Duration::from_secs(2);

pub struct Containers {
    data_directory: PathBuf,
    running: BTreeMap<ContainerId, Container>,
    /// The keeper's own children. Their ids cannot be reused until it has reaped them.
    children: BTreeMap<Pid, ContainerId>,
    exits: Vec<Exit>,
}

struct Container {
    /// Also the id of its session.
    first: Pid,
    children: BTreeSet<Pid>,
    grace: Duration,
    /// Dropping them completes the logs.
    _outputs: [Output; 2],
    /// Set when the first process has ended.
    exit: Option<Exit>,
    stopping: Option<Stopping>,
}

struct Stopping {
    /// What to report in place of the process's own status.
    status: ExitStatus,
    terminate_at: Option<Instant>,
    kill_at: Instant,
}

impl Containers {
    pub fn new(data_directory: PathBuf) -> Self {
        Self { data_directory, running: BTreeMap::new(), children: BTreeMap::new(), exits: vec![] }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn take_exits(&mut self) -> Vec<Exit> {
        std::mem::take(&mut self.exits)
    }

    pub fn obey(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Start(launch) => self.start(&launch),
            Instruction::Adopt(id) if self.running.contains_key(&id) => {}
            Instruction::Adopt(id) => self.exits.push(status::recover(&self.folder(id), id)),
            Instruction::Stop { id, grace_ms } => {
                if let Some(container) = self.running.get_mut(&id) {
                    container.stop(ExitStatus::KILLED, grace_ms.map(Duration::from_millis));
                }
            }
        }
    }

    /// Stops everything, as lost, so that the tasks run again elsewhere.
    pub fn abandon_all(&mut self) {
        self.running.values_mut().for_each(|it| it.stop(ExitStatus::LOST, Some(ABANDON_GRACE)));
    }

    fn start(&mut self, launch: &Launch) {
        let (id, folder) = (launch.id, self.folder(launch.id));
        match spawn(launch, &folder) {
            Ok((first, outputs)) => {
                status::note_start(&folder, first);
                let (children, grace) =
                    ([first].into(), Duration::from_millis(launch.kill_grace_ms));
                self.running.insert(
                    id,
                    Container {
                        first,
                        children,
                        grace,
                        _outputs: outputs,
                        exit: None,
                        stopping: None,
                    },
                );
                self.children.insert(first, id);
            }
            Err(exit) => self.finish(exit),
        }
    }

    pub fn reap(&mut self) {
        let mut touched = BTreeSet::new();
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_pid();
            let Some(id) = self.children.remove(&pid) else { continue };
            let container = self.running.get_mut(&id).expect("it has a child");
            container.children.remove(&pid);
            if pid == container.first && container.exit.is_none() {
                container.on_first_ended(id, status);
            }
            touched.insert(id);
        }
        self.claim_strays(touched.first().copied());
        for id in touched {
            if self.running[&id].children.is_empty() {
                let exit = self.running.remove(&id).and_then(|container| container.exit);
                self.finish(exit.expect("its first process was among its children"));
            }
        }
    }

    /// A stray that has hidden where it came from goes to `fallback`. At worst that is the wrong
    /// one of two containers that are both being stopped.
    fn claim_strays(&mut self, fallback: Option<ContainerId>) {
        for pid in processes::own_children(|pid| !self.children.contains_key(&pid)) {
            let session = Process::read(pid).map(|process| process.session);
            let by_session = self.running.iter().find(|(_, it)| Some(it.first) == session);
            let named = || processes::container_of(pid).filter(|id| self.running.contains_key(id));
            if let Some(id) = by_session.map(|(&id, _)| id).or_else(named).or(fallback) {
                self.children.insert(pid, id);
                self.running.get_mut(&id).expect("it runs").children.insert(pid);
            }
        }
    }

    pub fn next_signal_at(&self) -> Option<Instant> {
        let stopping = self.running.values().filter_map(|container| container.stopping.as_ref());
        stopping.map(|stopping| stopping.terminate_at.unwrap_or(stopping.kill_at)).min()
    }

    pub fn send_due_signals(&mut self) {
        let (table, now) = (Table::read(), Instant::now());
        for Container { children, stopping, .. } in self.running.values_mut() {
            let Some(stopping) = stopping else { continue };
            if stopping.terminate_at.take().is_some() {
                // A stopped process would otherwise not get to handle its SIGTERM.
                table.signal_trees(children, &[Signal::TERM, Signal::CONT]);
            } else if stopping.kill_at <= now {
                table.signal_trees(children, &[Signal::KILL]);
                stopping.kill_at = now + KILL_INTERVAL;
            }
        }
    }

    fn finish(&mut self, exit: Exit) {
        status::note_exit(&self.folder(exit.id), &exit);
        self.exits.push(exit);
    }

    fn folder(&self, id: ContainerId) -> Folder {
        Folder::of(&self.data_directory, id)
    }
}

impl Container {
    fn stop(&mut self, status: ExitStatus, grace: Option<Duration>) {
        let now = Instant::now();
        let kill_at = now + grace.unwrap_or(self.grace);
        // A little later, so that one look at the process table serves a whole job's containers.
        let terminate_at = Some(now + Duration::from_millis(1));
        let stopping = self.stopping.get_or_insert(Stopping { status, terminate_at, kill_at });
        stopping.kill_at = stopping.kill_at.min(kill_at);
    }

    fn on_first_ended(&mut self, id: ContainerId, status: WaitStatus) {
        let (code, how) = match status.terminating_signal() {
            Some(signal) => (128 + signal, format!("ended by signal {signal}")),
            None => (status.exit_status().unwrap_or_default(), String::new()),
        };
        let exit = match &self.stopping {
            Some(Stopping { status, .. }) => {
                let how = if how.is_empty() { format!("exited with {code}") } else { how };
                let why = match *status {
                    ExitStatus::LOST => "as its node shut down",
                    _ => "on the leader's order",
                };
                Exit::new(id, *status, format!("stopped {why}, and {how}"))
            }
            None => Exit::new(id, ExitStatus(code), how),
        };
        if self.stopping.is_none() {
            self.stop(exit.status, None);
        }
        self.exit = Some(exit);
    }
}
