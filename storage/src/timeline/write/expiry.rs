//! Removes data that was last written longer ago than the retention.
//!
//! A row is put on an expiry list when it is created, not on every write. When the list is due,
//! rows that have been written since move to a later list. So do the rows of work that is still
//! running, however old their last write is.

use std::collections::BTreeMap;

use heddle_api::ApplicationId;
use heddle_api::timeline::Aggregation;
use heddle_statemachine::Time;

use super::Applier;
use crate::Error;
use crate::timeline::EntitySubject;
use crate::timeline::keys::{Decode, Key, Table, key};
use crate::timeline::rows::{
    ApplicationHead, EntityRow, EntityStub, ExpiryList, MetricSample, PublishedRecord,
};

/// A step of expiry ends after the list that brings its key count to this limit.
const KEYS_PER_STEP: usize = 2000;

impl Applier<'_> {
    pub(super) fn on_expire(&mut self, retention_ms: u64) -> Result<(), Error> {
        let cutoff = self.metadata.now.saturating_sub(retention_ms);
        let (mut from, mut examined) = (key((Table::ExpiryLists, self.metadata.expired_until)), 0);
        while examined < KEYS_PER_STEP
            && !self.is_over_budget()
            && let Some(found) = self.overlay.first_key(from..key((Table::ExpiryLists, cutoff)))?
        {
            let keys =
                self.overlay.read::<ExpiryList>(&found)?.expect("the scan found this key").keys();
            self.metadata.expired_until = decode_key::<Time>(&found)?;
            self.overlay.delete(found.clone());
            (from, examined) = (found, examined + keys.len());
            self.expire_keys(keys, cutoff)?;
        }
        Ok(())
    }

    fn expire_keys(&mut self, keys: Vec<Key>, cutoff: Time) -> Result<(), Error> {
        let (mut rows, mut freed_bytes) = (Vec::new(), BTreeMap::<ApplicationId, u64>::new());
        for key in keys {
            let is_stub = key[0] == Table::Stubs as u8;
            if is_stub || key[0] == Table::Rows as u8 {
                let (id, subject) = decode_key::<(ApplicationId, EntitySubject)>(&key)?;
                rows.push((id, subject, is_stub));
            } else if key[0] == Table::Logs as u8 {
                self.expire_logs(decode_key(&key)?, cutoff)?;
            } else if key[0] == Table::LogParts as u8 {
                self.expire_log_parts(decode_key(&key)?, cutoff)?;
            } else if key[0] == Table::LogCounts as u8 {
                self.expire_log_counts(decode_key(&key)?, cutoff)?;
            } else if key[0] == Table::Inputs as u8 {
                self.expire_input(decode_key(&key)?, cutoff)?;
            } else if key[0] == Table::Outputs as u8 {
                self.expire_outputs(key, cutoff)?;
            } else if let Some(sample) =
                self.overlay.read::<MetricSample>(&key)?.filter(|it| it.written_at < cutoff)
            {
                // A newer sample is skipped: rewriting the sample put it on a later list.
                if sample.is_counted {
                    *freed_bytes.entry(decode_key(&key)?).or_default() +=
                        MetricSample::counted_bytes(&key);
                }
                self.overlay.delete(key);
            }
        }
        for (id, bytes) in freed_bytes {
            self.change_head(id, |_, head| {
                // The head may have expired before its samples, and been recreated since.
                head.counted_bytes = head.counted_bytes.saturating_sub(bytes);
                Ok(())
            })?;
        }
        for rows in rows.chunk_by(|a, b| a.0 == b.0) {
            self.change_head(rows[0].0, |this, head| {
                rows.iter().try_for_each(|(_, subject, is_stub)| match is_stub {
                    true => this.expire_stub(head, subject, cutoff),
                    false => this.expire_row(head, subject, cutoff),
                })
            })?;
        }
        Ok(())
    }

    fn expire_row(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        cutoff: Time,
    ) -> Result<(), Error> {
        let key = EntityRow::key(head.record.id, subject);
        let Some(row) = self.overlay.read::<EntityRow>(&key)? else { return Ok(()) };
        if row.written_at >= cutoff {
            self.schedule_expiry(row.written_at, &key);
            return Ok(());
        }
        let published_key =
            subject.is_published().then(|| PublishedRecord::key(head.record.id, subject));
        let is_open = match &published_key {
            Some(key) => self.overlay.read(key)?.is_some_and(|it: PublishedRecord| !it.has_ended()),
            None => {
                *subject == EntitySubject::Application
                    || (subject.is_domain() && self.format() >= 2)
            }
        };
        if is_open && head.record.finished_at.is_none() {
            self.schedule_expiry(self.metadata.now, &key);
            return Ok(());
        }
        published_key.iter().try_for_each(|key| self.uncount_published(head, key))?;
        let keys = EntityRow::index_keys(head, subject, &row.filed_under)
            .into_iter()
            .chain(published_key)
            .chain([key]);
        keys.for_each(|key| self.overlay.delete(key));
        self.delete_segments(head.record.id, subject, &row.segments);
        head.counted_bytes = head.counted_bytes.saturating_sub(row.counted_bytes);
        let mut metrics = row.fields.metrics;
        metrics.retain(|_, it| {
            *subject != EntitySubject::Application && it.aggregation != Aggregation::None
        });
        self.replace_with_stub(head, subject, EntityStub { written_at: self.metadata.now, metrics })
    }

    fn expire_stub(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        cutoff: Time,
    ) -> Result<(), Error> {
        let key = EntityStub::key(head.record.id, subject);
        // A newer stub is skipped, because it is on a later list too.
        let stub = self.overlay.read::<EntityStub>(&key)?.filter(|it| it.written_at < cutoff);
        let Some(stub) = stub else { return Ok(()) };
        self.overlay.delete(key);
        head.stub_count -= 1;
        self.replace_with_stub(head, subject, EntityStub { written_at: self.metadata.now, ..stub })
    }

    /// Replaces an expired row or stub with `stub`, if the application is still running and the
    /// entity contributes to its totals.
    fn replace_with_stub(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        stub: EntityStub,
    ) -> Result<(), Error> {
        if stub.metrics.is_empty() || head.record.finished_at.is_some() {
            head.row_count -= 1;
            return self.retain_expired_values(head, &stub.metrics);
        }
        let key = EntityStub::key(head.record.id, subject);
        self.schedule_expiry(stub.written_at, &key);
        self.overlay.put(key, &stub);
        head.stub_count += 1;
        Ok(())
    }
}

/// Decodes the parts of `key` that follow the table byte.
pub(super) fn decode_key<T: Decode>(key: &[u8]) -> Result<T, Error> {
    T::decode_from(&mut &key[1..])
        .ok_or_else(|| Error::damaged("a key of the timeline", "it is malformed"))
}
