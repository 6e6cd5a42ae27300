//! Finding out whether a node can run images, by starting a task in an empty one.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::failure::{Blame, Failure, FailureKind, Result};
use crate::{Process, Root, Spec, recorded_failure};

/// Fails with the reason if this node cannot run images. `helper` is the program that calls
/// [`run_if_helper`](crate::run_if_helper). `folder` must be on the disk of the tasks' scratch
/// folders, and is created and removed. This call blocks.
pub fn probe(helper: &Path, folder: &Path) -> Result<()> {
    let folder = &std::path::absolute(folder).blame_node("find the folder to test images in")?;
    remove(folder);
    let outcome = run_empty_image(helper, folder);
    remove(folder);
    outcome
}

fn run_empty_image(helper: &Path, folder: &Path) -> Result<()> {
    let task_folder = folder.join("task");
    fs::create_dir_all(&task_folder).blame_node(format!("create {}", folder.display()))?;
    let spec = Spec {
        scratch: folder.join("scratch"),
        root: Root { task_folder, user_name: "probe".into(), ..Root::default() },
        process: Process {
            command: vec!["/missing".into()],
            working_directory: "/".into(),
            ..Process::default()
        },
        notes: Vec::new(),
    };
    let mut command = Command::new(helper);
    command.env_clear().envs(spec.helper_environment()?).stdin(Stdio::null());
    let output = command.output().blame_node(format!("run {}", helper.display()))?;
    match recorded_failure(&spec.scratch) {
        // Looking for the command is the last step, so all the others have worked.
        Some(failure) if failure.kind == FailureKind::CommandNotFound => Ok(()),
        Some(failure) => Err(failure),
        None => {
            let (status, errors) = (output.status, String::from_utf8_lossy(&output.stderr));
            let why = format!("the helper ended with {status}: {}", errors.trim());
            Err(Failure::new(FailureKind::Node, why))
        }
    }
}

/// What cannot be removed makes the next probe fail, with a message that names the folder.
fn remove(folder: &Path) {
    open_up(folder);
    let _ = fs::remove_dir_all(folder);
}

/// An overlay leaves folders that not even their owner may list.
fn open_up(folder: &Path) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.for_each(|entry| open_up(&entry.path()));
}
