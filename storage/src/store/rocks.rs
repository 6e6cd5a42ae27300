//! The RocksDB implementation of [`Store`].

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use heddle_codec::{Record, stored};
use parking_lot::Mutex;
use rocksdb::{
    ColumnFamilyDescriptor, DB, DBRawIterator, DEFAULT_COLUMN_FAMILY_NAME, ErrorKind, Options,
    ReadOptions, Snapshot, WriteBatch, WriteOptions, perf, properties,
};

use super::wal::WalDamage;
use super::{Batch, Database, Durability, Operation, ScanVisitor, SharedStore, Store, tuning, wal};
use crate::Error;

pub struct RocksStore {
    database: DB,
    path: PathBuf,
    /// The file that holds the [`SyncMark`]. Every write holds this lock, so that the sequence
    /// numbers in the mark belong to the write that was just synced.
    sync_mark_file: Mutex<File>,
}

/// RocksDB's sequence numbers just after the last synced write, and just before it.
///
/// RocksDB cannot tell a write-ahead log that has lost synced records from one whose unsynced end
/// was cut off by a crash. Comparing with this mark tells the two apart. The mark only has to be a
/// lower bound, so ordinary writes do not sync it.
#[stored(record = "the mark of the last sync")]
struct SyncMark {
    after: [u8; 8],
    #[since(2)]
    before: [u8; 8],
}

const SYNC_MARK_FILE: &str = "HEDDLE-SYNCED";

impl SyncMark {
    fn read(database: &Path) -> Option<Self> {
        Self::decode(&fs::read(database.join(SYNC_MARK_FILE)).ok()?).ok()
    }
}

/// Truncates a damaged last record off the write-ahead log. Fails if any earlier record is damaged.
pub(crate) fn repair_wal(database: &Path) -> Result<(), Error> {
    let failed = |error| Error::disk(format!("check the log of {}", database.display()), error);
    match wal::find_damage(database).map_err(failed)? {
        None => Ok(()),
        Some((file, WalDamage::BeforeValidRecords(offset))) => Err(Error::damaged(
            format!("the database in {}", database.display()),
            format!("valid records follow a damaged one at byte {offset} of {}", file.display()),
        )),
        Some((file, WalDamage::InLastRecord(offset))) => {
            tracing::warn!(
                "dropping the damaged last record of {}, from byte {offset}",
                file.display()
            );
            // Roll the mark back before truncating, and by one write only, so that the loss of any
            // earlier synced write is still detected.
            if let Some(SyncMark { before, .. }) =
                SyncMark::read(database).filter(|it| it.before != [0; 8])
            {
                let (mark, bytes) =
                    (database.join(SYNC_MARK_FILE), SyncMark { after: before, before }.encode());
                fs::write(&mark, bytes)
                    .and_then(|()| File::open(mark)?.sync_all())
                    .map_err(failed)?;
            }
            let file = File::options().write(true).open(file);
            file.and_then(|file| file.set_len(offset).and_then(|()| file.sync_all()))
                .map_err(failed)
        }
    }
}

impl RocksStore {
    /// Opens or creates a database with a write buffer of `buffer_bytes`, and a block cache of half
    /// that size.
    pub fn open(path: &Path, buffer_bytes: usize) -> Result<Self, Error> {
        repair_wal(path)?;
        Self::open_with(path, &tuning::standalone_options(buffer_bytes))
    }

    pub(crate) fn open_with(path: &Path, options: &Options) -> Result<Self, Error> {
        // Naming the only column family gives the handle that `get_many` needs.
        let family = ColumnFamilyDescriptor::new(DEFAULT_COLUMN_FAMILY_NAME, options.clone());
        let database = DB::open_cf_descriptors(options, path, [family])
            .map_err(|error| storage_error("open", path, error))?;
        let (mark, synced) = (path.join(SYNC_MARK_FILE), SyncMark::read(path));
        if synced.is_some_and(|it| u64::from_le_bytes(it.after) > database.latest_sequence_number())
        {
            let what = format!("the database in {}", path.display());
            return Err(Error::damaged(what, "writes that it had synced are missing"));
        }
        let file = File::options().create(true).truncate(false).write(true).open(&mark);
        let file = file.map_err(|error| Error::disk(format!("open {}", mark.display()), error))?;
        Ok(Self { database, path: path.to_owned(), sync_mark_file: Mutex::new(file) })
    }

    fn latest_reader(&self) -> RocksReader<'_> {
        RocksReader { store: self, options: ReadOptions::default() }
    }
}

/// Performs a single read, of either the latest state or a RocksDB snapshot.
struct RocksReader<'a> {
    store: &'a RocksStore,
    options: ReadOptions,
}

impl<'a> RocksReader<'a> {
    fn get(self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let value = self.store.database.get_opt(key, &self.options);
        value.map_err(|error| storage_error("read", &self.store.path, error))
    }

    fn scan(self, keys: Range<&[u8]>, visit: ScanVisitor<'_>) -> Result<(), Error> {
        let (path, mut iterator) = (&self.store.path, self.iterator(keys));
        iterator.seek_to_first();
        while let Some((key, value)) = iterator.item() {
            if visit(key, value)?.is_break() {
                break;
            }
            iterator.next();
        }
        iterator.status().map_err(|error| storage_error("read", path, error))
    }

    fn last(self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let (path, mut iterator) = (&self.store.path, self.iterator(keys));
        iterator.seek_to_last();
        iterator.status().map_err(|error| storage_error("read", path, error))?;
        Ok(iterator.value().map(<[u8]>::to_vec))
    }

    fn iterator(mut self, keys: Range<&[u8]>) -> DBRawIterator<'a> {
        self.options.set_iterate_range(keys);
        self.store.database.raw_iterator_opt(self.options)
    }
}

fn storage_error(action: &str, path: &Path, error: rocksdb::Error) -> Error {
    let what = format!("the database in {}", path.display());
    match error.kind() {
        ErrorKind::Corruption => Error::damaged(what, error),
        _ => Error::disk(format!("{action} {what}"), error),
    }
}

impl Store for RocksStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.latest_reader().get(key)
    }

    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let family = self.database.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("`open` named it");
        let values = self.database.batched_multi_get_cf(family, keys, false).into_iter();
        let values = values.map(|value| Ok(value?.map(|it| it.to_vec())));
        values.collect::<Result<_, _>>().map_err(|error| storage_error("read", &self.path, error))
    }

    fn scan(&self, keys: Range<&[u8]>, visit: ScanVisitor<'_>) -> Result<(), Error> {
        self.latest_reader().scan(keys, visit)
    }

    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.latest_reader().last(keys)
    }

    fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        // By default, RocksDB counts every comparison of keys in a thread-local variable.
        perf::set_perf_stats(perf::PerfStatsLevel::Disable);
        let mut writes = WriteBatch::with_capacity_bytes(batch.bytes_estimate());
        for operation in batch.0 {
            match operation {
                Operation::Put(key, value) => writes.put(key, value),
                Operation::Delete(key) => writes.delete(key),
                Operation::DeleteRange(keys) => writes.delete_range(keys.start, keys.end),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(durability == Durability::Synced);
        let mark = self.sync_mark_file.lock();
        let before = self.database.latest_sequence_number().to_le_bytes();
        let written = self.database.write_opt(writes, &options);
        written.map_err(|error| storage_error("write to", &self.path, error))?;
        if durability == Durability::Synced {
            // A failure to update the mark is harmless: the older mark is still a lower bound.
            let after = self.database.latest_sequence_number().to_le_bytes();
            let _ = mark.write_all_at(&SyncMark { after, before }.encode(), 0);
        }
        Ok(())
    }

    fn reclaim(&self, keys: Range<&[u8]>) {
        // A flush error can be ignored, because a failing disk also fails the next write.
        let _ = self.database.flush();
        self.database.compact_range(Some(keys.start), Some(keys.end));
    }

    fn bytes(&self) -> u64 {
        self.database
            .property_int_value(properties::TOTAL_SST_FILES_SIZE)
            .ok()
            .flatten()
            .unwrap_or(0)
    }
}

impl Database for RocksStore {
    fn view(self: Arc<Self>) -> SharedStore {
        Arc::new(RocksView::new(self, |store| store.database.snapshot()))
    }
}

self_cell::self_cell!(
    struct RocksView {
        owner: Arc<RocksStore>,
        #[covariant]
        dependent: Snapshot,
    }
);

impl RocksView {
    fn reader(&self) -> RocksReader<'_> {
        let mut reader = self.borrow_owner().latest_reader();
        reader.options.set_snapshot(self.borrow_dependent());
        reader
    }
}

impl Store for RocksView {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.reader().get(key)
    }

    fn scan(&self, keys: Range<&[u8]>, visit: ScanVisitor<'_>) -> Result<(), Error> {
        self.reader().scan(keys, visit)
    }

    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.reader().last(keys)
    }

    fn write(&self, _: Batch, _: Durability) -> Result<(), Error> {
        unreachable!("nothing writes to a view")
    }
}
