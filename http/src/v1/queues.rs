//! `/v1/queues` and `/v1/queue-config`: reads, stops, starts and configures queues.

use axum::{Json, extract};
use heddle_api::{self as api, Code, ConfigureQuery, Configured, Page, QueueName};
use heddle_server::Server;
use heddle_server::lookup::find_queue;
use heddle_server::queues::{self, QueueView};
use heddle_statemachine::State;

use crate::auth::ActingUser;
use crate::auth::view_acl::LiveCaller;
use crate::error::{ApiError, ApiResult};
use crate::extract::{CurrentState, LossyTextBody, Nothing, PathParameters, QueryParameters};
use crate::idempotency::Idempotent;
use crate::reply::Toml;

pub async fn list(
    _: LiveCaller,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> Json<Page<api::Queue>> {
    let view = QueueView::new(&state);
    Json(Page {
        items: state.queues().depth_first().map(|(id, _)| view.render(id)).collect(),
        next: None,
    })
}

pub async fn get_one(
    _: LiveCaller,
    PathParameters(name): PathParameters<QueueName>,
    _: QueryParameters<Nothing>,
    CurrentState(state): CurrentState,
) -> ApiResult<Json<api::Queue>> {
    show(&state, &name)
}

pub async fn set_stopped<const STOPPED: bool>(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    PathParameters(queue): PathParameters<QueueName>,
    _: QueryParameters<Nothing>,
) -> ApiResult<Json<api::Queue>> {
    queues::set_stopped(&server, caller, queue.clone(), STOPPED, idempotency)
        .await
        .map_err(unknown_queue_as_not_found)?;
    show(&server.replica.read_stale(), &queue)
}

fn show(state: &State, name: &QueueName) -> ApiResult<Json<api::Queue>> {
    Ok(Json(
        QueueView::new(state).render(find_queue(state, name).map_err(unknown_queue_as_not_found)?),
    ))
}

/// A missing queue is a bad value in a job or a filter, but here it is a missing resource.
fn unknown_queue_as_not_found(cause: impl Into<ApiError>) -> ApiError {
    match cause.into() {
        ApiError { code: Code::InvalidQueue, detail } => ApiError::new(Code::UnknownQueue, detail),
        other => other,
    }
}

pub async fn config(_: QueryParameters<Nothing>, CurrentState(state): CurrentState) -> Toml {
    Toml(heddle_specs::queue_file::render(&state.queues().config))
}

pub async fn set_config(
    extract::State(server): extract::State<Server>,
    ActingUser(caller): ActingUser,
    Idempotent(idempotency): Idempotent,
    QueryParameters(ConfigureQuery { dry_run }): QueryParameters<ConfigureQuery>,
    CurrentState(state): CurrentState,
    LossyTextBody(file): LossyTextBody,
) -> ApiResult<Json<Configured>> {
    caller.require_admin()?;
    // Resolve no environment variables, since the caller must not read the server's environment.
    let parsed = server.unblock(move || heddle_specs::queue_file::parse(&file, &|_| None)).await;
    let parsed = parsed.map_err(|cause| ApiError::new(Code::InvalidConfiguration, cause))?;
    Ok(Json(queues::configure(&server, caller, &state, parsed, dry_run, idempotency).await?))
}
