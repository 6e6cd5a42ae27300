//! The store on a real disk.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, DBRecoveryMode, ErrorKind,
    Options, ReadOptions, WriteBatch, WriteOptions,
};
use serde::{Deserialize, Serialize};

use super::{Batch, Durability, Operation, Store, Visit};
use crate::{Error, Record};

pub struct RocksStore {
    database: DB,
    path: PathBuf,
    /// Locked for each write, so that the number written here is that of the write just synced.
    synced: Mutex<File>,
}

/// RocksDB's sequence number at the last synced write.
///
/// RocksDB takes a damaged length near the end of its log for a write that a crash cut short, and
/// drops all that follows. This tells the two apart. It is a lower bound, so it is never synced.
#[derive(Serialize, Deserialize)]
struct Synced([u8; 8]);

impl Record for Synced {
    const NAME: &str = "the mark of the last sync";
    const VERSION: u16 = 1;
}

impl RocksStore {
    /// Writes gather in `buffer_bytes` of memory, and half as much again is a cache.
    pub fn open(path: &Path, buffer_bytes: usize) -> Result<Self, Error> {
        let database =
            DB::open(&options(buffer_bytes), path).map_err(|error| fault("open", path, error))?;
        let mark = path.join("HEDDLE-SYNCED");
        let synced = fs::read(&mark).ok().and_then(|bytes| Synced::decode(&bytes).ok());
        if synced
            .is_some_and(|Synced(it)| u64::from_le_bytes(it) > database.latest_sequence_number())
        {
            let what = format!("the database in {}", path.display());
            return Err(Error::damaged(what, "writes that it had synced are missing"));
        }
        let file = File::options().create(true).truncate(false).write(true).open(&mark);
        let file = file.map_err(|error| Error::disk(format!("open {}", mark.display()), error))?;
        Ok(Self { database, path: path.to_owned(), synced: Mutex::new(file) })
    }

    fn iterator(&self, keys: Range<&[u8]>) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(keys);
        self.database.raw_iterator_opt(options)
    }
}

/// The data is written once, in order, and seldom read, so buffers and caches are small.
fn options(buffer_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(buffer_bytes / 2));

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(buffer_bytes);
    options.set_max_write_buffer_number(4);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_max_open_files(128);
    options.set_keep_log_file_num(4);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    // The default silently drops all that follows a damaged record, acknowledged or not. This
    // forgives only a last record that a crash cut short.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options
}

fn fault(action: &str, path: &Path, error: rocksdb::Error) -> Error {
    let what = format!("the database in {}", path.display());
    match error.kind() {
        ErrorKind::Corruption => Error::damaged(what, error),
        _ => Error::disk(format!("{action} {what}"), error),
    }
}

impl Store for RocksStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.database.get(key).map_err(|error| fault("read", &self.path, error))
    }

    fn scan(&self, keys: Range<&[u8]>, visit: Visit<'_>) -> Result<(), Error> {
        let mut iterator = self.iterator(keys);
        iterator.seek_to_first();
        while let Some((key, value)) = iterator.item() {
            if visit(key, value)?.is_break() {
                break;
            }
            iterator.next();
        }
        iterator.status().map_err(|error| fault("read", &self.path, error))
    }

    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let mut iterator = self.iterator(keys);
        iterator.seek_to_last();
        iterator.status().map_err(|error| fault("read", &self.path, error))?;
        Ok(iterator.value().map(<[u8]>::to_vec))
    }

    fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        let mut writes = WriteBatch::default();
        for operation in batch.0 {
            match operation {
                Operation::Put(key, value) => writes.put(key, value),
                Operation::Delete(key) => writes.delete(key),
                Operation::DeleteRange(keys) => writes.delete_range(keys.start, keys.end),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(durability == Durability::Synced);
        let mark = self.synced.lock();
        let written = self.database.write_opt(writes, &options);
        written.map_err(|error| fault("write to", &self.path, error))?;
        if durability == Durability::Synced {
            // If this fails, the older mark is still a lower bound.
            let _ = mark.write_all_at(
                &Synced(self.database.latest_sequence_number().to_le_bytes()).encode(),
                0,
            );
        }
        Ok(())
    }
}
