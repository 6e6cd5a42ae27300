//! Runs a task inside an image's layers, and further commands inside a task that is running.
//!
//! The keeper knows nothing of images. It starts a *helper*, which is the `heddle` binary with a
//! [`Spec`] in its environment, and supervises that like any task. Start reading in `start.rs`.
//!
//! ```text
//! keeper ── helper ─┬─ init    pid 1 of the task's namespace; reaps its orphans
//!                   └─ task    pid 2; builds the root folder, and becomes the command
//! ```
//!
//! The helper passes signals on to the task, and ends exactly as the task has. The task is not
//! pid 1, since the kernel would then ignore every signal for which it has no handler. All mounts
//! are in the task's own namespace, so the kernel removes them with its last process.
//!
//! A task has its own mounts, process ids and IPC objects, and shares the node's network and host
//! name. It runs with its owner's ids, and cannot gain others. Linux 5.12 or later is needed, and
//! an agent that is not root needs user namespaces. [`probe`] finds out whether a node will do.
//!
//! # Why not runc, crun or libcontainer
//!
//! Most of an OCI runtime is what the keeper does already, or what a task must not have: cgroups,
//! saved state, hooks, seccomp and networks. None of them mounts the layers, and none opens a
//! mount's source with the rights of the task's owner, which a secure cluster depends on. `runc`
//! and `crun` would also be a second program to install on each node. What remains is a short list
//! of system calls, which `rustix` makes. `serde-saphyr` and `elf` read what CDI needs.

mod cdi;
mod failure;
mod handover;
mod init;
mod join;
mod mount;
mod namespaces;
mod privileges;
mod probe;
mod process;
mod root;
mod scratch;
mod spec;
mod start;
mod supervise;
mod sys;

pub use cdi::{CDI_FOLDERS, DeviceEdits};
pub use failure::{Failure, FailureKind};
pub use handover::run_if_helper;
pub use join::Join;
pub use mount::{AllowedSource, Mount};
pub use probe::probe;
pub use scratch::{can_join, recorded_failure};
pub use spec::{Process, Root, Spec};
