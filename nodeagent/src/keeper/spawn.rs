//! Starts a container's first process, and the further ones that clients ask for.

use std::fs::File;
use std::io::{self, PipeWriter};

use heddle_api::agent::ExitReport;
use heddle_api::{ExitStatus, LogStream};

use super::cgroups::OwnedCgroups;
use super::child::ChildSetup;
use super::container::SupervisedContainer;
use super::exec::Streams;
use super::executable::Executable;
use super::launch_errors::{LaunchErrors, LaunchStage};
use super::meter::UsageMeter;
use super::output::OutputCopier;
use super::processes::{Pid, ticks_now};
use super::protocol::{Confinement, SpawnSpec};
use super::status;
use crate::cgroup::Cgroup;
use crate::folders::ContainerFolder;
use crate::logs::RotatingLogWriter;

/// Returns the container's exit as the error if no process can be created. A failure in the child
/// is detected when the process is reaped. With a `client`'s streams, the logs stay empty.
pub fn start(
    spec: &SpawnSpec,
    folder: &ContainerFolder,
    cgroups: &mut OwnedCgroups,
    client: Option<Streams>,
) -> Result<SupervisedContainer, ExitReport> {
    let node_fault = |error| node_fault(spec, error);
    let cgroup = match &spec.confinement {
        Confinement::Subtree(subtree) => Some(subtree.child(spec.id)),
        Confinement::Watch | Confinement::None => None,
    };
    let [(output, stdout), (errors, stderr)] =
        prepare_folder_and_outputs(spec, folder, cgroup.as_ref())
            .map_err(|error| {
                io::Error::other(format!("cannot use {}: {error}", folder.path().display()))
            })
            .map_err(node_fault)?;

    let cgroup_files = cgroup.as_ref().map_or(Ok(Vec::new()), |it| cgroups.create(it, spec));
    let started = cgroup_files.map_err(node_fault).and_then(|cgroup_files| {
        let enforces_limits = matches!(spec.confinement, Confinement::Watch);
        let meter = UsageMeter::new(spec.limits, cgroup.clone(), enforces_limits);
        let streams = match client {
            Some(streams) => give_to_owner(spec, streams),
            None => File::open("/dev/null").map(|null| [null.into(), stdout.into(), stderr.into()]),
        };
        let since_ticks = ticks_now();
        let (first, launch_errors) =
            spawn(spec, folder, cgroup_files, streams.map_err(node_fault)?, true)?;
        status::record_started(folder, first, since_ticks);
        Ok(SupervisedContainer::new(
            spec,
            folder.clone(),
            first,
            launch_errors,
            [output, errors],
            meter,
        ))
    });
    started.inspect_err(|_| cgroup.into_iter().for_each(|cgroup| cgroups.remove(cgroup)))
}

/// Starts a further process in a running container.
pub fn join(
    spec: &SpawnSpec,
    container: &SupervisedContainer,
    streams: Streams,
) -> Result<(Pid, LaunchErrors), ExitReport> {
    let node_fault = |error| node_fault(spec, error);
    let cgroup_files =
        container.meter.cgroup.as_ref().map_or(Ok(Vec::new()), Cgroup::open_for_joining);
    let streams = give_to_owner(spec, streams).map_err(node_fault)?;
    spawn(spec, &container.folder, cgroup_files.map_err(node_fault)?, streams, false)
}

fn spawn(
    spec: &SpawnSpec,
    folder: &ContainerFolder,
    cgroup_files: Vec<File>,
    streams: Streams,
    is_first: bool,
) -> Result<(Pid, LaunchErrors), ExitReport> {
    let launch_errors = LaunchErrors::new(spec).map_err(|error| node_fault(spec, error))?;
    let executable = Executable::new(&spec.command, &spec.env)
        .map_err(|error| launch_errors.exit_for(LaunchStage::Exec, &error))?;
    let pid = ChildSetup::new(spec, folder, cgroup_files, streams)
        .and_then(|setup| setup.spawn(executable, launch_errors.recorder(), is_first))
        .map_err(|error| launch_errors.exit_for(LaunchStage::Fork, &error))?;
    Ok((pid, launch_errors))
}

/// Only the owner of a pipe or a terminal can open it again, as /dev/stdout.
fn give_to_owner(spec: &SpawnSpec, streams: Streams) -> io::Result<Streams> {
    if let Some(owner) = &spec.owner {
        streams.iter().try_for_each(|stream| owner.take_ownership(stream))?;
    }
    Ok(streams)
}

fn node_fault(spec: &SpawnSpec, error: io::Error) -> ExitReport {
    ExitReport::new(spec.id, ExitStatus::DISKS_FAILED, error.to_string())
}

fn prepare_folder_and_outputs(
    spec: &SpawnSpec,
    folder: &ContainerFolder,
    cgroup: Option<&Cgroup>,
) -> io::Result<[(OutputCopier, PipeWriter); 2]> {
    let owner = spec.owner.as_ref();
    let output = |stream| {
        let (output, pipe) = OutputCopier::start(RotatingLogWriter::create(
            folder,
            stream,
            owner,
            spec.log_bytes_max,
        )?)?;
        // Only a pipe's owner can open it again, as /dev/stdout.
        owner.map(|owner| owner.take_ownership(&pipe)).transpose()?;
        io::Result::Ok((output, pipe))
    };
    let outputs = [output(LogStream::Stdout)?, output(LogStream::Stderr)?];
    status::record_starting(folder, cgroup)?;
    owner.map(|owner| folder.chown_to(owner)).transpose()?;
    Ok(outputs)
}
