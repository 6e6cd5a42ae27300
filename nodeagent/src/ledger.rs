//! What the agent knows, and what it makes of the leader's orders. No I/O happens here.
//!
//! A container is started only if it was placed after the agent's stamp, and the stamp reaches the
//! disk before the process starts. So no crash, repeated reply or deposed leader starts one twice.

use std::collections::{BTreeMap, BTreeSet};

use heddle_api::agent::{Assignment, Exit, Orders, Program, Stamp};
use heddle_api::limits::REPORT_ITEMS_MAX;
use heddle_api::{ContainerId, ExitStatus};

use crate::{Instruction, Launch};

/// A container that is no longer listed has been given up, and its replacement may be running.
const UNLISTED_GRACE_MS: u64 = 1000;

#[derive(Debug, Default)]
pub struct Ledger {
    pub stamp: Option<Stamp>,
    pub running: BTreeSet<ContainerId>,
    /// Kept until the leader has committed them.
    pub unreported: BTreeMap<ContainerId, Exit>,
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
            Some(ours) if ours.epoch == orders.stamp.epoch => ours.index,
            _ => 0,
        };
        self.stamp = Some(orders.stamp);

        let mut instructions = Vec::new();
        if orders.complete {
            let listed = orders.containers.iter().map(|assignment| assignment.id).collect();
            let stop = |&id| Instruction::Stop { id, grace_ms: Some(UNLISTED_GRACE_MS) };
            instructions.extend(self.running.difference(&listed).map(stop));
        }
        for assignment @ &Assignment { id, stop, .. } in &orders.containers {
            let program = assignment.program.and_then(|place| orders.programs.get(place));
            match program.filter(|_| assignment.placed_index > seen) {
                _ if self.unreported.contains_key(&id) => {}
                _ if self.running.contains(&id) => {
                    instructions
                        .extend(stop.map(|it| Instruction::Stop { id, grace_ms: it.grace_ms }));
                }
                _ if stop.is_some() => {
                    self.on_exit(Exit::new(id, ExitStatus::KILLED, "it was not running"))
                }
                Some(program) => {
                    self.running.insert(id);
                    instructions.push(Instruction::Start(launch(assignment, program)));
                }
                // If its exit has only just been committed, the leader will ignore this one.
                None => {
                    self.on_exit(Exit::new(id, ExitStatus::LOST, "its agent has no record of it"))
                }
            }
        }
        Some(instructions)
    }

    pub fn on_exit(&mut self, exit: Exit) {
        self.running.remove(&exit.id);
        self.unreported.entry(exit.id).or_insert(exit);
    }

    pub fn next_report(&self) -> Vec<Exit> {
        self.unreported.values().take(REPORT_ITEMS_MAX).cloned().collect()
    }

    pub fn on_reported(&mut self, exits: &[Exit]) {
        for exit in exits {
            self.unreported.remove(&exit.id);
        }
    }

    /// Whether a container that was placed at `placed_index` may still write to its logs.
    pub fn may_write(&self, id: ContainerId, placed_index: u64) -> bool {
        self.running.contains(&id) || self.stamp.is_none_or(|stamp| stamp.index < placed_index)
    }
}

#[cfg(test)]
mod tests {
    use heddle_api::{ApplicationId, ClusterId, UserName};

    use super::*;

    const APPLICATION: ApplicationId = ApplicationId { cluster: ClusterId(1), sequence: 1 };

    /// Container `n` is the one that was placed at index `n`.
    fn id(placed_index: u64) -> ContainerId {
        APPLICATION.attempt(1).container(placed_index)
    }

    fn whole_list(index: u64, containers: &[u64]) -> Orders {
        let assign = |&placed_index| Assignment {
            id: id(placed_index),
            placed_index,
            task_index: 0,
            task_attempt: 1,
            program: Some(0),
            signals: vec![],
            stop: None,
        };
        let program = Program {
            user: UserName::anonymous(),
            secret: Default::default(),
            launch: heddle_api::LaunchSpec::new(["true"]).into(),
            facts: [].into(),
            resources: Default::default(),
        };
        Orders {
            stamp: Stamp { cluster: ClusterId(1), epoch: 0, index },
            complete: true,
            containers: containers.iter().map(assign).collect(),
            programs: vec![program],
            ended: vec![],
            hold_ms: 0,
        }
    }

    fn obey(ledger: &mut Ledger, orders: Orders) -> Option<String> {
        let launch = |assignment: &Assignment, _: &Program| Launch {
            id: assignment.id,
            command: vec![],
            env: [].into(),
            kill_grace_ms: 0,
        };
        let words = ledger.on_orders(&orders, launch)?.into_iter().map(|each| match each {
            Instruction::Start(launch) => format!("start {}", launch.id.number),
            Instruction::Stop { id, .. } => format!("stop {}", id.number),
            Instruction::Adopt(id) => format!("adopt {}", id.number),
        });
        Some(words.collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn a_whole_list_starts_what_is_new_and_stops_what_is_gone() {
        let mut ledger = Ledger::default();
        assert_eq!(obey(&mut ledger, whole_list(5, &[4, 5])).unwrap(), "start 4, start 5");
        assert_eq!(obey(&mut ledger, whole_list(9, &[5, 8])).unwrap(), "stop 4, start 8");
    }

    #[test]
    fn a_list_of_changes_leaves_the_rest_alone() {
        let mut ledger = Ledger::default();
        obey(&mut ledger, whole_list(5, &[4]));
        let changes = Orders { complete: false, ..whole_list(9, &[8]) };
        assert_eq!(obey(&mut ledger, changes).unwrap(), "start 8");
    }

    #[test]
    fn a_deposed_leader_and_another_cluster_are_ignored() {
        let mut ledger = Ledger::default();
        obey(&mut ledger, whole_list(9, &[8]));
        assert_eq!(obey(&mut ledger, whole_list(7, &[6])), None);
        let mut foreign = whole_list(20, &[]);
        foreign.stamp.cluster = ClusterId(2);
        assert_eq!(obey(&mut ledger, foreign), None);
        assert_eq!(ledger.running, [id(8)].into());
    }

    #[test]
    fn a_container_that_is_listed_after_it_was_forgotten_is_not_started_again() {
        let mut ledger = Ledger::default();
        obey(&mut ledger, whole_list(5, &[5]));
        ledger.on_exit(Exit::new(id(5), ExitStatus::SUCCESS, ""));
        ledger.on_reported(&ledger.next_report());
        assert_eq!(obey(&mut ledger, whole_list(6, &[5])).unwrap(), "");
        assert_eq!(ledger.next_report()[0].status, ExitStatus::LOST);
    }

    #[test]
    fn a_container_that_is_killed_before_it_is_seen_never_starts() {
        let (mut ledger, mut orders) = (Ledger::default(), whole_list(6, &[5]));
        orders.containers[0].stop = Some(Default::default());
        assert_eq!(obey(&mut ledger, orders).unwrap(), "");
        assert_eq!(ledger.next_report()[0].status, ExitStatus::KILLED);
    }
}
