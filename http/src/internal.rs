//! The routes that daemons use among themselves.

use axum::Json;
use axum::extract::{Request, State};
use futures_util::TryStreamExt;
use heddle_api::ContainerId;
use heddle_api::agent::{
    Orders, POLL_PATH, Poll, RENEW_PATH, REPORT_PATH, Renewal, Report, VOUCH_PATH,
};
use heddle_raft::{MESSAGE_BYTES_MAX, MESSAGE_PATH, SNAPSHOT_PATH};
use tokio_util::io::StreamReader;

use crate::access::{Reporter, vouch};
use crate::extract::{JsonBody, read_body};
use crate::failure::{Answer, Failure};
use crate::route::{Need, Place, Route, post};
use crate::server::Server;

pub(crate) fn routes() -> Vec<Route<Server>> {
    vec![
        post(POLL_PATH, Need::Agent, poll),
        post(REPORT_PATH, Need::Agent, report),
        post(RENEW_PATH, Need::Agent, renew),
        post(VOUCH_PATH, Need::Agent, vouch).at(Place::Here),
        post(MESSAGE_PATH, Need::Replica, message).at(Place::Here),
        post(SNAPSHOT_PATH, Need::Replica, snapshot).at(Place::Here),
    ]
}

async fn poll(
    State(server): State<Server>,
    reporter: Reporter,
    JsonBody(poll): JsonBody<Poll>,
) -> Answer<Json<Orders>> {
    reporter.is(&poll.name)?;
    poll.validate()?;
    if server.door.secrets().is_some() && !poll.url.is_secure() {
        return Err(Failure::invalid(format!("the agent's URL, {}, must be https", poll.url)));
    }
    server.replica.on_agents_delayed(server.door.take_agents_delay());
    Ok(Json(server.replica.on_poll(poll).await?))
}

async fn renew(
    State(server): State<Server>,
    reporter: Reporter,
    JsonBody(renewal): JsonBody<Renewal>,
) -> Answer<Json<Vec<ContainerId>>> {
    reporter.is(&renewal.name)?;
    Ok(Json(server.replica.on_renewal(renewal).await?))
}

async fn report(
    State(server): State<Server>,
    reporter: Reporter,
    JsonBody(report): JsonBody<Report>,
) -> Answer<Json<()>> {
    reporter.is(&report.name)?;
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
