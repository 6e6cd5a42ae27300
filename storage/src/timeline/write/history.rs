//! Applies the servers' publications of applications, attempts and containers.
//!
//! A record replaces the previous record. An entity's events are derived from its record at read
//! time, so each event appears exactly once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heddle_api::Secret;
use heddle_api::timeline::Flow;
use heddle_codec::FIRST_FORMAT;
use serde_json::json;

use super::Applier;
use crate::Error;
use crate::timeline::keys::{Table, key};
use crate::timeline::publication::{PublicationContent, QueueOrPriorityChange};
use crate::timeline::rows::{ApplicationHead, EntityRow, PublishedRecord};
use crate::timeline::{
    ApplicationRecord, AttemptRecord, ContainerRecord, EntitySubject, LogCounts, Publication,
};

pub(super) const UPDATED_EVENT: &str = "YARN_APPLICATION_UPDATED";
/// Only this many of the latest update events are kept, since they take space in the application's
/// entity.
const UPDATES_KEPT_MAX: usize = 1000;

impl Applier<'_> {
    pub(super) fn on_history(&mut self, all: Vec<(u64, Publication)>) -> Result<(), Error> {
        let mut new_events = Vec::new();
        for (sequence, Publication(content)) in all {
            if sequence >= self.metadata.next_sequence {
                self.metadata.next_sequence = sequence.saturating_add(1);
                new_events.push(content);
            }
        }
        let mut new_events = new_events.into_iter().peekable();
        while let Some(content) = new_events.next() {
            match content {
                PublicationContent::Application(record, secret, update, job) => {
                    if let Some(job) = job {
                        self.overlay.put(key((Table::Jobs, record.id)), &*job);
                    }
                    self.on_application(*record, secret, update)?
                }
                // A job's containers often arrive consecutively. Group them, so that the
                // application's head is read and written once.
                PublicationContent::Container(record, attempts) => {
                    let id = record.id.application();
                    let mut containers = vec![(record, attempts)];
                    while let Some(PublicationContent::Container(record, attempts)) = new_events.next_if(
                        |it| matches!(it, PublicationContent::Container(next, _) if next.id.application() == id),
                    ) {
                        containers.push((record, attempts));
                    }
                    let mut expected = 0;
                    self.change_head(id, |this, head| {
                        for (record, attempts) in containers {
                            expected += u64::from(this.on_container(head, *record, attempts)?);
                        }
                        Ok(())
                    })?;
                    self.count_logs(id, LogCounts { expected, arrived: 0 })?;
                }
            }
        }
        Ok(())
    }

    fn on_application(
        &mut self,
        record: ApplicationRecord,
        secret: Secret,
        update: Option<QueueOrPriorityChange>,
    ) -> Result<(), Error> {
        let (id, before) = (record.id, self.read_head(record.id)?);
        let mut head = match &before {
            // A deposed leader's write can arrive late, with a later event and an earlier state.
            Some(head) if head.record.revision > record.revision => head.clone(),
            Some(head) => ApplicationHead { record, ..head.clone() },
            None => {
                let flow = Flow::from_tags(
                    self.default_flow_name(&record),
                    &record.tags,
                    record.submitted_at,
                );
                ApplicationHead {
                    record,
                    flow,
                    secret,
                    row_count: 0,
                    stub_count: 0,
                    last_container: None,
                    totals: BTreeMap::new(),
                    counted_bytes: 0,
                    is_migrated: self.format() >= 2,
                }
            }
        };
        let attempt = head.record.attempt.clone();
        let key = EntityRow::key(id, &EntitySubject::Application);
        let mut row = self.load_or_create_row(&mut head, &EntitySubject::Application, &key)?;
        update.into_iter().for_each(|update| record_update_event(&mut row, update));
        self.overlay.put(key, &row);
        self.publish(&mut head, attempt.id.into(), PublishedRecord::Attempt(attempt))?;
        self.replace_head(id, before.as_ref(), Some(&head))
    }

    /// An application without a name has a flow of its own. YARN's name for it is `N/A`.
    fn default_flow_name(&self, ApplicationRecord { id, name, .. }: &ApplicationRecord) -> String {
        match (name.as_str(), self.format()) {
            ("", FIRST_FORMAT) => format!("flow_{}_{}", id.cluster, id.sequence),
            ("" | "N/A", 2..) => id.to_string(),
            _ => name.clone(),
        }
    }

    /// Returns true if the shard has just learned that a launched container has ended.
    fn on_container(
        &mut self,
        head: &mut ApplicationHead,
        record: ContainerRecord,
        attempts: Vec<AttemptRecord>,
    ) -> Result<bool, Error> {
        let (id, was_launched) = (record.id, record.launched);
        let has_just_ended = self.publish(head, id.into(), PublishedRecord::Container(record))?;
        head.last_container = head.last_container.max(Some(id));
        for attempt in attempts {
            let latest = &mut head.record.attempt;
            if attempt.id > latest.id || (attempt.id == latest.id && latest.finished_at.is_none()) {
                *latest = attempt.clone();
            }
            self.publish(head, attempt.id.into(), PublishedRecord::Attempt(attempt))?;
        }
        Ok(was_launched && has_just_ended)
    }

    /// Returns true if `published` is the first record of its subject's end.
    fn publish(
        &mut self,
        head: &mut ApplicationHead,
        subject: EntitySubject,
        published: PublishedRecord,
    ) -> Result<bool, Error> {
        let key = EntityRow::key(head.record.id, &subject);
        let row = self.load_or_create_row(head, &subject, &key)?;
        self.overlay.put(key, &row);
        let key = PublishedRecord::key(head.record.id, &subject);
        let is_new = matches!(&published, PublishedRecord::Container(it) if Some(it.id) > head.last_container);
        let old = if is_new { None } else { self.overlay.read::<PublishedRecord>(&key)? };
        let has_just_ended =
            published.has_ended() && old.as_ref().is_none_or(|old| !old.has_ended());
        if old.as_ref().is_none_or(|old| old.is_superseded_by(&published)) {
            self.replace_published(head, key, old.as_ref(), published);
        }
        Ok(has_just_ended)
    }
}

/// Stores the event for a change of queue or priority. Unlike other events, this event cannot be
/// derived from the record later.
fn record_update_event(
    row: &mut EntityRow,
    QueueOrPriorityChange { at, queue, priority }: QueueOrPriorityChange,
) {
    let info = [("QUEUE", json!(queue)), ("PRIORITY", json!(priority))];
    let info = info.map(|(name, value)| (format!("YARN_APPLICATION_{name}"), value.to_string()));
    row.fields.events.insert((Reverse(at), UPDATED_EVENT.into()), info.into());
    let mut kept = 0..UPDATES_KEPT_MAX;
    row.fields.events.retain(|(_, id), _| id != UPDATED_EVENT || kept.next().is_some());
}
