//! What has not been written to for longer than the retention is removed.
//!
//! A row goes on a list when it is made, and not again each time that it is written to. When the
//! list falls due, those that have been written to since move to a later one. So does all that
//! still runs, however long ago it was heard of.

use bytes::Bytes;
use heddle_api::ApplicationId;
use heddle_statemachine::Time;

use super::Applier;
use crate::Error;
use crate::timeline::Subject;
use crate::timeline::keys::{Decode, Table, key};
use crate::timeline::rows::{Due, Head, Row, Sample};

/// A step ends with the list that takes it past this.
const KEYS_PER_STEP: usize = 2000;

impl Applier<'_> {
    pub(super) fn on_expire(&mut self, retention_ms: u64) -> Result<(), Error> {
        let cutoff = self.ledger.now.saturating_sub(retention_ms);
        let (mut from, mut examined) = (key((Table::Due, self.ledger.swept_to)), 0);
        while examined < KEYS_PER_STEP
            && let Some(found) = self.draft.first_key(from..key((Table::Due, cutoff)))?
        {
            let Due(keys) = self.draft.read(&found)?.expect("it has just been found");
            self.ledger.swept_to = parts::<Time>(&found)?;
            self.draft.delete(found.clone());
            (from, examined) = (found, examined + keys.len());
            self.expire(keys, cutoff)?;
        }
        Ok(())
    }

    fn expire(&mut self, keys: Vec<Bytes>, cutoff: Time) -> Result<(), Error> {
        let mut rows = Vec::new();
        for key in keys {
            if key[0] == Table::Rows as u8 {
                rows.push(parts::<(ApplicationId, Subject)>(&key)?);
            } else if key[0] == Table::Logs as u8 {
                self.expire_logs(parts(&key)?, cutoff)?;
            } else if self.draft.read(&key)?.is_some_and(|it: Sample| it.written_at < cutoff) {
                // One that is younger was put on another list when it was written again.
                self.draft.delete(key.into());
            }
        }
        for rows in rows.chunk_by(|a, b| a.0 == b.0) {
            self.change_head(rows[0].0, |this, head| {
                rows.iter().try_for_each(|(_, subject)| this.expire_row(head, subject, cutoff))
            })?;
        }
        Ok(())
    }

    fn expire_row(
        &mut self,
        head: &mut Head,
        subject: &Subject,
        cutoff: Time,
    ) -> Result<(), Error> {
        let key = Row::key(head.record.id, subject);
        let Some(row) = self.draft.read::<Row>(&key)? else { return Ok(()) };
        let is_open = row.published.as_ref().is_some_and(|it| !it.has_ended());
        if row.written_at >= cutoff {
            self.expire_later(row.written_at, key);
        } else if head.record.finished_at.is_none() && (is_open || *subject == Subject::Application)
        {
            self.expire_later(self.ledger.now, key);
        } else {
            row.index_keys(head, subject).into_iter().for_each(|key| self.draft.delete(key));
            self.draft.delete(key);
            head.rows -= 1;
            if *subject != Subject::Application {
                self.count_for_good(head, &row.fields)?;
            }
        }
        Ok(())
    }
}

/// Those that follow the table.
fn parts<T: Decode>(key: &[u8]) -> Result<T, Error> {
    T::decode_from(&mut &key[1..])
        .ok_or_else(|| Error::damaged("a key of the timeline", "too short"))
}
