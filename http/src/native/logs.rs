//! Fetches a container's log from its agent, or else from where it has been aggregated. So clients
//! need to reach only the replicas.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use heddle_api::upload::Bundle;
use heddle_api::{ContainerId, LogQuery, LogStream};
use heddle_statemachine::{Change, Container};

use crate::extract::{Ids, Parameters};
use crate::failure::Answer;
use crate::layers::forward::MustBeCurrent;
use crate::logs::{Excerpt, Holder, Piece, from_node_or_aggregate, logs_gone};
use crate::reply::LogPiece;
use crate::server::Server;
use crate::timeline::recall;

pub async fn fetch(
    State(server): State<Server>,
    Ids((id, stream)): Ids<(ContainerId, LogStream)>,
    Parameters(query): Parameters<LogQuery>,
    current: Option<Extension<MustBeCurrent>>,
) -> Answer<LogPiece> {
    let mut state = match current {
        Some(_) => server.replica.read().await?,
        None => server.replica.read_stale(),
    };
    if let Some(wait) = query.wait.filter(|_| state.container(id).is_some_and(awaits_launch)) {
        drop(state);
        let changes = server.replica.subscribe(Change::Application(id.application()));
        state =
            changes.until(wait.0, |state| !state.container(id).is_some_and(awaits_launch)).await;
    }
    let container = recall::container(&server, &state, id).await?;
    if !container.launched {
        let complete = container.finished_at.is_some();
        let nothing = Piece { dropped: 0, length: 0, next_offset: query.offset, complete };
        return Ok(LogPiece(nothing.reply(Body::empty())));
    }
    let holder = Holder::of(&state, container);
    drop(state);

    let parameters = serde_urlencoded::to_string(&query).expect("they came from a query");
    let target = format!("/v1/containers/{id}/logs/{stream}?{parameters}");
    let show = |bundle| from_bundle(&server, bundle, stream, &query);
    from_node_or_aggregate(&server, holder, &target, query.wait.unwrap_or_default().0, show)
        .await
        .map(LogPiece)
}

async fn from_bundle(
    server: &Server,
    Bundle { container, logs, .. }: Bundle,
    stream: LogStream,
    query: &LogQuery,
) -> Answer<Response> {
    let log =
        logs.into_iter().find(|log| log.name == stream.as_str()).ok_or(logs_gone(container))?;
    let end = log.kept.end;
    let Excerpt { dropped, length, next_offset, chunks } =
        Excerpt::of(server, container, log, query.offset, query.limit).await?;
    let piece = Piece { dropped, length, next_offset, complete: next_offset >= end };
    Ok(piece.reply(Body::from_stream(chunks)))
}

/// Its agent has not heard of it.
fn awaits_launch(container: &Container) -> bool {
    container.launched_index.is_none() && container.end.is_none()
}
