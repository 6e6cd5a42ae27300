//! Applies the entities that applications write. A new entity costs one read, which finds nothing,
//! and one key.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use heddle_api::UserName;
use heddle_api::limits::{ENTITY_BYTES_MAX, TOTALS_MAX};
use heddle_api::timeline::{Aggregation, kind};
use heddle_codec::{Record, Stored};

use super::first_write::EncodedWrites;
use super::segments::SEGMENT_BYTES_MIN;
use super::{Applier, Put, WriteOutcome, WriteRefusal};
use crate::Error;
use crate::timeline::EntitySubject;
use crate::timeline::fields::{MetricChange, MetricPoint};
use crate::timeline::keys::{Key, Table, key};
use crate::timeline::rows::{ApplicationHead, EntityRow, EntityStub, MetricSample, RowParts};
use crate::timeline::segments::SegmentIndex;

/// Looking up rows together is faster than one by one. This many large rows still fit in memory.
const ROWS_PER_LOOKUP: usize = 32;

impl Applier<'_> {
    pub(super) fn on_puts(
        &mut self,
        puts: Vec<Put>,
        outcome: &mut WriteOutcome,
    ) -> Result<(), Error> {
        let WriteOutcome { refusals, stopped_at, .. } = outcome;
        for (number, put) in puts.into_iter().enumerate() {
            if self.is_over_budget() {
                *stopped_at = Some((number, 0));
                break;
            }
            let is_known = self.change_head(put.application, |this, head| {
                *stopped_at = this.merge_entities(head, &put, refusals)?.map(|done| (number, done));
                Ok(())
            })?;
            refusals
                .extend((!is_known).then_some(WriteRefusal::UnknownApplication(put.application)));
            if stopped_at.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Returns the number of entities that are done, if the budget ended before the put.
    fn merge_entities(
        &mut self,
        head: &mut ApplicationHead,
        put: &Put,
        refusals: &mut Vec<WriteRefusal>,
    ) -> Result<Option<usize>, Error> {
        let (mut changes, mut done) = (put.changes()?.peekable(), 0);
        while changes.peek().is_some() {
            let next = changes.by_ref().take(ROWS_PER_LOOKUP).collect::<Result<Vec<_>, _>>()?;
            let keys = next.iter().map(|(subject, _)| EntityRow::key(put.application, subject));
            for (found, (subject, mut writes)) in self.overlay.look_up(keys.collect())?.zip(next) {
                if self.is_over_budget() {
                    return Ok(Some(done));
                }
                let (key, stored) = self.overlay.read_looked_up(found)?;
                let filed_under = put.filed_under.as_ref().filter(|_| self.may_be_filed(&subject));
                if stored.is_none()
                    && writes.len() == 1
                    && self.can_copy_to_row(head, &subject, &writes[0])
                {
                    self.copy_to_new_row(head, &subject, key, &mut writes[0], filed_under)?;
                } else {
                    let row = self.touch_or_create_row(head, &subject, &key, stored)?;
                    refusals.extend(self.merge_entity(
                        head,
                        &subject,
                        (key, row),
                        writes,
                        filed_under,
                    )?);
                }
                done += 1;
            }
        }
        Ok(None)
    }

    fn may_be_filed(&self, subject: &EntitySubject) -> bool {
        subject.is_custom() && !(self.format() >= 2 && kind::spans_applications(subject.kind()))
    }

    /// Returns the row at `key`, or a new row, with its write time updated. The caller must store
    /// the row.
    pub(super) fn load_or_create_row(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        key: &Key,
    ) -> Result<EntityRow, Error> {
        self.touch_or_create_row(head, subject, key, self.overlay.read(key)?)
    }

    fn touch_or_create_row(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        key: &Key,
        stored: Option<EntityRow>,
    ) -> Result<EntityRow, Error> {
        let written_at = self.metadata.now;
        if let Some(row) = stored {
            return Ok(EntityRow { written_at, ..row });
        }
        self.schedule_expiry(written_at, key);
        let mut row = EntityRow { written_at, ..EntityRow::default() };
        if head.stub_count > 0
            && let Some(EntityStub { metrics, .. }) =
                self.overlay.read(&EntityStub::key(head.record.id, subject))?
        {
            self.overlay.delete(EntityStub::key(head.record.id, subject));
            (row.fields.metrics, head.stub_count) = (metrics, head.stub_count - 1);
            // Store the restored metrics now, so that they survive if the write is then refused.
            self.overlay.put(key.clone(), &row);
        } else {
            head.row_count += 1;
        }
        Ok(row)
    }

    fn merge_entity(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        (row_key, mut row): (Key, EntityRow),
        writes: EncodedWrites<'_>,
        filed_under: Option<&UserName>,
    ) -> Result<Option<WriteRefusal>, Error> {
        let (application, now, format) = (head.record.id, self.metadata.now, self.format());
        let mut metrics = Vec::new();
        writes.into_iter().for_each(|it| row.fields.merge(it.decode(), &mut metrics));
        row.fields.created_at.get_or_insert(now);
        row.filed_under.extend(filed_under.cloned());
        let mut bytes = row.encode().len();

        // Segments may repeat each other, so only merging them tells whether the entity is full.
        let may_be_full = bytes + row.segments.bytes as usize > ENTITY_BYTES_MAX;
        let mut merged_segments = SegmentIndex::default();
        if may_be_full || row.segments.needs_compaction() {
            merged_segments = self.merge_segments_into_row(application, subject, &mut row)?;
            bytes = row.encode().len();
        }

        let id = || subject.id(application);
        let refusal = if bytes > ENTITY_BYTES_MAX {
            Some(WriteRefusal::EntityFull { application, id: id() })
        } else if has_too_many_totals(head, subject, &metrics) {
            Some(WriteRefusal::TooManyTotals { application, id: id() })
        } else if format >= 2 && subject.is_domain() {
            let is_stored = self.store_domain_acl(application, id(), &row.fields)?;
            (!is_stored).then(|| WriteRefusal::EntityFull { application, id: id() })
        } else {
            None
        };
        if refusal.is_some() {
            // Nobody waits for the outcome of an asynchronous write, so the refusal is also flagged
            // on the entity.
            let stored = self.overlay.read(&row_key)?.unwrap_or_default();
            row = EntityRow { written_at: now, overflowed: true, ..stored };
            metrics.clear();
        } else {
            self.delete_segments(application, subject, &merged_segments);
            // A domain stays whole, since its lists are read from its row.
            if format >= 2 && bytes > SEGMENT_BYTES_MIN && !subject.is_domain() {
                self.move_large_fields_to_segments(application, subject, &mut row);
            }
        }
        if format >= 2 {
            head.counted_bytes = head.counted_bytes.saturating_sub(row.counted_bytes);
            let parts = RowParts {
                written_at: row.written_at,
                write_fields: &|encoder| row.fields.write(encoder),
                filed_under: &row.filed_under,
                overflowed: row.overflowed,
                segments: &row.segments,
            };
            self.store_counted_row(head, subject, row_key, parts);
        } else {
            self.store_row(
                row_key,
                row.encode(),
                EntityRow::index_keys(head, subject, &row.filed_under),
            );
        }
        for (name, change) in metrics {
            self.store_metric_change(head, subject, &name, change)?;
        }
        Ok(refusal)
    }

    /// Stores a row with its index entries, and counts it against the owner's quota.
    pub(super) fn store_counted_row(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        key: Key,
        row: RowParts<'_>,
    ) {
        let index_keys = EntityRow::index_keys(head, subject, row.filed_under);
        let (bytes, counted_bytes) = row.encode_counted(&key, &index_keys);
        head.counted_bytes += counted_bytes;
        self.store_row(key, bytes, index_keys);
    }

    fn store_row(&mut self, key: Key, row: Vec<u8>, index_keys: Vec<Key>) {
        index_keys.into_iter().for_each(|key| self.overlay.put_bytes(key, Vec::new()));
        self.overlay.put_bytes(key, row);
    }

    /// Stores a metric's earlier points as samples, and brings the application's totals up to date.
    pub(super) fn store_metric_change(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        name: &str,
        change: MetricChange,
    ) -> Result<(), Error> {
        let (written_at, is_counted) = (self.metadata.now, self.format() >= 2);
        for &MetricPoint { at, value } in &change.older {
            let key = key((Table::Samples, head.record.id, subject, name, Reverse(at)));
            self.schedule_expiry(written_at, &key);
            if is_counted && !self.overlay.read(&key)?.is_some_and(|it: MetricSample| it.is_counted)
            {
                head.counted_bytes += MetricSample::counted_bytes(&key);
            }
            self.overlay.put(key, &MetricSample { written_at, value, is_counted });
        }
        if affects_totals(subject, &change) {
            self.add_to_totals(head, subject, name, change)?;
        }
        Ok(())
    }
}

fn affects_totals(subject: &EntitySubject, metric: &MetricChange) -> bool {
    let mut aggregations = metric.before.iter().chain([&metric.after]).map(|it| it.0);
    *subject == EntitySubject::Application || aggregations.any(|it| it != Aggregation::None)
}

fn has_too_many_totals(
    head: &ApplicationHead,
    subject: &EntitySubject,
    metrics: &[(String, MetricChange)],
) -> bool {
    let new = metrics.iter().filter(|(name, change)| {
        affects_totals(subject, change) && !head.totals.contains_key(name)
    });
    head.totals.len() + metrics.len() > TOTALS_MAX
        && head.totals.len() + BTreeSet::from_iter(new.map(|(name, _)| name)).len() > TOTALS_MAX
}
