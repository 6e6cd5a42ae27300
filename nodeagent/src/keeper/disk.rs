//! Finds the containers that are over their disk limits, and the one that is filling the disk.
//!
//! Measuring a folder visits every file in it. So folders are measured on a separate thread, and
//! only for a container with a limit, or while the disk is low on free space.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use heddle_api::ContainerId;
use tokio::sync::oneshot;

use super::protocol::{DiskLimits, SpawnSpec, VolumeUsage};
use crate::environment::LOCAL_DIRS;
use crate::folders::ContainerFolder;
use crate::machine::disk_space::DiskSpace;
use crate::machine::removal;

/// A container's work folder and disk limits, with the free space at its start.
#[derive(Clone)]
pub struct DiskUser {
    id: ContainerId,
    work: PathBuf,
    /// What the container writes to its image, if it has one.
    image_scratch: PathBuf,
    application_folder: Option<PathBuf>,
    volumes: Option<VolumeUsage>,
    limits: DiskLimits,
    free_at_start: DiskSpace,
}

/// Selects the amount that the disk is low on: bytes or inodes.
type ScarceAmount = fn(DiskSpace) -> u64;

impl DiskUser {
    pub fn new(spawn: &SpawnSpec, folder: &ContainerFolder) -> Option<Self> {
        let work = folder.work();
        Some(Self {
            image_scratch: folder.image_scratch(),
            limits: spawn.disk?,
            free_at_start: DiskSpace::free_on_file_system(&work)?,
            id: spawn.id,
            volumes: spawn.volumes.clone(),
            // A job cannot set this variable. A field of its own would need a new keeper.
            application_folder: spawn
                .env
                .get(LOCAL_DIRS)
                .map(PathBuf::from)
                .filter(|it| *it != work),
            work,
        })
    }

    pub fn has_limit(&self) -> bool {
        self.limits.limit_mb.is_some()
    }

    /// The space that the container answers for. A limit covers all that is in its volumes. Without
    /// a limit it is blamed only for what it has added to them, since the rest was there before.
    fn measure(&self) -> DiskSpace {
        let in_volumes = self.volumes.as_ref().map(|VolumeUsage { folder, bytes, inodes }| {
            let now = DiskSpace::used_by_folder(folder);
            let added = DiskSpace {
                bytes: now.bytes.saturating_sub(*bytes),
                inodes: now.inodes.saturating_sub(*inodes),
            };
            if self.has_limit() { now } else { added }
        });
        let own = [&self.work, &self.image_scratch].map(|folder| DiskSpace::used_by_folder(folder));
        own.into_iter().fold(in_volumes.unwrap_or_default(), DiskSpace::plus)
    }

    pub fn is_disk_low(&self) -> bool {
        self.free_space_if_low().is_some()
    }

    fn free_space_if_low(&self) -> Option<(DiskSpace, ScarceAmount)> {
        let free = DiskSpace::free_on_file_system(self.work.parent()?)?;
        Some((free, free.low_amount(self.limits.free_mb_min.max(1))?))
    }
}

/// Removes an ended container's `work` folder on a separate thread, as that too visits every file.
///
/// With `suspect`, the folder is measured first, and is removed only if the container used too much
/// disk. The receiver is ready once the thread has finished, and then has that reason, if any.
pub fn spawn_cleanup(
    folder: ContainerFolder,
    suspect: Option<DiskUser>,
) -> oneshot::Receiver<Option<String>> {
    let (sender, receiver) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let must_remove = suspect.is_none();
        let why =
            suspect.and_then(|user| find_containers_to_stop(&[user]).pop()).map(|(_, why)| why);
        for path in [folder.work(), folder.image_scratch()] {
            if (must_remove || why.is_some())
                && let Err(error) = removal::remove(&path)
            {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
        let _ = sender.send(why);
    });
    receiver
}

/// Returns the containers to stop, each with the reason. This call blocks.
pub fn find_containers_to_stop(users: &[DiskUser]) -> Vec<(ContainerId, String)> {
    let scarcity = users.last().and_then(DiskUser::free_space_if_low);
    let watched = users.iter().filter(|user| scarcity.is_some() || user.has_limit());
    let measured = Vec::from_iter(watched.map(|user| (user, user.measure())));
    let over_limit = measured.iter().filter_map(|(user, taken)| {
        let (limit_mb, taken_mb) = (user.limits.limit_mb?, taken.bytes.div_ceil(1 << 20));
        let remedy = if user.volumes.is_some() {
            " and volumes. Raise a volume's size_mb"
        } else {
            ". Ask for more with --disk"
        };
        let why = format!(
            "it ran over its disk limit of {limit_mb} MB, with {taken_mb} MB in its folder{remedy}"
        );
        (taken.bytes > limit_mb << 20).then_some((user.id, why))
    });
    let offenders = Vec::from_iter(over_limit);
    match scarcity.filter(|_| offenders.is_empty()) {
        Some((free, amount)) => {
            let charged = with_application_folders(&measured, DiskSpace::used_by_folder);
            let charged = Vec::from_iter(charged.iter().map(|(user, taken)| (user, *taken)));
            Vec::from_iter(find_disk_filler(&charged, free, amount))
        }
        None => offenders,
    }
}

/// Charges each application's folder to the first of its containers. No limit covers that folder, so
/// a container with a limit gets a second entry without one.
fn with_application_folders(
    measured: &[(&DiskUser, DiskSpace)],
    measure: impl Fn(&Path) -> DiskSpace,
) -> Vec<(DiskUser, DiskSpace)> {
    let (mut charged, mut seen) = (Vec::new(), BTreeSet::new());
    for &(user, own) in measured {
        let shared = user.application_folder.as_deref().filter(|&it| seen.insert(it)).map(&measure);
        match shared {
            Some(shared) if user.has_limit() => {
                let limits = DiskLimits { limit_mb: None, ..user.limits };
                charged
                    .extend([(user.clone(), own), (DiskUser { limits, ..user.clone() }, shared)]);
            }
            _ => charged.push((user.clone(), own.plus(shared.unwrap_or_default()))),
        }
    }
    charged
}

/// Returns the largest container without a limit. Returns `None` if that container uses less than
/// is still free, or if something other than containers took most of the space lost since its
/// start.
fn find_disk_filler(
    measured: &[(&DiskUser, DiskSpace)],
    free: DiskSpace,
    amount: fn(DiskSpace) -> u64,
) -> Option<(ContainerId, String)> {
    let unlimited = measured.iter().filter(|(user, _)| !user.has_limit());
    let &(user, taken) = unlimited.max_by_key(|(_, taken)| amount(*taken))?;
    let gone = amount(user.free_at_start).checked_sub(amount(free))?;
    let by_containers = measured.iter().map(|(_, taken)| amount(*taken)).sum::<u64>();
    let why = format!(
        "it filled its node's disk, with {} MB in {} files in its folder{}. Write less, or set room aside with --disk",
        taken.bytes >> 20,
        taken.inodes,
        match user {
            DiskUser { volumes: Some(_), .. } => " and volumes",
            DiskUser { application_folder: Some(_), .. } => " and its application's",
            _ => "",
        }
    );
    (gone > 0 && amount(taken) > amount(free) && 2 * by_containers >= gone)
        .then_some((user.id, why))
}

#[cfg(test)]
mod tests {
    use heddle_api::ApplicationId;

    use super::*;

    /// Each tuple has a container's limit, the MB that were free at its start, and the MB it uses.
    fn blamed_container(free_mb: u64, containers: &[(Option<u64>, u64, u64)]) -> Option<u64> {
        let space = |mb: u64| DiskSpace { bytes: mb << 20, inodes: 0 };
        let users =
            Vec::from_iter((1..).zip(containers).map(|(number, &(limit_mb, free_at_start, _))| {
                DiskUser {
                    id: ApplicationId::MIN.attempt(1).container(number),
                    work: PathBuf::new(),
                    image_scratch: PathBuf::new(),
                    application_folder: None,
                    volumes: None,
                    limits: DiskLimits { limit_mb, free_mb_min: 128 },
                    free_at_start: space(free_at_start),
                }
            }));
        let measured = Vec::from_iter(users.iter().zip(containers.iter().map(|it| space(it.2))));
        find_disk_filler(&measured, space(free_mb), |it| it.bytes).map(|(id, _)| id.number)
    }

    #[test]
    fn an_applications_folder_is_charged_once_and_outside_any_limit() {
        let space = |bytes| DiskSpace { bytes, inodes: 0 };
        let users = [(None, "a"), (None, "a"), (Some(1), "b")].map(|(limit_mb, folder)| DiskUser {
            id: ApplicationId::MIN.attempt(1).container(1),
            work: PathBuf::new(),
            image_scratch: PathBuf::new(),
            application_folder: Some(folder.into()),
            volumes: None,
            limits: DiskLimits { limit_mb, free_mb_min: 128 },
            free_at_start: space(0),
        });
        let charged =
            with_application_folders(&users.each_ref().map(|it| (it, space(1))), |_| space(100));
        let charged =
            Vec::from_iter(charged.iter().map(|(it, taken)| (it.has_limit(), taken.bytes)));
        assert_eq!(charged, [(false, 101), (false, 1), (true, 1), (false, 100)]);
    }

    #[test]
    fn only_a_container_that_has_filled_the_disk_is_blamed() {
        assert_eq!(blamed_container(0, &[(None, 1000, 5), (None, 990, 990)]), Some(2));
        assert_eq!(
            blamed_container(0, &[(None, 1000, 300), (None, 1000, 400), (None, 1000, 300)]),
            Some(2)
        );
        // Another program has filled the disk.
        assert_eq!(blamed_container(0, &[(None, 1000, 200)]), None);
        // The disk was nearly full before the container started.
        assert_eq!(blamed_container(127, &[(None, 129, 2)]), None);
        // The first container has stayed within its limit.
        assert_eq!(blamed_container(0, &[(Some(800), 1000, 700), (None, 1000, 300)]), Some(2));
    }
}
