//! The NodeManager's REST API, as a view of what the agent knows.

mod applications;
mod containers;
mod logs;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use heddle_api::Isolation;
use heddle_nodeagent::{Agent, Health, Settings};
use serde_json::{Value, json};

use crate::yarn::cluster::HADOOP_VERSION;

pub fn routes() -> Router<Agent> {
    let routes = Router::new()
        .route("/", get(info))
        .route("/info", get(info))
        .route("/apps", get(applications::list))
        .route("/apps/{id}", get(applications::one))
        .route("/containers", get(containers::list))
        .route("/containers/{id}", get(containers::one))
        .route("/containers/{id}/logs", get(logs::list))
        .route("/containers/{id}/logs/{file}", get(logs::one))
        .route("/containerlogs/{id}/{file}", get(logs::one))
        // Hadoop's router ignores a last slash, and clients have come to send one.
        .route("/apps/", get(applications::list))
        .route("/containers/", get(containers::list));
    Router::new()
        .nest("/ws/v1/node", routes)
        .route("/ws/v1/node/", get(info))
        .route("/node/containerlogs/{id}/{user}", get(logs::tails))
}

async fn info(State(agent): State<Agent>) -> Json<Value> {
    let Settings { url, offer, .. } = agent.settings();
    let Health { trouble, checked_at_ms } = agent.health();
    let build = concat!("Heddle ", env!("CARGO_PKG_VERSION"));
    Json(json!({ "nodeInfo": {
        "id": url.authority(),
        "nodeHostName": url.host(),
        "totalPmemAllocatedContainersMB": offer.capacity.memory_mb,
        "totalVmemAllocatedContainersMB": offer.capacity.memory_mb,
        "totalVCoresAllocatedContainers": offer.capacity.vcores,
        "pmemCheckEnabled": offer.isolation != Isolation::None,
        "vmemCheckEnabled": false,
        "nodeHealthy": trouble.is_none(),
        "healthReport": trouble.unwrap_or_default(),
        "lastNodeUpdateTime": checked_at_ms,
        "nmStartupTime": agent.started_at_ms(),
        "nodeManagerVersion": HADOOP_VERSION,
        "nodeManagerBuildVersion": build,
        "nodeManagerVersionBuiltOn": "",
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": build,
        "hadoopVersionBuiltOn": "",
    }}))
}
