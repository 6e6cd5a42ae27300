//! Standing in for the task: the helper passes on the signals that it gets, and ends as the task
//! did.
//!
//! The keeper signals a task in two ways. A user's signal goes to the first process alone, which is
//! the helper. A stop sends SIGTERM and then SIGCONT to every process, so passing that SIGTERM on
//! would deliver it twice, and many programs take a second one as the order to quit at once.

use std::time::Duration;

use rustix::process::{Pid, WaitOptions, WaitStatus};

use crate::privileges;
use crate::sys::{self, Received};

/// How long a SIGTERM from the parent is held back, to see whether a SIGCONT follows it.
const STOP_WINDOW: Duration = Duration::from_millis(200);

/// Passes on a SIGTERM that came before `child` existed, and so cannot have reached it.
pub fn pass_on_early_stop(child: Pid) {
    if sys::take_signal(Some(libc::SIGTERM), Some(Duration::ZERO)).is_some() {
        sys::send_signal(child, libc::SIGTERM);
    }
}

/// Passes signals on to `child` until it ends.
pub fn wait_for(child: Pid) -> WaitStatus {
    loop {
        if let Ok(Some((_, status))) = rustix::process::waitpid(Some(child), WaitOptions::NOHANG) {
            return status;
        }
        match sys::take_signal(None, None) {
            Some(Received { signal: libc::SIGCHLD, sender: None }) | None => {}
            Some(received) if is_part_of_stop(&received) => {}
            Some(received) => sys::send_signal(child, received.signal),
        }
    }
}

fn is_part_of_stop(received: &Received) -> bool {
    received.signal == libc::SIGTERM
        && received.sender == rustix::process::getppid()
        && sys::take_signal(Some(libc::SIGCONT), Some(STOP_WINDOW)).is_some()
}

pub fn exit_as(status: WaitStatus) -> ! {
    let Some(signal) = status.terminating_signal() else {
        sys::exit(status.exit_status().unwrap_or(125))
    };
    // The helper's core would be of no use, and would hold the task's secrets.
    let _ = privileges::forbid_inspection(true);
    sys::die_by(signal)
}
