//! What can be seen of the cluster from outside of its daemons.

use std::collections::BTreeMap;

use heddle_api::{ApplicationId, ContainerId, ExitStatus, ReplicaId, ShardId};
use heddle_nodeagent::Agent;
use heddle_raft::{Replica, View};
use heddle_statemachine::{Application, Container, State};
use heddle_storage::shard::Volume;

use super::daemons::id_of;
use super::{LOOK_INTERVAL, Shape, World};
use crate::coverage::Path;
use crate::invariants::Moment;
use crate::machine::{Run, Runs};

/// All that has been committed, with the records that the state has since forgotten.
#[derive(Default)]
pub(super) struct Chronicle {
    latest: State,
    /// Each as it was when it began, or once it has ended, as it was then.
    applications: BTreeMap<ApplicationId, Application>,
    containers: BTreeMap<ContainerId, Container>,
    /// With its term.
    leader: Option<(u64, ReplicaId)>,
    has_two_leaders: bool,
}

impl World {
    pub(super) fn observe(&mut self) {
        let states =
            self.servers.values().filter_map(|it| Some(it.replica.borrow().as_ref()?.read_stale()));
        let newer = states.filter(|it| index_of(it) > index_of(self.latest()));
        if let Some(state) = newer.max_by_key(index_of) {
            let before = std::mem::replace(&mut self.chronicle.latest, state);
            self.note_records(&before);
            self.check(&Moment::Commit { before: &before });
        }
        if self.is_time_for(LOOK_INTERVAL) {
            self.note_leaders();
        }
    }

    fn note_records(&mut self, before: &State) {
        let Chronicle { latest, applications, containers, .. } = &mut self.chronicle;
        let reach = |path, is_reached: bool| is_reached.then(|| self.trace.reach(path));
        for new in latest.applications(..) {
            if applications
                .get(&new.id)
                .is_none_or(|old| old.outcome.is_some() != new.outcome.is_some())
            {
                self.trace.note(format_args!("{} ({}) is {}", new.id, new.name, new.state()));
                let has_ended = new.outcome.is_some();
                reach(Path::MasterRestarted, has_ended && new.attempt() != new.id.attempt(1));
                reach(Path::GangPlaced, has_ended && new.ask.spec.gang && new.containers > 0);
                applications.insert(new.id, new.clone());
            }
        }
        for new in latest.containers(..) {
            if containers.get(&new.id).is_none_or(|old| old.end.is_some() != new.end.is_some()) {
                if let Some(end) = &new.end {
                    self.trace.note(format_args!(
                        "{} has ended: {} {}",
                        new.id, end.status, end.diagnostics
                    ));
                    reach(Path::Preempted, end.status == ExitStatus::PREEMPTED);
                    reach(
                        Path::TaskRunAgain,
                        new.task.attempt > 1 && new.role == heddle_statemachine::Role::Task,
                    );
                }
                containers.insert(new.id, new.clone());
            }
        }
        let becomes = |is: &dyn Fn(&State) -> bool| is(latest) && !is(before);
        reach(Path::Forgotten, becomes(&State::has_forgotten));
        reach(Path::RoomHeld, becomes(&|it| it.holders().next().is_some()));
        let limit = self.shape.retention.events as u64;
        reach(
            Path::WorkPaused,
            becomes(&|it| it.unpublished().end - it.unpublished().start >= limit),
        );
    }

    fn note_leaders(&mut self) {
        let claims = self.claims();
        let latest = claims.iter().copied().max();
        if latest > self.chronicle.leader
            && std::mem::replace(&mut self.chronicle.leader, latest).is_some()
        {
            self.trace.reach(Path::Failover);
        }
        let has_two = claims.len() > 1;
        if !std::mem::replace(&mut self.chronicle.has_two_leaders, has_two) && has_two {
            self.trace.reach(Path::TwoLeaders);
        }
    }

    pub(super) fn note_start(&self, id: ContainerId, run: &Run) {
        let Some(service) = self.service_of(id) else { return };
        let mut fellows = self.runs.iter().filter(|(id, _)| self.service_of(**id) == Some(service));
        let version = run.env.get("VERSION");
        if fellows.next_back().is_some_and(|(_, last)| last.env.get("VERSION") != version) {
            let is_system = self.is_system(service);
            self.trace.reach(if is_system {
                Path::SystemServiceUpdated
            } else {
                Path::ServiceUpgraded
            });
        }
    }

    /// The terms and ids of the replicas that take themselves for the leader.
    fn claims(&self) -> Vec<(u64, ReplicaId)> {
        let replicas = self.replicas().into_iter();
        let leading = replicas.filter(|(id, replica)| *replica.leader().borrow() == Some(*id));
        leading.map(|(id, replica)| (replica.status().term, id)).collect()
    }

    /// Of the replicas that take themselves for the leader, the one with the latest term.
    pub fn leader(&self) -> Option<ReplicaId> {
        self.claims().into_iter().max().map(|(_, id)| id)
    }

    pub fn views(&self, shard: ShardId) -> BTreeMap<ReplicaId, View> {
        let replicas = self.replicas().into_iter();
        replicas.filter_map(|(id, it)| Some((id, it.timeline().views().remove(&shard)?))).collect()
    }

    /// `View::leads` goes by a clock that is right only inside the daemon.
    pub fn leader_of(&self, shard: ShardId) -> Option<ReplicaId> {
        let claims = self.views(shard).into_iter().filter(|(id, view)| view.leader == Some(*id));
        claims.max_by_key(|(_, view)| view.term).map(|(id, _)| id)
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Those that are up.
    pub fn replicas(&self) -> BTreeMap<ReplicaId, Replica> {
        self.servers
            .iter()
            .filter_map(|(&id, it)| Some((id, it.replica.borrow().clone()?)))
            .collect()
    }

    /// Those that are up.
    pub fn agents(&self) -> Vec<Agent> {
        self.nodes.values().filter_map(|node| node.agent.borrow().clone()).collect()
    }

    /// Up or down, but not gone for good.
    pub fn server_hosts(&self) -> Vec<String> {
        self.servers.iter().filter(|(_, it)| !it.is_gone).map(|(&id, _)| Self::server(id)).collect()
    }

    pub fn agent_hosts(&self) -> Vec<String> {
        self.nodes.keys().cloned().collect()
    }

    pub fn is_up(&self, host: &str) -> bool {
        self.machines[host].daemon.is_some()
    }

    pub fn is_disturbed(&self, agent: &str) -> bool {
        self.nodes[agent].is_disturbed
    }

    pub fn is_member(&self, host: &str) -> bool {
        id_of(host).is_some_and(|id| {
            self.latest().topology().members.get(&id).is_some_and(|it| !it.leaving)
        })
    }

    /// The names of the shards' databases on a server's disk.
    pub fn databases(&self, id: ReplicaId) -> Vec<String> {
        self.machines[&Self::server(id)].disk.names().expect("a list does not fail")
    }

    /// Of the replicas that are up.
    pub fn states(&self) -> Vec<State> {
        self.replicas().values().map(Replica::read_stale).collect()
    }

    /// The furthest that any replica has ever got.
    pub fn latest(&self) -> &State {
        &self.chronicle.latest
    }

    /// Every one that there has been.
    pub fn applications(&self) -> &BTreeMap<ApplicationId, Application> {
        &self.chronicle.applications
    }

    /// Every one that there has been.
    pub fn containers(&self) -> &BTreeMap<ContainerId, Container> {
        &self.chronicle.containers
    }

    pub fn service_of(&self, container: ContainerId) -> Option<&heddle_api::ServiceId> {
        self.applications().get(&container.application())?.service.as_ref()
    }

    pub fn is_system(&self, service: &heddle_api::ServiceId) -> bool {
        let mut its_own =
            self.applications().values().filter(|it| it.service.as_ref() == Some(service));
        its_own.any(|it| it.queue == heddle_api::QueueName::system())
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    pub fn running(&self) -> impl Iterator<Item = (ContainerId, &Run)> {
        self.runs.iter().filter(|(_, run)| run.ends_at > self.now()).map(|(&id, run)| (id, run))
    }
}

/// Of its last command, or 0 before the founding.
pub fn index_of(state: &State) -> u64 {
    state.stamp().map_or(0, |stamp| stamp.index)
}
