//! A hash map that cannot be walked, so that its order cannot show in a plan.
//!
//! Among 100,000 keys it finds one in a cache miss or two, where a tree takes ten.

use std::hash::Hash;

use rustc_hash::FxBuildHasher;

#[expect(clippy::disallowed_types, reason = "nothing here depends on its order")]
pub struct Lookup<K>(std::collections::HashMap<K, usize, FxBuildHasher>);

impl<K> Default for Lookup<K> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Hash + Eq> Lookup<K> {
    pub fn get(&self, key: &K) -> Option<usize> {
        self.0.get(key).copied()
    }

    pub fn insert(&mut self, key: K, place: usize) {
        self.0.insert(key, place);
    }

    pub fn remove(&mut self, key: &K) {
        self.0.remove(key);
    }
}

impl<K: Hash + Eq> std::ops::Index<&K> for Lookup<K> {
    type Output = usize;

    fn index(&self, key: &K) -> &usize {
        &self.0[key]
    }
}
