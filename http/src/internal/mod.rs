//! The routes that agents and other servers call on a server.

mod files;
mod logs;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use heddle_api::agent::{
    AgentReport, LeaseRenewal, NodeAssignments, PIN_IMAGE_PATH, POLL_PATH, Poll, RENEW_PATH,
    REPORT_PATH, TOKEN_REVIEW_PATH,
};
use heddle_api::image::{Digest, PinRequest};
use heddle_api::upload::{COLLECTED_PATH, CollectedWrite, CollectedWriteResult};
use heddle_api::{ContainerId, ReplicaRef};
use heddle_raft::{MESSAGE_BYTES_MAX, MESSAGE_PATH, SNAPSHOT_PATH};
use heddle_server::timeline::collected;
use heddle_server::{Server, secrets};
use tokio_util::io::StreamReader;

use crate::auth::{CallingAgent, review_token};
use crate::error::{ApiError, ApiResult};
use crate::extract::{JsonBody, parse_json_array, read_body};
use crate::listener::Connection;
use crate::listener::connection_of;
use crate::route::{RequiredRole, Route, ServedBy, post};
use crate::timeline_body::parse_entities;

const COLLECTED_BYTES_MAX: usize = 4 << 20;

pub(crate) fn routes() -> Vec<Route<Server>> {
    let routes = vec![
        post(POLL_PATH, RequiredRole::Agent, poll),
        post(REPORT_PATH, RequiredRole::Agent, report),
        post(RENEW_PATH, RequiredRole::Agent, renew),
        post(PIN_IMAGE_PATH, RequiredRole::Agent, pin_image),
        post(TOKEN_REVIEW_PATH, RequiredRole::Agent, review_token).served_by(ServedBy::Local),
        post(MESSAGE_PATH, RequiredRole::PeerServer, raft_message).served_by(ServedBy::Local),
        post(SNAPSHOT_PATH, RequiredRole::PeerServer, raft_snapshot).served_by(ServedBy::Local),
        post(COLLECTED_PATH, RequiredRole::Agent, collected_writes)
            .refused_when_disk_full()
            .served_by(ServedBy::Local),
        post(secrets::RELOAD_PATH, RequiredRole::PeerServer, reload_secrets)
            .served_by(ServedBy::Local),
    ];
    [routes, files::routes(), logs::routes()].concat()
}

async fn poll(
    State(server): State<Server>,
    CallingAgent(reporter): CallingAgent,
    Extension(connection): Extension<Arc<Connection>>,
    JsonBody(poll): JsonBody<Poll>,
) -> ApiResult<Json<NodeAssignments>> {
    reporter.require_node(&poll.name)?;
    poll.validate()?;
    if server.secrets.is_some() && !poll.url.is_secure() {
        return Err(ApiError::invalid(format!("the agent's URL, {}, must be https", poll.url)));
    }
    server.on_agents_delayed(connection.limiter.take_agents_delay());
    Ok(Json(server.on_poll(poll).await?))
}

async fn renew(
    State(server): State<Server>,
    CallingAgent(reporter): CallingAgent,
    JsonBody(renewal): JsonBody<LeaseRenewal>,
) -> ApiResult<Json<Vec<ContainerId>>> {
    reporter.require_node(&renewal.name)?;
    Ok(Json(server.on_renewal(renewal).await?))
}

async fn pin_image(
    State(server): State<Server>,
    CallingAgent(reporter): CallingAgent,
    JsonBody(request): JsonBody<PinRequest>,
) -> ApiResult<Json<Digest>> {
    reporter.require_node(&request.name)?;
    Ok(Json(server.on_pin_request(request).await?))
}

async fn report(
    State(server): State<Server>,
    CallingAgent(reporter): CallingAgent,
    JsonBody(report): JsonBody<AgentReport>,
) -> ApiResult<Json<()>> {
    reporter.require_node(&report.name)?;
    report.validate()?;
    Ok(Json(server.on_report(report).await?))
}

async fn raft_message(State(server): State<Server>, request: Request) -> ApiResult<Vec<u8>> {
    let (connection, (parts, body)) = (connection_of(&request), request.into_parts());
    let body = read_body(&parts.headers, body, MESSAGE_BYTES_MAX).await?;
    Ok(server.replica.on_peer_message(&body, &connection.for_raft).await)
}

async fn raft_snapshot(State(server): State<Server>, request: Request) -> Vec<u8> {
    let body = request.into_body().into_data_stream().map_err(std::io::Error::other);
    server.replica.on_peer_snapshot(StreamReader::new(body)).await
}

async fn collected_writes(
    State(server): State<Server>,
    request: Request,
) -> ApiResult<Json<Vec<CollectedWriteResult>>> {
    let (parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, COLLECTED_BYTES_MAX).await?;
    let as_error = |ApiError { code, detail }| heddle_server::Error { code, detail };
    let now = server.replica.now();
    let with_entities = move |write: CollectedWrite| {
        let entities = parse_entities(write.body.as_bytes(), write.received_at.unwrap_or(now))
            .map_err(as_error);
        (write, entities)
    };
    let parse = move || {
        Ok(parse_json_array(&body).map_err(as_error)?.into_iter().map(with_entities).collect())
    };
    Ok(Json(collected::commit(&server, parse).await?))
}

async fn reload_secrets(State(server): State<Server>) -> ApiResult<Json<ReplicaRef>> {
    Ok(Json(secrets::reload(&server).await?))
}
