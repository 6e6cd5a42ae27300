//! The values that a shard stores.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use heddle_api::timeline::{Aggregation, Billionths, Flow, Number};
use heddle_api::{ApplicationId, ContainerId, ExitStatus, Secret, UserName};
use heddle_codec::{Encoder, Format, NeedsFormat, Record, Stored, stored};
use heddle_statemachine::Time;

use super::fields::{EntityFields, MetricPoint, StoredMetric};
use super::keys::{Key, Table, key};
use super::segments::SegmentIndex;
use super::{ApplicationRecord, AttemptRecord, ContainerRecord, EntitySubject};

pub(super) const HOUR_MS: u64 = 3600 * 1000;
pub(super) const RESOURCE_METRICS: [&str; 2] = ["YARN_APPLICATION_MEMORY", "YARN_APPLICATION_CPU"];
/// The bytes that a sample's value counts against the quota. Every replica must add and later
/// subtract the same number, so it must not depend on the compiler's layout of [`MetricSample`].
const SAMPLE_VALUE_BYTES: usize = 48;

#[stored(record = "a shard's ledger")]
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ShardMetadata {
    /// The time of the last write, which never decreases.
    pub now: Time,
    /// The next new outbox sequence number. Events with a lower number are ignored as repeats.
    pub next_sequence: u64,
    /// How many [`ExpiryList`]s have been created. The count makes each list's key unique.
    pub expiry_list_count: u64,
    /// No [`ExpiryList`] is older than this time. A scan that starts here skips the tombstones of
    /// deleted lists.
    pub expired_until: Time,
    /// The format in which the shard's writes are applied, if that is not the first.
    #[since(2)]
    pub format: Option<Format>,
    /// The key at which the next step of the migration starts.
    #[since(2)]
    pub migrated_until: Bytes,
    /// True once all that was stored in the first format has been migrated.
    #[since(2)]
    pub is_migrated: bool,
}

/// Keys to check for expiry. Every row, stub and sample is on an expiry list whose time is no later
/// than the item's last write.
#[stored(record = "a list of what is due to expire")]
#[derive(Debug)]
pub(super) struct ExpiryList {
    /// Each key without `prefix`.
    suffixes: Vec<Bytes>,
    #[since(2)]
    prefix: Box<[u8]>,
}

/// An application's record, flow and totals. The head is kept while the application has any row,
/// including the row of the application's own entity.
#[stored(record = "an application's history")]
#[derive(Debug, Clone, PartialEq)]
pub(super) struct ApplicationHead {
    pub record: ApplicationRecord,
    pub flow: Flow,
    pub secret: Secret,
    /// The number of the application's rows, including stubs.
    pub row_count: u64,
    pub stub_count: u64,
    pub last_container: Option<ContainerId>,
    /// A migrated head is stored without these, which are then in [`ApplicationTotals`].
    pub totals: BTreeMap<String, MetricTotal>,
    /// The bytes that the application's rows and samples add to the owner's [`UserBytes`].
    #[since(2)]
    pub counted_bytes: u64,
    /// True if the application is in the indexes and aggregates that format 2 added.
    #[since(2)]
    pub is_migrated: bool,
}

/// An application's totals. They are kept apart from the head, since most reads do not need them.
#[stored(record = "an application's totals")]
#[since(2)]
#[derive(Debug, Default)]
pub(super) struct ApplicationTotals(pub BTreeMap<String, MetricTotal>);

/// The user and flow that an application belongs to.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct FlowContext {
    pub application: ApplicationId,
    pub user: UserName,
    pub flow: Flow,
}

/// One metric of an application, aggregated from the newest values of the application's entities.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct MetricTotal {
    /// The time of the newest point that has been aggregated.
    pub at: Time,
    /// The number of entities that contribute to `sum`.
    pub summands: u64,
    pub sum: Billionths,
    pub max: Option<Billionths>,
    pub max_of_expired: Option<Billionths>,
    /// The value that was written directly to the application's own entity.
    pub own_value: Option<Billionths>,
    /// The number of entities whose aggregation is `AVG`.
    #[since(2)]
    pub averaged_count: u64,
    #[since(2)]
    pub averaged_sum: Billionths,
    /// The number of entities whose aggregation is `REPLACE`.
    #[since(2)]
    pub replacing_count: u64,
    /// The newest point that was written with `REPLACE`.
    #[since(2)]
    pub replacement: Option<MetricPoint>,
    /// The time of `own_value`. Format 1 has that time in `at`.
    #[since(2)]
    pub own_at: Option<Time>,
}

/// [`RowParts::encode_counted`] writes this layout too.
#[stored(record = "an entity")]
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct EntityRow {
    pub written_at: Time,
    pub fields: EntityFields,
    /// The users under whom `subappwrite` has filed this entity.
    pub filed_under: BTreeSet<UserName>,
    /// True if a write was refused because the entity would be too large, or the application would
    /// have too many metrics.
    pub overflowed: bool,
    /// This row's share of [`ApplicationHead::counted_bytes`].
    #[since(2)]
    pub counted_bytes: u64,
    #[since(2)]
    pub segments: SegmentIndex,
}

/// The values that an expired entity contributed to the totals of a running application. If the
/// entity is written again, its new values replace these, so that it is not counted twice.
#[stored(record = "what is left of an entity")]
#[derive(Debug)]
pub(super) struct EntityStub {
    pub written_at: Time,
    pub metrics: BTreeMap<String, StoredMetric>,
}

#[stored(record = "an attempt's or a container's history")]
#[derive(Debug, Clone, PartialEq)]
pub(super) enum PublishedRecord {
    Attempt(AttemptRecord),
    Container(ContainerRecord),
}

#[stored(record = "a point of a metric")]
#[derive(Debug)]
pub(super) struct MetricSample {
    pub written_at: Time,
    pub value: Number,
    /// True if the sample is included in [`ApplicationHead::counted_bytes`].
    #[since(2)]
    pub is_counted: bool,
}

/// The bytes that one user's applications have stored in this shard, which count against the user's
/// quota.
#[stored(record = "a user's use of the timeline")]
#[since(2)]
#[derive(Debug, Default, PartialEq)]
pub(super) struct UserBytes(pub u64);

#[stored(record = "a count of entities")]
#[derive(Debug, Default)]
pub(super) struct EntityCount(pub u64);

impl ExpiryList {
    /// From `format` 2 on, the bytes with which all keys begin are stored once.
    pub fn new(keys: &[Bytes], format: Format) -> Self {
        let first = keys.first().filter(|_| format >= 2).map_or(&[][..], Bytes::as_ref);
        let prefix = keys.iter().fold(first, |prefix, key| match key.starts_with(prefix) {
            true => prefix,
            false => &prefix[..prefix.iter().zip(key).take_while(|(a, b)| a == b).count()],
        });
        Self {
            suffixes: keys.iter().map(|key| key.slice(prefix.len()..)).collect(),
            prefix: prefix.into(),
        }
    }

    pub fn keys(&self) -> Vec<Key> {
        self.suffixes.iter().map(|suffix| [&self.prefix[..], suffix].concat()).collect()
    }
}

impl UserBytes {
    pub fn key(user: &UserName) -> Key {
        key((Table::UserBytes, user))
    }

    /// Returns the bytes that an entry counts against the quota. The key counts twice, because an
    /// [`ExpiryList`] stores it too.
    pub fn entry_bytes(key: &[u8], value_bytes: usize) -> u64 {
        (2 * key.len() + value_bytes) as u64
    }
}

impl MetricSample {
    pub fn counted_bytes(key: &[u8]) -> u64 {
        UserBytes::entry_bytes(key, SAMPLE_VALUE_BYTES)
    }
}

impl ApplicationHead {
    pub fn key(id: ApplicationId) -> Key {
        key((Table::Heads, Reverse(id)))
    }

    pub fn context(&self) -> FlowContext {
        let ApplicationRecord { id, user, .. } = &self.record;
        FlowContext { application: *id, user: user.clone(), flow: self.flow.clone() }
    }

    /// Returns the application's megabyte-seconds and vcore-seconds, or nothing until the
    /// application has ended.
    pub fn resource_metrics(&self) -> impl Iterator<Item = (&'static str, Time, Number)> {
        let amounts = self.record.meter.resource_seconds().map(|it| Number::Whole(it as i128));
        let named = RESOURCE_METRICS.into_iter().zip(amounts);
        named.filter_map(|(name, amount)| Some((name, self.record.finished_at?, amount)))
    }
}

impl ApplicationTotals {
    pub fn key(application: ApplicationId) -> Key {
        key((Table::Totals, application))
    }
}

impl MetricTotal {
    /// Returns the total over the application's entities. If the entities disagree on the
    /// aggregation, the first of `SUM`, `MAX`, `AVG` and `REPLACE` wins. Returns `None` if the
    /// application has written a value of its own that is at least as new.
    pub fn aggregate(&self) -> Option<(Aggregation, Billionths)> {
        let peak = self.max.max(self.max_of_expired).map(|peak| (Aggregation::Max, peak));
        let average = self.averaged_sum.0.checked_div(self.averaged_count.into());
        let average = average.map(|mean| (Aggregation::Average, Billionths(mean)));
        let newest = self.replacement.map(|point| (Aggregation::Replace, point.value.into()));
        let sum = (self.summands > 0).then_some((Aggregation::Sum, self.sum));
        let is_newest = self.own_at.is_none_or(|own_at| own_at < self.at);
        sum.or(peak).or(average).or(newest).filter(|_| is_newest)
    }

    /// Returns the time and the value that the application shows.
    pub fn point(&self) -> Option<(Time, Billionths)> {
        let own = self.own_value.map(|value| (self.own_at.unwrap_or(self.at), value));
        self.aggregate().map(|(_, value)| (self.at, value)).or(own)
    }
}

impl EntityRow {
    pub fn key(application: ApplicationId, subject: &EntitySubject) -> Key {
        key((Table::Rows, application, subject))
    }

    /// Returns the index keys that point to the row of `subject`.
    pub fn index_keys(
        head: &ApplicationHead,
        subject: &EntitySubject,
        filed_under: &BTreeSet<UserName>,
    ) -> Vec<Key> {
        let EntitySubject::Custom { kind, prefix, id } = subject else { return Vec::new() };
        let (application, owner_and_id) = (head.record.id, (&head.record.user, head.record.id));
        let by_id = (*prefix != 0).then(|| key((Table::IdPrefixes, application, kind, id, prefix)));
        let filed = filed_under.iter().flat_map(|user| {
            [
                key((Table::FiledEntities, user, kind, (prefix, id), owner_and_id)),
                key((Table::FiledEntitiesById, user, kind, (id, prefix), owner_and_id)),
            ]
        });
        by_id.into_iter().chain(filed).collect()
    }
}

/// An [`EntityRow`] in format 2, whose fields may never have been decoded.
pub(super) struct RowParts<'a> {
    pub written_at: Time,
    /// Writes the bytes of the row's [`EntityFields`].
    pub write_fields: &'a dyn Fn(&mut Encoder) -> Result<(), NeedsFormat>,
    pub filed_under: &'a BTreeSet<UserName>,
    pub overflowed: bool,
    pub segments: &'a SegmentIndex,
}

impl RowParts<'_> {
    /// Returns the encoded row, and the bytes that it counts against its owner's quota. The row
    /// contains that number, which depends on the row's size.
    pub fn encode_counted(&self, key: &Key, index_keys: &[Key]) -> (Vec<u8>, u64) {
        let segment_keys = self.segments.counts.values().sum::<u32>() as usize * key.len();
        let other_keys = index_keys.iter().map(Vec::len).sum::<usize>() + segment_keys;
        let mut counted_bytes = 0;
        let row = EntityRow::encode_from_parts(2, 2, |encoder| {
            self.written_at.write(encoder)?;
            (self.write_fields)(encoder)?;
            self.filed_under.write(encoder)?;
            self.overflowed.write(encoder)?;
            counted_bytes = UserBytes::entry_bytes(key, encoder.bytes_written() + other_keys)
                + self.segments.bytes;
            counted_bytes.write(encoder)?;
            self.segments.write(encoder)
        });
        (row.expect("no part of a row is from a later format"), counted_bytes)
    }
}

impl EntityStub {
    pub fn key(application: ApplicationId, subject: &EntitySubject) -> Key {
        key((Table::Stubs, application, subject))
    }
}

impl PublishedRecord {
    pub fn key(application: ApplicationId, subject: &EntitySubject) -> Key {
        key((Table::Published, application, subject))
    }

    /// Returns true if `later` should replace this record. An ended record is final, except that a
    /// container that was lost with its node can be recovered.
    pub fn is_superseded_by(&self, later: &Self) -> bool {
        match (self, later) {
            (Self::Container(old), Self::Container(new))
                if old.exit_status == Some(ExitStatus::LOST) =>
            {
                (new.exit_status, new.finished_at) != (old.exit_status, old.finished_at)
            }
            _ => !self.has_ended(),
        }
    }

    pub fn has_ended(&self) -> bool {
        match self {
            Self::Attempt(attempt) => attempt.finished_at.is_some(),
            Self::Container(container) => container.finished_at.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored sums include this number, so changing it would leave users' quotas wrong.
    #[test]
    fn the_bytes_that_a_sample_counts_for_are_unchanged() {
        assert_eq!(MetricSample::counted_bytes(&[0; 10]), 68);
    }
}
