//! Standing in for the task: the helper passes on the signals that it gets, and ends as the task
//! did.
//!
//! The keeper signals a task in two ways. A user's signal goes to the first process alone, which is
//! the helper. A stop sends SIGTERM and then SIGCONT to every process, so passing that SIGTERM on
//! would deliver it twice, and many programs take a second one as the order to quit at once.

use std::io;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use crate::privileges;
use crate::sys::{self, Received};

/// How long a SIGTERM from the parent is held back, to see whether a SIGCONT follows it.
const STOP_WINDOW: Duration = Duration::from_millis(200);

/// Forks `child`, and gives it any SIGTERM that came too early to reach it.
pub fn fork_keeping_stop(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    let take_stop = || sys::take_signal(Some(libc::SIGTERM), Some(Duration::ZERO)).is_some();
    let is_stopped = take_stop();
    let pid = sys::fork(|| {
        // The child signals itself, since it could run the command before the helper's next turn.
        if is_stopped {
            sys::send_signal(rustix::process::getpid(), libc::SIGTERM);
        }
        child()
    })?;
    if take_stop() {
        sys::send_signal(pid, libc::SIGTERM);
    }
    Ok(pid)
}

/// Passes signals on to `child` until it ends. Those in `for_group` go to its whole process group.
pub fn wait_for(child: Pid, for_group: &[Signal]) -> WaitStatus {
    let signal_group = |signal| _ = rustix::process::kill_process_group(child, signal);
    loop {
        match rustix::process::waitpid(Some(child), WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some((_, status))) if !status.stopped() => return status,
            // No shell is there to continue the task after Ctrl-Z, which a task without an image ignores.
            Ok(Some((_, status))) if status.stopping_signal() == Some(libc::SIGTSTP) => {
                signal_group(Signal::CONT)
            }
            _ => {}
        }
        match sys::take_signal(None, None) {
            Some(Received { signal: libc::SIGCHLD, sender: None }) | None => {}
            Some(received) if is_part_of_stop(&received) => {}
            Some(Received { signal, .. }) => {
                match for_group.iter().find(|it| it.as_raw() == signal) {
                    Some(&signal) => signal_group(signal),
                    None => sys::send_signal(child, signal),
                }
            }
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
