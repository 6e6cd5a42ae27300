//! Whether the disk that holds containers' folders is running out.

use std::path::Path;

const INODES_FREE_MIN: u64 = 1000;

/// The words leave out how much is free, as the leader logs each change in them.
pub fn shortage(folder: &Path, free_mb_min: u64) -> Option<String> {
    let (room, place) = (rustix::fs::statvfs(folder).ok()?, folder.display());
    if (room.f_bavail * room.f_frsize) >> 20 < free_mb_min {
        return Some(format!("{place} has less than {free_mb_min} MB free"));
    }
    // Some file systems have no fixed number, and say 0.
    (room.f_files > 0 && room.f_favail < INODES_FREE_MIN)
        .then(|| format!("{place} has fewer than {INODES_FREE_MIN} inodes free"))
}
