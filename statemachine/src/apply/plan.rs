//! The leader's plan. The state may have moved on since it was made, so each part is checked again.
//!
//! Only what must never be exceeded is checked: a node's room and a queue's maximum. What is merely
//! policy, such as order, user limits and affinity, is the scheduler's word.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Step;
use crate::indexes::Sign;
use crate::*;

impl Step<'_> {
    pub(super) fn on_plan(&mut self, Plan { placements, holds, preemptions }: Plan) -> Reply {
        self.tell = Change::Planned;
        let (mut placed, mut rest) = (0, &placements[..]);
        while let Some(first) = rest.first() {
            let batch = self.state.application(first.application).map_or(1, |it| it.job.batch());
            let together = rest
                .iter()
                .take(batch as usize)
                .take_while(|it| it.application == first.application);
            let (together, later) = rest.split_at(together.count());
            if together.len() == batch as usize && self.still_holds(together) {
                together.iter().for_each(|placement| self.start_container(placement.clone()));
                placed += together.len();
            }
            rest = later;
        }
        let mut fulfilled = placed == placements.len();
        for (id, hold) in holds {
            match self.state.application(id) {
                Some(it) if it.ready_tasks() > 0 => {
                    self.change_application(id, |it| it.hold = hold)
                }
                _ => fulfilled &= hold.is_none(),
            }
        }
        preemptions.into_iter().for_each(|preemption| fulfilled &= self.preempt(preemption));
        self.changes.extend(fulfilled.then_some(Change::PlanFulfilled));
        Reply::Placed(placed)
    }

    /// For the placements of one task, or of a whole gang.
    fn still_holds(&self, placements: &[Placement]) -> bool {
        let Some(application) = self.state.application(placements[0].application) else {
            return false;
        };
        let spec = &application.job.spec;
        let mut counts = BTreeMap::new();
        placements
            .iter()
            .for_each(|it| *counts.entry((&it.node, it.incarnation.0)).or_default() += 1);
        let fits = |((name, incarnation), count)| {
            self.state.node(name).is_some_and(|node| {
                node.agent.incarnation.0 == incarnation
                    && spec.selector.admits(node, self.state)
                    && spec.resources.times(count).fits_in(&self.state.room_on(node))
            })
        };
        let all = spec.resources.times(placements.len() as u64);
        application.ready_tasks() as usize >= placements.len()
            && counts.into_iter().all(fits)
            && self.state.queue_over_maximum(self.state.leaf_of(application), &all, None).is_none()
    }

    fn start_container(&mut self, Placement { application, node, incarnation }: Placement) {
        if self.state.applications[&application].started_at.is_none() {
            self.emit(EventKind::ApplicationStarted(application));
        }
        let (now, index) = (self.now, self.index);
        let container = self.change_application(application, |application| {
            application.started_at.get_or_insert(now);
            application.containers += 1;
            application.progress_at = now;
            Container {
                id: application.attempt().container(application.containers),
                node: node.clone(),
                incarnation,
                resources: application.job.spec.resources.clone(),
                task: application.job.start_task(),
                placed_at: now,
                placed_index: index,
                stop: None,
                end: None,
            }
        });
        self.emit(EventKind::ContainerStarted(container.id));
        self.state.ledger.tally.containers_started += 1;
        self.state.indexes.container(Sign::Enter, &container);
        self.state.containers.insert(container.id, Arc::new(container));
        self.changes.insert(Change::Orders(node));
    }

    fn preempt(&mut self, Preemption { container, claimant }: Preemption) -> bool {
        let undisturbed =
            self.state.container(container).is_some_and(|it| it.end.is_none() && it.stop.is_none());
        let claimant =
            self.state.application(claimant).filter(|it| undisturbed && it.hold.is_some());
        let Some(queue) = claimant.map(|claimant| claimant.queue.clone()) else { return false };
        let grace_ms = self.state.queues.policy.preemption_grace_ms;
        self.stop_container(container, Some(Preempted { queue, grace_ms }));
        self.change_application(container.application(), |it| it.preempting += 1);
        true
    }
}
