//! The commands in a shard's log, and how they are applied.

mod domains;
mod entities;
mod erasure;
mod expiry;
mod files;
mod first_write;
mod history;
mod indexes;
mod inputs;
mod log_parts;
mod logs;
mod migration;
mod overlay;
mod put;
mod reconcile;
mod segments;
mod totals;
mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use heddle_api::ApplicationId;
use heddle_api::limits::{ENTITY_BYTES_MAX, TOTALS_MAX};
use heddle_codec::{Format, Record, stored};
use heddle_statemachine::Time;

use self::overlay::Overlay;
pub use self::put::{PreparedEntity, Put};
pub(crate) use self::reconcile::reconcile_with_state;
use super::keys::{Table, key};
use super::rows::{ApplicationHead, ApplicationTotals, ExpiryList, ShardMetadata};
use super::{FileChange, FileOutcome, LogChange, Publication};
use crate::{Batch, Error, Store};

/// Expiry handles whole lists, so short lists let a step stop soon after it reaches its budget.
const KEYS_PER_EXPIRY_LIST_MAX: usize = 250;
const EXPIRY_KEY_BUFFER_BYTES: usize = 4 << 10;

/// The budget of one write. A small write can touch megabytes of rows or keys, so a write stops
/// after the entity that exceeds the budget. No log entry can then stall a shard or fill its
/// memory.
const WORK_BYTES_MAX: usize = 16 << 20;

/// A smaller write costs too little to be worth compressing.
const COMPRESSED_BYTES_MIN: usize = 4 << 10;

/// A change to a shard. Every write is idempotent.
#[stored(record = "a write to the timeline")]
#[derive(Debug, Clone, PartialEq)]
pub enum TimelineWrite {
    Entities(Vec<Put>),
    /// Publications in the order of their outbox sequence numbers. Numbers that the shard has
    /// already passed are ignored.
    History(Vec<(u64, Publication)>),
    /// One bounded step of removing data that was last written more than `retention_ms` ago.
    Expire {
        retention_ms: u64,
    },
    Logs(Vec<LogChange>),
    /// One bounded step of deleting what users have written about an application, starting at the
    /// key `from`.
    #[since(2)]
    Erase {
        application: ApplicationId,
        from: Bytes,
    },
    /// One bounded step of bringing what an older release stored up to the shard's format.
    #[since(2)]
    Migrate,
    /// Another write, encoded and then compressed with LZ4. See [`TimelineWrite::compress`].
    #[since(2)]
    Compressed(Bytes),
    #[since(2)]
    Files(Vec<FileChange>),
}

#[stored(record = "the outcome of a write to the timeline")]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WriteOutcome {
    /// The parts of the write that were refused.
    pub refusals: Vec<WriteRefusal>,
    /// Set if the write exceeded its budget: the number of puts completed, and the number of
    /// entities completed in the next put. [`TimelineWrite::remainder`] returns the rest.
    pub stopped_at: Option<(usize, usize)>,
    /// The key at which an erasure continues, or `None` if the erasure is complete.
    #[since(2)]
    pub erased_until: Option<Bytes>,
    /// The outcome of the last change to files.
    #[since(2)]
    pub file: Option<FileOutcome>,
}

#[stored]
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum WriteRefusal {
    #[error("the timeline has no {0}")]
    UnknownApplication(ApplicationId),
    #[error("entity {id:?} of {application} would be larger than {ENTITY_BYTES_MAX} bytes")]
    EntityFull { application: ApplicationId, id: String },
    #[error("entity {id:?} would give {application} more than {TOTALS_MAX} metrics")]
    TooManyTotals { application: ApplicationId, id: String },
}

impl TimelineWrite {
    pub fn expire(retention: Duration) -> Self {
        Self::Expire { retention_ms: retention.as_millis().try_into().unwrap_or(u64::MAX) }
    }

    pub fn erase(application: ApplicationId) -> Self {
        Self::Erase { application, from: Bytes::new() }
    }

    /// Takes an encoded write, and returns an encoded write with the same effect, which is smaller
    /// if `format` allows that. Every replica receives a write, checksums it and syncs it, while
    /// only the server that took it from the client compresses it.
    pub fn compress(encoded: Vec<u8>, format: Format) -> Vec<u8> {
        if encoded.len() < COMPRESSED_BYTES_MIN {
            return encoded;
        }
        let compressed = Self::Compressed(lz4_flex::compress_prepend_size(&encoded).into());
        compressed
            .encode_up_to(format)
            .ok()
            .filter(|it| it.len() < encoded.len())
            .unwrap_or(encoded)
    }

    /// Returns the part of this write that is left to do after `outcome`, if any.
    pub fn remainder(&self, outcome: &WriteOutcome) -> Option<Self> {
        if let Self::Erase { application, .. } = *self {
            return outcome.erased_until.clone().map(|from| Self::Erase { application, from });
        }
        let (Self::Entities(puts), Some((done, entities))) = (self, outcome.stopped_at) else {
            return None;
        };
        let mut rest = puts[done..].to_vec();
        rest[0] = rest[0].without_first(entities);
        Some(Self::Entities(rest))
    }
}

/// Applies a sequence of writes and collects their changes in one batch. Each write sees the writes
/// before it, and the stored result does not depend on how writes are grouped into batches.
pub struct Applier<'a> {
    overlay: Overlay<'a>,
    metadata: ShardMetadata,
    /// The keys that the current write must add to [`ExpiryList`]s, by the time from which their
    /// age is measured.
    pending_expiry: BTreeMap<Time, Vec<Bytes>>,
    /// The keys in `pending_expiry` are parts of this buffer, so that they need no allocation each.
    expiry_key_buffer: BytesMut,
    pending_usage: usage::PendingUsage,
    /// The overlay's `work_bytes` when the current write began.
    work_bytes_before: usize,

    /// An estimate of the bytes that the applied writes have expired or erased.
    pub removed_bytes: u64,
}

impl<'a> Applier<'a> {
    pub fn new(store: &'a dyn Store) -> Result<Self, Error> {
        let metadata = store.read(&key(Table::Metadata))?.unwrap_or_default();
        Ok(Self {
            overlay: Overlay::new(store),
            metadata,
            pending_expiry: BTreeMap::new(),
            expiry_key_buffer: BytesMut::new(),
            pending_usage: BTreeMap::new(),
            work_bytes_before: 0,

            removed_bytes: 0,
        })
    }

    /// Applies one write at the leader's time `at`. An error is a fault of this replica's disk.
    pub fn apply(&mut self, at: Time, write: TimelineWrite) -> Result<WriteOutcome, Error> {
        self.metadata.now = self.metadata.now.max(at);
        self.work_bytes_before = self.overlay.work_bytes();
        let mut outcome = WriteOutcome::default();
        let removes = matches!(write, TimelineWrite::Expire { .. } | TimelineWrite::Erase { .. });
        match write {
            TimelineWrite::Entities(puts) => self.on_puts(puts, &mut outcome)?,
            TimelineWrite::History(publications) => self.on_history(publications)?,
            TimelineWrite::Logs(changes) => {
                changes.into_iter().try_for_each(|it| self.on_log_change(it))?
            }
            TimelineWrite::Expire { retention_ms } => self.on_expire(retention_ms)?,
            TimelineWrite::Files(changes) => {
                for change in changes {
                    outcome.file = self.on_file_change(change)?;
                }
            }
            TimelineWrite::Migrate => self.on_migrate()?,
            TimelineWrite::Compressed(bytes) => {
                let encoded = lz4_flex::decompress_size_prepended(&bytes)
                    .map_err(|error| Error::damaged("a compressed write to the timeline", error))?;
                return self.apply(at, TimelineWrite::decode(&encoded)?);
            }
            TimelineWrite::Erase { application, from } => {
                outcome.erased_until = self.on_erase(application, from.into())?.map(Into::into)
            }
        }
        self.store_pending_usage()?;
        if removes {
            self.removed_bytes += (self.overlay.work_bytes() - self.work_bytes_before) as u64;
        }
        for (time, keys) in std::mem::take(&mut self.pending_expiry) {
            for keys in keys.chunks(KEYS_PER_EXPIRY_LIST_MAX) {
                self.overlay.put(
                    key((Table::ExpiryLists, time, self.metadata.expiry_list_count)),
                    &ExpiryList::new(keys, self.format()),
                );
                self.metadata.expiry_list_count += 1;
            }
        }
        self.overlay.put(key(Table::Metadata), &self.metadata);
        Ok(outcome)
    }

    /// Returns true if the batch is large enough that the caller should finish it.
    pub fn is_full(&self) -> bool {
        self.overlay.work_bytes() > WORK_BYTES_MAX
    }

    fn is_over_budget(&self) -> bool {
        self.overlay.work_bytes() - self.work_bytes_before > WORK_BYTES_MAX
    }

    /// Returns the batch of all changes. Every key in the batch begins with a byte of `0x10` or
    /// more.
    pub fn finish(self) -> Batch {
        self.overlay.into_batch()
    }

    /// Schedules `key` to be checked for expiry once `since` is older than the retention.
    fn schedule_expiry(&mut self, since: Time, key: &[u8]) {
        let buffer = &mut self.expiry_key_buffer;
        if buffer.capacity() < key.len() {
            buffer.reserve(EXPIRY_KEY_BUFFER_BYTES);
        }
        buffer.extend_from_slice(key);
        self.pending_expiry.entry(since).or_default().push(buffer.split().freeze());
    }

    /// Returns an application's head, with its totals.
    fn read_head(&self, id: ApplicationId) -> Result<Option<ApplicationHead>, Error> {
        let mut head = self.overlay.read::<ApplicationHead>(&ApplicationHead::key(id))?;
        if let Some(head) = head.as_mut().filter(|head| head.is_migrated) {
            ApplicationTotals(head.totals) =
                self.overlay.read(&ApplicationTotals::key(id))?.unwrap_or_default();
        }
        Ok(head)
    }

    /// Runs `change` on an application's head and stores the result, or deletes the head if no rows
    /// remain. Returns false if the shard has no such application.
    fn change_head(
        &mut self,
        id: ApplicationId,
        change: impl FnOnce(&mut Self, &mut ApplicationHead) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let Some(before) = self.read_head(id)? else {
            return Ok(false);
        };
        let mut after = before.clone();
        change(self, &mut after)?;
        self.replace_head(id, Some(&before), Some(&after).filter(|head| head.row_count > 0))?;
        Ok(true)
    }
}
