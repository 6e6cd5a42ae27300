//! Keeps the list of the files that make up each log in the file store.

use heddle_api::upload::{AggregatedLog, LogBundle, LogContent};
use heddle_api::{ContainerId, UserName};
use heddle_statemachine::Time;

use super::Applier;
use crate::Error;
use crate::timeline::files::*;
use crate::timeline::rows::PublishedRecord;

/// Past this many parts a log loses its oldest. An agent merges its parts until they have 8 MB.
const PARTS_MAX: usize = 1024;

impl Applier<'_> {
    /// Returns false if the log has no use for the part.
    pub(super) fn add_log_part(
        &mut self,
        owner: UserName,
        NewLogPart { container, name, offset, kind, tail_bytes }: NewLogPart,
        location: FileLocation,
    ) -> Result<bool, Error> {
        let (part, written_at) = (LogPart { offset, location }, self.metadata.now);
        let covers = |outer: &LogPart, inner: &LogPart| {
            outer.offset <= inner.offset && inner.offsets().end <= outer.offsets().end
        };
        let old = self.log_parts(container, &name)?;
        // Uploads can overtake each other, and a part that is late must not undo a later one.
        let is_needed = match (kind, &old) {
            (LogPartKind::Running, Some(log)) => {
                !log.has_last_part && !log.parts.iter().any(|it| covers(it, &part))
            }
            (LogPartKind::Tail, old) => old.as_ref().is_some_and(|log| {
                log.parts.iter().any(|it| it.offsets().end == part.offsets().end)
            }),
            _ => true,
        };
        if !is_needed {
            return Ok(false);
        }
        let (has_last_part, lacks_offsets, parts) = Default::default();
        let new =
            LogPartsRecord { owner, written_at, tail_bytes, has_last_part, lacks_offsets, parts };
        let mut log = LogPartsRecord { tail_bytes, ..old.clone().unwrap_or(new) };
        log.parts.retain(|it| match kind {
            LogPartKind::Running => !covers(&part, it),
            LogPartKind::Last => it.offset < offset,
            LogPartKind::WithoutOffsets => false,
            LogPartKind::Tail => it.offsets().end > part.offsets().end,
        });
        log.parts.insert(log.parts.partition_point(|it| it.offset <= offset), part);
        log.parts.drain(..log.parts.len().saturating_sub(PARTS_MAX));
        if kind != LogPartKind::Tail {
            (log.written_at, log.has_last_part) = (written_at, kind != LogPartKind::Running);
            log.lacks_offsets = kind == LogPartKind::WithoutOffsets;
        }
        if old.is_none() {
            self.schedule_expiry(written_at, &LogPartsRecord::key(container, &name));
        }
        self.replace_log_parts(container, &name, old, log).map(|()| true)
    }

    /// Gives the bundle's offsets to the parts that lack them, and deletes the parts that the bundle
    /// makes needless. `has_objects` is true if the bundle's logs are whole objects in the bucket.
    pub(super) fn reconcile_log_parts(
        &mut self,
        LogBundle { container, logs, .. }: &LogBundle,
        has_objects: bool,
    ) -> Result<(), Error> {
        for AggregatedLog { name, kept, content, .. } in
            logs.iter().filter(|it| !it.kept.is_empty())
        {
            let Some(old) = self.log_parts(*container, name)? else { continue };
            let mut log = old.clone();
            if std::mem::take(&mut log.lacks_offsets) {
                log.parts
                    .iter_mut()
                    .for_each(|it| it.offset = it.offset.saturating_add(kept.start));
            } else if *content != LogContent::InBucket || (has_objects && !log.has_last_part) {
                log.parts.retain(|part| part.offset < kept.start);
            }
            log.has_last_part = true;
            self.replace_log_parts(*container, name, Some(old), log)?;
        }
        Ok(())
    }

    pub(super) fn remove_log_part(
        &mut self,
        container: ContainerId,
        name: &str,
        number: FileNumber,
    ) -> Result<(), Error> {
        let Some(old) = self.log_parts(container, name)? else { return Ok(()) };
        let mut log = old.clone();
        log.parts.retain(|part| part.location.number != number);
        self.replace_log_parts(container, name, Some(old), log)
    }

    /// A log stays for as long as its container does in history.
    pub(super) fn expire_log_parts(
        &mut self,
        (container, name): (ContainerId, String),
        cutoff: Time,
    ) -> Result<(), Error> {
        let Some(old) = self.log_parts(container, &name)? else { return Ok(()) };
        let published = PublishedRecord::key(container.application(), &container.into());
        let since = match self.overlay.read(&published)? {
            Some(PublishedRecord::Container(it)) => it.finished_at.unwrap_or(self.metadata.now),
            _ => 0,
        };
        match since.max(old.written_at) {
            since if since >= cutoff => {
                self.schedule_expiry(since, &LogPartsRecord::key(container, &name));
                Ok(())
            }
            _ => {
                let emptied = LogPartsRecord { parts: Vec::new(), ..old.clone() };
                self.replace_log_parts(container, &name, Some(old), emptied)
            }
        }
    }

    /// Stores `new`, and deletes the files of the parts that only `old` has.
    fn replace_log_parts(
        &mut self,
        container: ContainerId,
        name: &str,
        old: Option<LogPartsRecord>,
        new: LogPartsRecord,
    ) -> Result<(), Error> {
        let reclaimable = old.as_ref().and_then(|old| old.reclaimable(container, name));
        self.replace_reclaimable(reclaimable, new.reclaimable(container, name))?;
        match new.parts.is_empty() {
            true => self.overlay.delete(LogPartsRecord::key(container, name)),
            false => self.overlay.put(LogPartsRecord::key(container, name), &new),
        }
        let numbers = |log: LogPartsRecord| log.parts.into_iter().map(|part| part.location.number);
        let kept = std::collections::BTreeSet::from_iter(numbers(new));
        let mut dropped = old.into_iter().flat_map(numbers).filter(|it| !kept.contains(it));
        dropped.try_for_each(|number| self.delete_file(number))
    }

    fn log_parts(
        &self,
        container: ContainerId,
        name: &str,
    ) -> Result<Option<LogPartsRecord>, Error> {
        self.overlay.read(&LogPartsRecord::key(container, name))
    }
}
