//! Serves a container's log from its agent, or else from the aggregated copy.
//!
//! The server relays the log, so clients need to reach only the servers.

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use heddle_api::upload::LogBundle;
use heddle_api::{ApplicationId, ContainerId, LogEventQuery, LogFile, LogQuery, LogStream, Page};
use heddle_server::logs::{LogExcerpt, LogSource, logs_gone};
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
        let (target, location) = (format!("{path}?{parameters}"), location.clone());
        async move { logs::open(server, location, Some(name), &target, wait.unwrap_or_default()).await }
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
        LogSource::Node(response) => relay::relay_response(response),
        LogSource::Aggregated(bundle) => from_bundle(server, bundle, name, &query).await?,
    }))
}

async fn from_bundle(
    server: &Server,
    LogBundle { container, logs, .. }: LogBundle,
    name: &str,
    query: &LogQuery,
) -> ApiResult<Response> {
    let log = logs.into_iter().find(|log| log.name == name).ok_or(logs_gone(container))?;
    let end = log.kept.end;
    let LogExcerpt { dropped, length, next_offset, chunks } =
        LogExcerpt::read(server, container, log, query.start(end), query.limit).await?;
    let piece = LogChunkHeaders { dropped, length, next_offset, complete: next_offset >= end };
    Ok(piece.with_body(Body::from_stream(chunks)))
}
