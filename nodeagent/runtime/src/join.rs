//! Running a further command inside a task, with the task's account, variables and folder.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::failure::{Blame, Failure, FailureKind, Result};
use crate::handover::{Handover, START};
use crate::namespaces::Namespaces;
use crate::scratch::running_helper;
use crate::{Process, privileges, process, supervise};

/// A command to run inside a task. It is killed when its helper is, or when the task's last process
/// ends. If it cannot be started, its helper says why on stderr, and exits with 125, 126 or 127.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    /// The scratch folder in the task's [`Spec`](crate::Spec).
    pub scratch: PathBuf,
    #[serde(skip)]
    pub command: Vec<String>,
    /// Variables to add to the task's own, such as `TERM`.
    #[serde(skip)]
    pub env: BTreeMap<String, String>,
}

/// What is read from the task's helper, which unlike the task cannot have changed any of it.
struct Target {
    namespaces: Namespaces,
    handover: Handover,
}

#[derive(Deserialize)]
struct StartOrder {
    process: Process,
}

pub fn run(join: Join) -> Result<Infallible> {
    let target = find_target(&join.scratch).blame_node("find the task's helper")?;
    let Target { namespaces, handover } =
        target.ok_or_else(|| Failure::new(FailureKind::Task, "the task is not running"))?;
    let StartOrder { process } = handover.order(START)?;
    let env = handover.variables().into_iter().chain(join.env).collect();

    namespaces.enter().blame_node("enter the task's namespaces")?;
    privileges::forbid_inspection(true)?;
    let child = process::spawn(&Process { command: join.command, env, ..process }, || Ok(()))?;
    // The keeper sends these two when the client has gone.
    supervise::exit_as(supervise::wait_for(child, &[Signal::HUP, Signal::CONT]))
}

fn find_target(scratch: &Path) -> io::Result<Option<Target>> {
    let Some(helper) = running_helper(scratch)? else { return Ok(None) };
    let read = || {
        let environ = fs::read(format!("/proc/{}/environ", helper.as_raw_nonzero()))?;
        Ok(Target {
            namespaces: Namespaces::of_helper(helper)?,
            handover: Handover::parse(&environ),
        })
    };
    let target = read();
    // If the helper still has its lock, its pid has not passed to another process meanwhile.
    (running_helper(scratch)? == Some(helper)).then_some(target).transpose()
}
