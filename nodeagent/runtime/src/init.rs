//! The first process of a task's pid namespace. When it ends, the kernel kills all the others.
//!
//! After the task has ended, init stays while the task's leftover processes do. The keeper can then
//! give them their grace period, as it does without an image. If the helper is killed, init ends at
//! once.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::process::WaitOptions;
use rustix::thread::CapabilitySet;

use crate::failure::{Blame, Result};
use crate::{privileges, sys};

/// The helper's end of a pipe to init.
pub struct Init(PipeWriter);

impl Init {
    pub fn spawn() -> Result<Self> {
        let (reader, writer) = io::pipe().blame_node("create a pipe")?;
        sys::fork(|| run(&reader).map_or(1, |()| 0)).blame_node("start the task's init")?;
        Ok(Self(writer))
    }

    pub fn on_task_ended(mut self) {
        // If init has been killed, there is nothing left for it to wait for.
        let _ = self.0.write_all(b".");
    }
}

/// Init keeps the helper's signals blocked, so only SIGKILL from outside the namespace ends it.
fn run(mut from_helper: &PipeReader) -> io::Result<()> {
    sys::close_all_but(0, from_helper.as_fd());
    privileges::keep_only(CapabilitySet::empty())?;
    rustix::thread::set_name(c"heddle-init")?;
    sys::reap_automatically();
    // An orphan may have ended before the line above.
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    from_helper.read_exact(&mut [0])?;
    while !matches!(rustix::process::wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
    Ok(())
}
