//! Making the task's owner stand in for the image's user.
//!
//! An image expects its user to own certain files, such as all of `/root`, but a task runs with its
//! owner's uid. So the layers are mounted with those two uids exchanged, and likewise the gids.
//! This gives no rights on the node, and changes nothing on the disk.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use heddle_files::Account;
use rustix::process::WaitOptions;
use rustix::thread::UnshareFlags;

use super::accounts;
use crate::{Root, sys};

/// A user namespace that no process is in. The kernel takes a mount's mapping in this form.
pub struct IdMapping(File);

impl IdMapping {
    /// Returns `None` if the node has no user namespaces, and files then keep the image's owners.
    /// Without an owner no mapping is needed: the task is root, or the user who unpacked the
    /// layers.
    pub fn for_owner(root: &Root, owner: Option<&Account>) -> Option<Self> {
        let owner = owner.filter(|owner| owner.uid != 0)?;
        let (uid, gid) = accounts::ids_of_image_user(root);
        Self::create(&exchanging(uid, owner.uid), &exchanging(gid, owner.gid)).ok()
    }

    pub fn namespace(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn create(uid_map: &str, gid_map: &str) -> io::Result<Self> {
        let (mut own_end, childs_end) = UnixStream::pair()?;
        let child = sys::fork(|| hold_new_namespace(&childs_end).map_or(1, |()| 0))?;
        drop(childs_end);
        let folder = format!("/proc/{}", child.as_raw_nonzero());
        let namespace = own_end
            .read_exact(&mut [0])
            .and_then(|()| fs::write(format!("{folder}/uid_map"), uid_map))
            .and_then(|()| fs::write(format!("{folder}/gid_map"), gid_map))
            .and_then(|()| File::open(format!("{folder}/ns/user")));
        drop(own_end);
        rustix::process::waitpid(Some(child), WaitOptions::empty())?;
        namespace.map(Self)
    }
}

fn hold_new_namespace(mut to_parent: &UnixStream) -> io::Result<()> {
    sys::close_all_but(3, to_parent.as_fd());
    sys::unshare(UnshareFlags::NEWUSER)?;
    to_parent.write_all(b".")?;
    to_parent.read(&mut [0]).map(drop)
}

/// Returns the lines of a map that exchanges two ids, and leaves all others as they are.
fn exchanging(one: u32, other: u32) -> String {
    let (low, high) = (one.min(other), one.max(other));
    let unchanged = |start: u32, end: u32| (start, start, end.saturating_sub(start));
    let (after_low, after_high) = (low.saturating_add(1), high.saturating_add(1));
    let ranges = [
        unchanged(0, low),
        (low, high, 1),
        unchanged(after_low, high),
        (high, low, u32::from(low != high)),
        unchanged(after_high, u32::MAX),
    ];
    let used = ranges.into_iter().filter(|&(.., count)| count > 0);
    used.map(|(from, to, count)| format!("{from} {to} {count}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_covers_every_id_once() {
        assert_eq!(exchanging(7, 0), "0 7 1\n1 1 6\n7 0 1\n8 8 4294967287\n");
        assert_eq!(exchanging(5, 6), "0 0 5\n5 6 1\n6 5 1\n7 7 4294967288\n");
        assert_eq!(exchanging(5, 5), "0 0 5\n5 5 1\n6 6 4294967289\n");
    }
}
