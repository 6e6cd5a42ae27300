//! The stores that a server keeps.

use heddle_storage::shard::SharedVolume;
use heddle_storage::{DataDirectory, Error, SharedStore};

/// The control group has two stores, so that writing a snapshot does not hold up the log.
#[derive(Clone)]
pub struct Disks {
    pub log: SharedStore,
    pub snapshots: SharedStore,
    pub shards: SharedVolume,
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
        })
    }
}
