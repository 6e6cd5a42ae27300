//! Bounds the files that a container writes into its log folder itself.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt as _;

use cap_std::fs::{Metadata, MetadataExt, OpenOptions};
use rustix::fs::FallocateFlags;

use super::LogFolder;

/// Files and folders in one container's log folder.
pub const FILES_MAX: usize = 4096;
/// All of a container's logs together may take as much as this many that are full.
const FULL_LOGS_MAX: u64 = 4;
/// A hole ends between blocks, or the rest of its last one would read as zeros.
const BLOCK_BYTES_MIN: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trimmed {
    Nothing,
    Something,
    TooManyFiles,
}

impl LogFolder {
    pub fn bytes_on_disk(&self) -> u64 {
        self.contents().iter().map(|(_, about)| about.blocks() * 512).sum()
    }

    pub fn trim(&self, log_bytes_max: u64) -> Trimmed {
        let contents = self.contents();
        let sizes = contents.iter().map(|(_, about)| kept_bytes(about)).collect();
        let allowance = log_bytes_max.min(fair_share(sizes, log_bytes_max * FULL_LOGS_MAX));
        let mut trimmed = Trimmed::Nothing;
        for (path, _) in contents.iter().filter(|(_, about)| kept_bytes(about) > allowance) {
            let file = self.file(path, OpenOptions::new().write(true));
            if file.and_then(|file| drop_head(&file, allowance / 2)).is_ok() {
                trimmed = Trimmed::Something;
            }
        }
        if contents.len() > FILES_MAX { Trimmed::TooManyFiles } else { trimmed }
    }
}

/// Blocks alone would count the room that a file system sets aside for a file that grows.
fn kept_bytes(about: &Metadata) -> u64 {
    if about.is_file() { about.len().min(about.blocks() * 512) } else { 0 }
}

/// The size to which the largest must be cut for all to fit in `total`.
fn fair_share(mut sizes: Vec<u64>, mut total: u64) -> u64 {
    sizes.sort_unstable();
    for (size, sharers) in sizes.iter().zip((1..=sizes.len() as u64).rev()) {
        if *size > total / sharers {
            return total / sharers;
        }
        total -= size;
    }
    u64::MAX
}

/// Frees all but about the last `kept_bytes`, and leaves the length as it is.
pub(super) fn drop_head(file: &File, kept_bytes: u64) -> io::Result<()> {
    let about = file.metadata()?;
    let block = about.blksize().max(BLOCK_BYTES_MIN);
    let head = about.len().saturating_sub(kept_bytes) / block * block;
    if head == 0 {
        return Ok(());
    }
    match rustix::fs::fallocate(
        file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        0,
        head,
    ) {
        // Then the tail has to go too.
        Err(rustix::io::Errno::OPNOTSUPP) => {
            file.set_len(0).and_then(|()| file.set_len(about.len()))
        }
        punched => Ok(punched?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_logs_do_not_pay_for_large_ones() {
        assert_eq!(fair_share(vec![10, 500, 20, 900], 230), 100);
        assert_eq!(fair_share(vec![10, 200, 20], 230), u64::MAX);
    }
}
