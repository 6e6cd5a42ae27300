//! The cgroups that the keeper has made, or has taken over, and must not leave behind.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use rustix::process::Signal;

use super::processes::Process;
use crate::cgroup::{Cgroup, Limits};

#[derive(Default)]
pub struct Cgroups {
    /// More than one if agents with different cgroups or flags have come and gone.
    subtrees: BTreeSet<Cgroup>,
    /// Those of ended containers that were still busy.
    leftovers: Vec<Cgroup>,
}

impl Cgroups {
    /// Returns the files by which a process enters it.
    pub fn create(&mut self, cgroup: &Cgroup, limits: &Limits) -> io::Result<Vec<File>> {
        self.subtrees.insert(cgroup.parent());
        match cgroup.create(limits) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                cgroup.parent().create_subtree().and_then(|()| cgroup.create(limits))
            }
            created => created,
        }
    }

    /// Kills whatever is still in it.
    pub fn remove(&mut self, cgroup: Cgroup) {
        self.subtrees.insert(cgroup.parent());
        if !cgroup.remove() {
            kill_members(&cgroup);
            self.leftovers.push(cgroup);
        }
    }

    pub fn remove_leftovers(&mut self) {
        std::mem::take(&mut self.leftovers).into_iter().for_each(|cgroup| self.remove(cgroup));
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for subtree in self.subtrees.iter().filter(|subtree| !subtree.remove()) {
            tracing::warn!("cannot remove {subtree:?}, as processes are left in it");
        }
    }
}

/// Says whether there were any.
pub fn kill_members(cgroup: &Cgroup) -> bool {
    cgroup.forbid_forks();
    let listed: Vec<_> = cgroup.members().into_iter().filter_map(Process::read).collect();
    // An id that is listed both before and after its process was read is that of a member.
    let members = BTreeSet::from_iter(cgroup.members());
    listed.iter().filter(|it| members.contains(&it.pid)).for_each(|it| it.signal(Signal::KILL));
    !members.is_empty()
}
