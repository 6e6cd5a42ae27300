//! Reports a failure between `fork` and `exec` to the keeper, and decides whether the node or the
//! task is at fault.
//!
//! The stage decides that, and not the error, because a task can cause almost any error in `exec`.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use heddle_api::agent::ExitReport;
use heddle_api::{ContainerId, ExitStatus, quoted};

use super::protocol::SpawnSpec;
use crate::eventfd::EventFd;

/// The exit statuses that a shell would give.
const NOT_FOUND: ExitStatus = ExitStatus(127);
const NOT_EXECUTABLE: ExitStatus = ExitStatus(126);

#[derive(Clone, Copy)]
pub enum LaunchStage {
    Fork = 1,
    SetUp,
    Exec,
    /// The program exists, but its interpreter or dynamic loader does not.
    Interpreter,
    /// The folder that the job has asked to start in cannot be entered.
    Chdir,
}

pub struct LaunchErrors {
    id: ContainerId,
    program: String,
    chdir: String,
    /// The failed stage in the upper 32 bits, and the error number in the lower 32.
    failure: Arc<EventFd>,
}

/// The child's side of [`LaunchErrors`].
pub struct FailureRecorder(Arc<EventFd>);

impl FailureRecorder {
    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// The child calls this, so it must not allocate.
    pub fn record(&self, stage: LaunchStage, error: &io::Error) {
        self.0.add((stage as u64) << 32 | error.raw_os_error().unwrap_or_default() as u64);
    }
}

impl LaunchErrors {
    pub fn new(spec: &SpawnSpec) -> io::Result<Self> {
        let program = quoted(spec.command.first().map_or("", String::as_str)).to_string();
        let chdir = quoted(spec.chdir.as_deref().unwrap_or_default());
        Ok(Self { id: spec.id, program, chdir, failure: Arc::new(EventFd::new()?) })
    }

    /// True until the child has called `exec` or has ended, and for a moment afterwards.
    pub fn is_child_setting_up(&self) -> bool {
        Arc::strong_count(&self.failure) > 1
    }

    pub fn recorder(&self) -> FailureRecorder {
        FailureRecorder(self.failure.clone())
    }

    /// Returns the exit for a recorded failure. The keeper calls this once it has reaped the child.
    pub fn recorded_exit(&self) -> Option<ExitReport> {
        let value = self.failure.value();
        let stage =
            [LaunchStage::SetUp, LaunchStage::Exec, LaunchStage::Interpreter, LaunchStage::Chdir]
                .into_iter()
                .find(|&it| it as u64 == value >> 32)?;
        Some(self.exit_for(stage, &io::Error::from_raw_os_error(value as i32)))
    }

    pub fn exit_for(&self, stage: LaunchStage, error: &io::Error) -> ExitReport {
        let (status, action) = match stage {
            LaunchStage::Fork => (ExitStatus::DISKS_FAILED, "start a process for"),
            LaunchStage::SetUp => (ExitStatus::DISKS_FAILED, "confine"),
            LaunchStage::Chdir => {
                let why = format!("cannot start in {}: {error}", self.chdir);
                return ExitReport::new(self.id, ExitStatus::NOT_PREPARED, why);
            }
            LaunchStage::Interpreter => {
                let why = "it exists, but its interpreter does not. That is the program in a script's #! line, which must not end in CRLF, or a binary's dynamic loader";
                return ExitReport::new(
                    self.id,
                    NOT_FOUND,
                    format!("cannot run {}: {why}", self.program),
                );
            }
            LaunchStage::Exec if error.kind() == io::ErrorKind::NotFound => (NOT_FOUND, "run"),
            LaunchStage::Exec => (NOT_EXECUTABLE, "run"),
        };
        ExitReport::new(self.id, status, format!("cannot {action} {}: {error}", self.program))
    }
}
