//! Lifecycle events on their way to the history.
//!
//! The outbox is replicated, so a new leader carries on where the old one left off. An event only
//! names its subject, whose record is kept until the event has been published.

use heddle_api::{ApplicationId, ContainerId};
use imbl::Vector;
use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    pub kind: EventKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    ApplicationSubmitted(ApplicationId),
    ApplicationStarted(ApplicationId),
    ApplicationFinished(ApplicationId),
    ContainerStarted(ContainerId),
    ContainerEnded(ContainerId),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Outbox {
    /// How many events have left, which is also the sequence number of the first one here.
    pub published: u64,
    pub events: Vector<Event>,
}

impl Outbox {
    /// The sequence number that the next event will get.
    pub fn end(&self) -> u64 {
        self.published + self.events.len() as u64
    }

    pub fn push(&mut self, at: Time, kind: EventKind) -> u64 {
        self.events.push_back(Event { at, kind });
        self.end() - 1
    }

    pub fn drop_before(&mut self, sequence: u64) {
        let count = sequence.clamp(self.published, self.end()) - self.published;
        self.events = self.events.split_off(count as usize);
        self.published += count;
    }
}
