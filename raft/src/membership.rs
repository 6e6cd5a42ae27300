//! Adds and removes servers. The leader records the wanted members in the topology, and then
//! reconciles the control group's membership with it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::{BaseUrl, ReplicaId, ServerRole};
use heddle_statemachine::{Change, Command, Idempotency, Member, Rejection, Topology};
use heddle_storage::timeline::FILES_FORMAT;
use tokio::time::sleep;

use crate::group::{current_metrics, is_majority};
use crate::peers::{PeerInfo, PeerRefusal, PeerRequest, PeerResponse, describe_failure};
use crate::reconciler::{MembershipReconciler, TargetMembership};
use crate::{Error, LeaderTerm, Replica};

const VOTERS_MAX: usize = 7;
const MEMBERS_MAX: usize = 64;
/// The first format that can store a cluster's name.
const NAME_FORMAT: u16 = 2;
const TOPOLOGY_CHECK_PAUSE: Duration = Duration::from_millis(200);
const DRAIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const INVITATION_TIMEOUT: Duration = Duration::from_secs(3);
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(2);

impl Replica {
    /// Handles a server's request to join. A repeat is safe, since the topology records which data
    /// directory each id was given to.
    pub(crate) async fn on_join(
        &self,
        applicant: PeerInfo,
        role: ServerRole,
        replaces: Option<ReplicaId>,
    ) -> Result<PeerResponse, Error> {
        let PeerInfo { id, incarnation, url, format, .. } = applicant;
        let mut topology = Topology::clone(self.read().await?.topology());
        match topology.members.get(&id) {
            Some(member) if member.incarnation == Some(incarnation) => {
                return Ok(self.joined_response());
            }
            Some(_) => return Ok(PeerResponse::Refused(PeerRefusal::IdTaken)),
            None if topology.removed.contains(&id) => {
                return Ok(PeerResponse::Refused(PeerRefusal::Removed));
            }
            None => {}
        }
        if format < topology.format {
            let why = format!(
                "the cluster has format {}, and this release knows only {format}",
                topology.format
            );
            return Ok(PeerResponse::Refused(PeerRefusal::Other(why)));
        }
        if let Err(cause) = self.0.network.ping(id, &url).await {
            return Ok(PeerResponse::Unavailable(format!(
                "the leader cannot reach {url}: {cause}"
            )));
        }
        topology.members.insert(id, Member::new(url, role, Some(incarnation)));
        let prepared = match replaces {
            Some(old) if old == id => Err(Error::UnknownServer(old)),
            Some(old) => self.mark_leaving(&mut topology, old, Some(id)).await,
            None => Ok(()),
        };
        if let Err(error) = prepared {
            return Ok(PeerResponse::Refused(PeerRefusal::Other(error.to_string())));
        }
        if topology.members.len() > MEMBERS_MAX
            || topology.servers_not_leaving(ServerRole::Control).len() > VOTERS_MAX
        {
            let limits =
                format!("a cluster has at most {MEMBERS_MAX} servers and {VOTERS_MAX} voters");
            return Ok(PeerResponse::Refused(PeerRefusal::Other(limits)));
        }
        topology.place_shards();
        self.propose(Command::SetTopology(topology)).await?;
        tracing::info!("server {id} joins");
        Ok(self.joined_response())
    }

    fn joined_response(&self) -> PeerResponse {
        let state = self.read_stale();
        let cluster = state.cluster().expect("a term begins with the founding");
        let founders = self.0.registry.founders();
        PeerResponse::Joined {
            cluster,
            epoch: state.epoch(),
            founders,
            topology: state.topology().clone(),
        }
    }

    /// Adds the standby server at `url` to the cluster. A repeat is safe.
    pub async fn add_member(
        &self,
        url: &BaseUrl,
        replaces: Option<ReplicaId>,
    ) -> Result<ReplicaId, Error> {
        let cluster = self.read().await?.cluster();
        let refuse =
            |response| Error::Conflict(format!("cannot add {url}: {}", describe_failure(response)));
        let send =
            async |message| self.0.network.request_at(url, None, message, INVITATION_TIMEOUT).await;
        let (applicant, role) = match send(PeerRequest::Identify).await {
            Ok(PeerResponse::Identified(peer, role))
                if !peer.admitted || peer.cluster == cluster =>
            {
                (peer, role)
            }
            Ok(PeerResponse::Identified(..)) => {
                return Err(refuse(Err("it belongs to another cluster".into())));
            }
            other => return Err(refuse(other)),
        };
        let id = applicant.id;
        loop {
            match self.on_join(applicant.clone(), role, replaces).await {
                Err(Error::Rejected(Rejection::TopologyChanged)) => {}
                Ok(PeerResponse::Joined { .. }) => break,
                other => return Err(refuse(Ok(other?))),
            }
        }
        match send(PeerRequest::Invite).await {
            Ok(PeerResponse::Accepted) => {}
            other => return Err(refuse(other)),
        }
        // If the new server was already a member, `on_join` has not marked the old one as leaving.
        if let Some(old) = replaces.filter(|&old| old != id) {
            self.remove_member(old, false).await?;
        }
        Ok(id)
    }

    /// Marks a server as leaving. The server is removed once it is in no group any more, and the others
    /// have its files.
    pub async fn remove_member(&self, id: ReplicaId, may_lose_files: bool) -> Result<(), Error> {
        loop {
            let old = self.read().await?.topology().clone();
            let mut topology = Topology::clone(&old);
            self.mark_leaving(&mut topology, id, None).await?;
            if let Some(member) = topology.members.get_mut(&id) {
                member.may_lose_files |= may_lose_files && old.format >= FILES_FORMAT;
            }
            if topology == *old {
                return Ok(());
            }
            match self.propose(Command::SetTopology(topology)).await {
                Err(Error::Rejected(Rejection::TopologyChanged)) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    pub async fn set_timeline_retention(
        &self,
        retention_seconds: u64,
        idempotency: Idempotency,
    ) -> Result<(), Error> {
        loop {
            let old = Topology::clone(self.read().await?.topology());
            let reshape = Command::SetTopology(Topology { retention_seconds, ..old });
            match self.propose_idempotent(reshape, idempotency.clone()).await {
                Err(Error::Rejected(Rejection::TopologyChanged)) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Marks `id` as leaving in `topology`, unless that would leave a group without a quorum.
    /// Does nothing if the server is already leaving or removed.
    async fn mark_leaving(
        &self,
        topology: &mut Topology,
        id: ReplicaId,
        newcomer: Option<ReplicaId>,
    ) -> Result<(), Error> {
        match topology.members.get_mut(&id) {
            Some(member) if !member.leaving => member.leaving = true,
            None if !topology.removed.contains(&id) => return Err(Error::UnknownServer(id)),
            _ => return Ok(()),
        }
        topology.place_shards();
        let health = self.cluster_health().await;
        let is_up = |id: &ReplicaId| health.is_up(id) || Some(*id) == newcomer;
        let control =
            ("the control group".to_owned(), topology.servers_not_leaving(ServerRole::Control));
        let shards =
            (0..).zip(&topology.shards).map(|(id, voters)| (format!("shard {id}"), voters.clone()));
        match [control].into_iter().chain(shards).find(|(_, voters)| !is_majority(voters, is_up)) {
            Some((group, voters)) => {
                let up = voters.iter().copied().filter(is_up).collect();
                Err(Error::QuorumAtRisk { id, group, voters, up })
            }
            // A shard without a quorum could never finish the change, which would block every later
            // one.
            None => match health.shard_without_quorum() {
                Some((shard, voters)) => Err(Error::QuorumLost { shard, voters }),
                None => Ok(()),
            },
        }
    }
}

/// Makes the control servers voters, and all other members learners. Every member needs the control
/// log, which tells it where the shards belong.
pub(crate) async fn reconcile_control_group(replica: &Replica) -> Infallible {
    let mut reconciler = MembershipReconciler::default();
    loop {
        let changes = replica.subscribe(Change::Topology);
        let topology = replica.0.applied.peek(|state| state.topology().clone());
        let voters = topology.servers_not_leaving(ServerRole::Control);
        let learners = topology.members.keys().copied().filter(|id| !voters.contains(id)).collect();
        let pause = reconciler
            .step(&replica.0.raft, &TargetMembership { voters, learners, preferred_leader: None })
            .await;
        let pause = replica.0.host.aligned(pause);
        changes.wait_until(pause, |state| state.topology().revision != topology.revision).await;
    }
}

/// Removes the servers that have left every group. Also records what the servers report about
/// themselves: their addresses, their disk space, and the formats that they know.
pub(crate) async fn maintain_topology(replica: &Replica, term: &LeaderTerm) -> Infallible {
    let is_leaving = |topology: &Topology| topology.members.values().any(|member| member.leaving);
    loop {
        let changes = replica.subscribe(Change::Topology);
        let old = replica.0.applied.peek(|state| state.topology().clone());
        let (mut new, health) = (Topology::clone(&old), replica.cluster_health().await);
        for (&id, member) in &mut new.members {
            member.url = replica.0.registry.advertised_url(id).unwrap_or(member.url.clone());
            let disk = health.server(id).map(|server| server.disk);
            member.is_short_of_disk = disk.map_or(member.is_short_of_disk, |disk| disk.is_low);
        }
        let formats = old.members.keys().map(|&id| health.server(id).map(|server| server.format));
        if let Some(known_to_all) = formats.min().flatten().filter(|&format| format > old.format) {
            tracing::info!("every server knows format {known_to_all}, so it is switched on");
            new.format = known_to_all;
        }
        if old.format >= NAME_FORMAT {
            new.name = health.agreed_name().or(new.name);
        }
        if is_leaving(&old)
            && let Some(needed) = servers_still_needed(replica, &old).await
        {
            let gone =
                new.members.extract_if(.., |id, member| member.leaving && !needed.contains(id));
            new.removed.extend(gone.map(|(id, _)| id));
        }
        if new != *old {
            term.commit(replica, Command::SetTopology(new)).await;
        }
        sleep(TOPOLOGY_CHECK_PAUSE).await;
        changes.wait_until(HEALTH_CHECK_INTERVAL, |state| is_leaving(state.topology())).await;
    }
}

/// The servers that are still in a group, or that have asynchronous writes to commit or files
/// to hand over. Returns `None` while any shard has no leader.
async fn servers_still_needed(
    replica: &Replica,
    topology: &Topology,
) -> Option<BTreeSet<ReplicaId>> {
    let leaving = topology.members.iter().filter(|(_, member)| member.leaving);
    let busy = join_all(leaving.map(async |(&id, member)| {
        let response =
            replica.0.network.request(id, PeerRequest::DrainWrites, DRAIN_REQUEST_TIMEOUT).await;
        let is_needed = match response {
            Ok(PeerResponse::Draining { has_writes }) => has_writes,
            _ if member.may_lose_files || topology.format < FILES_FORMAT => false,
            // The server may only be slow or restarting, and may have the only copy of a file.
            _ => !replica.cluster_health().await.do_majorities_have_all_files(),
        };
        is_needed.then_some(id)
    }));
    let busy = busy.await;
    let shards = join_all(topology.shard_ids().map(|shard| replica.0.shards.members(shard))).await;
    let metrics = current_metrics(&replica.0.raft);
    let voters = metrics.membership_config.voter_ids();
    let mut needed =
        BTreeSet::from_iter(voters.chain(metrics.committed_membership_config.voter_ids()));
    needed.extend(busy.into_iter().flatten().chain([replica.id()]));
    for members in shards {
        needed.extend(members?);
    }
    Some(needed)
}
