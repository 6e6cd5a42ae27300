//! The cache of unpacked layers, by the digest of their packed bytes. The methods of [`Store`]
//! block.

mod disk;
mod lease;
mod records;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use heddle_files::DiskErrorExt;
use heddle_files::limits::RESERVE_INODES;
use heddle_host::SharedHost;
use parking_lot::Mutex;

use self::disk::{CacheDirectory, FILES_NAME, LayerMetadata};
use self::lease::CachedLayer;
pub use self::lease::LayerLease;
use self::records::Records;
pub use self::records::{ImageRecord, RecordKey};
use crate::error::{Error, Result};
use crate::layer::Unpacked;
use crate::limits::CACHE_LAYERS_MAX;
use crate::{Digest, ImageConfig, Settings};

pub struct Store {
    host: SharedHost,
    disk: CacheDirectory,
    records: Records,
    bytes_max: u64,
    reserve_bytes: u64,
    /// This lock is never held during I/O, since the runtime's threads take it too.
    index: Mutex<BTreeMap<Digest, IndexEntry>>,
    /// Held while a layer is added, changed or deleted, so that the disk and the index agree.
    changing: Mutex<()>,
}

struct IndexEntry {
    layer: Arc<CachedLayer>,
    last_used: SystemTime,
}

/// A layer that is being unpacked. Dropping a draft deletes its files.
pub struct Draft {
    host: SharedHost,
    entry: PathBuf,
}

impl Store {
    pub fn open(host: SharedHost, settings: &Settings) -> Result<Arc<Self>> {
        let directory = &settings.directory;
        let directory = std::path::absolute(directory).map_disk_error(directory)?;
        let store = Self {
            host,
            records: Records(directory.join("records")),
            disk: CacheDirectory(directory),
            bytes_max: settings.cache_bytes_max,
            reserve_bytes: settings.reserve_bytes,
            index: Mutex::default(),
            changing: Mutex::default(),
        };
        for (digest, metadata, last_used) in store.disk.load()? {
            store.insert(digest, metadata, last_used);
        }
        Ok(store.into())
    }

    /// Returns the image if it has a record and all of its layers are cached.
    pub fn find_image(self: &Arc<Self>, key: &RecordKey) -> Option<(ImageConfig, Vec<LayerLease>)> {
        let ImageRecord { config, layers } = self.records.find(key)?;
        Some((config, layers.iter().map(|it| self.lease(it)).collect::<Option<_>>()?))
    }

    pub fn save_record(&self, key: &RecordKey, record: &ImageRecord) -> Result<()> {
        self.records.save(key, record)
    }

    pub fn lease(self: &Arc<Self>, digest: &Digest) -> Option<LayerLease> {
        let layer = self.index.lock().get_mut(digest).map(|entry| {
            entry.last_used = SystemTime::now();
            entry.layer.clone()
        })?;
        if self.disk.touch(digest).is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound) {
            self.index.lock().retain(|_, entry| !Arc::ptr_eq(&entry.layer, &layer));
            return None;
        }
        Some(LayerLease::new(self.clone(), layer))
    }

    pub fn draft(&self) -> Result<Draft> {
        let entry = self.disk.scratch().join(self.host.unique_name());
        disk::create_private_folder(&entry)?;
        Ok(Draft { host: self.host.clone(), entry })
    }

    /// Adds the draft to the cache, unless the same layer has come from elsewhere in the meantime.
    pub fn commit(
        self: &Arc<Self>,
        draft: Draft,
        digest: Digest,
        unpacked: Unpacked,
    ) -> Result<LayerLease> {
        // One `syncfs` for the whole disk is far quicker than an `fsync` for each file.
        let folder = File::open(&draft.entry).map_disk_error(&draft.entry)?;
        rustix::fs::syncfs(folder).map_disk_error(&draft.entry)?;
        let changing = self.changing.lock();
        if let Some(lease) = self.lease(&digest) {
            return Ok(lease);
        }
        let metadata = LayerMetadata { unpacked, registries: VecDeque::new() };
        self.disk.commit(&draft.entry, &digest, &metadata)?;
        let lease = LayerLease::new(self.clone(), self.insert(digest, metadata, SystemTime::now()));
        drop(changing);
        self.trim();
        Ok(lease)
    }

    /// Evicts until `bytes` fit on the disk beside the reserve. Fails without evicting if all
    /// unused layers together would not free enough.
    pub fn ensure_free(&self, bytes: u64) -> Result<()> {
        let shortfall = self.shortfall(bytes);
        if shortfall == 0 {
            return Ok(());
        }
        if shortfall <= self.unused().iter().map(|(_, bytes)| bytes).sum() {
            self.evict_while(|store| store.shortfall(bytes) > 0);
        }
        match self.shortfall(bytes) {
            0 => Ok(()),
            _ => Err(Error::unusable(format!(
                "it does not fit on the node's disk, which keeps {} bytes and {RESERVE_INODES} \
                 inodes free",
                self.reserve_bytes
            ))),
        }
    }

    /// Evicts unused layers, those that were used longest ago first. Returns the bytes freed.
    pub fn evict_while(&self, is_needed: impl Fn(&Self) -> bool) -> u64 {
        let (_changing, mut freed) = (self.changing.lock(), 0);
        for (digest, bytes) in self.unused().into_iter().take_while(|_| is_needed(self)) {
            self.disk.delete_unless_mounted(&self.disk.entry(&digest), || {
                // The layer may have been leased since it was listed.
                let index = &mut *self.index.lock();
                let is_unused = index.get(&digest).is_some_and(IndexEntry::is_unused);
                if is_unused {
                    index.remove(&digest);
                    freed += bytes;
                }
                is_unused
            });
        }
        freed
    }

    fn trim(&self) {
        self.evict_while(Self::is_over_limit);
    }

    fn is_over_limit(&self) -> bool {
        let index = self.index.lock();
        let bytes: u64 = index.values().map(|entry| entry.layer.unpacked.bytes).sum();
        bytes > self.bytes_max || index.len() > CACHE_LAYERS_MAX
    }

    /// Lists the layers that have no lease, with their sizes, in the order of their last use.
    fn unused(&self) -> Vec<(Digest, u64)> {
        let index = self.index.lock();
        let mut unused = Vec::from_iter(index.iter().filter(|(_, entry)| entry.is_unused()));
        unused.sort_by_key(|(_, entry)| entry.last_used);
        unused.into_iter().map(|(key, entry)| (key.clone(), entry.layer.unpacked.bytes)).collect()
    }

    /// Returns the least number of bytes that must be freed for `bytes` to fit.
    fn shortfall(&self, bytes: u64) -> u64 {
        // If the disk cannot be queried, the write itself will report the error.
        let Ok(disk) = rustix::fs::statvfs(&self.disk.0) else { return 0 };
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let shortfall = bytes.saturating_add(self.reserve_bytes).saturating_sub(free);
        // A file system with no fixed number of blocks or inodes reports a total of 0.
        let lacks_inodes = disk.f_files > 0 && disk.f_favail <= RESERVE_INODES;
        (if disk.f_blocks > 0 { shortfall } else { 0 }).max(lacks_inodes.into())
    }

    fn insert(
        &self,
        digest: Digest,
        LayerMetadata { unpacked, registries }: LayerMetadata,
        last_used: SystemTime,
    ) -> Arc<CachedLayer> {
        let entry = self.disk.entry(&digest);
        let layer = Arc::new(CachedLayer { entry, unpacked, registries: registries.into() });
        self.index.lock().insert(digest, IndexEntry { layer: layer.clone(), last_used });
        layer
    }
}

impl IndexEntry {
    fn is_unused(&self) -> bool {
        Arc::strong_count(&self.layer) == 1
    }
}

impl Draft {
    /// Returns the path of the folder to unpack into, which does not exist yet.
    pub fn folder(&self) -> PathBuf {
        self.entry.join(FILES_NAME)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A draft may be dropped on one of the runtime's threads, which must not block. Without a
        // runtime the process is exiting, and the next one cleans up.
        if tokio::runtime::Handle::try_current().is_ok() {
            let entry = std::mem::take(&mut self.entry);
            self.host.offload(Box::new(move || disk::remove(&entry)));
        }
    }
}
