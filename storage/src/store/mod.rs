//! The interface to the disk, which the simulator replaces: an ordered key-value store with atomic
//! batches.

mod memory;
mod rocks;
pub(crate) mod tuning;
mod wal;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use heddle_codec::Record;
pub use memory::MemoryStore;
pub use rocks::RocksStore;
pub(crate) use rocks::repair_wal;

use crate::Error;

pub type SharedStore = Arc<dyn Store>;
pub type SharedDatabase = Arc<dyn Database>;

type ScanVisitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>;

/// An ordered key-value store. Every method may block.
pub trait Store: Send + Sync + 'static {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error>;

    /// Returns the value of each key, in order.
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        keys.iter().map(|key| self.get(key)).collect()
    }

    /// Visits keys and values in ascending order, as they were when the call began.
    fn scan(&self, keys: Range<&[u8]>, visit: ScanVisitor<'_>) -> Result<(), Error>;

    /// Returns the value of the greatest key in `keys`.
    fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error>;

    /// Applies all of `batch` or none. A crash keeps every batch up to some point, and that point
    /// is no earlier than the last synced one.
    fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error>;

    /// Frees the disk space of deleted keys in the range, which rewrites the range's remaining
    /// keys.
    fn reclaim(&self, _keys: Range<&[u8]>) {}

    /// Estimates the disk space that the store takes.
    fn bytes(&self) -> u64 {
        0
    }
}

/// A store that can be read as it was at one moment, while writes go on.
pub trait Database: Store {
    /// Returns a read-only view of the current contents. Callers must not write to the view.
    fn view(self: Arc<Self>) -> SharedStore;
}

impl dyn Store {
    pub fn read<R: Record>(&self, key: &[u8]) -> Result<Option<R>, Error> {
        Ok(self.get(key)?.map(|bytes| R::decode(&bytes)).transpose()?)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The write survives a crash of the process, but may be lost in a crash of the machine.
    Buffered,
    Synced,
}

#[derive(Debug, Clone, Default)]
pub struct Batch(Vec<Operation>);

#[derive(Debug, Clone)]
enum Operation {
    Put(Vec<u8>, Vec<u8>),
    Delete(Vec<u8>),
    DeleteRange(Range<Vec<u8>>),
}

impl Batch {
    pub fn with_capacity(operations: usize) -> Self {
        Self(Vec::with_capacity(operations))
    }

    pub fn put(&mut self, key: impl Into<Vec<u8>>, record: &impl Record) -> &mut Self {
        self.put_bytes(key, record.encode())
    }

    pub fn put_bytes(&mut self, key: impl Into<Vec<u8>>, value: Vec<u8>) -> &mut Self {
        self.0.push(Operation::Put(key.into(), value));
        self
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) -> &mut Self {
        self.0.push(Operation::Delete(key.into()));
        self
    }

    pub fn delete_range(&mut self, keys: Range<&[u8]>) -> &mut Self {
        self.0.push(Operation::DeleteRange(keys.start.to_vec()..keys.end.to_vec()));
        self
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    fn bytes_estimate(&self) -> usize {
        let bytes = |operation: &Operation| match operation {
            Operation::Put(key, value) => key.len() + value.len(),
            Operation::Delete(key) => key.len(),
            Operation::DeleteRange(keys) => keys.start.len() + keys.end.len(),
        };
        // RocksDB adds a header, and a tag and lengths for each operation.
        16 + self.0.iter().map(|operation| bytes(operation) + 8).sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(store: &dyn Store, keys: Range<&[u8]>, limit: usize) -> String {
        let mut seen = Vec::new();
        let mut visit = |_: &[u8], value: &[u8]| {
            seen.extend(value);
            Ok(if seen.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        store.scan(keys, &mut visit).unwrap();
        String::from_utf8(seen).unwrap()
    }

    fn put(store: &dyn Store, letters: &str, durability: Durability) {
        let mut batch = Batch::default();
        for letter in letters.bytes() {
            batch.put_bytes([letter], vec![letter]);
        }
        store.write(batch, durability).unwrap();
    }

    fn check_store(store: &dyn Store) {
        put(store, "fdbace", Durability::Synced);
        assert_eq!(values(store, b"b"..b"f", 9), "bcde");
        assert_eq!(values(store, b"b"..b"f", 2), "bc");
        assert_eq!(store.last(b"b"..b"f").unwrap().unwrap(), b"e");
        assert_eq!(store.last(b"x"..b"z").unwrap(), None);

        let mut batch = Batch::default();
        batch.delete_range(b"b"..b"e").put_bytes(b"c", b"C".into()).delete(b"f");
        store.write(batch, Durability::Buffered).unwrap();
        assert_eq!(values(store, b"a"..b"z", 9), "aCe");
        assert_eq!(store.get(b"c").unwrap().unwrap(), b"C");
        assert_eq!(store.get(b"d").unwrap(), None);
        let found = store.get_many(&[b"e".into(), b"d".into(), b"c".into()]).unwrap();
        assert_eq!(found, [Some(b"e".into()), None, Some(b"C".into())]);
    }

    #[test]
    fn both_stores_pass_one_suite() {
        check_store(&MemoryStore::default());
        let folder = tempfile::tempdir().unwrap();
        check_store(&RocksStore::open(folder.path(), 1 << 20).unwrap());
        assert_eq!(
            values(&RocksStore::open(folder.path(), 1 << 20).unwrap(), b"a"..b"z", 9),
            "aCe"
        );
    }

    #[test]
    fn a_view_does_not_see_later_writes() {
        let folder = tempfile::tempdir().unwrap();
        let rocks = Arc::new(RocksStore::open(folder.path(), 1 << 20).unwrap());
        for database in [rocks as SharedDatabase, Arc::new(MemoryStore::default())] {
            put(&*database, "a", Durability::Buffered);
            let view = database.clone().view();
            put(&*database, "b", Durability::Buffered);
            assert_eq!(values(&*view, b"a"..b"z", 9), "a");
            assert_eq!(view.last(b"a"..b"z").unwrap().unwrap(), b"a");
            assert_eq!(view.get(b"b").unwrap(), None);
        }
    }

    #[test]
    fn a_crash_keeps_all_up_to_the_last_sync() {
        let store = MemoryStore::default();
        put(&store, "a", Durability::Buffered);
        put(&store, "b", Durability::Synced);
        put(&store, "c", Durability::Buffered);
        store.crash();
        assert_eq!(values(&store, b"a"..b"z", 9), "ab");
    }
}
