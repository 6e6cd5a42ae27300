//! Takes the file store's files from the start of their upload to their deletion, and counts the space
//! that they take.

use heddle_api::{ApplicationId, ContainerId, FileDigest, FileUsage, UserName};
use heddle_statemachine::Time;

use super::Applier;
use super::expiry::decode_key;
use crate::Error;
use crate::timeline::files::*;
use crate::timeline::keys::{Key, Table, key};

/// A server that has missed more changes than this compares its whole disk with the shard.
const CHANGES_KEPT: u64 = 100_000;

impl Applier<'_> {
    pub(super) fn on_file_change(
        &mut self,
        change: FileChange,
    ) -> Result<Option<FileOutcome>, Error> {
        match change {
            FileChange::BeginUpload { upload, file, limits } => {
                return self.begin_upload(upload, file, limits).map(Some);
            }
            FileChange::RenewUpload(upload) => match self.pending_upload(upload)? {
                Some(number) => self.extend_lease(upload, number),
                None => return Ok(Some(FileOutcome::UploadLapsed)),
            },
            FileChange::CommitUpload { upload, number, digest } => {
                return self.commit_upload(upload, number, digest);
            }
            FileChange::CancelUpload(upload) => {
                if let Some(number) = self.pending_upload(upload)? {
                    self.overlay.delete(key((Table::Uploads, upload)));
                    self.delete_file(number)?;
                }
            }
            FileChange::ClaimInputs { owner, digests } => {
                return self.claim_inputs(&owner, digests).map(Some);
            }
            FileChange::HoldInputs { application, owner, digests } => {
                return self.hold_inputs(application, &owner, digests).map(Some);
            }
            FileChange::ReleaseInputs { application, owner, held_at, ended_at } => {
                self.release_inputs(application, &owner, held_at, ended_at)?
            }
            FileChange::EvictInput { owner, digest } => self.evict_input(&owner, digest)?,
            FileChange::Delete(numbers) => {
                numbers.into_iter().try_for_each(|number| self.delete_file_in_use(number))?
            }
            FileChange::DeleteLogRecords(containers) => {
                containers.into_iter().try_for_each(|id| self.expire_logs(id, Time::MAX))?
            }
            FileChange::ObjectsRemoved(numbers) => numbers
                .into_iter()
                .for_each(|it| self.overlay.delete(key((Table::DeletedFiles, it)))),
        }
        Ok(None)
    }

    fn begin_upload(
        &mut self,
        upload: UploadId,
        NewFile { owner, purpose, bytes, is_in_bucket }: NewFile,
        limits: ShardLimits,
    ) -> Result<FileOutcome, Error> {
        if let Some(number) = self.pending_upload(upload)? {
            return Ok(FileOutcome::Begun(number));
        }
        for (user, limit) in [(Some(&owner), limits.owner_bytes), (None, limits.total_bytes)] {
            let needed = self.file_usage(user)?.total().checked_add(FileUsage::space_of(bytes));
            if needed.is_none_or(|needed| needed > limit) {
                return Ok(FileOutcome::OverLimit);
            }
        }
        let counters = self.file_counters()?;
        let number = counters.next_number;
        self.overlay
            .put(key(Table::FileCounters), &FileCounters { next_number: number + 1, ..counters });
        let location = FileLocation { number, bytes, object: is_in_bucket.then_some(upload) };
        let file = FileRecord { owner, purpose, location, digest: None };
        self.change_file_usage(&file, u64::saturating_add)?;
        self.overlay.put(FileRecord::key(number), &file);
        self.extend_lease(upload, number);
        Ok(FileOutcome::Begun(number))
    }

    fn commit_upload(
        &mut self,
        upload: UploadId,
        number: FileNumber,
        digest: FileDigest,
    ) -> Result<Option<FileOutcome>, Error> {
        let Some(mut file) = self.overlay.read::<FileRecord>(&FileRecord::key(number))? else {
            return Ok(Some(FileOutcome::UploadLapsed));
        };
        if file.digest.replace(digest).is_some() {
            return Ok(None);
        }
        self.overlay.delete(key((Table::Uploads, upload)));
        self.overlay.put(FileRecord::key(number), &file);
        self.record_file_change(number)?;
        let FileRecord { owner, purpose, location, .. } = file;
        let is_needed = match purpose {
            FilePurpose::Input => self.add_input(&owner, digest, location)?,
            FilePurpose::LogPart(part) => self.add_log_part(owner, part, location)?,
            FilePurpose::Outputs { container, task_index } => {
                self.add_outputs(container, task_index, OutputsRecord { location, digest })?
            }
        };
        if !is_needed {
            self.delete_file(number)?;
        }
        Ok(None)
    }

    /// Returns false if the container's outputs have arrived before.
    fn add_outputs(
        &mut self,
        container: ContainerId,
        task_index: u32,
        outputs: OutputsRecord,
    ) -> Result<bool, Error> {
        let key = OutputsRecord::key(container, task_index);
        let is_new = self.overlay.read::<OutputsRecord>(&key)?.is_none();
        if is_new {
            self.overlay.put(key.clone(), &outputs);
            self.schedule_expiry(self.metadata.now, &key);
        }
        Ok(is_new)
    }

    /// Outputs stay for the whole retention after their application's end, however early their task
    /// ended.
    pub(super) fn expire_outputs(&mut self, key: Key, cutoff: Time) -> Result<(), Error> {
        let Some(outputs) = self.overlay.read::<OutputsRecord>(&key)? else { return Ok(()) };
        match self.in_history_since(decode_key(&key)?, cutoff)? {
            Some(since) => self.schedule_expiry(since, &key),
            None => {
                self.overlay.delete(key);
                self.delete_file(outputs.location.number)?;
            }
        }
        Ok(())
    }

    /// Returns the time from which an application's retention counts, or `None` if the application
    /// ended before `cutoff`.
    pub(super) fn in_history_since(
        &self,
        id: ApplicationId,
        cutoff: Time,
    ) -> Result<Option<Time>, Error> {
        let now = self.metadata.now;
        let since = self.read_head(id)?.map(|head| head.record.finished_at.unwrap_or(now));
        Ok(since.filter(|&since| since >= cutoff))
    }

    /// Deletes a committed file, and takes it out of the record that refers to it.
    fn delete_file_in_use(&mut self, number: FileNumber) -> Result<(), Error> {
        let Some(FileRecord { owner, purpose, digest: Some(digest), .. }) =
            self.overlay.read(&FileRecord::key(number))?
        else {
            return Ok(());
        };
        match purpose {
            FilePurpose::Input => self.remove_input(&owner, digest),
            FilePurpose::LogPart(part) => self.remove_log_part(part.container, &part.name, number),
            FilePurpose::Outputs { container, task_index } => {
                self.overlay.delete(OutputsRecord::key(container, task_index));
                self.delete_file(number)
            }
        }
    }

    /// Deletes a file that nothing refers to any more.
    pub(super) fn delete_file(&mut self, number: FileNumber) -> Result<(), Error> {
        let Some(file) = self.overlay.read::<FileRecord>(&FileRecord::key(number))? else {
            return Ok(());
        };
        self.overlay.delete(FileRecord::key(number));
        if file.location.object.is_some() {
            self.overlay.put(key((Table::DeletedFiles, number)), &file.location);
        }
        self.change_file_usage(&file, u64::saturating_sub)?;
        self.record_file_change(number)
    }

    pub(super) fn replace_reclaimable(
        &mut self,
        old: Option<Reclaimable>,
        new: Option<Reclaimable>,
    ) -> Result<(), Error> {
        let [removed, added] = [&old, &new].map(|it| it.as_ref().map_or(0, |it| it.bytes));
        if let Some(item) = old.as_ref().or(new.as_ref()).filter(|_| removed != added) {
            for user in [None, Some(&item.owner)] {
                let key = key((Table::ReclaimableTotals, scope(user)));
                let ReclaimableTotal(total) = self.overlay.read(&key)?.unwrap_or_default();
                match total.saturating_sub(removed).saturating_add(added) {
                    0 => self.overlay.delete(key),
                    total => self.overlay.put(key, &ReclaimableTotal(total)),
                }
            }
        }
        old.iter().flat_map(Reclaimable::keys).for_each(|key| self.overlay.delete(key));
        if let Some(item) = new {
            item.keys().into_iter().for_each(|key| self.overlay.put(key, &item));
        }
        Ok(())
    }

    fn record_file_change(&mut self, number: FileNumber) -> Result<(), Error> {
        let counters = self.file_counters()?;
        let revision = counters.revision + 1;
        self.overlay.put(key(Table::FileCounters), &FileCounters { revision, ..counters });
        self.overlay.put(key((Table::FileChanges, revision)), &ChangedFile(number));
        if let Some(oldest) = revision.checked_sub(CHANGES_KEPT) {
            self.overlay.delete(key((Table::FileChanges, oldest)));
        }
        Ok(())
    }

    fn change_file_usage(
        &mut self,
        file: &FileRecord,
        change: fn(u64, u64) -> u64,
    ) -> Result<(), Error> {
        for user in [None, Some(&file.owner)] {
            let (old, part) = (self.file_usage(user)?, file.usage());
            let new = FileUsage {
                input_bytes: change(old.input_bytes, part.input_bytes),
                output_bytes: change(old.output_bytes, part.output_bytes),
                log_bytes: change(old.log_bytes, part.log_bytes),
            };
            match new.total() {
                0 => self.overlay.delete(key((Table::FileUsage, scope(user)))),
                _ => self.overlay.put(key((Table::FileUsage, scope(user))), &new),
            }
        }
        Ok(())
    }

    fn file_usage(&self, user: Option<&UserName>) -> Result<FileUsage, Error> {
        Ok(self.overlay.read(&key((Table::FileUsage, scope(user))))?.unwrap_or_default())
    }

    fn file_counters(&self) -> Result<FileCounters, Error> {
        Ok(self.overlay.read(&key(Table::FileCounters))?.unwrap_or_default())
    }

    fn pending_upload(&self, upload: UploadId) -> Result<Option<FileNumber>, Error> {
        let pending = self.overlay.read::<PendingUpload>(&key((Table::Uploads, upload)))?;
        Ok(pending.map(|pending| pending.number))
    }

    fn extend_lease(&mut self, upload: UploadId, number: FileNumber) {
        let expires_at = self.metadata.now + UPLOAD_LEASE_MS;
        self.overlay.put(key((Table::Uploads, upload)), &PendingUpload { number, expires_at });
    }
}
