//! Starts a container's first process.

use std::io::{self, PipeWriter};

use heddle_api::agent::Exit;
use heddle_api::{ExitStatus, LogStream};

use super::cgroups::Cgroups;
use super::child::Setup;
use super::container::Container;
use super::image::Image;
use super::meter::Meter;
use super::output::Output;
use super::outset::{Outset, Stage};
use super::processes::ticks_now;
use super::protocol::{Confinement, Spawn};
use super::status;
use crate::cgroup::Cgroup;
use crate::folders::Folder;
use crate::logs::Writer;

/// If there can be no process, the container has ended already. A failure after the fork comes to
/// light when the process is reaped.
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
    let started = entrances.map_err(nodes_fault).and_then(|entrances| {
        let watches = matches!(order.confinement, Confinement::Watch);
        let meter = Meter::new(order.limits, cgroup.clone(), watches);
        let outset = Outset::new(order).map_err(nodes_fault)?;
        let image = Image::new(&order.command, &order.env)
            .map_err(|error| outset.blame(Stage::Exec, &error))?;
        let since_ticks = ticks_now();
        let first = Setup::new(order, folder, entrances, [stdout, stderr])
            .and_then(|setup| setup.fork(&image, &outset))
            .map_err(|error| outset.blame(Stage::Fork, &error))?;
        status::note_start(folder, first, since_ticks);
        Ok(Container::new(order, folder.clone(), first, outset, [output, errors], meter))
    });
    started.inspect_err(|_| cgroup.into_iter().for_each(|cgroup| cgroups.remove(cgroup)))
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
