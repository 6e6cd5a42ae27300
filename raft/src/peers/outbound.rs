//! Raft's messages on their way out.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use heddle_api::{BaseUrl, ReplicaId};
use heddle_host::{SharedHost, Transport, transport};
use heddle_storage::consensus::{Types, Vote};
use heddle_storage::{Image, Record};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::Notify;

use super::wire::{Answer, Envelope, Message};
use super::{MESSAGE_PATH, Roster, SNAPSHOT_PATH, SNAPSHOT_STALL_MAX};
use crate::machine::Snapshot;

/// openraft suggests one heartbeat interval, in which a slow disk could never take a full message.
const APPEND_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Network {
    pub host: SharedHost,
    pub transport: Transport,
    pub roster: Arc<Roster>,
    pub urls: Arc<BTreeMap<ReplicaId, BaseUrl>>,
}

impl Network {
    pub(super) async fn exchange(
        &self,
        to: ReplicaId,
        message: Message,
        deadline: Duration,
    ) -> Result<Answer, String> {
        let request = self.post(to, MESSAGE_PATH, self.envelope(to, message).into())?;
        read_answer(self.transport.call(request, deadline).await)
    }

    fn envelope(&self, to: ReplicaId, message: Message) -> Vec<u8> {
        Envelope { from: self.roster.introduction(), to, message }.encode()
    }

    fn post<B>(&self, to: ReplicaId, path: &str, body: B) -> Result<Request<B>, String> {
        let url = self.urls.get(&to).ok_or("it is not among the peers")?;
        Request::post(format!("{url}{path}")).body(body).map_err(|error| error.to_string())
    }

    async fn send_snapshot(
        &self,
        to: ReplicaId,
        vote: Vote,
        image: Image,
    ) -> Result<Answer, String> {
        let envelope = self.envelope(to, Message::Snapshot { vote: vote.into() });
        let head = [&(envelope.len() as u32).to_le_bytes()[..], &envelope].concat();
        let progress = Arc::new(Notify::new());
        let on_progress = progress.clone();
        let frames =
            stream::iter([head]).chain(chunks(self.host.clone(), image)).map(move |chunk| {
                on_progress.notify_one();
                Ok::<_, Infallible>(Frame::data(Bytes::from(chunk)))
            });
        let body = BodyExt::map_err(StreamBody::new(frames), Into::into).boxed_unsync();
        let request = self.post(to, SNAPSHOT_PATH, body)?;
        let exchange =
            async { transport::collect("the peer", self.transport.send(request).await?).await };
        let stalled = async {
            while tokio::time::timeout(SNAPSHOT_STALL_MAX, progress.notified()).await.is_ok() {}
        };
        tokio::select! {
            response = exchange => read_answer(response),
            () = stalled => Err("the snapshot made no progress".into()),
        }
    }
}

/// Encodes a chunk whenever the connection has room for one.
fn chunks(host: SharedHost, image: Image) -> impl Stream<Item = Vec<u8>> + Send {
    stream::unfold(image.into_chunks(), move |mut chunks| {
        let host = host.clone();
        async move { host.unblock(move || Some((chunks.next()?, chunks))).await }
    })
}

fn read_answer(response: Result<Response<Bytes>, transport::Error>) -> Result<Answer, String> {
    let response = response.map_err(|error| error.to_string())?;
    if !response.status().is_success() {
        return Err(format!("it answers {}", response.status()));
    }
    Answer::decode(response.body()).map_err(|_| "its answer is not this release's".into())
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: ReplicaId, _: &BasicNode) -> Peer {
        Peer { network: self.clone(), id }
    }
}

pub struct Peer {
    network: Network,
    id: ReplicaId,
}

/// Every failure counts as unreachable, because only that makes openraft back off.
fn failed(outcome: Result<Answer, String>) -> Unreachable<Types> {
    Unreachable::from_string(match outcome {
        Ok(Answer::Refused(refusal)) => refusal.to_string(),
        Ok(Answer::Unable(cause)) | Err(cause) => cause,
        Ok(other) => format!("unexpected answer {other:?}"),
    })
}

type Called<T> = Result<T, RPCError<Types>>;

impl Peer {
    async fn canvass(&self, message: Message, option: RPCOption) -> Called<VoteResponse<Types>> {
        match self.network.exchange(self.id, message, option.hard_ttl()).await {
            Ok(Answer::Ballot(ballot)) => Ok(ballot.into()),
            other => Err(failed(other).into()),
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Called<AppendEntriesResponse<Types>> {
        let message = Message::Append(request.into());
        Ok(match self.network.exchange(self.id, message, APPEND_TIMEOUT).await {
            Ok(Answer::Accepted) => AppendEntriesResponse::Success,
            Ok(Answer::AcceptedThrough(id)) => {
                AppendEntriesResponse::PartialSuccess(id.map(Into::into))
            }
            Ok(Answer::Conflict) => AppendEntriesResponse::Conflict,
            Ok(Answer::Vote(vote)) => AppendEntriesResponse::HigherVote(vote.into()),
            other => return Err(failed(other).into()),
        })
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Called<VoteResponse<Types>> {
        self.canvass(Message::PreVote(request.into()), option).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Called<VoteResponse<Types>> {
        self.canvass(Message::Vote(request.into()), option).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Called<TransferLeaderResponse<Types>> {
        let message = Message::TransferLeader {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().map(|&id| id.into()),
        };
        match self.network.exchange(self.id, message, option.hard_ttl()).await {
            Ok(Answer::Accepted) => Ok(Ok(())),
            other => Err(failed(other).into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            outcome = self.network.send_snapshot(self.id, vote, snapshot.snapshot) => match outcome {
                Ok(Answer::Vote(vote)) => Ok(SnapshotResponse::new(vote.into())),
                other => Err(failed(other).into()),
            },
        }
    }
}
