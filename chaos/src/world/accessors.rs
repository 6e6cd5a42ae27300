//! Read-only views of the cluster from outside its daemons, for invariants and scenarios.

use std::collections::BTreeMap;

use bytes::Bytes;
use heddle_api::{ApplicationId, ContainerId, ReplicaId, ShardId};
use heddle_nodeagent::Agent;
use heddle_raft::{GroupView, Replica};
use heddle_statemachine::{Application, Container, State};
use heddle_storage::FileId;
use heddle_storage::shard::Volume;

use super::daemons::server_id_of;
use super::{ClusterConfig, World};
use crate::machine::{ProcessTable, SimulatedProcess};

impl World {
    /// The terms and ids of the replicas that believe that they lead the control group.
    pub(super) fn leadership_claims(&self) -> Vec<(u64, ReplicaId)> {
        let leads =
            self.running_replicas().into_iter().map(|(id, it)| (id, *it.watch_leader().borrow()));
        let leading = leads.filter(|(id, lead)| lead.leader == Some(*id));
        leading.map(|(id, lead)| (lead.term, id)).collect()
    }

    /// The control group's leader. If several replicas claim to lead, the latest term wins.
    pub fn leader(&self) -> Option<ReplicaId> {
        self.leadership_claims().into_iter().max().map(|(_, id)| id)
    }

    pub fn shard_views(&self, shard: ShardId) -> BTreeMap<ReplicaId, GroupView> {
        let replicas = self.running_replicas().into_iter();
        replicas
            .filter_map(|(id, it)| Some((id, it.local_shards().views().remove(&shard)?)))
            .collect()
    }

    /// The shard's leader with the latest term. A view's own leadership test is not used, because
    /// it reads a clock that is valid only inside the daemon.
    pub fn shard_leader(&self, shard: ShardId) -> Option<ReplicaId> {
        let claims =
            self.shard_views(shard).into_iter().filter(|(id, view)| view.leader == Some(*id));
        claims.max_by_key(|(_, view)| view.term).map(|(id, _)| id)
    }

    pub fn config(&self) -> &ClusterConfig {
        &self.config
    }

    /// The replicas whose servers are running.
    pub fn running_replicas(&self) -> BTreeMap<ReplicaId, Replica> {
        self.servers
            .iter()
            .filter_map(|(&id, it)| Some((id, it.replica.borrow().clone()?)))
            .collect()
    }

    /// The agents that are running.
    pub fn running_agents(&self) -> Vec<Agent> {
        self.nodes.values().filter_map(|node| node.agent.borrow().clone()).collect()
    }

    /// The host names of all servers, running or not, except those that were removed or destroyed.
    pub fn server_hosts(&self) -> Vec<String> {
        self.servers
            .iter()
            .filter(|(_, it)| !it.is_gone)
            .map(|(&id, _)| Self::server_host(id))
            .collect()
    }

    pub fn agent_hosts(&self) -> Vec<String> {
        self.nodes.keys().cloned().collect()
    }

    pub fn has_volumes(&self, node: &str, folder: &heddle_api::agent::VolumeFolder) -> bool {
        self.nodes[node].volumes.contains(folder)
    }

    pub fn is_up(&self, host: &str) -> bool {
        self.machines[host].daemon.is_some()
    }

    /// True if a current or recent fault could explain the loss of `host` or its containers.
    pub fn is_disturbed(&self, host: &str) -> bool {
        self.disturbed_hosts.contains_key(host)
    }

    pub fn is_member(&self, host: &str) -> bool {
        server_id_of(host).is_some_and(|id| {
            self.latest_state().topology().members.get(&id).is_some_and(|it| !it.leaving)
        })
    }

    /// The names of the shards' databases on a server's disk.
    pub fn databases(&self, id: ReplicaId) -> Vec<String> {
        self.machines[&Self::server_host(id)].disk.names().expect("a list does not fail")
    }

    /// The copies of the file store's files on each server's disk, whether or not the server runs.
    pub fn file_copies(&self) -> BTreeMap<ReplicaId, BTreeMap<FileId, Bytes>> {
        let copies = |id| self.machines[&Self::server_host(id)].disk.files.copies();
        self.servers.keys().map(|&id| (id, copies(id))).collect()
    }

    /// True if a server has been removed or destroyed.
    pub fn has_lost_a_server(&self) -> bool {
        self.servers.values().any(|server| server.is_gone)
    }

    /// The control state of each running server.
    pub fn states(&self) -> Vec<State> {
        self.running_replicas().values().map(Replica::read_stale).collect()
    }

    /// The state at the highest log index that any replica has ever applied.
    pub fn latest_state(&self) -> &State {
        &self.commit_history.latest_state
    }

    /// Every application that has existed, including those that the state has dropped.
    pub fn applications(&self) -> &BTreeMap<ApplicationId, Application> {
        &self.commit_history.applications
    }

    /// Every container that has existed, including those that the state has dropped.
    pub fn containers(&self) -> &BTreeMap<ContainerId, Container> {
        &self.commit_history.containers
    }

    pub fn service_of(&self, container: ContainerId) -> Option<&heddle_api::ServiceId> {
        self.applications().get(&container.application())?.service.as_ref()
    }

    pub fn is_system_service(&self, service: &heddle_api::ServiceId) -> bool {
        let mut applications =
            self.applications().values().filter(|it| it.service.as_ref() == Some(service));
        applications.any(|it| it.queue == heddle_api::QueueName::system())
    }

    pub fn processes(&self) -> &ProcessTable {
        &self.processes
    }

    pub fn running_processes(&self) -> impl Iterator<Item = (ContainerId, &SimulatedProcess)> {
        self.processes
            .iter()
            .filter(|(_, process)| process.ends_at > self.now())
            .map(|(&id, process)| (id, process))
    }
}

/// The log index of the last command applied to `state`, or 0 before the cluster is founded.
pub fn applied_index(state: &State) -> u64 {
    state.stamp().map_or(0, |stamp| stamp.index)
}
