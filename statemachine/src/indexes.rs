//! Indexes and totals that are derived from the records, kept up to date so that no query has to
//! scan.
//!
//! A record is always added to the indexes whole and removed whole. A change is therefore a removal
//! followed by an addition, and restoring a snapshot needs only additions. `audit.rs` recomputes
//! every index from scratch to check it.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::str::FromStr;

use heddle_api::{
    ApplicationId, ContainerId, Invalid, NodeName, NodeState, QueueName, Resources, UserName,
};
use imbl::{OrdMap, OrdSet};

use crate::capacity::without_disk;
use crate::load::IndexUpdate;
use crate::partition::PartitionIndexes;
use crate::{
    Application, Ask, AskId, Container, ContainerRole, Load, Node, RemovedNode, ServiceIndexes,
    Time, Timer,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Indexes {
    pub nodes: NodeTotals,
    /// Nodes whose agents are present and that may have containers, but that accept no new ones.
    pub unschedulable_nodes: OrdSet<NodeName>,
    /// Nodes whose agents are absent, ordered by `Node::departed_at`.
    pub departed_nodes: OrdSet<(Time, NodeName)>,
    /// All nodes, ordered by `Node::state_index`.
    pub nodes_by_state_change: OrdSet<(u64, NodeName)>,
    /// The number of running nodes of each size. Disks are left out, since nearly every node's differs.
    pub node_sizes: OrdMap<Resources, u64>,
    /// The running containers of each node. A node without containers has no entry.
    pub containers_by_node: OrdMap<NodeName, NodeContainers>,
    pub running_containers: OrdSet<ContainerId>,
    /// The containers of service instances that are placed and have not been launched.
    pub unlaunched_instances: OrdSet<ContainerId>,
    pub cluster_load: Load,
    /// The load of each queue, including the queues below it. This index and the following ones,
    /// down to `asks_with_reservations`, count only applications that have not ended.
    pub queue_loads: OrdMap<QueueName, Load>,
    /// The load of each user in each leaf queue.
    pub user_loads: OrdMap<QueueName, OrdMap<UserName, Load>>,
    pub user_totals: OrdMap<UserName, Load>,
    /// For each user, the bytes of commands, environments, files and node lists in their asks and schedules.
    pub pending_bytes_by_user: OrdMap<UserName, u64>,
    pub applications_by_tag: OrdSet<(String, ApplicationId)>,
    /// Pairs of a prerequisite application and an application that waits for it.
    pub dependents: OrdSet<(ApplicationId, ApplicationId)>,
    pub asks_with_reservations: OrdSet<AskId>,
    /// The applications that a restore has held.
    pub held_applications: OrdSet<ApplicationId>,
    pub applications_on_hold: u64,
    pub deadlines: OrdSet<(Time, Timer)>,
    pub schedules_by_user: OrdMap<UserName, u64>,
    /// For each id under which a schedule's inputs are held, how many schedules and runs need them.
    pub inputs_holders: OrdMap<ApplicationId, u64>,
    pub notices_by_user: OrdMap<UserName, u64>,
    pub services: ServiceIndexes,
    pub partitions: PartitionIndexes,
    /// Ended applications, keyed by the outbox event of their end so that the oldest come first.
    /// `ended_containers` is keyed the same way.
    pub ended_applications: OrdSet<(u64, ApplicationId)>,
    pub ended_containers: OrdSet<(u64, ContainerId)>,
    /// How many of the `ended_containers` ran on each node. A node with none has no entry.
    pub ended_count_by_node: OrdMap<NodeName, u64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeTotals {
    /// The number of nodes in each state, in the order of [`NodeState::ALL`].
    pub(crate) by_state: [u64; NodeState::ALL.len()],
    /// The number of nodes that are neither lost nor shut down.
    pub present: u64,
    /// The total capacity of the running nodes.
    pub capacity: Resources,
}

impl NodeTotals {
    pub fn count(&self, state: NodeState) -> u64 {
        self.by_state[state as usize]
    }

    pub fn running(&self) -> u64 {
        self.count(NodeState::Running)
    }

    pub fn all(&self) -> u64 {
        self.by_state.iter().sum()
    }
}

/// The containers that run on one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct NodeContainers {
    pub used: Resources,
    /// The containers, keyed by the log index of their latest order, so that the changes since an
    /// agent's last poll are a range.
    pub containers: OrdSet<(u64, ContainerId)>,
}

impl IndexUpdate {
    pub fn apply_to_set<T: Ord + Clone>(self, set: &mut OrdSet<T>, item: T) {
        let changed = match self {
            Self::Add => set.insert(item).is_none(),
            Self::Remove => set.remove(&item).is_some(),
        };
        assert!(changed, "an index is out of step with its records");
    }
}

impl Indexes {
    pub fn update_node(&mut self, sign: IndexUpdate, node: &Node) {
        let totals = &mut self.nodes;
        sign.apply_to_total(&mut totals.by_state[node.state as usize], 1);
        sign.apply_to_total(&mut totals.present, u64::from(node.is_present()));
        if node.is_running() {
            sign.apply_to_total(&mut totals.capacity, &node.agent.capacity);
            update_count(&mut self.node_sizes, sign, &without_disk(&node.agent.capacity), 1);
        } else if node.is_present() {
            sign.apply_to_set(&mut self.unschedulable_nodes, node.agent.name.clone());
        }
        sign.apply_to_set(
            &mut self.nodes_by_state_change,
            (node.state_index, node.agent.name.clone()),
        );
        if let Some(deadline) = node.drain.and_then(|drain| drain.deadline) {
            sign.apply_to_set(
                &mut self.deadlines,
                (deadline, Timer::DrainDeadline(node.agent.name.clone())),
            );
        }
        if let Some(at) = node.departed_at() {
            sign.apply_to_set(&mut self.departed_nodes, (at, node.agent.name.clone()));
        }
    }

    pub fn update_removed_node(&mut self, sign: IndexUpdate, removed: &RemovedNode) {
        if let Some(refused) = removed.refused {
            sign.apply_to_set(
                &mut self.deadlines,
                (refused.until, Timer::RefusalEnd(removed.name.clone())),
            );
        }
    }

    pub fn update_application(&mut self, sign: IndexUpdate, application: &Application) {
        let &Application { id, started_at, .. } = application;
        if let Some(outcome) = &application.outcome {
            return sign.apply_to_set(&mut self.ended_applications, (outcome.event_sequence, id));
        }
        if let Some(deadline) = application.deadline() {
            sign.apply_to_set(&mut self.deadlines, (deadline, Timer::Timeout(id)));
        }
        if let Some(at) = application.requeue_at {
            sign.apply_to_set(&mut self.deadlines, (at, Timer::Requeue(id)));
        }
        if let Some(holder) = application.scheduled.as_ref().and_then(|run| run.inputs_holder) {
            update_count(&mut self.inputs_holders, sign, &holder, 1);
        }
        if application.is_held && application.is_active() {
            sign.apply_to_set(&mut self.held_applications, id);
        }
        sign.apply_to_total(&mut self.applications_on_hold, u64::from(application.is_on_hold));
        for tag in BTreeSet::from_iter(&application.tags) {
            sign.apply_to_set(&mut self.applications_by_tag, (tag.clone(), id));
        }
        for &prerequisite in &application.prerequisites {
            sign.apply_to_set(&mut self.dependents, (prerequisite, id));
        }
        let load = Load {
            applications_accepted: started_at.is_none().into(),
            applications_running: started_at.is_some().into(),
            ..application.load.clone()
        };
        self.change_loads(application, |total| total.update(sign, &load));
    }

    /// Adds or removes the size of `ask` in its user's total. The total covers the first ask of
    /// each application that has its whole spec, and each open ask of a master.
    pub fn update_pending_bytes(&mut self, sign: IndexUpdate, user: &UserName, ask: &Ask) {
        update_count(&mut self.pending_bytes_by_user, sign, user, ask.spec.bytes());
    }

    /// Changes each total that `application` counts in.
    pub fn change_loads(&mut self, application: &Application, change: impl Fn(&mut Load)) {
        let Application { queue, user, .. } = application;
        change(&mut self.cluster_load);
        for name in queue.self_and_ancestors() {
            change_total(&mut self.queue_loads, name, &change);
        }
        change_total(&mut self.user_totals, user.as_str(), &change);
        let users = self.user_loads.entry(queue.clone()).or_default();
        change_total(users, user.as_str(), &change);
        if users.is_empty() {
            self.user_loads.remove(queue);
        }
    }

    pub fn update_container(&mut self, sign: IndexUpdate, container: &Container) {
        if let Some(end) = &container.end {
            update_count(&mut self.ended_count_by_node, sign, &container.node, 1);
            return sign
                .apply_to_set(&mut self.ended_containers, (end.event_sequence, container.id));
        }
        sign.apply_to_set(&mut self.running_containers, container.id);
        if container.role == ContainerRole::Instance && container.launched_index.is_none() {
            sign.apply_to_set(&mut self.unlaunched_instances, container.id);
        }
        let on_node = self.containers_by_node.entry(container.node.clone()).or_default();
        sign.apply_to_total(&mut on_node.used, &container.resources);
        sign.apply_to_set(&mut on_node.containers, (container.order_index(), container.id));
        if on_node.containers.is_empty() {
            self.containers_by_node.remove(&container.node);
        }
    }
}

/// Adds `amount` to the count for `key`, or subtracts it. A key whose count reaches zero is
/// removed.
pub(crate) fn update_count<K: Ord + Clone>(
    counts: &mut OrdMap<K, u64>,
    sign: IndexUpdate,
    key: &K,
    amount: u64,
) {
    let count = counts.entry(key.clone()).or_default();
    sign.apply_to_total(count, amount);
    if *count == 0 {
        counts.remove(key);
    }
}

/// Applies `change` to the total for `name`. A total that is left without applications is removed.
fn change_total<K>(totals: &mut OrdMap<K, Load>, name: &str, change: impl Fn(&mut Load))
where
    K: Ord + Clone + Borrow<str> + FromStr<Err = Invalid>,
{
    let total = match totals.get_mut(name) {
        Some(total) => total,
        None => totals.entry(name.parse().expect("it is a name, or the start of one")).or_default(),
    };
    change(total);
    if total.applications() == 0 {
        totals.remove(name);
    }
}
