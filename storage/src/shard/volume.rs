//! The part of the disk where shards' databases come and go.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::directory::make_private_folder;
use crate::store::tuning::Budget;
use crate::{Error, MemoryStore, RocksStore, SharedDatabase};

pub type SharedVolume = Arc<dyn Volume>;

/// Every call may block.
pub trait Volume: Send + Sync + 'static {
    /// Before any is opened: how many shards there are to share the memory.
    fn expect_shards(&self, _count: usize) {}

    /// Creates the database if there is none.
    fn open(&self, name: &str, purpose: Purpose) -> Result<SharedDatabase, Error>;

    fn names(&self) -> Result<Vec<String>, Error>;

    /// For a database that is not open.
    fn remove(&self, name: &str) -> Result<(), Error>;

    /// On its disk, if that can be told.
    fn free_bytes(&self) -> Option<u64> {
        None
    }
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Log,
    Data,
}

pub(crate) struct RocksVolume {
    pub path: PathBuf,
    pub budget: Budget,
}

impl Volume for RocksVolume {
    fn expect_shards(&self, count: usize) {
        self.budget.share_among(count);
    }

    fn open(&self, name: &str, purpose: Purpose) -> Result<SharedDatabase, Error> {
        let options = match purpose {
            Purpose::Log => self.budget.shard_log(),
            Purpose::Data => self.budget.shard_data(),
        };
        Ok(Arc::new(RocksStore::open_with(&make_private_folder(&self.path, name)?, &options)?))
    }

    fn names(&self) -> Result<Vec<String>, Error> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let names = fs::read_dir(&self.path).and_then(|all| all.map(|it| it.map(name)).collect());
        names.map_err(|error| Error::disk(format!("list {}", self.path.display()), error))
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        let path = self.path.join(name);
        let removed = fs::remove_dir_all(&path);
        removed.map_err(|error| Error::disk(format!("remove {}", path.display()), error))
    }

    fn free_bytes(&self) -> Option<u64> {
        rustix::fs::statvfs(&self.path).ok().map(|it| it.f_bavail.saturating_mul(it.f_frsize))
    }
}

/// For simulations.
#[derive(Default)]
pub struct MemoryVolume(Mutex<BTreeMap<String, Arc<MemoryStore>>>);

impl MemoryVolume {
    /// Drops all that was written to each database after its last sync.
    pub fn crash(&self) {
        self.0.lock().values().for_each(|store| store.crash());
    }
}

impl Volume for MemoryVolume {
    fn open(&self, name: &str, _: Purpose) -> Result<SharedDatabase, Error> {
        Ok(self.0.lock().entry(name.to_owned()).or_default().clone())
    }

    fn names(&self) -> Result<Vec<String>, Error> {
        Ok(self.0.lock().keys().cloned().collect())
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        self.0.lock().remove(name);
        Ok(())
    }
}
