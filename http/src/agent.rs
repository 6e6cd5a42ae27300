//! An agent's routes: its containers' logs, its health and its metrics.

use std::str::FromStr;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::from_fn;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use heddle_api::agent::{INCARNATION_HEADER, PLACED_INDEX_HEADER};
use heddle_api::{Code, ContainerId, LogQuery, LogStream, header};
use heddle_nodeagent::{Agent, LogPiece, LogRequest};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use crate::extract::{Ids, Parameters};
use crate::failure::{self, Answer, Failure};
use crate::layers::origin;
use crate::{health, metrics, native};

const READ_BYTES: usize = 64 << 10;

pub fn agent_router(agent: Agent) -> Router {
    Router::new()
        .route(native::LOG_ROUTE, get(log))
        .route("/healthz", get(health::is_sound))
        .route("/readyz", get(is_ready))
        .route("/metrics", get(metrics::of_agent))
        .fallback(failure::unknown_route)
        .method_not_allowed_fallback(failure::wrong_method)
        .layer(from_fn(origin::refuse_other_sites))
        .with_state(agent)
}

async fn is_ready(State(agent): State<Agent>) -> Answer<impl IntoResponse> {
    match agent.trouble() {
        Some(trouble) => Err(Failure::new(Code::NoLeader, trouble)),
        None => Ok(health::is_sound().await),
    }
}

async fn log(
    State(agent): State<Agent>,
    Ids((id, stream)): Ids<(ContainerId, LogStream)>,
    Parameters(query): Parameters<LogQuery>,
    headers: HeaderMap,
) -> Answer<Response> {
    if number(&headers, INCARNATION_HEADER).is_some_and(|it: u64| it != agent.incarnation().0) {
        return Err(native::logs_gone(id));
    }
    let placed_index = number(&headers, PLACED_INDEX_HEADER).unwrap_or(0);
    let piece = agent.read_log(LogRequest { id, stream, placed_index, query }).await;
    let LogPiece { file, length, next_offset, complete } = piece.map_err(|error| {
        Failure::new(Code::Internal, format!("cannot read the {stream} of {id}: {error}"))
    })?;

    if file.is_none() && complete {
        return Err(native::logs_gone(id));
    }
    let body = file.map_or(Body::empty(), |file| {
        let piece = tokio::fs::File::from_std(file).take(length);
        Body::from_stream(ReaderStream::with_capacity(piece, READ_BYTES))
    });
    // A task's output is never to be taken for a page.
    let kind = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let position = [
        (CONTENT_LENGTH.as_str(), length.to_string()),
        (header::LOG_OFFSET, next_offset.to_string()),
        (header::LOG_COMPLETE, complete.to_string()),
    ];
    Ok((kind, position, body).into_response())
}

fn number<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}
