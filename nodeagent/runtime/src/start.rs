//! The helper's life, from an empty scratch folder to the task's exit.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::Pid;

use crate::failure::{Blame, Result, print_note};
use crate::init::Init;
use crate::root::IdMapping;
use crate::scratch::Scratch;
use crate::{Spec, namespaces, privileges, process, root, supervise};

struct RunningTask {
    pid: Pid,
    init: Init,
    _layer_locks: Vec<File>,
}

pub fn run(spec: &Spec) -> Result<Infallible> {
    let mut scratch = Scratch::create(&spec.scratch)?;
    let task = start(spec).inspect_err(|failure| scratch.record_failure(failure))?;
    scratch.open_for_joining();
    let status = supervise::wait_for(task.pid, &[]);
    task.init.on_task_ended();
    supervise::exit_as(status)
}

fn start(spec: &Spec) -> Result<RunningTask> {
    spec.notes.iter().for_each(print_note);

    let layer_locks = spec.root.layers.iter().map(lock_layer).collect::<Result<_>>()?;
    // This forks a process, which must not be the first one of the new pid namespace.
    let mapping = IdMapping::for_owner(&spec.root, spec.process.owner.as_ref());
    // A process follows a change of the root folder only if it is in that folder.
    rustix::process::chdir("/").blame_node("leave the task's folder")?;
    namespaces::create()?;

    // The children are visible to the task, and begin with descriptors that lead out of its root.
    privileges::forbid_inspection(true)?;
    let init = Init::spawn()?;
    let pid = process::spawn(&spec.process, || root::enter(spec, mapping.as_ref()))?;
    // The helper is not visible to the task, and joining needs its namespaces.
    privileges::forbid_inspection(false)?;
    Ok(RunningTask { pid, init, _layer_locks: layer_locks })
}

fn lock_layer(layer: &PathBuf) -> Result<File> {
    let lock = || {
        let folder = File::open(layer)?;
        folder.lock_shared()?;
        // The layer may have been evicted while we waited for the lock.
        match layer.metadata()?.ino() == folder.metadata()?.ino() {
            true => Ok(folder),
            false => Err(io::Error::other("it has been evicted")),
        }
    };
    lock().blame_node(format!("use the layer {}", layer.display()))
}
