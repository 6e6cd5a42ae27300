//! Raft's messages on their way in. Both entry points take a body and give the body of the reply.

use std::pin::pin;

use heddle_storage::{ImageReader, Record};
use openraft::raft::{AppendEntriesResponse, TransferLeaderRequest};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::SNAPSHOT_STALL_MAX;
use super::wire::{Answer, Envelope, Message};
use crate::Replica;
use crate::machine::snapshot_of;

const SNAPSHOT_ENVELOPE_BYTES_MAX: u32 = 4096;
const SNAPSHOT_READ_BYTES: usize = 1 << 20;

/// Leaves early with the answer that says what went wrong.
type Attempt = Result<Answer, Answer>;

fn unable(cause: impl ToString) -> Answer {
    Answer::Unable(cause.to_string())
}

impl Replica {
    pub async fn on_peer_message(&self, body: &[u8]) -> Vec<u8> {
        self.seeded(self.answer_message(body)).await.unwrap_or_else(|answer| answer).encode()
    }

    pub async fn on_peer_snapshot(&self, body: impl AsyncRead + Send) -> Vec<u8> {
        self.seeded(self.answer_snapshot(body)).await.unwrap_or_else(|answer| answer).encode()
    }

    async fn open_envelope(&self, bytes: &[u8]) -> Result<Envelope, Answer> {
        let envelope = Envelope::decode(bytes).map_err(unable)?;
        if let Some(refusal) =
            self.0.roster.vet(&envelope.from, envelope.to).await.map_err(unable)?
        {
            return Err(Answer::Refused(refusal));
        }
        if !self.0.roster.is_admitted() && !matches!(envelope.message, Message::Hello) {
            return Err(unable("it is still waiting for its peers to admit it"));
        }
        Ok(envelope)
    }

    async fn answer_message(&self, body: &[u8]) -> Attempt {
        let Envelope { from, message, .. } = self.open_envelope(body).await?;
        let raft = &self.0.raft;
        Ok(match message {
            Message::Hello => {
                Answer::Welcome { founded: self.0.roster.introduction().cluster.is_some() }
            }
            Message::Append(append) => {
                self.0.leadership.on_heard_from(from.id);
                match raft.append_entries(append.into()).await.map_err(unable)? {
                    AppendEntriesResponse::Success => Answer::Accepted,
                    AppendEntriesResponse::PartialSuccess(id) => {
                        Answer::AcceptedThrough(id.map(Into::into))
                    }
                    AppendEntriesResponse::Conflict => Answer::Conflict,
                    AppendEntriesResponse::HigherVote(vote) => Answer::Vote(vote.into()),
                }
            }
            Message::PreVote(candidacy) => {
                Answer::Ballot(raft.pre_vote(candidacy.into()).await.map_err(unable)?.into())
            }
            Message::Vote(candidacy) => {
                Answer::Ballot(raft.vote(candidacy.into()).await.map_err(unable)?.into())
            }
            Message::TransferLeader { from, to, last } => {
                let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
                raft.handle_transfer_leader(request).await.map_err(unable)?.map_err(unable)?;
                Answer::Accepted
            }
            Message::Snapshot { .. } => unable("a snapshot has a route of its own"),
        })
    }

    async fn answer_snapshot(&self, body: impl AsyncRead + Send) -> Attempt {
        let mut body = pin!(body);
        let length = patiently(body.read_u32_le()).await?;
        let mut envelope = vec![0; length.min(SNAPSHOT_ENVELOPE_BYTES_MAX) as usize];
        patiently(body.read_exact(&mut envelope)).await?;
        let Message::Snapshot { vote } = self.open_envelope(&envelope).await?.message else {
            return Err(unable("this route takes only snapshots"));
        };

        let mut reader = ImageReader::default();
        loop {
            let mut chunk = Vec::with_capacity(SNAPSHOT_READ_BYTES);
            if patiently(body.read_buf(&mut chunk)).await? == 0 {
                break;
            }
            let push = move || reader.push(&chunk).map(|()| reader);
            reader = self.0.host.unblock(push).await.map_err(unable)?;
        }
        let snapshot = snapshot_of(reader.finish().map_err(unable)?);
        let index = snapshot.meta.last_log_id.map(|id| id.index);
        tracing::info!(index, "catching up from the leader's snapshot");
        let installed = self.0.raft.install_full_snapshot(vote.into(), snapshot).await;
        Ok(Answer::Vote(installed.map_err(unable)?.vote.into()))
    }
}

async fn patiently<T>(read: impl Future<Output = std::io::Result<T>>) -> Result<T, Answer> {
    timeout(SNAPSHOT_STALL_MAX, read).await.map_err(unable)?.map_err(unable)
}
