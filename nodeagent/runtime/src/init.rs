//! The first process of a task's pid namespace. When it ends, the kernel kills all the others.
//!
//! After the task has ended, init stays while the task's leftover processes do. The keeper can then
//! give them their grace period, as it does without an image. If the helper is killed, init ends at
//! once.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::process::WaitOptions;
use rustix::thread::CapabilitySet;

use crate::failure::{Blame, Result};
use crate::{privileges, sys};

/// The helper's end of a socket to init.
pub struct Init(UnixStream);

impl Init {
    /// Returns once init has given up the helper's rights and descriptors.
    pub fn spawn() -> Result<Self> {
        let spawn = || {
            let (mut own_end, inits_end) = UnixStream::pair()?;
            sys::fork(|| run(&inits_end).map_or(1, |()| 0))?;
            drop(inits_end);
            own_end.read_exact(&mut [0]).map(|()| Self(own_end))
        };
        spawn().blame_node("start the task's init")
    }

    pub fn on_task_ended(mut self) {
        // If init has been killed, there is nothing left for it to wait for.
        let _ = self.0.write_all(b".");
    }
}

/// Init keeps the helper's signals blocked, so only SIGKILL from outside the namespace ends it.
fn run(mut helper: &UnixStream) -> io::Result<()> {
    sys::close_all_but(0, helper.as_fd());
    privileges::keep_only(CapabilitySet::empty())?;
    rustix::thread::set_name(c"heddle-init")?;
    sys::reap_automatically();
    helper.write_all(b".")?;
    helper.read_exact(&mut [0])?;
    while !matches!(rustix::process::wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
    Ok(())
}
