//! An overlay of pending changes on a store. Reads see the store as it will be once the changes are
//! written.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};

use heddle_codec::Record;
use indexmap::IndexMap;

use crate::timeline::keys::Key;
use crate::{Batch, Error, Store};

pub struct Overlay<'a> {
    store: &'a dyn Store,
    /// In the order of each key's first change. A put's rows are sorted, and RocksDB inserts sorted
    /// keys fastest.
    changes: IndexMap<Key, Change>,
    /// The keys in `changes` that have a value. Few writes need them in order, so they are only
    /// kept from the first call of `first_key` on.
    written_in_order: Option<BTreeSet<Key>>,
    /// The ranges, as a map from start to end, in which every stored key is overwritten or deleted
    /// by the overlay. Scans step over the store's tombstones one by one, so these ranges are never
    /// scanned again.
    scanned: BTreeMap<Key, Key>,
    work_bytes: Cell<usize>,
}

struct Change {
    /// `None` if the key is deleted.
    value: Option<Vec<u8>>,
    /// True if the store is known not to have the key. Deleting the key then needs no tombstone.
    is_absent_from_store: bool,
}

/// A key, and its value in the store, which the overlay may have replaced.
pub struct LookedUp {
    key: Key,
    stored: Option<Vec<u8>>,
}

impl<'a> Overlay<'a> {
    pub fn new(store: &'a dyn Store) -> Self {
        let (changes, written_in_order, scanned, work_bytes) = Default::default();
        Self { store, changes, written_in_order, scanned, work_bytes }
    }

    /// Returns the bytes read and written so far. A record counts the same whether it came from the
    /// overlay or the store, so the count does not depend on batching.
    pub fn work_bytes(&self) -> usize {
        self.work_bytes.get()
    }

    pub fn add_work(&self, bytes: usize) {
        self.work_bytes.update(|work| work + bytes);
    }

    pub fn read<R: Record>(&self, key: &[u8]) -> Result<Option<R>, Error> {
        self.read_or_else(key, || self.store.get(key))
    }

    /// Fetches the stored values of `keys` together, for [`read_looked_up`](Self::read_looked_up).
    pub fn look_up(&self, keys: Vec<Key>) -> Result<impl Iterator<Item = LookedUp> + use<>, Error> {
        let values = self.store.get_many(&keys)?;
        Ok(keys.into_iter().zip(values).map(|(key, stored)| LookedUp { key, stored }))
    }

    /// Like `read`. Also gives the key back.
    pub fn read_looked_up<R: Record>(
        &self,
        LookedUp { key, stored }: LookedUp,
    ) -> Result<(Key, Option<R>), Error> {
        self.read_or_else(&key, || Ok(stored)).map(|record| (key, record))
    }

    fn read_or_else<R: Record>(
        &self,
        key: &[u8],
        stored: impl FnOnce() -> Result<Option<Vec<u8>>, Error>,
    ) -> Result<Option<R>, Error> {
        let decode = |bytes: &[u8]| {
            self.add_work(bytes.len());
            Ok(R::decode(bytes)?)
        };
        match self.changes.get(key) {
            Some(change) => change.value.as_deref().map(decode).transpose(),
            None => stored()?.as_deref().map(decode).transpose(),
        }
    }

    pub fn first_key(&mut self, keys: Range<Key>) -> Result<Option<Key>, Error> {
        if keys.is_empty() {
            return Ok(None);
        }
        let written = self.written_in_order.get_or_insert_with(|| {
            let written = self.changes.iter().filter(|(_, change)| change.value.is_some());
            written.map(|(key, _)| key.clone()).collect()
        });
        let written = written.range(keys.clone()).next().cloned();
        let end = written.clone().unwrap_or(keys.end);
        Ok(self.first_untouched_key(keys.start..end)?.or(written))
    }

    fn first_untouched_key(&mut self, keys: Range<Key>) -> Result<Option<Key>, Error> {
        let around = self.scanned.range(..=keys.start.clone()).next_back();
        let start =
            around.filter(|(_, end)| **end >= keys.start).map_or(&keys.start, |it| it.0).clone();
        let (mut reached, mut found) = (start.clone(), None);
        while found.is_none() {
            if let Some(end) = self.scanned.remove(&reached) {
                reached = end;
            } else if reached >= keys.end {
                break;
            } else {
                let next_scanned = self.scanned.range(reached.clone()..keys.end.clone()).next();
                let gap_end = next_scanned.map_or(&keys.end, |(start, _)| start).clone();
                self.store.scan(&reached[..]..&gap_end[..], &mut |key, _| {
                    if self.changes.contains_key(key) {
                        return Ok(ControlFlow::Continue(()));
                    }
                    found = Some(key.to_vec());
                    Ok(ControlFlow::Break(()))
                })?;
                reached = found.clone().unwrap_or(gap_end);
            }
        }
        if start < reached {
            self.scanned.insert(start, reached);
        }
        Ok(found)
    }

    pub fn put(&mut self, key: Key, record: &impl Record) {
        self.put_bytes(key, record.encode());
    }

    /// Like `put`, for a key that the caller has just read and found absent.
    pub fn put_new(&mut self, key: Key, record: &impl Record) {
        self.set(key, Some(record.encode()), true);
    }

    pub fn put_bytes(&mut self, key: Key, value: Vec<u8>) {
        self.set(key, Some(value), false);
    }

    pub fn delete(&mut self, key: Key) {
        self.set(key, None, false);
    }

    /// `is_absent_from_store` counts only if this is the key's first change.
    fn set(&mut self, key: Key, value: Option<Vec<u8>>, is_absent_from_store: bool) {
        self.add_work(value.as_ref().map_or(0, |value| key.len() + value.len()));
        match &mut self.written_in_order {
            Some(keys) if value.is_some() => drop(keys.insert(key.clone())),
            Some(keys) => drop(keys.remove(&key)),
            None => {}
        }
        self.changes.entry(key).or_insert(Change { value: None, is_absent_from_store }).value =
            value;
    }

    pub fn into_batch(self) -> Batch {
        let mut batch = Batch::with_capacity(self.changes.len() + 1);
        for (key, change) in self.changes {
            match change.value {
                Some(value) => batch.put_bytes(key, value),
                None if change.is_absent_from_store => continue,
                None => batch.delete(key),
            };
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::timeline::rows::EntityCount;
    use crate::{Durability, MemoryStore};

    /// Counts the keys that scans visit.
    #[derive(Default)]
    struct CountingStore(MemoryStore, AtomicUsize);

    impl Store for CountingStore {
        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
            self.0.get(key)
        }

        fn scan(
            &self,
            keys: Range<&[u8]>,
            visit: &mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error>,
        ) -> Result<(), Error> {
            self.0.scan(keys, &mut |key, value| {
                self.1.fetch_add(1, Relaxed);
                visit(key, value)
            })
        }

        fn last(&self, keys: Range<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
            self.0.last(keys)
        }

        fn write(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
            self.0.write(batch, durability)
        }
    }

    #[test]
    fn first_keys_agree_with_a_plain_set_and_no_deleted_key_is_visited_twice() {
        for seed in 0..200 {
            let (mut rng, store) = (fastrand::Rng::with_seed(seed), CountingStore::default());
            let mut model = BTreeSet::from_iter((0..150).map(|_| vec![rng.u8(..)]));
            let mut batch = Batch::default();
            model.iter().for_each(|key| _ = batch.put(key.clone(), &EntityCount(1)));
            store.write(batch, Durability::Buffered).unwrap();

            let (mut overlay, stored, rounds) = (Overlay::new(&store), model.len(), 600);
            for _ in 0..rounds {
                let key = vec![rng.u8(..)];
                if rng.u8(..8) > 0 {
                    model.remove(&key);
                    overlay.delete(key);
                } else if model.insert(key.clone()) {
                    overlay.put_new(key, &EntityCount(1));
                }
                let keys = vec![rng.u8(..)]..vec![rng.u8(..)];
                let expected = model.iter().find(|&key| keys.contains(key)).cloned();
                assert_eq!(overlay.first_key(keys).unwrap(), expected, "seed {seed}");
            }
            assert!(store.1.load(Relaxed) <= stored + rounds, "seed {seed}");
            store.write(overlay.into_batch(), Durability::Buffered).unwrap();
            for key in (0..=u8::MAX).map(|byte| vec![byte]) {
                assert_eq!(store.get(&key).unwrap().is_some(), model.contains(&key), "seed {seed}");
            }
        }
    }
}
