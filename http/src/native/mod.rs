//! `/v1`: plain JSON, cursors, and no parameter or field that is silently ignored.

mod applications;
mod cluster;
mod containers;
mod jobs;
mod logs;
mod page;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

pub(crate) use applications::kill_application;
pub(crate) use containers::find_container;
pub(crate) use logs::logs_gone;

use crate::layers::forward;
use crate::server::Server;

pub(crate) const LOG_ROUTE: &str = "/v1/containers/{id}/logs/{stream}";

pub(crate) fn routes() -> Router<Server> {
    Router::new()
        .route("/v1/jobs", post(jobs::submit).get(applications::list))
        .route("/v1/jobs/{id}", get(applications::one))
        .route("/v1/applications", get(applications::list))
        .route("/v1/applications/{id}", get(applications::one))
        .route("/v1/applications/{id}/kill", post(applications::kill))
        .route("/v1/applications/{id}/containers", get(containers::list))
        .route("/v1/containers/{id}", get(containers::one))
        .route("/v1/nodes", get(cluster::nodes))
        .route("/v1/nodes/{name}", get(cluster::node))
        .route("/v1/queues", get(cluster::queues))
}

/// Logs can be large, and need not pass through the leader.
pub(crate) fn local_routes(server: &Server) -> Router<Server> {
    Router::new()
        .route(LOG_ROUTE, get(logs::fetch))
        .route_layer(from_fn_with_state(server.clone(), forward::to_leader_if_unknown))
        .route("/v1/raft", get(cluster::raft))
}
