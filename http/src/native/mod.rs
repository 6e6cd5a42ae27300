//! `/v1`: plain JSON, cursors, and no parameter or field that is silently ignored.

mod applications;
mod cluster;
mod containers;
mod jobs;
mod logs;
mod page;
mod queues;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

pub(crate) use applications::{find_application, kill_application};
pub(crate) use containers::find_container;
pub(crate) use logs::logs_gone;
pub(crate) use queues::{QueueView, configure, find_queue};

use crate::layers::forward;
use crate::server::Server;

pub(crate) const LOG_ROUTE: &str = "/v1/containers/{id}/logs/{stream}";

pub(crate) fn routes() -> Router<Server> {
    let applications = Router::new()
        .route("/", get(applications::list))
        .route("/{id}", get(applications::one).patch(applications::update))
        .route("/{id}/explain", get(applications::explain))
        .route("/{id}/kill", post(applications::kill))
        .route("/{id}/containers", get(containers::list));
    Router::new()
        .nest("/v1/applications", applications.clone())
        .nest("/v1/jobs", applications.route("/", post(jobs::submit)))
        .route("/v1/containers/{id}", get(containers::one))
        .route("/v1/nodes", get(cluster::nodes))
        .route("/v1/nodes/{name}", get(cluster::node))
        .route("/v1/queues", get(queues::list))
        .route("/v1/queues/{name}", get(queues::one))
        .route("/v1/queues/{name}/stop", post(queues::set_stopped::<true>))
        .route("/v1/queues/{name}/start", post(queues::set_stopped::<false>))
        .route("/v1/queue-config", get(queues::config).put(queues::set_config))
}

/// Logs can be large, and need not pass through the leader.
pub(crate) fn local_routes(server: &Server) -> Router<Server> {
    Router::new()
        .route(LOG_ROUTE, get(logs::fetch))
        .route_layer(from_fn_with_state(server.clone(), forward::to_leader_if_unknown))
        .route("/v1/raft", get(cluster::raft))
}
