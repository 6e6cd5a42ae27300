//! Ordered scans that stop at a budget, and the merging of several shards' results into one page.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};

use heddle_api::timeline::PrefixFilter;
use heddle_codec::{Encoded, Record, stored};

use heddle_statemachine::Viewer;

use crate::timeline::keys::{Decode, Encode, Key, Table, key, prefix_end, successor};
use crate::timeline::rows::ShardMetadata;
use crate::{Error, Store};

/// The most rows that one query may examine in one shard, whether or not they match.
pub const SCAN_ROWS_MAX: usize = 50_000;
/// The most bytes that one query may read in one shard before its page ends.
pub const SCAN_BYTES_MAX: usize = 16 << 20;

/// A store is scanned in chunks, since no other read is allowed inside a scan's callback.
const CHUNK_ROWS_MAX: usize = 1024;
const CHUNK_BYTES_MAX: usize = 1 << 20;
/// Each chunk is charged this many bytes of the budget, even if it is empty.
const SEEK_BYTES: usize = 256;

/// Selects a page of a list. `P` is the type of a position in the list.
#[stored]
#[derive(Debug, Clone)]
pub struct PageRequest<P> {
    /// The position at which the page starts, inclusive.
    pub from: Option<P>,
    pub limit: usize,
    pub examined_max: usize,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct ScanPage<P, T> {
    pub items: Vec<(P, T)>,
    /// The first position that has not been examined, or `None` at the end of the list.
    pub next: Option<P>,
}

impl<P> PageRequest<P> {
    pub fn new(from: Option<P>, limit: usize) -> Self {
        Self { from, limit, examined_max: SCAN_ROWS_MAX }
    }

    /// That a page has a cursor must not tell `viewer` of an item that is hidden from them. So such
    /// a viewer's page gets one more item, which [`ScanPage::merge`] turns into the cursor.
    pub(super) fn for_viewer(self, viewer: &Viewer) -> Self {
        Self { limit: self.limit.saturating_add((*viewer != Viewer::All).into()), ..self }
    }
}

impl<P, T> Default for ScanPage<P, T> {
    fn default() -> Self {
        Self { items: Vec::new(), next: None }
    }
}

impl<P: Ord, T> ScanPage<P, T> {
    /// Merges pages into one. The result ends at the lowest `next` of `parts`, since that part's
    /// later items are unknown. `join` combines items that have the same position.
    pub fn merge(parts: Vec<Self>, limit: usize, join: impl Fn(&mut T, T)) -> Self {
        let (mut items, mut ends) = (BTreeMap::new(), Vec::new());
        for part in parts {
            ends.extend(part.next);
            for (position, item) in part.items {
                match items.get_mut(&position) {
                    Some(first) => join(first, item),
                    None => drop(items.insert(position, item)),
                }
            }
        }
        let end = ends.into_iter().min();
        let mut known =
            items.into_iter().take_while(|it| end.as_ref().is_none_or(|end| it.0 < *end));
        let items = known.by_ref().take(limit).collect();
        let next = known.next().map(|(position, _)| position);
        Self { items, next: next.or(end) }
    }

    pub fn map<U>(self, change: impl Fn(&P, T) -> U) -> ScanPage<P, U> {
        let items = self.items.into_iter().map(|(position, item)| {
            let item = change(&position, item);
            (position, item)
        });
        ScanPage { items: items.collect(), next: self.next }
    }
}

impl<P, T> ScanPage<P, T> {
    pub fn into_items(self) -> impl DoubleEndedIterator<Item = T> {
        self.items.into_iter().map(|(_, item)| item)
    }
}

/// A range of keys with a common prefix. The bytes after the prefix encode a position.
#[derive(Clone)]
pub(super) struct KeyRange {
    prefix: Key,
    keys: Range<Key>,
}

impl KeyRange {
    pub fn with_prefix(scope: impl Encode) -> Self {
        let scope = key(scope);
        Self { keys: scope.clone()..prefix_end(scope.clone()), prefix: scope }
    }

    /// For keys whose positions are names: returns the ordered ranges that cover exactly the
    /// `wanted` names.
    pub fn for_names(scope: &Key, wanted: &PrefixFilter) -> Vec<Self> {
        let bounds = wanted.minimal_prefixes().into_iter().flat_map(|prefix| {
            let mut first = key((scope, prefix));
            // Drop the string's terminator, so that longer names match too.
            first.pop();
            [first.clone(), prefix_end(first)]
        });
        let mut bounds = Vec::from_iter(bounds);
        if wanted.are_excluded() {
            bounds.insert(0, scope.clone());
            bounds.push(prefix_end(scope.clone()));
        }
        let range = |it: &[Key]| Self { prefix: scope.clone(), keys: it[0].clone()..it[1].clone() };
        bounds.chunks(2).map(range).collect()
    }

    /// Covers the positions from those that begin with `first` through those that begin with
    /// `last`.
    pub fn between(self, first: impl Encode, last: impl Encode) -> Self {
        Self { keys: key((&self.prefix, first))..prefix_end(key((&self.prefix, last))), ..self }
    }

    pub fn starting_with(self, beginning: impl Encode) -> Self {
        self.between(&beginning, &beginning)
    }

    /// Covers the positions after all that begin with `beginning`.
    pub fn after(self, beginning: impl Encode) -> Self {
        Self { keys: prefix_end(key((&self.prefix, beginning)))..self.keys.end, ..self }
    }
}

/// A range that is being scanned, and the entries that have been read from it but not visited.
struct Cursor {
    range: KeyRange,
    chunk: VecDeque<(Key, Vec<u8>)>,
}

impl Cursor {
    fn position(&self) -> &[u8] {
        &self.chunk[0].0[self.range.prefix.len()..]
    }
}

pub(super) struct QueryReader<'a> {
    store: &'a dyn Store,
    bytes_read: Cell<usize>,
    /// The size of the entities that the query is going to return.
    pub reply_bytes: Cell<usize>,
    metadata: OnceCell<ShardMetadata>,
}

impl<'a> QueryReader<'a> {
    pub fn new(store: &'a dyn Store) -> Self {
        Self {
            store,
            bytes_read: Cell::new(0),
            reply_bytes: Cell::new(0),
            metadata: OnceCell::new(),
        }
    }

    pub fn metadata(&self) -> Result<&ShardMetadata, Error> {
        if let Some(known) = self.metadata.get() {
            return Ok(known);
        }
        let stored = self.read(&key(Table::Metadata))?.unwrap_or_default();
        Ok(self.metadata.get_or_init(|| stored))
    }

    pub fn read<R: Record>(&self, key: &[u8]) -> Result<Option<R>, Error> {
        Ok(self.get(key)?.map(|bytes| R::decode(&bytes)).transpose()?)
    }

    pub fn read_encoded<R: Record>(&self, key: &[u8]) -> Result<Option<Encoded<R>>, Error> {
        Ok(self.get(key)?.map(Encoded::from_bytes))
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let bytes = self.store.get(key)?;
        self.bytes_read.update(|count| count + bytes.as_ref().map_or(0, Vec::len));
        Ok(bytes)
    }

    /// Reads one page of a list. Even with the budget spent, at least one row is examined, so
    /// paging with `next` always terminates.
    pub fn read_page<P: Encode + Decode, T>(
        &self,
        range: KeyRange,
        window: &PageRequest<P>,
        visit: impl FnMut(&P, &[u8]) -> Result<Option<T>, Error>,
    ) -> Result<ScanPage<P, T>, Error> {
        self.read_merged_page(vec![range], window, visit)
    }

    /// Like [`read_page`](Self::read_page), for a list that is split over `ranges`. No position
    /// may be in two ranges.
    pub fn read_merged_page<P: Encode + Decode, T>(
        &self,
        mut ranges: Vec<KeyRange>,
        window: &PageRequest<P>,
        visit: impl FnMut(&P, &[u8]) -> Result<Option<T>, Error>,
    ) -> Result<ScanPage<P, T>, Error> {
        for KeyRange { prefix, keys } in &mut ranges {
            let from = window.from.as_ref().map(|from| key((&*prefix, from)));
            keys.start = std::mem::take(&mut keys.start).max(from.unwrap_or_default());
        }
        self.scan(ranges, window.limit, |examined| self.is_over_budget(window, examined), visit)
    }

    pub fn is_over_budget<P>(&self, window: &PageRequest<P>, examined: usize) -> bool {
        examined > 0 && (examined >= window.examined_max || self.bytes_read() > SCAN_BYTES_MAX)
    }

    pub fn bytes_read(&self) -> usize {
        self.bytes_read.get()
    }

    /// Reads the parts of one item, such as a metric's points. The parts count against the byte
    /// budget, but only `limit` and `SCAN_ROWS_MAX` stop this scan.
    pub fn read_parts<P: Decode, T>(
        &self,
        range: KeyRange,
        limit: usize,
        visit: impl FnMut(&P, &[u8]) -> Result<Option<T>, Error>,
    ) -> Result<Vec<(P, T)>, Error> {
        Ok(self.scan(vec![range], limit, |examined| examined >= SCAN_ROWS_MAX, visit)?.items)
    }

    pub fn first_position<P: Decode>(&self, range: KeyRange) -> Result<Option<P>, Error> {
        Ok(self.scan(vec![range], 0, |_| true, |_, _| Ok(None::<()>))?.next)
    }

    fn scan<P: Decode, T>(
        &self,
        ranges: Vec<KeyRange>,
        limit: usize,
        is_over_budget: impl Fn(usize) -> bool,
        mut visit: impl FnMut(&P, &[u8]) -> Result<Option<T>, Error>,
    ) -> Result<ScanPage<P, T>, Error> {
        let new_cursor = |range| Cursor { range, chunk: VecDeque::new() };
        let mut cursors = Vec::from_iter(ranges.into_iter().map(new_cursor));
        let (mut items, mut examined) = (Vec::new(), 0);
        loop {
            for Cursor { range, chunk } in &mut cursors {
                if chunk.is_empty() && !range.keys.is_empty() {
                    let wanted = limit.saturating_add(1).max(examined).min(CHUNK_ROWS_MAX);
                    *chunk = self.read_chunk(&mut range.keys, wanted)?.into();
                }
            }
            cursors.retain(|cursor| !cursor.chunk.is_empty());
            let Some(first) = cursors.iter_mut().min_by(|a, b| a.position().cmp(b.position()))
            else {
                return Ok(ScanPage { items, next: None });
            };
            let position = P::decode_from(&mut first.position())
                .ok_or_else(|| Error::damaged("a key of the timeline", "it is malformed"))?;
            if items.len() >= limit || is_over_budget(examined) {
                return Ok(ScanPage { items, next: Some(position) });
            }
            let (key, value) = first.chunk.pop_front().expect("empty cursors were removed");
            examined += 1;
            self.bytes_read.update(|count| count + key.len() + value.len());
            if let Some(item) = visit(&position, &value)? {
                items.push((position, item));
            }
        }
    }

    /// Reads up to `wanted` entries from the start of `keys`, and advances `keys` past them.
    fn read_chunk(
        &self,
        keys: &mut Range<Key>,
        wanted: usize,
    ) -> Result<Vec<(Key, Vec<u8>)>, Error> {
        let (mut chunk, mut bytes, mut rest) = (Vec::new(), 0, None);
        self.store.scan(&keys.start[..]..&keys.end[..], &mut |key, value| {
            chunk.push((key.to_vec(), value.to_vec()));
            bytes += value.len();
            if chunk.len() < wanted && bytes < CHUNK_BYTES_MAX {
                return Ok(ControlFlow::Continue(()));
            }
            rest = Some(successor(key));
            Ok(ControlFlow::Break(()))
        })?;
        self.bytes_read.update(|count| count + SEEK_BYTES);
        keys.start = rest.unwrap_or_else(|| keys.end.clone());
        Ok(chunk)
    }
}
