//! Keeps everything that has been committed, including records that the state has since dropped.

use std::collections::BTreeMap;

use heddle_api::{ApplicationId, ContainerId, ExitStatus, ReplicaId};
use heddle_statemachine::{Application, Container, State};

use super::{POLL_INTERVAL, World, applied_index};
use crate::coverage::RarePath;
use crate::invariants::CheckTrigger;
use crate::machine::SimulatedProcess;

#[derive(Default)]
pub(super) struct CommitHistory {
    pub latest_state: State,
    /// Each application as it was first seen or, once it has ended, as it was at its end.
    pub applications: BTreeMap<ApplicationId, Application>,
    pub containers: BTreeMap<ContainerId, Container>,
    /// The term and id of the latest leader seen.
    leader: Option<(u64, ReplicaId)>,
    has_two_leaders: bool,
}

impl World {
    pub(super) fn observe_servers(&mut self) {
        let states =
            self.servers.values().filter_map(|it| Some(it.replica.borrow().as_ref()?.read_stale()));
        let newer = states.filter(|it| applied_index(it) > applied_index(self.latest_state()));
        if let Some(state) = newer.max_by_key(applied_index) {
            let before = std::mem::replace(&mut self.commit_history.latest_state, state);
            self.record_commit(&before);
            self.check_invariants(&CheckTrigger::Commit { before: &before });
        }
        if self.is_time_for(POLL_INTERVAL) {
            self.record_leaders();
        }
    }

    fn record_commit(&mut self, before: &State) {
        let CommitHistory { latest_state: latest, applications, containers, .. } =
            &mut self.commit_history;
        let reach = |path, is_reached: bool| is_reached.then(|| self.trace.mark_reached(path));
        for new in latest.applications(..) {
            if applications
                .get(&new.id)
                .is_none_or(|old| old.outcome.is_some() != new.outcome.is_some())
            {
                self.trace.log(format_args!("{} ({}) is {}", new.id, new.name, new.state()));
                let has_ended = new.outcome.is_some();
                reach(RarePath::MasterRestarted, has_ended && new.attempt() != new.id.attempt(1));
                reach(
                    RarePath::GangPlaced,
                    has_ended && new.ask.spec.gang && new.containers_allocated > 0,
                );
                applications.insert(new.id, new.clone());
            }
        }
        for new in latest.containers(..) {
            if containers.get(&new.id).is_none_or(|old| old.end != new.end) {
                reach(
                    RarePath::LostContainerRestored,
                    new.end.is_none() && containers.contains_key(&new.id),
                );
                if let Some(end) = &new.end {
                    self.trace.log(format_args!(
                        "{} has ended: {} {}",
                        new.id, end.status, end.diagnostics
                    ));
                    reach(RarePath::OverTimeLimit, end.status == ExitStatus::OVER_TIME_LIMIT);
                    reach(RarePath::Preempted, end.status == ExitStatus::PREEMPTED);
                    reach(
                        RarePath::TaskRetried,
                        new.task.attempt > 1
                            && new.role == heddle_statemachine::ContainerRole::Task,
                    );
                }
                containers.insert(new.id, new.clone());
            }
        }
        let becomes = |is: &dyn Fn(&State) -> bool| is(latest) && !is(before);
        reach(
            RarePath::NodeRemoved,
            before.nodes(..).any(|it| latest.node(&it.agent.name).is_none()),
        );
        reach(
            RarePath::FormatSwitched,
            before.cluster().is_some() && before.format() < latest.format(),
        );
        reach(
            RarePath::GangRestarted,
            latest.counters().gang_restarts > before.counters().gang_restarts,
        );
        reach(RarePath::JobHeld, becomes(&|it| it.applications_on_hold() > 0));
        reach(RarePath::ApplicationDropped, becomes(&State::has_evicted_applications));
        reach(
            RarePath::CapacityReserved,
            becomes(&|it| it.asks_with_reservations().next().is_some()),
        );
        let limit = self.config.retention.events as u64;
        reach(
            RarePath::OutboxFull,
            becomes(&|it| it.unpublished_range().end - it.unpublished_range().start >= limit),
        );
    }

    fn record_leaders(&mut self) {
        let claims = self.leadership_claims();
        let latest = claims.iter().copied().max();
        if latest > self.commit_history.leader
            && std::mem::replace(&mut self.commit_history.leader, latest).is_some()
        {
            self.trace.mark_reached(RarePath::Failover);
        }
        let has_two = claims.len() > 1;
        if !std::mem::replace(&mut self.commit_history.has_two_leaders, has_two) && has_two {
            self.trace.mark_reached(RarePath::TwoLeaders);
        }
    }

    pub(super) fn record_process_start(&self, id: ContainerId, process: &SimulatedProcess) {
        let Some(service) = self.service_of(id) else { return };
        let mut service_processes =
            self.processes.iter().filter(|(id, _)| self.service_of(**id) == Some(service));
        let version = process.env.get("VERSION");
        if service_processes.next_back().is_some_and(|(_, last)| last.env.get("VERSION") != version)
        {
            let is_system = self.is_system_service(service);
            self.trace.mark_reached(if is_system {
                RarePath::SystemServiceUpdated
            } else {
                RarePath::ServiceUpgraded
            });
        }
    }
}
