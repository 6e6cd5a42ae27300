//! Deletes what users and containers have written about one application, and its kept spec. The
//! history that the servers have published is kept.
//!
//! Each step leaves the totals exact, so the application may go on writing meanwhile.

use heddle_api::ApplicationId;

use super::Applier;
use super::expiry::decode_key;
use super::history::UPDATED_EVENT;
use crate::Error;
use crate::timeline::EntitySubject;
use crate::timeline::fields::EntityFields;
use crate::timeline::keys::{Key, Table, key, prefix_end, successor};
use crate::timeline::rows::{ApplicationHead, EntityRow, EntityStub, MetricSample};

const KEYS_PER_STEP: usize = 5000;

impl Applier<'_> {
    /// Runs one step of an erasure. Returns the key at which the next step starts, if one is
    /// needed.
    pub(super) fn on_erase(
        &mut self,
        id: ApplicationId,
        mut from: Key,
    ) -> Result<Option<Key>, Error> {
        let mut is_complete = true;
        self.change_head(id, |this, head| {
            this.overlay.delete(key((Table::Jobs, id)));
            let mut keys_left = KEYS_PER_STEP;
            for table in [Table::Rows, Table::Stubs, Table::Samples] {
                let all = key((table, id));
                while let Some(found) = this
                    .overlay
                    .first_key(from.clone().max(all.clone())..prefix_end(all.clone()))?
                {
                    if keys_left == 0 || this.is_over_budget() {
                        is_complete = false;
                        return Ok(());
                    }
                    (from, keys_left) = (successor(&found), keys_left - 1);
                    match table {
                        Table::Rows => this.erase_row(head, found)?,
                        Table::Stubs => this.erase_stub(head, found)?,
                        _ => this.erase_sample(head, found)?,
                    }
                }
            }
            // A domain that was written after the erasure had passed its key must stay in force.
            if this.format() >= 2 { this.rebuild_domain_acls(id) } else { Ok(()) }
        })?;
        Ok((!is_complete).then_some(from))
    }

    fn erase_row(&mut self, head: &mut ApplicationHead, key: Key) -> Result<(), Error> {
        let (_, subject) = decode_key::<(ApplicationId, EntitySubject)>(&key)?;
        let row: EntityRow = self.overlay.read(&key)?.expect("the scan found this key");
        self.remove_from_totals(head, &subject, &row.fields.metrics)?;
        head.counted_bytes = head.counted_bytes.saturating_sub(row.counted_bytes);
        self.delete_segments(head.record.id, &subject, &row.segments);
        if subject.is_custom() {
            EntityRow::index_keys(head, &subject, &row.filed_under)
                .into_iter()
                .chain([key])
                .for_each(|it| self.overlay.delete(it));
            head.row_count -= 1;
        } else {
            let mut events = row.fields.events;
            events.retain(|(_, id), _| id == UPDATED_EVENT);
            let fields = EntityFields { events, ..EntityFields::default() };
            self.overlay.put(
                key,
                &EntityRow { written_at: row.written_at, fields, ..EntityRow::default() },
            );
        }
        Ok(())
    }

    fn erase_sample(&mut self, head: &mut ApplicationHead, key: Key) -> Result<(), Error> {
        if self.overlay.read(&key)?.is_some_and(|it: MetricSample| it.is_counted) {
            head.counted_bytes =
                head.counted_bytes.saturating_sub(MetricSample::counted_bytes(&key));
        }
        self.overlay.delete(key);
        Ok(())
    }

    fn erase_stub(&mut self, head: &mut ApplicationHead, key: Key) -> Result<(), Error> {
        let (_, subject) = decode_key::<(ApplicationId, EntitySubject)>(&key)?;
        let stub: EntityStub = self.overlay.read(&key)?.expect("the scan found this key");
        self.overlay.delete(key);
        (head.row_count, head.stub_count) = (head.row_count - 1, head.stub_count - 1);
        self.remove_from_totals(head, &subject, &stub.metrics)
    }
}
