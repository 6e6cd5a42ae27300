//! Handles a job's task that is lost with its node or its keeper.
//!
//! Normally the task runs again at once. But the task may have crashed the node, so after repeated
//! losses it backs off, and eventually fails. The node may also have been merely unreachable, so if
//! it returns before the task's next run is placed, the lost run is reinstated.

use heddle_api::{ApplicationId, ContainerId, ExitStatus, Incarnation, NodeName};
use heddle_codec::Format;

use super::ApplyContext;
use crate::ask::{Requeue, TaskLosses};
use crate::node::Crash;
use crate::{
    Ask, AskId, Change, Container, ContainerExit, ContainerRole, Node, OutboxEventKind, StopCause,
};

pub(super) const LOSSES_FORMAT: Format = 2;

/// A task fails after this many losses as its node's newest container.
const LOSSES_AS_NEWEST_MAX: u32 = 6;
/// A task fails after this many losses in all. The limit is much higher than the one above, because
/// a task is also lost when another task on its node causes the crash.
const LOSSES_MAX: u32 = 20;
/// The backoff after a task's second loss as its node's newest container. Each further such loss
/// doubles the backoff.
const BACKOFF_MS_MIN: u64 = 1000;

/// Whether a container may have caused its own loss.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LossBlame {
    None,
    Possible,
    /// The container was the newest on its node.
    Likely,
}

fn blame_on(newest: Option<ContainerId>) -> impl Fn(ContainerId) -> LossBlame {
    move |id| if Some(id) == newest { LossBlame::Likely } else { LossBlame::Possible }
}

impl ApplyContext<'_> {
    /// Returns a function that gives the blame for each container on `node`. Call this before
    /// ending containers that were lost without an order to stop, while the newest one is still
    /// known.
    pub(super) fn loss_blame_on(
        &self,
        node: &NodeName,
    ) -> impl Fn(ContainerId) -> LossBlame + use<> {
        blame_on(self.state.containers_on(node).next_back().map(|it| it.id))
    }

    /// Like [`Self::loss_blame_on`], for the `exits` in one report.
    ///
    /// The losses of one crash may come in several reports, between which the first lost tasks are
    /// placed again. So the newest container is noted at the first report, and counts for the others.
    pub(super) fn loss_blame_in_report(
        &mut self,
        name: &NodeName,
        exits: &[ContainerExit],
    ) -> impl Fn(ContainerId) -> LossBlame + use<> {
        let node = self.state.node(name).filter(|_| self.state.format() >= LOSSES_FORMAT);
        let mut crash = node.and_then(|node| node.last_crash);
        let lost = exits.iter().filter(|exit| exit.status == ExitStatus::LOST);
        let is_new_crash =
            lost.filter_map(|exit| self.state.container(exit.container)).any(|lost| {
                lost.end.is_none()
                    && lost.node == *name
                    && crash.is_none_or(|crash| lost.placed_index > crash.index)
            });
        if let Some(node) = node.filter(|_| is_new_crash) {
            let newest = self.state.containers_on(name).next_back();
            crash = newest.map(|newest| Crash { index: self.index, newest: newest.id });
            self.store_node(Node { last_crash: crash, ..node.clone() });
        }
        blame_on(crash.map(|crash| crash.newest))
    }

    /// Decides whether the task of an ended container runs again, and when. If the task is given
    /// up, the reason is appended to the diagnostics of `exit`.
    pub(super) fn decide_requeue(&self, exit: &mut ContainerExit, blame: LossBlame) -> Requeue {
        let Container { task, role, stop, .. } = &*self.state.containers[&exit.container];
        let application = &self.state.applications[&exit.container.application()];
        let mut losses = task.losses;
        let is_requeued = [ExitStatus::LOST, ExitStatus::PREEMPTED].contains(&exit.status)
            && *role == ContainerRole::Task
            && application.is_active();
        if is_requeued && application.ask.spec.no_requeue {
            exit.diagnostics += ", and its job has no_requeue";
            return Requeue::Never;
        }
        // A crash makes a gang's other tasks fail first, so their order to stop comes after the crash.
        let was_stopped =
            stop.as_ref().is_some_and(|it| !matches!(it.cause, StopCause::GangFailed { .. }));
        let is_suspect =
            blame != LossBlame::None && !was_stopped && self.state.format() >= LOSSES_FORMAT;
        if !is_requeued || !is_suspect {
            return Requeue::Retry { losses, at: None };
        }
        let is_likely = blame == LossBlame::Likely;
        losses =
            TaskLosses { all: losses.all + 1, as_newest: losses.as_newest + u32::from(is_likely) };
        if losses.as_newest >= LOSSES_AS_NEWEST_MAX || losses.all >= LOSSES_MAX {
            exit.diagnostics += &format!(
                ". The task is given up after {} losses, which it may have caused",
                losses.all
            );
            return Requeue::Never;
        }
        let doublings = losses.as_newest.checked_sub(2).filter(|_| is_likely);
        Requeue::Retry { losses, at: doublings.map(|it| self.now + (BACKOFF_MS_MIN << it)) }
    }

    pub(super) fn on_requeue_due(&mut self, id: ApplicationId) {
        let now = self.now;
        if self.state.application(id).is_some_and(|it| it.outcome.is_none()) {
            self.change_ask(AskId::first_of(id), |ask| ask.end_backoffs(now));
            self.schedule_requeue(id);
        }
    }

    /// Sets the job's requeue timer to the end of its earliest backoff.
    pub(super) fn schedule_requeue(&mut self, id: ApplicationId) {
        let application = &self.state.applications[&id];
        let at = application.ask.next_requeue();
        if at != application.requeue_at {
            self.change_application(id, |application| application.requeue_at = at);
        }
    }

    /// Reinstates the lost containers of a node that has just returned, as far as they fit. The
    /// agent then keeps running those containers, or reports their exits.
    pub(super) fn reinstate_lost_containers(&mut self, name: &NodeName, lost: Vec<ContainerId>) {
        for id in lost {
            let Some(container) = self.state.container(id) else { continue };
            let (node, job) =
                (&self.state.nodes[name], &self.state.applications[&id.application()]);
            let limit = job.ask.spec.max_parallel.unwrap_or(u32::MAX);
            let fits = job.is_active()
                && job.ask.running() < limit
                && container.resources.fits_in(&self.state.free_on(node))
                && self
                    .state
                    .queue_over_maximum(
                        self.state.leaf_of(job),
                        &self.state.partition_of(node),
                        &container.resources,
                        None,
                    )
                    .is_none();
            if fits {
                self.reinstate_container(id);
            }
        }
    }

    /// Reinstates a lost container whose exit is reported before its node has registered again, so
    /// that the task's real result counts.
    pub(super) fn reinstate_for_late_result(
        &mut self,
        name: &NodeName,
        incarnation: Incarnation,
        exit: &ContainerExit,
    ) {
        let was_lost_with = |node: &Node| {
            node.agent.incarnation == incarnation && node.lost_tasks.contains(&exit.container)
        };
        if !exit.status.is_not_tasks_fault() && self.state.node(name).is_some_and(was_lost_with) {
            self.reinstate_container(exit.container);
        }
    }

    fn reinstate_container(&mut self, id: ContainerId) {
        let Some(container) = self.state.container(id) else { return };
        let (ask, task, node) = (container.ask(), container.task, container.node.clone());
        // A gang's task cannot go on, since its peers have been stopped.
        let may_go_on = |ask: &Ask| ask.waiting() > 0 && ask.gang.is_none();
        if self.state.ask(ask).is_some_and(may_go_on)
            && self.change_ask(ask, |ask| ask.reinstate(task))
        {
            self.change_container(id, |container| container.end = None);
            self.emit(OutboxEventKind::ContainerStarted(id));
            self.schedule_requeue(id.application());
            self.changes.insert(Change::Node(node));
        }
    }
}
