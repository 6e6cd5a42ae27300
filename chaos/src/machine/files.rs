//! The simulated disk's copies of the file store's files.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use heddle_api::ShardId;
use heddle_storage::{FileDisk, FileId, NewCopy, StoredCopy};
use parking_lot::Mutex;

use super::disk::DiskController;

#[derive(Clone)]
pub struct SimulatedFiles {
    controller: Arc<DiskController>,
    copies: Arc<Mutex<BTreeMap<FileId, Bytes>>>,
    /// The copies whose removal is not durable yet.
    removed: Arc<Mutex<Vec<(FileId, Bytes)>>>,
}

struct Draft {
    files: SimulatedFiles,
    id: FileId,
    bytes: Vec<u8>,
}

struct OpenCopy(Bytes);

impl SimulatedFiles {
    pub(super) fn new(controller: Arc<DiskController>) -> Self {
        Self { controller, copies: Arc::default(), removed: Arc::default() }
    }

    /// Returns every copy, past any injected fault.
    pub fn copies(&self) -> BTreeMap<FileId, Bytes> {
        self.copies.lock().clone()
    }

    /// Brings back some of the copies that were removed since the last sync.
    pub(super) fn lose_power(&self) {
        let removed = std::mem::take(&mut *self.removed.lock()).into_iter();
        self.copies
            .lock()
            .extend(removed.filter(|_| self.controller.conditions.random(fastrand::Rng::bool)));
    }

    fn check_power(&self) -> io::Result<()> {
        Ok(self.controller.check_power()?)
    }
}

impl FileDisk for SimulatedFiles {
    fn create(&self, id: FileId) -> io::Result<Box<dyn NewCopy>> {
        self.check_power()?;
        Ok(Box::new(Draft { files: self.clone(), id, bytes: Vec::new() }))
    }

    fn open(&self, id: FileId) -> io::Result<Option<Box<dyn StoredCopy>>> {
        Ok(self.copies.lock().get(&id).map(|bytes| Box::new(OpenCopy(bytes.clone())) as _))
    }

    fn remove(&self, id: FileId) -> io::Result<()> {
        self.check_power()?;
        self.removed.lock().extend(self.copies.lock().remove_entry(&id));
        Ok(())
    }

    fn list(&self, shard: ShardId) -> io::Result<Vec<u64>> {
        Ok(self.copies.lock().keys().filter(|id| id.shard == shard).map(|id| id.number).collect())
    }
}

impl NewCopy for Draft {
    fn write(&mut self, chunks: &[Bytes]) -> io::Result<()> {
        chunks.iter().for_each(|chunk| self.bytes.extend_from_slice(chunk));
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        self.files.controller.check_file_write()?;
        self.files.removed.lock().retain(|(id, _)| id.shard != self.id.shard);
        self.files.copies.lock().insert(self.id, self.bytes.into());
        Ok(())
    }
}

impl StoredCopy for OpenCopy {
    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        Ok(self.0.slice(offset as usize..offset as usize + length))
    }
}
