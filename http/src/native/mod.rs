//! `/v1`: plain JSON, cursors, and no parameter or field that is silently ignored.

mod applications;
mod backup;
mod cluster;
mod containers;
mod jobs;
mod logs;
mod masters;
mod page;
mod queues;
mod registry;
mod replicas;
mod secrets;
mod services;
mod tokens;

pub(crate) use applications::{find_application, kill_application, update_application};
pub(crate) use containers::{find_container, signal_container};
pub(crate) use jobs::{digest, idempotency, submit_job};
pub(crate) use queues::{QueueView, configure, find_queue};
pub(crate) use services::{Orderer, find_service, read_spec};

use crate::route::Need::*;
use crate::route::{Place, Route, delete, get, here, patch, post, put, under};
use crate::server::Server;

pub(crate) const LOG_ROUTE: &str = "/v1/containers/{id}/logs/{stream}";

pub(crate) fn routes() -> Vec<Route<Server>> {
    let applications = [
        get("", User, applications::list),
        post("", User, jobs::submit).submission(),
        get("/{id}", Sight, applications::one),
        patch("/{id}", Sight, applications::update),
        get("/{id}/explain", Sight, applications::explain),
        post("/{id}/kill", Sight, applications::kill),
        post("/{id}/master-token", Sight, masters::token),
        get("/{id}/containers", Sight, containers::list),
    ];
    let others = vec![
        get("/v1/containers/{id}", Sight, containers::one),
        // Logs can be large, and need not pass through the leader.
        get(LOG_ROUTE, Sight, logs::fetch).at(Place::HereIfKnown),
        post("/v1/containers/{id}/signal", Sight, containers::signal),
        post("/v1/containers/{id}/launch", Container, masters::launch),
        post("/v1/containers/{id}/stop", Container, masters::stop),
        post("/v1/master/register", Container, masters::register),
        post("/v1/master/allocate", Container, masters::allocate),
        post("/v1/master/finish", Container, masters::finish),
        get("/v1/nodes", User, cluster::nodes),
        get("/v1/nodes/{name}", User, cluster::node),
        put("/v1/nodes/{name}/drain", Admin, cluster::drain),
        delete("/v1/nodes/{name}/drain", Admin, cluster::undrain),
        get("/v1/queues", User, queues::list),
        get("/v1/queues/{name}", User, queues::one),
        post("/v1/queues/{name}/stop", User, queues::set_stopped::<true>),
        post("/v1/queues/{name}/start", User, queues::set_stopped::<false>),
        get("/v1/queue-config", User, queues::config),
        put("/v1/queue-config", Admin, queues::set_config),
        get("/v1/registry/{user}/{name}", Caller, registry::look_up),
        get("/v1/prometheus-targets", User, registry::prometheus_targets),
        post("/v1/replicas", Admin, replicas::add),
        delete("/v1/replicas/{id}", Admin, replicas::remove),
        post("/v1/replicas/{id}/lead", Admin, replicas::lead),
        get("/v1/timeline-retention", User, replicas::retention),
        put("/v1/timeline-retention", Admin, replicas::set_retention),
        get("/v1/tokens", Admin, tokens::list),
        post("/v1/tokens", Admin, tokens::issue),
        post("/v1/tokens/revoke", Admin, tokens::revoke),
        get("/v1/backup/control", Admin, backup::control).audited(true),
    ];
    let without_a_leader = here([
        get("/v1/raft", User, cluster::raft),
        get("/v1/status", User, replicas::status),
        get("/v1/replicas", User, replicas::list),
        get("/v1/shards", User, replicas::shards),
        get("/v1/backup/shards/{shard}", Admin, backup::shard).audited(true),
        get("/v1/whoami", Caller, tokens::whoami),
        post("/v1/sign-in", User, tokens::sign_in),
        post("/v1/secrets/reload", Admin, secrets::reload_all),
        post(secrets::RELOAD_PATH, Replica, secrets::reload),
    ]);
    let [applications, jobs] =
        ["/v1/applications", "/v1/jobs"].map(|it| under(it, applications.clone()));
    [applications, jobs, others, services::routes(), without_a_leader].concat()
}
