//! The cgroups that the keeper has created or taken over, and must remove before it exits.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use heddle_api::ApplicationId;
use rustix::process::Signal;

use super::processes::Process;
use super::protocol::SpawnSpec;
use crate::cgroup::{Cgroup, Limits};

#[derive(Default)]
pub struct OwnedCgroups {
    /// There are several subtrees if successive agents had different cgroups or flags.
    subtrees: BTreeSet<Cgroup>,
    /// The cgroups of ended containers that could not be removed yet, as processes were left.
    leftovers: Vec<Cgroup>,
    /// The cgroups of containers that have just succeeded, for the next ones of their applications.
    spares: Vec<(ApplicationId, Limits, Cgroup)>,
}

impl OwnedCgroups {
    /// Creates `cgroup`, and returns the files through which a process joins it.
    pub fn create(&mut self, cgroup: &Cgroup, spec: &SpawnSpec) -> io::Result<Vec<File>> {
        let limits = &spec.limits;
        let wanted = (spec.id.application(), spec.limits);
        if let Some(index) = self.spares.iter().rposition(|&(id, limits, _)| (id, limits) == wanted)
        {
            let (.., spare) = self.spares.remove(index);
            match spare.pass_to(cgroup, limits) {
                Ok(files) => return Ok(files),
                Err(_) => self.remove(spare),
            }
        }
        self.subtrees.insert(cgroup.parent());
        match cgroup.create(limits) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                cgroup.parent().create_subtree().and_then(|()| cgroup.create(limits))
            }
            created => created,
        }
    }

    /// Removes `cgroup`. If processes are left in it, kills them and tries again later.
    pub fn remove(&mut self, cgroup: Cgroup) {
        self.subtrees.insert(cgroup.parent());
        if !cgroup.remove() {
            kill_members(&cgroup);
            self.leftovers.push(cgroup);
        }
    }

    /// Keeps the cgroup of a container that has succeeded until [`Self::remove_unused`], if it can be
    /// passed to another.
    pub fn keep_as_spare(&mut self, cgroup: Cgroup, application: ApplicationId, limits: Limits) {
        match cgroup {
            Cgroup::V1(_) => self.spares.push((application, limits, cgroup)),
            Cgroup::V2(_) => self.remove(cgroup),
        }
    }

    pub fn remove_unused(&mut self) {
        let spares = std::mem::take(&mut self.spares).into_iter().map(|(.., cgroup)| cgroup);
        spares.chain(std::mem::take(&mut self.leftovers)).for_each(|cgroup| self.remove(cgroup));
    }
}

impl Drop for OwnedCgroups {
    fn drop(&mut self) {
        for subtree in self.subtrees.iter().filter(|subtree| !subtree.remove()) {
            tracing::warn!("cannot remove {subtree:?}, as processes are left in it");
        }
    }
}

/// Kills the processes in `cgroup`, and returns true if there were any.
pub fn kill_members(cgroup: &Cgroup) -> bool {
    cgroup.forbid_forks();
    let listed: Vec<_> = cgroup.members().into_iter().filter_map(Process::read).collect();
    // Pids can be reused, so only one that is listed both before and after the read is a member.
    let members = BTreeSet::from_iter(cgroup.members());
    listed.iter().filter(|it| members.contains(&it.pid)).for_each(|it| it.signal(Signal::KILL));
    !members.is_empty()
}
