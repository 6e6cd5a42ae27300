//! The history server's routes for logs. They answer as the NodeManager's do, and never redirect.

use std::time::{Duration, UNIX_EPOCH};

use axum::Extension;
use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use heddle_api::upload::{AggregatedLog, Bundle};
use heddle_api::{BaseUrl, Code, ContainerId, quoted};
use heddle_nodeagent::LogListing;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::framing::{Source, Wish};
use super::{Excerpt, Holder, from_node_or_aggregate};
use crate::extract::Ids;
use crate::failure::{Answer, Failure};
use crate::layers::forward::MustBeCurrent;
use crate::server::Server;
use crate::timeline::recall;

type LastTry = Option<Extension<MustBeCurrent>>;

pub async fn list(
    State(server): State<Server>,
    Ids(id): Ids<ContainerId>,
    last: LastTry,
) -> Answer<Response> {
    let show = |Bundle { node_url, logs, .. }| async move {
        Ok(source(id, &node_url).list(logs.iter().map(listing)).into_response())
    };
    let (holder, target) =
        (holder(&server, id, last).await?, format!("/ws/v1/node/containers/{id}/logs"));
    let shown = from_node_or_aggregate(&server, holder, &target, Duration::ZERO, show).await;
    shown.map_err(|failure| as_not_found(failure, format!("there are no logs of {id}")))
}

pub async fn one(
    State(server): State<Server>,
    Ids((id, name)): Ids<(ContainerId, String)>,
    last: LastTry,
    uri: Uri,
) -> Answer<Response> {
    let (server, name, wish) = (&server, &name, Wish::of(&uri)?);
    let show = |Bundle { node_url, logs, .. }| async move {
        let log = logs.into_iter().find(|log| log.name == *name).ok_or(super::logs_gone(id))?;
        let (listing, (offset, limit)) = (listing(&log), wish.part_of(&log.kept));
        let Excerpt { chunks, .. } = Excerpt::of(server, id, log, offset, limit).await?;
        Ok(wish.reply(source(id, &node_url).frame(listing, chunks)))
    };
    let (escaped, query) =
        (utf8_percent_encode(name, NON_ALPHANUMERIC), uri.query().unwrap_or_default());
    let target = format!("/ws/v1/node/containers/{id}/logs/{escaped}?{query}");
    let holder = holder(server, id, last).await?;
    let shown = from_node_or_aggregate(server, holder, &target, Duration::ZERO, show).await;
    shown.map_err(|failure| as_not_found(failure, format!("{id} has no log {}", quoted(name))))
}

async fn holder(server: &Server, id: ContainerId, last: LastTry) -> Answer<Holder> {
    let state = match last {
        Some(_) => server.replica.read().await?,
        None => server.replica.read_stale(),
    };
    Ok(Holder::of(&state, recall::container(server, &state, id).await?))
}

fn source(container: ContainerId, node_url: &BaseUrl) -> Source<'_> {
    Source { container, node_url, kind: "AGGREGATED", is_running: false }
}

fn listing(log: &AggregatedLog) -> LogListing {
    let modified = UNIX_EPOCH + Duration::from_millis(log.modified_at);
    LogListing { name: log.name.clone(), kept: log.kept.clone(), modified }
}

/// YARN has no 410.
fn as_not_found(failure: Failure, detail: String) -> Failure {
    if failure.code == Code::LogsGone { Failure::new(Code::UnknownFile, detail) } else { failure }
}
