//! The properties that a simulation checks, each in its own file. An invariant must always hold. A
//! [`LivenessGoal`] must come to hold once the faults have stopped.

mod acknowledged_is_kept;
mod cluster_time_is_bounded;
mod daemons_stay_up;
mod exclusive_never_overlaps;
mod files_are_kept;
mod fitting_jobs_start;
mod gangs_start_together;
mod healthy_containers_survive;
mod healthy_jobs_succeed;
mod history_is_complete;
mod jobs_end;
mod linearizable;
mod mixed_releases;
mod nothing_leaks;
mod nothing_overcommitted;
mod notices_arrive;
mod one_image_digest;
mod one_system_version;
mod raft_groups_converge;
mod replicas_agree;
mod schedules_fire_once;
mod services_converge;
mod shards_agree;
mod starts_once_after_commit;
mod submitted_once;
mod tasks_succeed_once;
mod usage_is_exact;
mod volumes_keep_data;

use anyhow::Result;
use heddle_api::ContainerId;
use heddle_api::agent::VolumeFolder;
use heddle_statemachine::State;

pub use self::healthy_containers_survive::UNCHANGED_SERVICE;
pub use self::healthy_jobs_succeed::MUST_SUCCEED_TAG;
pub use self::jobs_end::PARKED_JOB;
pub use self::notices_arrive::NOTIFIES_TAG;
pub use self::schedules_fire_once::SCHEDULE_PERIOD_SECONDS;
use crate::{SimulatedProcess, World};

pub const DAEMONS_STAY_UP: &str = "daemons stay up";
pub const VOLUMES_KEEP_DATA: &str = "an instance starts only on its own volumes";
pub const ONE_SYSTEM_VERSION: &str = "one version of a system service runs";

pub const JOBS_END: LivenessGoal = LivenessGoal { name: "every job ends", check: jobs_end::check };
pub const FITTING_JOBS_START: LivenessGoal =
    LivenessGoal { name: "whatever can fit starts", check: fitting_jobs_start::check };
pub const SERVICES_CONVERGE: LivenessGoal =
    LivenessGoal { name: "every service has its instances", check: services_converge::check };
pub const RAFT_GROUPS_CONVERGE: LivenessGoal =
    LivenessGoal { name: "every Raft group converges", check: raft_groups_converge::check };
pub const HISTORY_IS_COMPLETE: LivenessGoal =
    LivenessGoal { name: "history is complete", check: history_is_complete::check };
pub const FORMAT_IS_SWITCHED: LivenessGoal = LivenessGoal {
    name: "the latest format is in force",
    check: mixed_releases::check_latest_format,
};
pub const FILES_ARE_IN_PLACE: LivenessGoal = LivenessGoal {
    name: "every disk has its files and no others",
    check: files_are_kept::check_in_place,
};
pub const NOTICES_ARRIVE: LivenessGoal =
    LivenessGoal { name: "every notice arrives", check: notices_arrive::check_all_sent };
pub const NOTHING_LEAKS: LivenessGoal =
    LivenessGoal { name: "nothing leaks", check: nothing_leaks::check };

/// The event that causes the invariants to be checked.
pub(crate) enum CheckTrigger<'a> {
    /// A process is about to start.
    ProcessStart(ContainerId, &'a SimulatedProcess),
    /// A running process is about to be stopped by its agent.
    ProcessStop(ContainerId),
    /// A process has been killed because its lease expired.
    LeaseExpiry(ContainerId),
    /// An agent is about to delete a folder of volumes.
    VolumeDeletion(&'a VolumeFolder),
    /// [`World::latest_state`] has advanced to a later log index.
    Commit { before: &'a State },
    /// A daemon has exited although its disk has not failed.
    DaemonExit { host: &'a str, fault: &'a anyhow::Error },
    /// The periodic check is due, which happens twice per simulated second.
    Periodic,
}

type Check = dyn FnMut(&World, &CheckTrigger<'_>) -> Result<()>;

pub(crate) struct Invariant {
    pub name: &'static str,
    pub check: Box<Check>,
}

/// A condition that must eventually hold. [`World::run_until_goals`] waits for it.
pub struct LivenessGoal {
    pub name: &'static str,
    pub check: fn(&World) -> Result<()>,
}

pub(crate) fn all() -> Vec<Invariant> {
    let all: [(_, Box<Check>); _] = [
        ("nothing acknowledged is lost", Box::new(acknowledged_is_kept::checker())),
        ("no acknowledged file is lost", Box::new(files_are_kept::check)),
        ("a job is submitted once", Box::new(submitted_once::check)),
        ("a schedule's time fires once", Box::new(schedules_fire_once::check)),
        ("no notice is lost", Box::new(notices_arrive::check)),
        ("replicas at one index agree", Box::new(replicas_agree::checker())),
        ("a shard's replicas at one index agree", Box::new(shards_agree::checker())),
        ("histories are linearizable", Box::new(linearizable::check)),
        ("a container starts once, after its commit", Box::new(starts_once_after_commit::check)),
        ("a task succeeds once", Box::new(tasks_succeed_once::check)),
        ("a job whose tasks do not fail succeeds", Box::new(healthy_jobs_succeed::check)),
        ("a gang starts together", Box::new(gangs_start_together::check)),
        ("a job runs one digest of its image", Box::new(one_image_digest::check)),
        ("nothing is overcommitted", Box::new(nothing_overcommitted::check)),
        ("a healthy container keeps running", Box::new(healthy_containers_survive::check)),
        (ONE_SYSTEM_VERSION, Box::new(one_system_version::check)),
        ("an exclusive instance has one process", Box::new(exclusive_never_overlaps::check)),
        (VOLUMES_KEEP_DATA, Box::new(volumes_keep_data::checker())),
        ("two releases work together", Box::new(mixed_releases::check)),
        ("one clock does not move cluster time", Box::new(cluster_time_is_bounded::check)),
        (DAEMONS_STAY_UP, Box::new(daemons_stay_up::check)),
    ];
    all.into_iter().map(|(name, check)| Invariant { name, check }).collect()
}
