//! Everything that can be worked out from the records, kept ready so that nothing has to scan.
//!
//! Each record is entered whole and withdrawn whole, so a change is a withdrawal and an entry, and
//! restoring a snapshot is only entries. `audit.rs` recounts all of it the slow way.

use heddle_api::{ApplicationId, ContainerId, NodeName, QueueName, Resources};
use imbl::{OrdMap, OrdSet};

use crate::{Application, Container, Node, Time};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Indexes {
    pub nodes: NodeTotals,
    /// Only nodes with containers.
    pub tenants: OrdMap<NodeName, Tenants>,
    pub running: OrdSet<ContainerId>,
    pub cluster_load: Load,
    /// Only queues with applications that have not ended.
    pub queue_loads: OrdMap<QueueName, Load>,
    pub deadlines: OrdSet<(Time, ApplicationId)>,
    /// By the outbox event of their end, so the oldest come first.
    pub ended_applications: OrdSet<(u64, ApplicationId)>,
    pub ended_containers: OrdSet<(u64, ContainerId)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeTotals {
    pub running: u64,
    pub lost: u64,
    /// Of the running nodes.
    pub capacity: Resources,
}

/// The containers that run on one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tenants {
    pub used: Resources,
    /// By the log index of their last order, so that news for the agent is a range.
    pub containers: OrdSet<(u64, ContainerId)>,
}

/// What a set of applications holds and wants.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Load {
    pub applications_accepted: u64,
    pub applications_running: u64,
    pub containers_running: u64,
    pub containers_waiting: u64,
    pub used: Resources,
    /// Wider than [`Resources`], because many very large jobs may wait at once.
    pub waiting_memory_mb: u128,
    pub waiting_vcores: u128,
}

impl Load {
    pub fn applications(&self) -> u64 {
        self.applications_accepted + self.applications_running
    }

    fn of(application: &Application) -> Self {
        let (job, started) = (&application.job, application.started_at.is_some());
        let (waiting, task) = (u128::from(job.waiting()), &job.spec.resources);
        Self {
            applications_accepted: (!started).into(),
            applications_running: started.into(),
            containers_running: job.running().into(),
            containers_waiting: job.waiting().into(),
            used: application.used(),
            waiting_memory_mb: waiting * u128::from(task.memory_mb),
            waiting_vcores: waiting * u128::from(task.vcores),
        }
    }

    fn count(&mut self, sign: Sign, other: &Self) {
        sign.count(&mut self.applications_accepted, other.applications_accepted);
        sign.count(&mut self.applications_running, other.applications_running);
        sign.count(&mut self.containers_running, other.containers_running);
        sign.count(&mut self.containers_waiting, other.containers_waiting);
        sign.count(&mut self.used, &other.used);
        sign.count(&mut self.waiting_memory_mb, other.waiting_memory_mb);
        sign.count(&mut self.waiting_vcores, other.waiting_vcores);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Sign {
    Enter,
    Withdraw,
}

impl Sign {
    fn count<A, T: std::ops::AddAssign<A> + std::ops::SubAssign<A>>(self, total: &mut T, by: A) {
        match self {
            Self::Enter => *total += by,
            Self::Withdraw => *total -= by,
        }
    }

    fn list<T: Ord + Clone>(self, set: &mut OrdSet<T>, item: T) {
        let changed = match self {
            Self::Enter => set.insert(item).is_none(),
            Self::Withdraw => set.remove(&item).is_some(),
        };
        assert!(changed, "an index is out of step with its records");
    }
}

impl Indexes {
    pub fn node(&mut self, sign: Sign, node: &Node) {
        if node.is_running() {
            sign.count(&mut self.nodes.running, 1);
            sign.count(&mut self.nodes.capacity, &node.agent.capacity);
        } else {
            sign.count(&mut self.nodes.lost, 1);
        }
    }

    pub fn application(&mut self, sign: Sign, application: &Application) {
        if let Some(outcome) = &application.outcome {
            return sign.list(&mut self.ended_applications, (outcome.event, application.id));
        }
        if let Some(deadline) = application.deadline() {
            sign.list(&mut self.deadlines, (deadline, application.id));
        }
        let load = Load::of(application);
        self.cluster_load.count(sign, &load);
        let queue = self.queue_loads.entry(application.queue.clone()).or_default();
        queue.count(sign, &load);
        if queue.applications() == 0 {
            self.queue_loads.remove(&application.queue);
        }
    }

    pub fn container(&mut self, sign: Sign, container: &Container) {
        if let Some(end) = &container.end {
            return sign.list(&mut self.ended_containers, (end.event, container.id));
        }
        sign.list(&mut self.running, container.id);
        let tenants = self.tenants.entry(container.node.clone()).or_default();
        sign.count(&mut tenants.used, &container.resources);
        sign.list(&mut tenants.containers, (container.order_index(), container.id));
        if tenants.containers.is_empty() {
            self.tenants.remove(&container.node);
        }
    }
}
