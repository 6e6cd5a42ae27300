//! Fetches a container's log from its agent, so that clients need to reach only the replicas.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use heddle_api::agent::{INCARNATION_HEADER, PLACED_INDEX_HEADER};
use heddle_api::{Code, ContainerId, LogQuery, LogStream, header};
use heddle_host::transport;
use heddle_statemachine::{Change, Container};

use super::find_container;
use crate::extract::{Ids, Parameters};
use crate::failure::{Answer, Failure};
use crate::layers::forward::MustBeCurrent;
use crate::relay;
use crate::server::Server;

/// How late an agent's reply may be, past the time that it was asked to wait.
const LATENESS_MAX: Duration = Duration::from_secs(5);

pub async fn fetch(
    State(server): State<Server>,
    Ids((id, stream)): Ids<(ContainerId, LogStream)>,
    Parameters(query): Parameters<LogQuery>,
    current: Option<Extension<MustBeCurrent>>,
) -> Answer<Response> {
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
    let container = find_container(&state, id)?.clone();
    let Some(launched_index) = container.launched_index else {
        let position = [
            (header::LOG_OFFSET, query.offset.to_string()),
            (header::LOG_COMPLETE, container.end.is_some().to_string()),
        ];
        return Ok((position, "").into_response());
    };
    let agent = state.node(&container.node).map(|node| node.agent.clone());
    let agent = agent.filter(|it| it.incarnation == container.incarnation).ok_or(logs_gone(id))?;
    drop(state);

    let parameters = serde_urlencoded::to_string(&query).expect("they came from a query");
    let request =
        Request::get(format!("{}/v1/containers/{id}/logs/{stream}?{parameters}", agent.url))
            .header(INCARNATION_HEADER, container.incarnation.0)
            .header(PLACED_INDEX_HEADER, launched_index)
            .body(transport::full(Bytes::new()))
            .expect("every part has been checked");
    let deadline = query.wait.unwrap_or_default().0 + LATENESS_MAX;
    let response = tokio::time::timeout(deadline, server.transport.send(request)).await;
    let late = |_| Err(transport::Error::timeout(agent.url.authority(), deadline));
    response.unwrap_or_else(late).map(relay::passed_back).map_err(|error| {
        let detail = format!("cannot reach node {}, which has the log: {error}", agent.name);
        Failure::new(Code::NodeUnreachable, detail)
    })
}

/// Its agent has not heard of it.
fn awaits_launch(container: &Container) -> bool {
    container.launched_index.is_none() && container.end.is_none()
}

pub fn logs_gone(id: ContainerId) -> Failure {
    Failure::new(
        Code::LogsGone,
        format!("the logs of {id} have been removed from its node, or it never started"),
    )
}
