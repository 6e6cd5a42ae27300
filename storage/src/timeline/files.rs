//! The records of the file store. A shard knows which files exist and what they are for, and never
//! sees their bytes.
//!
//! A file gets its record, and with it a number, before any of its bytes are written. Numbers are never
//! used again. So any replica, however far behind, can tell a deleted file from one that it has yet to
//! hear of, and a server can remove the deleted ones from its disk without asking a leader.
//!
//! Outputs and logs are in their application's shard. A user's inputs are all in one shard, so that a
//! job takes hold of them in one write.

use std::collections::BTreeSet;
use std::ops::Range;

use heddle_api::{ApplicationId, ContainerId, FileDigest, FileUsage, UserName};
use heddle_codec::{Format, stored};
use heddle_statemachine::Time;

use super::keys::{Key, Table, key};

/// The format that added the file store.
pub const FILES_FORMAT: Format = 2;
/// An upload that has not been renewed for this long is given up.
pub const UPLOAD_LEASE_MS: u64 = 30_000;

pub type FileNumber = u64;
/// A random number that the uploading server has chosen.
pub type UploadId = u64;

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum FileChange {
    /// Counts a new file against the limits, and gives it a number.
    BeginUpload {
        upload: UploadId,
        file: NewFile,
        limits: ShardLimits,
    },
    RenewUpload(UploadId),
    /// The file's bytes are durable.
    CommitUpload {
        upload: UploadId,
        number: FileNumber,
        digest: FileDigest,
    },
    CancelUpload(UploadId),
    /// Protects those of the inputs that exist from eviction for a while, and reports the others.
    ClaimInputs {
        owner: UserName,
        digests: BTreeSet<FileDigest>,
    },
    /// Keeps the inputs until they are released. Changes nothing if any of them is missing.
    HoldInputs {
        application: ApplicationId,
        owner: UserName,
        digests: BTreeSet<FileDigest>,
    },
    /// Ends a hold, unless the hold has been renewed after `held_at`. The inputs count as unused since
    /// `ended_at`.
    ReleaseInputs {
        application: ApplicationId,
        owner: UserName,
        held_at: Time,
        ended_at: Time,
    },
    /// Deletes an input, unless it is held or protected.
    EvictInput {
        owner: UserName,
        digest: FileDigest,
    },
    /// Deletes files whatever they are for.
    Delete(Vec<FileNumber>),
    /// These deleted files are no longer in the bucket.
    ObjectsRemoved(Vec<FileNumber>),
}

/// The result of a [`FileChange`] that has more to say than that it is done.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum FileOutcome {
    Begun(FileNumber),
    OverLimit,
    /// The upload has been given up, and its file deleted.
    UploadLapsed,
    MissingInputs(BTreeSet<FileDigest>),
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct NewFile {
    pub owner: UserName,
    pub purpose: FilePurpose,
    pub bytes: u64,
    pub is_in_bucket: bool,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum FilePurpose {
    Input,
    Outputs { container: ContainerId, task_index: u32 },
    LogPart(NewLogPart),
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct NewLogPart {
    pub container: ContainerId,
    pub name: String,
    pub offset: u64,
    pub kind: LogPartKind,
    /// How much of the log's end is to stay when room is short.
    pub tail_bytes: u64,
}

#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LogPartKind {
    /// A part of a running container's log. It replaces the parts that it covers.
    Running,
    /// The end of an ended container's log. It replaces every part that begins at its offset or later.
    Last,
    /// A whole log, from an agent that sends the log's offsets only afterwards, in its bundle.
    WithoutOffsets,
    /// A copy of the log's end, which replaces all that comes before it.
    Tail,
}

/// The most that one shard may hold, given what the other shards held a moment ago.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ShardLimits {
    pub owner_bytes: u64,
    pub total_bytes: u64,
}

/// All that is needed to read a file of a known shard.
#[stored(record = "the location of a file")]
#[since(2)]
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FileLocation {
    pub number: FileNumber,
    pub bytes: u64,
    /// Set for a file in the bucket. The object's name has the id, since a restored cluster gives out
    /// numbers again.
    pub object: Option<UploadId>,
}

#[stored(record = "a file of the store")]
#[since(2)]
#[derive(Debug, Clone, PartialEq)]
pub struct FileRecord {
    pub owner: UserName,
    pub purpose: FilePurpose,
    pub location: FileLocation,
    /// `None` until the upload has been committed.
    pub digest: Option<FileDigest>,
}

#[stored(record = "a shard's counters of files")]
#[since(2)]
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FileCounters {
    pub next_number: FileNumber,
    /// The number of commits and deletions so far.
    pub revision: u64,
}

#[stored(record = "a change to a file")]
#[since(2)]
pub(super) struct ChangedFile(pub FileNumber);

#[stored(record = "an upload in progress")]
#[since(2)]
pub(super) struct PendingUpload {
    pub number: FileNumber,
    pub expires_at: Time,
}

#[stored(record = "an input")]
#[since(2)]
#[derive(Clone)]
pub(super) struct InputRecord {
    pub location: FileLocation,
    /// The number of applications that hold the input.
    pub holds: u64,
    pub was_ever_held: bool,
    pub used_at: Time,
    pub protected_until: Time,
}

#[stored(record = "an application's hold on inputs")]
#[since(2)]
#[derive(Default)]
pub(super) struct InputHold {
    pub held_at: Time,
    pub digests: BTreeSet<FileDigest>,
}

#[stored(record = "a task's outputs")]
#[since(2)]
#[derive(Debug, Clone)]
pub struct OutputsRecord {
    pub location: FileLocation,
    pub digest: FileDigest,
}

/// The parts of one log, in the order of their offsets. They may overlap, or have gaps between them.
#[stored(record = "the parts of a log")]
#[since(2)]
#[derive(Debug, Clone)]
pub struct LogPartsRecord {
    pub owner: UserName,
    pub written_at: Time,
    pub tail_bytes: u64,
    pub has_last_part: bool,
    /// True if the offsets count from the first uploaded byte, because the bundle has yet to arrive.
    pub lacks_offsets: bool,
    pub parts: Vec<LogPart>,
}

#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LogPart {
    pub offset: u64,
    pub location: FileLocation,
}

/// Something that may be given up when room is short.
#[stored(record = "an input or a log that may be given up")]
#[since(2)]
#[derive(Debug, Clone, PartialEq)]
pub struct Reclaimable {
    /// Lower classes go first, and within a class the oldest.
    pub class: u8,
    pub used_at: Time,
    pub protected_until: Time,
    pub owner: UserName,
    /// The space that giving it up would free.
    pub bytes: u64,
    pub subject: ReclaimableSubject,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum ReclaimableSubject {
    Input(FileDigest),
    /// All of a log but its tail.
    LogHead(ContainerId, String),
}

/// Counts an application's containers that have run and ended, and those whose logs have all arrived.
#[stored(record = "an application's counts of logs")]
#[since(2)]
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LogCounts {
    pub expected: u64,
    pub arrived: u64,
}

impl ShardLimits {
    pub const NONE: Self = Self { owner_bytes: u64::MAX, total_bytes: u64::MAX };
}

impl FileRecord {
    pub(super) fn key(number: FileNumber) -> Key {
        key((Table::Files, number))
    }

    pub(super) fn usage(&self) -> FileUsage {
        let (bytes, none) = (FileUsage::space_of(self.location.bytes), FileUsage::default());
        match self.purpose {
            FilePurpose::Input => FileUsage { input_bytes: bytes, ..none },
            FilePurpose::Outputs { .. } => FileUsage { output_bytes: bytes, ..none },
            FilePurpose::LogPart(_) => FileUsage { log_bytes: bytes, ..none },
        }
    }
}

impl InputRecord {
    pub fn key(owner: &UserName, digest: FileDigest) -> Key {
        key((Table::Inputs, owner, digest))
    }

    pub fn reclaimable(&self, owner: &UserName, digest: FileDigest) -> Option<Reclaimable> {
        (self.holds == 0).then(|| Reclaimable {
            class: if self.was_ever_held { Reclaimable::INPUT } else { Reclaimable::UNUSED_UPLOAD },
            used_at: self.used_at,
            protected_until: self.protected_until,
            owner: owner.clone(),
            bytes: FileUsage::space_of(self.location.bytes),
            subject: ReclaimableSubject::Input(digest),
        })
    }
}

impl OutputsRecord {
    pub(super) fn key(container: ContainerId, task_index: u32) -> Key {
        key((Table::Outputs, container.application(), task_index, container))
    }
}

impl LogPartsRecord {
    pub(super) fn key(container: ContainerId, name: &str) -> Key {
        key((Table::LogParts, container, name))
    }

    pub(super) fn reclaimable(&self, container: ContainerId, name: &str) -> Option<Reclaimable> {
        let space = self.parts.iter().map(|it| FileUsage::space_of(it.location.bytes)).sum::<u64>();
        let bytes = space.saturating_sub(FileUsage::space_of(self.tail_bytes));
        (bytes > 0).then(|| Reclaimable {
            class: Reclaimable::LOG_HEAD,
            used_at: self.written_at,
            protected_until: 0,
            owner: self.owner.clone(),
            bytes,
            subject: ReclaimableSubject::LogHead(container, name.into()),
        })
    }
}

impl LogPart {
    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.location.bytes)
    }
}

impl Reclaimable {
    pub(super) const UNUSED_UPLOAD: u8 = 0;
    const INPUT: u8 = 1;
    const LOG_HEAD: u8 = 2;

    /// Returns the item's keys in the list of all users and in its owner's.
    pub(super) fn keys(&self) -> [Key; 2] {
        let subject = match &self.subject {
            ReclaimableSubject::Input(digest) => InputRecord::key(&self.owner, *digest),
            ReclaimableSubject::LogHead(container, name) => LogPartsRecord::key(*container, name),
        };
        [None, Some(&self.owner)]
            .map(|it| key((Table::Reclaimable, scope(it), self.class, self.used_at, &subject)))
    }
}

/// The part of a key that names one user, or all users.
pub(super) fn scope(user: Option<&UserName>) -> &str {
    user.map_or("", UserName::as_str)
}
