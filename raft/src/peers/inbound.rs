//! Handles requests and snapshots from peers. Both entry points take the HTTP request's body, and
//! return the response's body.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use heddle_api::ShardId;
use heddle_codec::Record;
use heddle_storage::SnapshotDecoder;
use heddle_storage::consensus::{Types, Vote};
use heddle_storage::shard::CheckpointReceiver;
use openraft::Raft;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest};
use openraft::storage::RaftStateMachine;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::wire::{Envelope, PeerRefusal, PeerRequest, PeerResponse, RaftRpc};
use super::{InboundConnection, SNAPSHOT_STALL_MAX, StreamableSnapshot};
use crate::group::GroupId;
use crate::shards::LocalShard;
use crate::{Error, Replica};

const SNAPSHOT_ENVELOPE_BYTES_MAX: u32 = 4096;
const SNAPSHOT_READ_BYTES: usize = 1 << 20;

/// The error is also a response, so that `?` can return a refusal to the peer.
type HandlerResult<T = PeerResponse> = Result<T, PeerResponse>;

fn unavailable(cause: impl ToString) -> PeerResponse {
    PeerResponse::Unavailable(cause.to_string())
}

impl Replica {
    pub async fn on_peer_message(&self, body: &[u8], connection: &InboundConnection) -> Vec<u8> {
        let envelope = match self.decode_envelope(body) {
            Ok(envelope) => envelope,
            Err(response) => return response.encode(),
        };
        let format = envelope.from.format;
        let response = self
            .with_random_seed(self.handle_message(envelope, connection))
            .await
            .unwrap_or_else(|response| response);
        response.encode_up_to(format).unwrap_or_else(|needs| unavailable(needs).encode())
    }

    pub async fn on_peer_snapshot(&self, body: impl AsyncRead + Send) -> Vec<u8> {
        self.with_random_seed(self.handle_snapshot(body))
            .await
            .unwrap_or_else(|response| response)
            .encode()
    }

    fn decode_envelope(&self, bytes: &[u8]) -> HandlerResult<Envelope> {
        Envelope::decode_up_to(bytes, self.0.settings.format).map_err(unavailable)
    }

    async fn check_sender(&self, envelope: Envelope) -> HandlerResult<Envelope> {
        // The sender may be a duplicate of a member, so its URL must not be recorded as that
        // member's new address.
        if matches!(envelope.message, PeerRequest::ProcessInfo) {
            return Ok(envelope);
        }
        if matches!(envelope.message, PeerRequest::Identify | PeerRequest::Invite) {
            let not_standby = || unavailable("it was not started with --standby");
            return self.0.settings.joining.as_ref().map(|_| envelope).ok_or_else(not_standby);
        }
        // A server that requests to join is not a member yet. The control log decides whether to
        // admit it.
        if !matches!(envelope.message, PeerRequest::Join { .. })
            && let Some(refusal) = self
                .0
                .registry
                .check_peer(&envelope.from, envelope.to)
                .await
                .map_err(unavailable)?
        {
            return Err(match refusal {
                // This server is joining, and does not know the founders yet. A few such refusals
                // would make real members conclude that they are in the wrong cluster.
                PeerRefusal::OtherFounders { founders } if founders.is_empty() => {
                    unavailable("it is joining")
                }
                refusal => PeerResponse::Refused(refusal),
            });
        }
        if !self.0.has_joined.load(Ordering::Acquire)
            && !matches!(envelope.message, PeerRequest::Hello | PeerRequest::Clock(_))
        {
            return Err(unavailable("it is still waiting for its peers to admit it"));
        }
        Ok(envelope)
    }

    async fn handle_message(
        &self,
        envelope: Envelope,
        connection: &InboundConnection,
    ) -> HandlerResult {
        let Envelope { from, message, .. } = self.check_sender(envelope).await?;
        if matches!(message, PeerRequest::Raft(_, RaftRpc::Append(_))) {
            self.0.network.leader_connections.add(from.id, connection);
        }
        match message {
            PeerRequest::Hello => {
                Ok(PeerResponse::Welcome { founded: self.0.registry.cluster().is_some() })
            }
            PeerRequest::Clock(wall_ms) => {
                self.0.network.clock.on_peer_request(from.id, wall_ms);
                Ok(PeerResponse::Clock(self.0.host.now_ms()))
            }
            PeerRequest::ProcessInfo => Ok(self.0.network.process_info(from.id)),
            PeerRequest::Health => Ok(PeerResponse::Health(self.server_health().await)),
            PeerRequest::Identify => {
                Ok(PeerResponse::Identified(self.0.registry.own_info(), self.role()))
            }
            PeerRequest::Invite => {
                self.0.network.inviter_url.lock().replace(from.url);
                Ok(PeerResponse::Accepted)
            }
            PeerRequest::Join { role, replaces } => {
                match self.on_join(from, role, replaces).await {
                    Err(Error::NotLeader) => {
                        let leader = self.0.leader_tracker.leader().and_then(|id| self.url_of(id));
                        leader
                            .map(PeerResponse::Redirect)
                            .ok_or_else(|| unavailable("it knows of no leader"))
                    }
                    response => response.map_err(unavailable),
                }
            }
            PeerRequest::Raft(GroupId::Control, rpc) => {
                if matches!(rpc, RaftRpc::Append(_)) {
                    self.0.leader_tracker.on_heard_from(from.id);
                }
                handle_rpc(&self.0.raft, rpc).await
            }
            PeerRequest::Raft(GroupId::Shard(shard), rpc) => {
                let local = self.require_local_shard(shard)?;
                if let RaftRpc::PreVote(vote_request) | RaftRpc::Vote(vote_request) = &rpc
                    && vote_request.last_log_id() < local.disk.election_floor()
                {
                    return Err(unavailable("it once had a longer log than the candidate's"));
                }
                handle_rpc(&local.raft, rpc).await
            }
            PeerRequest::ShardRequest(shard, request) => {
                Ok(PeerResponse::ShardResponse(self.0.shards.serve(shard, request).await))
            }
            PeerRequest::TopologyRevision => {
                self.leader_term().map_err(unavailable)?;
                Ok(PeerResponse::TopologyRevision(
                    self.0.applied.peek(|state| state.topology().revision),
                ))
            }
            PeerRequest::DrainWrites => {
                Ok(PeerResponse::Draining { has_writes: self.0.shards.drain_writes() })
            }
            PeerRequest::Snapshot { .. } => Err(unavailable("this route takes no snapshots")),
        }
    }

    fn require_local_shard(&self, shard: ShardId) -> HandlerResult<Arc<LocalShard>> {
        self.0.shards.get(shard).ok_or_else(|| unavailable("it does not hold the shard"))
    }

    async fn handle_snapshot(&self, body: impl AsyncRead + Send) -> HandlerResult {
        let mut body = pin!(body);
        let length = with_stall_timeout(body.read_u32_le()).await?;
        let mut envelope = vec![0; length.min(SNAPSHOT_ENVELOPE_BYTES_MAX) as usize];
        with_stall_timeout(body.read_exact(&mut envelope)).await?;
        let envelope = self.check_sender(self.decode_envelope(&envelope)?).await?;
        let PeerRequest::Snapshot { group, vote } = envelope.message else {
            return Err(unavailable("this route takes only snapshots"));
        };
        let (host, failed) = (&self.0.host, |error| self.on_snapshot_error(error));
        match group {
            GroupId::Control => {
                let reader = self
                    .read_body_into(body, SnapshotDecoder::default(), SnapshotDecoder::push)
                    .await?;
                install_snapshot(&self.0.raft, vote.into(), reader.finish().map_err(failed)?).await
            }
            GroupId::Shard(shard) => {
                let local = self.require_local_shard(shard)?;
                let disk = local.disk.clone();
                let reader =
                    host.unblock(move || disk.receive_checkpoint()).await.map_err(failed)?;
                let reader = self.read_body_into(body, reader, CheckpointReceiver::push).await?;
                let checkpoint = host.unblock(move || reader.finish()).await.map_err(failed)?;
                install_snapshot(&local.raft, vote.into(), checkpoint).await
            }
        }
    }

    /// The leader sends a damaged stream again. A disk error would only repeat, so it stops the
    /// server.
    fn on_snapshot_error(&self, error: heddle_storage::Error) -> PeerResponse {
        tracing::warn!("cannot take the leader's snapshot: {error}");
        if matches!(error, heddle_storage::Error::Disk { .. }) {
            self.0.network.storage_error.send_replace(Some(error.clone()));
        }
        unavailable(error)
    }

    async fn read_body_into<R: Send + 'static>(
        &self,
        mut body: Pin<&mut (impl AsyncRead + Send)>,
        mut reader: R,
        push: fn(&mut R, &[u8]) -> Result<(), heddle_storage::Error>,
    ) -> HandlerResult<R> {
        loop {
            let mut chunk = Vec::with_capacity(SNAPSHOT_READ_BYTES);
            if with_stall_timeout(body.read_buf(&mut chunk)).await? == 0 {
                return Ok(reader);
            }
            let push = move || push(&mut reader, &chunk).map(|()| reader);
            reader =
                self.0.host.unblock(push).await.map_err(|error| self.on_snapshot_error(error))?;
        }
    }
}

async fn handle_rpc<M: RaftStateMachine<Types>>(
    raft: &Raft<Types, M>,
    rpc: RaftRpc,
) -> HandlerResult {
    let own_vote = || raft.server_metrics().borrow_watched().vote;
    Ok(match rpc {
        RaftRpc::Append(append) => {
            let request = AppendEntriesRequest::from(append);
            let last = request.last_log_id();
            match raft.append_entries(request).await.map_err(unavailable)? {
                Ok(accepted) if accepted == last => PeerResponse::Accepted,
                Ok(accepted) => PeerResponse::AcceptedThrough(accepted.map(Into::into)),
                Err(AppendError::Conflict { .. }) => PeerResponse::Conflict,
                Err(AppendError::HigherVote(vote)) => PeerResponse::Vote(vote.into()),
            }
        }
        RaftRpc::PreVote(vote_request) => {
            let request = vote_request.into_request(own_vote());
            PeerResponse::VoteResult(raft.pre_vote(request).await.map_err(unavailable)?.into())
        }
        RaftRpc::Vote(vote_request) => {
            let request = vote_request.into_request(own_vote());
            PeerResponse::VoteResult(raft.vote(request).await.map_err(unavailable)?.into())
        }
        RaftRpc::TransferLeader { from, to, last } => {
            let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
            raft.handle_transfer_leader(request)
                .await
                .map_err(unavailable)?
                .map_err(unavailable)?;
            PeerResponse::Accepted
        }
    })
}

async fn install_snapshot<M: RaftStateMachine<Types, SnapshotData: StreamableSnapshot>>(
    raft: &Raft<Types, M>,
    vote: Vote,
    data: M::SnapshotData,
) -> HandlerResult {
    let snapshot = data.into_snapshot();
    let (group, index) =
        (&raft.config().cluster_name, snapshot.meta.last_log_id.map(|id| id.index));
    tracing::info!(group, index, "catching up from the leader's snapshot");
    let installed = raft.install_full_snapshot(vote, snapshot).await;
    Ok(PeerResponse::Vote(installed.map_err(unavailable)?.vote.into()))
}

async fn with_stall_timeout<T>(read: impl Future<Output = std::io::Result<T>>) -> HandlerResult<T> {
    timeout(SNAPSHOT_STALL_MAX, read).await.map_err(unavailable)?.map_err(unavailable)
}
