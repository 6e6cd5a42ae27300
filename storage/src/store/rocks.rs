//! The store on a real disk.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, DBRecoveryMode, ErrorKind,
    Options, ReadOptions, WriteBatch, WriteOptions,
};

use super::{Batch, Durability, Operation, Store, Visit};
use crate::Error;

pub struct RocksStore {
    database: DB,
    path: PathBuf,
}

impl RocksStore {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let database = DB::open(&options(), path).map_err(|error| fault("open", path, error))?;
        Ok(Self { database, path: path.to_owned() })
    }

    fn iterator(&self, keys: Range<&[u8]>) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(keys);
        self.database.raw_iterator_opt(options)
    }
}

/// The data is written once, in order, and seldom read, so buffers and caches are small.
fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(4 << 20));

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(8 << 20);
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
        let written = self.database.write_opt(writes, &options);
        written.map_err(|error| fault("write to", &self.path, error))
    }
}
