//! Starts a container's first process.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use heddle_api::agent::Exit;
use heddle_api::{ExitStatus, LogStream, quoted};

use super::cgroups::Cgroups;
use super::child::{self, Setup};
use super::container::Container;
use super::output::Output;
use super::processes::Pid;
use super::protocol::{Confinement, Spawn};
use super::status;
use crate::cgroup::Cgroup;
use crate::folders::Folder;
use crate::logs::Writer;

/// What a shell would give.
const NOT_FOUND: ExitStatus = ExitStatus(127);
const NOT_EXECUTABLE: ExitStatus = ExitStatus(126);

/// If the process cannot be started, the container has ended already.
pub fn start(order: &Spawn, folder: &Folder, cgroups: &mut Cgroups) -> Result<Container, Exit> {
    let nodes_fault =
        |error: io::Error| Exit::new(order.id, ExitStatus::DISKS_FAILED, error.to_string());
    let cgroup = match &order.confinement {
        Confinement::Subtree(subtree) => Some(subtree.child(order.id)),
        Confinement::Watch | Confinement::None => None,
    };
    let [(output, stdout), (errors, stderr)] = furnish(order, folder, cgroup.as_ref())
        .map_err(|error| {
            io::Error::other(format!("cannot use {}: {error}", folder.path().display()))
        })
        .map_err(nodes_fault)?;

    let entrances = cgroup.as_ref().map_or(Ok(Vec::new()), |it| cgroups.create(it, &order.limits));
    let spawned = entrances.map_err(nodes_fault).and_then(|entrances| {
        spawn(order, folder, entrances, [stdout, stderr]).map_err(|error| blame(order, &error))
    });
    match spawned {
        Ok(first) => {
            status::note_start(folder, first);
            Ok(Container::new(order, folder.clone(), first, [output, errors], cgroup))
        }
        Err(exit) => {
            cgroup.into_iter().for_each(|cgroup| cgroups.remove(cgroup));
            Err(exit)
        }
    }
}

fn furnish(
    order: &Spawn,
    folder: &Folder,
    cgroup: Option<&Cgroup>,
) -> io::Result<[(Output, PipeWriter); 2]> {
    let owner = order.owner.as_ref();
    let output = |stream| {
        let (output, pipe) =
            Output::to(Writer::create(folder, stream, owner, order.log_bytes_max)?)?;
        // Only a pipe's owner can open it again, as /dev/stdout.
        owner.map(|owner| owner.receive(&pipe)).transpose()?;
        io::Result::Ok((output, pipe))
    };
    let outputs = [output(LogStream::Stdout)?, output(LogStream::Stderr)?];
    status::note_intent(folder, cgroup)?;
    owner.map(|owner| folder.hand_to(owner)).transpose()?;
    Ok(outputs)
}

fn spawn(
    order: &Spawn,
    folder: &Folder,
    entrances: Vec<File>,
    [stdout, stderr]: [PipeWriter; 2],
) -> io::Result<Pid> {
    let mut command = Command::new(program(order));
    command.args(order.command.iter().skip(1)).env_clear().envs(&order.env);
    command.current_dir(folder.work()).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    let setup = Setup::new(entrances, order.open_files, order.owner.clone());
    #[expect(unsafe_code, reason = "only a hook between fork and exec can do this")]
    // SAFETY: the hook makes only system calls. It takes no lock and does not allocate.
    unsafe {
        command.pre_exec(move || setup.apply())
    };
    Ok(command.spawn()?.id() as Pid)
}

fn blame(order: &Spawn, error: &io::Error) -> Exit {
    if let Some(cause) = child::failure_in(error) {
        return Exit::new(
            order.id,
            ExitStatus::DISKS_FAILED,
            format!("cannot confine it: {cause}"),
        );
    }
    let status = match error.raw_os_error() {
        Some(libc::ENOENT) => NOT_FOUND,
        // The node is out of processes or descriptors.
        Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE) => ExitStatus::DISKS_FAILED,
        _ => NOT_EXECUTABLE,
    };
    Exit::new(order.id, status, format!("cannot run {}: {error}", quoted(program(order))))
}

fn program(order: &Spawn) -> &str {
    order.command.first().map_or("", String::as_str)
}
