//! Brings the scheduler's view up to date, and wakes the classes that each change may have
//! unblocked.

use std::sync::Arc;

use heddle_api::NodeName;

use super::Scheduler;
use super::asks::{AskTaskCounts, AskView, AskViewId};
use super::classes::Blocker;
use super::nodes::NodeId;
use crate::{
    Application, Ask, AskId, AskSpec, Change, Changes, ContainerRole, OrderingPolicy, Quota, State,
};

impl Scheduler {
    pub(super) fn refresh(&mut self, state: &State, changes: Changes) {
        let (asks, nodes) =
            (std::mem::take(&mut self.planned_asks), std::mem::take(&mut self.planned_nodes));
        if changes.is_empty() && asks.is_empty() {
            return;
        }
        if changes.contains(&Change::QueueCreated) {
            self.on_queue_created(state);
        }
        if self.partitions.iter().any(|it| it.capacity != state.capacity_in(&it.partition)) {
            self.on_capacity_changed(state);
        }
        let (mut stale_asks, mut stale_nodes) = (Vec::new(), Vec::new());
        if changes.contains(&Change::PlanFullyApplied) {
            asks.into_iter().for_each(|ask| self.wake_dependents(ask, false));
        } else {
            stale_asks.extend(asks.into_iter().map(|ask| self.asks[ask].id));
            stale_nodes.extend(nodes.into_iter().map(|node| self.nodes[node].name.clone()));
        }
        let mut vacated = Vec::new();
        for change in changes {
            match change {
                Change::CapacityFreed { container, ask: number, node } => {
                    vacated.push((AskId { application: container.application(), number }, node));
                }
                Change::Ask(id) => stale_asks.push(id),
                Change::Node(name) => stale_nodes.push(name),
                _ => {}
            }
        }
        // Look up all the ids before using any, so that the cache misses overlap.
        let found = Vec::from_iter(
            vacated.iter().map(|(ask, node)| (*ask, self.ask_ids.get(ask), self.nodes.id(node))),
        );
        for (id, ask, node) in found {
            // An attached plan may have started the container before the view had its ask.
            let Some(ask) = ask else {
                stale_asks.push(id);
                stale_nodes.push(self.nodes[node].name.clone());
                continue;
            };
            let view = &self.asks[ask];
            // The view lacks a lost container that was reinstated only to record its late result.
            if view.tasks.running == 0
                || view.partition != self.nodes[node].partition
                || !view.elsewhere.is_empty()
            {
                stale_asks.push(view.id);
                stale_nodes.push(self.nodes[node].name.clone());
            } else if !self.on_capacity_freed(ask, node) {
                stale_nodes.push(self.nodes[node].name.clone());
            }
        }
        // Refresh nodes before asks, since reservations refer to nodes.
        stale_nodes.iter().for_each(|name| self.refresh_node(name, state));
        stale_asks.into_iter().for_each(|id| self.refresh_ask(id, state));
        self.preemption.on_change(self.now);
    }

    /// Releases the capacity of a container that has ended. Returns false if the node has to be
    /// read again from the state.
    fn on_capacity_freed(&mut self, ask: AskViewId, node: NodeId) -> bool {
        let AskView { tasks, ref task, .. } = self.asks[ask];
        let is_within_capacity = self.nodes[node].is_within_capacity;
        if is_within_capacity {
            self.reservations_to_check.extend(&self.nodes[node].reserved_by);
            if self.nodes.change(node, |node| node.free += task) {
                self.wake_for_capacity(node);
            }
        }
        self.refresh_task_counts(ask, AskTaskCounts { running: tasks.running - 1, ..tasks });
        is_within_capacity
    }

    /// Takes the state's queue tree, in which the queues that are known already have the same ids.
    fn on_queue_created(&mut self, state: &State) {
        self.tree = state.queues.clone();
        let count = self.tree.iter().len();
        self.running_applications.resize(count, 0);
        self.partitions.iter_mut().for_each(|it| it.queues.resize_with(count, Default::default));
        self.recompute_shares(state);
    }

    fn recompute_shares(&mut self, state: &State) {
        for view in &mut self.partitions {
            view.shares = state.shares_in(&view.partition);
            view.mark_ranked_queues_dirty();
        }
        for queue in 0..self.running_applications.len() {
            self.wake_blocked_on(Blocker::QueueUsage(queue));
        }
    }

    /// Shares are fractions of a partition, and a labelled partition's also depend on the size of
    /// the cluster. So all of them are computed again when any partition's size changes.
    pub(super) fn on_capacity_changed(&mut self, state: &State) {
        self.cluster = Quota::from_resources(&state.node_totals().capacity);
        self.partitions.iter_mut().for_each(|it| it.capacity = state.capacity_in(&it.partition));
        self.recompute_shares(state);
        let by_share =
            self.tree.iter().filter(|(_, queue)| queue.settings.order == OrderingPolicy::Drf);
        let classes = by_share
            .flat_map(|(id, _)| self.partitions.iter().flat_map(move |it| &it.queues[id].classes));
        let members = classes.flat_map(|&class| self.classes[class].members.iter());
        let ranked_by_share: Vec<_> = members.filter(|&ask| self.asks[ask].tasks.started).collect();
        ranked_by_share.into_iter().for_each(|ask| self.update_class(ask));
    }

    pub(super) fn refresh_node(&mut self, name: &NodeName, state: &State) {
        let Some(record) = &state.nodes.get(name).cloned().or_else(|| self.nodes.as_lost(name))
        else {
            return;
        };
        let (id, is_new) =
            self.nodes.set_record(record, self.partition_of_node(record, state), state);
        let free = state.free_on(record);
        if is_new || !free.fits_in(&self.nodes[id].free) {
            self.reservations_to_check.extend(&self.nodes[id].reserved_by);
        }
        let is_within_capacity =
            record.is_running() && state.used_on(name).fits_in(&record.agent.capacity);
        if self
            .nodes
            .change(id, |node| (node.free, node.is_within_capacity) = (free, is_within_capacity))
        {
            self.wake_for_capacity(id);
        }
        if is_new {
            self.wake_blocked_on(Blocker::Nodes);
            self.wake_blocked_on(Blocker::AnyReservation);
        }
    }

    pub(super) fn refresh_ask(&mut self, id: AskId, state: &State) {
        let application = state.application(id.application).filter(|it| it.outcome.is_none());
        let current = application
            .and_then(|it| Some((it, if id.is_first() { &it.ask } else { state.ask(id)? })));
        let mut known = self.ask_ids.get(&id);
        let is_same = |view: &AskView, (application, ask): (&Application, &Ask)| {
            self.tree[view.leaf].name == application.queue
                && (Arc::ptr_eq(&view.spec, &ask.spec) || is_in_same_class(&view.spec, &ask.spec))
                && view.blacklist.as_ref().map(|it| it.index)
                    == state.blacklist_of(ask).map(|it| it.index)
        };
        if let Some(view_id) =
            known.take_if(|view_id| current.is_none_or(|it| !is_same(&self.asks[*view_id], it)))
        {
            self.remove_ask(view_id);
        }
        let Some((application, ask)) = current else { return };
        let view_id = known.unwrap_or_else(|| self.add_ask(application, ask, state));

        let view = &mut self.asks[view_id];
        (view.spec, view.locality) = (ask.spec.clone(), ask.locality.clone());
        (view.priority, view.ready_at, view.progress_at) =
            (application.priority, ask.ready_at.unwrap_or_default(), ask.progress_at);
        if view.reservation != ask.reservation {
            self.set_reservation(view_id, ask.reservation.clone());
            // The class may have been parked for the sake of a reservation that was never committed.
            self.wake_class_of(view_id);
        }
        let tasks = AskTaskCounts {
            running: ask.running(),
            stopping: ask.stopping,
            ready: if state.is_paused(application) { 0 } else { ask.ready() },
            claimed: self.asks[view_id].tasks.claimed,
            batch_size: ask.batch_size(),
            started: application.started_at.is_some(),
        };
        let elsewhere = self.containers_elsewhere(view_id, tasks, state);
        let have_moved = elsewhere != self.asks[view_id].elsewhere;
        self.set_containers_elsewhere(view_id, Vec::new());
        self.refresh_task_counts(view_id, tasks);
        self.set_containers_elsewhere(view_id, elsewhere);
        if have_moved {
            self.wake_blocked_on_limits(view_id);
        }
        self.assign_class(view_id, state);
    }

    fn add_ask(&mut self, application: &Application, ask: &Ask, state: &State) -> AskViewId {
        let (partition, other_partitions) = self.partitions_for(&ask.spec, state);
        let view_id = self.asks.insert(AskView {
            id: ask.id,
            user: application.user.clone(),
            spec: ask.spec.clone(),
            task: ask.spec.resources.clone(),
            role: ask.spec.role,
            strategy: ask.spec.strategy.unwrap_or(self.tree.policy.strategy),
            is_unconstrained: ask.spec.preference.is_empty() && ask.spec.affinities.is_empty(),
            locality: ask.locality.clone(),
            blacklist: state.blacklist_of(ask).cloned(),
            tags: application.tags.clone(),
            leaf: state.leaf_of(application),
            partition,
            other_partitions,
            elsewhere: Vec::new(),
            priority: application.priority,
            ready_at: 0,
            progress_at: 0,
            tasks: AskTaskCounts::default(),
            reservation: None,
            reservation_expired_at: None,
            class: None,
        });
        self.ask_ids.insert(ask.id, view_id);
        if ask.spec.role != ContainerRole::Task {
            self.application_usage.entry(application.id).or_default().asks.insert(view_id);
        }
        view_id
    }

    fn remove_ask(&mut self, ask: AskViewId) {
        self.set_reservation(ask, None);
        self.set_containers_elsewhere(ask, Vec::new());
        self.refresh_task_counts(ask, AskTaskCounts::default());
        let id = self.asks.remove(ask).id;
        self.ask_ids.remove(&id);
        if let Some(usage) = self.application_usage.get_mut(&id.application) {
            usage.asks.remove(&ask);
            if usage.asks.is_empty() {
                self.application_usage.remove(&id.application);
            }
        }
    }

    fn refresh_task_counts(&mut self, ask: AskViewId, tasks: AskTaskCounts) {
        let before = self.asks[ask].tasks;
        if before == tasks {
            self.update_class(ask);
        } else {
            self.set_task_counts(ask, tasks);
        }
        self.wake_dependents(
            ask,
            tasks.running < before.running || (before.started && !tasks.started),
        );
    }

    /// Wakes the classes that a change in this ask may unblock. That matters even if nothing was
    /// `freed`: a task that starts may satisfy an affinity, or raise a user's limit.
    fn wake_dependents(&mut self, ask: AskViewId, freed: bool) {
        self.wake_affinity_watchers(ask);
        if freed {
            self.wake_port_watchers(ask);
        }
        if freed || self.tree[self.asks[ask].leaf].settings.has_user_limits() {
            self.wake_blocked_on_limits(ask);
        }
    }

    /// Wakes the classes that are parked on a limit that this ask counts against.
    pub(super) fn wake_blocked_on_limits(&mut self, ask: AskViewId) {
        let mut next = Some(self.asks[ask].leaf);
        while let Some(queue) = next {
            self.wake_blocked_on(Blocker::QueueUsage(queue));
            next = self.tree[queue].parent;
        }
        if self.tree.policy.max_running_applications(&self.asks[ask].user).is_some() {
            self.wake_blocked_on(Blocker::UserApplicationLimit);
        }
    }
}

/// True if a change of an ask's spec from `old` to `new` leaves the ask in its scheduling class.
fn is_in_same_class(old: &AskSpec, new: &AskSpec) -> bool {
    old.preference == new.preference
        && old.replaces == new.replaces
        && old.resources == new.resources
        && old.affinities == new.affinities
}
