//! The log routes of the history server and of the timeline reader. They never redirect.
//!
//! Hadoop formats an ended application's logs a little differently from a NodeManager. The reader's
//! routes do so too. The history routes keep the NodeManager's formats, as in release 0.1.0.

use std::time::{Duration, UNIX_EPOCH};

use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use heddle_api::{BaseUrl, Code, ContainerId, quoted};
use heddle_nodeagent::LogListing;
use heddle_server::logs::{AggregatedLogs, LogExcerpt, LogSource, StoredLog, logs_gone};
use heddle_server::{Server, logs};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::error::{ApiError, ApiResult};
use crate::extract::PathParameters;
use crate::middleware::forward::LeaderRetry;
use crate::relay;
use crate::reply::LogOrigin;
use crate::route::RequiredRole::ViewAcl;
use crate::route::{Route, ServedBy, get, with_prefix};
use crate::yarn::log_framing::{LogFooter, LogOptions};

type MaybeLeaderRetry = Option<Extension<LeaderRetry>>;

pub fn routes() -> Vec<Route<Server>> {
    let all = [
        with_prefix(super::HISTORY_ROOT, routes_of::<false>()),
        with_prefix("/ws/v2/applicationlog", routes_of::<true>()),
    ];
    all.concat().into_iter().map(|route| route.served_by(ServedBy::LocalThenLeader)).collect()
}

fn routes_of<const IS_READER: bool>() -> [Route<Server>; 3] {
    [
        get("/containers/{id}/logs", ViewAcl, list::<IS_READER>),
        get("/containers/{id}/logs/{file}", ViewAcl, get_one::<IS_READER>),
        get("/containerlogs/{id}/{file}", ViewAcl, get_one::<IS_READER>),
    ]
}

async fn list<const IS_READER: bool>(
    State(server): State<Server>,
    PathParameters(id): PathParameters<ContainerId>,
    last_try: MaybeLeaderRetry,
) -> ApiResult<Response> {
    let location = logs::locate(&server, id, last_try.is_some(), None).await?;
    let is_array = IS_READER && location.has_ended;
    let target = format!("/ws/v1/node/containers/{id}/logs");
    let opened = logs::open(&server, location, None, &target, Duration::ZERO).await;
    let list =
        match opened.map_err(|error| as_not_found(error, format!("there are no logs of {id}")))? {
            LogSource::Node(response) if !is_array => return Ok(relay::relay_response(response)),
            LogSource::Node(response) => Json(logs::read_listing::<Value>(id, response).await?),
            LogSource::Aggregated(AggregatedLogs { node_url, logs, .. }) => {
                log_origin(id, &node_url).list(logs.iter().map(listing))
            }
        };
    Ok(if is_array { Json(json!([list["containerLogsInfo"]])) } else { list }.into_response())
}

async fn get_one<const IS_READER: bool>(
    State(server): State<Server>,
    PathParameters((id, name)): PathParameters<(ContainerId, String)>,
    last_try: MaybeLeaderRetry,
    uri: Uri,
) -> ApiResult<Response> {
    let options = LogOptions::from_uri(&uri)?;
    let (escaped, query) =
        (utf8_percent_encode(&name, NON_ALPHANUMERIC), uri.query().unwrap_or_default());
    let target = format!("/ws/v1/node/containers/{id}/logs/{escaped}?{query}");
    let location = logs::locate(&server, id, last_try.is_some(), None).await?;
    let not_found = |error| as_not_found(error, format!("{id} has no log {}", quoted(&name)));
    let opened = logs::open(&server, location, Some((&name, 0)), &target, Duration::ZERO).await;
    let AggregatedLogs { node_url, logs, .. } = match opened.map_err(not_found)? {
        LogSource::Node(response) => return Ok(relay::relay_response(response)),
        LogSource::Aggregated(bundle) => bundle,
    };
    let log =
        logs.into_iter().find(|log| log.name == name).ok_or_else(|| not_found(logs_gone(id)))?;
    // YARN's framing has no way to show a gap.
    let log = log.after_last_gap();
    let (listing, (offset, limit)) = (listing(&log), options.offset_and_limit(&log.kept));
    let excerpt = LogExcerpt::read(&server, id, log, offset, limit).await;
    let LogExcerpt { chunks, .. } =
        excerpt.map_err(|error| as_not_found(error.clone(), error.detail))?;
    let footer = if IS_READER { LogFooter::OwnLine } else { LogFooter::AfterLastByte };
    Ok(options.reply(log_origin(id, &node_url).frame(listing, chunks, footer)))
}

fn log_origin(container: ContainerId, node_url: &BaseUrl) -> LogOrigin<'_> {
    LogOrigin { container, node_url, aggregation_type: "AGGREGATED", is_running: false }
}

fn listing(log: &StoredLog) -> LogListing {
    let modified = UNIX_EPOCH + Duration::from_millis(log.modified_at);
    LogListing { name: log.name.clone(), retained: log.kept.clone(), modified }
}

/// Turns a 410 for deleted logs into a 404, since YARN never answers 410.
fn as_not_found(error: heddle_server::Error, detail: String) -> ApiError {
    if error.code == Code::LogsGone {
        ApiError::new(Code::UnknownFile, detail)
    } else {
        error.into()
    }
}
