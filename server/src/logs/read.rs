//! Finds a container's log: on its node, or else where it has been aggregated.

use std::ops::Range;
use std::time::Duration;

use heddle_api::client::read_json;

use heddle_api::{Code, ContainerId, LogFile, Page};
use heddle_host::transport::{self, StreamingResponse};
use heddle_statemachine::{Change, State};

use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::logs::{AggregatedLogs, ContainerLocation, LogExcerpt};
use crate::{Error, Result, Server, history};

const LISTING_TIMEOUT: Duration = Duration::from_secs(10);

pub enum LogSource {
    /// The agent's response, to be forwarded unchanged.
    Node(StreamingResponse),
    Aggregated(AggregatedLogs),
}

/// Finds a container's record and its node. With `wait`, this first waits for the container's
/// launch. Unless `must_be_current` is true, this server's own copy of the state is used.
pub async fn locate(
    server: &Server,
    id: ContainerId,
    must_be_current: bool,
    wait: Option<Duration>,
) -> Result<ContainerLocation> {
    let awaits_launch = |state: &State| {
        state
            .container(id)
            .is_some_and(|container| container.launched_index.is_none() && container.end.is_none())
    };
    let mut state = match must_be_current {
        true => server.replica.read().await?,
        false => server.replica.read_stale(),
    };
    if let Some(wait) = wait.filter(|_| awaits_launch(&state)) {
        drop(state);
        let changes = server.replica.subscribe(Change::Application(id.application()));
        state = changes.wait_until(wait, |state| !awaits_launch(state)).await;
    }
    Ok(ContainerLocation::new(&state, history::container(server, &state, id).await?))
}

/// Requests the URL `target` from the node first, since the node may have more than has been aggregated.
/// `log` is the name of the log that is wanted and the offset to read from, or `None` for a listing.
///
/// Of a log that its node has not finished sending, the aggregated parts are served. A read past them
/// fails for as long as the node cannot be reached.
pub async fn open(
    server: &Server,
    location: ContainerLocation,
    log: Option<(&str, u64)>,
    target: &str,
    wait: Duration,
) -> Result<LogSource> {
    let (name, offset) = log.unzip();
    let find = |allow_stale| {
        AggregatedLogs::find(server, location.container, name, &location.node_url, allow_stale)
    };
    let is_of_use = |found: &AggregatedLogs| {
        found.is_final(name) || found.logs.iter().any(|log| log.has_bytes_from(offset.unwrap_or(0)))
    };
    // If the node is gone, try the aggregated log first, since a request to a dead machine can take
    // seconds to fail.
    if location.has_ended
        && !location.is_node_present
        && let Ok(found) = find(true).await
        && is_of_use(&found)
    {
        return Ok(LogSource::Aggregated(found));
    }
    let failure = match location.fetch_log(server, target, wait).await {
        Ok(response) => return Ok(LogSource::Node(response)),
        Err(failure) => failure,
    };
    for allow_stale in [true, false] {
        match find(allow_stale).await {
            Ok(found) if is_of_use(&found) => return Ok(LogSource::Aggregated(found)),
            // An unsent log counts as dropped only once its node no longer has it, and a current replica
            // has no later bundle.
            Ok(mut found) if found.is_listed && !allow_stale && failure.code == Code::LogsGone => {
                found.logs.iter_mut().for_each(|log| log.is_complete = true);
                return Ok(LogSource::Aggregated(found));
            }
            // The log may have been aggregated, so do not report it as gone.
            Err(unavailable) if failure.code == Code::LogsGone => return Err(unavailable),
            Ok(_) => {}
            Err(_) => break,
        }
    }
    Err(failure)
}

/// Reads from the file store what the node has rotated away, which is the offsets `dropped`. Returns
/// `None` if the store has none of them either. A reader without a `limit` may not come back for more, and
/// so gets only what joins up with the node's part.
pub async fn open_dropped_head(
    server: &Server,
    location: &ContainerLocation,
    name: &str,
    dropped: Range<u64>,
    limit: Option<u64>,
) -> Result<Option<LogExcerpt>> {
    let found =
        AggregatedLogs::find(server, location.container, Some(name), &location.node_url, true)
            .await;
    // The node's part of the log is worth having even while the shard is down.
    let Some(mut log) = found.ok().and_then(|mut found| found.logs.pop()) else { return Ok(None) };
    log.pieces.retain_mut(|piece| {
        piece.offsets.end = piece.offsets.end.min(dropped.end);
        piece.offsets.end > dropped.start.max(piece.offsets.start)
    });
    if limit.is_none() {
        log = log.after_last_gap();
    }
    let reaches_node = log.pieces.iter().any(|piece| piece.offsets.end == dropped.end);
    if log.pieces.is_empty() || (limit.is_none() && !reaches_node) {
        return Ok(None);
    }
    LogExcerpt::read(server, location.container, log, dropped.start, limit).await.map(Some)
}

/// Lists the files in a container's log folder.
pub async fn list_files(server: &Server, location: ContainerLocation) -> Result<Vec<LogFile>> {
    let (id, has_ended) = (location.container, location.has_ended);
    if !location.was_launched {
        return Ok(Vec::new());
    }
    let target = format!("/v1/containers/{id}/log-files");
    match open(server, location, None, &target, Duration::ZERO).await {
        Ok(LogSource::Node(response)) => {
            Ok(read_listing::<Page<LogFile>>(id, response).await?.items)
        }
        Ok(LogSource::Aggregated(AggregatedLogs { logs, .. })) => Ok(Vec::from_iter(
            logs.into_iter()
                .map(|log| LogFile { bytes: log.kept.end - log.kept.start, name: log.name }),
        )),
        // The node has not made the container's folder yet.
        Err(failure) if failure.code == Code::LogsGone && !has_ended => Ok(Vec::new()),
        Err(failure) => Err(failure),
    }
}

/// Parses an agent's list of the logs of container `id`.
pub async fn read_listing<T: DeserializeOwned>(
    id: ContainerId,
    response: StreamingResponse,
) -> Result<T> {
    let unreachable = |cause: &dyn std::error::Error| {
        Error::new(Code::NodeUnreachable, format!("cannot list the logs of {id}: {cause}"))
    };
    let reading = timeout(LISTING_TIMEOUT, transport::collect("its node", response)).await;
    let response = reading.map_err(|it| unreachable(&it))?.map_err(|it| unreachable(&it))?;
    read_json(response).map_err(|it| unreachable(&it))
}
