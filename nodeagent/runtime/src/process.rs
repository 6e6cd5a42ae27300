//! Starting a command inside a task's namespaces, for the task itself and for those who join it.

use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use heddle_api::quoted;
use heddle_files::Account;
use rustix::fs::FileType;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::failure::{Blame, Failure, FailureKind, Result};
use crate::{Process, privileges, supervise, sys};

/// The child sends this just before `exec`. If anything fails, it sends the failure as JSON.
const READY: &[u8] = b"ready\n";

/// Forks a child that calls `prepare` and then becomes `process`. Returns once it has.
pub fn spawn(process: &Process, prepare: impl FnOnce() -> Result<()>) -> Result<Pid> {
    let (mut reader, writer) = io::pipe().blame_node("create a pipe")?;
    // The child cannot ask this, because the helper's session has no id in its namespace.
    let is_helpers_terminal = rustix::termios::tcgetsid(io::stdin()).is_ok();
    let child = || {
        let detached = leave_helpers_group(is_helpers_terminal).blame_node("give it a session");
        let prepared = detached.and_then(|()| prepare());
        let failure = match prepared.and_then(|()| become_task(process, &writer)) {
            Ok(()) => exec(process),
            Err(failure) => failure,
        };
        let _ = serde_json::to_writer(&writer, &failure);
        failure.exit_code()
    };
    let pid = supervise::fork_keeping_stop(child).blame_node("start a process for the task")?;
    drop(writer);

    let mut report = Vec::new();
    reader.read_to_end(&mut report).blame_node("hear from the task's process")?;
    if report == READY {
        return Ok(pid);
    }
    let ended = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    match serde_json::from_slice(report.strip_prefix(READY).unwrap_or(&report)) {
        Ok(failure) => Err(failure),
        // The child was killed, perhaps for its memory, and the keeper must see just that.
        Err(_) => supervise::exit_as(ended.blame_node("wait for the task")?.expect("it blocks").1),
    }
}

fn become_task(process: &Process, mut to_helper: &PipeWriter) -> Result<()> {
    // After this, no path through `/proc/self/fd` leads to a folder of the node.
    sys::close_all_but(3, to_helper.as_fd());
    if let Some(owner) = &process.owner {
        let streams = (io::stdin(), io::stdout(), io::stderr());
        for stream in [streams.0.as_fd(), streams.1.as_fd(), streams.2.as_fd()] {
            give_stream_to(owner, stream).blame_node("give the task its streams")?;
        }
    }
    privileges::drop_to(process.owner.as_ref()).blame_node("switch to the task's account")?;
    // A change of ids clears this setting, so it comes afterwards.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .blame_node("tie the task to its helper")?;
    let folder = &process.working_directory;
    rustix::process::chdir(folder).blame_task(format!("start in {}", folder.display()))?;
    to_helper.write_all(READY).blame_node("reach the helper")
}

/// A task leads its process group, as it does without an image. A signal to the group, from the
/// task or from a terminal, then does not come a second time by way of the helper.
fn leave_helpers_group(is_helpers_terminal: bool) -> io::Result<()> {
    let stdin = io::stdin();
    // A terminal that controls the helper's session cannot move to another session.
    if is_helpers_terminal {
        rustix::process::setpgid(None, None)?;
        return Ok(rustix::termios::tcsetpgrp(&stdin, rustix::process::getpid())?);
    }
    rustix::process::setsid()?;
    if stdin.is_terminal() {
        // A terminal that controls some other session still serves for input and output.
        let _ = rustix::process::ioctl_tiocsctty(&stdin);
    }
    Ok(())
}

/// Only the owner of a pipe or a terminal can open it again, as `/dev/stdout`.
fn give_stream_to(owner: &Account, stream: BorrowedFd) -> io::Result<()> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
    match kind == FileType::Fifo || stream.is_terminal() {
        true => owner.take_ownership(stream),
        false => Ok(()),
    }
}

/// Returns only if the command cannot be run.
fn exec(Process { command, env, .. }: &Process) -> Failure {
    let (program, arguments) = command.split_first().map_or(("", &[][..]), |it| (it.0, it.1));
    sys::restore_signals();
    // The helper's allocator has turned transparent huge pages off, which the task would inherit.
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    let error = Command::new(program).args(arguments).env_clear().envs(env).exec();

    let folders = env.get("PATH").filter(|_| !program.contains('/')).map_or("", String::as_str);
    let exists = || folders.split(':').any(|folder| Path::new(folder).join(program).is_file());
    let (kind, why) = match error.kind() {
        io::ErrorKind::NotFound if exists() => (
            FailureKind::CommandNotFound,
            "it exists, but the image lacks its interpreter or dynamic loader".into(),
        ),
        io::ErrorKind::NotFound => (FailureKind::CommandNotFound, error.to_string()),
        _ => (FailureKind::CommandNotExecutable, error.to_string()),
    };
    Failure::new(kind, format!("cannot run {} in the image: {why}", quoted(program)))
}
