//! `/v1`: plain JSON, cursors, and no parameter or field that is silently ignored.

mod applications;
mod cluster;
mod containers;
mod jobs;
mod logs;
mod masters;
mod page;
mod queues;
mod registry;
mod replicas;
mod services;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post, put};

pub(crate) use applications::{find_application, kill_application, update_application};
pub(crate) use containers::{find_container, signal_container};
pub(crate) use jobs::{digest, submit_job};
pub(crate) use queues::{QueueView, configure, find_queue};
pub(crate) use services::{Orderer, find_service, read_spec};

use crate::layers::forward;
use crate::server::Server;

pub(crate) const LOG_ROUTE: &str = "/v1/containers/{id}/logs/{stream}";

pub(crate) fn routes() -> Router<Server> {
    let applications = Router::new()
        .route("/", get(applications::list).post(jobs::submit))
        .route("/{id}", get(applications::one).patch(applications::update))
        .route("/{id}/explain", get(applications::explain))
        .route("/{id}/kill", post(applications::kill))
        .route("/{id}/master-token", post(masters::token))
        .route("/{id}/containers", get(containers::list));
    Router::new()
        .nest("/v1/applications", applications.clone())
        .nest("/v1/jobs", applications)
        .route("/v1/containers/{id}", get(containers::one))
        .route("/v1/containers/{id}/launch", post(masters::launch))
        .route("/v1/containers/{id}/signal", post(containers::signal))
        .route("/v1/containers/{id}/stop", post(masters::stop))
        .route("/v1/master/register", post(masters::register))
        .route("/v1/master/allocate", post(masters::allocate))
        .route("/v1/master/finish", post(masters::finish))
        .route("/v1/nodes/{name}/drain", put(cluster::drain).delete(cluster::undrain))
        .route("/v1/nodes", get(cluster::nodes))
        .route("/v1/nodes/{name}", get(cluster::node))
        .route("/v1/replicas/{id}", delete(replicas::remove))
        .route("/v1/timeline-retention", get(replicas::retention).put(replicas::set_retention))
        .route("/v1/queues", get(queues::list))
        .route("/v1/queues/{name}", get(queues::one))
        .route("/v1/queues/{name}/stop", post(queues::set_stopped::<true>))
        .route("/v1/queues/{name}/start", post(queues::set_stopped::<false>))
        .route("/v1/queue-config", get(queues::config).put(queues::set_config))
        .route("/v1/registry/{user}/{name}", get(registry::look_up))
        .route("/v1/prometheus-targets", get(registry::prometheus_targets))
        .merge(services::routes())
}

/// Logs can be large, and need not pass through the leader.
pub(crate) fn local_routes(server: &Server) -> Router<Server> {
    Router::new()
        .route(LOG_ROUTE, get(logs::fetch))
        .route_layer(from_fn_with_state(server.clone(), forward::to_leader_if_unknown))
        .route("/v1/raft", get(cluster::raft))
        .route("/v1/replicas", get(replicas::list))
        .route("/v1/shards", get(replicas::shards))
}
