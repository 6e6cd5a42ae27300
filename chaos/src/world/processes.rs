//! Carries out the agents' instructions to their launchers, and checks the invariants before each
//! process starts or stops.

use std::time::Duration;

use heddle_api::agent::{ExitReport, VolumeOrder};
use heddle_api::{ContainerId, ExitStatus};
use heddle_nodeagent::{ContainerLaunch, Instruction, LauncherEvent};

use super::World;
use super::master::SimulatedMaster;
use crate::coverage::RarePath;
use crate::invariants::CheckTrigger;
use crate::machine::{SimulatedKeeper, SimulatedProcess};

/// The longest that a process takes to exit after SIGTERM.
const STOPPING_MS_MAX: u64 = 300;

impl World {
    pub(super) fn run_keepers(&mut self) {
        let (now, mut instructions, mut expired) = (self.now(), Vec::new(), Vec::new());
        for (name, node) in &mut self.nodes {
            node.masters.retain(|id, master| {
                let process = self.processes.get_mut(id).expect("it has started");
                master.try_exit_status().into_iter().for_each(|status| process.end(now, status));
                process.ends_at > now
            });
            let is_awake = self.machines[name].daemon.as_ref().is_some_and(|it| !it.is_paused);
            let Some(keeper) = node.keeper.as_mut().filter(|_| is_awake) else { continue };
            for id in keeper.report_exits(&self.processes, now) {
                match self.processes.get(&id) {
                    Some(process) if process.has_lease_expired() => expired.push(id),
                    Some(_) => {}
                    None => self.trace.mark_reached(RarePath::NeverStarted),
                }
            }
            let pinned = keeper.take_pinned().into_iter();
            instructions.extend(pinned.map(|start| (name.clone(), start)));
            while let Ok(instruction) = keeper.backend.instructions.try_recv() {
                instructions.push((name.clone(), instruction));
            }
        }
        for id in expired {
            self.trace.mark_reached(RarePath::LeaseExpired);
            self.check_invariants(&CheckTrigger::LeaseExpiry(id));
        }
        for (node, instruction) in instructions {
            self.execute_instruction(&node, instruction);
        }
    }

    fn keeper(&mut self, node: &str) -> &mut SimulatedKeeper {
        self.nodes.get_mut(node).and_then(|it| it.keeper.as_mut()).expect("its agent is up")
    }

    fn execute_instruction(&mut self, node: &str, instruction: Instruction) {
        match instruction {
            Instruction::Resume(inventory) => {
                inventory.containers.into_iter().for_each(|id| self.keeper(node).watch(id))
            }
            Instruction::Start(launch)
                if launch.program.image.as_ref().is_some_and(|it| it.digest.is_none()) =>
            {
                let now = self.now();
                self.keeper(node).resolve_image(launch, now);
            }
            Instruction::Start(launch) if launch.is_exclusive() => {
                self.keeper(node).awaiting_lease.insert(launch.id, launch);
            }
            Instruction::Start(launch) => self.start_process(node, &launch),
            Instruction::Renew(id, until) => {
                let daemon = self.machines[node].daemon.as_ref().expect("its agent is up");
                let (now, until) = (self.now(), daemon.to_simulation_time(until));
                if until > now
                    && let Some(launch) = self.keeper(node).awaiting_lease.remove(&id)
                {
                    self.start_process(node, &launch);
                }
                self.processes.entry(id).and_modify(|process| process.renew_lease(now, until));
            }
            Instruction::Stop(id, order) => self.stop_process(node, id, order.grace_ms),
            Instruction::DeleteVolumes(folder) => {
                self.trace.mark_reached(RarePath::VolumesDeleted);
                self.check_invariants(&CheckTrigger::VolumeDeletion(&folder));
                self.nodes.get_mut(node).expect("it is this one").volumes.remove(&folder);
                drop(
                    self.keeper(node)
                        .backend
                        .events
                        .send(LauncherEvent::VolumesDeleted(folder, true)),
                );
            }
            Instruction::Attached(_)
            | Instruction::Signal(..)
            | Instruction::Release(_)
            | Instruction::EndApplication(_) => {}
        }
    }

    fn start_process(&mut self, node: &str, launch: &ContainerLaunch) {
        let is_missing = |order: &VolumeOrder| {
            !order.existing.is_empty() && !self.has_volumes(node, &order.folder)
        };
        if launch.volumes().is_some_and(is_missing) {
            self.trace.mark_reached(RarePath::VolumesMissing);
            let exit =
                ExitReport::new(launch.id, ExitStatus::NOT_PREPARED, "its volume is missing");
            return drop(self.keeper(node).backend.events.send(LauncherEvent::Exited(exit)));
        }
        let (id, process) =
            (launch.id, SimulatedProcess::new(launch, launch.is_exclusive(), self.now()));
        self.trace.log(format_args!("{node} starts {id}"));
        self.check_invariants(&CheckTrigger::ProcessStart(id, &process));
        self.record_process_start(id, &process);
        self.nodes.get_mut(node).expect("it is this one").volumes.extend(process.volumes.clone());
        self.processes.insert(id, process);
        self.keeper(node).watch(id);
        if let Some(master) = SimulatedMaster::start(&self.machines[node], launch) {
            self.nodes.get_mut(node).expect("it is this one").masters.insert(id, master);
        }
    }

    fn stop_process(&mut self, node: &str, id: ContainerId, grace_ms: Option<u64>) {
        let keeper = self.keeper(node);
        if keeper.awaiting_lease.remove(&id).is_some()
            || keeper.awaiting_digest.remove(&id).is_some()
        {
            keeper.watched.insert(id);
        }
        let now = self.now();
        if self
            .processes
            .get(&id)
            .is_some_and(|process| process.ends_at > now && !process.is_stopping)
        {
            self.trace.log(format_args!("{node} stops {id}"));
            self.check_invariants(&CheckTrigger::ProcessStop(id));
            if self.containers()[&id].end.is_some() {
                self.trace.mark_reached(RarePath::EndedContainerStopped);
            }
        }
        let ms = self.rng.u64(..=STOPPING_MS_MAX).min(grace_ms.unwrap_or(u64::MAX));
        if let Some(process) = self.processes.get_mut(&id) {
            process.is_stopping = true;
            process.end(now + Duration::from_millis(ms), ExitStatus::KILLED);
        }
    }
}
