//! `/v1/containers`, and an application's list of them.

use std::ops::Bound::{Excluded, Included};

use axum::http::HeaderMap;
use axum::{Json, extract};
use heddle_api::{
    self as api, ApplicationId, Code, ContainerFilter, ContainerId, ContainerState, Page, Signal,
    SignalRequest,
};
use heddle_statemachine::{Caller, Command, Container, State};

use super::jobs::idempotency;
use super::page::page;
use crate::extract::{Acting, Current, Ids, JsonBody, Nothing, Parameters};
use crate::failure::{Answer, Failure};
use crate::server::Server;

pub async fn one(
    extract::State(server): extract::State<Server>,
    Ids(id): Ids<ContainerId>,
    _: Parameters<Nothing>,
    Current(state): Current,
) -> Answer<Json<api::Container>> {
    show_by_id(&server, &state, id).map(Json)
}

pub async fn list(
    extract::State(server): extract::State<Server>,
    Ids(id): Ids<ApplicationId>,
    Parameters(filter): Parameters<ContainerFilter>,
    Current(state): Current,
) -> Answer<Json<Page<api::Container>>> {
    super::find_application(&state, id)?;
    if let Some(cursor) = filter.cursor.filter(|cursor| cursor.application() != id) {
        return Err(Failure::invalid(format!("the cursor {cursor} is not a container of {id}")));
    }
    let (first, last) = id.containers().into_inner();
    let ids = (filter.cursor.map_or(Included(first), Excluded), Included(last));
    let containers: Box<dyn Iterator<Item = &Container>> = match filter.state {
        Some(ContainerState::Running) => Box::new(state.running_containers(ids)),
        _ => Box::new(state.containers(ids)),
    };
    let shown = |container: &Container| {
        let matches = filter.state.is_none_or(|state| state == container.state())
            && filter.task_index.is_none_or(|index| index == container.task.index);
        matches.then(|| show(&server, &state, container))
    };
    page(containers, filter.limit, |container| container.id.to_string(), shown).map(Json)
}

pub async fn signal(
    extract::State(server): extract::State<Server>,
    Acting(caller): Acting,
    Ids(id): Ids<ContainerId>,
    _: Parameters<Nothing>,
    headers: HeaderMap,
    JsonBody(SignalRequest { signal }): JsonBody<SignalRequest>,
) -> Answer<Json<api::Container>> {
    signal_container(&server, caller, &headers, id, signal).await?;
    show_by_id(&server, &server.replica.read_stale(), id).map(Json)
}

pub async fn signal_container(
    server: &Server,
    caller: Caller,
    headers: &HeaderMap,
    container: ContainerId,
    signal: Signal,
) -> Answer<()> {
    let key = idempotency(&caller, headers, &signal)?.key;
    server.replica.propose(Command::Signal { container, caller, signal, key }).await?;
    Ok(())
}

pub fn find_container(state: &State, id: ContainerId) -> Answer<&Container> {
    let unknown = || Failure::new(Code::UnknownContainer, format!("there is no container {id}"));
    state.container(id).ok_or_else(unknown)
}

pub fn show_by_id(server: &Server, state: &State, id: ContainerId) -> Answer<api::Container> {
    find_container(state, id).map(|container| show(server, state, container))
}

pub fn show(server: &Server, state: &State, container: &Container) -> api::Container {
    let end = container.end.as_ref();
    let measured = end.is_none().then(|| server.replica.measured_on(&container.node)).flatten();
    let observed = measured.as_ref().and_then(|it| it.containers.get(&container.id));
    api::Container {
        id: container.id,
        node: container.node.clone(),
        state: container.state(),
        node_url: state.node(&container.node).expect("nodes are never forgotten").agent.url.clone(),
        ask: container.ask_name.as_deref().map(Into::into),
        launched: container.launched_index.is_some(),
        task_index: container.task.index,
        task_attempt: container.task.attempt,
        resources: container.resources.clone(),
        started_at: container.placed_at,
        finished_at: end.map(|end| end.at),
        exit_status: end.map(|end| end.status),
        diagnostics: end.map(|end| end.diagnostics.clone()).unwrap_or_default(),
        usage: end.and_then(|end| end.usage).or(observed.map(|it| it.usage)),
        ports: observed.map(|it| it.ports.clone()).unwrap_or_default(),
        gpus: observed.map(|it| it.gpus.clone()).unwrap_or_default(),
    }
}
