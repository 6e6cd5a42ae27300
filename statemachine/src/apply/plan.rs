//! Applies the scheduler's plan. The state may have changed since the plan was made, so each part
//! is checked again.
//!
//! Only the hard limits are checked: a node's free capacity and a queue's maximum. Matters of
//! policy, such as order, user limits and affinity, are left to the scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_api::ApplicationId;

use super::ApplyContext;
use super::set_asks::SET_FORMAT;
use crate::load::IndexUpdate;
use crate::*;

impl ApplyContext<'_> {
    pub(super) fn on_plan(&mut self, plan: SchedulerPlan) -> CommandReply {
        self.is_applying_plan = true;
        let (placed, is_fulfilled) = self.apply_plan(plan);
        self.changes.extend(is_fulfilled.then_some(Change::PlanFullyApplied));
        CommandReply::Placed(placed)
    }

    /// The scheduler keeps nothing of an attached plan, so it is told of each change.
    pub(super) fn on_attached_plan(&mut self, plan: SchedulerPlan) {
        self.changes.extend(plan.placements.iter().map(|it| Change::Node(it.node.clone())));
        self.apply_plan(plan);
    }

    /// Returns the number of containers placed, and whether every part of the plan was applied.
    fn apply_plan(
        &mut self,
        SchedulerPlan { placements, reservations, preemptions }: SchedulerPlan,
    ) -> (usize, bool) {
        let (mut placed, mut rest) = (0, &placements[..]);
        while let Some(first) = rest.first() {
            let batch = self.state.ask(first.ask).map_or(1, Ask::batch_size);
            let together = rest.iter().take(batch as usize).take_while(|it| it.ask == first.ask);
            let (together, later) = rest.split_at(together.count());
            if together.len() == batch as usize && self.are_placements_valid(together) {
                match self.state.ask(first.ask).is_some_and(|ask| ask.gang.is_some()) {
                    true => self.start_gang(together),
                    false => together.iter().for_each(|it| self.start_container(it.clone())),
                }
                placed += together.len();
            }
            rest = later;
        }
        let mut fulfilled = placed == placements.len();
        reservations
            .into_iter()
            .for_each(|reservation| fulfilled &= self.set_reservation(reservation));
        preemptions.into_iter().for_each(|preemption| fulfilled &= self.preempt(preemption));
        (placed, fulfilled)
    }

    /// True if the placements of one task, or of one whole gang, are still valid in the current
    /// state.
    pub(super) fn are_placements_valid(&self, placements: &[Placement]) -> bool {
        let Some(ask) = self.state.ask(placements[0].ask) else { return false };
        let (application, spec) = (self.state.application_of(ask), &ask.spec);
        let mut counts = BTreeMap::new();
        placements
            .iter()
            .for_each(|it| *counts.entry((&it.node, it.incarnation.0)).or_default() += 1);
        let fits = |((name, incarnation), count)| {
            self.state.node(name).is_some_and(|node| {
                node.agent.incarnation.0 == incarnation
                    && self.state.admits(ask, node)
                    && spec.resources.times(count).fits_in(&self.state.free_on(node))
            })
        };
        let leaf = self.state.leaf_of(application);
        // A gang cannot ask for one of several labels, so all its tasks are in one partition.
        let partition = || match self.state.has_partitions() {
            true => self.state.partition_of(&self.state.nodes[&placements[0].node]),
            false => Partition::default(),
        };
        ask.ready() as usize >= placements.len()
            && counts.into_iter().all(fits)
            && self.state.fits_under_maximums(leaf, &partition(), spec, placements.len() as u64)
    }

    pub(super) fn start_container(&mut self, Placement { ask, node, incarnation }: Placement) {
        let (application, now, index) = (ask.application, self.now, self.index);
        // A service starts when its planner says so, and may hold containers before then.
        if self.state.applications[&application].service.is_none() {
            self.mark_started(application);
        }
        let record = self.state.nodes[&node].clone();
        let (task, spec) = self.change_ask(ask, |ask| {
            ask.locality.on_placement(&record);
            (ask.start_task(now), ask.spec.clone())
        });
        let epoch = self.state.epoch();
        let id = self.application_mut(application).next_container_id().in_epoch(epoch);
        let container = Arc::new(Container {
            id,
            ask_number: ask.number,
            role: spec.role,
            ask_name: spec.name.clone(),
            node: node.clone(),
            incarnation,
            resources: spec.resources.clone(),
            task,
            placed_at: now,
            placed_index: index,
            launched_index: spec.launch.as_ref().map(|_| index),
            launch: None,
            signals: Vec::new(),
            stop: None,
            end: None,
        });
        self.emit(OutboxEventKind::ContainerStarted(id));
        self.state.metadata.counters.containers_started += 1;
        self.state.indexes.update_container(IndexUpdate::Add, &container);
        self.state.containers.insert(id, container.clone());
        self.state.update_partition_of_container(IndexUpdate::Add, id);
        self.changes.extend(spec.launch.as_ref().map(|_| Change::Orders(node)));
        match spec.role {
            ContainerRole::Task => {}
            ContainerRole::Master => {
                self.master_mut(application).attempt_mut().container = Some(id)
            }
            ContainerRole::Worker => {
                self.add_master_event(application, MasterEvent::Allocated(container))
            }
            ContainerRole::Instance => self.on_instance_placed(&container),
        }
    }

    pub(super) fn mark_started(&mut self, id: ApplicationId) {
        let now = self.now;
        if self.state.applications[&id].started_at.is_none() {
            self.emit(OutboxEventKind::ApplicationStarted(id));
            self.change_application(id, |application| application.started_at = Some(now));
        }
    }

    /// Sets or clears an ask's reservation. Returns true if the reservation now matches the plan.
    fn set_reservation(
        &mut self,
        ReservationUpdate { ask: id, queue, reservation }: ReservationUpdate,
    ) -> bool {
        let mut nodes = reservation.iter().flat_map(|reservation| reservation.nodes.keys());
        match self.state.ask(id) {
            _ if nodes.any(|name| self.state.node(name).is_none()) => false,
            Some(ask) if self.state.is_paused(self.state.application_of(ask)) => {
                reservation.is_none()
            }
            // The master has asked for fewer containers since the plan was made.
            Some(ask)
                if self.state.format() >= SET_FORMAT
                    && ask.spec.role == ContainerRole::Worker
                    && reservation
                        .as_ref()
                        .is_some_and(|planned| planned.tasks() > ask.ready()) =>
            {
                false
            }
            Some(ask) if ask.ready() > 0 && self.state.application_of(ask).queue == queue => {
                self.change_ask(id, |ask| ask.reservation = reservation);
                true
            }
            _ => reservation.is_none(),
        }
    }

    fn preempt(&mut self, Preemption { container, claimant }: Preemption) -> bool {
        let victim =
            self.state.container(container).filter(|it| it.end.is_none() && it.stop.is_none());
        let claimant = self.state.ask(claimant).filter(|it| it.reservation.is_some());
        let Some((victim, claimant)) = victim.zip(claimant) else { return false };
        let queue = self.state.application_of(claimant).queue.clone();
        let grace_ms = self.state.queues.policy.preemption_grace_ms;
        if victim.role == ContainerRole::Worker && victim.launched_index.is_some() {
            self.add_master_event(
                container.application(),
                MasterEvent::PreemptionWarning { container, deadline: self.now + grace_ms },
            );
        }
        let (id, cause) = (container.application(), StopCause::Preempted { queue, grace_ms });
        match self.state.applications[&id].ask.gang.is_some() {
            // All the tasks are warned at once, so that they can write a checkpoint together.
            true => self.stop_gang(id, cause),
            false => self.stop_container(container, cause),
        }
        true
    }
}
