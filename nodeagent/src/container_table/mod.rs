//! The agent's table of containers, and how the leader's assignments change it. This module does no
//! I/O.
//!
//! A container is started only if it was placed after the agent's log position, and the new
//! position reaches the disk before the process starts. So no crash, repeated reply or deposed
//! leader starts a container twice.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use heddle_api::agent::{
    Assignment, ExitReport, InstanceCondition, InstanceMonitoring, LogPosition, NodeAssignments,
    Program, StopOrder, VolumeFolder,
};
use heddle_api::limits::{REPORT_ITEMS_MAX, TROUBLE_BYTES_MAX};
use heddle_api::{ApplicationId, ContainerId, ExitStatus, PortName, Resources, UserName};

use crate::{ContainerLaunch, Instruction, Inventory};

#[derive(Debug, Default)]
pub struct ContainerTable {
    pub position: Option<LogPosition>,
    pub running: BTreeMap<ContainerId, RunningContainer>,
    /// Exits that the leader has not committed yet.
    pub unreported_exits: BTreeMap<ContainerId, ExitReport>,
    /// The applications that have had a container here and are not known to have ended, with their
    /// owners.
    pub applications: BTreeMap<ApplicationId, UserName>,
    /// The running containers that are service instances. This map is not stored, because the
    /// leader lists them again for a restarted agent.
    pub(crate) instances: BTreeMap<ContainerId, InstanceMonitoring>,
    /// The ports of the running containers that are known to have a process.
    pub(crate) ports: BTreeMap<ContainerId, BTreeMap<PortName, u16>>,
    /// Each instance's latest readiness condition, until the leader has committed it.
    pub(crate) unreported_conditions: BTreeMap<ContainerId, InstanceCondition>,
    /// The folders that the leader last listed for deletion, each with whether it is gone.
    pub(crate) volume_deletions: BTreeMap<VolumeFolder, bool>,
    /// The containers that wait for their images, each with how far its pull has come.
    pub image_pulls: BTreeMap<ContainerId, String>,
}

#[derive(Debug, Clone)]
pub struct RunningContainer {
    pub resources: Resources,
    pub phase: ContainerPhase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ContainerPhase {
    Localizing,
    Started,
    Stopping,
}

impl ContainerTable {
    /// Applies the assignments, and returns the launcher's instructions. Returns `None` if they are
    /// older than those already applied, or come from another cluster.
    pub fn apply_assignments(
        &mut self,
        assignments: &NodeAssignments,
        launch: impl Fn(&Assignment, &Program) -> ContainerLaunch,
    ) -> Option<Vec<Instruction>> {
        let applied_index = match self.position {
            Some(ours) if ours.cluster != assignments.stamp.cluster => return None,
            Some(ours) if assignments.stamp.is_older_than(&ours) => return None,
            Some(ours) => ours.index,
            None => 0,
        };
        self.position = Some(assignments.stamp);

        let mut instructions = Vec::new();
        if assignments.complete {
            let listed: BTreeSet<_> = assignments.containers.iter().map(|it| it.id).collect();
            let unlisted = self.running.iter_mut().filter(|(id, _)| !listed.contains(id));
            instructions
                .extend(unlisted.map(|(&id, running)| running.stop(id, StopOrder::ORPHANED)));
        }
        // Stops go first, as a new container may have been given the capacity of one that is to
        // stop.
        let (stopping, others): (Vec<_>, _) =
            assignments.containers.iter().partition(|it| it.stop.is_some());
        for assignment @ &Assignment { id, stop, .. } in stopping.into_iter().chain(others) {
            let program = assignment.program.and_then(|index| assignments.programs.get(index));
            match program.filter(|_| assignment.placed_index > applied_index) {
                _ if self.unreported_exits.contains_key(&id) || self.running.contains_key(&id) => {}
                _ if stop.is_some() => {
                    self.on_exit(ExitReport::new(id, ExitStatus::KILLED, "it was not running"))
                }
                Some(program) => {
                    self.add_container(id, program);
                    instructions.push(Instruction::Start(Box::new(launch(assignment, program))));
                }
                // If the real exit has only just been committed, the leader ignores this one.
                None => self.on_exit(ExitReport::new(
                    id,
                    ExitStatus::LOST,
                    "its agent has no record of it",
                )),
            }
            if let Some(running) = self.running.get_mut(&id) {
                let signals = assignment.signals.iter().filter(|(index, _)| *index > applied_index);
                instructions.extend(signals.map(|&(_, signal)| Instruction::Signal(id, signal)));
                instructions.extend(stop.map(|order| running.stop(id, order)));
            }
        }
        for &id in &assignments.ended {
            if self.is_idle(id) && self.applications.remove(&id).is_some() {
                instructions.push(Instruction::EndApplication(id));
            }
        }
        self.volume_deletions.retain(|folder, _| assignments.volumes_to_delete.contains(folder));
        for folder in &assignments.volumes_to_delete {
            self.volume_deletions.entry(folder.clone()).or_insert_with(|| {
                instructions.push(Instruction::DeleteVolumes(folder.clone()));
                false
            });
        }
        Some(instructions)
    }

    /// A folder that is not gone is tried again at the next assignments.
    pub fn on_volumes_deleted(&mut self, folder: VolumeFolder, is_gone: bool) {
        match is_gone {
            true => drop(self.volume_deletions.entry(folder).and_modify(|it| *it = true)),
            false => drop(self.volume_deletions.remove(&folder)),
        }
    }

    pub fn deleted_volumes(&self) -> Vec<VolumeFolder> {
        self.volume_deletions
            .iter()
            .filter(|&(_, &is_gone)| is_gone)
            .map(|(it, _)| it.clone())
            .collect()
    }

    fn add_container(&mut self, id: ContainerId, program: &Program) {
        let is_slow = program.launch.has_slow_preparation();
        let phase = if is_slow { ContainerPhase::Localizing } else { ContainerPhase::Started };
        self.running.insert(id, RunningContainer { resources: program.resources.clone(), phase });
        self.applications.insert(id.application(), program.user.clone());
    }

    /// Records which running containers are instances. Call this after the launcher has received
    /// the instructions for `assignments`, because lease renewals follow and must not overtake
    /// them.
    pub fn record_instances(&mut self, assignments: &NodeAssignments) {
        let running = assignments.containers.iter().filter(|it| self.running.contains_key(&it.id));
        self.instances.extend(running.filter_map(|it| Some((it.id, it.watch.clone()?))));
    }

    pub fn on_started(&mut self, id: ContainerId, ports: BTreeMap<PortName, u16>) {
        if let Some(running) = self.running.get_mut(&id) {
            running.phase = running.phase.max(ContainerPhase::Started);
            self.ports.insert(id, ports);
        }
    }

    pub fn on_image_pull(&mut self, id: ContainerId, progress: Option<String>) {
        match progress.filter(|_| self.running.contains_key(&id)) {
            Some(mut text) => {
                text.truncate(text.floor_char_boundary(TROUBLE_BYTES_MAX));
                self.image_pulls.insert(id, text)
            }
            None => self.image_pulls.remove(&id),
        };
    }

    pub fn on_condition(&mut self, condition: InstanceCondition) {
        if self.instances.contains_key(&condition.container) {
            self.unreported_conditions.insert(condition.container, condition);
        }
    }

    pub fn on_exit(&mut self, exit: ExitReport) {
        self.running.remove(&exit.id);
        self.instances.remove(&exit.id);
        self.image_pulls.remove(&exit.id);
        self.ports.remove(&exit.id);
        self.unreported_conditions.remove(&exit.id);
        self.unreported_exits.entry(exit.id).or_insert(exit);
    }

    pub fn inventory(&self) -> Inventory {
        Inventory {
            containers: self.running.keys().copied().collect(),
            applications: self.applications.keys().copied().collect(),
        }
    }

    /// Returns the applications that no longer have a container here, starting after `cursor` and
    /// wrapping around.
    pub fn idle_applications(&self, cursor: ApplicationId) -> impl Iterator<Item = ApplicationId> {
        let later = self.applications.range((Excluded(cursor), Unbounded));
        let round = later.chain(self.applications.range(..=cursor));
        round.map(|(&id, _)| id).filter(|&id| self.is_idle(id))
    }

    fn is_idle(&self, id: ApplicationId) -> bool {
        self.running.range(id.containers()).next().is_none()
            && self.unreported_exits.range(id.containers()).next().is_none()
    }

    pub fn next_exits(&self) -> Vec<ExitReport> {
        self.unreported_exits.values().take(REPORT_ITEMS_MAX).cloned().collect()
    }

    pub fn on_exits_reported(&mut self, exits: &[ExitReport]) {
        for exit in exits {
            self.unreported_exits.remove(&exit.id);
        }
    }

    pub fn next_conditions(&self) -> Vec<InstanceCondition> {
        self.unreported_conditions.values().take(REPORT_ITEMS_MAX).cloned().collect()
    }

    /// Drops the reported conditions, except any that changed again while the report was in flight.
    pub fn on_conditions_reported(&mut self, conditions: &[InstanceCondition]) {
        for reported in conditions {
            if self.unreported_conditions.get(&reported.container) == Some(reported) {
                self.unreported_conditions.remove(&reported.container);
            }
        }
    }

    /// True if a container that was placed at `placed_index` may still write to its logs.
    pub fn may_write_logs(&self, id: ContainerId, placed_index: u64) -> bool {
        self.running.contains_key(&id)
            || self.position.is_none_or(|stamp| stamp.index < placed_index)
    }
}

impl RunningContainer {
    fn stop(&mut self, id: ContainerId, order: StopOrder) -> Instruction {
        self.phase = ContainerPhase::Stopping;
        Instruction::Stop(id, order)
    }
}
