//! Signals containers, orders them to stop, and records their exits.

use heddle_api::{ContainerId, ExitStatus, Incarnation, NodeName, Signal};

use super::ApplyContext;
use super::losses::LossBlame;
use crate::container::SentSignal;
use crate::*;

/// The most signals that a container's record keeps. If more are sent while its agent is not
/// polling, the agent misses the oldest.
const SIGNALS_KEPT_MAX: usize = 16;

impl ApplyContext<'_> {
    pub(super) fn on_signal(
        &mut self,
        id: ContainerId,
        caller: &Caller,
        signal: Signal,
        key: Digest,
    ) -> Result<(), Rejection> {
        let container =
            self.state.container(id).ok_or(Rejection::UnknownContainer { container: id })?;
        self.state.check_may_change(id.application(), caller)?;
        let refuse = |why| Err(Rejection::ContainerState { container: id, why });
        match container {
            Container { signals, .. }
                if let Some(earlier) = signals.iter().find(|it| it.key == key) =>
            {
                return (earlier.signal == signal)
                    .then_some(())
                    .ok_or(Rejection::SignalKeyReused { container: id });
            }
            Container { end: Some(_), .. } => return refuse("has ended"),
            Container { launched_index: None, .. } => return refuse("has not been launched"),
            _ => {}
        }
        let index = self.index;
        self.change_container_order(id, |Container { signals, .. }| {
            signals.drain(..(signals.len() + 1).saturating_sub(SIGNALS_KEPT_MAX));
            signals.push(SentSignal { index, signal, key });
        });
        Ok(())
    }

    /// Changes a container in a way that its agent must act on, and wakes that agent's poll.
    pub(super) fn change_container_order(
        &mut self,
        id: ContainerId,
        change: impl FnOnce(&mut Container),
    ) {
        let node = self.change_container(id, change).node.clone();
        self.changes.insert(Change::Orders(node));
    }

    /// Orders a container to stop. A second order replaces the first only if the first was a
    /// preemption, or if the second removes the grace period.
    pub(super) fn stop_container(&mut self, id: ContainerId, cause: StopCause) {
        let Some(container) = self.state.container(id).filter(|it| it.end.is_none()) else {
            return;
        };
        let (ask, is_launched) = (container.ask(), container.launched_index.is_some());
        match container.stop.as_ref().map(|stop| &stop.cause) {
            None => self.change_ask(ask, |ask| ask.stopping += 1),
            Some(StopCause::Preempted { .. }) => {}
            Some(earlier) if cause == StopCause::KilledWithoutGrace && *earlier != cause => {}
            Some(_) => return,
        }
        let stop = Some(Box::new(ContainerStop { index: self.index, cause }));
        self.change_container_order(id, |container| container.stop = stop);
        self.on_instance_stopping(id);
        if !is_launched {
            self.end_container(ContainerExit::new(id, ExitStatus::KILLED, "it was never launched"));
        }
    }

    /// Records the exits that an agent reports. An agent repeats a report until it sees it
    /// committed, and may report containers that were marked lost while it was away. Only the first
    /// end of a container counts.
    pub(super) fn on_report(
        &mut self,
        node: &NodeName,
        incarnation: Incarnation,
        exits: Vec<ContainerExit>,
    ) {
        let blame = self.loss_blame_in_report(node, &exits);
        for exit in exits {
            self.on_orphan_exited(node, incarnation, exit.container);
            self.reinstate_for_late_result(node, incarnation, &exit);
            if self
                .state
                .container(exit.container)
                .is_some_and(|it| it.is_running_on(node, incarnation))
            {
                if exit.status == ExitStatus::DISKS_FAILED {
                    self.on_launch_failed(node, exit.diagnostics.clone());
                }
                let blame = blame(exit.container);
                self.end_container_with_blame(exit, blame);
            }
        }
    }

    pub(super) fn end_container(&mut self, exit: ContainerExit) {
        self.end_container_with_blame(exit, LossBlame::None);
    }

    /// Ends a container. `blame` matters only if the container has been lost.
    pub(super) fn end_container_with_blame(&mut self, mut exit: ContainerExit, blame: LossBlame) {
        let (id, now) = (exit.container, self.now);
        // Plans never include a container's end, so the scheduler must be notified of what follows.
        let planned = std::mem::take(&mut self.is_applying_plan);
        // A container that exited by itself before the stop order arrived keeps its own status.
        let stop =
            self.state.containers[&id].stop.as_ref().filter(|_| exit.status == ExitStatus::KILLED);
        if let Some(result) = stop.and_then(|stop| stop.cause.exit_override()) {
            (exit.status, exit.diagnostics) = result;
        }
        let requeue = self.decide_requeue(&mut exit, blame);
        let event = self.emit(OutboxEventKind::ContainerEnded(id));
        let ContainerExit { status, usage, .. } = exit;
        let diagnostics = exit.diagnostics.clone();
        let end =
            Box::new(ContainerEnd { at: now, status, diagnostics, usage, event_sequence: event });
        let container = self.change_container(id, |it| (it.end, it.launch) = (Some(end), None));
        self.record_peak(&container);
        self.advance_drain(&container.node);
        let is_instance = container.role == ContainerRole::Instance;
        let ask_spec = is_instance.then(|| AskSpec::clone(&self.state.asks[&container.ask()].spec));

        let ask = self.state.ask(container.ask()).expect("it stays while its containers run");
        let (next_run, is_gang) =
            (ask.next_run(container.task, status, requeue), ask.gang.is_some());
        let (was_last_run, only_frees_capacity) =
            self.change_ask_without_notifying(container.ask(), |ask| {
                let ready = ask.ready();
                ask.stopping -= u32::from(container.stop.is_some());
                let was_last_run = ask.on_task_ended(container.task, status, next_run, now);
                (
                    was_last_run,
                    container.stop.is_none() && ask.ready() == ready && ask.running() + ready > 0,
                )
            });
        let node = container.node.clone();
        match only_frees_capacity {
            true => drop(self.changes.insert(Change::CapacityFreed {
                container: id,
                ask: container.ask_number,
                node,
            })),
            false => self.changes.extend([Change::Ask(container.ask()), Change::Node(node)]),
        }
        match was_last_run {
            true => self.record_result(container.task, &exit),
            false => self.record_if_cancelled(id.application(), container.task),
        }
        if status == ExitStatus::PREEMPTED {
            self.count_preemption(&container);
        }
        match container.role {
            ContainerRole::Task => {
                if is_gang {
                    self.on_gang_task_ended(container.task, exit, next_run);
                }
                self.schedule_requeue(id.application());
            }
            ContainerRole::Master => self.on_master_ended(&container, &exit),
            ContainerRole::Worker => self.on_worker_ended(container),
            ContainerRole::Instance => {
                self.on_instance_ended(&container, ask_spec.expect("it is one"), &exit)
            }
        }
        self.finish_if_done(id.application());
        self.is_applying_plan = planned;
    }

    fn count_preemption(&mut self, container: &Container) {
        let ran_ms = self.now - container.placed_at;
        let totals = &mut self.application_mut(container.id.application()).preempted;
        totals.containers += 1;
        totals.masters += u64::from(container.role == ContainerRole::Master);
        totals.resources += &container.resources;
        totals.usage = totals.usage.plus(&container.resources, ran_ms);
        self.state.metadata.counters.containers_preempted += 1;
    }
}
