//! Serves a container's log from its agent, or else from the aggregated copy.
//!
//! The server relays the log, so clients need to reach only the servers.

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};

use futures_util::{StreamExt, TryStreamExt};
use heddle_api::{ApplicationId, ContainerId, LogEventQuery, LogFile, LogQuery, LogStream, Page};
use heddle_host::transport::StreamingResponse;
use heddle_server::logs::{AggregatedLogs, ContainerLocation, LogExcerpt, LogSource, logs_gone};
use heddle_server::{Server, logs};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::ApiResult;
use crate::extract::{Nothing, PathParameters, QueryParameters};
use crate::middleware::forward::LeaderRetry;
use crate::relay;
use crate::reply::{LogChunkHeaders, LogEventLines, LogResponse};

pub async fn fetch(
    State(server): State<Server>,
    PathParameters((id, stream)): PathParameters<(ContainerId, LogStream)>,
    QueryParameters(query): QueryParameters<LogQuery>,
    current: Option<Extension<LeaderRetry>>,
) -> ApiResult<LogResponse> {
    let path = format!("/v1/containers/{id}/logs/{stream}");
    read(&server, id, stream.as_str(), &path, query, current.is_some()).await
}

pub async fn fetch_file(
    State(server): State<Server>,
    PathParameters((id, name)): PathParameters<(ContainerId, String)>,
    QueryParameters(query): QueryParameters<LogQuery>,
    current: Option<Extension<LeaderRetry>>,
) -> ApiResult<LogResponse> {
    let escaped = utf8_percent_encode(&name, NON_ALPHANUMERIC);
    let path = format!("/v1/containers/{id}/log-files/{escaped}");
    read(&server, id, &name, &path, query, current.is_some()).await
}

pub async fn list_files(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ContainerId>,
    _: QueryParameters<Nothing>,
    current: Option<Extension<LeaderRetry>>,
) -> ApiResult<Json<Page<LogFile>>> {
    let location = logs::locate(&server, id, current.is_some(), None).await?;
    Ok(Json(Page { items: logs::list_files(&server, location).await?, next: None }))
}

pub async fn follow_events(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    QueryParameters(query): QueryParameters<LogEventQuery>,
) -> ApiResult<LogEventLines> {
    Ok(LogEventLines::new(logs::follow_events(&server, id, query)?))
}

/// `path` is the agent's route for the log `name`.
async fn read(
    server: &Server,
    id: ContainerId,
    name: &str,
    path: &str,
    query: LogQuery,
    must_be_current: bool,
) -> ApiResult<LogResponse> {
    let wait = query.wait.map(|wait| wait.0);
    let location = logs::locate(server, id, must_be_current, wait).await?;
    if !location.was_launched {
        let empty = LogChunkHeaders {
            dropped: 0,
            length: 0,
            next_offset: query.offset,
            complete: location.has_ended,
        };
        return Ok(LogResponse(empty.with_body(Body::empty())));
    }
    let open = |query: &LogQuery| {
        let parameters = serde_urlencoded::to_string(query).expect("the values came from a query");
        let (target, location, log) =
            (format!("{path}?{parameters}"), location.clone(), Some((name, query.offset)));
        async move { logs::open(server, location, log, &target, wait.unwrap_or_default()).await }
    };
    let source = match open(&query).await? {
        // An agent of release 0.1.0 refuses the parameter `tail`.
        LogSource::Node(refusal)
            if refusal.status() == StatusCode::BAD_REQUEST && query.tail.is_some() =>
        {
            open(&LogQuery { tail: None, ..query }).await?
        }
        source => source,
    };
    Ok(LogResponse(match source {
        LogSource::Node(response) => {
            with_dropped_head(server, &location, name, &query, response).await?
        }
        LogSource::Aggregated(logs) => from_aggregated(server, id, logs, &query).await?,
    }))
}

/// Relays the node's response. If the node has rotated away bytes that the file store has, those come first.
async fn with_dropped_head(
    server: &Server,
    location: &ContainerLocation,
    name: &str,
    query: &LogQuery,
    response: StreamingResponse,
) -> ApiResult<Response> {
    let Some(node) = LogChunkHeaders::parse(response.headers()).filter(|node| node.dropped > 0)
    else {
        return Ok(relay::relay_response(response));
    };
    let node_start = node.next_offset.saturating_sub(node.length);
    let dropped = node_start.saturating_sub(node.dropped)..node_start;
    let Some(head) = logs::open_dropped_head(server, location, name, dropped, query.limit).await?
    else {
        return Ok(relay::relay_response(response));
    };
    let LogExcerpt { dropped, length, next_offset, chunks } = head;
    let wanted = query.limit.map_or(u64::MAX, |limit| limit - length);
    let mut rest = if next_offset < node_start { 0 } else { wanted.min(node.length) };
    let (length, next_offset) = (length + rest, next_offset + rest);
    let complete = node.complete && next_offset == node.next_offset;
    let from_node =
        Body::new(response.into_body()).into_data_stream().map_err(std::io::Error::other);
    let from_node = from_node.map_ok(move |mut chunk| {
        chunk.truncate(rest.min(chunk.len() as u64) as usize);
        rest -= chunk.len() as u64;
        chunk
    });
    Ok(LogChunkHeaders { dropped, length, next_offset, complete }
        .with_body(Body::from_stream(chunks.chain(from_node))))
}

async fn from_aggregated(
    server: &Server,
    id: ContainerId,
    mut found: AggregatedLogs,
    query: &LogQuery,
) -> ApiResult<Response> {
    let log = found.logs.pop().ok_or(logs_gone(id))?;
    let log = if query.limit.is_none() { log.after_last_gap() } else { log };
    let (end, is_complete) = (log.kept.end, log.is_complete);
    let LogExcerpt { dropped, length, next_offset, chunks } =
        LogExcerpt::read(server, id, log, query.start(end), query.limit).await?;
    let piece = LogChunkHeaders {
        dropped,
        length,
        next_offset,
        complete: is_complete && next_offset >= end,
    };
    Ok(piece.with_body(Body::from_stream(chunks)))
}
