//! Running a further command inside a task, with the task's account, variables and folder.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use crate::failure::{Blame, Failure, FailureKind, Result};
use crate::handover::{Handover, START};
use crate::namespaces::Namespaces;
use crate::scratch::running_helper;
use crate::{Process, privileges, process, supervise, sys};

/// A command to run inside a task. It is killed when its helper is, or when the task's last process
/// ends. If it cannot be started, its helper says why on stderr, and exits with 125, 126 or 127.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    /// The scratch folder in the task's [`Spec`](crate::Spec).
    pub scratch: PathBuf,
    /// The files through which a process joins the task's cgroup, such as its `cgroup.procs`.
    pub cgroup_files: Vec<PathBuf>,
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
    open_files: Rlimit,
}

#[derive(Deserialize)]
struct StartOrder {
    process: Process,
}

pub fn run(join: Join) -> Result<Infallible> {
    let target = find_target(&join.scratch).blame_node("find the task's helper")?;
    let Target { namespaces, handover, open_files } =
        target.ok_or_else(|| Failure::new(FailureKind::Task, "the task is not running"))?;
    let StartOrder { process } = handover.order(START)?;
    let env = handover.variables().into_iter().chain(join.env).collect();

    for file in &join.cgroup_files {
        fs::write(file, "0").blame_node("join the task's cgroup")?;
    }
    // A command that inherited an agent's protection from the OOM killer would hang at its limit.
    if fs::read_to_string("/proc/self/oom_score_adj").is_ok_and(|score| score.starts_with('-')) {
        fs::write("/proc/self/oom_score_adj", "0").blame_node("take the task's limits")?;
    }
    rustix::process::setrlimit(Resource::Nofile, open_files)
        .blame_node("take the task's limits")?;
    namespaces.enter().blame_node("enter the task's namespaces")?;
    privileges::forbid_inspection(true)?;
    let child = process::spawn(&Process { command: join.command, env, ..process }, || Ok(()))?;
    supervise::exit_as(supervise::wait_for(child))
}

fn find_target(scratch: &Path) -> io::Result<Option<Target>> {
    let Some(helper) = running_helper(scratch)? else { return Ok(None) };
    let read = || {
        let environ = fs::read(format!("/proc/{}/environ", helper.as_raw_nonzero()))?;
        Ok(Target {
            namespaces: Namespaces::of_helper(helper)?,
            handover: Handover::parse(&environ),
            open_files: sys::open_files_limit(helper)?,
        })
    };
    let target = read();
    // If the helper still has its lock, its pid has not passed to another process meanwhile.
    (running_helper(scratch)? == Some(helper)).then_some(target).transpose()
}
