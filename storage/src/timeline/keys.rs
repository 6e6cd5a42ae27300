//! The timeline's keys, encoded so that byte order is the order in which lists are read.

use std::cmp::Reverse;

use heddle_api::timeline::Billionths;
use heddle_api::{ApplicationId, ApplicationState, ClusterId, ContainerId, FinalStatus, UserName};

/// A key's first byte. Bytes below `0x10` are reserved for the shard's Raft state. Each variant's
/// comment gives the rest of the key, then the value. `↓` marks a part that sorts in descending
/// order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Table {
    /// A single key: the `ShardMetadata`.
    Metadata = 0x10,
    /// (time, number): an `ExpiryList` of keys to check once the time is older than the retention.
    ExpiryLists,
    /// (application↓): the `ApplicationHead`.
    Heads,
    /// (application, subject): an `EntityRow`. Most entities have no other key.
    Rows,
    /// (application, subject): the `PublishedRecord` of an attempt or a container. The record is
    /// kept apart from the entity's row, because a user can forge a row or make it large.
    Published,
    /// (application, subject): an `EntityStub`.
    Stubs,
    /// (application, subject, metric, time↓): a `MetricSample` older than the point in the row.
    Samples,
    /// (application, type, id, prefix): empty. Finds an entity's id prefix, if that is not 0.
    IdPrefixes,
    /// (application, metric, value↓): an `EntityCount` of the entities whose newest point has this
    /// value, for `MAX` aggregation.
    MaxCandidates,
    /// (user, type, prefix, id, owner, application): empty. Indexes the entities that were written
    /// with `subappwrite`.
    FiledEntities,
    /// (user, type, id, prefix, owner, application): empty. Indexes `subappwrite` entities by id.
    FiledEntitiesById,
    /// (user, flow, run↓, application↓): empty.
    ByFlow,
    /// (user, application↓): empty.
    ByUser,
    /// (queue, application↓): empty. An application is also listed under its queue's ancestors.
    ByQueue,
    /// (application type, application↓): empty.
    ByType,
    /// (state, application↓): empty.
    ByState,
    /// (hour): an `ApplicationGroup`, which turns a range of submission times into a range of ids.
    BySubmissionHour,
    /// (hour): an `ApplicationGroup`, which turns a range of finish times into a range of ids.
    ByFinishHour,
    /// (user, flow, run↓): an `ApplicationGroup`.
    FlowRuns,
    /// (day↓, user, flow): an `ApplicationGroup`.
    FlowActivities,
    /// (day↓, user, flow, run↓): an `ApplicationGroup`.
    FlowActivityRuns,
    /// (scope, day↓): an `ApplicationGroup`.
    DailySummaries,
    /// (the key of a run or a day, metric): a `MetricSum`.
    MetricSums,
    /// (container): a `ContainerLogRecord`.
    Logs,
    /// (container): empty. The container's logs have expired, but may still be in the bucket.
    ExpiredObjects,
    // The tables below exist from format 2 on.
    /// (user): `UserBytes`.
    UserBytes,
    /// (user, queue, level, number): a `UsageBucket`.
    UsageBuckets,
    /// (application): the `ApplicationTotals`.
    Totals,
    /// (application): the `DomainAcls`.
    Domains,
    /// (application, subject, field, number): a `Segment`.
    Segments,
    /// (scope, outcome, application↓): empty. The scope is the start of the application's key in
    /// `Heads`, `ByUser`, `ByQueue` or `ByType`, up to its id.
    ByOutcome,
    /// (time, application↓): empty.
    BySubmissionTime,
    /// (outcome, time, application↓): empty.
    ByFinishTime,
    /// (user, flow, submission time, run↓, application↓): empty.
    ByFlowAndTime,
    /// (application): the `JobRecord` of an application that has ended. It is deleted with the head.
    Jobs,
    /// A single key: the `FileCounters`.
    FileCounters,
    /// (number): a `FileRecord`.
    Files,
    /// (revision): the `ChangedFile` of one of the latest commits and deletions of files.
    FileChanges,
    /// (upload id): a `PendingUpload`.
    Uploads,
    /// (number): the `FileLocation` of a deleted file that may still be in the bucket.
    DeletedFiles,
    /// (user, or the empty name for all users): a `FileUsage`.
    FileUsage,
    /// (user, or the empty name for all users; class, time, the key of an input or a log): a
    /// `Reclaimable`.
    Reclaimable,
    /// (user, digest): an `InputRecord`.
    Inputs,
    /// (application, user): an `InputHold`.
    InputHolds,
    /// (application, task index, container): an `OutputsRecord`.
    Outputs,
    /// (container, name): a `LogPartsRecord`.
    LogParts,
    /// (application): the `LogCounts`.
    LogCounts,
}

pub(super) type Key = Vec<u8>;

/// An application's state and final status, as part of a key.
#[derive(Clone, Copy)]
pub(super) struct Outcome(pub ApplicationState, pub FinalStatus);

impl Outcome {
    /// Returns true if applications with this outcome are in `Table::ByOutcome`. The others change
    /// their state often, and `Table::ByState` has few of them.
    pub fn is_indexed(self) -> bool {
        self.0.has_ended() || self.1 != FinalStatus::Undefined
    }
}

impl Encode for Outcome {
    fn encode_to(&self, key: &mut Key) {
        (self.0.as_str(), self.1.as_str()).encode_to(key);
    }
}

pub trait Encode {
    fn encode_to(&self, key: &mut Key);
}

pub trait Decode: Sized {
    fn decode_from(key: &mut &[u8]) -> Option<Self>;
}

pub(super) fn key(parts: impl Encode) -> Key {
    let mut key = Vec::with_capacity(64);
    parts.encode_to(&mut key);
    key
}

/// Returns the first key that is greater than `key`.
pub(super) fn successor(key: &[u8]) -> Key {
    [key, &[0]].concat()
}

/// Returns the first key that is greater than every key beginning with `prefix`.
pub(super) fn prefix_end(mut prefix: Key) -> Key {
    while prefix.pop_if(|last| *last == u8::MAX).is_some() {}
    *prefix.last_mut().expect("a key begins with its table") += 1;
    prefix
}

/// Lowercases a name for use in a key. Flows are looked up case-insensitively, since YARN keeps the
/// case of an application's name but lowercases tags.
pub(super) fn fold_case(name: &str) -> String {
    name.to_lowercase()
}

impl Encode for Table {
    fn encode_to(&self, key: &mut Key) {
        key.push(*self as u8);
    }
}

/// A `Key` is already encoded, and is appended unchanged.
impl Encode for Key {
    fn encode_to(&self, key: &mut Key) {
        key.extend_from_slice(self);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode_to(&self, key: &mut Key) {
        (**self).encode_to(key);
    }
}

/// Flipping the sign bit puts negative numbers first.
macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Encode for $type {
            fn encode_to(&self, key: &mut Key) {
                key.extend((self ^ <$type>::MIN).to_be_bytes());
            }
        }

        impl Decode for $type {
            fn decode_from(key: &mut &[u8]) -> Option<Self> {
                let bytes;
                (bytes, *key) = key.split_first_chunk()?;
                Some(Self::from_be_bytes(*bytes) ^ Self::MIN)
            }
        }
    )+};
}

integers!(u8, u32, u64, i64, i128);

/// Each UTF-8 byte is stored plus one, which cannot overflow because UTF-8 never contains 0xff. A 0
/// byte can then terminate the string.
impl Encode for str {
    fn encode_to(&self, key: &mut Key) {
        key.extend(self.bytes().map(|byte| byte + 1));
        key.push(0);
    }
}

impl Encode for String {
    fn encode_to(&self, key: &mut Key) {
        self.as_str().encode_to(key);
    }
}

impl Decode for String {
    fn decode_from(key: &mut &[u8]) -> Option<Self> {
        let text = key.split_off(..key.iter().position(|&byte| byte == 0)?)?;
        key.split_off_first();
        Self::from_utf8(text.iter().map(|byte| byte - 1).collect()).ok()
    }
}

impl<T: Encode> Encode for Reverse<T> {
    fn encode_to(&self, key: &mut Key) {
        let start = key.len();
        self.0.encode_to(key);
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

impl<T: Decode> Decode for Reverse<T> {
    fn decode_from(key: &mut &[u8]) -> Option<Self> {
        let flipped = Vec::from_iter(key.iter().map(|byte| !byte));
        let mut rest = &flipped[..];
        let value = T::decode_from(&mut rest)?;
        *key = &key[key.len() - rest.len()..];
        Some(Self(value))
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))+) => {$(
        impl<$($part: Encode),*> Encode for ($($part,)*) {
            fn encode_to(&self, key: &mut Key) {
                $(self.$index.encode_to(key);)*
            }
        }

        impl<$($part: Decode),*> Decode for ($($part,)*) {
            fn decode_from(key: &mut &[u8]) -> Option<Self> {
                Some(($($part::decode_from(key)?,)*))
            }
        }
    )+};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// Implements `Encode` and `Decode` for a type by converting it to and from other key parts.
macro_rules! encode_as {
    ($($type:ty: $it:ident => $parts:expr, $pattern:pat => $value:expr;)+) => {$(
        impl Encode for $type {
            fn encode_to(&self, key: &mut Key) {
                let $it = self;
                $parts.encode_to(key);
            }
        }

        impl Decode for $type {
            fn decode_from(key: &mut &[u8]) -> Option<Self> {
                let $pattern = Decode::decode_from(key)?;
                Some($value)
            }
        }
    )+};
}

encode_as! {
    Billionths: it => it.0, amount => Self(amount);
    heddle_api::FileDigest: it => it.to_string(), text => str::parse(String::as_str(&text)).ok()?;
    UserName: it => it.as_str(), name => str::parse(String::as_str(&name)).ok()?;
    heddle_api::QueueName: it => it.as_str(), name => str::parse(String::as_str(&name)).ok()?;
    ApplicationId: it => (it.cluster.0, it.sequence),
        (cluster, sequence) => Self { cluster: ClusterId(cluster), sequence };
    ContainerId: it => (it.application(), it.attempt.number, it.number),
        (id, attempt, number) => ApplicationId::attempt(id, attempt).container(number);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_like_their_parts_and_round_trip() {
        let mut all = Vec::new();
        for text in ["", "\0", "a", "a\0", "a\0b", "ab", "\u{10ffff}"] {
            for number in [i64::MAX, 1, 0, -1, i64::MIN] {
                all.push((text.to_owned(), Reverse(number), u64::MAX));
            }
        }
        assert!(all.is_sorted() && all.iter().map(key).is_sorted());
        for parts in all {
            assert_eq!(Decode::decode_from(&mut &key(&parts)[..]), Some(parts));
        }
        assert_eq!(prefix_end(vec![0x10, 7, 0xff]), [0x10, 8]);
    }
}
