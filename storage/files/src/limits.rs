//! The limits of localization. `docs/reference/limits.md` lists them for users.

use std::time::Duration;

pub const CACHE_BYTES_DEFAULT: u64 = 10 << 30;
/// The number of entries is limited because the cache's index is in memory.
pub const CACHE_ENTRIES_MAX: usize = 4096;

/// The largest size of a fetched file, and also of what an archive unpacks to.
pub const FILE_BYTES_MAX: u64 = 64 << 30;
pub const ARCHIVE_ENTRIES_MAX: u64 = 1_000_000;
pub const ARCHIVE_DEPTH_MAX: usize = 128;
/// The most bytes in the paths of a folder in HDFS or S3, whose listing is kept in memory.
pub const LISTING_BYTES_MAX: usize = 16 << 20;
/// The most bytes in a tar between one file's data and the next file's. The tar reader keeps them
/// in memory.
pub const TAR_HEADER_BYTES_MAX: u64 = 1 << 20;

/// Sizes on disk are rounded up to this block size, and each entry of an archive costs one more
/// block.
pub const BLOCK_BYTES: u64 = 4096;
/// The space that localization leaves free on the disk. Like `RESERVE_INODES`, it is above the
/// default threshold that makes a node unhealthy.
pub const RESERVE_BYTES_DEFAULT: u64 = 256 << 20;
pub const RESERVE_INODES: u64 = 2000;
/// The bytes that a container may take from the reserve, so that a nearly full disk does not fail
/// small jobs.
pub const ALLOWANCE_BYTES: u64 = 1 << 20;

/// The most concurrent fetches on a node.
pub const FETCHES_MAX: usize = 32;
pub const FETCHES_PER_USER_MAX: usize = 8;
pub const FETCHES_PER_CONTAINER_MAX: usize = 4;
pub const REDIRECTS_MAX: usize = 10;
pub const TRIES_MAX: u32 = 4;
/// The pause before the second try. The pause doubles for each later try.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The longest `Retry-After` that is waited for.
pub const RETRY_AFTER_MAX: Duration = Duration::from_secs(300);
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that a server may send nothing.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
