//! Keeps the files that users have uploaded for as long as an application holds them, and after that
//! until they expire or their room is needed.

use std::collections::BTreeSet;

use heddle_api::limits::UPLOAD_PROTECTION;
use heddle_api::{ApplicationId, FileDigest, UserName};
use heddle_statemachine::Time;

use super::Applier;
use crate::Error;
use crate::timeline::files::{FileLocation, FileOutcome, InputHold, InputRecord};
use crate::timeline::keys::{Table, key};

impl Applier<'_> {
    /// Returns false if the owner has uploaded the same bytes before.
    pub(super) fn add_input(
        &mut self,
        owner: &UserName,
        digest: FileDigest,
        location: FileLocation,
    ) -> Result<bool, Error> {
        let is_new = self.input(owner, digest)?.is_none();
        if is_new {
            let input = InputRecord {
                location,
                holds: 0,
                was_ever_held: false,
                used_at: 0,
                protected_until: 0,
            };
            self.overlay.put(InputRecord::key(owner, digest), &input);
        }
        self.claim_inputs(owner, [digest].into())?;
        Ok(is_new)
    }

    pub(super) fn claim_inputs(
        &mut self,
        owner: &UserName,
        digests: BTreeSet<FileDigest>,
    ) -> Result<FileOutcome, Error> {
        let (now, missing) = (self.metadata.now, self.missing_inputs(owner, &digests)?);
        for digest in digests {
            self.change_input(owner, digest, |input| {
                input.used_at = now;
                input.protected_until = now + UPLOAD_PROTECTION.as_millis() as u64;
            })?;
        }
        Ok(FileOutcome::MissingInputs(missing))
    }

    pub(super) fn hold_inputs(
        &mut self,
        application: ApplicationId,
        owner: &UserName,
        digests: BTreeSet<FileDigest>,
    ) -> Result<FileOutcome, Error> {
        let missing = self.missing_inputs(owner, &digests)?;
        if missing.is_empty() {
            let key = key((Table::InputHolds, application, owner));
            let mut hold = self.overlay.read::<InputHold>(&key)?.unwrap_or_default();
            hold.held_at = self.metadata.now;
            for digest in digests.into_iter().filter(|&digest| hold.digests.insert(digest)) {
                self.change_input(owner, digest, |input| {
                    (input.holds, input.was_ever_held) = (input.holds + 1, true);
                    input.protected_until = 0;
                })?;
            }
            self.overlay.put(key, &hold);
        }
        Ok(FileOutcome::MissingInputs(missing))
    }

    pub(super) fn release_inputs(
        &mut self,
        application: ApplicationId,
        owner: &UserName,
        held_at: Time,
        ended_at: Time,
    ) -> Result<(), Error> {
        let key = key((Table::InputHolds, application, owner));
        let hold = self.overlay.read::<InputHold>(&key)?.filter(|hold| hold.held_at <= held_at);
        let Some(InputHold { digests, .. }) = hold else { return Ok(()) };
        self.overlay.delete(key);
        digests.into_iter().try_for_each(|digest| {
            self.change_input(owner, digest, |input| {
                input.holds = input.holds.saturating_sub(1);
                input.used_at = input.used_at.max(ended_at);
            })
        })
    }

    pub(super) fn evict_input(
        &mut self,
        owner: &UserName,
        digest: FileDigest,
    ) -> Result<(), Error> {
        let now = self.metadata.now;
        match self.input(owner, digest)? {
            Some(input) if input.holds == 0 && input.protected_until <= now => {
                self.remove_input(owner, digest)
            }
            _ => Ok(()),
        }
    }

    /// An input that was used since `cutoff` is skipped, because that use put it on a later list.
    pub(super) fn expire_input(
        &mut self,
        (owner, digest): (UserName, FileDigest),
        cutoff: Time,
    ) -> Result<(), Error> {
        match self.input(&owner, digest)? {
            Some(input) if input.holds == 0 && input.used_at < cutoff => {
                self.remove_input(&owner, digest)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn remove_input(
        &mut self,
        owner: &UserName,
        digest: FileDigest,
    ) -> Result<(), Error> {
        let Some(input) = self.input(owner, digest)? else { return Ok(()) };
        self.overlay.delete(InputRecord::key(owner, digest));
        self.replace_reclaimable(input.reclaimable(owner, digest), None)?;
        self.delete_file(input.location.number)
    }

    /// Does nothing if there is no such input.
    fn change_input(
        &mut self,
        owner: &UserName,
        digest: FileDigest,
        change: impl FnOnce(&mut InputRecord),
    ) -> Result<(), Error> {
        let Some(mut input) = self.input(owner, digest)? else { return Ok(()) };
        let (key, old) = (InputRecord::key(owner, digest), input.reclaimable(owner, digest));
        change(&mut input);
        if input.holds == 0 {
            // Expiry never returns to a list from before `expired_until`.
            input.used_at = input.used_at.max(self.metadata.expired_until);
            self.schedule_expiry(input.used_at, &key);
        }
        self.replace_reclaimable(old, input.reclaimable(owner, digest))?;
        self.overlay.put(key, &input);
        Ok(())
    }

    fn missing_inputs(
        &self,
        owner: &UserName,
        digests: &BTreeSet<FileDigest>,
    ) -> Result<BTreeSet<FileDigest>, Error> {
        let mut missing = BTreeSet::new();
        for &digest in digests {
            missing.extend(self.input(owner, digest)?.is_none().then_some(digest));
        }
        Ok(missing)
    }

    fn input(&self, owner: &UserName, digest: FileDigest) -> Result<Option<InputRecord>, Error> {
        self.overlay.read(&InputRecord::key(owner, digest))
    }
}
