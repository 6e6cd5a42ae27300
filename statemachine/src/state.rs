//! The replicated state, and queries about the cluster, its queues and its applications.
//!
//! Queries about nodes, containers, services and the outbox are in the files of those types.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use heddle_api::agent::LogPosition;
use heddle_api::{
    ApplicationId, ClusterId, ContainerId, LabelName, NodeName, QueueName, Resources, Secret,
    ServiceId, Token, UserName,
};
use heddle_codec::{Format, stored};
use imbl::{OrdMap, OrdSet};

use crate::idempotency::Receipts;
use crate::indexes::Indexes;
use crate::outbox::Outbox;
use crate::tokens::Tokens;
use crate::{
    Application, Ask, AskId, Container, Idempotency, Load, MasterEvent, Node, Partition, QueueId,
    QueueTree, RemovedNode, Service, Time, Timer, Topology,
};

/// The replicated state of the control group.
///
/// The maps share structure, so a clone costs the same at any size, and later commands leave the
/// clone as it was. Readers and snapshots work on clones, and so never block `apply`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    pub(crate) metadata: ClusterMetadata,
    pub(crate) queues: Arc<QueueTree>,
    /// The labels that the admin has declared, and whether each is exclusive. Nodes may also have
    /// labels that were never declared.
    pub(crate) labels: OrdMap<LabelName, bool>,
    pub(crate) nodes: OrdMap<NodeName, Arc<Node>>,
    pub(crate) removed_nodes: OrdMap<NodeName, RemovedNode>,
    pub(crate) applications: OrdMap<ApplicationId, Arc<Application>>,
    /// The asks that masters and services have made, while their containers wait or run. An
    /// application's first ask is in its own record.
    pub(crate) asks: OrdMap<AskId, Arc<Ask>>,
    /// The events that masters have not acknowledged, by application and sequence number.
    pub(crate) master_events: OrdMap<(ApplicationId, u64), MasterEvent>,
    pub(crate) containers: OrdMap<ContainerId, Arc<Container>>,
    pub(crate) services: OrdMap<ServiceId, Arc<Service>>,
    /// The files of system services that the last scan could not use, each with the reason.
    pub(crate) bad_service_files: Arc<BTreeMap<String, String>>,
    /// Application ids that have been reserved and not yet used in a submission.
    pub(crate) reserved_ids: OrdSet<ApplicationId>,
    pub(crate) receipts: Receipts,
    pub(crate) tokens: Tokens,
    pub(crate) outbox: Outbox,
    pub(crate) indexes: Indexes,
}

/// The cluster-wide values of the state, as opposed to its collections of records.
#[stored]
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClusterMetadata {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) epoch: u32,
    /// Set once the cluster has been rebuilt: the time of the last rebuild, which is the prefix of
    /// application ids since then, and the log index at which the epoch began.
    pub(crate) rebuilt: Option<(ClusterId, u64)>,
    pub(crate) secret: Secret,
    /// The sequence number of the last application id.
    pub(crate) last_application_sequence: u64,
    /// The log index of the last command that was applied.
    pub(crate) index: u64,
    pub(crate) now: Time,
    pub(crate) config_revision: u64,
    pub(crate) retention: Retention,
    pub(crate) counters: ClusterCounters,
    pub(crate) topology: Arc<Topology>,
    /// For each shard, the sequence number of the first outbox event that the shard may not have
    /// stored.
    pub(crate) shard_cursors: Arc<[u64]>,
    /// True if work is paused, because the outbox is over its limit or the servers' disks are full.
    pub(crate) paused: bool,
    /// When the state was last restored from a backup. No token from before then is valid.
    #[since(2)]
    pub(crate) restored_at: Option<Time>,
}

/// How many ended applications and containers the state keeps, and the limit of the outbox.
#[stored]
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Retention {
    pub applications: usize,
    pub containers: usize,
    /// How many events may wait in the outbox before work is paused.
    pub events: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { applications: 10_000, containers: 200_000, events: 1_000_000 }
    }
}

/// Counts since the cluster was founded.
#[stored]
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ClusterCounters {
    pub submitted: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// The failed applications whose state is `FAILED`. The rest finished with a failed final
    /// status.
    pub in_failed_state: u64,
    pub killed: u64,
    pub containers_started: u64,
    pub containers_preempted: u64,
    #[since(2)]
    pub gang_restarts: u64,
}

impl State {
    /// The position of this state in the cluster's log. `None` until the cluster has been founded.
    pub fn stamp(&self) -> Option<LogPosition> {
        let ClusterMetadata { cluster, epoch, index, .. } = self.metadata;
        Some(LogPosition { cluster: cluster?, epoch, index })
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.metadata.cluster
    }

    pub fn epoch(&self) -> u32 {
        self.metadata.epoch
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.metadata.topology
    }

    /// The stored format in force. Every server supports it, and the state holds nothing that needs
    /// a later format.
    pub fn format(&self) -> Format {
        self.metadata.topology.format
    }

    /// The time of the last command.
    pub fn now(&self) -> Time {
        self.metadata.now
    }

    pub fn counters(&self) -> ClusterCounters {
        self.metadata.counters
    }

    pub fn load(&self) -> &Load {
        &self.indexes.cluster_load
    }

    /// How many applications are on hold and have not ended.
    pub fn applications_on_hold(&self) -> u64 {
        self.indexes.applications_on_hold
    }

    pub fn queues(&self) -> &QueueTree {
        &self.queues
    }

    /// The log index at which the queue configuration last changed.
    pub fn config_revision(&self) -> u64 {
        self.metadata.config_revision
    }

    /// # Panics
    /// If the application has ended, and its queue is gone.
    pub fn leaf_of(&self, application: &Application) -> QueueId {
        self.queues.get(application.queue.as_str()).expect("a queue stays while it is in use")
    }

    /// The load of the queue, including all the queues below it.
    pub fn queue_load(&self, name: &QueueName) -> Load {
        match name.as_str() {
            "root" => self.load().clone(),
            _ => self.indexes.queue_loads.get(name).cloned().unwrap_or_default(),
        }
    }

    pub fn user_loads(&self, leaf: &QueueName) -> impl Iterator<Item = (&UserName, &Load)> {
        self.indexes.user_loads.get(leaf).into_iter().flatten()
    }

    /// The first queue, from `leaf` upwards, that would exceed its maximum in `partition` if it
    /// also used `more` there. When an application moves, `from` is its current leaf. The ancestors
    /// of `from` are skipped, since they already count those resources.
    pub fn queue_over_maximum(
        &self,
        leaf: QueueId,
        partition: &Partition,
        more: &Resources,
        from: Option<QueueId>,
    ) -> Option<QueueId> {
        self.queues.path_not_shared_with(leaf, from).find(|&id| {
            let maximum = self.maximum_in(id, partition);
            maximum.is_some_and(|it| !it.covers(&self.used_in(id, partition).plus(more)))
        })
    }

    /// The applications in `ids`, in order of submission.
    pub fn applications(
        &self,
        ids: impl RangeBounds<ApplicationId>,
    ) -> impl DoubleEndedIterator<Item = &Application> {
        self.applications.range(ids).map(|(_, application)| &**application)
    }

    pub fn application(&self, id: ApplicationId) -> Option<&Application> {
        self.applications.get(&id).map(|application| &**application)
    }

    /// The id that was issued last, whose sequence is 0 if none was. `None` until the cluster is
    /// founded.
    pub fn last_application_id(&self) -> Option<ApplicationId> {
        let cluster = self.metadata.rebuilt.map(|(at, _)| at).or(self.metadata.cluster)?;
        Some(ApplicationId { cluster, sequence: self.metadata.last_application_sequence })
    }

    /// The application that an earlier request with the same idempotency key has submitted.
    pub fn earlier_submission(&self, request: &Idempotency, now: Time) -> Option<ApplicationId> {
        self.receipts.find(request, now).ok()??
    }

    /// True if `id` has been reserved, and may still be submitted.
    pub fn is_reserved(&self, id: ApplicationId) -> bool {
        self.reserved_ids.contains(&id)
    }

    /// True if some applications may be missing from the state, and exist only in the timeline's
    /// history.
    pub fn has_evicted_applications(&self) -> bool {
        self.metadata.epoch > 0 || self.metadata.counters.submitted > self.applications.len() as u64
    }

    /// True if the state has an application for every id issued from `first` up to, but not
    /// including, `end`.
    pub fn has_every_application(&self, first: ApplicationId, end: Option<ApplicationId>) -> bool {
        let issued =
            ApplicationId { sequence: self.metadata.last_application_sequence + 1, ..first };
        let end = end.map_or(issued, |end| end.min(issued)).max(first);
        self.metadata.rebuilt.is_none_or(|(at, _)| first.cluster == at && end.cluster == at)
            && self.applications(first..end).count() as u64 == end.sequence - first.sequence
    }

    pub fn ask(&self, id: AskId) -> Option<&Ask> {
        match id.is_first() {
            true => self.application(id.application).map(|application| &application.ask),
            false => self.asks.get(&id).map(|ask| &**ask),
        }
    }

    /// The asks of `application`, in the order in which they were made.
    pub fn asks_of<'a>(&'a self, application: &'a Application) -> impl Iterator<Item = &'a Ask> {
        let first = application.ask.id;
        let later = self.asks.range(first..=AskId { number: u64::MAX, ..first });
        std::iter::once(&application.ask).chain(later.map(|(_, ask)| &**ask))
    }

    pub fn application_of(&self, ask: &Ask) -> &Application {
        &self.applications[&ask.id.application]
    }

    /// The events for an application's master from `cursor` on, each with the cursor that follows
    /// it.
    pub fn master_events(
        &self,
        id: ApplicationId,
        cursor: u64,
    ) -> impl Iterator<Item = (u64, &MasterEvent)> {
        self.master_events
            .range((id, cursor)..=(id, u64::MAX))
            .map(|(&(_, number), news)| (number + 1, news))
    }

    pub fn application_secret(&self, id: ApplicationId) -> Secret {
        self.metadata.secret.derive_for_application(id)
    }

    pub fn master_token(&self, id: ContainerId) -> Token {
        self.application_secret(id.application())
            .token(id)
            .with_seal(Some(self.metadata.secret.seal(id)))
    }

    pub fn has_valid_seal(&self, token: &Token) -> bool {
        self.metadata.secret.verify_seal(token)
    }

    pub fn asks_with_reservations(&self) -> impl Iterator<Item = &Ask> {
        self.indexes.asks_with_reservations.iter().map(|&id| self.ask(id).expect("it is indexed"))
    }

    pub fn asks_with_reservations_under(&self, queue: QueueId) -> impl Iterator<Item = &Ask> {
        self.asks_with_reservations().filter(move |it| {
            self.queues.path(self.leaf_of(self.application_of(it))).any(|id| id == queue)
        })
    }

    /// The number of tasks with reservations in `queue` and below, and the resources reserved for
    /// them.
    pub fn reserved_under(&self, queue: QueueId) -> (u64, Resources) {
        self.asks_with_reservations_under(queue).fold(
            Default::default(),
            |(count, reserved): (u64, Resources), it| {
                let tasks =
                    it.reservation.as_ref().map_or(0, |reservation| reservation.tasks().into());
                (count + tasks, reserved.plus(&it.reserved()))
            },
        )
    }

    /// The applications with `tag` that have not ended.
    pub fn applications_tagged(&self, tag: &str) -> impl Iterator<Item = ApplicationId> {
        let range = (tag.to_owned(), ApplicationId::MIN)..=(tag.to_owned(), ApplicationId::MAX);
        self.indexes.applications_by_tag.range(range).map(|&(_, id)| id)
    }

    pub(crate) fn dependents(&self, id: ApplicationId) -> impl Iterator<Item = ApplicationId> {
        self.indexes
            .dependents
            .range((id, ApplicationId::MIN)..=(id, ApplicationId::MAX))
            .map(|&(_, id)| id)
    }

    /// The pending timers with their deadlines, earliest first.
    pub fn deadlines(&self) -> impl Iterator<Item = &(Time, Timer)> {
        self.indexes.deadlines.iter()
    }
}
