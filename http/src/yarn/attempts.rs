//! An application's attempts, and their containers.
//!
//! A job has no master, so the fields about one are empty, as YARN's are before it has started.

use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Json, extract};
use heddle_api::{ApplicationId, AttemptId, Code, ContainerId, ExitStatus};
use heddle_statemachine::{Application, Container, Explainer, State, Time};
use serde_json::{Value, json};

use super::shapes::{bare_list, base_url, without_nulls};
use crate::extract::{Current, Ids};
use crate::failure::{Answer, Failure};

use crate::native::{find_application, find_container};
use crate::server::Server;

pub async fn list(Ids(id): Ids<ApplicationId>, Current(state): Current) -> Answer<Json<Value>> {
    let application = find_application(&state, id)?;
    Ok(Json(json!({ "appAttempts": { "appAttempt": [{
        "id": application.attempt().number,
        "appAttemptId": application.attempt(),
        "appAttemptState": application.attempt_state(),
        "startTime": application.submitted_at,
        "finishedTime": application.finished_at().unwrap_or(0),
        "containerId": "",
        "nodeId": "",
        "nodeHttpAddress": "",
        "logsLink": "",
        "blacklistedNodes": "",
    }]}})))
}

pub async fn one(
    Ids((id, attempt)): Ids<(ApplicationId, AttemptId)>,
    headers: HeaderMap,
    Current(state): Current,
) -> Answer<Json<Value>> {
    let application = find_attempt(&state, id, attempt)?;
    let tracking_url = format!("{}/v1/applications/{id}", base_url(&headers));
    Ok(Json(json!({
        "appAttemptId": attempt,
        "appAttemptState": application.attempt_state(),
        "host": "N/A",
        "rpcPort": -1,
        "trackingUrl": tracking_url,
        "originalTrackingUrl": tracking_url,
        "diagnosticsInfo": Explainer::new(&state, state.now()).diagnostics(application),
        "startedTime": application.submitted_at,
        "finishedTime": application.finished_at().unwrap_or(0),
    })))
}

pub async fn containers(
    extract::State(server): extract::State<Server>,
    Ids((id, attempt)): Ids<(ApplicationId, AttemptId)>,
    headers: HeaderMap,
    Current(state): Current,
) -> Answer<Response> {
    find_attempt(&state, id, attempt)?;
    let (now, base_url) = (server.host.now_ms(), base_url(&headers));
    let list = move || {
        let containers = state.containers(attempt.container(0)..=attempt.container(u64::MAX));
        bare_list("container", containers.map(|it| show(&state, it, &base_url, now)))
    };
    Ok(server.host.unblock(list).await)
}

pub async fn container(
    extract::State(server): extract::State<Server>,
    Ids((id, attempt, container)): Ids<(ApplicationId, AttemptId, ContainerId)>,
    headers: HeaderMap,
    Current(state): Current,
) -> Answer<Json<Value>> {
    find_attempt(&state, id, attempt)?;
    if container.attempt != attempt {
        return Err(Failure::invalid(format!("{container} is not a container of {attempt}")));
    }
    let container = find_container(&state, container)?;
    Ok(Json(show(&state, container, &base_url(&headers), server.host.now_ms())))
}

fn find_attempt(state: &State, id: ApplicationId, attempt: AttemptId) -> Answer<&Application> {
    if attempt.application != id {
        return Err(Failure::invalid(format!("{attempt} is not an attempt of {id}")));
    }
    let unknown = || Failure::new(Code::UnknownAttempt, format!("there is no attempt {attempt}"));
    Some(find_application(state, id)?)
        .filter(|application| application.attempt() == attempt)
        .ok_or_else(unknown)
}

fn show(state: &State, container: &Container, base_url: &str, now: Time) -> Value {
    let (end, resources) = (container.end.as_ref(), &container.resources);
    let url = state.node(&container.node).map(|node| &node.agent.url);
    without_nulls(json!({
        "containerId": container.id,
        "containerState": container.state(),
        "containerExitStatus": end.map_or(ExitStatus::NONE_YET, |end| end.status),
        "allocatedMB": resources.memory_mb,
        "allocatedVCores": resources.vcores,
        "allocatedResources": { "entry": [
            { "key": "memory-mb", "value": resources.memory_mb },
            { "key": "vcores", "value": resources.vcores },
        ]},
        "assignedNodeId": url.map(|url| url.authority()),
        "nodeId": url.map(|url| url.authority()),
        "nodeHttpAddress": url,
        "priority": 0,
        "startedTime": container.placed_at,
        "finishedTime": end.map_or(0, |end| end.at),
        "elapsedTime": end.map_or(now, |end| end.at).saturating_sub(container.placed_at),
        "diagnosticsInfo": end.map_or("", |end| &end.diagnostics),
        "logUrl": format!("{base_url}/v1/containers/{}/logs/stdout", container.id),
    }))
}
