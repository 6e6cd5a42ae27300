//! The stores on a server's disk: the control group's log and snapshots, the shards and their files.

use heddle_storage::shard::SharedVolume;
use heddle_storage::{DataDirectory, Error, SharedFileDisk, SharedStore};

/// The control group has two stores, so that writing a snapshot does not delay the log.
#[derive(Clone)]
pub struct Disks {
    pub log: SharedStore,
    pub snapshots: SharedStore,
    pub shards: SharedVolume,
    pub files: SharedFileDisk,
}

impl Disks {
    pub fn in_directory(
        directory: &DataDirectory,
        timeline_memory_bytes: usize,
    ) -> Result<Self, Error> {
        Ok(Self {
            log: directory.store("log")?,
            snapshots: directory.store("snapshots")?,
            shards: directory.volume("timeline", timeline_memory_bytes)?,
            files: directory.file_disk("files")?,
        })
    }
}
