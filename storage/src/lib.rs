//! Everything that Heddle keeps on disk: data directories, Raft logs, snapshots of the control
//! state, and timeline shards. Start reading at `store/mod.rs`, then `log/mod.rs`.
//!
//! The base layer is [`Store`], an ordered key-value store: RocksDB in production, and an in-memory
//! map that loses unsynced writes in the simulator. Raft's [`RaftLog`], [`SnapshotStore`] and the
//! timeline's [`shard`]s are built on `Store`, so the simulator runs their real code. Values are
//! [`heddle_codec::Record`]s, which name their format and carry a checksum.

pub mod consensus;
mod directory;
pub mod disaster_recovery;
mod error;
mod file_disk;
mod frames;
mod log;
pub mod shard;
mod snapshot;
mod store;
pub mod timeline;

pub use directory::DataDirectory;
pub use error::Error;
pub use file_disk::{FileDisk, FileId, NewCopy, SharedFileDisk, StoredCopy};
pub use log::{RaftLog, SyncStatus};
pub use snapshot::{ControlSnapshot, SnapshotDecoder, SnapshotStore};
pub use store::{
    Batch, Database, Durability, MemoryStore, RocksStore, SharedDatabase, SharedStore, Store,
};
