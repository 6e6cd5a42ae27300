//! Logs that are kept for as long as the retention allows.

use std::collections::{BTreeSet, VecDeque};

use heddle_api::ContainerId;

use super::Logs;
use crate::machine::Retention;

pub struct Retained {
    /// A log folder that takes more goes before any other when room is needed.
    folder_bytes_max: u64,
    oldest_first: VecDeque<Logs>,
    ids: BTreeSet<ContainerId>,
    bytes: u64,
    /// How many take more than `folder_bytes_max`. Mostly none does, which spares a search.
    oversized: usize,
}

impl Retained {
    pub fn new(folder_bytes_max: u64) -> Self {
        let (oldest_first, ids) = Default::default();
        Self { folder_bytes_max, oldest_first, ids, bytes: 0, oversized: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn contains(&self, id: ContainerId) -> bool {
        self.ids.contains(&id)
    }

    /// Takes them for the newest, until [`sort`](Self::sort) is called.
    pub fn add(&mut self, logs: Logs) {
        if self.ids.insert(logs.id) {
            self.bytes += logs.bytes;
            self.oversized += usize::from(logs.bytes > self.folder_bytes_max);
            self.oldest_first.push_back(logs);
        }
    }

    pub fn sort(&mut self) {
        self.oldest_first.make_contiguous().sort_by_key(|logs| logs.ended_at);
    }

    /// Takes out what has to go next, if a bound is passed.
    pub fn take_excess(&mut self, retention: &Retention) -> Option<ContainerId> {
        if self.bytes > retention.bytes {
            return self.take_for_room();
        }
        let age = self.oldest_first.front()?.ended_at.elapsed().unwrap_or_default();
        let is_due = age > retention.time || self.ids.len() > retention.containers;
        if is_due { self.take(0) } else { None }
    }

    /// Those that are oversized go first, so that no container pushes out all the others.
    pub fn take_for_room(&mut self) -> Option<ContainerId> {
        let place = match self.oversized {
            0 => 0,
            _ => self.oldest_first.iter().position(|logs| logs.bytes > self.folder_bytes_max)?,
        };
        self.take(place)
    }

    fn take(&mut self, place: usize) -> Option<ContainerId> {
        let Logs { id, bytes, .. } = self.oldest_first.remove(place)?;
        self.ids.remove(&id);
        self.bytes -= bytes;
        self.oversized -= usize::from(bytes > self.folder_bytes_max);
        Some(id)
    }
}
