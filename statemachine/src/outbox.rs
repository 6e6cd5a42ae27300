//! The outbox: lifecycle events that wait to be published to the timeline's history.
//!
//! The outbox is replicated, so a new leader carries on where the old one left off. An event only
//! names its subject, whose record is kept until the event has been published.

use std::ops::Range;

use heddle_api::{ApplicationId, ContainerId, QueueName, ShardId};
use heddle_codec::{Format, stored};
use imbl::Vector;

use crate::{Application, Rejection, State, Time};

/// The format that added the events `MasterRegistered` and `ContainerMoved`.
pub(crate) const LATER_EVENTS_FORMAT: Format = 2;

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct OutboxEvent {
    pub at: Time,
    pub kind: OutboxEventKind,
}

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub enum OutboxEventKind {
    ApplicationSubmitted(ApplicationId),
    ApplicationStarted(ApplicationId),
    ApplicationFinished(ApplicationId),
    ContainerStarted(ContainerId),
    ContainerEnded(ContainerId),
    /// Carries the application's new queue and priority, since either may change again before the
    /// event is published.
    ApplicationUpdated(ApplicationId, QueueName, i32),
    /// The application's master has given its host, port and tracking URL.
    #[since(2)]
    MasterRegistered(ApplicationId),
    /// A running container's application has moved, so the container's usage counts for another
    /// queue.
    #[since(2)]
    ContainerMoved(ContainerId),
}

impl OutboxEventKind {
    /// The application that the event is about, which determines the event's shard.
    pub fn application(&self) -> ApplicationId {
        match *self {
            Self::ApplicationSubmitted(id)
            | Self::ApplicationStarted(id)
            | Self::ApplicationUpdated(id, ..)
            | Self::MasterRegistered(id)
            | Self::ApplicationFinished(id) => id,
            Self::ContainerStarted(id) | Self::ContainerMoved(id) | Self::ContainerEnded(id) => {
                id.application()
            }
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Outbox {
    /// How many events have been published, which is also the sequence number of the first of
    /// `events`.
    pub published: u64,
    pub events: Vector<OutboxEvent>,
}

impl Outbox {
    /// The sequence number that the next event will get.
    pub fn end(&self) -> u64 {
        self.published + self.events.len() as u64
    }

    pub fn push(&mut self, at: Time, kind: OutboxEventKind) -> u64 {
        self.events.push_back(OutboxEvent { at, kind });
        self.end() - 1
    }

    pub fn drop_before(&mut self, sequence: u64) {
        let count = sequence.clamp(self.published, self.end()) - self.published;
        self.events = self.events.split_off(count as usize);
        self.published += count;
    }
}

impl State {
    /// The sequence numbers of the events in the outbox.
    pub fn unpublished_range(&self) -> Range<u64> {
        self.outbox.published..self.outbox.end()
    }

    pub fn outbox_events(&self) -> impl DoubleEndedIterator<Item = &OutboxEvent> {
        self.outbox.events.iter()
    }

    /// For each shard, the sequence number of the first event that the shard may not have stored.
    pub fn shard_cursors(&self) -> &[u64] {
        &self.metadata.shard_cursors
    }

    /// The events from `sequence` on, with their numbers.
    pub fn outbox_events_from(
        &self,
        sequence: u64,
    ) -> impl Iterator<Item = (u64, OutboxEvent)> + use<> {
        let mut rest = self.outbox.clone();
        rest.drop_before(sequence);
        (rest.published..).zip(rest.events)
    }

    /// Synthetic events that update a shard which has missed every event from `sequence` on. There
    /// is one for each application and container that had not ended before `sequence`.
    pub fn events_to_catch_up(&self, sequence: u64) -> impl Iterator<Item = OutboxEvent> {
        let is_missed = move |end: Option<u64>| end.is_none_or(|end| end >= sequence);
        let applications = self
            .applications(..)
            .filter(move |it| is_missed(it.outcome.as_ref().map(|it| it.event_sequence)));
        let containers = self
            .containers(..)
            .filter(move |it| is_missed(it.end.as_ref().map(|it| it.event_sequence)));
        let kinds = applications.map(|it| match it.outcome {
            Some(_) => OutboxEventKind::ApplicationFinished(it.id),
            None => OutboxEventKind::ApplicationSubmitted(it.id),
        });
        let kinds = kinds.chain(containers.map(|it| OutboxEventKind::ContainerStarted(it.id)));
        kinds.map(|kind| OutboxEvent { at: self.now(), kind })
    }

    /// True if only the `SYSTEM` queue may start containers, because the outbox or the servers'
    /// disks are full.
    pub fn is_work_paused(&self) -> bool {
        self.metadata.paused
    }

    /// True if `application` may not get containers: it is held after a restore, or work is paused
    /// and it is outside `SYSTEM`.
    pub(crate) fn is_paused(&self, application: &Application) -> bool {
        application.is_held || (self.metadata.paused && !is_system(&application.queue))
    }

    /// Rejects new events from outside `SYSTEM` once the outbox holds twice its limit. Pausing work
    /// is not enough to bound the outbox, since submitting and killing applications also adds
    /// events.
    pub(crate) fn check_outbox_has_room(&self, queue: &QueueName) -> Result<(), Rejection> {
        let events = self.outbox.events.len();
        if events / 2 >= self.metadata.retention.events && !is_system(queue) {
            return Err(Rejection::HistoryBehind { events, shard: self.slowest_shard() });
        }
        Ok(())
    }

    pub(crate) fn slowest_shard(&self) -> ShardId {
        (0..)
            .zip(self.shard_cursors())
            .min_by_key(|&(_, cursor)| cursor)
            .map_or(0, |(shard, _)| shard)
    }
}

/// True if `queue` is `SYSTEM` or a queue below it.
fn is_system(queue: &QueueName) -> bool {
    queue.as_str().split('.').next() == Some(QueueName::system().as_str())
}
