//! What a container's first process does to itself between `fork` and `exec`.
//!
//! Only system calls are allowed there: no lock, and no allocation.

#![expect(unsafe_code, reason = "the C library alone has these calls")]

use std::fs::{self, File};
use std::io;
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit};

use crate::owner::Owner;

/// An error number is all that the child can send back. Adding this tells one from the set-up, which
/// is the node's fault, from one of `exec`, which is the task's.
const SETUP_FAILED: i32 = 1 << 16;

/// Whether the operator has shielded the daemons from the kernel's OOM killer. A container that
/// inherited that would hang at its memory limit.
static IS_SHIELDED: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/proc/self/oom_score_adj").is_ok_and(|score| score.starts_with('-'))
});

pub struct Setup {
    /// Of its cgroup.
    entrances: Vec<File>,
    open_files: Rlimit,
    owner: Option<Owner>,
    unshield: bool,
}

impl Setup {
    pub fn new(entrances: Vec<File>, open_files: Option<u64>, owner: Option<Owner>) -> Self {
        let Rlimit { maximum, .. } = rustix::process::getrlimit(Resource::Nofile);
        let open_files = Rlimit { current: open_files.into_iter().chain(maximum).min(), maximum };
        Self { entrances, open_files, owner, unshield: *IS_SHIELDED }
    }

    pub fn apply(&self) -> io::Result<()> {
        let marked = |error: io::Error| SETUP_FAILED + error.raw_os_error().unwrap_or_default();
        let applied = detach().and_then(|()| self.confine());
        applied.map_err(|error| io::Error::from_raw_os_error(marked(error)))
    }

    fn confine(&self) -> io::Result<()> {
        if self.unshield {
            let how = OFlags::WRONLY | OFlags::CLOEXEC;
            let score = rustix::fs::open(c"/proc/self/oom_score_adj", how, Mode::empty())?;
            rustix::io::write(score, b"0")?;
        }
        for entrance in &self.entrances {
            rustix::io::write(entrance, b"0")?;
        }
        rustix::process::setrlimit(Resource::Nofile, self.open_files)?;
        self.owner.as_ref().map_or(Ok(()), assume)
    }
}

/// The cause, if it was the set-up that failed.
pub fn failure_in(error: &io::Error) -> Option<io::Error> {
    let number = error.raw_os_error().filter(|&number| number >= SETUP_FAILED)?;
    Some(io::Error::from_raw_os_error(number - SETUP_FAILED))
}

/// Gives the process a session of its own and the default response to every signal, and makes it
/// the parent of any orphan below it.
fn detach() -> io::Result<()> {
    // An agent under `nohup` would otherwise pass on its deafness.
    for signal in 1..32 {
        // SAFETY: no handler is installed, and `signal` may be called after a fork.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    rustix::process::setsid()?;
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// The user goes last, since it takes root to change the groups.
fn assume(owner: &Owner) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of one live slice.
    let failed = unsafe {
        libc::setgroups(owner.groups.len(), owner.groups.as_ptr()) != 0
            || libc::setgid(owner.gid) != 0
            || libc::setuid(owner.uid) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
