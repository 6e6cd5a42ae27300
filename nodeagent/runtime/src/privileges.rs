//! Giving up the rights that building a root folder has needed.

use std::io;

use heddle_files::Account;
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::failure::{Blame, Result};

/// What a task that runs as root keeps, so that an image can install packages or switch to a user
/// of its own. Docker's default also has `MKNOD` and `NET_RAW`, which would reach the node's disks
/// and other tasks' traffic.
const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE);

/// Returns the uid and the gid that the task will have.
pub fn task_ids(owner: Option<&Account>) -> (u32, u32) {
    let own = || (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    owner.map_or_else(own, |owner| (owner.uid, owner.gid))
}

/// Takes the task's ids, in such a way that no program can bring back more rights.
pub fn drop_to(owner: Option<&Account>) -> io::Result<()> {
    let kept = if task_ids(owner).0 == 0 { ROOT_CAPABILITIES } else { CapabilitySet::empty() };
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|&it| !kept.contains(it)) {
        match thread::remove_capability_from_bounding_set(capability) {
            // The kernel has no capability with this number or a higher one.
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    if let Some(Account { uid, gid, groups }) = owner {
        let (uid, gid) = (Uid::from_raw(*uid), Gid::from_raw(*gid));
        thread::set_thread_groups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        // A change of ids resets this to the node's default, which may allow inspection.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    keep_only(kept)
}

pub fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    let kept = thread::capabilities(None)?.permitted & kept;
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}

/// Decides whether processes of the same user may trace this one, or open its files through
/// `/proc`. Children inherit the setting until they run a program.
pub fn forbid_inspection(is_forbidden: bool) -> Result<()> {
    let behavior =
        if is_forbidden { DumpableBehavior::NotDumpable } else { DumpableBehavior::Dumpable };
    rustix::process::set_dumpable_behavior(behavior).blame_node("hide the helper from the task")
}
