//! Threads that create the keeper's child processes.
//!
//! `fork` copies the keeper's page tables, and then each page that either side writes. That costs more
//! than a short task does. So, as with `vfork`, a child shares the keeper's memory until `exec`. The
//! thread that created the child is suspended meanwhile, and a hung mount or a SIGSTOP can make that last
//! forever. So that thread is never the keeper's main one.

#![expect(unsafe_code, reason = "the standard library's spawn waits for `exec`")]

use std::ffi::c_void;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::thread::futex;

use super::processes::Pid;

/// The child's stack has this many bytes, and those that the caller asks for.
const STACK_BYTES: usize = 256 << 10;

/// A spawner never ends. To the kernel it is its children's parent, so its end would signal each child
/// that has set `PR_SET_PDEATHSIG`.
static IDLE_SPAWNERS: Mutex<Vec<Sender<Job>>> = Mutex::new(Vec::new());
static THREAD_IDS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Before Linux 5.16, a child's core dump kills every process that shares its memory. Before 5.19, a
/// cgroup may record no peak of memory, without which the keeper's peak is reported as the task's.
/// With `suid_dumpable` at 1, the child's owner could write to the keeper's memory.
static IS_SHARING_SAFE: LazyLock<bool> = LazyLock::new(|| {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let version = release.split('.').take(2).map(|it| it.parse().unwrap_or(0));
    let dumpable = std::fs::read_to_string("/proc/sys/fs/suid_dumpable");
    version.ge([5, 19]) && dumpable.is_ok_and(|it| it.trim() != "1")
});

pub struct ChildTask {
    /// Runs in the child, with all signals blocked. It may only make system calls, must write to no
    /// memory but its stack, and must not use the C library's wrappers that act on all threads.
    pub run: Box<dyn Fn() + Send>,
    pub extra_stack_bytes: usize,
    /// Must be false if the child joins a cgroup that has other processes. When one of those runs out of
    /// memory, the kernel may kill them all, and every process that shares memory with them.
    pub may_share_memory: bool,
}

struct Job {
    task: ChildTask,
    /// Zero at first, and then the child's pid or a negated error number.
    outcome: Arc<AtomicU32>,
}

/// Returns as soon as the child exists. The child exits with 1 if `run` returns.
pub fn spawn(task: ChildTask) -> io::Result<Pid> {
    let idle = IDLE_SPAWNERS.lock().pop();
    let (spawner, outcome) = (idle.map_or_else(start_spawner, Ok)?, Arc::new(AtomicU32::new(0)));
    spawner.send(Job { task, outcome: outcome.clone() }).expect("a spawner never ends");
    loop {
        match outcome.load(Ordering::Acquire) as i32 {
            0 => _ = futex::wait(&outcome, futex::Flags::PRIVATE, 0, None),
            error @ ..0 => return Err(io::Error::from_raw_os_error(-error)),
            pid => return Ok(pid),
        }
    }
}

pub fn thread_ids() -> Vec<Pid> {
    THREAD_IDS.lock().clone()
}

fn start_spawner() -> io::Result<Sender<Job>> {
    let (sender, jobs) = channel::<Job>();
    let own = sender.clone();
    std::thread::Builder::new().name("spawner".into()).spawn(move || {
        // The keeper's handlers must not run in a child, which inherits this mask.
        // SAFETY: the set is plain numbers.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
        }
        THREAD_IDS.lock().push(rustix::thread::gettid().as_raw_pid());
        let mut stack = Vec::new();
        for job in jobs {
            let _huge_pages = HugePagesAllowed::new();
            job.publish(job.create_child(&mut stack));
            IDLE_SPAWNERS.lock().push(own.clone());
        }
    })?;
    Ok(sender)
}

impl Job {
    /// Returns the pid, or a negated error number. `u128` aligns the stack to 16 bytes.
    fn create_child(&self, stack: &mut Vec<u128>) -> i32 {
        extern "C" fn run_child(job: *mut c_void) -> i32 {
            // SAFETY: the job is the child's own copy, or its owner is suspended until `exec`.
            let job = unsafe { &*job.cast::<Job>() };
            job.publish(rustix::process::getpid().as_raw_pid());
            (job.task.run)();
            1
        }
        stack.reserve((STACK_BYTES + self.task.extra_stack_bytes) / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = match self.task.may_share_memory && *IS_SHARING_SAFE {
            true => libc::SIGCHLD | libc::CLONE_VM | libc::CLONE_VFORK,
            false => libc::SIGCHLD,
        };
        let job = std::ptr::from_ref(self).cast_mut();
        // SAFETY: nothing else uses the stack, and `ChildTask` states what the child may do.
        match unsafe { libc::clone(run_child, top.cast(), flags, job.cast()) } {
            ..0 => -io::Error::last_os_error().raw_os_error().unwrap_or(libc::EAGAIN),
            pid => pid,
        }
    }

    /// The child and the spawner both call this, since either may be the first to run.
    fn publish(&self, outcome: i32) {
        if self.outcome.swap(outcome as u32, Ordering::Release) == 0 {
            let _ = futex::wake(&self.outcome, futex::Flags::PRIVATE, 1);
        }
    }
}

/// The keeper's allocator has turned huge pages off, which a child would inherit. The setting belongs
/// to the memory that the two share, so it is lifted for as long as any child is being created.
struct HugePagesAllowed;

static CHILDREN_BEING_CREATED: Mutex<usize> = Mutex::new(0);

impl HugePagesAllowed {
    fn new() -> Self {
        Self::count(1);
        Self
    }

    fn count(change: isize) {
        let children = &mut *CHILDREN_BEING_CREATED.lock();
        *children = children.strict_add_signed(change);
        let _ = rustix::thread::disable_transparent_huge_pages(*children == 0);
    }
}

impl Drop for HugePagesAllowed {
    fn drop(&mut self) {
        Self::count(-1);
    }
}
