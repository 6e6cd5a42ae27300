//! Everything that can be worked out from the records, kept ready so that nothing has to scan.
//!
//! Each record is entered whole and withdrawn whole, so a change is a withdrawal and an entry, and
//! restoring a snapshot is only entries. `audit.rs` recounts all of it the slow way.

use std::collections::BTreeSet;

use heddle_api::{ApplicationId, ContainerId, NodeName, NodeState, QueueName, Resources, UserName};
use imbl::{OrdMap, OrdSet};

use crate::{Application, Container, Node, Time};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Indexes {
    pub nodes: NodeTotals,
    /// Only nodes with containers.
    pub tenants: OrdMap<NodeName, Tenants>,
    pub running: OrdSet<ContainerId>,
    pub cluster_load: Load,
    /// From here to `holders`, only applications that have not ended count.
    pub queue_loads: OrdMap<QueueName, Load>,
    /// By leaf.
    pub user_loads: OrdMap<QueueName, OrdMap<UserName, Load>>,
    pub user_totals: OrdMap<UserName, Load>,
    pub tagged: OrdSet<(String, ApplicationId)>,
    /// What is waited for, and by whom.
    pub dependents: OrdSet<(ApplicationId, ApplicationId)>,
    pub holders: OrdSet<ApplicationId>,
    pub deadlines: OrdSet<(Time, ApplicationId)>,
    /// By the outbox event of their end, so the oldest come first.
    pub ended_applications: OrdSet<(u64, ApplicationId)>,
    pub ended_containers: OrdSet<(u64, ContainerId)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeTotals {
    pub running: u64,
    pub unhealthy: u64,
    pub lost: u64,
    pub shut_down: u64,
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
    /// Those that are ready to start.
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

    /// The memory and vcores that are waited for.
    pub fn demand(&self) -> Resources {
        let narrow = |wide: u128| wide.min(i64::MAX as u128) as u64;
        Resources::new(narrow(self.waiting_memory_mb), narrow(self.waiting_vcores))
    }

    fn of(application: &Application) -> Self {
        let (job, started) = (&application.job, application.started_at.is_some());
        let (waiting, task) = (u128::from(application.ready_tasks()), &job.spec.resources);
        Self {
            applications_accepted: (!started).into(),
            applications_running: started.into(),
            containers_running: job.running().into(),
            containers_waiting: application.ready_tasks().into(),
            used: application.used(),
            waiting_memory_mb: waiting * u128::from(task.memory_mb),
            waiting_vcores: waiting * u128::from(task.vcores),
        }
    }

    /// A total is kept only while it has applications.
    fn count_in<K: Ord + Clone>(&self, totals: &mut OrdMap<K, Self>, key: K, sign: Sign) {
        let total = totals.entry(key.clone()).or_default();
        total.count(sign, self);
        if total.applications() == 0 {
            totals.remove(&key);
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
        let totals = &mut self.nodes;
        match node.state {
            NodeState::Running => {
                sign.count(&mut totals.running, 1);
                sign.count(&mut totals.capacity, &node.agent.capacity);
            }
            NodeState::Unhealthy => sign.count(&mut totals.unhealthy, 1),
            NodeState::Shutdown => sign.count(&mut totals.shut_down, 1),
            _ => sign.count(&mut totals.lost, 1),
        }
    }

    pub fn application(&mut self, sign: Sign, application: &Application) {
        if let Some(outcome) = &application.outcome {
            return sign.list(&mut self.ended_applications, (outcome.event, application.id));
        }
        if let Some(deadline) = application.deadline() {
            sign.list(&mut self.deadlines, (deadline, application.id));
        }
        let Application { id, queue, user, .. } = application;
        if application.hold.is_some() {
            sign.list(&mut self.holders, *id);
        }
        for tag in BTreeSet::from_iter(&application.tags) {
            sign.list(&mut self.tagged, (tag.clone(), *id));
        }
        for &prerequisite in &application.after {
            sign.list(&mut self.dependents, (prerequisite, *id));
        }

        let load = Load::of(application);
        self.cluster_load.count(sign, &load);
        load.count_in(&mut self.queue_loads, queue.clone(), sign);
        for parent in queue.lineage().skip(1) {
            let known = self.queue_loads.get_key_value(parent).map(|(name, _)| name.clone());
            let parent =
                known.unwrap_or_else(|| parent.parse().expect("it is the start of a name"));
            load.count_in(&mut self.queue_loads, parent, sign);
        }
        load.count_in(&mut self.user_totals, user.clone(), sign);
        let users = self.user_loads.entry(queue.clone()).or_default();
        load.count_in(users, user.clone(), sign);
        if users.is_empty() {
            self.user_loads.remove(queue);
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
