//! RocksDB's options for each kind of database, and the memory budget that the timeline's databases
//! share.

use std::sync::atomic::{AtomicUsize, Ordering};

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, DBRecoveryMode, Options,
    WriteBufferManager,
};

const SHARD_LOG_BUFFER_BYTES_MAX: usize = 8 << 20;
const SHARD_DATA_BUFFER_BYTES_MAX: usize = 32 << 20;

/// One block cache, to which write buffers, indexes and filters are all charged. The cache
/// therefore bounds the total memory of the shards' databases, whatever their number and size.
pub(crate) struct MemoryBudget {
    cache: Cache,
    buffers: WriteBufferManager,
    shards: AtomicUsize,
}

/// Options for a database outside the memory budget, whose data is written once, in order, and
/// seldom read. The write buffer takes `buffer_bytes`, and the block cache half that size.
pub(crate) fn standalone_options(buffer_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(buffer_bytes / 2));
    common_options(&table, buffer_bytes)
}

fn common_options(table: &BlockBasedOptions, buffer_bytes: usize) -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(table);
    options.set_write_buffer_size(buffer_bytes);
    options.set_max_write_buffer_number(4);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_max_open_files(128);
    options.set_keep_log_file_num(4);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    // RocksDB's default recovery mode silently drops everything after a damaged record, even
    // acknowledged writes. This mode tolerates only a truncated last record. `repair_wal` has
    // already removed a last record that is damaged.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options
}

impl MemoryBudget {
    pub fn new(bytes: usize) -> Self {
        let cache = Cache::new_lru_cache(bytes);
        // A stalled write would wait for an idle database to flush, and nothing triggers that
        // flush.
        let may_stall = false;
        let buffers = WriteBufferManager::new_write_buffer_manager_with_cache(
            bytes / 3 * 2,
            may_stall,
            cache.clone(),
        );
        Self { cache, buffers, shards: AtomicUsize::new(1) }
    }

    pub fn set_shard_count(&self, shards: usize) {
        self.shards.store(shards.max(1), Ordering::Relaxed);
    }

    /// Returns the write buffer sizes for one shard's log and data. Above 7/8 of the total limit,
    /// RocksDB flushes whichever database is being written, however little it has buffered. So all
    /// buffers together must stay below 7/8 when full, or idle shards would leave a busy shard no
    /// buffer space.
    fn buffer_bytes(&self) -> (usize, usize) {
        let share = self.buffers.get_buffer_size() / 5 * 4 / self.shards.load(Ordering::Relaxed);
        (
            (share / 5).min(SHARD_LOG_BUFFER_BYTES_MAX),
            (share / 5 * 4).min(SHARD_DATA_BUFFER_BYTES_MAX),
        )
    }

    pub fn shard_log_options(&self) -> Options {
        self.budgeted_options(BlockBasedOptions::default(), self.buffer_bytes().0)
    }

    pub fn shard_data_options(&self) -> Options {
        let mut table = BlockBasedOptions::default();
        // Most writes first look up an entity that does not exist yet, which a Bloom filter makes
        // cheap. Each false positive decompresses a block, so the filter has more bits than usual.
        table.set_bloom_filter(15.0, false);
        // Rows repeat each other's names, so larger blocks compress better and faster.
        table.set_block_size(16 << 10);
        // Indexes and filters are partitioned, so that a cache miss never loads megabytes. Finding a
        // key's partition is quicker if there are few.
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_metadata_block_size(64 << 10);
        let mut options = self.budgeted_options(table, self.buffer_bytes().1);

        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        options.set_max_open_files(512);
        // A flushed file has a few megabytes, and merging it rewrites up to 256 MB of the next level. So
        // twice as many files as usual are merged at once.
        options.set_level_zero_file_num_compaction_trigger(8);
        // A scan steps over tombstones one by one, so a file with a long run of them is compacted
        // at once.
        options.add_compact_on_deletion_collector_factory(10_000, 5000, 0.5);
        // Unsynced writes may be torn anywhere, and are replayed from the Raft log. The `SyncMark`
        // still detects the loss of a synced write.
        options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        // A key's first byte is its table. The next key of a table is usually near the last, so the
        // search for its place in the write buffer starts there.
        let hints = "memtable_insert_with_hint_prefix_extractor=rocksdb.FixedPrefix.1";
        options.get_options_from_string(hints).expect("RocksDB has this option")
    }

    fn budgeted_options(&self, mut table: BlockBasedOptions, buffer_bytes: usize) -> Options {
        table.set_block_cache(&self.cache);
        table.set_cache_index_and_filter_blocks(true);
        table.set_pin_l0_filter_and_index_blocks_in_cache(true);
        let mut options = common_options(&table, buffer_bytes);
        options.set_write_buffer_manager(&self.buffers);
        // Sync incrementally, because one large sync at the end of a file would delay the control
        // log's small syncs.
        options.set_bytes_per_sync(1 << 20);
        options.set_wal_bytes_per_sync(1 << 20);
        // With one column family, this option only limits the disk space that an idle database
        // reserves.
        options.set_max_total_wal_size(4 << 20);
        options
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_buffers_of_any_number_of_shards_force_no_flush() {
        let budget = MemoryBudget::new(192 << 20);
        for shards in 1..=64 {
            budget.set_shard_count(shards);
            let (log, data) = budget.buffer_bytes();
            assert!((log + data) * shards < budget.buffers.get_buffer_size() / 8 * 7);
        }
    }
}
