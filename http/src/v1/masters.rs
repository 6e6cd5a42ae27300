//! `/v1/master`, and the routes by which a master launches and stops its containers.

use axum::http::HeaderMap;
use axum::{Json, extract};
use heddle_api::limits::EVENTS_PER_RESPONSE_MAX;
use heddle_api::{
    self as api, AllocateQuery, AllocateRequest, Allocation, ApplicationId, ContainerId,
    FinishRequest, LaunchSpec, MasterToken, PreemptionWarning, RegisterRequest, Registered, Shell,
    ShellQuery,
};
use heddle_server::lookup::find_application;
use heddle_server::{Server, masters};
use heddle_specs::yarnfile::YarnLaunch;
use heddle_statemachine::{Explainer, MasterCommand, MasterEvent, MasterRegistration};

use super::applications::show_by_id;
use super::containers::{show, show_by_id as show_container};
use crate::auth::ActingUser;
use crate::auth::bearer::{self, CallingMaster};
use crate::error::ApiResult;
use crate::extract::{CurrentState, JsonBody, Nothing, PathParameters, QueryParameters};

pub async fn register(
    extract::State(server): extract::State<Server>,
    CallingMaster(attempt): CallingMaster,
    _: QueryParameters<Nothing>,
    JsonBody(request): JsonBody<RegisterRequest>,
) -> ApiResult<Json<Registered>> {
    request.validate()?;
    let RegisterRequest { host, port, tracking_url, timeout_seconds } = request;
    let contact = MasterRegistration {
        host,
        port,
        tracking_url,
        timeout_ms: timeout_seconds * 1000,
        final_tracking_url: None,
    };
    let state = server.on_master_register(attempt, contact).await?;
    let (id, master) = (attempt.application, state.master_of(attempt)?);
    let kept = state
        .running_containers(*id.containers().start()..attempt.container(0))
        .filter(|container| master.spec.keep_containers && !container.is_stopping_with_attempt());
    let application = find_application(&state, id)?;
    Ok(Json(Registered {
        attempt,
        queue: application.queue.clone(),
        capacity: state.capacity_of(state.leaf_of(application)),
        nodes_cursor: state.nodes_cursor(),
        sequence: master.attempt().last_call.sequence,
        cursor: master.unread_events.start,
        containers: kept.map(|container| show(&server, &state, container)).collect(),
    }))
}

pub async fn allocate(
    extract::State(server): extract::State<Server>,
    CallingMaster(attempt): CallingMaster,
    QueryParameters(AllocateQuery { wait }): QueryParameters<AllocateQuery>,
    JsonBody(request): JsonBody<AllocateRequest>,
) -> ApiResult<Json<Allocation>> {
    let (id, AllocateRequest { cursor, nodes_cursor, .. }) = (attempt.application, &request);
    let (cursor, nodes_cursor) = (*cursor, nodes_cursor.unwrap_or(u64::MAX));
    let state = server.on_allocate(attempt, request, wait.unwrap_or_default().0).await?;
    let latest = state.master_of(attempt)?.unread_events.end;

    let application = find_application(&state, id)?;
    let nodes = state.nodes_changed_after(nodes_cursor);
    let mut reply = Allocation {
        cursor: latest,
        allocated: Vec::new(),
        completed: Vec::new(),
        preemptions: Vec::new(),
        headroom: Explainer::new(&state, state.now()).headroom(application),
        capacity: state.capacity_of(state.leaf_of(application)),
        nodes: nodes.map(|node| super::nodes::show(&server, &state, node)).collect(),
        nodes_cursor: state.nodes_cursor(),
    };
    for (count, (next, event)) in state.master_events(id, cursor).enumerate() {
        match event {
            _ if count == EVENTS_PER_RESPONSE_MAX => {
                reply.cursor = next - 1;
                break;
            }
            MasterEvent::Allocated(container) => {
                reply.allocated.push(show(&server, &state, container))
            }
            MasterEvent::Completed(container) => {
                reply.completed.push(show(&server, &state, container))
            }
            &MasterEvent::PreemptionWarning { container, deadline } => {
                reply.preemptions.push(PreemptionWarning { container, deadline })
            }
        }
    }
    Ok(Json(reply))
}

pub async fn launch(
    extract::State(server): extract::State<Server>,
    CallingMaster(attempt): CallingMaster,
    PathParameters(container): PathParameters<ContainerId>,
    QueryParameters(ShellQuery { shell }): QueryParameters<ShellQuery>,
    JsonBody(mut spec): JsonBody<LaunchSpec>,
) -> ApiResult<Json<api::Container>> {
    if shell == Some(Shell::Yarn) {
        let written = YarnLaunch {
            command: spec.command,
            env: spec.env,
            image: spec.image,
            mounts: spec.mounts,
        };
        let YarnLaunch { command, env, image, mounts } = written.converted()?;
        spec = LaunchSpec { command, env, image, mounts, application_folder: true, ..spec };
    }
    spec.validate()?;
    let state = server
        .commit_master_command(attempt, MasterCommand::Launch { container, spec: spec.into() })
        .await?;
    show_container(&server, &state, container).map(Json)
}

pub async fn stop(
    extract::State(server): extract::State<Server>,
    CallingMaster(attempt): CallingMaster,
    PathParameters(container): PathParameters<ContainerId>,
    _: QueryParameters<Nothing>,
    _: JsonBody<Nothing>,
) -> ApiResult<Json<api::Container>> {
    let state = server.commit_master_command(attempt, MasterCommand::Stop(container)).await?;
    show_container(&server, &state, container).map(Json)
}

pub async fn finish(
    extract::State(server): extract::State<Server>,
    CallingMaster(attempt): CallingMaster,
    _: QueryParameters<Nothing>,
    JsonBody(request): JsonBody<FinishRequest>,
) -> ApiResult<Json<api::Application>> {
    request.validate()?;
    let FinishRequest { status, diagnostics, tracking_url } = request;
    let state = server
        .commit_master_command(attempt, MasterCommand::Finish { status, diagnostics, tracking_url })
        .await?;
    show_by_id(&server, &state, attempt.application).await.map(Json)
}

/// Returns an unmanaged master's token to its owner. A master in a container is given its token at
/// launch.
pub async fn token(
    ActingUser(caller): ActingUser,
    PathParameters(id): PathParameters<ApplicationId>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
    headers: HeaderMap,
) -> ApiResult<Json<MasterToken>> {
    let is_container = bearer::container_token_in(&headers)?.is_some();
    Ok(Json(MasterToken { token: masters::unmanaged_token(&state, id, &caller, is_container)? }))
}
