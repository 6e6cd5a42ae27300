//! The set-up that a container's first process performs before `exec`.
//!
//! The process may still share the keeper's memory, so only system calls are allowed: no lock, and no
//! allocation.

#![expect(unsafe_code, reason = "the C library alone has these calls")]

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::LazyLock;

use heddle_files::Account;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Gid, Resource, Rlimit, Uid};

use super::exec::Streams;
use super::executable::Executable;
use super::launch_errors::{FailureRecorder, LaunchStage};
use super::mounts::MountNamespace;
use super::processes::Pid;
use super::protocol::SpawnSpec;
use super::spawners::{self, ChildTask};
use crate::folders::ContainerFolder;

/// True if the operator has protected the daemons from the kernel's OOM killer. A container that
/// inherited the protection would hang at its memory limit.
static IS_OOM_PROTECTED: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/proc/self/oom_score_adj").is_ok_and(|score| score.starts_with('-'))
});

pub struct ChildSetup {
    /// The files through which the child joins its cgroup.
    cgroup_files: Vec<File>,
    /// The child's stdin, stdout and stderr.
    streams: Streams,
    has_terminal: bool,
    work: CString,
    chdir: Option<CString>,
    namespace: Option<MountNamespace>,
    open_files: Rlimit,
    owner: Option<Owner>,
    resets_oom_score: bool,
}

struct Owner {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl From<&Account> for Owner {
    fn from(account: &Account) -> Self {
        let groups = account.groups.iter().copied().map(Gid::from_raw).collect();
        Self { uid: Uid::from_raw(account.uid), gid: Gid::from_raw(account.gid), groups }
    }
}

impl ChildSetup {
    pub fn new(
        spec: &SpawnSpec,
        folder: &ContainerFolder,
        cgroup_files: Vec<File>,
        streams: Streams,
    ) -> io::Result<Self> {
        let Rlimit { maximum, .. } = rustix::process::getrlimit(Resource::Nofile);
        let current = spec.open_files.into_iter().chain(maximum).min();
        Ok(Self {
            cgroup_files,
            has_terminal: streams[0].is_terminal(),
            streams,
            work: CString::new(folder.work().as_os_str().as_bytes())?,
            chdir: spec.chdir.as_deref().map(CString::new).transpose()?,
            namespace: spec
                .mounts
                .as_ref()
                .map(|it| MountNamespace::new(it, folder))
                .transpose()?,
            open_files: Rlimit { current, maximum },
            owner: spec.owner.as_ref().filter(|_| !spec.is_helper).map(Owner::from),
            resets_oom_score: *IS_OOM_PROTECTED,
        })
    }

    /// Creates the child. Does not wait for `exec`, which a hung mount or a SIGSTOP can block
    /// forever. `is_first` is false if the container has processes already.
    pub fn spawn(
        self,
        executable: Executable,
        failures: FailureRecorder,
        is_first: bool,
    ) -> io::Result<Pid> {
        spawners::spawn(ChildTask {
            extra_stack_bytes: executable.stack_bytes(),
            // Without a cgroup, the keeper's peak of memory would be reported as the task's.
            may_share_memory: is_first && !self.cgroup_files.is_empty(),
            run: Box::new(move || {
                let Err((stage, error)) = self.exec(&executable, failures.descriptor());
                failures.record(stage, &error);
            }),
        })
    }

    fn exec(
        &self,
        executable: &Executable,
        kept: RawFd,
    ) -> Result<Infallible, (LaunchStage, io::Error)> {
        self.apply(kept).map_err(|error| (LaunchStage::SetUp, error))?;
        self.change_folder().map_err(|error| (LaunchStage::Chdir, error))?;
        // SAFETY: the set is plain numbers.
        unsafe {
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::pthread_sigmask(libc::SIG_SETMASK, &none, null_mut());
        }
        let error = executable.exec();
        let lacks_interpreter = error.kind() == io::ErrorKind::NotFound && executable.exists();
        Err((if lacks_interpreter { LaunchStage::Interpreter } else { LaunchStage::Exec }, error))
    }

    fn apply(&self, kept: RawFd) -> io::Result<()> {
        detach()?;
        if self.has_terminal {
            rustix::process::ioctl_tiocsctty(&self.streams[0])?;
        }
        for (target, stream) in (0..).zip(&self.streams) {
            // SAFETY: `dup2` takes no pointer, and the child never uses the replaced descriptor.
            check_syscall(unsafe { libc::dup2(stream.as_raw_fd(), target) })?;
        }
        self.apply_limits()?;
        self.namespace.as_ref().map_or(Ok(()), MountNamespace::enter)?;
        rustix::process::chdir(self.work.as_c_str())?;
        close_all_but(kept);
        self.owner.as_ref().map_or(Ok(()), switch_user)
    }

    /// This comes after the switch to the owner, so that only a folder that the owner may enter will do.
    fn change_folder(&self) -> io::Result<()> {
        Ok(self.chdir.as_deref().map_or(Ok(()), rustix::process::chdir)?)
    }

    fn apply_limits(&self) -> io::Result<()> {
        if self.resets_oom_score {
            let how = OFlags::WRONLY | OFlags::CLOEXEC;
            let score = rustix::fs::open(c"/proc/self/oom_score_adj", how, Mode::empty())?;
            rustix::io::write(score, b"0")?;
        }
        for file in &self.cgroup_files {
            rustix::io::write(file, b"0")?;
        }
        Ok(rustix::process::setrlimit(Resource::Nofile, self.open_files)?)
    }
}

fn check_syscall(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Closes the inherited descriptors, or a child that blocks before `exec` would keep the keeper's
/// lock and sockets open. Before Linux 5.9 the call fails, and only `exec` closes them.
fn close_all_but(kept: RawFd) {
    for (first, last) in [(3, kept - 1), (kept + 1, RawFd::MAX)] {
        // SAFETY: the child neither uses nor drops any of these descriptors again.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}

/// Gives the process a session of its own and the default response to every signal, and makes it
/// the parent of any orphan below it.
fn detach() -> io::Result<()> {
    // Otherwise containers would inherit ignored signals, such as SIGHUP from `nohup`.
    for signal in 1..32 {
        // SAFETY: no handler is installed, and `signal` may be called after a fork.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    rustix::process::setsid()?;
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Switches to `owner`. The uid is set last, since only root can change the groups. The C library's
/// calls would switch the keeper's threads too.
fn switch_user(owner: &Owner) -> io::Result<()> {
    rustix::thread::set_thread_groups(&owner.groups)?;
    rustix::thread::set_thread_gid(owner.gid)?;
    Ok(rustix::thread::set_thread_uid(owner.uid)?)
}
