//! The helper's folder, through which it tells others that its task runs, or why it does not.
//!
//! Locks rather than files say that the task runs, since the kernel releases them in any crash. The
//! helper holds an `flock` on the folder until the task has started, and a record lock on `running`
//! for all its life. Anybody can ask for the pid that holds a record lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::process::{Flock, FlockType, Pid};

use crate::failure::{Blame, Failure, Result};

const RUNNING_NAME: &str = "running";
const FAILURE_NAME: &str = "failure.json";

pub struct Scratch {
    /// The folder stays open, because its path is out of reach once the root has changed.
    folder: File,
    running: Option<File>,
}

/// Returns why the task with this scratch folder never started. Call this after its helper has
/// ended. `None` means that the helper's exit status is to be believed. This call blocks.
pub fn recorded_failure(scratch: &Path) -> Option<Failure> {
    serde_json::from_slice(&fs::read(scratch.join(FAILURE_NAME)).ok()?).ok()
}

/// True once the helper has got so far that a command which joins the task waits for its start.
pub fn can_join(scratch: &Path) -> bool {
    scratch.join(RUNNING_NAME).exists()
}

impl Scratch {
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            let folder = File::open(path)?;
            folder.try_lock()?;
            let running = File::create_new(path.join(RUNNING_NAME))?;
            rustix::fs::fcntl_lock(&running, FlockOperation::NonBlockingLockExclusive)?;
            io::Result::Ok(Self { folder, running: Some(running) })
        };
        create().blame_node(format!("create {}", path.display()))
    }

    pub fn open_for_joining(&self) {
        // This fails only for a descriptor that is not open.
        let _ = self.folder.unlock();
    }

    pub fn record_failure(&mut self, failure: &Failure) {
        // Nobody may join a root folder that is half built.
        self.running = None;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
        let json = serde_json::to_vec(failure).expect("a failure is plain data");
        // If the disk refuses the record, the task's log and exit code still tell of the failure.
        if let Ok(file) = rustix::fs::openat(&self.folder, FAILURE_NAME, flags, Mode::RUSR) {
            let _ = File::from(file).write_all(&json);
        }
    }
}

/// Returns the pid of the helper whose task is running, after waiting for a start that is under
/// way.
pub fn running_helper(scratch: &Path) -> io::Result<Option<Pid>> {
    let find = || {
        let running = File::open(scratch.join(RUNNING_NAME))?;
        File::open(scratch)?.lock_shared()?;
        let holder = rustix::process::fcntl_getlk(running, &Flock::from(FlockType::WriteLock))?;
        io::Result::Ok(holder.and_then(|lock| lock.pid))
    };
    find().or_else(
        |error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) },
    )
}
