//! What the agent knows, and what it makes of the leader's orders. No I/O happens here.
//!
//! A container is started only if it was placed after the agent's stamp, and the stamp reaches the
//! disk before the process starts. So no crash, repeated reply or deposed leader starts one twice.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use heddle_api::agent::{Assignment, Condition, Exit, Orders, Program, Stamp, StopOrder, Watch};
use heddle_api::limits::REPORT_ITEMS_MAX;
use heddle_api::{ApplicationId, ContainerId, ExitStatus, PortName, Resources, UserName};

use crate::{Instruction, Inventory, Launch};

#[derive(Debug, Default)]
pub struct Ledger {
    pub stamp: Option<Stamp>,
    pub running: BTreeMap<ContainerId, Running>,
    /// Kept until the leader has committed them.
    pub unreported: BTreeMap<ContainerId, Exit>,
    /// Those that have had a container here and are not known to have ended, with their owners.
    pub applications: BTreeMap<ApplicationId, UserName>,
    /// The instances among the running. The leader names them again to an agent that is new.
    pub(crate) watched: BTreeMap<ContainerId, Watch>,
    /// Of the running that are known to have a process.
    pub(crate) ports: BTreeMap<ContainerId, BTreeMap<PortName, u16>>,
    /// The latest of each instance, until the leader has committed it.
    pub(crate) conditions: BTreeMap<ContainerId, Condition>,
}

#[derive(Debug, Clone)]
pub struct Running {
    pub resources: Resources,
    pub phase: Phase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Localizing,
    Started,
    Stopping,
}

impl Ledger {
    /// What the launcher is to do. `None` if the orders are older than what has been acted on.
    pub fn on_orders(
        &mut self,
        orders: &Orders,
        launch: impl Fn(&Assignment, &Program) -> Launch,
    ) -> Option<Vec<Instruction>> {
        let seen = match self.stamp {
            Some(ours) if ours.cluster != orders.stamp.cluster => return None,
            Some(ours) if orders.stamp.is_older_than(&ours) => return None,
            Some(ours) => ours.index,
            None => 0,
        };
        self.stamp = Some(orders.stamp);

        let mut instructions = Vec::new();
        if orders.complete {
            let listed: BTreeSet<_> = orders.containers.iter().map(|it| it.id).collect();
            let unlisted = self.running.iter_mut().filter(|(id, _)| !listed.contains(id));
            instructions
                .extend(unlisted.map(|(&id, running)| running.stop(id, StopOrder::GIVEN_UP)));
        }
        // One that is to start may have been given the room of one that is to stop.
        let (stopping, others): (Vec<_>, _) =
            orders.containers.iter().partition(|it| it.stop.is_some());
        for assignment @ &Assignment { id, stop, .. } in stopping.into_iter().chain(others) {
            let program = assignment.program.and_then(|place| orders.programs.get(place));
            match program.filter(|_| assignment.placed_index > seen) {
                _ if self.unreported.contains_key(&id) || self.running.contains_key(&id) => {}
                _ if stop.is_some() => {
                    self.on_exit(Exit::new(id, ExitStatus::KILLED, "it was not running"))
                }
                Some(program) => {
                    self.admit(id, program);
                    instructions.push(Instruction::Start(Box::new(launch(assignment, program))));
                }
                // If its exit has only just been committed, the leader will ignore this one.
                None => {
                    self.on_exit(Exit::new(id, ExitStatus::LOST, "its agent has no record of it"))
                }
            }
            if let Some(running) = self.running.get_mut(&id) {
                let signals = assignment.signals.iter().filter(|(index, _)| *index > seen);
                instructions.extend(signals.map(|&(_, signal)| Instruction::Signal(id, signal)));
                instructions.extend(stop.map(|order| running.stop(id, order)));
            }
        }
        for &id in &orders.ended {
            if self.is_idle(id) && self.applications.remove(&id).is_some() {
                instructions.push(Instruction::EndApplication(id));
            }
        }
        Some(instructions)
    }

    fn admit(&mut self, id: ContainerId, program: &Program) {
        let has_files = !program.launch.files.is_empty();
        let phase = if has_files { Phase::Localizing } else { Phase::Started };
        self.running.insert(id, Running { resources: program.resources.clone(), phase });
        self.applications.insert(id.application(), program.user.clone());
    }

    /// Call it once the launcher has been told of `orders`, since leases follow.
    pub fn watch(&mut self, orders: &Orders) {
        let running = orders.containers.iter().filter(|it| self.running.contains_key(&it.id));
        self.watched.extend(running.filter_map(|it| Some((it.id, it.watch.clone()?))));
    }

    pub fn on_started(&mut self, id: ContainerId, ports: BTreeMap<PortName, u16>) {
        if let Some(running) = self.running.get_mut(&id) {
            running.phase = running.phase.max(Phase::Started);
            self.ports.insert(id, ports);
        }
    }

    pub fn on_condition(&mut self, condition: Condition) {
        if self.watched.contains_key(&condition.container) {
            self.conditions.insert(condition.container, condition);
        }
    }

    pub fn on_exit(&mut self, exit: Exit) {
        self.running.remove(&exit.id);
        self.watched.remove(&exit.id);
        self.ports.remove(&exit.id);
        self.conditions.remove(&exit.id);
        self.unreported.entry(exit.id).or_insert(exit);
    }

    pub fn inventory(&self) -> Inventory {
        Inventory {
            containers: self.running.keys().copied().collect(),
            applications: self.applications.keys().copied().collect(),
        }
    }

    /// The applications that have no container here any more, going round from past `cursor`.
    pub fn lingering(&self, cursor: ApplicationId) -> impl Iterator<Item = ApplicationId> {
        let later = self.applications.range((Excluded(cursor), Unbounded));
        let round = later.chain(self.applications.range(..=cursor));
        round.map(|(&id, _)| id).filter(|&id| self.is_idle(id))
    }

    fn is_idle(&self, id: ApplicationId) -> bool {
        self.running.range(id.containers()).next().is_none()
            && self.unreported.range(id.containers()).next().is_none()
    }

    pub fn next_exits(&self) -> Vec<Exit> {
        self.unreported.values().take(REPORT_ITEMS_MAX).cloned().collect()
    }

    pub fn on_exits_reported(&mut self, exits: &[Exit]) {
        for exit in exits {
            self.unreported.remove(&exit.id);
        }
    }

    pub fn next_conditions(&self) -> Vec<Condition> {
        self.conditions.values().take(REPORT_ITEMS_MAX).cloned().collect()
    }

    /// One may have changed again while it was on its way.
    pub fn on_conditions_reported(&mut self, conditions: &[Condition]) {
        for told in conditions {
            if self.conditions.get(&told.container) == Some(told) {
                self.conditions.remove(&told.container);
            }
        }
    }

    /// Whether a container that was placed at `placed_index` may still write to its logs.
    pub fn may_write(&self, id: ContainerId, placed_index: u64) -> bool {
        self.running.contains_key(&id) || self.stamp.is_none_or(|stamp| stamp.index < placed_index)
    }
}

impl Running {
    fn stop(&mut self, id: ContainerId, order: StopOrder) -> Instruction {
        self.phase = Phase::Stopping;
        Instruction::Stop(id, order)
    }
}
