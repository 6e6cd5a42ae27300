//! One container, from its first process's start until the last of its processes is gone.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use heddle_api::agent::{ExitReport, StopOrder};
use heddle_api::{ContainerId, ExitStatus, Wait};
use rustix::process::Signal;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{self};
use tokio::time::Instant;

use super::disk::{DiskUser, spawn_cleanup};
use super::launch_errors::LaunchErrors;
use super::lease::{LeaseDeadline, LeaseSchedule};
use super::meter::UsageMeter;
use super::output::OutputCopier;
use super::processes::{self, HostProcessTable, Pid, Process, ReapedChild};
use super::protocol::SpawnSpec;
use crate::cgroup::{Cgroup, Exhaustion};
use crate::folders::ContainerFolder;
use crate::logs::{self, LogFolder, TrimOutcome};

/// A process may fork between being listed and being killed, so killing is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
/// A process that survives SIGKILL for this long is stuck in the kernel, or is another user's.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(30);
/// SIGTERM waits this long, so that one read of the process table serves a whole job's containers.
const TERMINATE_DELAY: Duration = Duration::from_millis(1);
const HUNG_UP: ExitStatus = ExitStatus(128 + libc::SIGHUP);
const KILLED_BY_KERNEL: ExitStatus = ExitStatus(128 + libc::SIGKILL);

pub struct SupervisedContainer {
    id: ContainerId,
    /// What the first process was started with, which a further command gets too.
    pub spec: Box<SpawnSpec>,
    pub folder: ContainerFolder,
    /// The pid of the container's first process, which is also the id of its session.
    pub first_pid: Pid,
    /// The container's processes that are direct children of the keeper.
    pub children: BTreeSet<Pid>,
    has_had_other_children: bool,
    pub meter: UsageMeter,
    launch_errors: LaunchErrors,
    grace: Duration,
    /// An exclusive instance's lease. Cleared when its expiry starts to stop the container.
    lease: Option<LeaseSchedule>,
    /// The deadline and length of the time limit. Cleared when the deadline has passed.
    time_limit: Option<(Instant, Duration)>,

    outputs: [OutputCopier; 2],
    log_bytes_max: u64,
    is_flooding_logs: bool,
    pub disk: Option<DiskUser>,
    /// True if the container used too much disk, so its work folder is removed as soon as it ends.
    must_remove_work: bool,
    /// Present while another thread measures or removes the work folder, after the processes ended.
    cleanup: Option<oneshot::Receiver<Option<String>>>,
    /// True if the exit no longer waits for output that a full disk has kept from the log.
    may_drop_output: bool,
    /// The exit to report. Set when the container exceeds a limit, or else when its first process
    /// ends.
    exit: Option<ExitReport>,
    stopping: Option<StopState>,
}

struct StopState {
    /// The status to report instead of the process's own, once the process has been signalled.
    status: ExitStatus,
    terminate_at: Option<Instant>,
    kill_at: Instant,
    signalled: bool,
    first_killed_at: Option<Instant>,
}

impl SupervisedContainer {
    pub fn new(
        spawn: &SpawnSpec,
        folder: ContainerFolder,
        first: Pid,
        launch_errors: LaunchErrors,
        outputs: [OutputCopier; 2],
        meter: UsageMeter,
    ) -> Self {
        let grace = Duration::from_millis(spawn.kill_grace_ms);
        let time_limit = spawn.time_limit_seconds.map(Duration::from_secs);
        Self {
            id: spawn.id,
            spec: Box::new(spawn.clone()),
            disk: DiskUser::new(spawn, &folder),
            must_remove_work: false,
            cleanup: None,
            may_drop_output: false,
            folder,
            first_pid: first,
            children: [first].into(),
            has_had_other_children: false,
            meter,
            launch_errors,
            grace,
            lease: spawn.lease.map(|deadline| deadline.schedule(grace)),
            time_limit: time_limit.map(|limit| (Instant::now() + limit, limit)),
            outputs,
            log_bytes_max: spawn.log_bytes_max,
            is_flooding_logs: false,
            exit: None,
            stopping: None,
        }
    }

    /// True once the first process has ended. Until then, orphaned processes are reparented to it
    /// and not to the keeper.
    pub fn has_first_process_ended(&self) -> bool {
        !self.children.contains(&self.first_pid)
            || Process::read(self.first_pid).is_some_and(|it| it.is_zombie)
    }

    fn is_ending(&self) -> bool {
        self.exit.is_some() || self.stopping.is_some()
    }

    /// A further process must wait for the first process's `exec`. Until then the first process shares the
    /// keeper's memory, so an OOM kill of the whole cgroup would kill the keeper too.
    pub fn may_be_joined(&self) -> bool {
        !self.is_ending() && !self.launch_errors.is_child_setting_up()
    }

    /// Stops an interactive container whose client has gone.
    pub fn on_client_gone(&mut self) {
        self.signal_first_process(Signal::HUP);
        self.stop_with_reason(HUNG_UP, "its client has gone".into(), StopOrder::default());
    }

    pub fn signal_first_process(&self, signal: Signal) {
        if self.children.contains(&self.first_pid) {
            processes::send_signal(self.first_pid, signal);
        }
    }

    /// Schedules the signals that stop the container. A second call can only make the stop sooner.
    pub fn stop(&mut self, status: ExitStatus, order: StopOrder) {
        let now = Instant::now();
        let kill_at = now + order.grace_ms.map_or(self.grace, Duration::from_millis);
        let fresh = StopState {
            status,
            terminate_at: None,
            kill_at,
            signalled: false,
            first_killed_at: None,
        };
        let stopping = self.stopping.get_or_insert(fresh);
        stopping.kill_at = stopping.kill_at.min(kill_at);
        if !order.quiet && !stopping.signalled {
            stopping.terminate_at.get_or_insert(now + TERMINATE_DELAY);
        }
    }

    /// Stops the container on the leader's request or at the keeper's shutdown. The exit does not
    /// wait for output that a full disk has kept from the log.
    pub fn stop_on_request(&mut self, status: ExitStatus, order: StopOrder) {
        self.may_drop_output = true;
        self.stop(status, order);
    }

    /// Kills the container. Its work folder is removed only if disk use becomes the reason for its
    /// exit: folders are measured in the background, and the task may have succeeded meanwhile.
    pub fn on_too_much_disk(&mut self, why: String) {
        self.must_remove_work |= !self.is_exit_decided();
        self.kill_with_reason(ExitStatus::OVER_LIMIT, why);
    }

    /// True if the container's processes are gone, any clean-up of its work folder is done, and its
    /// output is written or no longer awaited. Starts the clean-up, and never waits for it.
    pub fn is_finished(&mut self) -> bool {
        if !self.children.is_empty() {
            return false;
        }
        self.start_cleanup_if_needed();
        match self.cleanup.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return false,
            Some(Ok(Some(why))) => {
                self.exit = Some(ExitReport::new(self.id, ExitStatus::OVER_LIMIT, why));
            }
            _ => {}
        }
        self.cleanup = None;
        self.outputs.iter().filter(|output| !output.drain()).count() == 0 || self.may_drop_output
    }

    /// True if the first process has succeeded, was never signalled, and has left no other behind.
    pub fn has_ended_cleanly(&self) -> bool {
        self.exit.as_ref().is_some_and(|it| it.status == ExitStatus::SUCCESS)
            && self.stop_status().is_none()
            && !self.has_had_other_children
    }

    pub fn is_cleaning_up(&self) -> bool {
        self.cleanup.is_some()
    }

    fn start_cleanup_if_needed(&mut self) {
        // A task often fails on a full disk before its folder has been measured.
        let has_failed = self.exit.as_ref().is_some_and(|exit| exit.status.0 > 0);
        let suspect = self.disk.take().filter(|user| has_failed && user.is_disk_low());
        if std::mem::take(&mut self.must_remove_work) || suspect.is_some() {
            self.cleanup = Some(spawn_cleanup(self.folder.clone(), suspect));
        }
    }

    pub fn renew_lease(&mut self, deadline: LeaseDeadline) {
        self.lease = self.lease.map(|_| deadline.schedule(self.grace));
    }

    pub fn next_signal_at(&self) -> Option<Instant> {
        self.children.first()?;
        let stop = self.stopping.as_ref().map(|it| it.terminate_at.unwrap_or(it.kill_at));
        let limits =
            [self.lease.map(|lease| lease.terminate_at), self.time_limit.map(|(end, _)| end)];
        limits.into_iter().chain([stop]).flatten().min()
    }

    pub fn send_due_signal(&mut self, table: &HostProcessTable, now: Instant) {
        if self.children.is_empty() {
            return;
        }
        if let Some(lease) = self.lease.take_if(|lease| lease.terminate_at <= now) {
            let grace_ms = Some(lease.kill_at.saturating_duration_since(now).as_millis() as u64);
            let why = "its lease ran out, as its node had not reached the leader";
            self.stop_with_reason(
                ExitStatus::LOST,
                why.into(),
                StopOrder { grace_ms, quiet: false },
            );
        }
        if let Some((_, limit)) = self.time_limit.take_if(|(end, _)| *end <= now) {
            let why = format!("it ran over its time limit of {}", Wait(limit));
            self.stop_with_reason(ExitStatus::OVER_TIME_LIMIT, why, StopOrder::default());
        }
        let is_due = self.next_signal_at().is_some_and(|at| at <= now);
        let Some(stopping) = self.stopping.as_mut().filter(|_| is_due) else { return };
        stopping.signalled = true;
        if stopping.terminate_at.take().is_some() {
            // A stopped process would otherwise not get to handle its SIGTERM.
            return table.signal_trees(&self.children, &[Signal::TERM, Signal::CONT]);
        }
        stopping.kill_at = now + KILL_INTERVAL;
        stopping.first_killed_at.get_or_insert(now);
        // Both steps keep processes from forking faster than they can be killed one by one.
        self.meter.cgroup.iter().for_each(Cgroup::forbid_forks);
        if self.children.contains(&self.first_pid) {
            processes::signal_group(self.first_pid, Signal::KILL);
        }
        table.signal_trees(&self.children, &[Signal::KILL]);
    }

    pub fn is_unkillable(&self, now: Instant) -> bool {
        let since = self.stopping.as_ref().and_then(|stopping| stopping.first_killed_at);
        !self.children.is_empty() && since.is_some_and(|since| now >= since + KILL_TIMEOUT)
    }

    /// True if the container should be checked again before the next regular check.
    pub fn needs_fast_checks(&self) -> bool {
        self.is_flooding_logs || self.meter.has_unconfirmed_overrun() || self.children.is_empty()
    }

    /// Measures the container, trims its logs, and kills it if it is over a limit.
    pub fn check(&mut self, table: &HostProcessTable) {
        if self.children.is_empty() {
            return;
        }
        if let Some(exhaustion) = self.meter.measure(&self.children, table) {
            self.on_exhaustion(exhaustion);
        }
        let trimmed = logs::trim(&self.folder, self.log_bytes_max);
        self.is_flooding_logs = trimmed == TrimOutcome::Shortened;
        let why = match trimmed {
            TrimOutcome::Unchanged | TrimOutcome::Shortened => return,
            TrimOutcome::TooManyFiles => {
                format!("it ran over its limit of {} files in its log folder", logs::FILES_MAX)
            }
            TrimOutcome::Inaccessible(cause) => {
                format!("part of its log folder cannot be measured or trimmed: {cause}")
            }
        };
        self.kill_with_reason(ExitStatus::OVER_LIMIT, why);
    }

    pub fn on_reaped(&mut self, process: &ReapedChild) {
        self.children.remove(&process.pid);
        self.has_had_other_children |= process.pid != self.first_pid;
        self.meter.on_reaped(process);
        if process.pid != self.first_pid || self.exit.is_some() {
            return;
        }
        if let Some(exhaustion) = self.meter.cgroup_exhaustion() {
            self.on_exhaustion(exhaustion);
        }
        let exit = self.exit.take().or_else(|| self.launch_errors.recorded_exit());
        let exit = exit.unwrap_or_else(|| self.exit_from_wait_status(process.status));
        self.stop(exit.status, StopOrder::default());
        self.exit = Some(exit);
    }

    /// Returns the exit and the cgroup to remove. Call this when the container
    /// [is finished](Self::is_finished) or is unkillable.
    pub fn into_exit(mut self) -> (ExitReport, Option<Cgroup>) {
        let mut exit = self.exit.take().unwrap_or_else(|| {
            let status = self.stop_status().expect("its first process has ended or been killed");
            ExitReport::new(self.id, status, "")
        });
        if let Some(pid) = self.children.first() {
            let seconds = KILL_TIMEOUT.as_secs();
            let left = format!("process {pid} is left, as {seconds} s of SIGKILL did not end it");
            tracing::warn!("{}: {left}", self.id);
            let separator = if exit.diagnostics.is_empty() { "" } else { "; " };
            exit = ExitReport::new(
                self.id,
                exit.status,
                format!("{}{separator}{left}", exit.diagnostics),
            );
        }
        if self.outputs.iter().filter(|output| !output.drain()).count() > 0 {
            let separator = if exit.diagnostics.is_empty() { "" } else { "; " };
            let diagnostics = format!(
                "{}{separator}its last output is lost, as the disk is full",
                exit.diagnostics
            );
            exit = ExitReport::new(self.id, exit.status, diagnostics);
        }
        drop(self.outputs);
        let ran_over = [ExitStatus::OVER_LIMIT, ExitStatus::OVER_TIME_LIMIT].contains(&exit.status);
        if ran_over || self.launch_errors.recorded_exit().is_some() {
            let _ = LogFolder::open(&self.folder)
                .and_then(|logs| logs.append_diagnostic(&exit.diagnostics));
        }
        logs::trim(&self.folder, self.log_bytes_max);
        (ExitReport { usage: Some(self.meter.usage), ..exit }, self.meter.cgroup)
    }

    fn on_exhaustion(&mut self, exhaustion: Exhaustion) {
        let status = match exhaustion {
            Exhaustion::MachineMemory => KILLED_BY_KERNEL,
            _ => ExitStatus::OVER_LIMIT,
        };
        let why = self.meter.explain(exhaustion);
        self.kill_with_reason(status, why);
    }

    fn kill_with_reason(&mut self, status: ExitStatus, why: String) {
        self.stop_with_reason(status, why, StopOrder { grace_ms: Some(0), quiet: true });
    }

    /// Stops the container with `status`, unless an earlier reason for its end is already recorded.
    fn stop_with_reason(&mut self, status: ExitStatus, why: String, order: StopOrder) {
        if !self.is_exit_decided() {
            self.exit = Some(ExitReport::new(self.id, status, why));
        }
        self.stop(status, order);
    }

    fn is_exit_decided(&self) -> bool {
        self.exit.is_some() || self.stop_status().is_some()
    }

    fn stop_status(&self) -> Option<ExitStatus> {
        self.stopping.as_ref().filter(|stopping| stopping.signalled).map(|it| it.status)
    }

    fn exit_from_wait_status(&self, status: std::process::ExitStatus) -> ExitReport {
        let (code, how) = match status.signal() {
            Some(signal) => (128 + signal, Some(format!("ended by signal {signal}"))),
            None => (status.code().unwrap_or_default(), None),
        };
        let Some(status) = self.stop_status() else {
            return ExitReport::new(self.id, ExitStatus(code), how.unwrap_or_default());
        };
        let how = how.unwrap_or_else(|| format!("exited with {code}"));
        let why = match status {
            ExitStatus::LOST => "as its node shut down",
            _ => "on the leader's order",
        };
        ExitReport::new(self.id, status, format!("stopped {why}, and {how}"))
    }
}
