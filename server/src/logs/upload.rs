//! Receives containers' logs from agents, and shrinks a log to its tail when room is short.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use heddle_api::limits::NAME_BYTES_MAX;
use heddle_api::upload::{LogBundle, LogDestination, LogIntentQuery, LogPartQuery};
use heddle_api::{Code, ContainerId, ShardId, UserName, within};
use heddle_files::bucket::Object;
use heddle_host::Chunks;
use heddle_statemachine::State;
use heddle_storage::timeline::{FilePurpose, LogChange, LogPartKind, NewLogPart, TimelineWrite};

use super::LogExcerpt;
use super::stored::{self, StoredLog};
use crate::files::PendingFile;
use crate::{Error, ReportingAgent, Result, Server};

/// Tells an agent where to put these ended containers' logs. A container is recorded before any of its
/// objects is put in the bucket, so that a crash leaves no orphaned object.
pub async fn begin_upload(
    server: &Server,
    agent: &ReportingAgent,
    containers: Vec<ContainerId>,
    LogIntentQuery { knows_parts }: LogIntentQuery,
) -> Result<LogDestination> {
    if server.files.bucket().is_some() {
        commit(server, agent, containers.into_iter().map(LogChange::UploadIntent).collect())
            .await?;
        return Ok(LogDestination::Bucket);
    }
    Ok(match (server.has_file_store(), knows_parts) {
        (false, _) => LogDestination::Shard { tail_bytes: server.files.settings.tail_bytes },
        (true, false) => LogDestination::Bucket,
        (true, true) => LogDestination::Parts,
    })
}

/// Stores an ended container's whole log: as an object of its own if there is a bucket, and otherwise as
/// the log's only part.
pub async fn put_object(
    server: &Server,
    agent: &ReportingAgent,
    (container, name): (ContainerId, String),
    length: u64,
    chunks: Chunks,
) -> Result<()> {
    let Some(bucket) = server.files.bucket().cloned() else {
        let part = new_part(server, container, name, 0, LogPartKind::WithoutOffsets);
        return store_part(server, agent, part, length, chunks).await;
    };
    if !agent.ran_container(server, container).await? {
        return discard(chunks).await;
    }
    // Applications that the control state has forgotten share one user's buffers.
    let owner = |state: &State| Some(state.application(container.application())?.user.clone());
    let user = server.replica.applied().peek(owner).unwrap_or_else(UserName::anonymous);
    // The upload is a task of its own, so that it cleans up even if the agent hangs up.
    let put = tokio::spawn(async move {
        bucket.put(&user, Object::Log(container, &name), length, chunks.err_into()).await
    });
    let outcome = put.await.map_err(|error| Error::new(Code::Internal, error))?;
    outcome.map_err(|error| server.files.on_bucket_error("cannot write to the log store", &error))
}

pub async fn put_part(
    server: &Server,
    agent: &ReportingAgent,
    (container, name): (ContainerId, String),
    LogPartQuery { offset, is_last }: LogPartQuery,
    length: u64,
    chunks: Chunks,
) -> Result<()> {
    let kind = if is_last { LogPartKind::Last } else { LogPartKind::Running };
    store_part(server, agent, new_part(server, container, name, offset, kind), length, chunks).await
}

/// If there is no room for the whole part, only its tail is kept.
async fn store_part(
    server: &Server,
    agent: &ReportingAgent,
    part: NewLogPart,
    length: u64,
    chunks: Chunks,
) -> Result<()> {
    within("the length of a log's name", part.name.len(), 1..=NAME_BYTES_MAX)?;
    within("the offset", part.offset, 0..=u64::MAX - length)?;
    let owner = match agent.own_container(server, part.container).await {
        Err(error) if error.code == Code::UnknownContainer => return discard(chunks).await,
        found => found?.0,
    };
    let shard = server.shards.shard_of(part.container.application())?;
    let begin = |skipped| {
        let purpose =
            FilePurpose::LogPart(NewLogPart { offset: part.offset + skipped, ..part.clone() });
        PendingFile::begin(server, shard, owner.clone(), purpose, length - skipped)
    };
    match (begin(0).await, length.saturating_sub(part.tail_bytes)) {
        (Err(error), head @ 1..) if error.code == Code::FileStoreFull => {
            begin(head).await?.finish(skip(chunks, head), None).await
        }
        (pending, _) => pending?.finish(chunks, None).await,
    }
}

/// Replaces all parts of a log with a copy of its end.
pub(crate) async fn shrink_to_tail(
    server: &Server,
    container: ContainerId,
    name: String,
) -> Result<()> {
    let mut found = stored::query(server, container, Some(&name), false).await?;
    let Some(parts) = found.parts.remove(&name) else { return Ok(()) };
    let (owner, tail_bytes) = (parts.owner.clone(), parts.tail_bytes);
    let log = StoredLog::new(name.clone(), Some(parts)).after_last_gap();
    let offset = log.kept.start.max(log.kept.end.saturating_sub(tail_bytes));
    let LogExcerpt { length, chunks, .. } =
        LogExcerpt::read(server, container, log, offset, None).await?;
    let purpose = FilePurpose::LogPart(NewLogPart {
        container,
        name,
        offset,
        kind: LogPartKind::Tail,
        tail_bytes,
    });
    let shard = server.shards.shard_of(container.application())?;
    PendingFile::begin(server, shard, owner, purpose, length).await?.finish(chunks, None).await
}

fn new_part(
    server: &Server,
    container: ContainerId,
    name: String,
    offset: u64,
    kind: LogPartKind,
) -> NewLogPart {
    NewLogPart { container, name, offset, kind, tail_bytes: server.files.settings.tail_bytes }
}

fn skip(chunks: Chunks, mut bytes: u64) -> Chunks {
    let rest = chunks.map_ok(move |mut chunk| {
        let skipped = bytes.min(chunk.len() as u64);
        bytes -= skipped;
        chunk.split_off(skipped as usize)
    });
    rest.boxed()
}

/// Reads the log of a container that the cluster has forgotten, so that its agent stops sending it.
async fn discard(chunks: Chunks) -> Result<()> {
    chunks.try_for_each(async |_| Ok(())).await.map_err(Error::invalid)
}

pub async fn record_bundles(
    server: &Server,
    agent: &ReportingAgent,
    bundles: Vec<LogBundle>,
    are_partial: bool,
) -> Result<()> {
    if bundles.iter().flat_map(|bundle| &bundle.logs).any(|log| log.kept.start > log.kept.end) {
        return Err(Error::invalid("a log ends before it starts"));
    }
    let change = if are_partial { LogChange::PartialBundle } else { LogChange::Bundle };
    commit(server, agent, bundles.into_iter().map(change).collect()).await
}

async fn commit(server: &Server, agent: &ReportingAgent, changes: Vec<LogChange>) -> Result<()> {
    let (router, mut by_shard) = (&server.shards, BTreeMap::<ShardId, Vec<_>>::new());
    for change in changes {
        if !agent.ran_container(server, change.container()).await? {
            continue;
        }
        by_shard
            .entry(router.shard_of(change.container().application())?)
            .or_default()
            .push(change);
    }
    let write =
        |(shard, changes)| async move { router.write(shard, &TimelineWrite::Logs(changes)).await };
    // One shard's failure must not cancel the writes to the others.
    join_all(by_shard.into_iter().map(write)).await.into_iter().try_for_each(|it| it.map(drop))
}
