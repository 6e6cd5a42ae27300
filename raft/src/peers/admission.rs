//! Decides whether a starting server may take part in Raft, by checking its identity with its
//! peers.
//!
//! A server with an empty data directory may be new, or may have been wiped. A cluster is founded
//! only when every founder has responded, since a silent founder may be the only one that remembers
//! an earlier cluster. After the founding, a founder needs a majority without counting itself, so
//! at least one of those peers also responded when its id was first admitted. A single founder has
//! no peers, so it first waits to be contacted by a cluster that has grown from it.
//!
//! A server that joins later is admitted by the control log, which ties each id to one data
//! directory permanently.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use heddle_api::{BaseUrl, ReplicaId};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::PeerNetwork;
use super::identity::AdmissionStatus;
use super::wire::{PeerRefusal, PeerRequest, PeerResponse};
use crate::{JoinSettings, LeaderInfo, RaftSettings, ServerFault};

const HELLO_TIMEOUT: Duration = Duration::from_millis(500);
/// Allows for the health check of every member that the leader makes before it replaces one.
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
const ADMISSION_RETRY_PAUSE: Duration = Duration::from_millis(50);
const MEMBERSHIP_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
struct HelloResponses {
    welcomed_by: BTreeSet<ReplicaId>,
    founded: bool,
    refusals: BTreeMap<ReplicaId, PeerRefusal>,
    /// The reason for each peer that did not welcome this server.
    failures: Vec<String>,
}

impl PeerNetwork {
    /// Returns when this server may take part in Raft.
    pub async fn wait_for_admission(&self, settings: &RaftSettings) -> Result<(), ServerFault> {
        let mut warned_at = Instant::now();
        let listen_until = warned_at + settings.listen_before_founding;
        while !self.registry.is_admitted() {
            let wait_reason = match &settings.joining {
                Some(joining) => self.try_join(joining).await?,
                None => self.try_admission_by_founders(Instant::now() >= listen_until).await?,
            };
            self.admission_wait_reason.lock().clone_from(&wait_reason);
            let Some(wait_reason) = wait_reason else { break };
            if warned_at.elapsed() > WARNING_INTERVAL {
                warned_at = Instant::now();
                tracing::warn!("{wait_reason}");
            }
            sleep(ADMISSION_RETRY_PAUSE).await;
        }
        Ok(())
    }

    /// Returns the reason to keep waiting, or `None` once this server is admitted.
    async fn try_admission_by_founders(
        &self,
        has_listened: bool,
    ) -> Result<Option<String>, ServerFault> {
        let others = self.registry.other_members();
        let mut responses =
            self.send_hellos(&others | &self.registry.contacted_non_founders()).await;
        responses.welcomed_by.retain(|id| others.contains(id));
        responses.founded |= !self.registry.contacted_non_founders().is_empty();
        let failures = responses.failures.join("; ");
        let knows_this_id = |refusal: &PeerRefusal| {
            matches!(refusal, PeerRefusal::OtherIncarnation | PeerRefusal::Removed)
        };
        if responses.refusals.values().any(knows_this_id) {
            return Err(self.lost_data_fault(&failures));
        }
        self.check_refusals(&responses)?;
        let status =
            if responses.founded { AdmissionStatus::Joined } else { AdmissionStatus::Founder };
        let missing = &others - &responses.welcomed_by;
        if responses.founded && responses.welcomed_by.len() < self.majority() {
            return Ok(Some(format!("waiting for more peers: {failures}")));
        } else if !responses.founded && !missing.is_empty() {
            return Ok(Some(format!(
                "a new cluster needs every founder, and {missing:?} of --peers are missing: {failures}"
            )));
        } else if !responses.founded && others.is_empty() && !has_listened {
            return Ok(Some("waiting in case an existing cluster contacts this server".into()));
        }
        self.registry.on_admitted(status).await?;
        Ok(None)
    }

    /// Returns the reason to keep waiting, or `None` once this server is admitted.
    async fn try_join(&self, joining: &JoinSettings) -> Result<Option<String>, ServerFault> {
        let JoinSettings { ref through, role, replaces } = *joining;
        let Some(through) = self.inviter_url.lock().clone().or(through.clone()) else {
            return Ok(Some("waiting for `heddle admin replica add`".into()));
        };
        let send_join = async |url| {
            self.request_at(&url, None, PeerRequest::Join { role, replaces }, JOIN_TIMEOUT).await
        };
        let response = match send_join(through.clone()).await {
            Ok(PeerResponse::Redirect(leader)) => send_join(leader).await,
            response => response,
        };
        match response {
            Ok(PeerResponse::Joined { cluster, epoch, founders, topology }) => {
                self.registry.on_joined(cluster, epoch, founders, topology).await?;
                Ok(None)
            }
            Ok(PeerResponse::Refused(refusal @ (PeerRefusal::IdTaken | PeerRefusal::Removed))) => {
                Err(self.lost_data_fault(&refusal.to_string()))
            }
            Ok(PeerResponse::Refused(refusal)) => {
                Err(ServerFault::NotAdmitted { through: through.clone(), why: refusal.to_string() })
            }
            other => {
                Ok(Some(format!("waiting to join {through}: {}", super::describe_failure(other))))
            }
        }
    }

    fn lost_data_fault(&self, refusals: &str) -> ServerFault {
        ServerFault::NotAMember(format!(
            "server {} has taken part before, with data that this directory does not have, so it \
             may not vote again ({refusals}). Start it with its own data directory, or with a new \
             --id and --join: see \"A damaged or lost data directory\" in \
             docs/operators/operations.md",
            self.registry.id(),
        ))
    }

    /// Sends `Hello` to the peers until all have welcomed this server, and again whenever there is
    /// no leader. Returns only if this server must stop: it has a duplicate, it has been removed,
    /// the cluster has been rebuilt, or a majority refuses it.
    pub async fn monitor_membership(
        &self,
        leader_info: watch::Receiver<LeaderInfo>,
        joining: Option<&JoinSettings>,
    ) -> ServerFault {
        if let Err(fault) = self.check_no_duplicate_known_to_peers().await {
            return fault;
        }
        let (mut welcomed_by, mut refusals) = (BTreeSet::new(), BTreeMap::new());
        loop {
            let has_no_leader = leader_info.borrow().leader.is_none();
            if has_no_leader || !self.registry.other_members().is_subset(&welcomed_by) {
                let mut responses = self.send_hellos(self.registry.other_members()).await;
                // Every other server may have changed its address. Contacting the `--join` URL
                // tells the cluster where this server is.
                if let Some(JoinSettings { through: Some(through), .. }) =
                    joining.filter(|_| responses.welcomed_by.is_empty())
                    && let Ok(PeerResponse::Refused(
                        refusal @ (PeerRefusal::Removed | PeerRefusal::Rebuilt),
                    )) = self.request_at(through, None, PeerRequest::Hello, HELLO_TIMEOUT).await
                {
                    responses.refusals.insert(self.registry.id(), refusal);
                }
                if responses.refusals.values().any(|refusal| *refusal == PeerRefusal::Removed) {
                    return ServerFault::Removed(self.registry.id());
                }
                if let Err(fault) = self.check_refusals(&responses) {
                    return fault;
                }
                if !responses.refusals.is_empty() && responses.refusals != refusals {
                    tracing::error!(
                        "a peer refuses this server: {}",
                        responses.failures.join("; ")
                    );
                }
                welcomed_by.extend(responses.welcomed_by);
                refusals = responses.refusals;
            }
            sleep(MEMBERSHIP_CHECK_INTERVAL).await;
        }
    }

    /// Fails if the cluster has been rebuilt, or if a majority refuses this server. One refusal is
    /// otherwise not enough, since the peer may be the misconfigured one. After admission, a
    /// refusal from a server that has taken over a former member's address does not count.
    fn check_refusals(&self, responses: &HelloResponses) -> Result<(), ServerFault> {
        if responses.refusals.values().any(|refusal| *refusal == PeerRefusal::Rebuilt) {
            return Err(ServerFault::NotAMember(
                "the cluster has been restored or recovered without this server. Start it with an \
                 empty directory, and --join in place of --peers"
                    .into(),
            ));
        }
        let (is_admitted, refusals) = (self.registry.is_admitted(), responses.refusals.values());
        let counted = refusals
            .filter(|refusal| !is_admitted || !matches!(refusal, PeerRefusal::WrongServer { .. }));
        if counted.count() < self.majority() {
            return Ok(());
        }
        Err(ServerFault::NotAMember(format!(
            "most peers refuse this server ({}). Check --peers and --data-dir",
            responses.failures.join("; ")
        )))
    }

    fn majority(&self) -> usize {
        self.registry.other_members().len().div_ceil(2) + 1
    }

    /// Succeeds if server `id` responds at `url`, even with a refusal.
    pub async fn ping(&self, id: ReplicaId, url: &BaseUrl) -> Result<(), String> {
        match self.request_at(url, Some(id), PeerRequest::Hello, 2 * HELLO_TIMEOUT).await? {
            PeerResponse::Refused(wrong @ PeerRefusal::WrongServer { .. }) => {
                Err(wrong.to_string())
            }
            _ => Ok(()),
        }
    }

    async fn send_hellos(&self, peers: BTreeSet<ReplicaId>) -> HelloResponses {
        let send_hello = async |id| (id, self.request(id, PeerRequest::Hello, HELLO_TIMEOUT).await);
        let mut responses = HelloResponses::default();
        for (id, response) in join_all(peers.into_iter().map(send_hello)).await {
            match &response {
                Ok(PeerResponse::Welcome { founded }) => {
                    responses.welcomed_by.insert(id);
                    responses.founded |= founded;
                    continue;
                }
                Ok(PeerResponse::Refused(refusal)) => {
                    drop(responses.refusals.insert(id, refusal.clone()))
                }
                _ => {}
            }
            responses.failures.push(format!("peer {id}: {}", super::describe_failure(response)));
        }
        responses
    }
}
