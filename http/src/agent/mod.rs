//! An agent's routes: logs, exec, auxiliary services, health, metrics and the NodeManager API.

pub(crate) mod auth;
mod collector;
mod exec;
pub(crate) mod log_links;
mod logs;
mod metrics;
mod services;
mod task_files;
mod yarn;

use axum::extract::State;
use axum::response::IntoResponse;
use heddle_api::Code;
use heddle_api::exec::EXEC_PATH;
use heddle_api::upload::TASK_FILES_PATH;
use heddle_auxiliary::Services;
use heddle_nodeagent::Agent;

use crate::error::{ApiError, ApiResult};
use crate::route::{RequiredRole, Route, get};
use crate::{auxiliary, health, v1};

pub(crate) fn routes(services: &Services) -> Vec<Route<Agent>> {
    let own = vec![
        get(v1::LOG_ROUTE, RequiredRole::ViewAcl, logs::read),
        get(v1::LOG_FILES_ROUTE, RequiredRole::ViewAcl, logs::list_files),
        get(v1::LOG_FILE_ROUTE, RequiredRole::ViewAcl, logs::read_file),
        get(v1::LOG_EVENTS_ROUTE, RequiredRole::ViewAcl, logs::follow_events),
        get(&format!("{TASK_FILES_PATH}/{{id}}"), RequiredRole::PeerServer, task_files::pack),
        get(&format!("{EXEC_PATH}/{{id}}"), RequiredRole::PeerServer, exec::open),
        get("/healthz", RequiredRole::Anyone, health::liveness),
        get("/readyz", RequiredRole::Anyone, readiness),
        get("/metrics", RequiredRole::User, metrics::agent_metrics),
    ];
    let auxiliary_routes =
        [collector::routes(), self::services::routes(), auxiliary::shuffle_routes()];
    let auxiliary_routes =
        auxiliary_routes.into_iter().flatten().map(|route| route.with_state(services.clone()));
    own.into_iter().chain(yarn::routes()).chain(auxiliary_routes).collect()
}

async fn readiness(State(agent): State<Agent>) -> ApiResult<impl IntoResponse> {
    match agent.poll_error() {
        Some(silence) => Err(ApiError::new(Code::NoLeader, silence)),
        None => Ok(health::liveness().await),
    }
}
