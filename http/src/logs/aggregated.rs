//! Reads the copy of a log that outlives its node.

use std::io::{self, Read};
use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use flate2::read::DeflateDecoder;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use heddle_api::upload::{AggregatedLog, Bundle, Content, TAIL_BYTES_MAX};
use heddle_api::{Code, ContainerId};
use heddle_storage::timeline::LogsOf;

use super::Holder;
use crate::failure::{Answer, Failure};
use crate::server::Server;
use crate::timeline::Shards;

/// The node is asked for `target` first, since it may have more than a tail. `show` makes the same
/// reply from the aggregated copy.
pub async fn from_node_or_aggregate<F: Future<Output = Answer<Response>>>(
    server: &Server,
    holder: Holder,
    target: &str,
    wait: Duration,
    show: impl FnOnce(Bundle) -> F,
) -> Answer<Response> {
    // A machine that is gone can take seconds not to answer.
    if holder.has_ended
        && !holder.is_present
        && let Ok(Some(bundle)) = look_up(server, holder.container, true).await
    {
        return show(bundle).await;
    }
    let failure = match holder.get(server, target, wait).await {
        Ok(response) => return Ok(response),
        Err(failure) if failure.code == Code::NodeUnreachable && !holder.has_ended => {
            return Err(failure);
        }
        Err(failure) => failure,
    };
    for is_stale in [true, false] {
        match look_up(server, holder.container, is_stale).await {
            Ok(Some(bundle)) => return show(bundle).await,
            // To say that the log is gone might be untrue.
            Err(unavailable) if failure.code == Code::LogsGone => return Err(unavailable),
            Ok(None) => {}
            Err(_) => break,
        }
    }
    Err(failure)
}

/// A bundle never changes, so any replica that has it will do.
async fn look_up(server: &Server, id: ContainerId, is_stale: bool) -> Answer<Option<Bundle>> {
    Shards::new(server, is_stale).ask(id.application(), LogsOf(id)).await
}

/// Part of an aggregated log.
pub struct Excerpt {
    /// Bytes between the offset that was asked for and the excerpt, which are gone.
    pub dropped: u64,
    pub length: u64,
    pub next_offset: u64,
    pub chunks: BoxStream<'static, io::Result<Bytes>>,
}

impl Excerpt {
    pub async fn of(
        server: &Server,
        id: ContainerId,
        AggregatedLog { name, kept, content, .. }: AggregatedLog,
        offset: u64,
        limit: Option<u64>,
    ) -> Answer<Self> {
        let start = offset.max(kept.start);
        let length = kept.end.saturating_sub(start).min(limit.unwrap_or(u64::MAX));
        let wanted = start - kept.start..start - kept.start + length;
        let cut = move |all: Vec<u8>| {
            let part = all.get(wanted.start as usize..wanted.end as usize);
            part.map(Bytes::copy_from_slice).ok_or(io::ErrorKind::UnexpectedEof.into())
        };
        let mut chunks = match content {
            _ if length == 0 => stream::empty().boxed(),
            Content::Plain(plain) => stream::iter([cut(plain.0)]).boxed(),
            Content::Deflated(deflated) => {
                let part = server.unblock(move || inflate(&deflated.0).and_then(cut)).await;
                stream::iter([part]).boxed()
            }
            Content::InBucket => {
                let detail = format!(
                    "the logs of {id} are in a log store, and this server has no --log-store"
                );
                let bucket = server.logs.bucket().ok_or(Failure::new(Code::Internal, detail))?;
                let skipped = start - kept.start;
                bucket.get(id, &name, skipped..skipped + length).map_err(io::Error::other).boxed()
            }
        };
        // Once the reply has begun, a failure can only cut it short.
        let first = chunks.try_next().await.map_err(|error| {
            Failure::new(
                Code::Internal,
                format!("cannot read the aggregated logs of {id}: {error}"),
            )
        })?;
        let chunks = stream::iter(first.map(Ok)).chain(chunks).boxed();
        Ok(Self { dropped: start - offset, length, next_offset: start + length, chunks })
    }
}

fn inflate(deflated: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    DeflateDecoder::new(deflated).take(TAIL_BYTES_MAX).read_to_end(&mut plain)?;
    Ok(plain)
}
