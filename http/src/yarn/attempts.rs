//! An application's attempts, and their containers.
//!
//! A job has no master, so the fields about one are empty, as YARN's are before it has started.

use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Json, extract};
use heddle_api::{
    ApplicationId, Attempt, AttemptId, Code, ContainerId, ExitStatus, Signal, quoted,
};
use heddle_statemachine::{Application, Container, Explainer, State, Time};
use serde_json::{Value, json};

use super::failure::as_yarn_would;
use super::shapes::{bare_list, base_url, without_nulls};
use crate::extract::{Acting, Current, Ids};
use crate::failure::{Answer, Failure};
use crate::native::{find_application, find_container, show_master, signal_container};
use crate::server::Server;

pub async fn list(Ids(id): Ids<ApplicationId>, Current(state): Current) -> Answer<Json<Value>> {
    let application = find_application(&state, id)?;
    let show = |attempt: Attempt| {
        let node = attempt.container.and_then(|id| address_of(&state, id)).unwrap_or_default();
        let record =
            application.master.iter().flat_map(|it| &it.attempts).find(|it| it.id == attempt.id);
        let blacklist = record.iter().flat_map(|it| &*it.blacklist.nodes).map(|name| name.as_str());
        json!({
            "id": attempt.id.number,
            "appAttemptId": attempt.id,
            "appAttemptState": attempt.state,
            "startTime": attempt.started_at,
            "finishedTime": attempt.finished_at.unwrap_or(0),
            "containerId": attempt.container.map(|id| id.to_string()).unwrap_or_default(),
            "nodeId": node,
            "nodeHttpAddress": node,
            "logsLink": attempt.container.and_then(|id| logs_link(&state, id)).unwrap_or_default(),
            "blacklistedNodes": Vec::from_iter(blacklist).join(", "),
        })
    };
    let attempts = Vec::from_iter(attempts_of(&state, application).into_iter().map(show));
    Ok(Json(json!({ "appAttempts": { "appAttempt": attempts } })))
}

pub async fn one(
    Ids((id, attempt)): Ids<(ApplicationId, AttemptId)>,
    headers: HeaderMap,
    Current(state): Current,
) -> Answer<Json<Value>> {
    let attempt = find_attempt(&state, id, attempt)?;
    let tracking_url = attempt
        .tracking_url
        .unwrap_or_else(|| format!("{}/v1/applications/{id}", base_url(&headers)));
    Ok(Json(without_nulls(json!({
        "appAttemptId": attempt.id,
        "appAttemptState": attempt.state,
        "amContainerId": attempt.container,
        "host": attempt.host.as_deref().unwrap_or("N/A"),
        "rpcPort": attempt.port.map_or(-1, i32::from),
        "trackingUrl": tracking_url,
        "originalTrackingUrl": tracking_url,
        "diagnosticsInfo": attempt.diagnostics,
        "startedTime": attempt.started_at,
        "finishedTime": attempt.finished_at.unwrap_or(0),
    }))))
}

pub async fn signal(
    extract::State(server): extract::State<Server>,
    Acting(caller): Acting,
    Ids((id, command)): Ids<(ContainerId, String)>,
    headers: HeaderMap,
) -> Answer<()> {
    let signal = match command.to_uppercase().as_str() {
        "OUTPUT_THREAD_DUMP" => Signal::Quit,
        "GRACEFUL_SHUTDOWN" => Signal::Terminate,
        "FORCEFUL_SHUTDOWN" => Signal::Kill,
        _ => {
            let known = "OUTPUT_THREAD_DUMP, GRACEFUL_SHUTDOWN or FORCEFUL_SHUTDOWN";
            return Err(Failure::invalid(format!("{} is not {known}", quoted(&command))));
        }
    };
    let sent = signal_container(&server, caller.clone(), &headers, id, signal).await;
    sent.map_err(|failure| as_yarn_would(failure, &caller))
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

fn attempts_of(state: &State, application: &Application) -> Vec<Attempt> {
    if let Some(master) = &application.master {
        return show_master(master).attempts;
    }
    vec![Attempt {
        id: application.attempt(),
        state: application.attempt_state(),
        container: None,
        host: None,
        port: None,
        tracking_url: None,
        started_at: application.submitted_at,
        finished_at: application.finished_at(),
        diagnostics: Explainer::new(state, state.now()).diagnostics(application),
    }]
}

/// `host:port` of the container's node.
pub fn address_of(state: &State, container: ContainerId) -> Option<String> {
    Some(state.node(&state.container(container)?.node)?.agent.url.authority())
}

/// The node's page, as in YARN, since a master's command may write its logs under any names.
pub fn logs_link(state: &State, container: ContainerId) -> Option<String> {
    let (node, user) =
        (address_of(state, container)?, &state.application(container.application())?.user);
    Some(format!("http://{node}/node/containerlogs/{container}/{user}"))
}

fn find_attempt(state: &State, id: ApplicationId, attempt: AttemptId) -> Answer<Attempt> {
    if attempt.application != id {
        return Err(Failure::invalid(format!("{attempt} is not an attempt of {id}")));
    }
    let unknown = || Failure::new(Code::UnknownAttempt, format!("there is no attempt {attempt}"));
    attempts_of(state, find_application(state, id)?)
        .into_iter()
        .find(|it| it.id == attempt)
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
