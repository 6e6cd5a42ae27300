//! The containers that the keeper has started.
//!
//! A container's first process is a subreaper, so every process that it starts stays below it,
//! daemonized or not. When the first process ends, the rest become the keeper's children, and are
//! stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use heddle_api::agent::{ExitReport, StopOrder};
use heddle_api::{ContainerId, ExitStatus, Usage};
use rustix::process::Signal;
use tokio::time::Instant;

use super::cgroups::OwnedCgroups;
use super::container::SupervisedContainer;
use super::disk::DiskUser;
use super::exec::{ExecEvent, Execs};
use super::lease::LeaseDeadline;
use super::processes::{self, HostProcessTable, Pid, Process};
use super::protocol::{KeeperRequest, SpawnSpec};
use super::{spawn, status};
use crate::folders::ContainerFolder;

const SHUTDOWN_STOP_ORDER: StopOrder = StopOrder { grace_ms: Some(2000), quiet: false };

pub struct ContainerSupervisor {
    data_directory: PathBuf,
    running: BTreeMap<ContainerId, SupervisedContainer>,
    /// The keeper's direct children. Their pids cannot be reused until the keeper has reaped them.
    children: BTreeMap<Pid, ContainerId>,
    /// Children that survived SIGKILL past their container's exit, and must not be assigned to
    /// another container.
    unkillable: BTreeSet<Pid>,
    cgroups: OwnedCgroups,
    execs: Execs,
    /// The sessions that clients' commands have led, in which those commands may have left processes.
    exec_sessions: BTreeMap<Pid, ContainerId>,
    exits: Vec<ExitReport>,
}

impl ContainerSupervisor {
    pub fn new(data_directory: PathBuf) -> Self {
        let (running, children, unkillable, cgroups, execs, exec_sessions, exits) =
            Default::default();
        Self { data_directory, running, children, unkillable, cgroups, execs, exec_sessions, exits }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn take_exits(&mut self) -> Vec<ExitReport> {
        self.exits.iter().for_each(|exit| self.execs.on_container_ended(exit));
        std::mem::take(&mut self.exits)
    }

    pub fn handle_request(&mut self, request: KeeperRequest) {
        match request {
            KeeperRequest::Start(spawn) if spawn.lease.is_some_and(LeaseDeadline::has_passed) => {
                self.fail_start(ExitReport::new(
                    spawn.id,
                    ExitStatus::LOST,
                    "its lease ran out before it had started",
                ));
            }
            KeeperRequest::Start(spawn) => self.start(&spawn),
            KeeperRequest::Adopt(id) | KeeperRequest::UnreadableStart(id)
                if self.running.contains_key(&id) => {}
            KeeperRequest::UnreadableStart(id) => {
                let why = "the node's keeper cannot read the order to start it";
                self.fail_start(ExitReport::new(id, ExitStatus::DISKS_FAILED, why));
            }
            KeeperRequest::Adopt(id) => {
                let exit = status::recover_exit(&self.folder(id), id, &mut self.cgroups);
                self.exits.push(exit);
            }
            KeeperRequest::Stop(id, order) => {
                self.running
                    .entry(id)
                    .and_modify(|it| it.stop_on_request(ExitStatus::KILLED, order));
            }
            KeeperRequest::Renew(id, deadline) => {
                self.running.entry(id).and_modify(|it| it.renew_lease(deadline));
            }
            KeeperRequest::Signal(id, signal) => {
                self.running
                    .entry(id)
                    .and_modify(|it| it.signal_first_process(to_unix_signal(signal)));
            }
        }
    }

    /// Stops every container and reports it as lost, so that the tasks run again elsewhere.
    pub fn stop_all_as_lost(&mut self) {
        self.running
            .values_mut()
            .for_each(|it| it.stop_on_request(ExitStatus::LOST, SHUTDOWN_STOP_ORDER));
    }

    pub fn handle_exec(&mut self, event: ExecEvent) {
        match event {
            ExecEvent::Requested(number, request, streams, replies) => {
                let (id, container) = (request.container, self.running.get(&request.container));
                if let Some(pid) =
                    self.execs.on_request(number, request, streams, replies, container)
                {
                    self.add_child(id, pid);
                    self.exec_sessions.insert(pid, id);
                }
            }
            ExecEvent::Closed(number) => {
                let abandoned =
                    self.execs.on_closed(number).and_then(|id| self.running.get_mut(&id));
                abandoned.into_iter().for_each(SupervisedContainer::on_client_gone);
            }
        }
    }

    fn add_child(&mut self, id: ContainerId, pid: Pid) {
        self.children.insert(pid, id);
        self.running.get_mut(&id).expect("it runs").children.insert(pid);
    }

    fn start(&mut self, spec: &SpawnSpec) {
        let (id, folder) = (spec.id, self.folder(spec.id));
        let client = spec.interactive.then(|| self.execs.take_attached(id)).flatten();
        if spec.interactive && client.is_none() {
            let why = "its client had gone before it started";
            return self.fail_start(ExitReport::new(id, ExitStatus::NOT_PREPARED, why));
        }

        match spawn::start(spec, &folder, &mut self.cgroups, client) {
            Ok(container) => {
                self.children.insert(container.first_pid, id);
                self.running.insert(id, container);
            }
            Err(exit) => self.fail_start(exit),
        }
    }

    fn fail_start(&mut self, exit: ExitReport) {
        status::record_failed_start(&self.folder(exit.id), &exit);
        self.exits.push(exit);
    }

    pub fn reap(&mut self) {
        let ended: Vec<_> = std::iter::from_fn(processes::reap).collect();
        // SIGCHLD often comes for a child that is reaped already, and orphans are slow to find.
        if ended.is_empty() {
            return;
        }
        let mut touched = BTreeSet::new();
        for process in ended {
            self.unkillable.remove(&process.pid);
            self.execs.on_reaped(&process);
            let Some(id) = self.children.remove(&process.pid) else { continue };
            self.running.get_mut(&id).expect("it has a child").on_reaped(&process);
            touched.insert(id);
        }
        self.assign_orphans(touched.first().copied());
        self.record_exits_of_finished(touched);
    }

    fn record_exits_of_finished(&mut self, ids: impl IntoIterator<Item = ContainerId>) {
        for id in ids {
            if self.running.get_mut(&id).is_some_and(SupervisedContainer::is_finished) {
                self.record_exit(id);
            }
        }
    }

    /// Returns the containers' disk users, or none if no container has a disk limit and the disk is
    /// not low.
    pub fn disk_users_to_measure(&self) -> Vec<DiskUser> {
        // The disk stays low until a folder that filled it is removed. Only limits are checked
        // meanwhile, or the next largest container would be blamed.
        let only_limits = self.running.values().any(SupervisedContainer::is_cleaning_up);
        let users = || {
            let all = self.running.values().filter_map(|container| container.disk.as_ref());
            all.filter(move |user| !only_limits || user.has_limit())
        };
        let is_due = users().any(DiskUser::has_limit)
            || users().next_back().is_some_and(DiskUser::is_disk_low);
        users().filter(|_| is_due).cloned().collect()
    }

    pub fn on_too_much_disk(&mut self, id: ContainerId, why: String) {
        self.running.entry(id).and_modify(|it| it.on_too_much_disk(why));
    }

    fn record_exit(&mut self, id: ContainerId) {
        let container = self.running.remove(&id).expect("it runs");
        for &pid in &container.children {
            self.children.remove(&pid);
            self.unkillable.insert(pid);
        }
        self.exec_sessions.retain(|_, of| *of != id);
        let (limits, has_ended_cleanly) = (container.spec.limits, container.has_ended_cleanly());
        let (exit, cgroup) = container.into_exit();
        match cgroup {
            Some(cgroup) if has_ended_cleanly => {
                self.cgroups.keep_as_spare(cgroup, id.application(), limits)
            }
            Some(cgroup) => self.cgroups.remove(cgroup),
            None => {}
        }
        status::record_ended(&self.folder(id), &exit);
        self.exits.push(exit);
    }

    /// Assigns the keeper's new children to their containers. An orphan that has hidden its origin
    /// goes to `fallback`, at worst the wrong one of two containers that are both being stopped.
    fn assign_orphans(&mut self, fallback: Option<ContainerId>) {
        let is_orphan = |pid| !self.children.contains_key(&pid) && !self.unkillable.contains(&pid);
        for pid in processes::own_children(is_orphan) {
            if let Some(id) =
                Process::read(pid).and_then(|it| self.container_of_orphan(&it)).or(fallback)
            {
                self.add_child(id, pid);
            }
        }
    }

    fn container_of_orphan(&self, orphan: &Process) -> Option<ContainerId> {
        let by_session = self.running.iter().find(|(_, it)| it.first_pid == orphan.session);
        let by_cgroup =
            || orphan.cgroup_container_ids().into_iter().find(|id| self.running.contains_key(id));
        // A process controls its environment, so the variable must not be able to name a live
        // container.
        let by_variable = || {
            let id = String::from_utf8(orphan.environment_variable("CONTAINER_ID")?)
                .ok()?
                .parse()
                .ok()?;
            self.running.get(&id)?.has_first_process_ended().then_some(id)
        };
        let by_exec = || self.exec_sessions.get(&orphan.session).copied();
        by_session.map(|(&id, _)| id).or_else(by_cgroup).or_else(by_variable).or_else(by_exec)
    }

    pub fn next_signal_at(&self) -> Option<Instant> {
        self.running.values().filter_map(SupervisedContainer::next_signal_at).min()
    }

    pub fn send_due_signals(&mut self, now: Instant) {
        let table = HostProcessTable::default();
        self.running.values_mut().for_each(|container| container.send_due_signal(&table, now));
        let unkillable = self.running.iter().filter(|(_, it)| it.is_unkillable(now));
        let given_up: Vec<_> = unkillable.map(|(&id, _)| id).collect();
        given_up.into_iter().for_each(|id| self.record_exit(id));
    }

    pub fn check_all(&mut self) -> BTreeMap<ContainerId, Usage> {
        let table = HostProcessTable::default();
        self.cgroups.remove_unused();
        self.running.values_mut().for_each(|container| container.check(&table));
        self.running.iter().map(|(&id, container)| (id, container.meter.usage)).collect()
    }

    pub fn needs_fast_checks(&self) -> bool {
        self.running.values().any(SupervisedContainer::needs_fast_checks)
    }

    pub fn run_fast_checks(&mut self) {
        let table = HostProcessTable::default();
        self.running
            .values_mut()
            .filter(|it| it.needs_fast_checks())
            .for_each(|it| it.check(&table));
        self.record_exits_of_finished(Vec::from_iter(self.running.keys().copied()));
    }

    fn folder(&self, id: ContainerId) -> ContainerFolder {
        ContainerFolder::new(&self.data_directory, id)
    }
}

fn to_unix_signal(signal: heddle_api::Signal) -> Signal {
    use heddle_api::Signal::*;
    match signal {
        Hangup => Signal::HUP,
        Interrupt => Signal::INT,
        Quit => Signal::QUIT,
        Kill => Signal::KILL,
        User1 => Signal::USR1,
        User2 => Signal::USR2,
        Terminate => Signal::TERM,
    }
}
