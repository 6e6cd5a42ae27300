//! Finds the nodes for an ask's next task, or for its whole gang.

use std::collections::BTreeSet;

use super::asks::AskViewId;
use super::classes::Blocker;
use super::nodes::{NodeId, NodeView, PoolId};
use super::partitions::PartitionId;
use super::{Scheduler, SchedulingRound};
use crate::{AffinityChecker, LocalityCounts, Node, Time};

/// The reserved nodes, each with the number of tasks reserved on it.
type ReservedNodes = Vec<(NodeId, u32)>;

impl Scheduler {
    /// Takes capacity for all the tasks that have to start at once, or for none. The nodes of the
    /// `closed` partitions are left out.
    pub(super) fn take_capacity(
        &mut self,
        id: AskViewId,
        closed: &[PartitionId],
        round: &mut SchedulingRound<'_>,
    ) -> Result<Vec<NodeId>, Blocker> {
        let ((_, pool), ask) = (self.pools(id), &self.asks[id]);
        let count = ask.tasks.batch_size as usize;
        let reserved = ask.reservation.iter().flat_map(|reservation| &reservation.nodes);
        let mut reserved: ReservedNodes =
            reserved.map(|(name, &tasks)| (self.nodes.id(name), tasks)).collect();
        reserved.retain(|(node, _)| self.nodes[*node].pools.contains(&pool));
        if count > 1
            && reserved.is_empty()
            && !self.nodes.pool(pool).has_total_available(&ask.batch_resources())
        {
            return Err(Blocker::Capacity(pool));
        }

        let checker = self.affinity_checker(id, round);
        if checker.lacks_targets() {
            // No freed capacity would help.
            return Err(Blocker::Nodes);
        }

        // Lift the ask's own reservation during the search, so that this capacity is available to
        // it.
        let own = Vec::from_iter(
            reserved.iter().map(|&(node, tasks)| (node, ask.task.times(tasks.into()))),
        );
        own.iter()
            .for_each(|(node, amount)| _ = self.nodes.change(*node, |it| it.reserved -= amount));
        let taken = match count > 1 && checker.colocation_scope().is_some() {
            true => self.take_colocated(id, reserved, checker, round),
            false => self.take_one_by_one(id, reserved, closed, checker, round),
        };
        own.iter()
            .for_each(|(node, amount)| _ = self.nodes.change(*node, |it| it.reserved += amount));

        if taken.len() < count {
            let task = &self.asks[id].task;
            taken.into_iter().for_each(|node| _ = self.nodes.change(node, |it| it.free += task));
            return Err(Blocker::Capacity(pool));
        }
        Ok(taken)
    }

    /// Takes capacity for as many tasks as possible: on reserved nodes, then on nodes and racks whose
    /// counts are not yet met, then on other preferred nodes, then anywhere.
    fn take_one_by_one<'a>(
        &mut self,
        id: AskViewId,
        reserved: ReservedNodes,
        closed: &[PartitionId],
        mut checker: AffinityChecker<'a>,
        round: &SchedulingRound<'a>,
    ) -> Vec<NodeId> {
        let ((preferred, pool), ask) = (self.pools(id), &self.asks[id]);
        let mut reserved = reserved
            .into_iter()
            .flat_map(|(node, tasks)| std::iter::repeat_n(node, tasks as usize));
        let mut taken = Vec::new();
        while taken.len() < ask.tasks.batch_size as usize {
            let (nodes, task) = (&self.nodes, &ask.task);
            let allows =
                |node: &NodeView| !closed.contains(&node.partition) && checker.allows(&node.record);
            let reserved_fit = reserved.find(|&node| {
                task.fits_in(&self.free_for_holder(id, node)) && allows(&nodes[node])
            });
            let find = |pool| nodes.find(pool, task, ask.strategy, allows);
            let LocalityCounts { nodes: counted_nodes, racks: counted_racks } = &ask.locality;
            let find_counted = || {
                let find_where = |is_counted: &dyn Fn(&Node) -> bool| {
                    nodes.find(preferred.unwrap_or(pool), task, ask.strategy, |node| {
                        is_counted(&node.record) && allows(node)
                    })
                };
                find_where(&|node| counted_nodes.contains_key(&node.agent.name))
                    .or_else(|| find_where(&|node| counted_racks.contains_key(&node.agent.rack)))
            };
            let Some(node) = reserved_fit
                .or_else(|| (!ask.locality.is_empty()).then(find_counted).flatten())
                .or_else(|| preferred.and_then(find))
                .or_else(|| find(pool))
            else {
                break;
            };
            self.nodes.change(node, |it| it.free -= task);
            if !ask.is_unconstrained {
                checker.add_own_task(self.node_record(node, round));
            }
            taken.push(node);
        }
        taken
    }

    /// Takes capacity for a whole gang whose first task would tie the rest to one node or rack.
    /// Choosing task by task might pick a node or rack that is too small.
    fn take_colocated<'a>(
        &mut self,
        id: AskViewId,
        reserved: ReservedNodes,
        checker: AffinityChecker<'a>,
        round: &SchedulingRound<'a>,
    ) -> Vec<NodeId> {
        let ((preferred, pool), ask, nodes) = (self.pools(id), &self.asks[id], &self.nodes);
        let available = |node: NodeId| ask.task.count_in(&nodes[node].available);
        let reserved_fit = |node: NodeId, tasks: u32| {
            ask.task.count_in(&self.free_for_holder(id, node)).min(tasks.into())
        };
        let reserved = reserved
            .into_iter()
            .map(|(node, tasks)| (node, available(node).max(reserved_fit(node, tasks))));
        let others = preferred
            .into_iter()
            .chain([pool])
            .flat_map(|pool| nodes.pool(pool).emptiest_first(nodes));

        let mut seen = BTreeSet::new();
        let task_counts = reserved.chain(others.map(|node| (node, available(node))));
        let task_counts = task_counts.filter(|&(node, tasks)| tasks > 0 && seen.insert(node));
        let task_counts = task_counts.map(|(node, tasks)| (self.node_record(node, round), tasks));
        let chosen = checker.arrange(task_counts, ask.tasks.batch_size).unwrap_or_default();
        let taken = Vec::from_iter(chosen.iter().map(|node| nodes.id(&node.agent.name)));
        taken.iter().for_each(|&node| _ = self.nodes.change(node, |it| it.free -= &ask.task));
        taken
    }

    /// When the ask's locality delay ends. Until then it accepts only its preferred nodes. `None`
    /// if the delay is over or the ask has no preference.
    pub(super) fn locality_delay_end(&self, id: AskViewId) -> Option<Time> {
        let ask = &self.asks[id];
        let until = ask.ready_at.saturating_add(self.tree.policy.locality_delay_ms);
        (!ask.is_unconstrained && until > self.now && !ask.spec.preference.is_empty())
            .then_some(until)
    }

    /// The pool that the ask prefers, and the widest pool that it may use now.
    pub(super) fn pools(&self, id: AskViewId) -> (Option<PoolId>, PoolId) {
        let key = &self.classes[self.asks[id].class.expect("it has tasks that are ready").0].key;
        match key.preferred {
            Some(preferred) if self.locality_delay_end(id).is_some() => (None, preferred),
            preferred => (preferred, key.pool),
        }
    }

    /// Where the tasks that the ask's affinities refer to are, including those placed in this
    /// round.
    pub(super) fn affinity_checker<'a>(
        &self,
        id: AskViewId,
        round: &mut SchedulingRound<'a>,
    ) -> AffinityChecker<'a> {
        if self.asks[id].is_unconstrained || self.asks[id].spec.affinities.is_empty() {
            return AffinityChecker::default();
        }
        let state = round.state;
        let fresh = || {
            (
                AffinityChecker::without_claims(
                    state.ask(self.asks[id].id).expect("it waits"),
                    state,
                ),
                0,
            )
        };
        let (group, application) = (self.asks[id].affinity_group(), self.asks[id].id.application);
        let (mut checker, seen) = round.affinity_checkers.remove(&group).unwrap_or_else(fresh);
        for &(other, node) in &round.placed[seen..] {
            let (ask, node) = (&self.asks[other], self.node_record(node, round));
            let component = ask.spec.name.as_deref().filter(|_| ask.id.application == application);
            match other == id {
                true => checker.add_own_task(node),
                false => {
                    checker.add_other_task(node, &ask.tags, component);
                    checker.add_ports(node, &ask.spec);
                }
            }
        }
        round.affinity_checkers.insert(group, (checker.clone(), round.placed.len()));
        if checker.has_fixed_port() {
            let claimants = self.claimants.iter().map(|it| self.ask_ids[it]).filter(|&it| it != id);
            for claimant in claimants.map(|it| &self.asks[it]) {
                let names = claimant.reservation.iter().flat_map(|it| it.nodes.keys());
                names
                    .filter_map(|name| state.node(name))
                    .for_each(|node| checker.add_ports(node, &claimant.spec));
            }
        }
        checker
    }

    /// The node's record in the round's state. The reference does not borrow the scheduler.
    pub(super) fn node_record<'a>(
        &self,
        node: NodeId,
        round: &SchedulingRound<'a>,
    ) -> &'a crate::Node {
        &round.state.nodes[&self.nodes[node].name]
    }
}
