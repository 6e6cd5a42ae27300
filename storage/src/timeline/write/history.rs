//! The replicas publish applications, attempts and containers.
//!
//! A record replaces the last one, and its entity's events are worked out from it when it is read,
//! so each is there exactly once.

use std::collections::BTreeMap;

use heddle_api::Secret;
use heddle_api::timeline::Flow;

use super::Applier;
use crate::Error;
use crate::timeline::publication::News;
use crate::timeline::rows::{Head, Published, Row};
use crate::timeline::{ApplicationRecord, AttemptRecord, ContainerRecord, Publication, Subject};

impl Applier<'_> {
    pub(super) fn on_history(&mut self, all: Vec<(u64, Publication)>) -> Result<(), Error> {
        for (sequence, Publication(news)) in all {
            if sequence < self.ledger.published {
                continue;
            }
            self.ledger.published = sequence.saturating_add(1);
            match news {
                News::Application(record, secret) => self.on_application(*record, secret)?,
                News::Container(record, attempts) => self.on_container(*record, attempts)?,
            }
        }
        Ok(())
    }

    fn on_application(&mut self, record: ApplicationRecord, secret: Secret) -> Result<(), Error> {
        let (id, before) = (record.id, self.draft.read::<Head>(&Head::key(record.id))?);
        let mut head = match &before {
            // A deposed leader's write can arrive late, with a later event and an earlier state.
            Some(head) if head.record.revision > record.revision => head.clone(),
            Some(head) => Head { record, ..head.clone() },
            None => {
                let flow = Flow::of(id, &record.name, &record.tags, record.submitted_at);
                Head {
                    record,
                    flow,
                    secret,
                    rows: 0,
                    last_container: None,
                    totals: BTreeMap::new(),
                }
            }
        };
        let attempt = head.record.attempt.clone();
        self.publish(&mut head, Subject::Application, None)?;
        self.publish(&mut head, attempt.id.into(), Some(Published::Attempt(attempt)))?;
        self.replace_head(id, before.as_ref(), Some(&head))
    }

    fn on_container(
        &mut self,
        record: ContainerRecord,
        attempts: Vec<AttemptRecord>,
    ) -> Result<(), Error> {
        let changed = self.change_head(record.id.application(), |this, head| {
            head.last_container = head.last_container.max(Some(record.id));
            this.publish(head, record.id.into(), Some(Published::Container(record)))?;
            for attempt in attempts {
                let latest = &mut head.record.attempt;
                if attempt.id > latest.id
                    || (attempt.id == latest.id && latest.finished_at.is_none())
                {
                    *latest = attempt.clone();
                }
                this.publish(head, attempt.id.into(), Some(Published::Attempt(attempt)))?;
            }
            Ok(())
        });
        changed.map(drop)
    }

    fn publish(
        &mut self,
        head: &mut Head,
        subject: Subject,
        published: Option<Published>,
    ) -> Result<(), Error> {
        let (key, now) = (Row::key(head.record.id, &subject), self.ledger.now);
        let stored = self.draft.read::<Row>(&key)?;
        if stored.is_none() {
            head.rows += 1;
            self.expire_later(now, key.clone());
        }
        let mut row = Row { written_at: now, ..stored.unwrap_or_default() };
        if !row.published.as_ref().is_some_and(|it| it.has_ended()) {
            row.published = published.map(Box::new);
        }
        self.draft.put(key, &row);
        Ok(())
    }
}
