//! A disk that can fail, and lose power in the middle of a write.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heddle_storage::shard::{DatabaseKind, Volume, VolumeSpace};
use heddle_storage::{
    Batch, Database, Durability, Error, MemoryStore, SharedDatabase, SharedStore, Store,
};
use parking_lot::Mutex;

use super::MachineConditions;
use super::files::SimulatedFiles;
use crate::coverage::RarePath;

/// The name of the store that holds the control group's snapshots.
pub const SNAPSHOT_STORE: &str = "snapshots";

const DISK_BYTES: u64 = 1 << 40;

/// A disk fault that triggers after `calls_before_fault` more calls of the affected kind succeed.
#[derive(Debug, Clone, Copy)]
pub struct ScheduledDiskFault {
    pub fault: DiskFault,
    pub calls_before_fault: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DiskFault {
    ReadError,
    WriteError,
    PowerLossInWrite,
    /// The power fails while a snapshot is being saved or a checkpoint is being received.
    PowerLossInSnapshot,
}

pub struct SimulatedDisk {
    controller: Arc<DiskController>,
    /// The stores of the control group and the agent, which `Volume::names` does not list.
    fixed_stores: Mutex<BTreeMap<&'static str, Arc<SimulatedStore>>>,
    shard_stores: Mutex<BTreeMap<String, Arc<SimulatedStore>>>,
    pub files: SimulatedFiles,
}

pub(super) struct DiskController {
    pub conditions: Arc<MachineConditions>,
    scheduled_fault: Mutex<Option<ScheduledDiskFault>>,
    triggered_fault: Mutex<Option<DiskFault>>,
}

struct SimulatedStore {
    controller: Arc<DiskController>,
    contents: Arc<MemoryStore>,
    unsynced: Mutex<Vec<Batch>>,
    /// True if a write to this store is part of a snapshot. A checkpoint's store stops counting as
    /// a snapshot at its first sync.
    is_snapshot: Mutex<bool>,
    is_checkpoint: bool,
}

impl SimulatedDisk {
    pub fn new(conditions: Arc<MachineConditions>) -> Arc<Self> {
        let controller = Arc::new(DiskController {
            conditions,
            scheduled_fault: Mutex::default(),
            triggered_fault: Mutex::default(),
        });
        let (fixed, volume) = Default::default();
        Arc::new(Self {
            files: SimulatedFiles::new(controller.clone()),
            controller,
            fixed_stores: fixed,
            shard_stores: volume,
        })
    }

    pub fn store(&self, name: &'static str) -> SharedStore {
        self.fixed_stores
            .lock()
            .entry(name)
            .or_insert_with(|| self.new_store(name == SNAPSHOT_STORE, false))
            .clone()
    }

    fn new_store(&self, is_snapshot: bool, is_checkpoint: bool) -> Arc<SimulatedStore> {
        let (controller, (contents, unsynced)) = (self.controller.clone(), Default::default());
        let is_snapshot = Mutex::new(is_snapshot || is_checkpoint);
        Arc::new(SimulatedStore { controller, contents, unsynced, is_snapshot, is_checkpoint })
    }

    pub fn schedule_fault(&self, scheduled: Option<ScheduledDiskFault>) {
        *self.controller.scheduled_fault.lock() = scheduled;
    }

    /// Returns the last fault that has triggered since the daemon started.
    pub fn triggered_fault(&self) -> Option<DiskFault> {
        *self.controller.triggered_fault.lock()
    }

    pub fn on_daemon_started(&self) {
        *self.controller.triggered_fault.lock() = None;
    }

    /// Simulates a power loss. Each store keeps its synced writes and a random prefix of the rest.
    pub fn lose_power(&self) {
        self.files.lose_power();
        let conditions = &self.controller.conditions;
        for store in self.fixed_stores.lock().values().chain(self.shard_stores.lock().values()) {
            let unsynced = std::mem::take(&mut *store.unsynced.lock());
            let kept =
                conditions.random(|rng| if rng.bool() { 0 } else { rng.usize(..=unsynced.len()) });
            if kept < unsynced.len() {
                conditions.trace.mark_reached(RarePath::WritesDropped);
            }
            store.contents.crash();
            for batch in unsynced.into_iter().take(kept) {
                store.contents.write(batch, Durability::Synced).expect("memory does not fail");
            }
        }
    }
}

impl Volume for SimulatedDisk {
    fn open(&self, name: &str, purpose: DatabaseKind) -> Result<SharedDatabase, Error> {
        self.controller.check_power()?;
        let is_checkpoint = matches!(purpose, DatabaseKind::Data) && !name.ends_with("-0");
        let volume = &mut self.shard_stores.lock();
        Ok(volume
            .entry(name.into())
            .or_insert_with(|| self.new_store(false, is_checkpoint))
            .clone())
    }

    fn names(&self) -> Result<Vec<String>, Error> {
        Ok(self.shard_stores.lock().keys().cloned().collect())
    }

    fn space(&self) -> Option<VolumeSpace> {
        let is_full = self.controller.conditions.is_disk_full.load(Relaxed);
        Some(VolumeSpace {
            free_bytes: if is_full { 0 } else { DISK_BYTES },
            total_bytes: DISK_BYTES,
        })
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        self.controller.check_power()?;
        self.shard_stores.lock().remove(name);
        Ok(())
    }
}

impl DiskFault {
    pub fn cuts_power(self) -> bool {
        matches!(self, Self::PowerLossInWrite | Self::PowerLossInSnapshot)
    }
}

impl DiskController {
    /// Fails after a power loss. The daemon keeps running until the end of the tick, and must not
    /// change the disk in that time.
    pub fn check_power(&self) -> Result<(), Error> {
        if self.triggered_fault.lock().is_some_and(DiskFault::cuts_power) {
            Err(io_error())
        } else {
            Ok(())
        }
    }

    /// Of the scheduled faults only a loss of power hits a file, since a server outlives other failures of
    /// its files.
    pub fn check_file_write(&self) -> Result<(), Error> {
        self.check_power()?;
        self.check_scheduled_fault(|fault| fault == DiskFault::PowerLossInWrite)
    }

    fn check_scheduled_fault(
        &self,
        applies_to_call: impl Fn(DiskFault) -> bool,
    ) -> Result<(), Error> {
        let scheduled = &mut *self.scheduled_fault.lock();
        match scheduled.as_mut().filter(|scheduled| applies_to_call(scheduled.fault)) {
            Some(ScheduledDiskFault { calls_before_fault: 0, .. }) => {
                *self.triggered_fault.lock() = scheduled.take().map(|scheduled| scheduled.fault);
                return Err(io_error());
            }
            Some(ScheduledDiskFault { calls_before_fault: after, .. }) => *after -= 1,
            None => {}
        }
        Ok(())
    }
}

fn io_error() -> Error {
    Error::Disk { action: "use the disk".into(), cause: "Input/output error".into() }
}

impl SimulatedStore {
    fn contents_for_read(&self) -> Result<&MemoryStore, Error> {
        self.controller
            .check_scheduled_fault(|fault| fault == DiskFault::ReadError)
            .map(|()| &*self.contents)
    }
}

impl Store for SimulatedStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.contents_for_read()?.get(key)
    }

    fn scan(
        &self,
        keys: Range<&[u8]>,
        visit: &mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        self.contents_for_read()?.scan(keys, visit)
    }

    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.contents_for_read()?.last(keys)
    }

    fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        self.controller.check_power()?;
        let outcome = self.controller.check_scheduled_fault(|fault| match fault {
            DiskFault::ReadError => false,
            DiskFault::PowerLossInSnapshot => *self.is_snapshot.lock(),
            DiskFault::WriteError | DiskFault::PowerLossInWrite => true,
        });
        // A failed write may still have reached the cache, so half of them are applied unsynced.
        if outcome.is_err() && self.controller.conditions.random(fastrand::Rng::bool) {
            return outcome;
        }
        if outcome.is_ok() && durability == Durability::Synced {
            self.unsynced.lock().clear();
            *self.is_snapshot.lock() &= !self.is_checkpoint;
            return self.contents.write(batch, durability);
        }
        self.unsynced.lock().push(batch.clone());
        self.contents.write(batch, Durability::Buffered).and(outcome)
    }
}

impl Database for SimulatedStore {
    /// Views bypass injected faults, so that the invariants can read through them.
    fn view(self: Arc<Self>) -> SharedStore {
        self.contents.clone().view()
    }
}
