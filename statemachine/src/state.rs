//! The replicated state, and the questions that it answers.

use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use heddle_api::agent::Stamp;
use heddle_api::{ApplicationId, ClusterId, ContainerId, NodeName, QueueName, Resources};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::idempotency::Receipts;
use crate::indexes::Indexes;
use crate::outbox::Outbox;
use crate::{Application, Container, Event, Load, Node, NodeTotals, Queue, Time};

/// Its maps share structure, so a clone costs the same at any size, and later commands leave the
/// clone as it was. That is how readers and snapshots stay out of `apply`'s way.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    pub(crate) ledger: Ledger,
    pub(crate) queues: OrdMap<QueueName, Queue>,
    pub(crate) nodes: OrdMap<NodeName, Arc<Node>>,
    pub(crate) applications: OrdMap<ApplicationId, Arc<Application>>,
    pub(crate) containers: OrdMap<ContainerId, Arc<Container>>,
    pub(crate) receipts: Receipts,
    pub(crate) outbox: Outbox,
    pub(crate) indexes: Indexes,
}

/// The state's single values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) epoch: u32,
    /// Of the last command.
    pub(crate) index: u64,
    pub(crate) now: Time,
    pub(crate) retention: Retention,
    pub(crate) tally: Tally,
}

/// How many records are kept after their end.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub applications: usize,
    pub containers: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { applications: 10_000, containers: 200_000 }
    }
}

/// Counts since the cluster was founded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub submitted: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    pub containers_started: u64,
}

impl State {
    /// Where this state stands in its cluster's history, once there is a cluster.
    pub fn stamp(&self) -> Option<Stamp> {
        let Ledger { cluster, epoch, index, .. } = self.ledger;
        Some(Stamp { cluster: cluster?, epoch, index })
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.ledger.cluster
    }

    /// The time of the last command.
    pub fn now(&self) -> Time {
        self.ledger.now
    }

    pub fn tally(&self) -> Tally {
        self.ledger.tally
    }

    pub fn load(&self) -> &Load {
        &self.indexes.cluster_load
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.values()
    }

    pub fn queue(&self, name: &QueueName) -> Option<&Queue> {
        self.queues.get(name)
    }

    pub fn queue_load(&self, name: &QueueName) -> Load {
        self.indexes.queue_loads.get(name).cloned().unwrap_or_default()
    }

    pub fn nodes(&self, names: impl RangeBounds<NodeName>) -> impl Iterator<Item = &Node> {
        self.nodes.range(names).map(|(_, node)| &**node)
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name).map(|node| &**node)
    }

    pub fn node_totals(&self) -> &NodeTotals {
        &self.indexes.nodes
    }

    pub fn used_on(&self, node: &NodeName) -> Resources {
        self.indexes.tenants.get(node).map(|tenants| tenants.used.clone()).unwrap_or_default()
    }

    pub fn container_count_on(&self, node: &NodeName) -> usize {
        self.indexes.tenants.get(node).map_or(0, |tenants| tenants.containers.len())
    }

    /// What new containers may take on `node`. The scheduler and `apply` both go by this.
    pub fn room_on(&self, node: &Node) -> Resources {
        if node.is_running() {
            node.agent.capacity.saturating_sub(&self.used_on(&node.agent.name))
        } else {
            Resources::default()
        }
    }

    /// In order of submission.
    pub fn applications(
        &self,
        ids: impl RangeBounds<ApplicationId>,
    ) -> impl DoubleEndedIterator<Item = &Application> {
        self.applications.range(ids).map(|(_, application)| &**application)
    }

    pub fn application(&self, id: ApplicationId) -> Option<&Application> {
        self.applications.get(&id).map(|application| &**application)
    }

    /// Both running and ended, by application and then in order of placement.
    pub fn containers(
        &self,
        ids: impl RangeBounds<ContainerId>,
    ) -> impl Iterator<Item = &Container> {
        self.containers.range(ids).map(|(_, container)| &**container)
    }

    pub fn running_containers(
        &self,
        ids: impl RangeBounds<ContainerId>,
    ) -> impl Iterator<Item = &Container> {
        self.indexes.running.range(ids).map(|id| &*self.containers[id])
    }

    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.containers.get(&id).map(|container| &**container)
    }

    /// When applications are due to be killed, the earliest first.
    pub fn deadlines(&self) -> impl Iterator<Item = (Time, ApplicationId)> {
        self.indexes.deadlines.iter().copied()
    }

    /// The sequence numbers of the events in the outbox.
    pub fn unpublished(&self) -> Range<u64> {
        self.outbox.published..self.outbox.end()
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.outbox.events.iter()
    }
}
