//! Applications write entities. A new one costs one read, which finds nothing, and one key.

use std::cmp::Reverse;

use heddle_api::UserName;
use heddle_api::limits::{ENTITY_BYTES_MAX, TOTALS_MAX};
use heddle_api::timeline::Aggregation;

use super::{Applier, Outcome, Put, Refusal};
use crate::timeline::Subject;
use crate::timeline::fields::{Fields, Merged};
use crate::timeline::keys::{Table, key};
use crate::timeline::rows::{Head, Row, Sample};
use crate::{Error, Record};

impl Applier<'_> {
    pub(super) fn on_put(&mut self, put: Put, outcome: &mut Outcome) -> Result<(), Error> {
        let is_known = self.change_head(put.application, |this, head| {
            for (subject, fields) in put.changes()? {
                outcome.0.extend(this.merge(head, &subject, fields, put.filed_under.as_ref())?);
            }
            Ok(())
        })?;
        outcome.0.extend((!is_known).then_some(Refusal::UnknownApplication(put.application)));
        Ok(())
    }

    fn merge(
        &mut self,
        head: &mut Head,
        subject: &Subject,
        fields: Fields,
        filed_under: Option<&UserName>,
    ) -> Result<Option<Refusal>, Error> {
        let (application, now) = (head.record.id, self.ledger.now);
        let row_key = Row::key(application, subject);
        let stored = self.draft.read::<Row>(&row_key)?;
        if stored.is_none() {
            head.rows += 1;
            self.expire_later(now, row_key.clone());
        }
        let mut row = Row { written_at: now, ..stored.unwrap_or_default() };
        let mut merged = row.fields.merge(fields);
        row.fields.created_at.get_or_insert(now);
        row.filed_under.extend(filed_under.filter(|_| subject.is_custom()).cloned());
        let mut bytes = row.encode();

        let counts =
            |it: &Merged| *subject == Subject::Application || it.after.0 != Aggregation::None;
        let new_totals =
            merged.iter().filter(|it| counts(it) && !head.totals.contains_key(&it.name));
        let refusal = if bytes.len() > ENTITY_BYTES_MAX {
            Some(Refusal::EntityFull { application, id: subject.id(application) })
        } else if head.totals.len() + new_totals.count() > TOTALS_MAX {
            Some(Refusal::TooManyTotals { application, id: subject.id(application) })
        } else {
            None
        };
        if refusal.is_some() {
            // Nobody is waiting for the outcome of an asynchronous write, so the entity says it too.
            let stored = self.draft.read(&row_key)?.unwrap_or_default();
            row = Row { written_at: now, overflowed: true, ..stored };
            (bytes, merged) = (row.encode(), Vec::new());
        }

        for index_key in row.index_keys(head, subject) {
            self.draft.put_bytes(index_key, Vec::new());
        }
        self.draft.put_bytes(row_key, bytes);
        for metric in merged {
            for point in &metric.older {
                let key =
                    key((Table::Samples, application, subject, &metric.name, Reverse(point.at)));
                self.expire_later(now, key.clone());
                self.draft.put(key, &Sample { written_at: now, value: point.value });
            }
            if counts(&metric) {
                self.count(head, subject, metric)?;
            }
        }
        Ok(refusal)
    }
}
