//! Containers begin and end.

use std::sync::Arc;

use heddle_api::{Incarnation, NodeName};

use super::Step;
use crate::indexes::Sign;
use crate::*;

impl Step<'_> {
    /// The state may have moved on since the plan was made, so each placement is checked again.
    pub(super) fn on_place(&mut self, placements: Vec<Placement>) -> Reply {
        let mut placed = 0;
        for placement in placements {
            if self.still_holds(&placement) {
                self.start_container(placement);
                placed += 1;
            }
        }
        Reply::Placed(placed)
    }

    fn still_holds(&self, placement: &Placement) -> bool {
        let application = self.state.application(placement.application);
        let (Some(application), Some(node)) = (application, self.state.node(&placement.node))
        else {
            return false;
        };
        let job = &application.job;
        job.waiting() > 0
            && job.spec.allows(&placement.node)
            && node.is_running()
            && node.agent.incarnation == placement.incarnation
            && job.spec.resources.fits_in(&self.state.room_on(node))
    }

    fn start_container(&mut self, Placement { application, node, incarnation }: Placement) {
        if self.state.applications[&application].started_at.is_none() {
            self.emit(EventKind::ApplicationStarted(application));
        }
        let (now, index) = (self.now, self.index);
        let container = self.change_application(application, |application| {
            application.started_at.get_or_insert(now);
            application.containers += 1;
            Container {
                id: application.attempt().container(application.containers),
                node: node.clone(),
                incarnation,
                resources: application.job.spec.resources.clone(),
                task: application.job.start_task(),
                placed_at: now,
                placed_index: index,
                stop_index: None,
                end: None,
            }
        });
        self.emit(EventKind::ContainerStarted(container.id));
        self.state.ledger.tally.containers_started += 1;
        self.state.indexes.container(Sign::Enter, &container);
        self.state.containers.insert(container.id, Arc::new(container));
        self.changes.extend([Change::Node(node.clone()), Change::Orders(node)]);
    }

    /// An agent repeats a report until it sees it committed, and may report on containers that
    /// were given up while it was away. Only the first end of a container counts.
    pub(super) fn on_report(
        &mut self,
        node: &NodeName,
        incarnation: Incarnation,
        exits: Vec<Ended>,
    ) {
        for ended in exits {
            let runs_there = self.state.container(ended.container).is_some_and(|container| {
                container.end.is_none()
                    && (&container.node, container.incarnation) == (node, incarnation)
            });
            if runs_there {
                self.end_container(ended);
            }
        }
    }

    pub(super) fn end_container(&mut self, ended: Ended) {
        let id = ended.container;
        let event = self.emit(EventKind::ContainerEnded(id));
        let diagnostics = ended.diagnostics.clone();
        let end = End { at: self.now, status: ended.status, diagnostics, event };
        let container = self.change_container(id, |container| container.end = Some(end));
        let (task, node) = (container.task, container.node.clone());
        self.changes.insert(Change::Node(node));
        self.change_application(id.application(), |each| each.job.on_task_ended(task, &ended));
        self.finish_if_done(id.application());
    }
}
