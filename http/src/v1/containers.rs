//! `/v1/containers`: reads and signals a container, runs a command in it, and lists an
//! application's or a node's containers.

use std::sync::Arc;

use axum::{Extension, Json, extract};
use heddle_api::exec::{ExecQuery, SESSION_TIME_MAX};
use heddle_api::{
    self as api, ApplicationId, Code, ContainerFilter, ContainerId, NodeContainer,
    NodeContainerFilter, NodeName, Page, SignalRequest,
};
use heddle_server::lookup::{find_container, find_node};
use heddle_server::{Server, containers, exec, history};
use heddle_statemachine::{Container, ContainerRole, State};
use heddle_storage::timeline::ContainerRecord;
use tokio::time::Instant;

use crate::auth::ActingUser;
use crate::auth::view_acl::CallerViewer;
use crate::error::{ApiError, ApiResult};
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};
use crate::idempotency::IdempotencyKey;
use crate::listener::{Connection, OpenRequest};
use crate::relay;
use crate::websocket::{WebSocketRequest, WebSocketResponse};

pub async fn get_one(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ContainerId>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<api::Container>> {
    Ok(Json(show_record(&server, history::container(&server, &state, id).await?)))
}

pub async fn list(
    extract::State(server): extract::State<Server>,
    PathParameters(id): PathParameters<ApplicationId>,
    QueryParameters(filter): QueryParameters<ContainerFilter>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<api::Container>>> {
    let Page { items, next } = containers::list(&server, &state, id, filter).await?;
    Ok(Json(Page {
        items: items.into_iter().map(|record| show_record(&server, record)).collect(),
        next,
    }))
}

pub async fn list_on_node(
    extract::State(server): extract::State<Server>,
    CallerViewer(viewer): CallerViewer,
    PathParameters(name): PathParameters<NodeName>,
    QueryParameters(filter): QueryParameters<NodeContainerFilter>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<Page<NodeContainer>>> {
    let node = find_node(&state, &name)?;
    let Page { items, next } = containers::list_on_node(&state, &viewer, node, filter)?;
    let items = items.into_iter().map(|(application, container)| NodeContainer {
        container: show(&server, &state, container),
        role: match container.role {
            ContainerRole::Task => api::ContainerRole::Task,
            ContainerRole::Master => api::ContainerRole::Master,
            ContainerRole::Worker => api::ContainerRole::Worker,
            ContainerRole::Instance => api::ContainerRole::Instance,
        },
        application_name: application.name.to_string(),
        user: application.user.clone(),
    });
    Ok(Json(Page { items: items.collect(), next }))
}

pub async fn signal(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ContainerId>,
    _: QueryParameters<Nothing>,
    key: IdempotencyKey,
    JsonBody(SignalRequest { signal }): JsonBody<SignalRequest>,
) -> ApiResult<Json<api::Container>> {
    containers::signal(&server, caller, &key.0, id, signal).await?;
    show_by_id(&server, &server.replica.read_stale(), id).map(Json)
}

pub async fn exec(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ContainerId>,
    QueryParameters(query): QueryParameters<ExecQuery>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(open_request): Extension<Option<Arc<OpenRequest>>>,
    request: WebSocketRequest,
) -> ApiResult<WebSocketResponse> {
    let response = exec::open(&server, caller, id, query, request.headers()).await?;
    relay::stream_response(
        Some(request.client),
        response,
        Instant::now() + SESSION_TIME_MAX,
        (connection, open_request),
    )
    .map(WebSocketResponse)
    .map_err(|error| ApiError::new(Code::NodeUnreachable, error))
}

pub fn show_by_id(server: &Server, state: &State, id: ContainerId) -> ApiResult<api::Container> {
    Ok(show(server, state, find_container(state, id)?))
}

pub fn show(server: &Server, state: &State, container: &Container) -> api::Container {
    show_record(server, ContainerRecord::new(state, container))
}

fn show_record(server: &Server, record: ContainerRecord) -> api::Container {
    let is_running = record.finished_at.is_none();
    let measured = is_running.then(|| server.node_usage(&record.node)).flatten();
    let observed = measured.as_ref().and_then(|node| node.containers.get(&record.id));
    let image_pull =
        is_running.then(|| server.container_image_pull(&record.node, record.id)).flatten();
    api::Container {
        id: record.id,
        state: record.state(),
        node: record.node,
        node_url: record.node_url,
        ask: record.ask,
        launched: record.launched,
        task_index: record.task_index,
        task_attempt: record.task_attempt,
        resources: record.resources,
        started_at: record.started_at,
        finished_at: record.finished_at,
        exit_status: record.exit_status,
        diagnostics: image_pull.unwrap_or(record.diagnostics),
        usage: record.usage.or(observed.map(|observed| observed.usage)),
        ports: observed.map(|observed| observed.ports.clone()).unwrap_or_default(),
        gpus: observed.map(|observed| observed.gpus.clone()).unwrap_or_default(),
    }
}
