//! Starts a container's first process.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use heddle_api::agent::Exit;
use heddle_api::{ExitStatus, LogStream, quoted};

use super::output::Output;
use super::processes::Pid;
use crate::Launch;
use crate::folders::Folder;

/// What a shell would give.
const NOT_FOUND: ExitStatus = ExitStatus(127);
const NOT_EXECUTABLE: ExitStatus = ExitStatus(126);

/// If the process cannot be started, the container has ended already.
pub fn spawn(launch: &Launch, folder: &Folder) -> Result<(Pid, [Output; 2]), Exit> {
    let [(output, stdout), (errors, stderr)] = prepare(folder).map_err(|error| {
        let diagnostics = format!("cannot create {}: {error}", folder.work().display());
        Exit::new(launch.id, ExitStatus::DISKS_FAILED, diagnostics)
    })?;
    let program = launch.command.first().map_or("", String::as_str);
    let mut command = Command::new(program);
    command.args(launch.command.iter().skip(1)).env_clear().envs(&launch.env);
    command.current_dir(folder.work()).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    detach(&mut command);

    command.spawn().map(|child| (child.id() as Pid, [output, errors])).map_err(|error| {
        let diagnostics = format!("cannot run {}: {error}", quoted(program));
        // Where a user who follows the output will see it.
        let stderr = File::options().append(true).open(folder.log(LogStream::Stderr));
        let _ = stderr.and_then(|mut stderr| writeln!(stderr, "heddle: {diagnostics}"));
        let missing = error.kind() == io::ErrorKind::NotFound;
        Exit::new(launch.id, if missing { NOT_FOUND } else { NOT_EXECUTABLE }, diagnostics)
    })
}

fn prepare(folder: &Folder) -> io::Result<[(Output, PipeWriter); 2]> {
    fs::create_dir_all(folder.work())?;
    fs::create_dir_all(folder.logs())?;
    Ok([Output::to(&folder.log(LogStream::Stdout))?, Output::to(&folder.log(LogStream::Stderr))?])
}

/// Gives the process a session of its own and the default response to every signal, and makes it
/// the parent of any orphan below it.
#[expect(unsafe_code, reason = "only a hook between fork and exec can do this")]
fn detach(command: &mut Command) {
    let hook = || {
        // An agent under `nohup` would otherwise pass on its deafness.
        for signal in 1..32 {
            // SAFETY: no handler is installed, and `signal` may be called after a fork.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        rustix::process::setsid()?;
        Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
    };
    // SAFETY: the hook makes only system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(hook) };
}
