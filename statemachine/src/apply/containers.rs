//! Containers are told to stop, and end.

use heddle_api::{ContainerId, ExitStatus, Incarnation, NodeName};

use super::Step;
use crate::*;

impl Step<'_> {
    pub(super) fn stop_container(&mut self, id: ContainerId, preempted: Option<Preempted>) {
        let stop = Some(Stop { index: self.index, preempted });
        let node = self.change_container(id, |container| container.stop = stop).node.clone();
        self.changes.insert(Change::Orders(node));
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
                if ended.status == ExitStatus::DISKS_FAILED {
                    self.on_launch_failed(node, ended.diagnostics.clone());
                }
                self.end_container(ended);
            }
        }
    }

    pub(super) fn end_container(&mut self, mut ended: Ended) {
        let id = ended.container;
        let preempted = self.state.containers[&id].preempted().cloned();
        // If it ended by itself before the order came, its own status stands.
        if let (Some(Preempted { queue, .. }), ExitStatus::KILLED) = (&preempted, ended.status) {
            ended.status = ExitStatus::PREEMPTED;
            ended.diagnostics = format!("preempted to give queue {queue} its guarantee");
            self.state.ledger.tally.containers_preempted += 1;
        }
        let event = self.emit(EventKind::ContainerEnded(id));
        let diagnostics = ended.diagnostics.clone();
        let end = End { at: self.now, status: ended.status, diagnostics, event };
        let container = self.change_container(id, |container| container.end = Some(end));
        let (task, placed_at, node) = (container.task, container.placed_at, container.node.clone());
        self.changes.insert(Change::Node(node));
        let now = self.now;
        self.change_application(id.application(), |application| {
            if application.ready_tasks() == 0 {
                application.progress_at = now;
            }
            application.preempting -= u32::from(preempted.is_some());
            if ended.status == ExitStatus::PREEMPTED {
                application.preempted += 1;
                application.preempted_ms += now - placed_at;
            }
            application.job.on_task_ended(task, &ended);
        });
        self.finish_if_done(id.application());
    }
}
