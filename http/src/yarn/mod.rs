//! The ResourceManager's REST API, as a view of the same state. YARN's quirks stay in here.

mod applications;
mod attempts;
mod cluster;
mod failure;
mod filter;
mod nodes;
mod shapes;

use axum::Router;
use axum::routing::get;

pub(crate) use failure::reword_failures;

use crate::server::Server;

pub(crate) fn routes() -> Router<Server> {
    let routes = Router::new()
        .route("/metrics", get(cluster::metrics))
        .route("/apps", get(applications::list))
        .route("/apps/{id}", get(applications::one))
        .route("/apps/{id}/state", get(applications::state).put(applications::set_state))
        .route("/apps/{id}/appattempts", get(attempts::list))
        .route("/apps/{id}/appattempts/{attempt}", get(attempts::one))
        .route("/apps/{id}/appattempts/{attempt}/containers", get(attempts::containers))
        .route("/apps/{id}/appattempts/{attempt}/containers/{container}", get(attempts::container))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{id}", get(nodes::one))
        // Hadoop's router ignores a last slash, and clients have come to send one.
        .route("/metrics/", get(cluster::metrics))
        .route("/apps/", get(applications::list))
        .route("/nodes/", get(nodes::list));
    Router::new().nest("/ws/v1/cluster", routes)
}

/// Clients probe these to choose a ResourceManager, so they are answered without a leader too.
pub(crate) fn local_routes() -> Router<Server> {
    Router::new()
        .route("/cluster", get(cluster::page))
        .route("/ws/v1/cluster", get(cluster::info))
        .route("/ws/v1/cluster/", get(cluster::info))
        .route("/ws/v1/cluster/info", get(cluster::info))
}
