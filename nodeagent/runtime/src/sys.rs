//! The system calls that `rustix` lacks or calls unsafe. They are sound here because a helper has
//! one thread whenever it makes them.

#![expect(unsafe_code, reason = "the C library alone has these calls")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::time::Duration;

use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

/// A signal that was waiting for this process.
pub struct Received {
    pub signal: i32,
    pub sender: Option<Pid>,
}

/// Runs `child` in a new process, which exits with the code that `child` returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: no other thread can hold a lock, and the child never returns to the caller's code.
    match Pid::from_raw(check(unsafe { libc::fork() })?) {
        Some(pid) => Ok(pid),
        None => exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(125)),
    }
}

/// Exits without running destructors, which would undo what another process still uses.
pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` takes no pointer.
    unsafe { libc::_exit(code) }
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: the table of descriptors stays as it is.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Closes every descriptor from `first` on, except `kept`. The caller must be a forked child that
/// uses none of them again.
pub fn close_all_but(first: i32, kept: BorrowedFd) {
    // SAFETY: the values that own these descriptors belong to the parent's frames, to which a child
    // of `fork` never returns.
    unsafe { close_fds::close_open_fds(first, &[kept.as_raw_fd()]) }
}

pub fn block_all_signals() {
    // A parent that ignores SIGCHLD would otherwise keep us from learning how the task has ended.
    set_disposition(libc::SIGCHLD, libc::SIG_DFL);
    set_mask(&signal_set(None));
}

/// Gives every signal its default response, and delivers those that were waiting.
pub fn restore_signals() {
    (1..=libc::SIGRTMAX()).for_each(|signal| set_disposition(signal, libc::SIG_DFL));
    // SAFETY: a set of zeros is the empty set.
    set_mask(&unsafe { std::mem::zeroed() });
}

/// Makes the kernel reap this process's children as they end.
pub fn reap_automatically() {
    set_disposition(libc::SIGCHLD, libc::SIG_IGN);
}

/// Takes one blocked signal: `only` or else any. Returns `None` after `timeout`, or when the
/// process has been stopped and continued.
pub fn take_signal(only: Option<i32>, timeout: Option<Duration>) -> Option<Received> {
    let timeout = timeout
        .map(|it| libc::timespec { tv_sec: it.as_secs() as _, tv_nsec: it.subsec_nanos() as _ });
    let timeout = timeout.as_ref().map_or(null(), std::ptr::from_ref);
    // SAFETY: the structure is plain numbers, and each pointer is null or to a live value.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let signal = check(libc::sigtimedwait(&signal_set(only), &mut info, timeout)).ok()?;
        let is_sent = info.si_code == libc::SI_USER;
        Some(Received { signal, sender: is_sent.then(|| Pid::from_raw(info.si_pid())).flatten() })
    }
}

/// Sends any signal, including the real-time ones that `rustix` keeps out of its safe interface.
pub fn send_signal(pid: Pid, signal: i32) {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(pid.as_raw_nonzero().get(), signal) };
}

/// Ends this process by `signal`, while the other signals stay blocked.
pub fn die_by(signal: i32) -> ! {
    set_disposition(signal, libc::SIG_DFL);
    send_signal(rustix::process::getpid(), signal);
    // SAFETY: the pointer is to a live set.
    unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &signal_set(Some(signal)), null_mut()) };
    exit(128 + signal)
}

/// What to change about a mount and all mounts below it.
#[derive(Clone, Copy)]
pub enum MountChange<'a> {
    Restrict(MountAttrFlags),
    /// Keeps out the node's later mounts.
    MakePrivate,
    /// Shows files' owners as this user namespace maps them.
    MapIds(BorrowedFd<'a>),
}

pub fn change_mount(tree: BorrowedFd, change: MountChange) -> io::Result<()> {
    // These are the fields of `struct mount_attr`: flags to set, flags to clear, propagation and a
    // user namespace.
    let attributes: [u64; 4] = match change {
        MountChange::Restrict(flags) => [flags.bits().into(), 0, 0, 0],
        MountChange::MakePrivate => [0, 0, libc::MS_PRIVATE as _, 0],
        MountChange::MapIds(namespace) => {
            [MountAttrFlags::MOUNT_ATTR_IDMAP.bits().into(), 0, 0, namespace.as_raw_fd() as u64]
        }
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (tree, path, size) = (tree.as_raw_fd(), c"".as_ptr(), size_of_val(&attributes));
    // SAFETY: both pointers are to live values, and the size is that of the second.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, path, flags, attributes.as_ptr(), size)
    };
    check(result as i32).map(drop)
}

fn signal_set(only: Option<i32>) -> libc::sigset_t {
    // SAFETY: a set of zeros is the empty set, and the pointers are to that live set.
    unsafe {
        let mut set = std::mem::zeroed();
        match only {
            Some(signal) => libc::sigaddset(&mut set, signal),
            None => libc::sigfillset(&mut set),
        };
        set
    }
}

fn set_mask(set: &libc::sigset_t) {
    // SAFETY: the pointer is to a live set.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, set, null_mut()) };
}

fn set_disposition(signal: i32, disposition: libc::sighandler_t) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, disposition) };
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
