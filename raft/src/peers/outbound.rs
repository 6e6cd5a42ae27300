//! Sends requests and snapshots to peers, and implements openraft's network traits.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use heddle_api::{BaseUrl, ReplicaId};
use heddle_codec::Record;
use heddle_host::{SharedHost, Transport, transport};
use heddle_storage::consensus::{Types, Vote};
use heddle_storage::{Error, SyncStatus};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::piggyback::{commit_delay_max, piggyback_commits};
use super::wire::{Envelope, PeerRequest, PeerResponse, RaftRpc};
use super::{
    LeaderConnections, MESSAGE_PATH, PeerRegistry, SNAPSHOT_PATH, SNAPSHOT_STALL_MAX,
    StreamableSnapshot,
};
use crate::clock::ClusterClock;
use crate::group::GroupId;

/// Replaces the timeout that openraft passes, which is a heartbeat interval or an election timeout.
/// In that time, a slow disk could neither store a full message nor save a vote.
const RPC_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct PeerNetwork {
    pub host: SharedHost,
    pub transport: Transport,
    pub registry: Arc<PeerRegistry>,
    /// Set when a query or a snapshot transfer hits a damaged record or a failing disk. This stops
    /// the server.
    pub storage_error: watch::Sender<Option<Error>>,
    /// The groups and peers whose last snapshot transfer failed. Only the first failure in a row is
    /// logged.
    pub failed_transfers: Arc<Mutex<BTreeSet<(GroupId, ReplicaId)>>>,
    /// The leader that last invited this server to join.
    pub inviter_url: Arc<Mutex<Option<BaseUrl>>>,
    pub clock: ClusterClock,
    pub leader_connections: Arc<LeaderConnections>,
    /// The sync status of the control group's log.
    pub syncs: watch::Receiver<SyncStatus>,
    /// A random number for each start. It distinguishes this process from one that runs on a copy
    /// of the same data directory.
    pub process_id: u64,
    /// Why this server has not been admitted yet, if it is still waiting.
    pub admission_wait_reason: Arc<Mutex<Option<String>>>,
}

impl PeerNetwork {
    /// Lengthens the `usual` timeout of a step that waits for a few syncs, while the disk is slow.
    pub(crate) fn extend_for_slow_disk(&self, usual: Duration) -> Duration {
        usual + 4 * self.syncs.borrow().last_duration
    }

    pub(crate) fn for_group<D>(&self, group: GroupId) -> GroupNetwork<D> {
        GroupNetwork { network: self.clone(), group, snapshots: PhantomData }
    }

    pub(crate) async fn request(
        &self,
        to: ReplicaId,
        message: PeerRequest,
        deadline: Duration,
    ) -> Result<PeerResponse, String> {
        self.request_at(&self.url_of(to)?, Some(to), message, deadline).await
    }

    /// The returned future borrows nothing, so that it can be spawned.
    pub(crate) fn request_at(
        &self,
        url: &BaseUrl,
        to: Option<ReplicaId>,
        message: PeerRequest,
        deadline: Duration,
    ) -> impl Future<Output = Result<PeerResponse, String>> + Send + use<> {
        let request = post(url, MESSAGE_PATH, Bytes::from(self.envelope(to, message)));
        let transport = self.transport.clone();
        async move { decode_response(transport.call(request?, deadline).await) }
    }

    fn url_of(&self, id: ReplicaId) -> Result<BaseUrl, String> {
        self.registry.url_of(id).ok_or_else(|| "it is not among the peers".into())
    }

    fn envelope(&self, to: Option<ReplicaId>, message: PeerRequest) -> Vec<u8> {
        Envelope { from: self.registry.own_info(), to, message }.encode()
    }

    async fn send_snapshot(
        &self,
        to: ReplicaId,
        header: PeerRequest,
        data: impl StreamableSnapshot,
    ) -> Result<PeerResponse, String> {
        let envelope = self.envelope(Some(to), header);
        let head = [&(envelope.len() as u32).to_le_bytes()[..], &envelope].concat();
        let progress = Arc::new(Notify::new());
        let (on_progress, read_fault) = (progress.clone(), self.storage_error.clone());
        let frames = stream::iter([Ok(head)]).chain(self.host.stream_blocking(data.chunks())).map(
            move |chunk| {
                on_progress.notify_one();
                let chunk =
                    chunk.inspect_err(|error| drop(read_fault.send_replace(Some(error.clone()))));
                chunk.map(|chunk| Frame::data(Bytes::from(chunk)))
            },
        );
        let body = BodyExt::map_err(StreamBody::new(frames), Into::into).boxed_unsync();
        let request = post(&self.url_of(to)?, SNAPSHOT_PATH, body)?;
        let exchange =
            async { transport::collect("the peer", self.transport.send(request).await?).await };
        let stalled = async {
            while tokio::time::timeout(SNAPSHOT_STALL_MAX, progress.notified()).await.is_ok() {}
        };
        tokio::select! {
            response = exchange => decode_response(response),
            () = stalled => Err("the snapshot made no progress".into()),
        }
    }
}

fn post<B>(url: &BaseUrl, path: &str, body: B) -> Result<Request<B>, String> {
    Request::post(format!("{url}{path}")).body(body).map_err(|error| error.to_string())
}

fn decode_response(
    response: Result<Response<Bytes>, transport::Error>,
) -> Result<PeerResponse, String> {
    let response = response.map_err(|error| error.to_string())?;
    if response.status() == StatusCode::UNAUTHORIZED {
        return Err("it rejects this server's token: give both the same --secrets".into());
    }
    if !response.status().is_success() {
        return Err(format!("it answers {}", response.status()));
    }
    PeerResponse::decode(response.body())
        .map_err(|_| "this release cannot decode its response".into())
}

/// Creates the peer clients of one group. `D` is the type of the group's snapshots.
pub(crate) struct GroupNetwork<D> {
    network: PeerNetwork,
    group: GroupId,
    snapshots: PhantomData<fn(D)>,
}

impl<D: StreamableSnapshot> RaftNetworkFactory<Types> for GroupNetwork<D> {
    type Network = PeerClient<D>;

    async fn new_client(&mut self, id: ReplicaId, (): &()) -> PeerClient<D> {
        PeerClient { group_network: self.network.for_group(self.group), id }
    }
}

pub(crate) struct PeerClient<D> {
    group_network: GroupNetwork<D>,
    id: ReplicaId,
}

/// Every failure counts as unreachable, because only that makes openraft back off.
fn unreachable_error(outcome: Result<PeerResponse, String>) -> Unreachable<Types> {
    Unreachable::from_string(super::describe_failure(outcome))
}

type RpcResult<T> = Result<T, RPCError<Types>>;

impl<D> PeerClient<D> {
    /// Runs the request in its own task, so that it continues after the caller has timed out.
    /// Cancelling the request would close its connection. If connecting takes longer than a vote or
    /// a heartbeat may, as with TLS on a busy machine, every retry would then fail in the same way.
    async fn call(&self, rpc: RaftRpc) -> Result<PeerResponse, String> {
        let GroupNetwork { ref network, group, .. } = self.group_network;
        let (url, message) = (network.url_of(self.id)?, PeerRequest::Raft(group, rpc));
        let deadline = network.extend_for_slow_disk(RPC_TIMEOUT);
        let exchange = network.request_at(&url, Some(self.id), message, deadline);
        tokio::spawn(exchange).await.map_err(|error| error.to_string())?
    }

    async fn request_vote(&self, rpc: RaftRpc) -> RpcResult<VoteResponse<Types>> {
        match self.call(rpc).await {
            Ok(PeerResponse::VoteResult(response)) => Ok(response.into()),
            other => Err(unreachable_error(other).into()),
        }
    }
}

impl<D: StreamableSnapshot> RaftNetworkV2<Types> for PeerClient<D> {
    type SnapshotData = D;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        let (previous, last) = (request.prev_log_id, request.last_log_id());
        Ok(match self.call(RaftRpc::Append(request.into())).await {
            Ok(PeerResponse::Accepted) => Ok(last),
            Ok(PeerResponse::AcceptedThrough(id)) => Ok(id.map(Into::into)),
            Ok(PeerResponse::Conflict) if let Some(log_id) = previous => {
                Err(AppendError::Conflict { log_id, hint: None })
            }
            Ok(PeerResponse::Vote(vote)) => Err(AppendError::HigherVote(vote.into())),
            other => return Err(unreachable_error(other).into()),
        })
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let requests = piggyback_commits(requests, commit_delay_max(self.group_network.group));
        stream_append_sequential(self, Box::pin(requests), option)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(RaftRpc::PreVote(request.into())).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(RaftRpc::Vote(request.into())).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let rpc = RaftRpc::TransferLeader {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().map(|&id| id.into()),
        };
        match self.call(rpc).await {
            Ok(PeerResponse::Accepted) => Ok(Ok(())),
            other => Err(unreachable_error(other).into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, D>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        // A leader that has just been deposed may have applied its successor's entries.
        if snapshot.meta.last_log_id.is_some_and(|id| id.leader_id > vote.leader_id) {
            return Err(unreachable_error(Err("this server no longer leads".into())).into());
        }
        let header = PeerRequest::Snapshot { group: self.group_network.group, vote: vote.into() };
        let GroupNetwork { ref network, group, .. } = self.group_network;
        let outcome = tokio::select! {
            closed = cancel => return Err(closed.into()),
            outcome = network.send_snapshot(self.id, header, snapshot.snapshot) => outcome,
        };
        if let Ok(PeerResponse::Vote(vote)) = outcome {
            network.failed_transfers.lock().remove(&(group, self.id));
            return Ok(SnapshotResponse::new(vote.into()));
        }
        let cause = super::describe_failure(outcome);
        if network.failed_transfers.lock().insert((group, self.id)) {
            tracing::warn!(?group, "cannot send server {} a snapshot yet: {cause}", self.id);
        }
        Err(unreachable_error(Err(cause)).into())
    }
}
