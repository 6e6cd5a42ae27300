//! The routes that daemons use among themselves.

use axum::extract::{Request, State};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::TryStreamExt;
use heddle_api::ContainerId;
use heddle_api::agent::{Orders, POLL_PATH, Poll, RENEW_PATH, REPORT_PATH, Renewal, Report};
use heddle_raft::{MESSAGE_BYTES_MAX, MESSAGE_PATH, SNAPSHOT_PATH};
use tokio_util::io::StreamReader;

use crate::extract::{JsonBody, read_body};
use crate::failure::Answer;
use crate::server::Server;

pub(crate) fn agent_routes() -> Router<Server> {
    Router::new()
        .route(POLL_PATH, post(poll))
        .route(REPORT_PATH, post(report))
        .route(RENEW_PATH, post(renew))
}

pub(crate) fn peer_routes() -> Router<Server> {
    Router::new().route(MESSAGE_PATH, post(message)).route(SNAPSHOT_PATH, post(snapshot))
}

async fn poll(
    State(server): State<Server>,
    JsonBody(poll): JsonBody<Poll>,
) -> Answer<Json<Orders>> {
    poll.validate()?;
    Ok(Json(server.replica.on_poll(poll).await?))
}

async fn renew(
    State(server): State<Server>,
    JsonBody(renewal): JsonBody<Renewal>,
) -> Answer<Json<Vec<ContainerId>>> {
    Ok(Json(server.replica.on_renewal(renewal).await?))
}

async fn report(
    State(server): State<Server>,
    JsonBody(report): JsonBody<Report>,
) -> Answer<Json<()>> {
    report.validate()?;
    Ok(Json(server.replica.on_report(report).await?))
}

async fn message(State(server): State<Server>, request: Request) -> Answer<Vec<u8>> {
    let (parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, MESSAGE_BYTES_MAX).await?;
    Ok(server.replica.on_peer_message(&body).await)
}

async fn snapshot(State(server): State<Server>, request: Request) -> Vec<u8> {
    let body = request.into_body().into_data_stream().map_err(std::io::Error::other);
    server.replica.on_peer_snapshot(StreamReader::new(body)).await
}
