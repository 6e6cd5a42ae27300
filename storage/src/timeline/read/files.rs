//! Queries about the file store's files.

use heddle_api::limits::UPLOAD_PROTECTION;
use heddle_api::{ApplicationId, ContainerId, FileDigest, FileUsage, UserName};
use heddle_codec::{Record, stored};
use heddle_statemachine::Time;

use super::TypedQuery;
use super::reader::{KeyRange, QueryReader};
use crate::Error;
use crate::timeline::files::*;
use crate::timeline::keys::{Decode, Table, key};

/// The most items in one reply. A shorter list is the end of what the query asked for.
pub const FILE_PAGE_MAX: usize = 1000;
/// An upload that no job has ever used is deleted after this long.
const UNUSED_UPLOAD_MS: u64 = 3600 * 1000;

/// Returns the space that each of the users takes in this shard. `None` stands for all users.
#[stored]
#[derive(Debug, Clone)]
pub struct GetFileUsage(pub Vec<Option<UserName>>);

#[stored]
#[derive(Debug, Clone)]
pub struct ListFileUsage {
    pub after: Option<UserName>,
}

/// Lists files by number, including those that are being uploaded.
#[stored]
#[derive(Debug, Clone)]
pub struct ListFiles {
    pub from: FileNumber,
}

#[stored]
#[derive(Debug, Clone)]
pub struct GetFiles(pub Vec<FileNumber>);

/// Lists the files that were committed or deleted after a revision, one for each later revision.
/// Returns `None` if the shard no longer knows them all.
#[stored]
#[derive(Debug, Clone)]
pub struct ListFileChanges {
    pub after: u64,
}

/// Finds an input, but only if the application holds it.
#[stored]
#[derive(Debug, Clone)]
pub struct GetHeldInput {
    pub application: ApplicationId,
    pub owner: UserName,
    pub digest: FileDigest,
}

#[stored]
#[derive(Debug, Clone)]
pub struct ListInputHolds {
    pub after: Option<(ApplicationId, UserName)>,
}

/// Lists an application's outputs by task index and container.
#[stored]
#[derive(Debug, Clone)]
pub struct ListOutputs {
    pub application: ApplicationId,
    pub from: (u32, Option<ContainerId>),
    pub limit: usize,
}

/// Lists some of the files that hold an application's outputs and logs, and some of its containers that
/// have a record of their logs.
#[stored]
#[derive(Debug, Clone)]
pub struct ListApplicationFiles(pub ApplicationId);

/// Lists what may be given up, in the order in which it should go, until that adds up to `bytes`. Also
/// returns the space of all that may be given up.
#[stored]
#[derive(Debug, Clone)]
pub struct ListReclaimable {
    pub owner: Option<UserName>,
    pub bytes: u64,
    pub now: Time,
}

/// Lists what the shard's leader has to clean up.
#[stored]
#[derive(Debug, Clone)]
pub struct GetFileCleanup {
    pub now: Time,
    /// Deleted objects up to this number are left out.
    pub objects_after: Option<FileNumber>,
}

#[stored]
#[derive(Debug, Clone)]
pub struct FileCleanup {
    pub lapsed_uploads: Vec<UploadId>,
    pub unused_uploads: Vec<(UserName, FileDigest)>,
    pub deleted_objects: Vec<FileLocation>,
}

impl GetFileUsage {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Vec<FileUsage>, Error> {
        let usage = |user: &Option<UserName>| {
            Ok(reader.read(&key((Table::FileUsage, scope(user.as_ref()))))?.unwrap_or_default())
        };
        self.0.iter().map(usage).collect()
    }
}

impl ListFileUsage {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Vec<(UserName, FileUsage)>, Error> {
        let range = KeyRange::with_prefix(Table::FileUsage).after(scope(self.after.as_ref()));
        read_records(reader, range, FILE_PAGE_MAX)
    }
}

impl ListFiles {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<(FileCounters, Vec<FileRecord>), Error> {
        let range = KeyRange::with_prefix(Table::Files).between(self.from, FileNumber::MAX);
        let files = read_records::<FileNumber, _>(reader, range, FILE_PAGE_MAX)?;
        Ok((counters(reader)?, files.into_iter().map(|(_, file)| file).collect()))
    }
}

impl GetFiles {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<(FileCounters, Vec<Option<FileRecord>>), Error> {
        let files = self.0.into_iter().map(|number| reader.read(&FileRecord::key(number)));
        Ok((counters(reader)?, files.collect::<Result<_, _>>()?))
    }
}

impl ListFileChanges {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Option<Vec<FileNumber>>, Error> {
        let range = KeyRange::with_prefix(Table::FileChanges).after(self.after);
        let changes = read_records::<u64, ChangedFile>(reader, range, FILE_PAGE_MAX)?;
        let has_all = changes.first().is_none_or(|(revision, _)| *revision == self.after + 1);
        Ok(has_all.then(|| changes.into_iter().map(|(_, ChangedFile(number))| number).collect()))
    }
}

impl GetHeldInput {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<Option<FileLocation>, Error> {
        let Self { application, owner, digest } = self;
        let hold = reader.read::<InputHold>(&key((Table::InputHolds, application, &owner)))?;
        let input = reader.read::<InputRecord>(&InputRecord::key(&owner, digest))?;
        let is_held = hold.is_some_and(|hold| hold.digests.contains(&digest));
        Ok(input.filter(|_| is_held).map(|input| input.location))
    }
}

impl ListInputHolds {
    /// Returns each hold with the time at which it was taken.
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<<Self as TypedQuery>::Reply, Error> {
        let all = KeyRange::with_prefix(Table::InputHolds);
        let range = self.after.into_iter().fold(all, KeyRange::after);
        reader.read_parts(range, FILE_PAGE_MAX, |_, bytes| {
            Ok(Some(InputHold::decode(bytes)?.held_at))
        })
    }
}

impl ListOutputs {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<<Self as TypedQuery>::Reply, Error> {
        let (task_index, container) = self.from;
        let first = key((task_index, container.map(key).unwrap_or_default()));
        let range = KeyRange::with_prefix((Table::Outputs, self.application));
        read_records(reader, range.between(first, u32::MAX), self.limit)
    }
}

impl ListApplicationFiles {
    pub(super) fn run(
        self,
        reader: &QueryReader<'_>,
    ) -> Result<(Vec<FileNumber>, Vec<ContainerId>), Error> {
        let outputs = ListOutputs { application: self.0, from: (0, None), limit: FILE_PAGE_MAX };
        let outputs = outputs.run(reader)?.into_iter().map(|(_, it)| it.location);
        let (first, last) = self.0.containers().into_inner();
        let range = KeyRange::with_prefix(Table::LogParts).between(first, last);
        let logs =
            read_records::<(ContainerId, String), LogPartsRecord>(reader, range, FILE_PAGE_MAX)?;
        let parts = logs.into_iter().flat_map(|(_, log)| log.parts).map(|part| part.location);
        let numbers = outputs.chain(parts).map(|location| location.number).take(FILE_PAGE_MAX);
        let range = KeyRange::with_prefix(Table::Logs).between(first, last);
        let records = reader.read_parts(range, FILE_PAGE_MAX, |_, _| Ok(Some(())))?;
        Ok((numbers.collect(), records.into_iter().map(|(id, ())| id).collect()))
    }
}

impl ListReclaimable {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<(Vec<Reclaimable>, u64), Error> {
        let user = scope(self.owner.as_ref());
        let range = KeyRange::with_prefix((Table::Reclaimable, user));
        let unprotected = reader.read_parts(range, FILE_PAGE_MAX, |_: &u8, bytes| {
            Ok(Some(Reclaimable::decode(bytes)?).filter(|it| it.protected_until <= self.now))
        })?;
        let ReclaimableTotal(mut total) =
            reader.read(&key((Table::ReclaimableTotals, user)))?.unwrap_or_default();
        // Only an input that was used recently can be protected.
        let recently = self.now.saturating_sub(UPLOAD_PROTECTION.as_millis() as u64);
        for class in [Reclaimable::UNUSED_UPLOAD, Reclaimable::INPUT] {
            let range = KeyRange::with_prefix((Table::Reclaimable, user, class)).after(recently);
            for (_, item) in read_records::<Time, Reclaimable>(reader, range, usize::MAX)? {
                total = total.saturating_sub(if item.protected_until > self.now {
                    item.bytes
                } else {
                    0
                });
            }
        }
        Ok((
            Reclaimable::take_until(unprotected.into_iter().map(|(_, item)| item), self.bytes),
            total,
        ))
    }
}

impl Reclaimable {
    /// Returns the first of `items` that add up to `bytes`, or else all of them.
    pub fn take_until(items: impl IntoIterator<Item = Self>, mut bytes: u64) -> Vec<Self> {
        let is_needed = |item: &Self| {
            let was_short = bytes > 0;
            bytes = bytes.saturating_sub(item.bytes);
            was_short
        };
        items.into_iter().take_while(is_needed).collect()
    }
}

impl GetFileCleanup {
    pub(super) fn run(self, reader: &QueryReader<'_>) -> Result<FileCleanup, Error> {
        let uploads = KeyRange::with_prefix(Table::Uploads);
        let lapsed = reader.read_parts(uploads, FILE_PAGE_MAX, |_, bytes| {
            Ok((PendingUpload::decode(bytes)?.expires_at < self.now).then_some(()))
        })?;
        let unused =
            KeyRange::with_prefix((Table::Reclaimable, scope(None), Reclaimable::UNUSED_UPLOAD));
        let unused = unused.between(0u64, self.now.saturating_sub(UNUSED_UPLOAD_MS));
        let unused = read_records::<Time, Reclaimable>(reader, unused, FILE_PAGE_MAX)?;
        let as_input = |(_, item): (Time, Reclaimable)| match item.subject {
            ReclaimableSubject::Input(digest) => Some((item.owner, digest)),
            ReclaimableSubject::LogHead(..) => None,
        };
        let deleted = KeyRange::with_prefix(Table::DeletedFiles);
        let deleted = self.objects_after.into_iter().fold(deleted, KeyRange::after);
        let deleted = read_records::<FileNumber, _>(reader, deleted, FILE_PAGE_MAX)?;
        Ok(FileCleanup {
            lapsed_uploads: lapsed.into_iter().map(|(upload, ())| upload).collect(),
            unused_uploads: unused.into_iter().filter_map(as_input).collect(),
            deleted_objects: deleted.into_iter().map(|(_, location)| location).collect(),
        })
    }
}

fn counters(reader: &QueryReader<'_>) -> Result<FileCounters, Error> {
    Ok(reader.read(&key(Table::FileCounters))?.unwrap_or_default())
}

pub(super) fn read_records<P: Decode, R: Record>(
    reader: &QueryReader<'_>,
    range: KeyRange,
    limit: usize,
) -> Result<Vec<(P, R)>, Error> {
    reader.read_parts(range, limit, |_, bytes| Ok(Some(R::decode(bytes)?)))
}
