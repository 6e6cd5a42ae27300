//! The ResourceManager's REST API, as a view of the same state. YARN's quirks stay in here.

pub(crate) mod applications;
pub(crate) mod attempts;
pub(crate) mod cluster;
mod failure;
pub(crate) mod filter;
pub(crate) mod input;
mod labels;
mod nodes;
mod scheduler;
mod scheduler_conf;
mod services;
pub(crate) mod shapes;
mod submit;
mod updates;

use axum::Router;
use axum::routing::{get, post, put};

pub(crate) use failure::reword_failures;

use crate::server::Server;

pub(crate) fn routes() -> Router<Server> {
    let routes = Router::new()
        .route("/metrics", get(cluster::metrics))
        .route("/apps", get(applications::list).post(submit::submit))
        .route("/apps/new-application", post(submit::new_application))
        .route("/containers/{id}/signal/{command}", post(attempts::signal))
        .route("/apps/{id}", get(applications::one))
        .route("/apps/{id}/state", get(applications::state).put(applications::set_state))
        .route("/apps/{id}/appattempts", get(attempts::list))
        .route("/apps/{id}/appattempts/{attempt}", get(attempts::one))
        .route("/apps/{id}/appattempts/{attempt}/containers", get(attempts::containers))
        .route("/apps/{id}/appattempts/{attempt}/containers/{container}", get(attempts::container))
        .route("/apps/{id}/queue", get(updates::queue).put(updates::set_queue))
        .route("/apps/{id}/priority", get(updates::priority).put(updates::set_priority))
        .route("/apps/{id}/timeouts", get(updates::timeouts))
        .route("/apps/{id}/timeouts/{kind}", get(updates::timeout))
        .route("/apps/{id}/timeout", put(updates::set_timeout))
        .route("/appstatistics", get(applications::statistics))
        .route("/scheduler", get(scheduler::info))
        .route("/scheduler-conf", get(scheduler_conf::get).put(scheduler_conf::change::<false>))
        .route("/scheduler-conf/validate", post(scheduler_conf::change::<true>))
        .route("/get-node-labels", get(labels::all))
        .route("/get-node-to-labels", get(labels::by_node))
        .route("/label-mappings", get(labels::by_label))
        .route("/add-node-labels", post(labels::add))
        .route("/remove-node-labels", post(labels::remove))
        .route("/replace-node-to-labels", post(labels::replace_on_nodes))
        .route("/nodes/{id}/get-labels", get(labels::of_node))
        .route("/nodes/{id}/replace-labels", post(labels::replace_on_node))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{id}", get(nodes::one))
        // Hadoop's router ignores a last slash, and clients have come to send one.
        .route("/metrics/", get(cluster::metrics))
        .route("/apps/", get(applications::list).post(submit::submit))
        .route("/nodes/", get(nodes::list));
    Router::new().nest("/ws/v1/cluster", routes).merge(services::routes())
}

/// Clients probe these to choose a ResourceManager, so they are answered without a leader too.
pub(crate) fn local_routes() -> Router<Server> {
    Router::new()
        .route("/cluster", get(cluster::page))
        .route("/ws/v1/cluster", get(cluster::info))
        .route("/ws/v1/cluster/", get(cluster::info))
        .route("/ws/v1/cluster/info", get(cluster::info))
}
