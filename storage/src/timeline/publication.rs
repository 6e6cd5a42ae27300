//! The records that the control leader writes to the timeline for each event in the outbox.

use heddle_api::{ApplicationId, AttemptState, QueueName, Secret};
use heddle_codec::stored;
use heddle_statemachine::{
    ContainerRole, Explainer, JobRecord, OutboxEvent, OutboxEventKind, State, Time,
};

use super::{ApplicationRecord, AttemptRecord, ContainerRecord};

/// The current record of an event's application or container, which may be newer than the event.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub struct Publication(pub(super) PublicationContent);

#[stored]
#[derive(Debug, Clone, PartialEq)]
pub(super) enum PublicationContent {
    /// An application's record and secret. With the secret, a server can check the tokens of the
    /// application's containers without the control state. Only the application's end has a job record.
    Application(
        Box<ApplicationRecord>,
        Secret,
        Option<QueueOrPriorityChange>,
        #[since(2)] Option<Box<JobRecord>>,
    ),
    /// A container's record. A master container also carries its attempt and the next attempt,
    /// since attempts have no events of their own.
    Container(Box<ContainerRecord>, Vec<AttemptRecord>),
}

/// A change of an application's queue or priority, with the values of both just after the change.
#[stored]
#[derive(Debug, Clone, PartialEq)]
pub(super) struct QueueOrPriorityChange {
    pub at: Time,
    pub queue: QueueName,
    pub priority: i32,
}

impl Publication {
    /// Returns `None` only if `event` is no longer in the outbox of `state`, since the state may
    /// then have dropped the event's application or container.
    pub fn new(state: &State, event: &OutboxEvent) -> Option<Self> {
        match event.kind {
            OutboxEventKind::ApplicationSubmitted(id)
            | OutboxEventKind::ApplicationStarted(id)
            | OutboxEventKind::ApplicationUpdated(id, ..)
            | OutboxEventKind::MasterRegistered(id)
            | OutboxEventKind::ApplicationFinished(id) => {
                let (application, now) = (state.application(id)?, state.now());
                let explain = |_| Explainer::new(state, now).diagnostics(application);
                let diagnostics = application.finished_at().map(explain).unwrap_or_default();
                let record = ApplicationRecord::new(state, application, now, diagnostics);
                let update = match event.kind.clone() {
                    OutboxEventKind::ApplicationUpdated(_, queue, priority) => {
                        Some(QueueOrPriorityChange { at: event.at, queue, priority })
                    }
                    _ => None,
                };
                let is_end = event.kind == OutboxEventKind::ApplicationFinished(id);
                Some(Self(PublicationContent::Application(
                    Box::new(record),
                    state.application_secret(id),
                    update,
                    is_end.then(|| application.job_record()).flatten().map(Box::new),
                )))
            }
            OutboxEventKind::ContainerStarted(id)
            | OutboxEventKind::ContainerMoved(id)
            | OutboxEventKind::ContainerEnded(id) => {
                let container = state.container(id)?;
                let record = ContainerRecord::new(state, container);
                let is_master = container.role == ContainerRole::Master;
                let attempts =
                    if is_master { attempt_and_successor(state, &record) } else { Vec::new() };
                Some(Self(PublicationContent::Container(Box::new(record), attempts)))
            }
        }
    }

    pub fn of_application(record: ApplicationRecord, secret: Secret) -> Self {
        Self(PublicationContent::Application(Box::new(record), secret, None, None))
    }

    /// The size of the job's spec in this publication. A spec can be far larger than all the rest.
    pub fn spec_bytes(&self) -> usize {
        match &self.0 {
            PublicationContent::Application(.., Some(job)) => job.spec.as_bytes().len(),
            _ => 0,
        }
    }

    pub fn of_container(record: ContainerRecord) -> Self {
        Self(PublicationContent::Container(Box::new(record), Vec::new()))
    }

    /// Returns the application whose shard receives this publication.
    pub fn application(&self) -> ApplicationId {
        match &self.0 {
            PublicationContent::Application(record, ..) => record.id,
            PublicationContent::Container(record, _) => record.id.application(),
        }
    }
}

fn attempt_and_successor(state: &State, container: &ContainerRecord) -> Vec<AttemptRecord> {
    let id = container.id.attempt;
    let master = state.application(id.application).and_then(|it| it.master.as_ref());
    let kept = master.iter().flat_map(|it| &it.attempts).skip_while(|it| it.id < id).take(2);
    let kept = Vec::from_iter(kept.map(|attempt| AttemptRecord::new(state, attempt)));
    if kept.first().is_some_and(|first| first.id == id) {
        return kept;
    }
    // While the shard was unavailable, so many attempts followed that the state dropped this one.
    // Reconstruct the attempt from its master container.
    vec![AttemptRecord {
        container: Some(container.id),
        node_url: Some(container.node_url.clone()),
        finished_at: container.finished_at,
        diagnostics: container.diagnostics.clone(),
        ..AttemptRecord::minimal(id, AttemptState::Failed, container.started_at)
    }]
}
